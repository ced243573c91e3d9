from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import SVR

from dsm_platform.errors import GuardError
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.interface import Compute
from dsm_platform.models.kriging import Kriging, Variogram
from dsm_platform.models.tabular.family import Table
from dsm_platform.models.tabular.features import TabularParams, compute_features, krige_out_of_fold
from dsm_platform.models.tabular.kernel_families import Svr, SvrParams
from dsm_platform.models.tabular.tree_families import ExtraTrees, ForestParams
from dsm_platform_tests.models import cases

SAMPLES, BLOCK, TRUTH = cases.make_landscape()
ENCODER = Encoder.fit(SAMPLES, ["rock"])


@pytest.mark.parametrize("window_px", cases.WINDOWS)
def test_window_means_are_bit_identical_for_samples_and_blocks(window_px):
    np.testing.assert_array_equal(BLOCK.mean(window_px), SAMPLES.mean(window_px))
    expected = np.nanmean(SAMPLES.patches(window_px), axis=(2, 3), dtype=float)
    np.testing.assert_allclose(BLOCK.mean(window_px), expected, rtol=1e-6)


@pytest.mark.parametrize("window_px", cases.WINDOWS)
def test_positions_are_bit_identical_for_samples_and_blocks(window_px):
    np.testing.assert_array_equal(BLOCK.position(window_px), SAMPLES.position(window_px))


def test_missing_value_encodes_as_the_mean_and_unseen_code_sets_no_indicator():
    encoded = ENCODER.encode(cases.LAYERS, np.array([[np.nan], [0.5], [77]], np.float32))[:, 0]
    assert encoded[0] == 0
    indicator_means = [channel.mean for channel in ENCODER.channels[2:]]
    np.testing.assert_allclose(encoded[2:] + indicator_means, 0, atol=1e-7)


def test_channel_that_is_constant_in_training_is_dropped():
    one_rock = SAMPLES[SAMPLES.centre[2] == 10]
    encoder = Encoder.fit(one_rock, ["rock"])
    assert [channel.layer for channel in encoder.channels] == ["height", "noise"]
    np.testing.assert_array_equal(encoder.find_unseen_codes(BLOCK), BLOCK.centre[2] != 10)


@pytest.mark.parametrize("layers", [("height", "noise", "soil"), ("height", "height", "rock")])
def test_missing_or_duplicate_layer_raises_guard_error(layers):
    with pytest.raises(GuardError, match="requires exactly one layer named"):
        ENCODER.encode(layers, SAMPLES.centre)


@pytest.mark.parametrize("kriging", ["none", "feature", "residuals"])
def test_spatial_features_are_bit_identical_for_samples_and_blocks(kriging):
    params = ForestParams((3, 5, 9), 8, kriging, n_estimators=5, slopes=(3, 5, 9), positions=(3, 9))
    model = ExtraTrees().fit(cases.make_training(SAMPLES, TRUTH), params, 0, Compute())
    (actual,) = ExtraTrees().block_predictor([model], Compute())(BLOCK)
    np.testing.assert_array_equal(actual[::7], model.predict(SAMPLES[::7], Compute()))


def test_fit_resumed_from_files_reuses_the_kriged_residuals(monkeypatch):
    family = ExtraTrees()
    params = ForestParams(kriging="residuals", n_estimators=6)

    def fit_model(**kwargs):
        return family.fit(cases.make_training(SAMPLES, TRUTH), params, 0, Compute(), **kwargs)

    expected = fit_model().predict(SAMPLES, Compute())
    paused = fit_model(budget=1 / 3)
    monkeypatch.delattr(Variogram, "fit")
    resumed = fit_model(start=family.load(paused.save(), params, paused.encoder))
    np.testing.assert_array_equal(resumed.predict(SAMPLES, Compute()), expected)


def test_kriged_feature_of_a_row_is_independent_of_its_label():
    training = cases.make_training(SAMPLES, TRUTH)
    values = training.targets
    variogram = Variogram(np.zeros(1), 100, 0.1)
    kriging = Kriging.from_samples(variogram, training.samples.places, values, training.weights)
    before = krige_out_of_fold(training, values, kriging)
    after = krige_out_of_fold(training, values + 50 * np.eye(400, 1), kriging)
    assert before[0] == after[0]
    assert (before != after).any()


def test_svr_predictions_match_libsvm():
    x = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    y = np.sin(x[:, 0])
    learner = Svr().learn(Table(x, y, None), SvrParams(), 0, 1, None)
    reference = SVR(gamma=0.7 / x.var(axis=0, dtype=float).sum(), epsilon=0.2).fit(x, y)
    np.testing.assert_allclose(learner.predict(x.T)[:, 0], reference.predict(x), atol=1e-5)


def test_slopes_match_the_gradient_of_a_plane():
    rows, cols = np.indices(BLOCK.values.shape[1:])
    plane = replace(BLOCK, values=np.array([3 * rows - 4 * cols] * 3, np.float32), _statistics={})
    encoder = Encoder(ENCODER.channels[:1], ())
    slopes = compute_features(plane, encoder, None, TabularParams(slopes=(9,)))[1:]
    actual = slopes.T * encoder.channels[0].sd / 6
    np.testing.assert_allclose(actual, [[3, -4, 5]] * len(BLOCK), 1e-4)

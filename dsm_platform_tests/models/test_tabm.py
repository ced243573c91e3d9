from dataclasses import replace

import numpy as np
import pytest
import torch

from dsm_platform.models.tabular.family import Table
from dsm_platform.models.tabular.importance import get_feature_importances
from dsm_platform.models.tabular.tabm import ByteDropout, TabM, TabmNet, TabmParams

PARAMS = TabmParams(epochs=40, width=32, learning_rate=0.01)
FEATURES = np.random.default_rng(0).uniform(-1, 1, (900, 6)).astype(np.float32)
TRAIN = slice(600)
TEST = slice(600, None)


def predict_test_rows(targets, params=PARAMS, weights=None, coordinate_columns=range(0)):
    table = Table(FEATURES[TRAIN], targets[TRAIN], weights, coordinate_columns)
    return TabM().learn(table, params, 0, 1, None).predict(FEATURES[TEST].T)[:, 0]


def test_each_member_equals_an_mlp_on_its_scaled_inputs():
    torch.manual_seed(0)
    network = TabmNet(7, PARAMS, 3).eval()
    inputs = torch.randn(5, 7)
    member_outputs = [
        network.shared(network.first(inputs * scaling)) @ last + network.bias
        for scaling, last in zip(network.scaling, network.last, strict=True)
    ]
    torch.testing.assert_close(network(inputs), sum(member_outputs) / PARAMS.members)

    def sum_squares(outputs):
        return outputs.square().sum(dim=1)

    expected_losses = sum(map(sum_squares, member_outputs)) / PARAMS.members
    torch.testing.assert_close(network.compute_losses(inputs, sum_squares), expected_losses)


@pytest.mark.parametrize("rate", [0, 0.3, 0.999])
def test_byte_dropout_drops_each_unit_at_its_rate_and_preserves_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(200_001, 8)
    dropout = ByteDropout(rate)
    outputs = dropout(ones)
    np.testing.assert_allclose((outputs == 0).float().mean(dim=0), rate, atol=0.007)
    assert outputs.mean() == pytest.approx(1, abs=0.04)
    assert torch.equal(dropout.eval()(ones), ones)


def test_importances_are_cached_by_features_targets_and_weights():
    is_first_half = np.arange(900) < 450
    mixed_targets = np.where(is_first_half, FEATURES[:, 0], FEATURES[:, 1])
    cases = (
        (FEATURES[:, 2], None),
        (FEATURES[:, 3], None),
        (mixed_targets, is_first_half + 0.01),
        (mixed_targets, ~is_first_half + 0.01),
    )
    results = [get_feature_importances(Table(FEATURES, *case)) for case in cases]
    assert [importances.argmax() for importances in results] == [2, 3, 0, 1]
    assert get_feature_importances(Table(FEATURES.copy(), *cases[0])) is results[0]


def test_fourier_features_fit_a_spatial_pattern_that_raw_coordinates_do_not():
    pattern = np.sin(6 * FEATURES[:, 4]) * np.sin(6 * FEATURES[:, 5])

    def compute_mse(params):
        predicted = predict_test_rows(pattern, params, coordinate_columns=range(4, 6))
        return np.mean((predicted - pattern[TEST]) ** 2)

    assert compute_mse(PARAMS) < 0.3 * pattern.var() < compute_mse(replace(PARAMS, waves=0))


def test_feature_limit_selects_the_informative_features():
    targets = FEATURES[:, 2] - FEATURES[:, 5]
    predicted = predict_test_rows(targets, replace(PARAMS, features=2))
    assert np.mean((predicted - targets[TEST]) ** 2) < 0.1 * targets.var()


def test_loss_is_weighted_by_row():
    is_negated = np.arange(900) % 2 == 0
    targets = np.where(is_negated, -1, 1) * FEATURES[:, 0]
    predicted = predict_test_rows(targets, weights=np.where(is_negated, 0.01, 1)[TRAIN])
    assert np.corrcoef(predicted, FEATURES[TEST, 0])[0, 1] > 0.95


def test_constant_target_predicts_the_constant():
    np.testing.assert_allclose(predict_test_rows(np.full(900, 3.0)), 3, atol=0.05)


@pytest.mark.parametrize(
    ("name", "value"), [("members", 0), ("waves", -1), ("input_dropout", 1), ("epochs", 0)]
)
def test_out_of_range_hyperparameter_raises_with_its_name_and_value(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, got {value}"):
        TabmParams(**{name: value})

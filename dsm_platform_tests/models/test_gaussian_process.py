from unittest.mock import patch

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from dsm_platform.models.tabular import kernel_families
from dsm_platform.models.tabular.family import Table
from dsm_platform.models.tabular.gaussian_process import (
    GaussianProcess,
    ProcessLearner,
    ProcessParams,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (500, 12)).astype(np.float32) * np.float32([1] * 10 + [300, 100])
TRAIN = slice(300)
TEST = slice(300, None)
COORDINATE_COLUMNS = range(10, 12)


def fit_learner(truth, coordinate_columns=COORDINATE_COLUMNS, weights=None, seed=0, **params):
    table = Table(X[TRAIN], truth[TRAIN], weights, coordinate_columns)
    return GaussianProcess().learn(table, ProcessParams(**params), seed, 1, None)


def test_predictions_match_sklearn():
    truth = np.sin(3 * X[:, 0]) + X[:, 10] / 300
    weights = RNG.uniform(0.5, 2, 300)
    learner = fit_learner(truth, weights=weights, noise=0.3)
    rms_distance = np.sqrt(2 * X[TRAIN, 10:].var(axis=0, dtype=float).sum())
    feature_kernel = Matern(learner.moments[1] / learner.scales[0], "fixed", nu=0.5)
    spatial_kernel = Matern([1e12] * 10 + [0.15 * rms_distance] * 2, "fixed", nu=0.5)
    kernel = feature_kernel * (0.6 + 0.4 * spatial_kernel)
    mean = np.average(truth[TRAIN], weights=weights)
    noise = 0.3 * weights.mean() / weights
    reference = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
    expected = mean + reference.fit(X[TRAIN], truth[TRAIN] - mean).predict(X)
    np.testing.assert_allclose(learner.predict(X.T)[:, 0], expected, atol=1e-5)


def test_informative_feature_is_learned_among_uninformative_ones():
    truth = np.sin(6 * X[:, 3])
    predicted = fit_learner(truth, range(0), noise=0.1).predict(X[TEST].T)[:, 0]
    assert np.mean((predicted - truth[TEST]) ** 2) < 0.1 * truth.var()


def test_constant_target_and_single_row_predict_a_constant():
    np.testing.assert_allclose(fit_learner(np.full(500, 2.0)).predict(X.T), 2)
    learner = GaussianProcess().learn(Table(X[:1], np.ones(1), None), ProcessParams(), 0, 1, None)
    np.testing.assert_allclose(learner.predict(X.T), 1)


def test_joint_predictor_evaluates_each_distinct_learner_once():
    learners = [fit_learner(X[:, 0], seed=seed) for seed in (0, 1)]
    with patch.object(kernel_families, "MAX_TRAINING_ROWS", 100):
        learners += [fit_learner(X[:, 0], seed=seed) for seed in (0, 1)]
    expected = [learner.predict(X.T) for learner in learners]
    with patch.object(
        ProcessLearner, "predict", autospec=True, side_effect=ProcessLearner.predict
    ) as predict:
        actual = GaussianProcess().make_joint_predictor(learners)(X.T)
    np.testing.assert_array_equal(actual, expected)
    assert predict.call_count == 3

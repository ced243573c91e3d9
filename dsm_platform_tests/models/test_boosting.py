from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from dsm_platform.models.probabilities import compute_log_priors
from dsm_platform.models.tabular.boosting import BoostingParams, GradientBoosting
from dsm_platform.models.tabular.family import Table

NO_SUBSAMPLING = BoostingParams(n_estimators=20, learning_rate=0.2, subsample=1, max_features=1.0)
ONE_TREE = replace(NO_SUBSAMPLING, n_estimators=1, learning_rate=1, min_samples_leaf=1)


def simulate_data(row_count, seed=0):
    """Return two continuous features, an indicator, an integer and a constant, and the target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 5)).astype(np.float32)
    x[:, 2] = x[:, 2] > 0.5
    x[:, 3] = x[:, 3].round()
    x[:, 4] = 7
    return x, x[:, 0] * x[:, 1] + x[:, 2] - 0.5 * x[:, 3] + rng.normal(0, 0.3, row_count)


def predict_with_family(table, params, queries, seed=0):
    return GradientBoosting().learn(table, params, seed, 1, None).predict(queries.T).squeeze()


def predict_with_sklearn(table, params: BoostingParams, queries, seed=0):
    model = GradientBoostingRegressor(
        n_estimators=params.n_estimators,
        learning_rate=params.learning_rate,
        subsample=params.subsample,
        init="zero",
        random_state=seed,
        **params.tree_kwargs,
    )
    return model.fit(table.features, table.targets, table.weights).predict(queries)


def assert_matches_sklearn(table, params, queries):
    actual = predict_with_family(table, params, queries)
    np.testing.assert_allclose(actual, predict_with_sklearn(table, params, queries), atol=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_predictions_without_subsampling_match_sklearn(is_weighted):
    x, y = simulate_data(700)
    queries, _ = simulate_data(200, seed=1)
    weights = np.random.default_rng(2).choice([0, 0.3, 1, 8], 700) if is_weighted else None
    assert_matches_sklearn(Table(x, y, weights), NO_SUBSAMPLING, queries)


def test_small_nodes_of_a_deep_tree_on_many_rows_match_sklearn():
    x, y = simulate_data(12_000)
    params = replace(ONE_TREE, max_depth=None, min_samples_leaf=3)
    assert_matches_sklearn(Table(x, y, None), params, x)


@pytest.mark.parametrize("max_features", [0.1, "sqrt"])
def test_row_and_feature_subsampling_matches_sklearn_in_distribution(max_features):
    table = Table(*simulate_data(300), None)
    queries, _ = simulate_data(200, seed=1)
    params = replace(NO_SUBSAMPLING, n_estimators=10, subsample=0.5, max_features=max_features)
    actual, expected = (
        np.array([predict(table, params, queries, seed) for seed in range(100)])
        for predict in (predict_with_family, predict_with_sklearn)
    )
    standard_errors = np.sqrt((actual.var(axis=0) + expected.var(axis=0)) / 100)
    z_scores = (actual - expected).mean(axis=0) / standard_errors
    assert np.mean(z_scores**2) < 2  # its expectation is 1 if the distributions are equal
    assert actual.std(axis=0).mean() == pytest.approx(expected.std(axis=0).mean(), rel=0.1)


def test_classification_round_is_a_newton_step_in_the_leaves_of_one_tree():
    x, y = simulate_data(500)
    indicators = np.eye(3)[np.digitize(y, [-0.5, 1])]
    log_priors = compute_log_priors(indicators, None)
    priors = softmax(log_priors)
    leaves = DecisionTreeRegressor(max_depth=3).fit(x, indicators).apply(x)
    same_leaf = leaves == leaves[:, None]
    hessians = same_leaf.sum(axis=1, keepdims=True) * priors * (1 - priors)
    expected = softmax(log_priors + same_leaf @ (indicators - priors) / (hessians + 1), axis=1)
    actual = predict_with_family(Table(x, indicators, None), replace(ONE_TREE, max_depth=3), x)
    np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_adjacent_float32_values_are_split():
    x = (np.float32(1) + np.arange(4, dtype=np.float32) * np.finfo(np.float32).eps)[:, None]
    y = np.array([0.0, 5, 1, 9])
    np.testing.assert_allclose(predict_with_family(Table(x, y, None), ONE_TREE, x), y)


def test_constant_features_predict_the_mean():
    x = np.ones((30, 2), np.float32)
    y = np.arange(30.0)
    np.testing.assert_allclose(predict_with_family(Table(x, y, None), ONE_TREE, x), y.mean())

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from dsm_platform.kernels.forests import ForestPredictor
from dsm_platform.kernels.trees import Trees


def convert_forest(forest):
    return Trees.concatenate([Trees.from_sklearn(tree.tree_) for tree in forest.estimators_])


def assert_matches_sklearn(forests, x):
    predictions = ForestPredictor(list(map(convert_forest, forests))).predict(x.T)
    for forest, actual in zip(forests, predictions, strict=True):
        np.testing.assert_allclose(actual, forest.predict(x).reshape(len(x), -1), atol=1e-12)


@pytest.mark.parametrize("cell_count", [1, 63, 1024, 2049])
def test_joint_prediction_of_differently_shaped_forests_matches_sklearn(cell_count):
    rng = np.random.default_rng(0)
    # The thresholds between such close values test the conversion from float64 to float32.
    x = (1 + rng.integers(0, 50, (3000, 4)) * 2.0**-22).astype(np.float32)
    forests = []
    for tree_count, output_count in ((5, 1), (5, 2), (8, 13)):
        y = rng.normal(size=(3000, output_count)).squeeze()
        forests.append(RandomForestRegressor(tree_count, random_state=0).fit(x, y))
    assert_matches_sklearn(forests, x[:cell_count])


@pytest.mark.parametrize("row_count", [64, 65, 66, 1025])
def test_one_leaf_per_cell_matches_sklearn(row_count):
    """The row counts put the numbers of thresholds and of leaves at word boundaries."""
    x = np.c_[np.zeros(row_count), np.arange(row_count), np.zeros(row_count)].astype(np.float32)
    forest = ExtraTreesRegressor(1, random_state=0).fit(x, np.arange(row_count))
    assert_matches_sklearn([forest], np.vstack([x, x - 1e9, x + 1e9]))


def test_forest_without_splits_predicts_its_constant():
    x = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    constant = RandomForestRegressor(3).fit(x, np.full(50, 7.0))
    varying = RandomForestRegressor(3).fit(x, x[:, 0])
    assert_matches_sklearn([constant], x)
    assert_matches_sklearn([constant, varying], x)


def test_too_few_features_raise_value_error():
    x = np.c_[np.zeros(20), np.arange(20)]
    predictor = ForestPredictor([convert_forest(RandomForestRegressor(2).fit(x, x[:, 1]))])
    with pytest.raises(ValueError, match=r"at least 2 rows.*got 1"):
        predictor.predict(x.T[:1])

"""Small, seeded versions of the studies in `benchmarks/`."""

import pytest

from benchmarks import (
    design_accuracy,
    real_coverage,
    simulated_coverage,
    simulated_totals,
    simulated_types,
)
from benchmarks.running import ONE_FOREST

pytestmark = pytest.mark.slow

FOREST = ONE_FOREST | {"families": {"random_forest": {"n_estimators": 50}}}


def test_intervals_cover_and_means_are_unbiased_on_skewed_heteroscedastic_soil():
    overall, *quintiles = simulated_coverage.study(6, ("log",), FOREST).iter_rows(named=True)
    assert 0.88 <= overall["coverage"] <= 0.93
    assert abs(overall["mean_ratio"] - 1) < 0.03
    assert min(quintile["coverage"] for quintile in quintiles) >= 0.85
    assert max(abs(quintile["mean_ratio"] - 1) for quintile in quintiles) < 0.1


def test_the_default_design_is_nearest_the_true_error():
    clustered, random_folds, even, blocks = design_accuracy.study(3)["off_by"]
    assert clustered < random_folds
    assert even < blocks


def test_the_interval_on_real_sand_scores_no_worse_than_a_quantile_forest(reference_data):
    platform_score, *forest_scores = real_coverage.study(3, ("sand",), FOREST, reference_data)[
        "interval_score"
    ]
    assert platform_score <= min(forest_scores)


def test_prediction_sets_cover_the_simulated_truth():
    assert 0.87 <= simulated_types.study(4, ((600, False),), FOREST)["coverage"][0] <= 0.93


def test_virtual_samples_raise_the_accuracy_of_a_sparse_survey():
    field_only, with_virtual = simulated_types.study(4, ((60, False), (60, True)), FOREST)[
        "accuracy"
    ]
    assert with_virtual > field_only + 0.01


def test_intervals_of_totals_cover_although_kriging_decorrelates_the_residuals():
    """With 4 landscapes, only the smallest squares are numerous enough to estimate coverage."""
    assert simulated_totals.study(4, FOREST).filter(side=8)["held"].is_between(0.8, 0.97).item()

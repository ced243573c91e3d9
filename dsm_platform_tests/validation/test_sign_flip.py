import numpy as np
import pytest
from scipy.stats import permutation_test

from dsm_platform.report.labels import format_difference
from dsm_platform.tuning.response import Quantity
from dsm_platform.validation.class_metrics import ClassPredictions
from dsm_platform.validation.sign_flip import add_confidence_limits, compute_paired_differences

SIMULATION_COUNT = 400


def simulate_errors(block_count, rng):
    """Return unequal blocks, and two models' exchangeable errors, correlated within blocks."""
    sizes = np.ceil(rng.lognormal(1, 1, block_count)).astype(int)
    blocks = np.repeat(np.arange(block_count), sizes)
    noise = rng.normal(size=(3, len(blocks))) + rng.normal(size=(3, block_count))[:, blocks]
    return blocks, (noise[0] + noise[1:]) / 2


def is_significant(paired, metric):
    low, high = paired[f"{metric}_low"], paired[f"{metric}_high"]
    return low is not None and (low > 0 or high < 0)


def compare_errors(errors, blocks):
    return Quantity().compare_predictions(np.zeros(len(blocks)), *errors, blocks)


def make_class_predictions(is_correct):
    observed = np.arange(len(is_correct)) % 3
    return ClassPredictions(observed, np.where(is_correct, observed, 3), np.zeros(len(observed)), 4)


@pytest.mark.parametrize("block_count", [7, 15])
@pytest.mark.parametrize("transform", [np.positive, np.expm1])
def test_false_positive_rate_is_five_percent(block_count, transform):
    rng = np.random.default_rng(0)
    cases = (simulate_errors(block_count, rng) for _ in range(SIMULATION_COUNT))
    comparisons = (compare_errors(transform(errors), blocks) for blocks, errors in cases)
    rate = np.mean([is_significant(paired, "rmse") for paired in comparisons])
    assert rate == pytest.approx(0.05, abs=2.5 * np.sqrt(0.05 * 0.95 / SIMULATION_COUNT))


def test_false_positive_rate_of_accuracy_is_at_most_five_percent():
    rng = np.random.default_rng(0)
    decisions = []
    for _ in range(SIMULATION_COUNT):
        blocks, errors = simulate_errors(8, rng)
        scores = [
            make_class_predictions(model_errors < 0.3).compute_subset_scores(blocks)
            for model_errors in errors
        ]
        decisions.append(is_significant(compute_paired_differences(*scores), "accuracy"))
    assert np.mean(decisions) <= 0.05


@pytest.mark.parametrize("block_count", range(1, 6))
def test_fewer_than_six_blocks_give_no_interval(block_count):
    blocks, errors = simulate_errors(block_count, np.random.default_rng(0))
    paired = compare_errors([errors[0] / 100, errors[0]], blocks)
    assert paired["rmse"] < 0
    assert paired["rmse_low"] is paired["rmse_high"] is None
    assert format_difference(paired).endswith("(too few blocks)")


def test_decision_equals_exact_sign_flip_test():
    rng = np.random.default_rng(0)
    decisions, expected = [], []
    for _ in range(60):
        blocks, errors = simulate_errors(9, rng)
        errors[0] *= 0.6
        block_sums = np.bincount(blocks, errors[0] ** 2 - errors[1] ** 2)
        result = permutation_test((block_sums,), np.sum, permutation_type="samples")
        expected.append(bool(result.pvalue <= 0.05))
        decisions.append(is_significant(compare_errors(errors, blocks), "rmse"))
    assert decisions == expected
    assert 10 < sum(expected) < 50


def test_perfect_accuracy_has_no_zero_width_interval():
    scores = add_confidence_limits(
        make_class_predictions(np.ones(12, bool)).compute_subset_scores(np.arange(12))
    )
    assert (scores["accuracy"], scores["accuracy_low"]) == (pytest.approx(1), None)


def test_class_in_two_blocks_has_no_interval():
    blocks = np.arange(200) // 5
    observed = (blocks < 2).astype(int)
    mapped = np.where(np.arange(200) % 7 == 0, 1 - observed, observed)
    common, rare = ClassPredictions(observed, mapped, np.zeros(200), 2).summarize_by_class(blocks)
    assert common["producers_accuracy_low"] < common["producers_accuracy"]
    assert (rare["producers_accuracy"], rare["producers_accuracy_low"]) == (
        pytest.approx(0.8),
        None,
    )

from itertools import product

import numpy as np
import pytest

from dsm_platform.errors import InputError
from dsm_platform.uncertainty.conformal import (
    compute_block_weights,
    compute_conformal_quantile,
    compute_cv_plus_quantile,
)
from dsm_platform.uncertainty.coverage import compute_interval_scores
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals, Residuals
from dsm_platform.uncertainty.kinds import OPTIONS, IntervalKind
from dsm_platform.validation.residuals import assign_quintiles


@pytest.mark.parametrize(
    ("count", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (100, 0.8, 81)]
)
def test_quantile_is_the_conformal_order_statistic(count, coverage, rank):
    assert compute_conformal_quantile(np.arange(count, 0.0, -1), coverage) == rank


def test_too_few_residuals_error_states_the_required_count():
    with pytest.raises(InputError, match=r"needs 99 residuals, and there are 50.*up to 98"):
        compute_conformal_quantile(np.arange(50.0), 0.99)


def test_block_weights_limit_the_influence_of_a_dense_block():
    scores = np.r_[np.zeros(900), np.arange(1.0, 100)]
    blocks = np.r_[np.zeros(900), np.arange(1, 100)]
    assert compute_conformal_quantile(scores, 0.9) == 0
    assert compute_conformal_quantile(scores, 0.9, compute_block_weights(blocks)) == 90


@pytest.mark.parametrize("probability", [0.05, 0.9])
def test_cv_plus_agrees_with_sorting_every_candidate(probability):
    rng = np.random.default_rng(0)
    shifts = rng.normal(size=(4, 50))
    scores = rng.gamma(2, size=130)
    folds = rng.integers(4, size=130)
    expected = [compute_conformal_quantile(scores + cell[folds], probability) for cell in shifts.T]
    np.testing.assert_allclose(
        compute_cv_plus_quantile(shifts, scores, folds, probability), expected, atol=1e-6
    )


def simulate_survey(count, rng):
    """Return gamma-distributed rows, whose variance increases with the mean and channel 0."""
    mean = rng.uniform(5, 50, count)
    channels = rng.normal(size=(3, count))
    shape = np.where(channels[0] > 0, 3, 30)
    fold_predictions = mean * rng.normal(1, 0.02, (5, count))
    rows = Residuals(
        rng.gamma(shape, mean / shape), mean, np.arange(count) // 10, np.arange(count) % 5
    )
    return rows, CellPredictions(mean, rng.random(count), channels, fold_predictions)


@pytest.fixture(scope="module", params=["none", "log"])
def calibrated_survey(request):
    rng = np.random.default_rng(0)
    validated = simulate_survey(3000, rng)
    intervals = Intervals.fit(
        request.param, (0, None), validated, validated[0].fold, simulate_survey(3000, rng)
    )
    loaded = Intervals.load(intervals.save().get, request.param, (0, None))
    return loaded, *simulate_survey(10_000, rng)


@pytest.mark.parametrize("level", [50, 90, 97.5])
def test_every_kind_covers_its_level(calibrated_survey, level):
    intervals, rows, cells = calibrated_survey
    kinds = [IntervalKind(*options, level) for options in product(*OPTIONS.values())]
    for kind, (lower, upper) in intervals.predict_bounds(kinds, cells).items():
        assert ((lower >= 0) & (lower <= upper)).all()
        standard_error = np.sqrt(level * (100 - level) * (1 / 3000 + 1 / 10_000))
        actual = 100 * compute_interval_scores(rows.observed, lower, upper, level)["coverage"]
        assert actual == pytest.approx(level, abs=3 * standard_error), kind


def test_varying_width_covers_where_constant_width_does_not(calibrated_survey):
    intervals, rows, cells = calibrated_survey
    kinds = [IntervalKind("cv", width, "point") for width in ("varying", "constant")]
    bounds = intervals.predict_bounds(kinds, cells)
    quintiles = assign_quintiles(cells.prediction)
    varying, constant = (
        (bounds[kind][0] <= rows.observed) & (rows.observed <= bounds[kind][1]) for kind in kinds
    )
    assert min(varying[quintiles == number].mean() for number in range(1, 6)) >= 0.85
    assert constant[quintiles == 5].mean() < 0.8
    is_noisy = cells.channels[0] > 0
    assert 0.9 - varying[is_noisy].mean() < (0.9 - constant[is_noisy].mean()) / 2


def test_interval_score_at_90_percent_penalizes_a_miss_twentyfold():
    actual = compute_interval_scores(np.array([0.0, 5, 12]), np.full(3, 1.0), np.full(3, 10.0), 90)
    expected = {"coverage": 1 / 3, "lower_holds": 2 / 3, "upper_holds": 2 / 3, "width": 9}
    assert actual == pytest.approx(expected | {"interval_score": 9 + 20})

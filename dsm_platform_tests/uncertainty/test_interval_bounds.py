"""Each bound is a plausible estimate of its quantile, and reveals no sample location."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from dsm_platform.stages.summary import quantities
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals, Residuals
from dsm_platform.uncertainty.kinds import OPTIONS, IntervalKind

DEFAULT_KIND = IntervalKind("cv", "varying", "point")


def list_kinds(level):
    return [IntervalKind(*options, level) for options in product(*OPTIONS.values())]


def simulate_survey(distribution, row_count, rng):
    channels = rng.normal(size=(3, row_count))
    if distribution == "zero_inflated":  # about 80% zeros
        probability = 1 / (1 + np.exp(3 - 3 * channels[0]))
        mean = 4 * probability
        observed = (rng.random(row_count) < probability) * rng.gamma(2, 2, row_count)
    else:
        mean = np.exp(1 + 0.3 * channels[0])
        observed = mean * rng.lognormal(-0.32, 0.8, row_count)
    index = np.arange(row_count)
    fold_predictions = mean * rng.normal(1, 0.02, (5, row_count))
    cells = CellPredictions(mean, rng.gamma(6, 0.05, row_count), channels, fold_predictions)
    return Residuals(observed, mean, index // 5, index % 5), cells


def fit_intervals(distribution, row_count, transform="none", bounds=(0, None), seed=0):
    rng = np.random.default_rng(seed)
    validated, calibration = (simulate_survey(distribution, row_count, rng) for _ in range(2))
    intervals = Intervals.fit(transform, bounds, validated, validated[0].fold, calibration)
    return intervals, *simulate_survey(distribution, 5000, rng)


@pytest.fixture(scope="module")
def skewed_survey():
    return fit_intervals("lognormal", 2000)


@pytest.mark.parametrize("level", [1, 50, 90])
def test_each_bound_estimates_its_quantile(skewed_survey, level):
    intervals, rows, cells = skewed_survey
    tail = (1 - level / 100) / 2
    tolerance = 3.5 * np.sqrt(tail * (1 - tail) * (1 / 2000 + 1 / 5000))
    for kind, (lower, upper) in intervals.predict_bounds(list_kinds(level), cells).items():
        assert np.mean(rows.observed < lower) == pytest.approx(tail, abs=tolerance), kind
        assert np.mean(rows.observed > upper) == pytest.approx(tail, abs=tolerance), kind


def test_median_of_mostly_zero_values_is_zero():
    intervals, _, cells = fit_intervals("zero_inflated", 400)
    kind = replace(DEFAULT_KIND, level=1)
    upper = intervals.predict_bounds([kind], cells)[kind][1]
    assert np.mean(upper[cells.channels[0] < 0] == 0) > 0.99


@pytest.mark.parametrize(
    ("distribution", "transform"), [("lognormal", "log"), ("zero_inflated", "sqrt")]
)
def test_bounds_never_cross_between_levels(distribution, transform):
    intervals, _, cells = fit_intervals(distribution, 100, transform)
    for kind in list_kinds(90):
        kinds = [replace(kind, level=level) for level in (1, 2, 50, 80, 89.9, 90, 95, 99)]
        bounds = intervals.predict_bounds(kinds, cells)
        lower, upper = np.stack([bounds[level_kind] for level_kind in kinds], axis=1)
        ascending = np.concatenate([lower[::-1], upper])
        assert (np.diff(ascending, axis=0) >= 0).all(), kind


@pytest.mark.parametrize("transform", ["none", "log1p", "sqrt"])
@pytest.mark.parametrize("seed", range(3))
def test_zero_inflated_bounds_stay_plausible_under_extrapolation(transform, seed):
    intervals, _, cells = fit_intervals("zero_inflated", 100, transform, seed=seed)
    max_observed = intervals.rows["cv"][0].observed.max()
    extrapolated = replace(cells, di=20 * cells.di, channels=5 * cells.channels)
    for inputs in (cells, extrapolated):
        for kind, bounds in intervals.predict_bounds(
            list_kinds(90) + list_kinds(99), inputs
        ).items():
            assert bounds.min() >= 0, kind
            assert bounds.max() <= 2 * max_observed, kind


def test_log_transformed_target_has_no_negative_bound_even_if_unbounded():
    intervals, _, cells = fit_intervals("lognormal", 100, "log", (None, None))
    assert all(
        bounds.min() >= 0 for bounds in intervals.predict_bounds(list_kinds(95), cells).values()
    )


def test_twenty_residuals_suffice_for_every_kind():
    intervals, _, cells = fit_intervals("lognormal", 20)
    for kind, (lower, upper) in intervals.predict_bounds(
        list_kinds(90) + list_kinds(95), cells
    ).items():
        assert (np.isfinite(upper) & (lower < upper)).all(), kind


def test_constant_observations_give_a_zero_width_interval():
    rows, cells = simulate_survey("lognormal", 30, np.random.default_rng(0))
    values = np.full(30, 7.0)
    validated = (
        replace(rows, observed=values, predicted=values),
        replace(cells, prediction=values, fold_predictions=np.tile(values, (5, 1))),
    )
    intervals = Intervals.fit("none", (0, None), validated, rows.fold, validated)
    for bounds in intervals.predict_bounds(list_kinds(90), validated[1]).values():
        np.testing.assert_allclose(bounds, 7)


def measure_sample_cell_enrichment(seed):
    """Return the sample cells' share of the narrowest 5% of cells, over their share of all."""
    rng = np.random.default_rng(seed)
    channels = rng.normal(size=(8, 4000))  # no spatial autocorrelation
    prediction = 20 + 2 * channels[0]
    sample_count = 200
    samples = channels.T[:sample_count]
    folds = np.arange(sample_count) % 5
    sample_di = np.empty(sample_count)
    for fold in range(5):
        sample_di[folds == fold] = KDTree(samples[folds != fold]).query(samples[folds == fold])[0]
    observed = rng.normal(prediction[:sample_count], sample_di)
    rows = Residuals(observed, prediction[:sample_count], folds, folds)
    validated = CellPredictions(rows.predicted, sample_di, samples.T)
    intervals = Intervals.fit("none", (0, None), (rows, validated), folds, None)
    cells = CellPredictions(prediction, KDTree(samples).query(channels.T)[0], channels)
    lower, upper = intervals.predict_bounds([DEFAULT_KIND], cells)[DEFAULT_KIND]
    return np.mean(np.argsort(upper - lower)[:200] < sample_count) / 0.05


def test_narrowest_intervals_do_not_identify_sample_cells():
    # Chance is 1. With no DI at all it is about 1.7, since the forests were fitted to the samples.
    assert np.mean([measure_sample_cell_enrichment(seed) for seed in range(5)]) < 2.5


def test_version_1_artifact_gives_calibrated_bounds():
    """The file is `fit_intervals("zero_inflated", 40, "log1p", (None, None))`, from b7ab8ef."""
    content = Path(__file__).with_name("intervals_v1.safetensors").read_bytes()
    intervals = Intervals.load(lambda _: content, "log1p", (None, None))
    observed = intervals.rows["cv"][0].observed
    for kind in list_kinds(90):
        lower, upper = intervals.predict_out_of_fold_bounds(kind)
        assert 0.85 <= np.mean((lower <= observed) & (observed <= upper)) <= 0.975, kind
        assert upper.max() <= 2 * observed.max(), kind
    assert quantities.get_summary_bounds(intervals) == (0, None)


def test_explicitly_unbounded_target_has_no_summary_floor():
    intervals = fit_intervals("lognormal", 20, bounds=(None, None))[0]
    loaded = Intervals.load(intervals.save().get, "none", (None, None))
    assert quantities.get_summary_bounds(loaded) == (None, None)

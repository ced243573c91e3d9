"""What continuous targets and the parts of a composition share: their intervals."""

from collections.abc import Callable, Mapping
from typing import Any

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.targets.base import Calibration, CalibrationRows
from dsm_platform.targets.summaries import CoverageDetails
from dsm_platform.tuning.transforms import Bounds
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals, Residuals


def fit_intervals(
    transform: str,
    bounds: Bounds,
    validated: CalibrationRows,
    groups: IntArray,
    held_out: CalibrationRows | None,
    select: Callable[[CalibrationRows], tuple[FloatArray, CellPredictions]],
) -> Intervals:
    """Fit intervals to the observed values and the cells that `select` takes from the rows."""

    def get_residuals(rows: CalibrationRows) -> tuple[Residuals, CellPredictions]:
        observed, cells = select(rows)
        return Residuals(observed, cells.prediction, rows.blocks, rows.folds), cells

    held_out_residuals = get_residuals(held_out) if held_out else None
    return Intervals.fit(transform, bounds, get_residuals(validated), groups, held_out_residuals)


def save_intervals(intervals_by_prefix: Mapping[str, Intervals]) -> Calibration:
    """Return the files of each set of intervals, whose names start with its prefix."""
    files: dict[str, bytes] = {}
    for prefix, intervals in intervals_by_prefix.items():
        files |= intervals.save(prefix)
    first = next(iter(intervals_by_prefix.values()))
    counts = {method: len(residuals.observed) for method, (residuals, _) in first.rows.items()}
    return Calibration(files, counts)


def get_overall_interval_scores(details: CoverageDetails) -> dict[str, Any]:
    """Return the 90% interval's coverage, width and interval score over all rows."""
    overall = details["coverage"][0]
    return {f"{name}90": overall[name] for name in ("coverage", "width", "interval_score")}

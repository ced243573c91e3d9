"""Quality control of one target: each row is kept, or rejected with one reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from dsm_platform.errors import InputError, format_counts
from dsm_platform.points.classes import check_class_count
from dsm_platform.points.horizons import (
    DEPTH_NOT_COVERED,
    INVALID_DEPTH_REASON,
    aggregate_horizons,
    count_irregular_horizons,
)
from dsm_platform.points.locations import IS_KEPT, MISSING_COVARIATE
from dsm_platform.points.measurements import (
    DOES_NOT_CLOSE,
    is_out_of_bounds,
    read_measurements,
    select_first_reason,
)
from dsm_platform.points.surveys import Survey
from dsm_platform.region.schema import Depth, Target

OUTSIDE_TRANSFORM_DOMAIN = {
    "none": pl.lit(False),
    "log": pl.col("value") <= 0,
    "log1p": pl.col("value") <= -1,
    "sqrt": pl.col("value") < 0,
}


@dataclass(frozen=True)
class QcResult:
    """The rows of one target after quality control, both kept and rejected."""

    points: pl.DataFrame
    """One row for each sample or, if the survey's rows are horizons, for each profile."""
    horizons: pl.DataFrame | None

    def summarize(self) -> dict[str, Any]:
        """Return the row counts by rejection reason, and the layer that rejects the most rows."""
        details = self.points.filter(reason=MISSING_COVARIATE)["detail"]
        layer_counts = Counter(name for detail in details for name in detail.split(", "))
        worst_layer, lost_count = layer_counts.most_common(1)[0] if layer_counts else (None, 0)
        summary = count_rows(self.points) | {
            "censored": int(self.points.filter(IS_KEPT)["censored"].sum()),
            "costliest_layer": worst_layer,
            "points_lost_to_it": lost_count,
        }
        if self.horizons is not None:
            irregular_counts = count_irregular_horizons(self.horizons)
            summary["horizons"] = count_rows(self.horizons) | irregular_counts
        surveys = self.points.partition_by("survey")
        if len(surveys) > 1:
            summary["surveys"] = [
                {"survey": rows["survey"][0]} | count_rows(rows) for rows in surveys
            ]
        return summary


def run_quality_control(
    surveys: Sequence[Survey], target: Target, depth: Depth | None, located: pl.DataFrame
) -> QcResult:
    """Add the `value` of `target` over `depth`, or a rejection reason, to each located row.

    `located` is the result of `locate_samples` for `surveys`. Raises InputError if no row is kept.
    """
    has_horizons = surveys[0].settings.top is not None
    measurements = pl.concat(read_measurements(survey, target) for survey in surveys)
    reason = pl.col("rejection")
    if has_horizons and depth:
        reason = pl.coalesce(reason, INVALID_DEPTH_REASON)
    points = _reject_rows(located.hstack(measurements), reason, "entry").drop("entry", "rejection")
    horizons = None
    if has_horizons:
        horizons = points
        points = aggregate_horizons(horizons, target, depth)
    if target.stock and depth:
        points = points.with_columns(pl.col("value") * (depth[1] - depth[0]))
    if target.kind == "classes":
        check_class_count(points.filter(IS_KEPT)["value"], target.column)
    elif target.kind == "continuous":
        rules = [
            (is_out_of_bounds(target), "out_of_bounds"),
            (OUTSIDE_TRANSFORM_DOMAIN[target.transform], f"no_{target.transform}"),
        ]
        points = _reject_rows(points, select_first_reason(rules), "value")
    result = QcResult(points, horizons)
    if not points["reason"].null_count():
        file_names = " and ".join(survey.table.name for survey in surveys)
        raise InputError(
            f"{file_names}: no row is usable for {target.source_label}: "
            f"{_explain_rejections(result)}"
        )
    return result


def count_rows(rows: pl.DataFrame) -> dict[str, Any]:
    """Count the rows that were read, kept, and rejected for each reason."""
    return {
        "read": len(rows),
        "kept": rows["reason"].null_count(),
        "rejected": dict(Counter(rows["reason"].drop_nulls()).most_common()),
    }


def _reject_rows(rows: pl.DataFrame, reason: pl.Expr, detail_column: str) -> pl.DataFrame:
    """Reject the kept rows where `reason` is not null. An existing reason is not overwritten."""
    detail = pl.when(IS_KEPT & reason.is_not_null()).then(pl.col(detail_column).cast(pl.String))
    return rows.with_columns(
        reason=pl.coalesce("reason", reason), detail=detail.otherwise("detail")
    )


def _explain_rejections(result: QcResult) -> str:
    """Return the count of each rejection reason, followed by the likely remedies."""
    summary = result.summarize()
    rejected = summary["rejected"]
    sentences = [f"{format_counts(rejected)}."]
    if layer := summary["costliest_layer"]:
        sentences.append(f"Layer {layer} is missing at the most points.")
    if DOES_NOT_CLOSE in rejected:
        sentences.append(
            "The parts should sum to 100: set factor to 0.1 for g/kg, or to 100 for fractions."
        )
    if "inverted_horizon" in rejected:
        sentences.append("Depths increase downward from the surface: check points.top and bottom.")
    if DEPTH_NOT_COVERED in rejected and result.horizons is not None:
        max_depth = result.horizons.select(pl.max("bottom")).item()
        sentences.append(f"The deepest horizon ends at {max_depth:g} cm: check points.depth_unit.")
    return " ".join(sentences)

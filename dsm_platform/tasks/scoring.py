"""Compute the scores and residual checks that cross-validation and the test set have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.fold_plans import get_validation_settings, read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import (
    FOLD_PLAN,
    LOCATIONS,
    PATCH_STORE,
    Assessment,
    Scores,
    extend_summary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.region.loading import Partition
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.targets.base import Observed, ScoredRows
from dsm_platform.targets.registry import TARGET_KINDS
from dsm_platform.validation.residuals import score_by_group

type RowSet = Literal["cv", "test"]
ROW_COLUMNS = "^(survey|row|id|x|y|cell_row|cell_col|block|group|fold|legacy_class|site|date)$"
TITLES = {"cv": "Cross-validation", "test": "Test set"}


@dataclass(frozen=True)
class ScoredPredictions:
    """The scores at some rows of a fold plan."""

    table: pl.DataFrame
    """For classes, cells hold a number for each class, and `..._class` columns hold the names."""
    scores: Scores
    baseline_scores: Scores
    legacy_scores: Scores | None
    assessment: Assessment


def score_predictions(
    context: BuildContext,
    rows: pl.DataFrame,
    observed: Observed,
    predictions: Mapping[str, FloatArray],
    row_set: RowSet,
    writer: ArtifactWriter,
) -> ScoredPredictions:
    """Score the `prediction` and `baseline` of `predictions` at `rows` of the fold plan's table."""
    fold_plan = context.require(FOLD_PLAN)
    target = read_plan(fold_plan).target
    response = target.response
    actual, predicted, baseline = (
        observed.values,
        predictions["prediction"],
        predictions["baseline"],
    )
    table = rows.select(pl.col(ROW_COLUMNS))
    table = table.hstack(pl.DataFrame({"observed": actual, **predictions}))

    def score_by(column: str, min_size: int) -> list[Scores]:
        groups = table[column].to_numpy().astype(str)
        return score_by_group(response.compute_scores, actual, predicted, groups, min_size)

    samples = read_samples(context.require(PATCH_STORE))
    coordinates = samples.places[rows["cell"].to_numpy()]
    scored_rows = ScoredRows(table, observed, coordinates, has_series=samples.history is not None)
    extra = target.assess(scored_rows, TITLES[row_set])
    if extra.figure:
        writer.write_bytes(f"figures/{row_set}.png", extra.figure)

    assessment: Assessment = {
        "judged_by": response.primary_metric,
        "less_baseline": response.compare_predictions(
            actual, predicted, baseline, rows["block"].to_numpy()
        ),
    }
    assessment = extend_summary(assessment, extra.details)
    validation = get_validation_settings(fold_plan)
    if validation.group:
        assessment["by_group"] = score_by("group", validation.min_group_size)
    if len(context.require(LOCATIONS).manifest.recipe.settings["surveys"]) > 1:
        assessment["by_survey"] = score_by("survey", 1)
    return ScoredPredictions(
        extra.table,
        response.compute_scores(actual, predicted) | extra.extra_scores,
        response.compute_scores(actual, baseline),
        extra.legacy_scores,
        assessment,
    )


def draw_scatter(
    predictions_file: bytes, row_set: RowSet, partition: Partition
) -> dict[str, bytes]:
    """Return the figure of observed against predicted values, if the target's kind has one."""
    from dsm_platform.report.plots import draw_scatter_figure

    panels = TARGET_KINDS[partition.target.kind].get_scatter_panels(
        partition.target, pl.read_parquet(predictions_file), TITLES[row_set]
    )
    return {row_set: draw_scatter_figure(panels, partition.unit)} if panels else {}

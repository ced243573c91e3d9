"""Draw a fold plan's roles, folds, distances and labels."""

from collections.abc import Mapping

import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.stacks import read_valid_mask_thumbnail
from dsm_platform.catalog.summaries import COVARIATE_STACK, FOLD_PLAN
from dsm_platform.covariates.grid import Grid
from dsm_platform.engine.context import BuildContext
from dsm_platform.region.loading import Partition
from dsm_platform.report.canvas import append_unit
from dsm_platform.report.inputs import draw_target_figure
from dsm_platform.report.maps import draw_samples_figure
from dsm_platform.report.plots import draw_distances_figure
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.validation.plan import FoldPlan
from dsm_platform.validation.roles import ROLES, TEST


def write_design_figures(
    context: BuildContext,
    grid: Grid,
    plan: FoldPlan,
    distances: Mapping[str, FloatArray],
    writer: ArtifactWriter,
) -> None:
    """Write the map of roles and folds, and the plot of distances to the training samples."""
    panels = {
        "Roles": {role: plan.role == role for role in ROLES if role in plan.role},
        "Folds": {f"fold {fold + 1}": plan.fold == fold for fold in plan.folds},
    }
    valid_mask = read_valid_mask_thumbnail(context.require(COVARIATE_STACK))
    roles_png = draw_samples_figure(grid, valid_mask, plan.sites.rows, plan.sites.cols, panels)
    writer.write_bytes("figures/roles.png", roles_png)
    writer.write_bytes("figures/distances.png", draw_distances_figure(distances))


def draw_target(fold_plan: Artifact, partition: Partition) -> bytes:
    """Return the PNG of the labels outside the test set, and of their sampling years."""
    summary = FOLD_PLAN.get_summary(fold_plan)
    labelled = read_plan(fold_plan)
    rows = labelled.table.filter(pl.col("role") != TEST)
    values, parts = labelled.target.get_distribution(rows, summary)
    years = {row["year"]: row["samples"] for row in summary["years"]}
    return draw_target_figure(
        values, append_unit(partition.label, partition.unit), years, list(parts)
    )

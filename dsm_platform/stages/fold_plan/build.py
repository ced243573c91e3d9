"""Split a target's samples into folds, seal its test labels, and describe the other rows."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.files import (
    PLAN_FILE,
    SEALED_LABELS_FILE,
    TARGET_FILE,
    VIRTUAL_SAMPLES_FILE,
)
from dsm_platform.catalog.samples import list_cell_columns, read_cells, read_samples
from dsm_platform.catalog.summaries import (
    LEGACY_MAP,
    PATCH_STORE,
    ROLE_SCHEME,
    VIRTUAL_STORE,
    FoldPlanSummary,
    Rows,
    extend_summary,
)
from dsm_platform.covariates.screening import Screening
from dsm_platform.engine.context import BuildContext
from dsm_platform.points.locations import ROW_KEY
from dsm_platform.points.statistics import compute_error_weights
from dsm_platform.region.schema import Target
from dsm_platform.report.inputs import draw_screening_figure
from dsm_platform.stages.fold_plan.figures import write_design_figures
from dsm_platform.stages.fold_plan.legacy_map import read_legacy_classes, select_virtual_samples
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.targets.classes import ClassTarget
from dsm_platform.targets.registry import create_target
from dsm_platform.tasks.configs import PlanConfig
from dsm_platform.tasks.fold_planning import describe_legacy_map, read_layout
from dsm_platform.validation.buffer import Buffer
from dsm_platform.validation.plan import FoldPlan
from dsm_platform.validation.plan_distances import measure_distances, summarize_distances
from dsm_platform.validation.planning import PlanningResult, plan_validation
from dsm_platform.validation.roles import ROLES, TEST, TRAIN, RoleScheme


def build_fold_plan(
    context: BuildContext, config: PlanConfig, writer: ArtifactWriter
) -> FoldPlanSummary:
    """Write the `fold_plan` artifact, and return its summary."""
    role_scheme = context.require(ROLE_SCHEME)
    patch_store = context.require(PATCH_STORE)
    points, layout = read_layout(context, config)
    scheme = RoleScheme.from_dict(role_scheme.manifest.recipe.settings)
    planned = plan_validation(layout, config.validation, scheme)
    plan = planned.plan
    table = _tabulate_plan(points.filter(layout.is_usable), plan, patch_store, config.target)

    is_test = pl.col("role") == TEST
    table.filter(is_test).select(*ROW_KEY, "value").write_parquet(
        writer.prepare_path(SEALED_LABELS_FILE)
    )
    table = table.with_columns(value=pl.when(~is_test).then("value"))
    target = create_target(config.target, table.filter(role=TRAIN)["value"])
    writer.write_json(TARGET_FILE, target.to_dict())
    table = target.encode_labels(table, plan.role == TEST)

    distances = measure_distances(layout, plan)
    write_design_figures(context, config.grid, plan, distances, writer)
    summary = _summarize_design(config, planned, distances)
    summary = extend_summary(summary, target.describe(table.filter(~is_test)))
    years = table.filter(~is_test)["date"].drop_nulls().dt.year().value_counts().rows()
    summary["years"] = [{"year": year, "samples": count} for year, count in sorted(years)]
    summary["screening"], summary["pruned"] = _screen_layers(patch_store, table, config, writer)

    writer.parts = [role_scheme.key]
    if config.target.legacy:
        assert isinstance(target, ClassTarget)
        legacy_map = context.require(LEGACY_MAP)
        writer.parts.append(legacy_map.key)
        summary["legacy"] = describe_legacy_map(legacy_map, target.legend)
        # Virtual samples have a separate file, so that nothing that scores rows can read one.
        if config.target.legacy.samples:
            virtual, summary["virtual_samples"] = select_virtual_samples(
                context, config, layout, planned, table, target.legend
            )
            virtual.write_parquet(writer.prepare_path(VIRTUAL_SAMPLES_FILE))
            writer.parts.append(context.require(VIRTUAL_STORE).key)
        table = table.with_columns(legacy_class=read_legacy_classes(context, config.grid, plan))
    table.write_parquet(writer.prepare_path(PLAN_FILE))
    return summary


def _tabulate_plan(
    points: pl.DataFrame, plan: FoldPlan, patch_store: Artifact, target: Target
) -> pl.DataFrame:
    """Return the usable `points` with each one's cell, weight, block, role and fold."""
    cells = read_cells(patch_store).select(list_cell_columns(points))
    if target.error_sd:
        weights = compute_error_weights(points["error_sd"].to_numpy(), plan.role == TRAIN)
    else:
        weights = points["weight"].to_numpy() if target.weight else np.ones(len(points))
    return (
        points.drop("reason", "detail")
        .join(cells.with_row_index("cell"), on=cells.columns, maintain_order="left")
        .with_columns(
            weight=weights,
            block=plan.sites.block,
            role=plan.role,
            fold=plan.fold,
            trains_in_fold=pl.Series(np.ascontiguousarray(plan.training_masks.T)),
        )
    )


def _summarize_design(
    config: PlanConfig,
    planned: PlanningResult,
    distances: Mapping[str, FloatArray],
) -> FoldPlanSummary:
    """Return the summary, with its `years`, `screening` and `pruned` still empty."""
    plan = planned.plan
    buffer = Buffer.from_settings(config.validation, config.grid, config.window_px)
    folds = [
        {
            "fold": number,
            "validates": int(validates.sum()),
            "trains": int(trains.sum()),
            "lost_to_buffer": int(((plan.role == TRAIN) & ~validates & ~trains).sum()),
        }
        for number, (validates, trains) in enumerate(plan.splits, start=1)
    ]
    return {
        "design": config.validation.design,
        "block_m": round(planned.blocks.size_m, 2),
        "test_block_m": None if planned.scheme.column else round(planned.scheme.blocks.size_m, 2),
        "buffer_m": round(buffer.width_m, 2) if buffer else 0,
        "roles": {role: int((plan.role == role).sum()) for role in ROLES},
        "folds": folds,
        "distances": summarize_distances(distances, plan, config.grid.cell_m),
        "years": [],
        "screening": [],
        "pruned": [],
    }


def _screen_layers(
    patch_store: Artifact, table: pl.DataFrame, config: PlanConfig, writer: ArtifactWriter
) -> tuple[Rows, list[str]]:
    """Return the collinearity of the continuous layers at the training rows, and those pruned."""
    samples = read_samples(patch_store)[table.filter(role=TRAIN)["cell"].to_numpy()]
    categorical = PATCH_STORE.get_summary(patch_store)["categorical"]
    indices = [index for index, name in enumerate(samples.layers) if name not in categorical]
    names = [samples.layers[index] for index in indices]
    screening = Screening.from_values(names, samples.centre[indices].astype(float))
    pruned = screening.select_pruned_layers(config.pruning)
    rows = screening.to_rows(pruned)
    if len(rows) > 1:
        writer.write_bytes(
            "figures/screening.png", draw_screening_figure(screening.correlation, rows)
        )
    return rows, pruned

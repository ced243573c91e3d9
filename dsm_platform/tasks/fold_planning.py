"""Plan a target's roles and folds: for its `fold_plan`, or as a dry run for input validation."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.files import DOMAIN_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.legacy_maps import read_map_units
from dsm_platform.catalog.samples import list_cell_columns, read_points
from dsm_platform.catalog.summaries import (
    DOMAIN,
    FOLD_PLAN,
    LEGACY_MAP,
    QC_POINTS,
    LegacyMapDescription,
)
from dsm_platform.covariates.vectors import unify_spellings
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.run import Run
from dsm_platform.errors import InputError, format_truncated_list
from dsm_platform.points.classes import ClassLegend, factorize_labels
from dsm_platform.points.locations import IS_KEPT, ROW_KEY
from dsm_platform.points.roles import read_roles_and_groups
from dsm_platform.store.artifacts import Artifact
from dsm_platform.targets.base import TargetKind
from dsm_platform.targets.classes import ClassTarget
from dsm_platform.targets.registry import create_target
from dsm_platform.tasks.configs import PlanConfig
from dsm_platform.tasks.selection import find_active_scheme, find_scheme_with_same_blocks
from dsm_platform.tuning.transforms import TRANSFORMS
from dsm_platform.validation.plan import FoldPlan
from dsm_platform.validation.planning import SampleLayout, plan_validation
from dsm_platform.validation.roles import TRAIN, RoleScheme


@dataclass(frozen=True)
class DryRun:
    """A fold plan that is neither stored nor recorded in the ledger."""

    scheme: RoleScheme
    plan: FoldPlan
    target: TargetKind


def plan_folds_dry_run(run: Run) -> DryRun:
    """Return the plan as it would be made now, under the active role scheme or a new one."""
    context = run.get_context(FOLD_PLAN)
    config = PlanConfig.from_resolver(run.resolver)
    active = find_active_scheme(run.resolver)
    similar = find_scheme_with_same_blocks(run.resolver)
    points, layout = read_layout(context, config)
    planned = plan_validation(
        layout,
        config.validation,
        RoleScheme.from_dict(active["values"]) if active else None,
        (RoleScheme.from_dict(similar["values"]), similar["settings"]["test"]) if similar else None,
    )
    training_values = points["value"].filter(layout.is_usable).filter(planned.plan.role == TRAIN)
    target = create_target(config.target, training_values)
    if config.target.legacy:
        assert isinstance(target, ClassTarget)
        describe_legacy_map(context.require(LEGACY_MAP), target.legend)
    return DryRun(planned.scheme, planned.plan, target)


def preview_plan(run: Run) -> tuple[FoldPlan, TargetKind]:
    """Return the run's stored fold plan and target, or those of a dry run if none is stored."""
    if run.is_built(FOLD_PLAN):
        stored = read_plan(run.require(FOLD_PLAN))
        return stored.plan, stored.target
    dry_run = _get_cached_dry_run(run)
    return dry_run.plan, dry_run.target


def read_layout(context: BuildContext, config: PlanConfig) -> tuple[pl.DataFrame, SampleLayout]:
    """Return every row on a valid cell, in an order that depends only on the rows' content."""
    labels = pl.concat(
        read_roles_and_groups(survey, config.validation) for survey in config.get_surveys()
    )
    labels = labels.with_columns(group=unify_spellings(labels["group"]))
    points = read_points(context.require(QC_POINTS))
    order = ("grid_x", "grid_y", "role", "group", "value", "weight", "error_sd")
    points = (
        points.filter(pl.col("site").is_not_null())
        .join(labels, on=ROW_KEY)
        .sort(*list_cell_columns(points), *order)
    )
    x, y, rows, cols, site = (
        points[name].to_numpy() for name in ("grid_x", "grid_y", "cell_row", "cell_col", "site")
    )
    target = config.target
    values = points.select(pl.when(IS_KEPT).then("value")).to_series()
    screens_outliers = target.outliers != "keep"
    return points, SampleLayout(
        config.grid,
        config.window_px,
        x,
        y,
        rows,
        cols,
        site,
        points["reason"].is_null().to_numpy(),
        points["group"].to_numpy().astype(str),
        points["role"].to_numpy().astype(str),
        _read_domain(context) if config.has_grid else np.empty((0, 3)),
        TRANSFORMS[target.transform].forward(values.to_numpy()) if screens_outliers else None,
        factorize_labels(values.fill_null("")) if target.kind == "classes" else None,
        target.rare.below if target.rare.rule == "drop" else 0,
    )


def describe_legacy_map(legacy_map: Artifact, legend: ClassLegend) -> LegacyMapDescription:
    """Return the units and classes that the survey cannot use, and raise if it can use none."""
    units = read_map_units(legacy_map)
    labels = sorted({label for unit in units for label in unit.shares})
    indices = legend.get_indices(labels)
    unknown = [label for label, index in zip(labels, indices, strict=True) if np.isnan(index)]
    if len(unknown) == len(labels):
        raise InputError(
            f"The legacy map has {format_truncated_list(labels)}, and the samples have "
            f"{format_truncated_list(legend.names)}. "
            "Set legacy.legend to a table of unit and class that translates them."
        )
    return {
        "units": len(units),
        "units_without_a_class": [unit.name for unit in units if not unit.shares],
        "classes_without_a_sample": unknown,
    }


@lru_cache(maxsize=1)
def _get_cached_dry_run(run: Run) -> DryRun:
    return plan_folds_dry_run(run)


def _read_domain(context: BuildContext) -> FloatArray:
    return pl.read_parquet(context.require(DOMAIN).read_bytes(DOMAIN_FILE)).to_numpy()

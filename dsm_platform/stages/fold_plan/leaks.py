"""Verify that a stored fold plan leaks no held-out row into training."""

import polars as pl

from dsm_platform.catalog.fold_plans import read_plan, read_virtual_samples
from dsm_platform.errors import GuardError
from dsm_platform.store.artifacts import Artifact
from dsm_platform.tasks.configs import PlanConfig
from dsm_platform.validation.buffer import Buffer
from dsm_platform.validation.plan import NO_FOLD, require_no_leak
from dsm_platform.validation.roles import TEST
from dsm_platform.validation.virtual import find_cells_near_held_out


def require_no_leaks(fold_plan: Artifact, config: PlanConfig) -> None:
    """Raise if a fit trains near a row that scores it, or if a test label is not sealed."""
    labelled = read_plan(fold_plan)
    plan = labelled.plan
    buffer = Buffer.from_settings(config.validation, config.grid, config.window_px)
    require_no_leak(plan, buffer)
    test_labels = labelled.table.filter(role=TEST).select(pl.col("^(value|label)$"))
    if any(column.count() for column in test_labels):
        raise GuardError("The fold plan leaks: test labels lie outside the sealed file.")
    for fold in (*plan.folds, NO_FOLD):
        virtual = read_virtual_samples(fold_plan, fold)
        if virtual is None:
            continue
        rows, cols = virtual.select("cell_row", "cell_col").to_numpy().T
        held_out = plan.sites[plan.get_held_out_mask(fold)]
        if near_count := find_cells_near_held_out(
            rows, cols, held_out.rows, held_out.cols, buffer
        ).sum():
            raise GuardError(
                f"The fold plan leaks: {near_count:,} virtual samples train at or beside samples "
                "that are held out."
            )

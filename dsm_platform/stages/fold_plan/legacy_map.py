"""Read the legacy map at the samples, and select the virtual samples that each fit trains on."""

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.catalog.files import LEGACY_RASTER_FILE
from dsm_platform.catalog.legacy_maps import read_map_units
from dsm_platform.catalog.samples import read_cells, read_samples
from dsm_platform.catalog.summaries import LEGACY_MAP, PATCH_STORE, VIRTUAL_STORE, Rows
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.patches import read_cell_values
from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.models.encoding import Encoder
from dsm_platform.points.classes import ClassLegend
from dsm_platform.region.schema import Validation
from dsm_platform.tasks.configs import PlanConfig
from dsm_platform.validation.buffer import Buffer
from dsm_platform.validation.plan import NO_FOLD, FoldPlan
from dsm_platform.validation.planning import PlanningResult, SampleLayout
from dsm_platform.validation.roles import TRAIN
from dsm_platform.validation.virtual import find_cells_near_held_out, find_class_consistent_samples


def read_legacy_classes(context: BuildContext, grid: Grid, plan: FoldPlan) -> pl.Series:
    """Return the commonest class of the legacy map's unit at each row of `plan`, or null."""
    legacy_map = context.require(LEGACY_MAP)
    stack = Stack(grid, (Layer("unit", Band(legacy_map.directory / LEGACY_RASTER_FILE), True),))
    (codes,) = read_cell_values(stack, plan.sites.rows, plan.sites.cols, context.executor)
    classes = {unit.code: next(iter(unit.shares), None) for unit in read_map_units(legacy_map)}
    return pl.Series([classes.get(code) for code in codes.tolist()], dtype=pl.String)


def select_virtual_samples(
    context: BuildContext,
    config: PlanConfig,
    layout: SampleLayout,
    planned: PlanningResult,
    table: pl.DataFrame,
    legend: ClassLegend,
) -> tuple[pl.DataFrame, Rows]:
    """Return a row for each fit and each virtual sample that it trains on, and counts by fit."""
    settings = config.target.legacy
    assert settings
    virtual_store = context.require(VIRTUAL_STORE)
    candidates = read_samples(virtual_store)
    cells = read_cells(virtual_store).select("cell_row", "cell_col", "label").with_row_index("cell")
    candidate_classes = legend.get_indices(cells["label"])
    field_samples = read_samples(context.require(PATCH_STORE))
    categorical = context.get_summary(PATCH_STORE)["categorical"]
    eligible_by_fold = _find_eligible_cells(
        config.validation, layout, planned, cells, candidates.places
    )

    selected = []
    counts = []
    for fold, is_eligible in eligible_by_fold.items():
        rows = table.filter(planned.plan.get_training_mask(fold))
        training = field_samples[rows["cell"].to_numpy()]
        encoder = Encoder.fit(training, categorical)
        candidate_features, training_features = (
            encoder.encode(samples.layers, samples.centre, True).T
            for samples in (candidates, training)
        )
        is_kept = is_eligible & find_class_consistent_samples(
            candidate_features,
            candidate_classes,
            training_features,
            rows["value"].to_numpy(),
            rows["site"].to_numpy(),
            settings.similarity,
        )
        kept_count = int(is_kept.sum())
        weight = settings.weight or min(1.0, len(rows) / max(1, kept_count))
        labelled = cells.with_columns(value=candidate_classes, weight=weight, fold=fold)
        selected.append(labelled.filter(is_kept))
        counts.append(
            {
                "fit": "final" if fold == NO_FOLD else f"fold {fold + 1}",
                "drawn": len(cells),
                "on_held_out_ground": int((~is_eligible).sum()),
                "unlike_their_class": int((is_eligible & ~is_kept).sum()),
                "train": kept_count,
                "weight": float(weight),
            }
        )
    return pl.concat(selected), counts


def _find_eligible_cells(
    settings: Validation,
    layout: SampleLayout,
    planned: PlanningResult,
    cells: pl.DataFrame,
    ecef_coordinates: FloatArray,
) -> dict[int, BoolArray]:
    """Return, for each fit, the `cells` that hold no field sample and are not held out.

    Held out are the held-out blocks, the buffers, and every cell nearest to a held-out sample.
    """
    grid, scheme, plan = layout.grid, planned.scheme, planned.plan
    rows, cols = cells.select("cell_row", "cell_col").to_numpy().T
    is_excluded = find_cells_near_held_out(rows, cols, layout.rows, layout.cols, None)
    if not scheme.column:
        is_excluded |= (
            scheme.assign_roles(*grid.get_coordinates(rows + 0.5, cols + 0.5), grid.crs) != TRAIN
        )
    nearest_sample = KDTree(grid.get_ecef_coordinates(layout.rows, layout.cols)).query(
        ecef_coordinates
    )[1]
    buffer = Buffer.from_settings(settings, grid, layout.window_px)
    blocks = planned.blocks.get_block_ids(*grid.get_lonlat(rows, cols))
    is_always_held_out = layout.assign_roles(scheme) != TRAIN

    eligible = {}
    for fold in (NO_FOLD, *plan.folds):
        is_validated = plan.is_validated & (plan.fold == fold)
        is_held_out = is_always_held_out.copy()
        is_held_out[layout.is_usable] |= is_validated
        is_near = is_held_out[nearest_sample] | find_cells_near_held_out(
            rows, cols, layout.rows[is_held_out], layout.cols[is_held_out], buffer
        )
        if settings.design == "blocks":
            is_near |= np.isin(blocks, plan.sites.block[is_validated])
        eligible[fold] = ~(is_excluded | is_near)
    return eligible

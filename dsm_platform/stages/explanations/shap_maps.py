"""Map the final ensemble's SHAP values on a lattice of the map's cells, at its last date."""

from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt

import numpy as np
from rasterio.windows import Window

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.catalog.files import AREA_MASK_FILE
from dsm_platform.catalog.map_areas import get_area_window, read_tile_cell_counts
from dsm_platform.catalog.summaries import MAP_AREA, PATCH_STORE
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.patches import PatchTask, plan_patch_tasks
from dsm_platform.covariates.rasters import create_raster, open_raster
from dsm_platform.explain.shapley import compute_shap_values
from dsm_platform.models.history import EARLIER_STEPS, History
from dsm_platform.report.explanations import draw_shap_maps_figure
from dsm_platform.series.reading import iterate_smoothed_steps
from dsm_platform.stages.explanations.config import MapDate
from dsm_platform.stages.explanations.job import MethodJob
from dsm_platform.store.artifacts import Artifact
from dsm_platform.tasks.explaining.batches import BATCH_SIZE
from dsm_platform.tasks.explaining.models import ExplainedModels
from dsm_platform.tasks.patches import PatchLayout, cut_samples
from dsm_platform.validation.plan import NO_FOLD


@dataclass(frozen=True)
class _MapJob:
    models: ExplainedModels
    theme_masks: BoolArray
    background: IntArray
    date: MapDate | None


def write_shap_maps(job: MethodJob, names: list[str], theme_masks: BoolArray) -> None:
    """Write a raster with a band for each of `names`: every theme, and then the base value."""
    context = job.context
    map_area = context.require(MAP_AREA)
    extent = get_area_window(map_area)
    stride, is_mapped = _read_lattice(map_area, job.config.settings.map_cells)
    if not is_mapped.any():
        return
    rows, cols = np.array(np.nonzero(is_mapped)) * stride + stride // 2
    rows += extent.row_off
    cols += extent.col_off
    stack = job.open_stack()
    patches = context.get_summary(PATCH_STORE)
    patch_px = max(patches["windows"])
    widest_px = max([patch_px, *patches["means"]])
    cuts = [
        cut
        for indices in np.array_split(np.arange(len(rows)), len(rows) // BATCH_SIZE + 1)
        for cut in plan_patch_tasks(stack, rows[indices], cols[indices], widest_px, patch_px)
    ]
    models = ExplainedModels.from_context(context, NO_FOLD)
    map_job = _MapJob(models, theme_masks, job.sample_background(), job.config.map_date)
    results = context.executor.map(
        partial(_explain_cells, map_job), cuts, "Mapping SHAP", on_device=True
    )
    planes = np.full((len(names), *is_mapped.shape), np.nan, np.float32)
    planes[:, is_mapped] = np.concatenate(list(results)).T

    affine = stack.grid.crop_to_window(extent).affine
    grid = Grid(stack.grid.crs, tuple(affine @ affine.scale(stride))[:6], *is_mapped.shape)
    path = job.writer.prepare_path("shap.tif")
    with create_raster(path, grid, count=len(names), compress="deflate") as raster:
        raster.write(planes)
        raster.descriptions = tuple(names)
        raster.units = (job.output_unit,) * len(names)
    theme_planes = dict(zip(names[:-1], planes[:-1], strict=True))
    figure = draw_shap_maps_figure(grid, theme_planes, job.output_unit)
    job.writer.write_bytes("figures/shap_maps.png", figure)


def _read_lattice(map_area: Artifact, target_cell_count: int) -> tuple[int, BoolArray]:
    """Return the stride that leaves about `target_cell_count` cells, and the lattice's mask."""
    extent = get_area_window(map_area)
    cell_count = sum(read_tile_cell_counts(map_area).values())
    # An odd stride puts each cell at the centre of the coarser cell that shows it.
    stride = ceil(sqrt(cell_count / target_cell_count)) | 1
    stride = min(stride, (min(extent.height, extent.width) - 1) | 1)
    offset = stride // 2
    with open_raster(map_area.directory / AREA_MASK_FILE) as raster:
        mask_rows = [
            raster.read(1, window=Window(0, row, extent.width, 1))[0, offset::stride] > 0
            for row in range(offset, extent.height, stride)
        ]
    return stride, np.array(mask_rows)


def _explain_cells(job: _MapJob, cut: PatchTask) -> FloatArray:
    """Return (cells, themes + 1) SHAP and base values, with NaN where the history is too short."""
    patches = PATCH_STORE.get_summary(job.models.patch_store)
    background = job.models.pool[job.background]
    layout = PatchLayout(
        max(patches["windows"]), patches["means"], patches["positions"], background.classes
    )
    cells = cut_samples(layout, cut)
    is_predictable = np.ones(len(cells), bool)
    if job.date:
        history, is_predictable = _read_history(job.date, cut)
        cells = cells.with_history(history)
    values = np.full((len(cells), len(job.theme_masks) + 1), np.nan)
    if is_predictable.any():
        pool = cells.concatenate(background)
        rows = np.flatnonzero(is_predictable)
        explanation_input = job.models.load_input(pool, rows, np.empty(0), job.theme_masks)
        background_rows = np.arange(len(cells), len(pool))
        rng = np.random.default_rng(cut.rows)
        values[rows] = np.column_stack(compute_shap_values(explanation_input, background_rows, rng))
    return values


def _read_history(date: MapDate, cut: PatchTask) -> tuple[History, BoolArray]:
    """Return the series before `date` at the cells of `cut`, and which cells have enough of it."""
    archive = date.archive
    smoother = archive.smoother
    steps = np.arange(date.step - smoother.months - EARLIER_STEPS, date.step)
    smoothed = iterate_smoothed_steps(archive, cut.stack.grid, cut.rows, cut.cols, steps.tolist())
    values = np.array([step_values for _, step_values in smoothed])
    seasons = smoother.calendar.encode_seasons(np.repeat(steps[:, None], len(cut.rows), axis=1))
    is_sufficient = smoother.find_insufficient_history(values[EARLIER_STEPS:]).sum(axis=0) == 0
    return History(tuple(archive.variables), values, seasons, smoother.months), is_sufficient

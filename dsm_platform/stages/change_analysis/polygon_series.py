"""Compute each polygon's monthly predictions, and its change according to each fold's models."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import shapely
from rasterio.windows import Window

from dsm_platform.analysis.zones import ZoneCells, Zones
from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.ensembles import load_tile_path, read_predictor
from dsm_platform.catalog.files import TILE_FILE
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK, FINAL_ENSEMBLE, MAP_TILES, PATCH_STORE
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.covariates.stack import Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.mapping.bands import Predictor
from dsm_platform.mapping.tiles import TilePredictor, iter_dated_blocks
from dsm_platform.models.interface import Compute
from dsm_platform.series.archive import Archive
from dsm_platform.series.period import Period
from dsm_platform.stages.change_analysis.config import ChangeConfig
from dsm_platform.store.artifacts import Artifact, Store

# The differences between the folds' models vary little from cell to cell, so a sample suffices.
TOTAL_SAMPLE_SIZE = 6000
MIN_SAMPLE_SIZE = 3
MAX_SAMPLE_SIZE = 12


@dataclass(frozen=True)
class PolygonSeries:
    """Each polygon's means over its cells that are mapped at every date, or NaN if it has none."""

    cell_counts: FloatArray
    share_inside_aoa: FloatArray
    monthly: FloatArray
    """(polygons, steps)"""
    change_by_fold: FloatArray
    """(polygons, folds)"""
    layer_means: dict[str, FloatArray]
    """The mean of each layer or series summary, over the two years that are compared."""


@dataclass(frozen=True)
class _SeriesJob:
    store: Store
    stack: Stack
    archive: Archive
    period: Period
    ensemble: Artifact
    device: str
    sample_size: int
    """The number of cells that the folds' models predict, for each polygon in each tile."""


@dataclass(frozen=True)
class _TileTask:
    tile: Artifact
    polygon_indices: IntArray
    shapes: Any


def compute_polygon_series(
    context: BuildContext, config: ChangeConfig, zones: Zones
) -> PolygonSeries:
    """Return the series of every polygon in `zones`, from the map's stored tiles."""
    assert config.archive
    assert config.period
    ensemble = context.require(FINAL_ENSEMBLE)
    layers = context.get_summary(PATCH_STORE)["layers"]
    polygon_count = len(zones.is_subcell)
    job = _SeriesJob(
        context.store,
        open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue),
        config.archive,
        config.period,
        ensemble,
        context.device,
        int(np.clip(TOTAL_SAMPLE_SIZE // polygon_count, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)),
    )
    tasks = []
    for tile in map(context.store.get_artifact, context.require(MAP_TILES).manifest.parts):
        candidates = zones.find_candidates(Window(*tile.summary["window"]))
        if len(candidates):
            tasks.append(_TileTask(tile, candidates, zones.tree.geometries[candidates]))

    fold_count = len(read_predictor(ensemble, with_folds=True).folds)
    column_counts = [1, 1, len(config.period.steps), fold_count, len(layers)]
    sums = np.zeros((polygon_count, sum(column_counts)))
    results = context.executor.map(
        partial(_sum_tile, job), tasks, "Computing polygon series", on_device=True
    )
    for task, tile_sums in zip(tasks, results, strict=True):
        sums[task.polygon_indices, : tile_sums.shape[1]] += tile_sums
    means = sums / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)
    _, inside, monthly, by_fold, by_layer = np.split(means, np.cumsum(column_counts)[:-1], axis=1)
    return PolygonSeries(
        sums[:, 0], inside[:, 0], monthly, by_fold, dict(zip(layers, by_layer.T, strict=True))
    )


def _sum_tile(job: _SeriesJob, task: _TileTask) -> FloatArray:
    """Return (polygons, columns) sums over one tile, in the field order of `PolygonSeries`.

    A tile where no polygon has a cell that is mapped at every date returns only the counts.
    """
    window = Window(*task.tile.summary["window"])
    polygon_count = len(task.polygon_indices)
    cells = Zones(shapely.STRtree(task.shapes), np.zeros(polygon_count, bool)).find_cells(window)
    dated_tiles = [job.store.get_artifact(key) for key in task.tile.manifest.parts]
    is_complete = np.ones(len(cells.rows), bool)
    for tile in dated_tiles:
        is_complete &= np.isfinite(_read_band(tile, "prediction", cells))
    if not is_complete.any():
        return np.zeros((polygon_count, 1))
    cells = cells[is_complete]

    def sum_by_polygon(selection: ZoneCells, values: FloatArray | None = None) -> FloatArray:
        return np.bincount(selection.polygon_indices, values, polygon_count).astype(float)

    cell_counts = sum_by_polygon(cells)
    sums = [cell_counts, sum_by_polygon(cells, _read_band(task.tile, "aoa", cells))]
    sums += [sum_by_polygon(cells, _read_band(tile, "prediction", cells)) for tile in dated_tiles]
    sample = _sample_cells(cells, job.sample_size)
    expansion = cell_counts / np.maximum(sum_by_polygon(sample), 1)
    for values in _predict_fold_changes(job, window, sample):
        sums.append(expansion * sum_by_polygon(sample, values))
    return np.transpose(sums)


def _read_band(tile: Artifact, name: str, cells: ZoneCells) -> FloatArray:
    with open_raster(tile.directory / TILE_FILE) as raster:
        return raster.read(raster.descriptions.index(name) + 1)[cells.rows, cells.cols]


def _sample_cells(cells: ZoneCells, sample_size: int) -> ZoneCells:
    """Return a seeded random sample of at most `sample_size` cells from each polygon."""
    cell_count = len(cells.rows)
    random_keys = np.random.default_rng(0).random(cell_count)
    shuffled = cells[np.lexsort((random_keys, cells.polygon_indices))]
    polygon_starts = np.searchsorted(shuffled.polygon_indices, shuffled.polygon_indices)
    return shuffled[np.arange(cell_count) - polygon_starts < sample_size]


def _predict_fold_changes(job: _SeriesJob, window: Window, cells: ZoneCells) -> FloatArray:
    """Return (folds + layers, cells): each fold's change, followed by each layer's mean."""
    assert job.period.change_years
    path, predictor = _load_fold_models(job.store, job.ensemble, job.device)
    with job.stack.open() as reader:
        block = path.read_block(reader, window, cells.rows, cells.cols)
    earlier, later = (job.period.steps_by_year[year] for year in job.period.change_years)
    weights = dict.fromkeys(earlier, -1 / len(earlier)) | dict.fromkeys(later, 1 / len(later))
    weighted_predictions = []
    layer_values = []
    for step, dated in iter_dated_blocks(block, job.archive, job.stack.grid, window, list(weights)):
        outputs = iter(path.predict(dated))
        predictions = [
            fold.predict([next(outputs) for _ in fold.members]) for fold in predictor.folds
        ]
        weighted_predictions.append(weights[step] * np.array(predictions))
        layer_values.append(dated.centre)
    return np.vstack([np.sum(weighted_predictions, axis=0), np.mean(layer_values, axis=0)])


@lru_cache(maxsize=1)
def _load_fold_models(
    store: Store, ensemble: Artifact, device: str
) -> tuple[TilePredictor, Predictor]:
    predictor = read_predictor(ensemble, with_folds=True)
    members = [member for fold in predictor.folds for member in fold.members]
    return load_tile_path(store, members, Compute(device)), predictor

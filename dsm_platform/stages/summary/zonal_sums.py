"""Sum a release's cells over every polygon and over the whole map, in one pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from rasterio.windows import Window

from dsm_platform.analysis.area_sums import EMPTY_SUMS, AreaSums, iter_coverage, sum_cells
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.execution.executor import Executor
from dsm_platform.stages.summary.quantities import ReleasedBands

WINDOW_PX = 512
WHOLE_MAP = -1
"""The polygon index that stands for the whole map."""


@dataclass(frozen=True)
class _WindowTask:
    window: Window
    shapes: dict[int, shapely.Geometry]
    """The part of each polygon that is inside `window`, by polygon index."""


def compute_zonal_sums(
    band_sets: Sequence[ReleasedBands], tree: shapely.STRtree, executor: Executor
) -> list[dict[int, AreaSums]]:
    """Return, for each of `band_sets`, the sums by the index of the polygon in `tree`."""
    grid = band_sets[0].grid
    tasks = [_clip_polygons(tree, window) for window in iter_tiles(grid.full_window, WINDOW_PX)]
    totals: list[dict[int, AreaSums]] = [defaultdict(lambda: EMPTY_SUMS) for _ in band_sets]
    for result in executor.map(partial(_sum_window, band_sets, grid), tasks, "Summing"):
        for total, window_sums in zip(totals, result, strict=True):
            for index, sums in window_sums.items():
                total[index] += sums
    return totals


def _clip_polygons(tree: shapely.STRtree, window: Window) -> _WindowTask:
    (top, bottom), (left, right) = window.toranges()
    box = shapely.box(left, top, right, bottom)
    candidates = np.sort(tree.query(box))
    clipped = shapely.buffer(shapely.intersection(tree.geometries[candidates], box), 0)
    pairs = zip(candidates.tolist(), clipped, strict=True)
    return _WindowTask(window, {index: shape for index, shape in pairs if shape.area})


def _sum_window(
    band_sets: Sequence[ReleasedBands], grid: Grid, task: _WindowTask
) -> list[dict[int, AreaSums]]:
    window = task.window
    cell_count = window.height * window.width
    all_indices = np.arange(cell_count)
    rows, cols = np.divmod(all_indices, window.width)
    areas_m2 = grid.compute_cell_areas_m2(rows + window.row_off, cols + window.col_off)
    random_keys = np.random.default_rng([window.row_off, window.col_off]).exponential(
        size=cell_count
    )
    coverages = [(WHOLE_MAP, all_indices, np.ones(cell_count)), *iter_coverage(task.shapes, window)]

    def sum_bands(bands: ReleasedBands) -> dict[int, AreaSums]:
        cells = bands.read_cells(window)
        return {
            polygon: sum_cells(
                cells, window, indices, areas_m2[indices] * coverage, random_keys[indices]
            )
            for polygon, indices, coverage in coverages
        }

    return [sum_bands(bands) for bands in band_sets]

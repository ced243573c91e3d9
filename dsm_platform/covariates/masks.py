"""Masks that restrict the grid, read from polygons or from a raster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from rasterio.warp import Resampling
from rasterio.windows import Window
from upath import UPath

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.covariates.alignment import warp_band
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.polygons import project_polygons
from dsm_platform.covariates.rasters import Band, open_raster
from dsm_platform.covariates.vectors import is_vector, read_features

MaskReader = Callable[[Window], BoolArray]
READ_WINDOW_PX = 2048
CANDIDATES_PER_SAMPLE = 10


@contextmanager
def open_map_mask(valid_path: UPath, mask_path: UPath | None, grid: Grid) -> Iterator[MaskReader]:
    """Yield a function that returns a window's valid cells, within `mask_path` if it is set."""
    with open_raster(valid_path) as valid_raster, _open_mask(mask_path, grid) as read_user_mask:

        def read_mask(window: Window) -> BoolArray:
            is_valid = valid_raster.read(1, window=window) > 0
            return is_valid & read_user_mask(window) if is_valid.any() else is_valid

        yield read_mask


def sample_ecef_coordinates(read_mask: MaskReader, grid: Grid, count: int) -> FloatArray:
    """Return the (n, 3) ECEF coordinates of up to `count` cells, sampled by their ground area."""
    rng = np.random.default_rng(0)
    capacity = CANDIDATES_PER_SAMPLE * count
    reservoir = np.empty((3, 0))  # the random key, row and column of a uniform sample
    for window in iter_tiles(grid.full_window, READ_WINDOW_PX):
        rows, cols = np.nonzero(read_mask(window))
        keys = rng.random(len(rows))
        max_key = reservoir[0].max() if reservoir.shape[1] == capacity else 1
        keep = keys < max_key
        candidates = [keys[keep], rows[keep] + window.row_off, cols[keep] + window.col_off]
        reservoir = np.hstack([reservoir, candidates])
        reservoir = reservoir[:, np.argsort(reservoir[0])[:capacity]]
    areas = np.prod(grid.compute_cell_sides_m(reservoir[1], reservoir[2]), axis=0)
    selected = np.argsort(rng.exponential(size=len(areas)) / areas)[:count]
    return grid.get_ecef_coordinates(reservoir[1, selected], reservoir[2, selected])


@contextmanager
def _open_mask(path: UPath | None, grid: Grid) -> Iterator[MaskReader]:
    """Yield a reader of the cells inside polygons, or of the non-zero cells of a raster."""
    if path is None:
        yield lambda window: np.ones((window.height, window.width), bool)
    elif is_vector(path):
        polygons = project_polygons(read_features(path), path, grid)
        ones = np.ones(len(polygons.tree.geometries))
        yield lambda window: polygons.rasterize(window, ones) == 1
    else:
        with open_raster(path) as dataset:

            def read_nonzero(window: Window) -> BoolArray:
                values = warp_band(
                    Band(path), dataset, grid.crop_to_window(window), Resampling.nearest
                )
                return np.nan_to_num(values) != 0

            yield read_nonzero

"""The window of the grid to map, and its tile size."""

import numpy as np
from rasterio.windows import Window

from dsm_platform.covariates.grid import ALIGNMENT_TOLERANCE_CELLS, Grid
from dsm_platform.errors import InputError

SMALL_MAP_CELLS = 2048**2
LARGE_STACK_LAYERS = 50
LONG_SERIES_STEPS = 500


def get_extent_window(grid: Grid, extent: tuple[float, float, float, float] | None) -> Window:
    """Return the window of the cells that `extent` (west, south, east, north) intersects."""
    if extent is None:
        return grid.full_window
    west, south, east, north = extent
    if grid.is_geographic:
        if east < west:  # as in GeoJSON, such an extent crosses the antimeridian
            east += 360
        centre_lon = grid.get_coordinates(np.array(grid.height / 2), np.array(grid.width / 2))[0]
        shift = 360 * round(((west + east) / 2 - float(centre_lon)) / 360)
        west, east = west - shift, east - shift
    corners = [~grid.affine @ (x, y) for x in (west, east) for y in (south, north)]
    start = np.maximum(np.floor(np.min(corners, axis=0) + ALIGNMENT_TOLERANCE_CELLS), 0)
    stop = np.ceil(np.max(corners, axis=0) - ALIGNMENT_TOLERANCE_CELLS)
    stop = np.minimum(stop, (grid.width, grid.height))
    if west >= east or (start >= stop).any():
        xs, ys = grid.get_coordinates(np.array([0.0, grid.height]), np.array([0.0, grid.width]))
        raise InputError(
            f"map.extent {list(extent)} misses the grid, which is [{xs.min():.8g}, {ys.min():.8g}, "
            f"{xs.max():.8g}, {ys.max():.8g}] as west, south, east and north."
        )
    return Window(int(start[0]), int(start[1]), int(stop[0] - start[0]), int(stop[1] - start[1]))


def choose_default_tile_px(window: Window, layer_count: int, step_count: int = 0) -> int:
    """Return the default tile size for `window`.

    Large tiles have less halo overhead. Small tiles parallelise a small map, and bound the memory
    of a stack with many layers. `step_count` is the total over all variables of a series.
    """
    cell_count = window.width * window.height
    if not step_count:
        return 256 if cell_count <= SMALL_MAP_CELLS or layer_count > LARGE_STACK_LAYERS else 512
    if cell_count <= 256**2:
        return 64
    return 128 if cell_count <= 1024**2 or step_count > LONG_SERIES_STEPS else 256

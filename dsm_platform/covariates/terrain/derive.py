"""Reads a DEM, and writes its terrain layers as one GeoTIFF each."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.rasters import Band, create_raster
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.covariates.terrain.names import FLOW_LAYERS
from dsm_platform.covariates.terrain.surface import (
    WINDOW_PX,
    compute_derivatives,
    compute_surface_layers,
)
from dsm_platform.errors import InputError
from dsm_platform.region.inputs import Terrain

TILE_PX = 1024
# Within this relative error, as on national grids, the nominal cell size is used, as in a GIS.
NOMINAL_SIZE_TOLERANCE = 0.005


def compute_cell_steps_m(grid: Grid) -> tuple[FloatArray, FloatArray]:
    """Return each row's signed steps `dx` and `dy`, measured at its central column.

    `dx` is the distance east to the next column, and `dy` the distance north to the row above.
    """
    a, b, _, d, e, _ = grid.geotransform
    if b or d:
        raise InputError("covariates.terrain: the DEM's grid is rotated. Warp it to be north up.")
    dy, dx = grid.compute_cell_sides_m(
        np.arange(grid.height), np.full(grid.height, grid.width // 2)
    )
    if np.allclose([dx / abs(a), dy / abs(e)], 1, rtol=NOMINAL_SIZE_TOLERANCE):
        dx, dy = np.full_like(dx, abs(a)), np.full_like(dy, abs(e))
    return dx * np.sign(a), dy * -np.sign(e)


def write_terrain_layers(
    dem: Band, grid: Grid, settings: Terrain, names: Sequence[str], output_directory: Path
) -> None:
    """Write `<name>.tif` for each of `names`, which are all local layers or all flow layers."""
    dx, dy = compute_cell_steps_m(grid)
    with ExitStack() as exit_stack:
        reader = exit_stack.enter_context(Stack(grid, (Layer("dem", dem, False),)).open())
        outputs = {
            name: exit_stack.enter_context(create_raster(output_directory / f"{name}.tif", grid))
            for name in names
        }
        if names[0] in FLOW_LAYERS:
            from dsm_platform.covariates.terrain.flow import compute_flow_layers

            (z,) = reader.read(grid.full_window)
            if np.isnan(z).all():
                raise InputError(f"covariates.terrain: {settings.dem} has no values.")
            slope = _compute_slope(z, dx, dy)
            layers = compute_flow_layers(z, slope, dx, dy, settings.channel_cells)
            for name, output in outputs.items():
                output.write(layers[name].astype(np.float32), 1)
            return
        halo_px = max((WINDOW_PX, *settings.position_windows)) // 2
        for window in iter_tiles(grid.full_window, TILE_PX):
            rows = np.arange(-halo_px, window.height + halo_px) + window.row_off
            rows = np.clip(rows, 0, grid.height - 1)
            (z,) = reader.read(window, halo_px)
            layers = compute_surface_layers(z, dx[rows], dy[rows], settings.position_windows)
            for name, output in outputs.items():
                interior = layers[name][halo_px:-halo_px, halo_px:-halo_px]
                output.write(interior.astype(np.float32), 1, window=window)


def _compute_slope(z: FloatArray, dx: FloatArray, dy: FloatArray) -> FloatArray:
    """Return the slope in radians, by strips: all derivatives take 12 times the DEM's memory."""
    slope = np.empty_like(z)
    for top in range(0, len(z), TILE_PX):
        padded = slice(max(0, top - 1), top + TILE_PX + 1)
        start = top - padded.start
        p, q = compute_derivatives(z[padded], dx[padded], dy[padded])[:2, start : start + TILE_PX]
        slope[top : top + TILE_PX] = np.arctan(np.hypot(p, q))
    return slope

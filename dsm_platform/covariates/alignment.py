"""Resamples a layer of any resolution or projection to the map grid."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.warp import Resampling
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.cell_positions import interpolate_positions, transform_positions
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.layers import IndexOrigin
from dsm_platform.covariates.rasters import BLOCK_PX, Band, create_raster, get_dataset_grid

SOURCE_CHUNK_PX = 2048
MAX_TARGET_CHUNK_PX = 512
# Averaging differs from interpolation only if a cell is clearly larger than a source pixel.
MIN_AGGREGATION_RATIO = 1.25


def align_band(band: Band, grid: Grid, path: Path, preserve_values: bool) -> str:
    """Write `band` on `grid` to `path`, and return the name of the resampling method.

    With `preserve_values`, as for class codes, values are neither interpolated nor averaged.
    """
    with band.open() as dataset, create_raster(path, grid) as output:
        source = get_dataset_grid(dataset, band.path)
        if source.has_same_cells(grid):
            for strip in _iter_strips(grid):
                output.write(band.read(dataset, strip), 1, window=strip)
            return "copied into tiles"
        resampling = _choose_resampling(source, grid, preserve_values)
        if resampling == Resampling.bilinear and _is_binary(band, dataset, source):
            resampling = Resampling.nearest
        for window in _iter_chunks(source, grid):
            values = warp_band(band, dataset, grid.crop_to_window(window), resampling)
            output.write(values, 1, window=window)
    return resampling.name


def write_normalised_difference(index: IndexOrigin, grid: Grid, path: Path) -> str:
    """Write the normalised difference of two bands to `path`, and return the method's name.

    Each band is resampled to `grid` first. The result is 0 where the bands sum to 0.
    """
    with (
        index.first.open() as first_dataset,
        index.second.open() as second_dataset,
        create_raster(path, grid) as output,
    ):
        bands = (index.first, index.second)
        datasets = (first_dataset, second_dataset)
        sources = [get_dataset_grid(d, band.path) for band, d in zip(bands, datasets, strict=True)]
        methods = [_choose_resampling(source, grid, preserve_values=False) for source in sources]
        finest_source = min(sources, key=lambda source: source.cell_m)
        for window in _iter_chunks(finest_source, grid):
            first, second = (
                band.read(dataset, window)
                if source.has_same_cells(grid)
                else warp_band(band, dataset, grid.crop_to_window(window), method)
                for band, dataset, source, method in zip(
                    bands, datasets, sources, methods, strict=True
                )
            )
            total = first + second
            ratio = (first - second) / np.where(total == 0, np.inf, total)
            # Corrected reflectance can be slightly negative, which puts the ratio outside [-1, 1].
            output.write(np.clip(ratio, -1, 1), 1, window=window)
    return "normalised difference"


def _choose_resampling(source: Grid, grid: Grid, preserve_values: bool) -> Resampling:
    if _measure_cell_ratio(source, grid) > MIN_AGGREGATION_RATIO + 1e-6:
        return Resampling.mode if preserve_values else Resampling.average
    return Resampling.nearest if preserve_values else Resampling.bilinear


def _measure_cell_ratio(source: Grid, grid: Grid) -> float:
    """Return the maximum size of a cell of `grid`, in pixels along either source axis."""
    rows, cols = np.meshgrid(*(np.linspace(0.25, n - 0.75, 9) for n in (grid.height, grid.width)))
    origins = transform_positions(source, grid, rows, cols)
    row_step = 2 * (transform_positions(source, grid, rows + 0.5, cols) - origins)
    col_step = 2 * (transform_positions(source, grid, rows, cols + 0.5) - origins)
    areas = np.abs(row_step[0] * col_step[1] - row_step[1] * col_step[0])
    if not (areas > 0).any():
        return grid.cell_m / source.cell_m
    extents = np.hypot(row_step, col_step)
    # A step across the seam of the source's projection is an outlier, not a cell size.
    is_valid = (areas > 0) & (extents.max(axis=0) < 20 * np.nanmedian(extents.max(axis=0)))
    return float(np.max(areas[is_valid] / extents.min(axis=0)[is_valid], initial=0))


def _iter_strips(grid: Grid) -> Iterator[Window]:
    for top in range(0, grid.height, BLOCK_PX):
        yield Window(0, top, grid.width, min(BLOCK_PX, grid.height - top))


def _iter_chunks(source: Grid, grid: Grid) -> Iterator[Window]:
    chunk_px = int(np.clip(SOURCE_CHUNK_PX * source.cell_m / grid.cell_m, 16, MAX_TARGET_CHUNK_PX))
    if chunk_px >= BLOCK_PX:
        chunk_px -= chunk_px % BLOCK_PX
    return iter_tiles(grid.full_window, chunk_px)


def _is_binary(band: Band, dataset: DatasetReader, source: Grid) -> bool:
    strips = (np.nan_to_num(band.read(dataset, window)) for window in _iter_strips(source))
    return all(((strip == 0) | (strip == 1)).all() for strip in strips)


def warp_band(
    band: Band, dataset: DatasetReader, target: Grid, resampling: Resampling
) -> FloatArray:
    """Return the band resampled to the small grid `target`, with NaN where it is missing.

    `average` and `mode` fall back to `bilinear` and `nearest` in each cell that is at most
    `MIN_AGGREGATION_RATIO` source pixels across. A crop of `target` gives the same crop of the
    result.
    """
    from dsm_platform.kernels.resampling import aggregate_footprints, measure_radius, sample_centres

    source = get_dataset_grid(dataset, band.path)
    period = 360 / abs(source.geotransform[0]) if source.wraps_longitude else np.inf
    centres = interpolate_positions(source, target)
    corners = None
    radius = (0.0, 0.0)
    if resampling in (Resampling.average, Resampling.mode):
        corners = interpolate_positions(source, target, corners=True)
        radius = measure_radius(centres, corners, period)
    if source.wraps_longitude:
        # Across the seam, negative columns keep the block narrow.
        shifted = np.where(centres[1] > period / 2, centres[1] - period, centres[1])
        if np.ptp(_get_range(shifted, 0)) < np.ptp(_get_range(centres[1], 0)):
            centres[1] = shifted

    top, bottom = np.clip(_get_range(centres[0], radius[0]), 0, source.height).tolist()
    left, right = _get_range(centres[1], radius[1])
    if not source.wraps_longitude:
        left, right = max(left, 0), min(right, source.width)
    if top >= bottom or left >= right:
        return np.full((target.height, target.width), np.nan, np.float32)
    column_count = round(min(period, source.width))
    block = _read_periodic(band, dataset, (top, bottom), (left, right), column_count)

    origin = np.array([top, left])[:, None, None]
    centres -= origin
    categorical = resampling in (Resampling.nearest, Resampling.mode)
    if corners is None:
        return sample_centres(block, centres, categorical)
    corners -= origin
    return aggregate_footprints(block, centres, corners, period, MIN_AGGREGATION_RATIO, categorical)


def _get_range(positions: FloatArray, radius: float) -> tuple[int, int]:
    """Return the start and stop of the pixels that a kernel of `radius` reads at `positions`."""
    low, high = np.fmin.reduce(positions, axis=None), np.fmax.reduce(positions, axis=None)
    return (0, 0) if np.isnan(low) else (int(low - radius) - 2, int(high + radius) + 3)


def _read_periodic(
    band: Band, dataset: DatasetReader, rows: tuple[int, int], cols: tuple[int, int], period: int
) -> FloatArray:
    """Read the ranges `rows` and `cols` of a band whose columns repeat every `period`."""
    parts = []
    for start in range(cols[0] // period * period, cols[1], period):
        part_cols = max(cols[0] - start, 0), min(cols[1] - start, period)
        parts.append(band.read(dataset, Window.from_slices(rows, part_cols)))
    return parts[0] if len(parts) == 1 else np.hstack(parts)

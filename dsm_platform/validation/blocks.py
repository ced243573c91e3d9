"""Spatial blocks that are square on the ground. `lon` and `lat` are (n,), in degrees."""

from dataclasses import dataclass

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.geodesy import (
    EARTH_RADIUS_M,
    compute_lonlat_centroid,
    convert_lonlat_to_ecef,
)

MAX_SAMPLE_FRACTION_PER_BLOCK = 0.10
BLOCKS_PER_FOLD = 10
SIZE_MANTISSAS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)


@dataclass(frozen=True)
class BlockGrid:
    """Latitude bands, each divided into squares from the meridian `origin_lon`."""

    origin_lon: float
    origin_lat: float
    size_m: float

    def get_block_ids(self, lon: FloatArray, lat: FloatArray) -> IntArray:
        """Return the block ID of each location, which does not depend on the other locations."""
        step_deg = np.degrees(self.size_m / EARTH_RADIUS_M)
        band = np.floor((lat - self.origin_lat) / step_deg)
        band_lat = np.clip(self.origin_lat + (band + 0.5) * step_deg, -90, 90)
        east_deg = (lon - self.origin_lon + 180) % 360 - 180
        column = np.floor(east_deg * np.cos(np.radians(band_lat)) / step_deg)
        return (band.astype(np.int64) << 32) + column.astype(np.int64)


def list_candidate_grids(lon: FloatArray, lat: FloatArray, min_size_m: float) -> list[BlockGrid]:
    """Return block grids of round sizes, from half the samples' extent down to `min_size_m`."""
    extent_m = float(np.linalg.norm(np.ptp(convert_lonlat_to_ecef(lon, lat), axis=0)))
    round_sizes_m = [
        mantissa * 10.0**exponent
        for exponent in range(7, -3, -1)
        for mantissa in reversed(SIZE_MANTISSAS)
    ]
    sizes_m = [size_m for size_m in round_sizes_m if min_size_m <= size_m <= extent_m / 2]
    return [make_block_grid(lon, lat, size_m) for size_m in sizes_m or [min_size_m]]


def make_block_grid(lon: FloatArray, lat: FloatArray, size_m: float) -> BlockGrid:
    """Return the grid of blocks of `size_m` whose origin is the centre of the samples."""
    # Rounded, so that the order in which the samples are summed cannot move a block's edge.
    origin_lon, origin_lat = np.round(compute_lonlat_centroid(lon, lat), 5)
    return BlockGrid(float(origin_lon), float(origin_lat), size_m)


def select_block_grid(
    lon: FloatArray, lat: FloatArray, fold_count: int, min_size_m: float
) -> BlockGrid:
    """Return the coarsest grid with ten blocks per fold and at most 10% of the samples in a block.

    A survey too small for that gets the coarsest grid with two samples per block on average.
    """
    candidates = list_candidate_grids(lon, lat, min_size_m)
    min_block_count = min(BLOCKS_PER_FOLD * fold_count, len(lon) / 2)
    max_samples_per_block = max(2, MAX_SAMPLE_FRACTION_PER_BLOCK * len(lon))
    for grid in candidates:
        counts = np.unique(grid.get_block_ids(lon, lat), return_counts=True)[1]
        if len(counts) >= min_block_count and counts.max() <= max_samples_per_block:
            return grid
    return candidates[-1]

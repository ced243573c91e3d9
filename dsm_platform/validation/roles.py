"""The role scheme: which locations are held out, for current and future samples."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import wasserstein_distance

from dsm_platform.arrays import FloatArray, IntArray, StringArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.validation.blocks import BlockGrid, list_candidate_grids
from dsm_platform.validation.distances import compute_nearest_distances

TRAIN = "train"
TEST = "test"
CALIBRATION = "calibration"
BUFFER = "buffer"
OUTLIER = "outlier"
RARE_CLASS = "rare_class"
ROLES = (TRAIN, TEST, CALIBRATION, BUFFER, OUTLIER, RARE_CLASS)
MIN_TEST_BLOCKS = 5
SEEDS_PER_BLOCK_SIZE = 5


@dataclass(frozen=True)
class RoleScheme:
    """A function from location to role that depends only on the block grid and the seed.

    Every block is hashed to a value in [0, 1). The lowest values form the test set and the highest
    the calibration set, so either can be resized without changing the other. Locations are first
    snapped to the cell centres of `grid`, which is fixed when the scheme is created.
    """

    grid: Grid
    blocks: BlockGrid
    seed: int
    test_below: float
    calibration_from: float
    column: str | None = None
    """The user's column of roles, which overrides the other fields."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Return the scheme that `dataclasses.asdict` serialized as `values`."""
        grid = Grid(**values["grid"] | {"geotransform": tuple(values["grid"]["geotransform"])})
        nested: dict[str, Any] = {"grid": grid, "blocks": BlockGrid(**values["blocks"])}
        return cls(**values | nested)

    def hash_locations(self, x: FloatArray, y: FloatArray, crs: str) -> FloatArray:
        """Return the hash in [0, 1) of the block that contains each location."""
        rows, cols = self.grid.get_positions(x, y, crs)
        block_ids = self.blocks.get_block_ids(*self.grid.get_lonlat(np.floor(rows), np.floor(cols)))
        return hash_blocks(block_ids, self.seed)

    def assign_roles(self, x: FloatArray, y: FloatArray, crs: str) -> StringArray:
        """Return `TEST`, `CALIBRATION` or `TRAIN` for each location."""
        hashes = self.hash_locations(x, y, crs)
        conditions = [hashes < self.test_below, hashes >= self.calibration_from]
        return np.select(conditions, [TEST, CALIBRATION], TRAIN)


def hash_blocks(block_ids: IntArray, seed: int) -> FloatArray:
    """Return a uniform value in [0, 1) for each block ID, using the SplitMix64 mixer."""
    state = block_ids.astype(np.uint64)
    for addend in (0, seed % 2**64):
        state = state + np.uint64(addend) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2.0**53


def find_hash_threshold(hashes: FloatArray, fraction: float) -> float:
    """Return the threshold for which the proportion of lower `hashes` is closest to `fraction`."""
    if fraction == 0:
        return 0.0
    values, counts = np.unique(hashes, return_counts=True)
    last_index = int(np.abs(np.cumsum(counts) - fraction * len(hashes)).argmin())
    return float(values[last_index] + np.append(values, 1.0)[last_index + 1]) / 2


def select_matching_block_grid(
    grid: Grid, rows: IntArray, cols: IntArray, domain: FloatArray, test_fraction: float
) -> BlockGrid:
    """Return the block grid whose test samples are as far from training as the `domain` cells."""
    lon, lat = grid.get_lonlat(rows, cols)
    ecef_coordinates = grid.get_ecef_coordinates(rows, cols)

    def compute_mismatch(candidate: BlockGrid) -> float:
        block_ids = candidate.get_block_ids(lon, lat)
        mismatches = []
        for seed in range(SEEDS_PER_BLOCK_SIZE):
            hashes = hash_blocks(block_ids, seed)
            is_test = hashes < find_hash_threshold(hashes, test_fraction)
            if not test_fraction / 2 <= is_test.mean() <= 1.5 * test_fraction:
                return np.inf
            training = ecef_coordinates[~is_test]
            test_distances_m = compute_nearest_distances(ecef_coordinates[is_test], training)
            map_distances_m = compute_nearest_distances(domain, training)
            mismatches.append(wasserstein_distance(test_distances_m, map_distances_m))
        has_enough_blocks = test_fraction * len(np.unique(block_ids)) >= MIN_TEST_BLOCKS
        return float(np.mean(mismatches)) if has_enough_blocks else np.inf

    # Ascending size, so that the smallest blocks are selected if every mismatch is infinite.
    return min(reversed(list_candidate_grids(lon, lat, grid.cell_m)), key=compute_mismatch)

"""The exclusion zone between training samples and held-out samples."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.region.schema import Validation


@dataclass(frozen=True)
class Buffer:
    """A rectangle aligned with the grid; a circle would let patches overlap at their corners.

    It extends `distance_m` on the ground or, if that is None, as far as two patches of `window_px`
    overlap.
    """

    grid: Grid
    window_px: int
    distance_m: float | None = None

    @classmethod
    def from_settings(cls, settings: Validation, grid: Grid, window_px: int) -> Buffer | None:
        """Return the buffer that `settings` specifies, or None if there is none.

        Only the blocks design has one by default: it would distort the distances that the other
        designs produce.
        """
        if settings.buffer_m == 0 or (settings.buffer_m is None and settings.design != "blocks"):
            return None
        return cls(grid, window_px, settings.buffer_m)

    @property
    def width_m(self) -> float:
        """The buffer distance on the ground."""
        return self.window_px * self.grid.cell_m if self.distance_m is None else self.distance_m

    def find_buffered_samples(
        self, rows: IntArray, cols: IntArray, is_held_out: BoolArray
    ) -> BoolArray:
        """Return a mask of the samples that are not held out but lie in a held-out one's buffer."""
        is_buffered = np.zeros(len(rows), bool)
        if not is_held_out.any():
            return is_buffered
        cells = np.column_stack([rows, cols]).astype(float)
        centres = cells[is_held_out]
        candidates = cells[~is_held_out]
        candidate_count = len(candidates)
        if self.grid.wraps_longitude:
            period = (0, self.grid.width)
            candidates = np.concatenate([candidates, candidates + period, candidates - period])
        radii_px, radius_index = np.unique(
            self._compute_radii_px(*centres.T), axis=0, return_inverse=True
        )
        is_near = np.zeros(len(candidates), bool)
        for index, radius_px in enumerate(radii_px):
            scale = radius_px + 0.5
            tree = KDTree(centres[radius_index == index] / scale)
            distances = tree.query(candidates / scale, p=np.inf, distance_upper_bound=1)[0]
            is_near |= np.isfinite(distances)
        is_buffered[~is_held_out] = is_near.reshape(-1, max(1, candidate_count)).any(axis=0)
        return is_buffered

    def _compute_radii_px(self, rows: FloatArray, cols: FloatArray) -> FloatArray:
        """Return the (n, 2) maximum row and column offsets within the buffer of each cell."""
        if self.distance_m is None:
            return np.full((len(rows), 2), self.window_px - 1.0)
        sides_m = np.column_stack(self.grid.compute_cell_sides_m(rows, cols))
        radii_px = np.floor(self.distance_m / sides_m)
        # Near a pole every row has a different radius. Steps of 2% limit the distinct values.
        quantized_px = np.ceil(1.02 ** np.ceil(np.log(radii_px + 1) / np.log(1.02)))
        return np.where(radii_px > 64, quantized_px, radii_px)

"""The terrain layers that depend on flow routing.

pyflwdir fills depressions, drains flats and traces the channels. On slopes, flow is then divided
among all lower neighbours (Freeman 1991), since a single direction leaves stripes in a soil map.
"""

from dataclasses import dataclass

import numpy as np
import pyflwdir
from numba import njit

from dsm_platform.arrays import BoolArray, FloatArray, IntArray

FREEMAN_EXPONENT = 1.1
MIN_GRADIENT = 0.001
RELAXATION_SWEEPS = 24


@dataclass(frozen=True)
class Drainage:
    """A depression-filled DEM and its D8 flow network."""

    filled: FloatArray
    network: pyflwdir.FlwdirRaster

    @classmethod
    def from_elevation(cls, z: FloatArray) -> Drainage:
        """Route flow over `z`. Outlets are at its edge and at missing cells, such as the sea."""
        filled, directions = pyflwdir.dem.fill_depressions(z, nodata=np.nan)
        return cls(filled, pyflwdir.from_array(directions, "d8", check_ftype=False))

    def find_channels(self, min_cells: int) -> BoolArray:
        """Return the cells that drain at least `min_cells`, or the largest stream if none does."""
        upstream_cells = self.network.upstream_area()
        return upstream_cells >= min(min_cells, upstream_cells.max())

    def compute_catchment_area(self, dx: FloatArray, dy: FloatArray) -> FloatArray:
        """Return each cell's catchment area in m², including the cell."""
        upstream_first = self.network.idxs_seq[::-1]
        order = upstream_first[np.argsort(-self.filled.ravel()[upstream_first], kind="stable")]
        return _accumulate_flow(self.filled, order, self.network.idxs_ds, np.abs(dx), np.abs(dy))


def compute_flow_layers(
    z: FloatArray, slope: FloatArray, dx: FloatArray, dy: FloatArray, channel_cells: int
) -> dict[str, FloatArray]:
    """Return the flow layers by name, from (rows, columns) elevations and slopes in radians."""
    drainage = Drainage.from_elevation(z)
    area = drainage.compute_catchment_area(dx, dy)
    channels = drainage.find_channels(channel_cells)
    del drainage
    specific_area = area / np.sqrt(np.abs(dx * dy)).astype(np.float32)[:, None]
    base_level = np.minimum(_interpolate_harmonic(np.where(channels, z, np.nan)), z)
    # Ridges are the channels of the inverted DEM.
    ridges = Drainage.from_elevation(-z).find_channels(channel_cells)
    channel_distance = z - base_level
    valley_depth = np.maximum(_interpolate_harmonic(np.where(ridges, z, np.nan)) - z, 0)
    relief = channel_distance + valley_depth
    return {
        "catchment_area": area,
        "twi": np.log(specific_area / np.maximum(np.tan(slope), MIN_GRADIENT)),
        "ls_factor": 1.4 * (specific_area / 22.13) ** 0.4 * (np.sin(slope) / 0.0896) ** 1.3,
        "channel_base_level": base_level,
        "channel_distance": channel_distance,
        "valley_depth": valley_depth,
        "relative_slope_position": channel_distance / np.where(relief == 0, 1, relief),
    }


@njit(cache=True, nogil=True)
def _accumulate_flow(
    z: FloatArray, order: IntArray, downstream: IntArray, dx: FloatArray, dy: FloatArray
) -> FloatArray:
    """Return catchment areas in m². A cell without a lower neighbour drains to `downstream`."""
    height, width = z.shape
    area = np.full(z.shape, np.nan)
    weights = np.empty((3, 3))
    for cell in order:
        area[cell // width, cell % width] = dx[cell // width] * dy[cell // width]
    for cell in order:
        row, col = cell // width, cell % width
        weights[:] = 0
        for r in range(max(0, row - 1), min(height, row + 2)):
            for c in range(max(0, col - 1), min(width, col + 2)):
                if z[r, c] < z[row, col]:
                    distance = np.hypot((r - row) * dy[row], (c - col) * dx[row])
                    gradient = (z[row, col] - z[r, c]) / distance
                    weights[r - row + 1, c - col + 1] = gradient**FREEMAN_EXPONENT
        total = weights.sum()
        target = downstream[cell]
        if total > 0:
            for i in range(3):
                for j in range(3):
                    if weights[i, j] > 0:
                        area[row + i - 1, col + j - 1] += area[row, col] * weights[i, j] / total
        elif target != cell:
            area[target // width, target % width] += area[row, col]
    return area.astype(np.float32)


def _interpolate_harmonic(known: FloatArray) -> FloatArray:
    """Fill the NaN cells of `known` with a smooth surface, by coarse-to-fine Laplace relaxation."""
    height, width = known.shape
    if max(height, width) == 1:
        return known
    padded = np.pad(known, ((0, height % 2), (0, width % 2)), constant_values=np.nan)
    quads = padded.reshape(len(padded) // 2, 2, -1, 2)
    counts = np.isfinite(quads).sum(axis=(1, 3), dtype=np.float32)
    coarse = np.nansum(quads, axis=(1, 3)) / np.where(counts, counts, np.float32(np.nan))
    initial = _interpolate_harmonic(coarse).repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    return _relax_surface(np.where(np.isnan(known), initial, known), np.isnan(known))


@njit(cache=True, nogil=True)
def _relax_surface(surface: FloatArray, is_unknown: BoolArray) -> FloatArray:
    """Apply red-black Gauss-Seidel sweeps to the unknown cells in place, and return `surface`."""
    height, width = surface.shape
    for sweep in range(2 * RELAXATION_SWEEPS):
        for row in range(height):
            above, below = surface[max(row - 1, 0)], surface[min(row + 1, height - 1)]
            for col in range((row + sweep) % 2, width, 2):
                if is_unknown[row, col]:
                    lateral = surface[row, max(col - 1, 0)] + surface[row, min(col + 1, width - 1)]
                    surface[row, col] = (above[col] + below[col] + lateral) / 4
    return surface

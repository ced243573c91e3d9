"""Sums over polygons, accumulated by window. Each cell is weighted by its coverage fraction."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.feature import JSONFeatureSource
from exactextract.raster import NumPyRasterSource
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray, IntArray

MAX_SAMPLED_CELLS = 200
SUM_NAMES = ("known_m2", "soil_m2", "outside_m2", "amount", "sd", "squares")


@dataclass(frozen=True)
class MappedCells:
    """One mapped quantity over a window. Each array is (height, width)."""

    values: FloatArray
    """The predictions; NaN where unmapped."""
    sd: FloatArray
    soil_fraction: FloatArray
    """The fraction of the depth interval above bedrock; NaN where unknown."""
    outside_aoa: FloatArray
    is_per_area: bool
    """If True, `values` already account for bedrock. Otherwise the soil fraction is a weight."""


@dataclass(frozen=True)
class AreaSums:
    """The sums of a quantity over cells, and a weighted sample of those cells."""

    totals: FloatArray
    """The sums in the order of `SUM_NAMES`. The last three are weighted by square metres."""
    sampled_cells: FloatArray
    """The (k, 3) sampling key, row and column of the cells with the lowest keys."""

    def __add__(self, other: AreaSums) -> AreaSums:
        sample = _keep_lowest_keys(np.vstack([self.sampled_cells, other.sampled_cells]))
        return AreaSums(self.totals + other.totals, sample)


EMPTY_SUMS = AreaSums(np.zeros(len(SUM_NAMES)), np.empty((0, 3)))


def iter_coverage(
    shapes: dict[int, shapely.Geometry], window: Window
) -> Iterator[tuple[int, IntArray, FloatArray]]:
    """Yield each shape's key, its cells' row-major indices in `window`, and their coverage."""
    if not shapes:
        return
    (top, bottom), (left, right) = window.toranges()
    features = []
    for index, shape in shapes.items():
        north_up = shapely.transform(shape, lambda xy: xy * (1, -1))
        features.append({"id": index, "geometry": shapely.geometry.mapping(north_up)})
    raster = NumPyRasterSource(np.ones((window.height, window.width)), left, -bottom, right, -top)
    results = exact_extract(raster, JSONFeatureSource(features), ["cell_id", "coverage"])
    for index, result in zip(shapes, results, strict=True):
        yield index, result["properties"]["cell_id"], result["properties"]["coverage"]


def sum_cells(
    cells: MappedCells,
    window: Window,
    indices: IntArray,
    covered_m2: FloatArray,
    random_draws: FloatArray,
) -> AreaSums:
    """Return the sums over the cells at the row-major `indices` of `window`.

    `random_draws` has one exponential draw for each, to sample cells by their weighted SD.
    """
    values, sd, soil_fraction, outside_aoa = (
        array.ravel()[indices]
        for array in (cells.values, cells.sd, cells.soil_fraction, cells.outside_aoa)
    )
    is_known = np.isfinite(values) | (soil_fraction == 0)
    soil_m2 = np.where(np.isfinite(values), covered_m2 * soil_fraction, 0)
    weights = covered_m2 if cells.is_per_area else soil_m2
    amounts = weights * np.nan_to_num(values)
    sds = weights * np.nan_to_num(sd)
    terms = [covered_m2[is_known], soil_m2, covered_m2[outside_aoa > 0], amounts, sds, sds**2]
    has_error = sds > 0
    rows, cols = np.divmod(indices[has_error], window.width)
    keys = random_draws[has_error] / sds[has_error]
    candidates = np.column_stack([keys, rows + window.row_off, cols + window.col_off])
    return AreaSums(np.array([term.sum() for term in terms]), _keep_lowest_keys(candidates))


def _keep_lowest_keys(candidates: FloatArray) -> FloatArray:
    if len(candidates) <= MAX_SAMPLED_CELLS:
        return candidates
    return candidates[np.argpartition(candidates[:, 0], MAX_SAMPLED_CELLS)[:MAX_SAMPLED_CELLS]]

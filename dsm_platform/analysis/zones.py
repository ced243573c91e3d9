"""Assigns grid cells to polygons. A cell may belong to several overlapping polygons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from rasterio.windows import Window

from dsm_platform.arrays import BoolArray, IntArray
from dsm_platform.covariates.polygons import Polygons


@dataclass(frozen=True)
class ZoneCells:
    """Pairs of a polygon and a cell, whose row and column are relative to a window's corner."""

    polygon_indices: IntArray
    rows: IntArray
    cols: IntArray

    def __getitem__(self, selection: BoolArray | IntArray) -> ZoneCells:
        return ZoneCells(
            self.polygon_indices[selection], self.rows[selection], self.cols[selection]
        )


@dataclass(frozen=True)
class Zones:
    """Polygons as zones: the cells whose centres each contains, or else the cell it lies in."""

    tree: shapely.STRtree
    is_subcell: BoolArray
    """Whether each polygon contains no cell centre, and was replaced by one cell."""

    @classmethod
    def from_polygons(cls, polygons: Polygons) -> Self:
        """Return the zones of `polygons`, in the same order."""
        shapes = polygons.tree.geometries.copy()
        is_tiny = np.array([_contains_no_centre(shape) for shape in shapes], bool)
        cells = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[is_tiny])))
        shapes[is_tiny] = shapely.box(*cells.T, *(cells.T + 1))
        return cls(shapely.STRtree(shapes), is_tiny)

    def find_candidates(self, window: Window) -> IntArray:
        """Return the sorted indices of the polygons whose bounds intersect `window`."""
        (top, bottom), (left, right) = window.toranges()
        return np.sort(self.tree.query(shapely.box(left, top, right, bottom)))

    def find_cells(self, window: Window) -> ZoneCells:
        """Return the (polygon, cell) pairs in `window`."""
        (top, bottom), (left, right) = window.toranges()
        pairs = [np.empty((3, 0), np.int64)]
        for index in self.find_candidates(window):
            rows, cols = _find_contained_centres(
                self.tree.geometries[index], (left, top, right, bottom)
            )
            pairs.append(np.array([np.full(len(rows), index), rows - top, cols - left]))
        return ZoneCells(*np.hstack(pairs))


def _find_contained_centres(
    shape: shapely.Geometry, box: tuple[float, ...]
) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of the cells in `box` whose centres are inside `shape`."""
    bounds = np.array(shapely.bounds(shape))
    left, top = np.floor(np.maximum(bounds[:2], box[:2])).astype(int)
    right, bottom = np.ceil(np.minimum(bounds[2:], box[2:])).astype(int)
    rows, cols = np.mgrid[top : max(top, bottom), left : max(left, right)]
    shapely.prepare(shape)
    # The offsets assign a centre on a shared edge to exactly one of the polygons.
    inside = shapely.contains_xy(shape, cols + 0.5 + 1e-7, rows + 0.5 + 3e-7)
    return rows[inside], cols[inside]


def _contains_no_centre(shape: shapely.Geometry | None) -> bool:
    if shape is None or shape.is_empty:
        return False
    x, y = shapely.point_on_surface(shape).coords[0]
    # A large polygon contains a cell centre near this point. The search is bounded for slivers.
    return not len(_find_contained_centres(shape, (x - 64, y - 64, x + 64, y + 64))[0])

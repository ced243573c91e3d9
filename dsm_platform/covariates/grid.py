"""A raster grid: the coordinates of its cells and their size on the ground."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from pyproj import CRS
from rasterio.transform import Affine
from rasterio.windows import Window

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.geodesy import LONLAT, convert_lonlat_to_ecef, get_transformer

ALIGNMENT_TOLERANCE_CELLS = 1e-3
AREA_LATTICE_M = 10_000


@dataclass(frozen=True)
class Grid:
    """A georeferenced raster grid. `geotransform` has the six coefficients in `Affine` order."""

    crs: str
    geotransform: tuple[float, ...]
    height: int
    width: int

    @property
    def affine(self) -> Affine:
        """The transform from (column, row) to (x, y)."""
        return Affine(*self.geotransform)

    @property
    def full_window(self) -> Window:
        """The window that covers the grid."""
        return Window(0, 0, self.width, self.height)

    @property
    def is_geographic(self) -> bool:
        """Whether the coordinates are longitude and latitude."""
        return _parse_crs(self.crs).is_geographic

    @property
    def unit(self) -> str:
        """The name of the coordinate unit."""
        return _parse_crs(self.crs).axis_info[0].unit_name

    @property
    def wraps_longitude(self) -> bool:
        """Whether the grid is geographic and spans 360 degrees of longitude."""
        return self.is_geographic and abs(self.geotransform[0]) * (self.width + 0.5) >= 360

    @property
    def cell_m(self) -> float:
        """The side length of a square with the ground area of the central cell."""
        height, width = self.compute_cell_sides_m(
            np.array([self.height // 2]), np.array([self.width // 2])
        )
        return float(np.sqrt(height * width)[0])

    def get_coordinates(self, rows: FloatArray, cols: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return x and y at fractional `rows` and `cols`, counted from the grid's corner."""
        a, b, c, d, e, f = self.geotransform
        return a * cols + b * rows + c, d * cols + e * rows + f

    def get_positions(
        self, x: FloatArray, y: FloatArray, crs: str | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the fractional rows and columns of coordinates in `crs`; NaN where undefined."""
        if crs is not None and crs != self.crs:
            x, y = get_transformer(crs, self.crs).transform(x, y)
        is_finite = np.isfinite(x) & np.isfinite(y)
        x, y = np.where(is_finite, x, np.nan), np.where(is_finite, y, np.nan)
        if self.is_geographic:  # a grid from 170 to 190 degrees contains a point at -175
            centre_lon = self.get_coordinates(np.array(self.height / 2), np.array(self.width / 2))[
                0
            ]
            x = x - 360 * np.floor((x - centre_lon + 180) / 360)
        a, b, c, d, e, f = self.geotransform
        x, y = x - c, y - f
        determinant = a * e - b * d
        return (a * y - d * x) / determinant, (e * x - b * y) / determinant

    def contains(self, rows: FloatArray, cols: FloatArray) -> BoolArray:
        """Return the mask of positions that are on the grid."""
        return (rows >= 0) & (rows < self.height) & (cols >= 0) & (cols < self.width)

    def get_lonlat(
        self, rows: IntArray | FloatArray, cols: IntArray | FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the WGS 84 longitude and latitude of cell centres."""
        return get_transformer(self.crs, LONLAT).transform(
            *self.get_coordinates(rows + 0.5, cols + 0.5)
        )

    def get_ecef_coordinates(
        self, rows: IntArray | FloatArray, cols: IntArray | FloatArray
    ) -> FloatArray:
        """Return the (n, 3) ECEF coordinates of cell centres, in metres."""
        return convert_lonlat_to_ecef(*self.get_lonlat(rows, cols))

    def compute_cell_sides_m(
        self, rows: IntArray | FloatArray, cols: IntArray | FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the height and width of cells on the ground."""
        height = self.get_ecef_coordinates(rows + 0.5, cols) - self.get_ecef_coordinates(
            rows - 0.5, cols
        )
        width = self.get_ecef_coordinates(rows, cols + 0.5) - self.get_ecef_coordinates(
            rows, cols - 0.5
        )
        return np.linalg.norm(height, axis=1), np.linalg.norm(width, axis=1)

    def compute_cell_areas_m2(self, rows: IntArray, cols: IntArray) -> FloatArray:
        """Return the areas of cells on the ellipsoid.

        Areas vary slowly, so they are interpolated from a lattice with `AREA_LATTICE_M` spacing.
        """
        from scipy.interpolate import interpn

        step = max(1, int(AREA_LATTICE_M / self.cell_m))
        axes = [
            np.r_[np.arange(indices.min(), indices.max(), step), indices.max()].astype(float)
            for indices in (rows, cols)
        ]
        node_rows, node_cols = (nodes.ravel() for nodes in np.meshgrid(*axes, indexing="ij"))
        top, bottom = node_rows - 0.5, node_rows + 0.5
        left, right = node_cols - 0.5, node_cols + 0.5
        diagonal = self.get_ecef_coordinates(bottom, right) - self.get_ecef_coordinates(top, left)
        antidiagonal = self.get_ecef_coordinates(top, right) - self.get_ecef_coordinates(
            bottom, left
        )
        areas = np.linalg.norm(np.cross(diagonal, antidiagonal), axis=1) / 2
        return interpn(axes, areas.reshape(len(axes[0]), -1), (rows, cols))

    def crop_to_window(self, window: Window) -> Grid:
        """Return the grid of the cells in `window`."""
        transform = self.affine @ Affine.translation(window.col_off, window.row_off)
        return Grid(self.crs, tuple(transform)[:6], window.height, window.width)

    def has_same_cells(self, other: Grid) -> bool:
        """Return whether `other` has the same shape, CRS and cell positions."""
        if (self.height, self.width) != (other.height, other.width):
            return False
        if not _parse_crs(self.crs).equals(_parse_crs(other.crs), ignore_axis_order=True):
            return False
        corners = np.array([[0.0, 0, self.height], [0, self.width, self.width]])
        other_corners = other.get_positions(*self.get_coordinates(*corners))
        return bool(np.abs(other_corners - corners).max() < ALIGNMENT_TOLERANCE_CELLS)


def iter_tiles(window: Window, tile_px: int) -> Iterator[Window]:
    """Yield the tiles that partition `window`, in row-major order."""
    (top, bottom), (left, right) = window.toranges()
    for row in range(top, bottom, tile_px):
        for col in range(left, right, tile_px):
            yield Window(col, row, min(tile_px, right - col), min(tile_px, bottom - row))


def get_relative_window(window: Window, outer: Window) -> Window:
    """Return `window` with its offsets counted from the corner of `outer`."""
    return Window(
        window.col_off - outer.col_off, window.row_off - outer.row_off, window.width, window.height
    )


@cache
def _parse_crs(crs: str) -> CRS:
    return CRS.from_user_input(crs)

"""Read the bands of a `map_release` artifact, as arrays or at coordinates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pyproj.exceptions import CRSError
from upath import UPath

from dsm_platform.catalog.summaries import MAP_RELEASE
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.patches import read_cell_values
from dsm_platform.covariates.rasters import Band, read_grid
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.execution.executor import Executor
from dsm_platform.mapping.area import get_extent_window
from dsm_platform.store.artifacts import Artifact

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class Map:
    """The bands of a release. Unmapped cells are NaN, and classes are their codes."""

    number: int
    artifact: Artifact

    @property
    def bands(self) -> dict[str, UPath]:
        """The file of each band."""
        rows = MAP_RELEASE.get_summary(self.artifact)["bands"]
        return {row["band"]: self.artifact.directory / row["file"] for row in rows}

    @property
    def grid(self) -> Grid:
        """The grid that all bands share."""
        return read_grid(self.bands["aoa"])

    def read(
        self, band: str, extent: tuple[float, float, float, float] | None = None
    ) -> xarray.DataArray:
        """Return one band as a (y, x) array in memory.

        Args:
            band: A key of `bands`.
            extent: West, south, east and north, in the map's coordinates. Default: the whole map.
        """
        import xarray

        if band not in self.bands:
            raise InputError(f"There is no band '{band}'. {format_suggestion(band, self.bands)}")
        grid = self.grid
        window = get_extent_window(grid, extent)
        source = Band(self.bands[band])
        with source.open() as raster:
            values = source.read(raster, window)
            unit = raster.units[0]
        cropped = grid.crop_to_window(window)
        coordinates = None
        if cropped.affine.b == cropped.affine.d == 0:  # a rotated grid has no 1-D coordinates
            rows = np.arange(cropped.height) + 0.5
            cols = np.arange(cropped.width) + 0.5
            coordinates = {
                "y": cropped.get_coordinates(rows, np.zeros_like(rows))[1],
                "x": cropped.get_coordinates(np.zeros_like(cols), cols)[0],
            }
        attributes = {"units": unit or "1", "crs": cropped.crs, "transform": cropped.geotransform}
        return xarray.DataArray(values, coordinates, ("y", "x"), band, attributes)

    def at(self, x: ArrayLike, y: ArrayLike, crs: str | None = None) -> pl.DataFrame:
        """Return one row for each point, with `x`, `y` and every band's value in its cell.

        Args:
            x: Eastings or longitudes.
            y: Northings or latitudes, which are broadcast against `x`.
            crs: The coordinate system of `x` and `y`. Default: the map's.
        """
        x, y = (axis.ravel().astype(float) for axis in np.broadcast_arrays(x, y))
        grid = self.grid
        try:
            rows, cols = grid.get_positions(x, y, crs)
        except CRSError:
            raise InputError(
                f"crs '{crs}' names no coordinate system. Use a code such as EPSG:4326."
            ) from None
        layers = tuple(Layer(name, Band(path), False) for name, path in self.bands.items())
        stack = Stack(grid, layers)
        values = np.full((len(layers), len(x)), np.nan, np.float32)
        is_inside = grid.contains(rows, cols)
        if is_inside.any():
            values[:, is_inside] = read_cell_values(
                stack, rows[is_inside].astype(int), cols[is_inside].astype(int), Executor(1)
            )
        return pl.DataFrame({"x": x, "y": y, **dict(zip(stack.names, values, strict=True))})

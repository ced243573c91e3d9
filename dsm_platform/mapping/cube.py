"""The Zarr cube of every band at every date, with CF coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from pyproj import CRS
from rasterio.windows import Window
from upath import UPath

from dsm_platform.arrays import IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import open_raster

# GDAL and QGIS read Zarr version 2.
ZARR_OPTIONS: dict[str, Any] = {"zarr_format": 2}


def create_cube(
    path: Path,
    grid: Grid,
    days: IntArray,
    bands: Mapping[str, Mapping[str, str]],
    tile_px: int,
    tags: Mapping[str, str],
) -> None:
    """Create an empty cube with one chunk for each tile and date.

    `days` count from 1970-01-01, and `bands` maps each band name to its attributes.
    """
    group = zarr.create_group(path, attributes={"Conventions": "CF-1.10", **tags}, **ZARR_OPTIONS)
    crs = CRS(grid.crs)

    def add_coordinate(name: str, values: Any, attributes: Mapping[str, Any]) -> None:
        axes = {"_ARRAY_DIMENSIONS": [name] if np.ndim(values) else []}
        group.create_array(name, data=values, fill_value=None, attributes={**attributes, **axes})

    axis_attributes = {axis["axis"]: axis for axis in crs.cs_to_cf()}
    x = grid.get_coordinates(np.full(grid.width, 0.5), np.arange(grid.width) + 0.5)[0]
    y = grid.get_coordinates(np.arange(grid.height) + 0.5, np.full(grid.height, 0.5))[1]
    add_coordinate("x", x, axis_attributes.get("X", {}))
    add_coordinate("y", y, axis_attributes.get("Y", {}))
    time_encoding = {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}
    add_coordinate("time", days, {"standard_name": "time", "axis": "T", **time_encoding})
    transform = " ".join(map(str, grid.affine.to_gdal()))
    add_coordinate("spatial_ref", np.array(0), crs.to_cf() | {"GeoTransform": transform})
    shared_attributes: dict[str, Any] = {
        "_ARRAY_DIMENSIONS": ["time", "y", "x"],
        "_CRS": {"wkt": crs.to_wkt()},
    }
    for name, attributes in bands.items():
        group.create_array(
            name,
            shape=(len(days), grid.height, grid.width),
            chunks=(1, min(tile_px, grid.height), min(tile_px, grid.width)),
            dtype="float32",
            fill_value=np.nan,
            attributes={**attributes, **shared_attributes, "grid_mapping": "spatial_ref"},
        )
    zarr.consolidate_metadata(path, **ZARR_OPTIONS)


@dataclass(frozen=True)
class CubeTile:
    """A window of the cube at path `cube`, and its tile file for each date."""

    cube: Path
    window: Window
    paths: Sequence[UPath]


def write_cube_tile(tile: CubeTile) -> None:
    """Copy every band and date of `tile` into its cube."""
    group = zarr.open_group(tile.cube, mode="r+", **ZARR_OPTIONS)
    arrays = dict(group.arrays())
    for date_index, path in enumerate(tile.paths):
        with open_raster(path) as raster:
            for name, values in zip(raster.descriptions, raster.read(), strict=True):
                arrays[name][(date_index, *tile.window.toslices())] = values

"""The dated planes of a file: a raster's bands, or the time slices of a NetCDF or Zarr cube."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyproj import CRS
from rasterio.windows import Window
from upath import UPath

from dsm_platform.covariates import cf
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import describe_raster
from dsm_platform.covariates.rasters import Band, StoredValues, open_raster
from dsm_platform.errors import InputError
from dsm_platform.region.series import parse_period
from dsm_platform.series.calendar import to_epoch_day
from dsm_platform.series.filenames import parse_dated_name
from dsm_platform.store.files import is_local

CUBE_ENGINES = {".zarr": "zarr", ".nc": None, ".nc4": None}
GENERIC_BAND_NAMES = ("x", "b", "band", "layer", "lyr")
"""Prefixes that software writes before a date in a band description. They name no variable."""


@dataclass(frozen=True)
class Plane:
    """One dated two-dimensional array in a file."""

    path: UPath
    cube_variable: str | None
    """The variable's name in a cube, or None in a raster."""
    index: int
    """The band number in a raster, from 1, or the time index in a cube, from 0."""
    grid: Grid
    day: int
    """Days since 1970."""
    name: str
    """The name of the file or, in a multi-band file, of the band, with dates removed."""
    header: str
    """The metadata that determines the values read, besides the file's content. It is hashed."""

    def open(self) -> Any:
        """Open the plane's file. The caller must close the dataset."""
        return _open_cube(self.path) if self.cube_variable else open_raster(self.path)

    def read(self, dataset: Any, window: Window) -> StoredValues:
        """Return the stored values in `window` of the `dataset` that `open` returned."""
        if not self.cube_variable:
            return Band(self.path, self.index).read_stored(dataset, window)
        array = dataset[self.cube_variable]
        time, y, x = _find_axes(array)
        row_slice, col_slice = window.toslices()
        values = array.isel({time: self.index, y: row_slice, x: col_slice})
        return _describe_cube_values(values.transpose(y, x).to_numpy(), array.attrs)


def list_planes(path: UPath) -> list[Plane]:
    """Return the dated planes of the raster or cube at `path`, without reading their values."""
    if path.suffix.lower() not in CUBE_ENGINES:
        return _list_raster_planes(path)
    with _open_cube(path) as cube:
        planes = list(_iterate_cube_planes(path, cube))
    if not planes:
        raise InputError(f"{path.name}: no variable has one time axis and two spatial axes.")
    return planes


def _list_raster_planes(path: UPath) -> list[Plane]:
    """Return a plane for each band, dated by its description or else by the file name."""
    layers = describe_raster(path)
    file_day, stem = parse_dated_name(path.stem)
    with open_raster(path) as raster:
        descriptions = raster.descriptions
    planes = []
    for layer, description in zip(layers, descriptions, strict=True):
        band_day, band_name = parse_dated_name(description or "")
        day = file_day if band_day is None else band_day
        if day is None:
            raise InputError(
                f"{path.name}: neither its name nor the description of band {layer.band.index} "
                "contains a date. Name it like ndvi_2021-03-25.tif."
            )
        if band_name.lower() in GENERIC_BAND_NAMES:
            band_name = ""
        if len(layers) == 1:
            name = stem or band_name or path.parent.name
        elif description:
            name = band_name or stem or path.parent.name
        else:
            name = str(layer.band.index)
        planes.append(
            Plane(path, None, layer.band.index, layer.grid, day, name, repr(layer.header))
        )
    return planes


def _describe_cube_values(values: np.ndarray[Any, Any], attributes: dict[str, Any]) -> StoredValues:
    """Return a cube variable's undecoded `values` with the meaning of its CF `attributes`."""
    fills = [
        fill
        for key in ("_FillValue", "missing_value")
        for fill in np.ravel(attributes.get(key, ())).tolist()
        if not isinstance(fill, str)
    ]
    # NetCDF 3 has no unsigned types, and OPeNDAP has no signed byte.
    kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
    if kind and values.dtype.kind in "iu":
        values = values.astype(f"{kind}{values.itemsize}")
        fills = np.array(fills).astype(np.int64).astype(values.dtype).tolist()
    scale = float(np.squeeze(attributes.get("scale_factor", 1)))
    offset = float(np.squeeze(attributes.get("add_offset", 0)))
    masked = cf.find_out_of_range(values, attributes, scale, offset)
    return StoredValues(values, tuple(fills), masked, scale, offset, is_cf=True)


def _open_cube(path: UPath) -> Any:
    import xarray

    engine = CUBE_ENGINES[path.suffix.lower()]
    source: Any
    if is_local(path):
        source = path.path
    elif engine:
        source = str(path)
    else:
        source = path.open("rb")
    options: Any = {"consolidated": False} if engine else {}
    try:
        cube = xarray.open_dataset(source, engine=engine, cache=False, decode_cf=False, **options)
        # Coordinates are decoded. Data variables keep their stored values.
        is_decoded: Any = {name: array.ndim < 3 for name, array in cube.variables.items()}
        return xarray.decode_cf(cube, mask_and_scale=is_decoded, decode_timedelta=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path}: cannot be read as a cube; it may be truncated or in another format "
            f"({str(error).splitlines()[0]})"
        ) from None


def _find_axes(array: Any) -> tuple[str, ...]:
    """Return the time, y and x dimensions, or () if `array` is not a time series of maps."""
    time_axes = [name for name in array.dims if array[name].dtype.kind in "MO"]
    spatial_axes = [name for name in array.dims if name not in time_axes]
    if len(time_axes) != 1 or len(spatial_axes) != 2:
        return ()
    spatial_axes.sort(key=lambda name: name.lower().startswith(("x", "lon", "east")))
    return (*time_axes, *spatial_axes)


def _iterate_cube_planes(path: UPath, cube: Any) -> Iterator[Plane]:
    for name, array in cube.data_vars.items():
        axes = _find_axes(array)
        if not axes:
            continue
        time, y, x = axes
        grid = _read_cube_grid(path, cube, array, y, x)
        for index, iso_date in enumerate(array[time].dt.strftime("%Y-%m-%d").to_numpy()):
            day = to_epoch_day(parse_period(iso_date)[0])
            yield Plane(path, name, index, grid, day, name, f"{name} {index}")


def _read_cube_grid(path: UPath, cube: Any, array: Any, y: str, x: str) -> Grid:
    """Return the grid of `array`, from its CF grid mapping and its axes `y` and `x`."""
    mapping = array.attrs.get("grid_mapping") or "spatial_ref"
    if mapping in cube.variables:
        attributes = dict(cube[mapping].attrs)
        is_km = cf.is_kilometres(array[x].attrs.get("units"))
        if is_km and cf.may_have_false_origin_in_km(attributes):
            for key in ("false_easting", "false_northing"):
                attributes[key] = 1000 * float(attributes.get(key, 0))
        crs = CRS.from_cf(attributes)
    elif x.lower().startswith("lon") or "degree" in array[x].attrs.get("units", ""):
        crs = CRS(4326)
    else:
        raise InputError(f"{path.name}: {array.name} has no coordinate system. Add a grid_mapping.")
    cell_sizes = []
    origins = []
    for axis in (x, y):
        factor = cf.get_axis_factor(array[axis].attrs.get("units"), crs)
        centres = factor * array[axis].to_numpy().astype(float)
        cell_size = (centres[-1] - centres[0]) / max(1, len(centres) - 1)
        if not cell_size or np.abs(np.diff(centres) - cell_size).max() > 0.01 * abs(cell_size):
            raise InputError(f"{path.name}: {axis} needs two or more evenly spaced values.")
        cell_sizes.append(float(cell_size))
        origins.append(float(centres[0] - cell_size / 2))
    transform = (cell_sizes[0], 0, origins[0], 0, cell_sizes[1], origins[1])
    return Grid(crs.to_wkt(), transform, array.sizes[y], array.sizes[x])

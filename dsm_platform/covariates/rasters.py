"""Reads and writes rasters. In memory a band is float32, and NaN is its only missing value."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.windows import Window
from upath import UPath

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates import cf
from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import InputError
from dsm_platform.store.files import is_local

# Fill values that GIS software writes, often without declaring them.
COMMON_FILL_VALUES = (-9999, -99999, -32768, -32767, -2147483648, -2147483647)
MAX_VALID_MAGNITUDE = 1e30
BLOCK_PX = 256


@dataclass(frozen=True)
class StoredValues:
    """Values in the file's data type, with the metadata that decodes them."""

    values: np.ndarray[Any, Any]
    nodata: tuple[float | None, ...] = ()
    """The declared fill values."""
    masked: Any = np.False_
    """Where a mask band or a CF valid range excludes a value; a scalar False without either."""
    scale: float = 1.0
    offset: float = 0.0
    is_cf: bool = False

    def take(self, indices: IntArray) -> StoredValues:
        """Return the values at `indices` of the flattened array."""
        masked = self.masked.ravel()[indices] if np.ndim(self.masked) else self.masked
        return replace(self, values=self.values.ravel()[indices], masked=masked)

    def find_missing(self) -> Any:
        """Return the mask of declared and undeclared fills and of masked values, or False."""
        is_packed = self.values.dtype.kind in "iu" and (self.scale, self.offset) != (1, 0)
        declared = [fill for fill in self.nodata if fill is not None]
        if self.is_cf and is_packed and declared:
            # CF packing spans the full integer range, so -9999 is an ordinary value.
            missing = np.isin(self.values, declared)
        else:
            missing = find_fill_values(self.values, self.nodata)
        return missing | self.masked if np.ndim(self.masked) else missing


@dataclass(frozen=True)
class Band:
    """One band of a raster file. `fill` is a missing value that the file does not declare."""

    path: UPath
    index: int = 1
    fill: float | None = None
    subdataset: str | None = None

    def open(self) -> DatasetReader:
        """Open the dataset that contains the band."""
        return open_raster(self.path, self.subdataset)

    def open_values(self) -> DatasetReader:
        """Open the dataset without a GeoTIFF's embedded CRS, which halves the time to open it."""
        is_tiff = self.path.suffix.lower() in (".tif", ".tiff")
        options = {"GEOREF_SOURCES": "PAM"} if is_tiff else {}
        return open_raster(self.path, self.subdataset, **options)

    def read(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int] | None = None
    ) -> FloatArray:
        """Return the scaled values in `window`, NaN where missing, decimated to `shape` if set."""
        stored = self.read_stored(dataset, window, shape)
        missing = stored.find_missing()
        with np.errstate(over="ignore"):
            values = stored.values.astype(np.float32, copy=False)
        if np.ndim(missing):
            values[missing] = np.nan
        scale, offset = stored.scale, stored.offset
        return values if (scale, offset) == (1, 0) else values * scale + offset

    def read_stored(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int] | None = None
    ) -> StoredValues:
        """Return the values in `window` without casting, masking or scaling them."""
        masked = np.False_
        with _translate_read_errors(self.path):
            values = dataset.read(self.index, window=window, out_shape=shape)
            if MaskFlags.per_dataset in dataset.mask_flag_enums[self.index - 1]:
                masked = dataset.read_masks(self.index, window=window, out_shape=shape) == 0
        scale, offset = dataset.scales[self.index - 1], dataset.offsets[self.index - 1]
        is_cf = dataset.driver == "netCDF"
        if is_cf:
            limits = _parse_valid_limits(dataset.tags(self.index))
            masked = masked | cf.find_out_of_range(values, limits, scale, offset)
        nodata = (dataset.nodatavals[self.index - 1], self.fill)
        return StoredValues(values, nodata, masked, scale, offset, is_cf)


def _parse_valid_limits(tags: dict[str, str]) -> dict[str, Any]:
    """Return the CF range attributes in a band's `tags`. Integral limits become int64."""
    attributes: dict[str, Any] = {key: tags[key] for key in tags.keys() & {"_Unsigned"}}
    for key in tags.keys() & {"valid_range", "valid_min", "valid_max"}:
        with suppress(ValueError):
            limits = np.array(tags[key].strip("{}").split(","), float)
            is_integral = (np.abs(limits) < 2**63).all() and (limits % 1 == 0).all()
            attributes[key] = limits.astype(np.int64) if is_integral else limits
    return attributes


def open_raster(path: UPath, subdataset: str | None = None, **options: str) -> DatasetReader:
    """Open a local or remote raster for reading, with GDAL open `options`."""
    if path.suffix.lower() in (".nc", ".nc4"):
        # GDAL would replace values outside the range with 0 where no nodata value is declared.
        options["HONOUR_VALID_RANGE"] = "NO"
    with _translate_read_errors(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(
            subdataset or path.path, opener=None if is_local(path) else path.fs, **options
        )


def get_dataset_grid(dataset: DatasetReader, path: UPath) -> Grid:
    """Return the grid of `dataset`, which was opened from `path` and must have a CRS."""
    if not dataset.crs or not (dataset.crs.is_geographic or dataset.crs.is_projected):
        raise InputError(
            f"{path.name}: the raster has no coordinate system. Assign the one that "
            "it is in, for example with `rio edit-info --crs EPSG:32632 FILE`."
        )
    grid = Grid(dataset.crs.to_wkt(), tuple(dataset.transform)[:6], dataset.height, dataset.width)
    if dataset.driver == "netCDF" and dataset.crs.is_projected:
        return _convert_kilometres(grid, dataset, path)
    return grid


def _convert_kilometres(grid: Grid, dataset: DatasetReader, path: UPath) -> Grid:
    """Return the grid of a NetCDF variable, with kilometres converted to the unit of its CRS.

    GDAL converts the axes only for the spelling `km` in a file without WKT, and then removes
    their `units`. It never converts the false origin.
    """
    variables: dict[str, dict[str, str]] = {}
    for key, value in dataset.tags().items():
        variable, _, attribute = key.rpartition("#")
        variables.setdefault(variable, {})[attribute] = value
    x_units = (
        attributes.get("units")
        for name, attributes in variables.items()
        if name.lower() in ("x", "easting")
        or attributes.get("axis") == "X"
        or attributes.get("standard_name") == "projection_x_coordinate"
    )
    units = next(x_units, None)
    factor = cf.get_axis_factor(units, CRS(grid.crs))
    grid = replace(grid, geotransform=tuple(factor * term for term in grid.geotransform))
    if cf.may_have_false_origin_in_km(variables.get(dataset.tags(1).get("grid_mapping"), {})):
        subdataset = dataset.name if dataset.name.lower().startswith("netcdf:") else None
        with open_raster(path, subdataset, PRESERVE_AXIS_UNIT_IN_CRS="YES") as unconverted:
            units = units or unconverted.crs.linear_units
        if cf.is_kilometres(units):
            parameters = dataset.crs.to_dict()
            parameters |= {key: 1000 * parameters.get(key, 0) for key in ("x_0", "y_0")}
            return replace(grid, crs=rasterio.CRS.from_dict(parameters).to_wkt())
    return grid


def read_grid(path: UPath) -> Grid:
    """Return the grid of the raster at `path`."""
    with open_raster(path) as dataset:
        return get_dataset_grid(dataset, path)


@contextmanager
def create_raster(
    path: Path, grid: Grid, dtype: str = "float32", **options: Any
) -> Iterator[DatasetWriter]:
    """Create a tiled GeoTIFF with fast compression. Unwritten blocks read as missing."""
    profile = {
        "driver": "GTiff",
        "count": 1,
        "nodata": np.nan if dtype == "float32" else None,
        "tiled": True,
        "blockxsize": BLOCK_PX,
        "blockysize": BLOCK_PX,
        "interleave": "band",
        "compress": "zstd",
        "zstd_level": 1,
        "sparse_ok": True,
        "bigtiff": "if_safer",
    }
    georeference = {
        "crs": grid.crs,
        "transform": grid.affine,
        "height": grid.height,
        "width": grid.width,
    }
    write_errors: list[OSError] = []

    class ErrorCapturingFile(io.FileIO):
        """A file that records write errors, which GDAL ignores on closing a dataset.

        The unwritten blocks would otherwise read as missing.
        """

        def write(self, data: Any) -> int:
            try:
                remaining = memoryview(data)
                while remaining:
                    remaining = remaining[super().write(remaining) :]
            except OSError as error:
                write_errors.append(OSError(error.errno, error.strerror, str(path)))
            return len(data)

    try:
        options = profile | georeference | options
        with rasterio.open(path, "w", dtype=dtype, opener=ErrorCapturingFile, **options) as raster:
            yield raster
    finally:
        if write_errors:
            raise write_errors[0]


def find_fill_values(stored: np.ndarray[Any, Any], declared: tuple[float | None, ...]) -> Any:
    """Return the mask of fill values, or a scalar False if none is in the range of `stored`."""
    minimum, maximum = (float(ufunc.reduce(stored, axis=None)) for ufunc in (np.fmin, np.fmax))
    has_extreme_values = max(-minimum, maximum) > MAX_VALID_MAGNITUDE
    missing = np.abs(stored) > MAX_VALID_MAGNITUDE if has_extreme_values else np.False_
    fills: set[float | None] = {*COMMON_FILL_VALUES, *declared}
    if stored.dtype.kind == "u" and stored.dtype.itemsize > 1:
        fills.add(np.iinfo(stored.dtype).max)
    tolerance = 1e-6 * max(abs(minimum), abs(maximum))  # a declared fill may not be a float32
    with np.errstate(over="ignore"):
        for fill in fills:
            if fill is not None and minimum - tolerance <= fill <= maximum + tolerance:
                missing = missing | (stored == fill)
    return missing


@contextmanager
def _translate_read_errors(path: UPath) -> Iterator[None]:
    """Convert rasterio's I/O errors to an `InputError` that names `path`."""
    try:
        yield
    except RasterioIOError as error:
        raise InputError(
            f"{path}: the file cannot be read as a raster; it may be truncated or in another "
            f"format ({error.__cause__ or error})"
        ) from None

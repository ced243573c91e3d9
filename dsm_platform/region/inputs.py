"""The sections of a region file that describe the user's samples and rasters."""

from pathlib import PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dsm_platform import limits
from dsm_platform.region.section import (
    Names,
    NonNegative,
    Positive,
    Section,
    allow_shorthand,
    coerce_to_list,
)

CM_PER_UNIT = {"cm": 1.0, "m": 100.0, "mm": 0.1, "in": 2.54}


class SurveyColumn(Section):
    """The column of one survey that corresponds to a column named in the region file."""

    column: str
    """The name of the column in this survey."""
    factor: Positive = 1
    """The factor that converts this survey's unit to the region's unit."""


class Points(Section):
    """One survey: a table of soil samples."""

    path: str
    """The path of a delimited text, Excel, Parquet, GeoPackage, Shapefile or GeoJSON file."""
    name: str | None = None
    """The name that distinguishes this survey when several are merged. Default: the file's stem."""
    sheet: str | None = None
    """The worksheet to read. Default: the one that has the required columns."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""
    x: str | None = None
    """The column of eastings or longitudes. It is optional if the file has geometry."""
    y: str | None = None
    """The column of northings or latitudes. It is optional if the file has geometry."""
    crs: str | None = None
    """The coordinate system, such as EPSG:4326. It is optional if the file declares one."""
    id: str | None = None
    """The column that identifies each profile. Rows with the same ID always have the same role."""
    top: float | str | None = None
    """The column of each horizon's upper depth, or one upper depth for all rows."""
    bottom: float | str | None = None
    """The column of each horizon's lower depth, or one lower depth for all rows."""
    depth_unit: Literal["cm", "m", "mm", "in"] = "cm"
    """The unit of `top` and `bottom`."""
    date: str | None = None
    """The column of sampling dates or years."""
    date_format: str | None = None
    """The format of the dates, such as '%d/%m/%Y'. It is required only if they are ambiguous."""
    where: str | dict[str, Names] | None = None
    """The rows to use: an SQL condition, or a mapping from columns to the values to keep."""
    columns: dict[str, Annotated[SurveyColumn, allow_shorthand(SurveyColumn, "column")] | None] = {}
    """A mapping from the column names in the region file to this survey's columns. Use null for a
    column that this survey did not measure."""

    @property
    def label(self) -> str:
        """The survey's `name`, or else the stem of its file."""
        return self.name or PureWindowsPath(self.path).stem

    @model_validator(mode="after")
    def _validate_key_pairs(self) -> Self:
        values = dict(self)
        for first, second in (("x", "y"), ("top", "bottom")):
            if (values[first] is None) != (values[second] is None):
                raise ValueError(f"set both {first} and {second}, or neither")
        return self


def _validate_windows(windows: tuple[int, ...]) -> tuple[int, ...]:
    """Return the sorted unique `windows`, or raise `ValueError` if one is even or out of range."""
    for window in windows:
        if window % 2 == 0 or not 1 <= window <= limits.MAX_WINDOW_PX:
            raise ValueError(f"{window} is not an odd width from 1 to {limits.MAX_WINDOW_PX} cells")
    return tuple(sorted(set(windows)))


Windows = Annotated[
    tuple[int, ...],
    BeforeValidator(coerce_to_list, json_schema_input_type=list[int] | int),
    AfterValidator(_validate_windows),
]


class Terrain(Section):
    """The terrain layers to derive from a DEM."""

    dem: str
    """The name of the layer that holds the elevations, in metres."""
    layers: Names = ()
    """The terrain layers to derive. Default: all."""
    position_windows: Windows = (3, 33)
    """The window widths for topographic position, in DEM cells, in addition to 11."""
    channel_cells: Annotated[int, Field(ge=2)] = 200
    """The upstream area at which a channel begins, in DEM cells."""


class PolygonLayer(Section):
    """A covariate layer that is rasterised from polygons."""

    path: str
    """The path of a GeoPackage, Shapefile or GeoJSON file."""
    column: str
    """The attribute to rasterise. A text attribute makes a categorical layer."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""
    elsewhere: float | str | None = None
    """The value outside all polygons. Default: missing, so those cells are not mapped."""


class Pruning(Section):
    """The thresholds for excluding collinear layers."""

    max_vif: Annotated[float, Field(gt=1)] | None = None
    """The maximum variance inflation factor. Continuous layers are dropped, the highest first,
    until none exceeds it."""
    max_correlation: Annotated[NonNegative, Field(lt=1)] | None = None
    """The maximum absolute correlation. One layer of each pair that exceeds it is dropped."""


class Covariates(Section):
    """The static raster layers that the models use as predictors."""

    paths: Names = ()
    """Raster paths or glob patterns. A layer is named by its file's stem or band description."""
    exclude: Names = ()
    """The layers to exclude."""
    categorical: Names = ()
    """The layers whose values are class codes."""
    legends: Names = ()
    """The paths of tables of codes and labels. Each file is named after its layer, and makes that
    layer categorical."""
    percent: Names = ()
    """The layers to clamp to 0-100, in addition to those that are recognised as percentages."""
    grid: str | None = None
    """The layer that defines the map's grid. Default: the layer with the finest resolution."""
    windows: Annotated[Windows, Field(min_length=1)] = (3, 9)
    """The widths, in cells, of the neighbourhoods that models may read."""
    nodata: dict[str, float] = {}
    """A mapping from layers to a nodata value that their files do not declare."""
    polygons: dict[str, PolygonLayer] = {}
    """The layers to rasterise from polygons, by name."""
    terrain: Annotated[Terrain, allow_shorthand(Terrain, "dem")] | None = None
    """The DEM to derive terrain layers from."""
    indices: dict[str, tuple[str, str]] = {}
    """Normalised differences to compute: `ndvi: [nir, red]` is (nir − red) / (nir + red)."""
    prune: Pruning = Pruning()
    """The thresholds for excluding collinear layers from the models."""

    @property
    def mean_windows(self) -> tuple[int, ...]:
        """The widths, in cells, of the neighbourhood means.

        Means are cheap to store, so these include three and seven times the largest patch width.
        """
        if not self.paths:
            return ()
        wider = (min(factor * max(self.windows), limits.MAX_WINDOW_PX) for factor in (3, 7))
        return tuple(sorted({*self.windows, *wider} - {1}))

    @property
    def position_windows(self) -> tuple[int, ...]:
        """The `mean_windows` that are at most three times the largest patch width."""
        return tuple(window for window in self.mean_windows if window <= 3 * max(self.windows))

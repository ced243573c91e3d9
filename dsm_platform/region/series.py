"""The sections of a region file for covariate time series, mapped dates and change analysis."""

import re
from calendar import monthrange
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from dsm_platform.region.section import Names, Section, allow_shorthand, coerce_to_list

BitIndices = Annotated[
    tuple[Annotated[int, Field(ge=0, le=31)], ...],
    BeforeValidator(coerce_to_list, json_schema_input_type=list[int] | int),
]


class QualityMask(Section):
    """The rule that masks observations by their quality flags. Set either `bits` or `keep`."""

    band: str
    """The band or column that holds the quality flags."""
    bits: BitIndices = ()
    """An observation is dropped if any of these bits is set. The least significant bit is 0."""
    keep: tuple[int, ...] = ()
    """An observation is kept only if its flag has one of these values."""

    @model_validator(mode="after")
    def _validate_single_rule(self) -> Self:
        if bool(self.bits) == bool(self.keep):
            raise ValueError("set exactly one of bits and keep")
        return self


class Sensor(Section):
    """The settings that convert a sensor's stored values to observations."""

    variables: dict[str, str] = {}
    """A mapping from each variable to its band or column, or a list of bands or columns that keep
    their names. Default: all."""
    quality: QualityMask | None = None
    """The rule that masks observations, such as cloudy ones, by their quality flags."""
    valid: tuple[float, float] | None = None
    """The minimum and maximum stored value that is a valid observation."""
    gain: float | dict[str, float] | None = None
    """The factor that multiplies the stored values, for all variables or for each one.
    Default: the file's scale."""
    offset: float | dict[str, float] | None = None
    """The value that is added after `gain` is applied. Default: the file's offset."""
    smooth: bool = True
    """Whether to smooth the series. If false, each step is a mean, as suits monthly climate."""
    covers_days: Annotated[int, Field(ge=1, le=366)] = 1
    """The length, in days, of a composite that is dated by its first day. The composite counts as
    observed on its last day."""

    @field_validator("variables", mode="before", json_schema_input_type=dict[str, str] | list[str])
    @classmethod
    def _coerce_variables(cls, variables: Any) -> Any:
        if isinstance(variables, dict):
            return variables
        return {str(name): name for name in coerce_to_list(variables)}

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.valid and not self.valid[0] < self.valid[1]:
            raise ValueError(f"valid must be [minimum, maximum], not {list(self.valid)}")
        return self


class DatedRasters(Sensor):
    """The dated rasters of one sensor or product."""

    paths: Annotated[Names, Field(min_length=1)]
    """Raster paths or glob patterns. Dates come from the file names, the band descriptions, or a
    NetCDF or Zarr time axis."""


class SeriesTable(Sensor):
    """A table of time series at the sample locations."""

    path: str
    """The path of a table with the `points.id` column, dates, and one column for each variable."""
    date: str = "date"
    """The column of dates."""
    date_format: str | None = None
    """The format of the dates, such as '%d/%m/%Y'. It is required only if they are ambiguous."""


class Series(Section):
    """The covariate time series. Set either `rasters` or `table`."""

    rasters: Annotated[
        tuple[Annotated[DatedRasters, allow_shorthand(DatedRasters, "paths")], ...],
        BeforeValidator(
            coerce_to_list, json_schema_input_type=list[DatedRasters | str] | DatedRasters | str
        ),
    ] = ()
    """One entry for each sensor or product. Entries that share a variable are pooled."""
    table: Annotated[SeriesTable, allow_shorthand(SeriesTable, "path")] | None = None
    """Series at the sample locations, instead of rasters. The run then yields scores but no map."""
    months: Annotated[int, Field(ge=6, le=240)] = 36
    """The number of time steps before its date that a prediction reads."""
    step: Literal["month", "30 days"] = "month"
    """The length of a time step: a calendar month, or 30 days."""
    span_days: Annotated[int, Field(ge=31, le=730)] = 183
    """The length, in days, of the smoother's trailing window."""
    max_gaps: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The maximum fraction of a variable's steps that have no observation within `span_days`."""

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if bool(self.rasters) == bool(self.table):
            raise ValueError("set exactly one of rasters and table")
        return self


def parse_period(text: str) -> tuple[date, date]:
    """Return the first and last day of the period in `text`: YYYY, YYYY-MM or YYYY-MM-DD."""
    match = re.fullmatch(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?", text.strip())
    if not match:
        raise ValueError(f"'{text}' is not a date. Write 2020, 2020-06 or 2020-06-15")
    year, month, day = (int(part) if part else None for part in match.groups())
    assert year is not None
    first_month, last_month = (1, 12) if month is None else (month, month)
    first_day = date(year, first_month, day or 1)
    last_day = date(year, last_month, day or monthrange(year, last_month)[1])
    return first_day, last_day


def _coerce_date_range(value: Any) -> Any:
    """Return `[start, end]` as strings, with None for "latest". A single date is used for both."""
    bounds = [None if bound in (None, "latest") else str(bound) for bound in coerce_to_list(value)]
    return bounds * 2 if len(bounds) == 1 else bounds


def _validate_date_order(bounds: tuple[str, str | None]) -> tuple[str, str | None]:
    start, end = bounds
    if parse_period(start)[0] > parse_period(end or "9999")[1]:
        raise ValueError(f"{start} is after {end}. Specify the first date, and then the last")
    return bounds


DateRange = Annotated[
    tuple[str, str | None],
    BeforeValidator(_coerce_date_range, json_schema_input_type=list[int | str | None] | int | str),
    AfterValidator(_validate_date_order),
]
BinEdges = Annotated[
    tuple[float, ...],
    BeforeValidator(coerce_to_list, json_schema_input_type=list[float] | float),
    AfterValidator(lambda edges: tuple(sorted(set(edges)))),
]


class LandUse(Section):
    """The source of each polygon's land use at one date."""

    column: str | None = None
    """The attribute that holds the land use, in `path` or else in `change.polygons`."""
    path: str | None = None
    """The path of a raster of codes, or of other polygons. Each polygon of `change.polygons` is
    assigned the land use that covers most of it."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if not (self.column or self.path):
            raise ValueError("set column, path or both")
        return self


class Change(Section):
    """The settings for the analysis of model-inferred change."""

    polygons: str | None = None
    """The path of the fields or other units in which change is analysed."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""
    years: tuple[int, int] | None = None
    """The two years to compare. Default: the first and last complete years that are mapped."""
    before: Annotated[LandUse, allow_shorthand(LandUse, "column")] | None = None
    """The earlier land use."""
    after: Annotated[LandUse, allow_shorthand(LandUse, "column")] | None = None
    """The later land use."""
    climate: dict[str, BinEdges] = {}
    """A mapping from variables, layers or attributes to the edges of their climate bins."""
    regimes: dict[str, BinEdges] = {}
    """A mapping like `climate`, with fewer bins. Default: the first entry of `climate`."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if bool(self.before) != bool(self.after):
            raise ValueError("set both before and after, or neither")
        if self.years and not self.years[0] < self.years[1]:
            raise ValueError(f"years must be [earlier, later], not {list(self.years)}")
        if not self.polygons and (self.before or self.climate or self.regimes):
            raise ValueError("before, after, climate and regimes require `polygons`")
        return self

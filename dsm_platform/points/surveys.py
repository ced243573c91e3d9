"""A survey file, with its column names and units mapped to those of the region."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from pyproj import CRS
from pyproj.exceptions import CRSError
from upath import UPath

from dsm_platform.arrays import FloatArray
from dsm_platform.errors import ErrorCollector, InputError
from dsm_platform.points.conditions import evaluate_condition, normalize_text
from dsm_platform.points.dates import parse_dates
from dsm_platform.points.numbers import FILL_VALUES, parse_numbers
from dsm_platform.points.tables import Table, read_table
from dsm_platform.region.inputs import CM_PER_UNIT, Points, SurveyColumn
from dsm_platform.region.loading import normalize_name


@dataclass(frozen=True)
class Survey:
    """One file of samples and its `points` settings."""

    path: UPath
    settings: Points

    @cached_property
    def table(self) -> Table:
        """The file's contents, read on first access."""
        return read_table(self.path, self._key_columns, self.settings.sheet or self.settings.layer)

    @property
    def _key_columns(self) -> list[str]:
        """The coordinate, id, depth and date columns that the settings name."""
        values = (dict(self.settings)[key] for key in ("x", "y", "id", "top", "bottom", "date"))
        return [value for value in values if isinstance(value, str)]

    def require_columns(self, names: Iterable[str] = ()) -> None:
        """Raise one InputError that lists every missing column, of the settings or of `names`."""
        table = self.table
        mapped_columns = [source.column for source in map(self._resolve_column, names) if source]
        errors = ErrorCollector()
        for column in (*self._key_columns, *mapped_columns):
            with errors.collect_errors():
                table.get_text(column)
        errors.raise_if_errors()

    def get_text(self, name: str | None, not_missing: Collection[str] = ()) -> pl.Series:
        """Return the column that the region calls `name`, or nulls if it was not measured.

        The lower-case tokens in `not_missing` are kept instead of being read as missing values.
        """
        source = self._resolve_column(name)
        if not source:
            return self._make_nulls(pl.String)
        return self.table.get_text(source.column, not_missing)

    def get_numbers(self, name: str | None, allow_censored: bool = False) -> pl.Series:
        """Return the column `name` in the region's units, with null for fill values.

        With `allow_censored`, `<0.1` is read as 0.1.
        """
        source = self._resolve_column(name)
        if not source:
            return self._make_nulls(pl.Float64)
        numbers = parse_numbers(self.table, source.column, allow_censored)
        return numbers.set(numbers.is_in(FILL_VALUES).fill_null(False), None) * source.factor

    def get_depths_cm(self, column_or_depth: float | str | None) -> pl.Series:
        """Return each row's depth in cm, from a column or from one depth for all rows."""
        cm_per_unit = CM_PER_UNIT[self.settings.depth_unit]
        if isinstance(column_or_depth, float):
            return self._make_nulls(pl.Float64).fill_null(column_or_depth * cm_per_unit)
        return (self.get_numbers(column_or_depth) * cm_per_unit).round(2)

    def get_dates(self) -> pl.Series:
        """Return each row's sampling date, or nulls if `points.date` is not set."""
        if not self.settings.date:
            return self._make_nulls(pl.Date)
        return parse_dates(self.table, self.settings.date, self.settings.date_format)

    def get_coordinates(self) -> tuple[FloatArray, FloatArray, str]:
        """Return x and y, with NaN where missing, and their CRS."""
        table = self.table
        settings = self.settings
        crs = settings.crs
        if crs:
            validate_crs(crs)
        if settings.x and settings.y:
            x = parse_numbers(table, settings.x).to_numpy()
            y = parse_numbers(table, settings.y).to_numpy()
        elif table.geometry is None:
            raise InputError(f"{table.name} has no point geometry. Set points.x, y and crs.")
        else:
            if crs and table.crs and not CRS(crs).equals(table.crs, ignore_axis_order=True):
                raise InputError(
                    f"{table.name} declares {CRS(table.crs).name}, but points.crs is {crs}. "
                    "Remove points.crs, or correct the file."
                )
            x, y = table.geometry
            crs = table.crs or crs
        if not crs:
            raise InputError(f"{table.name}: set points.crs. Degrees from a GPS are EPSG:4326.")
        return np.array(x), np.array(y), crs

    def evaluate_filter(self) -> pl.Series:
        """Return whether each row meets `points.where`, ignoring letter case."""
        where = self.settings.where
        mask = self._make_nulls(pl.Boolean).fill_null(True)
        if isinstance(where, str):
            mask = evaluate_condition(where, self.table, self.settings)
        elif isinstance(where, dict):
            for column, values in where.items():
                accepted = pl.Series([normalize_name(value) for value in values], dtype=pl.String)
                text = self.table.get_text(column, accepted.to_list())
                entries = _normalize_decimals(normalize_text(text))
                mask &= entries.is_in(_normalize_decimals(accepted).to_list()).fill_null(False)
        if not mask.any():
            raise InputError(f"{self.table.name}: no row meets points.where: {where}.")
        return mask

    def _resolve_column(self, name: str | None) -> SurveyColumn | None:
        """Return the file's column and unit factor for `name`, or None if it was not measured."""
        if not name:
            return None
        columns = {normalize_name(key): column for key, column in self.settings.columns.items()}
        return columns.get(normalize_name(name), SurveyColumn(column=name))

    def _make_nulls(self, dtype: type[pl.DataType]) -> pl.Series:
        return pl.repeat(None, len(self.table.row_numbers), dtype=dtype, eager=True)


def _normalize_decimals(text: pl.Series) -> pl.Series:
    """Return `text` with 5,5 as 5.5, and with 5.0 and 5,00 as 5."""
    return text.str.replace(r"^(-?\d+),(\d\d?)$", "$1.$2").str.replace(r"^(-?\d+)\.00?$", "$1")


def validate_crs(crs: str) -> None:
    """Raise InputError if pyproj does not recognise `crs`."""
    try:
        CRS.from_user_input(crs)
    except CRSError:
        raise InputError(
            f"points.crs: '{crs}' is not a known coordinate system. Longitude and latitude from a "
            "GPS are EPSG:4326."
        ) from None

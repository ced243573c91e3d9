"""Time series at the sample points, from a table such as an Earth Engine export."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from upath import UPath

from dsm_platform import limits
from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.rasters import StoredValues
from dsm_platform.errors import InputError
from dsm_platform.points.conditions import normalize_text
from dsm_platform.points.dates import parse_dates
from dsm_platform.points.numbers import FILL_VALUES, parse_numbers
from dsm_platform.points.tables import Table, read_table
from dsm_platform.region.loading import normalize_name
from dsm_platform.region.series import SeriesTable
from dsm_platform.series.sensors import Conversion
from dsm_platform.series.smoothing import Smoother

IGNORED_COLUMNS = ("", "system:index", "system:time_start", ".geo", "time", "longitude", "latitude")


def normalize_ids(ids: pl.Series) -> pl.Series:
    """Return `ids` in a form for matching. Earth Engine and spreadsheets write 007 as 7 or 7.0."""
    return normalize_text(ids).str.replace(r"^0*(\d+)([.,]0+)?$", "$1")


@dataclass(frozen=True)
class PointSeries:
    """The daily observations of each sample id."""

    variables: tuple[str, ...]
    observations_by_id: dict[str, tuple[IntArray, FloatArray]]
    """The ascending days and the (days, variables) values, by normalised id."""
    smooth: bool

    @classmethod
    def from_file(
        cls,
        path: UPath,
        settings: SeriesTable,
        id_columns: Sequence[str],
        survey_columns: Collection[str],
        target_columns: Collection[str],
    ) -> Self:
        """Read the table at `path`, keyed by the first of `id_columns` that it has.

        An export may repeat `survey_columns`. They describe the soil, so they are not detected as
        variables. Raises InputError if a variable is one of `target_columns`.
        """
        table = read_table(path, [*id_columns, settings.date])
        header = set(map(normalize_name, table.header))
        id_column = next(
            (name for name in id_columns if normalize_name(name) in header), id_columns[0]
        )
        ids = table.get_text(id_column)
        dates = parse_dates(table, settings.date, settings.date_format)
        excluded = [*IGNORED_COLUMNS, *survey_columns, settings.date]
        flags = None
        if settings.quality:
            flags = _read_stored_values(table, settings.quality.band)
            excluded.append(settings.quality.band)
        columns = dict(sorted((settings.variables or _detect_variables(table, excluded)).items()))
        leaked = set(map(normalize_name, columns.values())) & set(
            map(normalize_name, target_columns)
        )
        if leaked:
            raise InputError(f"series.table: {min(leaked)} is a target, and cannot be a variable.")
        limits.validate_variable_count(len(columns))
        observations = []
        for variable, column in columns.items():
            conversion = Conversion.from_sensor(settings, variable, columns)
            accepted = conversion.find_accepted(flags, table.name) if flags else None
            stored = _read_stored_values(table, column)
            observations.append(conversion.convert_values(stored, accepted))
        daily_means = (
            pl.DataFrame(observations, nan_to_null=True)
            .with_columns(
                id=normalize_ids(ids), day=dates.cast(pl.Int64) + settings.covers_days - 1
            )
            .drop_nulls(["id", "day"])
            .group_by("id", "day")
            .mean()
            .sort("id", "day")
        )
        observations_by_id = {
            sample_id: (rows["day"].to_numpy(), rows.drop("id", "day").to_numpy())
            for (sample_id,), rows in daily_means.partition_by("id", as_dict=True).items()
        }
        return cls(tuple(columns), observations_by_id, settings.smooth)

    def resample_to_steps(
        self, smoother: Smoother, ids: Iterable[str | None], steps: IntArray
    ) -> FloatArray:
        """Return (steps, variables, n) values for n `ids` at their (steps, n) `steps`.

        An id that the table does not have gets NaN.
        """
        result = np.full((len(steps), len(self.variables), steps.shape[1]), np.nan, np.float32)
        for index, sample_id in enumerate(ids):
            if sample_id in self.observations_by_id:
                days, values = self.observations_by_id[sample_id]
                result[..., index] = smoother.resample_to_steps(
                    days, values, steps[:, index], self.smooth
                )
        return result


def _detect_variables(table: Table, excluded: Iterable[str]) -> dict[str, str]:
    """Return the mostly numeric columns that are not `excluded`, each mapped to its name."""
    excluded_names = set(map(normalize_name, excluded))
    names = [name.strip() for name in table.header if normalize_name(name) not in excluded_names]
    variables = {
        name: name
        for name in names
        if 2 * parse_numbers(table, name).count() > table.get_text(name).count()
    }
    if not variables:
        raise InputError(f"{table.name}: it has no numeric column besides those of the points.")
    return variables


def _read_stored_values(table: Table, column: str) -> StoredValues:
    numbers = parse_numbers(table, column)
    is_invalid = numbers.is_null() & table.get_text(column).is_not_null()
    if is_invalid.any():
        problem = "is not a number. Leave the cell empty if the value is missing."
        raise table.make_error(is_invalid, column, problem)
    return StoredValues(numbers.to_numpy(), FILL_VALUES)

"""Guesses a survey's coordinate, id, depth and date columns from their names and values."""

import re
from contextlib import suppress
from itertools import permutations, product

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.geodesy import LONLAT
from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import InputError
from dsm_platform.points.dates import parse_dates
from dsm_platform.points.locations import format_crs
from dsm_platform.points.numbers import parse_numbers
from dsm_platform.points.tables import Table

# Matched against a column name in lower case, with underscores between its words.
NAME_PATTERNS = {
    "x": r"(^|_)x($|_|coord|utm)|(coord|utm)x$|^(gps_?|th_)?(lon|lng)|east|rechts",
    "y": r"(^|_)y($|_|coord|utm)|(coord|utm)y$|^(gps_?|th_)?lat|north|hoch",
    "id": r"id$|^id|profil|pedon|site|point|station|core|plot|sample",
    "top": r"(^|_)(top|upper|from|oben)|top$|^uhd|^hzdept|depth_?min|min_?depth",
    "bottom": r"(^|_)(bot|lower|to$|to_|unten)|bottom$|^lhd|^hzdepb|depth_?max|max_?depth",
    "date": r"date|datum|year|sampled",
}
MAX_SAMPLED_ROWS = 5000
MAX_COORDINATE_CANDIDATES = 30


class ColumnGuesser:
    """Heuristics that assign roles to the columns of `table`, other than `targets`."""

    def __init__(self, table: Table, targets: list[str]) -> None:
        self.table = table
        self.names = [name.strip() for name in table.header if name.strip() not in ("", *targets)]
        self.numeric_columns: dict[str, FloatArray] = {}
        for name in self.names:
            with suppress(InputError):
                numbers = parse_numbers(table, name)
                if 2 * numbers.count() > table.get_text(name).count():
                    self.numeric_columns[name] = numbers.to_numpy()

    def guess_coordinates(self, grid: Grid, crs: str | None) -> tuple[dict[str, str], int]:
        """Return the settings `x`, `y` and `crs`, and the number of rows that they put on `grid`.

        If `crs` is None, the grid's CRS and longitude/latitude are tried.
        """
        crs_candidates = [crs] if crs else [format_crs(grid.crs), LONLAT]
        sample_stride = len(self.table.row_numbers) // MAX_SAMPLED_ROWS + 1

        def count_on_grid(candidate: tuple[str, str, str], stride: int = sample_stride) -> int:
            x_column, y_column, candidate_crs = candidate
            x = self.numeric_columns[x_column][::stride]
            y = self.numeric_columns[y_column][::stride]
            return int(grid.contains(*grid.get_positions(x, y, candidate_crs)).sum())

        named_pairs = self._match_numeric_pairs("x", "y")
        # A pair with coordinate names needs one row on the grid. Any other pair needs half.
        if named_pairs:
            pair_groups = [named_pairs, [(y, x) for x, y in named_pairs]]
            min_count = 1.0
        else:
            names = list(self.numeric_columns)[:MAX_COORDINATE_CANDIDATES]
            pair_groups = [list(permutations(names, 2))]
            min_count = len(self.table.row_numbers) / sample_stride / 2
        for pairs in pair_groups:
            candidates = [(x, y, system) for x, y in pairs for system in crs_candidates]
            best = max(candidates, key=count_on_grid, default=None)
            if best and count_on_grid(best) >= min_count:
                settings = dict(zip(("x", "y", "crs"), best, strict=True))
                return settings, count_on_grid(best, stride=1)
        if not named_pairs:
            raise InputError(
                f"{self.table.name}: no two columns look like coordinates on the rasters. Name "
                "them x and y, or specify their CRS with --crs."
            )
        x_column, y_column = named_pairs[0]
        return {"x": x_column, "y": y_column, "crs": crs_candidates[0]}, 0

    def guess_profile_id(self, x: FloatArray, y: FloatArray) -> str | None:
        """Return a column whose values map almost one-to-one to the locations `x`, `y`."""
        locations = pl.DataFrame({"x": x, "y": y}, nan_to_null=True)
        location_count = len(locations.drop_nulls().unique())
        id_counts = {}
        for name in self._match_columns("id"):
            with suppress(InputError):
                rows = locations.with_columns(id=self.table.get_text(name)).drop_nulls().unique()
                id_count = rows["id"].n_unique()
                if id_count >= 0.9 * max(len(rows), location_count):
                    id_counts[name] = id_count
        # A horizon id also qualifies, but has more distinct values than the profile id.
        return min(id_counts, key=id_counts.__getitem__, default=None)

    def guess_depths(self, x: FloatArray, y: FloatArray) -> dict[str, str]:
        """Return `top`, `bottom` and any `depth_unit`, if locations have rows at several depths."""
        for top_column, bottom_column in self._match_numeric_pairs("top", "bottom"):
            tops = self.numeric_columns[top_column]
            bottoms = self.numeric_columns[bottom_column]
            rows = pl.DataFrame({"x": x, "y": y, "top": tops}, nan_to_null=True).drop_nulls("top")
            has_horizons = len(rows.unique()) > 1.1 * len(rows.unique(["x", "y"]))
            if has_horizons and (bottoms > tops).sum() > 0.8 * len(rows):
                settings = {"top": top_column, "bottom": bottom_column}
                if np.nanmax(bottoms) <= 5:
                    settings["depth_unit"] = "m"
                return settings
        return {}

    def guess_date(self) -> str | None:
        """Return the first column that is named like a date and parses as dates."""
        for name in self._match_columns("date"):
            with suppress(InputError):
                if parse_dates(self.table, name).count():
                    return name
        return None

    def _match_columns(self, role: str, numeric_only: bool = False) -> list[str]:
        """Return the columns whose names match `NAME_PATTERNS[role]`."""
        return [
            name
            for name in (self.numeric_columns if numeric_only else self.names)
            if re.search(NAME_PATTERNS[role], re.sub(r"[\W_]+", "_", name.lower()))
        ]

    def _match_numeric_pairs(self, first_role: str, second_role: str) -> list[tuple[str, str]]:
        """Return every pair of numeric columns whose names match the two roles."""
        first_columns = self._match_columns(first_role, numeric_only=True)
        second_columns = self._match_columns(second_role, numeric_only=True)
        return list(product(first_columns, second_columns))

"""Reads delimited text, workbooks, Parquet and vector files as tables of trimmed text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import fastexcel
import numpy as np
import polars as pl
import shapely
from upath import UPath

from dsm_platform import limits
from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.vectors import is_vector, read_features
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.delimited import DITTO_MARK, split_rows
from dsm_platform.region.loading import decode_text, normalize_name

MISSING_TOKENS = (
    *("", "na", "n/a", "n.a.", "#n/a", "#nv", "nan", "null", "<null>", "none", "nd", "n.d."),
    *("-", "--", "–", "\u2014", ".", "?", "missing", "nodata", "no data", "\\n"),
)
SEPARATORS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_SEARCH_ROWS = 50
UNAMBIGUOUS_DECIMAL = re.compile(r"-?(?:\d+([.,])(?:\d\d?|\d{4,})|(?:0|\d{4,})([.,])\d{3})")
SIZE_LIMIT_REMEDY = "Split the survey by region."


@dataclass(frozen=True)
class Table:
    """The header and the non-empty rows of one file."""

    name: str
    header: list[str]
    body: pl.DataFrame
    row_numbers: pl.Series
    """Each row's number in the file, as a spreadsheet shows it."""
    geometry: FloatArray | None = None
    """(2, rows): x and y, if the file has point geometry."""
    crs: str | None = None
    decimal_marks: frozenset[str] = frozenset()
    """The decimal marks that occur unambiguously in a delimited file."""

    def get_text(self, column: str, not_missing: Collection[str] = ()) -> pl.Series:
        """Return `column`, with null for a missing entry and ditto marks filled from above.

        The lower-case tokens in `not_missing` are kept instead of being read as missing values.
        """
        entries = self.body.to_series(self._find_column(column)).cast(pl.String, strict=False)
        entries = entries.str.normalize("NFKC").str.strip_chars().alias(column)
        is_ditto = entries.eq_missing(DITTO_MARK)
        if is_ditto.any():
            indices = pl.int_range(len(entries), eager=True).set(is_ditto, None)
            entries = entries.gather(indices.forward_fill())
        missing_tokens = [token for token in MISSING_TOKENS if token not in not_missing]
        return entries.set(entries.str.to_lowercase().is_in(missing_tokens).fill_null(False), None)

    def make_error(self, is_invalid: pl.Series, column: str, problem: str) -> InputError:
        """Return an error that names the first invalid row and its entry, followed by `problem`."""
        index = is_invalid.arg_true()[0]
        entry = self.get_text(column)[index] or ""
        return InputError(
            f"{self.name}, row {self.row_numbers[index]}: '{entry}' in column {column} {problem}"
        )

    def _find_column(self, column: str) -> int:
        """Return the index of `column`, preferring an exact match to a normalised one."""
        indices = [index for index, name in enumerate(self.header) if name.strip() == column]
        if not indices:
            key = normalize_name(column)
            indices = [
                index for index, name in enumerate(self.header) if normalize_name(name) == key
            ]
        if not indices:
            hint = format_suggestion(column, filter(None, self.header))
            raise InputError(f"{self.name}: there is no column '{column}'. {hint}")
        if len(indices) > 1:
            raise InputError(
                f"{self.name}: {len(indices)} columns are called '{column}'. Rename one."
            )
        return indices[0]


class _HeaderScore(NamedTuple):
    """A sort key for candidate header rows: most expected names, then fullest, then earliest."""

    match_count: int = 0
    filled_count: int = 0
    negated_index: int = 0


def read_table(
    path: UPath, expected_columns: Iterable[str], sheet_or_layer: str | None = None
) -> Table:
    """Read the table at `path`. `expected_columns` identify its header row and its sheet."""
    limits.require_within_limit(
        limits.MAX_TABLE_BYTES,
        path.stat().st_size,
        f"{path.name} has {{}} bytes",
        SIZE_LIMIT_REMEDY,
    )
    expected_names = {normalize_name(name) for name in expected_columns}
    suffix = path.suffix.lower()
    try:
        if is_vector(path):
            return _read_vector_file(path, sheet_or_layer)
        if suffix in (".parquet", ".pq"):
            body = pl.read_parquet(path.read_bytes(), n_rows=limits.MAX_ROWS + 1)
            return _build_table(path, body.columns, body, 1)
        if suffix in WORKBOOK_SUFFIXES:
            return _read_workbook(path, expected_names, sheet_or_layer)
        return _read_delimited(path, expected_names)
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, csv.Error) as error:
        raise InputError(
            f"{path.name}: cannot be read as a table; it may be truncated or in another format "
            f"({str(error).splitlines()[0]})"
        ) from None


def _build_table(
    path: UPath, header: Sequence[str], body: pl.DataFrame, first_row_number: int
) -> Table:
    """Return a table of the non-empty rows of `body`."""
    _check_row_count(path, len(body))
    scalars = body.select(~(pl.selectors.binary() | pl.selectors.nested()))
    has_text = pl.any_horizontal(pl.all().cast(pl.String).str.contains(r"\S"), False)
    is_filled = scalars.select(has_text).to_series().fill_null(False)
    if not header or not is_filled.any():
        raise InputError(f"{path.name}: there are no rows below a header.")
    row_numbers = is_filled.arg_true().cast(int) + first_row_number
    return Table(path.name, list(header), body.filter(is_filled), row_numbers)


def _check_row_count(path: UPath, row_count: int) -> None:
    description = f"{path.name} has at least {{}} rows"
    limits.require_within_limit(limits.MAX_ROWS, row_count, description, SIZE_LIMIT_REMEDY)


def _score_header(cells: Sequence[Any], row_index: int, expected_names: set[str]) -> _HeaderScore:
    names = [normalize_name(cell) for cell in cells if cell and cell.strip()]
    return _HeaderScore(len(expected_names.intersection(names)), len(names), -row_index)


def _read_delimited(path: UPath, expected_names: set[str]) -> Table:
    """Read delimited text, with the separator and header row that score highest."""
    data = path.read_bytes()
    _check_row_count(path, data.count(b"\n") - HEADER_SEARCH_ROWS)
    lines = io.StringIO(decode_text(data, path.name), newline=None).readlines()
    candidates = [
        (_score_header(cells, index, expected_names), separator)
        for separator in SEPARATORS
        for index, line in enumerate(lines[:HEADER_SEARCH_ROWS])
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    score, separator = max(candidates, default=(_HeaderScore(), ","))
    header_index = -score.negated_index
    header, *rows = split_rows(lines[header_index:], separator, path.name, header_index + 1) or [[]]
    first_row_number = header_index + 2
    for row_number, row in enumerate(rows, start=first_row_number):
        if len(row) > len(header) and any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"{path.name}, row {row_number}: it has {len(row)} entries and the header has "
                f"{len(header)}. Quote any entry that contains the separator {separator!r}."
            )
    columns = {
        str(index): [row[index] if index < len(row) else None for row in rows]
        for index in range(len(header))
    }
    body = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    table = _build_table(path, header, body, first_row_number)
    matches = (UNAMBIGUOUS_DECIMAL.fullmatch(cell.strip()) for row in rows[:1000] for cell in row)
    decimal_marks = frozenset(match[1] or match[2] for match in matches if match)
    return replace(table, decimal_marks=decimal_marks)


def _read_workbook(path: UPath, expected_names: set[str], sheet_name: str | None) -> Table:
    """Read the sheet `sheet_name` or, by default, the one whose header scores highest."""
    workbook = fastexcel.read_excel(path.read_bytes())
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        hint = format_suggestion(sheet_name, workbook.sheet_names)
        raise InputError(f"{path.name}: there is no sheet '{sheet_name}'. {hint}")
    candidates = []
    for name in [sheet_name] if sheet_name else workbook.sheet_names:
        cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        row_scores = (
            _score_header(row, index, expected_names)
            for index, row in enumerate(cells.head(HEADER_SEARCH_ROWS).rows())
        )
        candidates.append((max(row_scores, default=_HeaderScore()), name, cells))
    best, _, cells = max(candidates, key=lambda candidate: candidate[0])
    tied_names = [name for score, name, _ in candidates if score.match_count == best.match_count]
    if best.match_count and len(tied_names) > 1:
        raise InputError(
            f"{path.name}: sheets {', '.join(tied_names)} all have the columns. Set `sheet`."
        )
    header_index = -best.negated_index
    header = [cell or "" for cell in cells.row(header_index)] if len(cells) else []
    return _build_table(path, header, cells[header_index + 1 :], header_index + 2)


def _read_vector_file(path: UPath, layer: str | None) -> Table:
    """Read a vector layer. A feature that is not a single point has NaN coordinates."""
    features = read_features(path, layer)
    attributes = features.attributes
    _check_row_count(path, len(attributes))
    shapes = features.shapes
    is_point = (shapely.get_dimensions(shapes) == 0) & (shapely.get_num_coordinates(shapes) == 1)
    geometry = None
    if is_point.any():
        geometry = np.where(is_point, shapely.bounds(shapes)[:, :2].T, np.nan)
    row_numbers = pl.int_range(1, len(shapes) + 1, eager=True)
    return Table(path.name, attributes.columns, attributes, row_numbers, geometry, features.crs)

"""Parses a text column as numbers, with a decimal point or a decimal comma."""

import polars as pl

from dsm_platform.points.tables import Table

FILL_VALUES = (-999.0, -9999.0, -99999.0)
DECIMAL_POINT_PATTERN = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][+-]?\d+)?$"
DECIMAL_COMMA_PATTERN = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?$"
CENSORING_PREFIX = r"^[<>≤≥]=?\s*"


def parse_numbers(table: Table, column: str, allow_censored: bool = False) -> pl.Series:
    """Return `column` as floats, with null where an entry is missing or is not a number.

    With `allow_censored`, `<0.1` is read as 0.1. Raises InputError if the decimal mark is
    ambiguous.
    """
    text = table.get_text(column).str.replace_all("−", "-").str.strip_suffix("%").str.strip_chars()
    if allow_censored:
        text = text.str.replace(CENSORING_PREFIX, "")
    text = text.str.replace_all(r"[\s'\u2019](\d{3})", "$1")
    point_values = _parse_floats(text, DECIMAL_POINT_PATTERN, ".", ",")
    comma_values = _parse_floats(text, DECIMAL_COMMA_PATTERN, ",", ".")
    column_marks = set()
    if (point_values.is_not_null() & comma_values.is_null()).any():
        column_marks.add(".")
    if (comma_values.is_not_null() & point_values.is_null()).any():
        column_marks.add(",")
    # "1,250" is valid in both notations, so the column decides, or else the rest of the file.
    decimal_marks = column_marks or table.decimal_marks
    is_ambiguous = (point_values != comma_values).fill_null(False)
    if not decimal_marks:
        is_ambiguous &= text.str.contains(",", literal=True)
    if len(decimal_marks) != 1 and is_ambiguous.any():
        remedy = "Save the column with decimal points and no thousands separator."
        raise table.make_error(is_ambiguous, column, f"could have decimals or thousands. {remedy}")
    if "," in decimal_marks:
        numbers = comma_values.fill_null(point_values)
    else:
        numbers = point_values.fill_null(comma_values)
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def _parse_floats(
    text: pl.Series, pattern: str, decimal_mark: str, thousands_separator: str
) -> pl.Series:
    """Parse the entries that match `pattern`. Other entries become null."""
    return (
        text.set(~text.str.contains(pattern).fill_null(False), None)
        .str.replace_all(thousands_separator, "", literal=True)
        .str.replace(decimal_mark, ".", literal=True)
        .cast(pl.Float64, strict=False)
    )

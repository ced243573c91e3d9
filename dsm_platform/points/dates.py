"""Parses a text column as dates. An ambiguous order of day and month is an error."""

import polars as pl

from dsm_platform.points.tables import Table

TIME_OF_DAY = r"(?i)[ T]\d{1,2}:\d\d.*$"
# Matched after separators are replaced by dashes. Chrono's %Y also accepts two digits, so each
# format is guarded by a pattern.
UNAMBIGUOUS_FORMATS = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d{8}$": "%Y%m%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
}
DAY_FIRST_FORMATS = {r"^\d\d?-\d\d?-\d{4}$": "%d-%m-%Y", r"^\d\d?-\d\d?-\d\d$": "%d-%m-%y"}
MONTH_FIRST_FORMATS = {
    pattern: date_format.replace("%d-%m", "%m-%d")
    for pattern, date_format in DAY_FIRST_FORMATS.items()
}
EXCEL_SERIAL_OF_1970 = 25569


def parse_dates(table: Table, column: str, date_format: str | None = None) -> pl.Series:
    """Return `column` as dates, with null for a missing entry.

    Without `date_format`, a year alone is read as 1 July, a month as its 15th, and five digits as
    an Excel serial date. Raises InputError for an invalid or ambiguous entry.
    """
    entries = table.get_text(column)
    if date_format:
        dates = entries.str.to_date(date_format, strict=False)
    else:
        dates = _infer_dates(table, column, entries)
    is_invalid = dates.is_null() & entries.is_not_null()
    if is_invalid.any():
        problem = "is not a date. Write it as 2021-03-25, or set date_format."
        raise table.make_error(is_invalid, column, problem)
    return dates


def _infer_dates(table: Table, column: str, entries: pl.Series) -> pl.Series:
    """Parse `entries` in the known formats, inferring the day/month order from the column."""
    text = (
        entries.str.replace(TIME_OF_DAY, "")
        .str.to_lowercase()
        .str.replace(r"^(\d+)\.0$", "$1")
        .str.replace_all(r"[\s/.,-]+", "-")
        .str.replace(r"^(\d{4})$", "$1-07-01")
        .str.replace(r"^(\d{4}-\d\d?)$", "$1-15")
    )
    excel_serials = text.str.extract(r"^(\d{5})$").cast(pl.Int32)
    excel_dates = (excel_serials - EXCEL_SERIAL_OF_1970).cast(pl.Date)
    dates = _parse_formats(text, UNAMBIGUOUS_FORMATS).fill_null(excel_dates)
    day_first = _parse_formats(text, DAY_FIRST_FORMATS)
    month_first = _parse_formats(text, MONTH_FIRST_FORMATS)
    needs_day_first = (day_first.is_not_null() & month_first.is_null()).any()
    needs_month_first = (month_first.is_not_null() & day_first.is_null()).any()
    # Locales that separate the parts with dots write the day first.
    is_ambiguous = (day_first != month_first).fill_null(False) & ~entries.str.contains(r"\d\.\d")
    if needs_day_first == needs_month_first and is_ambiguous.any():
        problem = "could have its day or its month first. Set date_format, such as '%d/%m/%Y'."
        raise table.make_error(is_ambiguous, column, problem)
    if needs_month_first and not needs_day_first:
        return dates.fill_null(month_first).fill_null(day_first)
    return dates.fill_null(day_first).fill_null(month_first)


def _parse_formats(text: pl.Series, formats: dict[str, str]) -> pl.Series:
    """Parse each entry with the format whose pattern it matches. Other entries become null."""
    entry = pl.first()
    candidates = (
        pl.when(entry.str.contains(pattern)).then(entry.str.to_date(date_format, strict=False))
        for pattern, date_format in formats.items()
    )
    return text.to_frame().select(pl.coalesce(candidates)).to_series()

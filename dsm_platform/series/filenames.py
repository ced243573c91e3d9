"""Parses the observation date out of a file name or a band description."""

import re
from contextlib import suppress
from datetime import date, timedelta

from dsm_platform.region.series import parse_period
from dsm_platform.series.calendar import to_epoch_day

YEAR = r"(?:19|20)\d\d"
MONTH = r"(?:0[1-9]|1[0-2])"
DAY = r"\d\d"
# Digits before one of these units are a resolution, a period or a tile's corner.
UNIT = r"(?:\.5)?m|[kc]m|met(?:er|re)s?|deg|(?:arc)?(?:sec|min)|d|days?|bit|[nsew]"
NO_UNIT = rf"(?!(?i:{UNIT})(?![A-Za-z]))"
DAY_PATTERN = (
    rf"(?<!\d){YEAR}(?:{MONTH}{DAY}"
    rf"|(?P<separator>[-_.]){MONTH}(?P=separator)?{DAY}{NO_UNIT})(?!\d)"
)
DAY_OF_YEAR_PATTERN = (
    rf"(?:A|doy){YEAR}\d{{3}}(?:\d{{6}})?(?!\d)"  # MODIS, AppEEARS
    rf"|(?<=T\d\d[A-Z]{{3}}[._]){YEAR}\d{{3}}(?!\d)"  # HLS, after the tile
    rf"|(?<=L[COTEM]\d{{7}}){YEAR}\d{{3}}(?=[A-Z]{{3}})"  # a Landsat scene id
)
DATE = re.compile(
    rf"(?P<day>{DAY_PATTERN})|(?P<day_of_year>{DAY_OF_YEAR_PATTERN})"
    rf"|(?P<month>(?<!\d){YEAR}[-_.]{MONTH}{NO_UNIT}(?!\d))"
)
# Tried last, since a Landsat path and row such as 201012 has the same form.
COMPACT_MONTH = re.compile(rf"(?P<month>(?<!\d){YEAR}{MONTH}(?!\d))")
MODIS_PRODUCTION_TIME = re.compile(rf"(?<=[._]\d{{3}}[._]){YEAR}\d{{9}}(?!\d)")


def parse_dated_name(text: str) -> tuple[int | None, str]:
    """Return the first date in `text` as days since 1970, or None, and `text` without its dates.

    A month counts as its last day, unless `text` also names a day within that month.
    """
    for pattern in (DATE, COMPACT_MONTH):
        periods = []
        for match in pattern.finditer(text):
            with suppress(ValueError):
                periods.append(_parse_period(match))
        if periods:
            start, end = periods[0]
            days_within = (first for first, last in periods if start <= first == last <= end)
            name = pattern.sub("_", MODIS_PRODUCTION_TIME.sub("_", text))
            return to_epoch_day(next(days_within, end)), re.sub(r"[\W_]+", "_", name).strip("_")
    return None, text


def _parse_period(match: re.Match[str]) -> tuple[date, date]:
    """Return the first and last day of a match. Raise ValueError if no such date exists."""
    digits = re.sub(r"\D", "", match[0])
    if match.lastgroup != "day_of_year":
        return parse_period(f"{digits[:4]}-{digits[4:6]}-{digits[6:]}".rstrip("-"))
    year = int(digits[:4])
    day_of_year = int(digits[4:7])
    day = date(year, 1, 1) + timedelta(day_of_year - 1)
    if day.year != year:
        raise ValueError(f"{year} has no day {day_of_year}")
    return day, day

"""The mapped time steps, the complete years among them, and the bands that summarise them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.errors import InputError
from dsm_platform.region.schema import RegionFile
from dsm_platform.region.series import parse_period
from dsm_platform.series.archive import Archive
from dsm_platform.series.calendar import Calendar, to_epoch_day

DEFAULT_STEP_COUNT = 12


@dataclass(frozen=True)
class Period:
    """The time steps that a map covers."""

    calendar: Calendar
    steps: range
    change_years: tuple[int, int] | None
    """The two years between which change is mapped."""

    @classmethod
    def from_archive(cls, archive: Archive, settings: RegionFile, is_continuous: bool) -> Self:
        """Return the period of `map.dates` or, by default, the latest steps that `archive` allows.

        Classes and compositions, for which `is_continuous` is false, are mapped at the last step
        only.
        """
        calendar = archive.smoother.calendar
        steps = _select_steps(archive, settings)
        if not is_continuous:
            return cls(calendar, range(steps[-1], steps.stop), None)
        complete_years = list(cls(calendar, steps, None).steps_by_year)
        change_years = settings.change.years
        if not change_years and len(complete_years) > 1:
            change_years = (complete_years[0], complete_years[-1])
        has_incomplete_year = not set(change_years or ()) <= set(complete_years)
        if has_incomplete_year or (settings.change.polygons and not change_years):
            raise InputError(
                "change: map.dates must hold both whole years that are compared. Its complete "
                f"years are: {', '.join(map(str, complete_years)) or 'none'}."
            )
        return cls(calendar, steps, (change_years[0], change_years[1]) if change_years else None)

    @property
    def steps_by_year(self) -> dict[int, list[int]]:
        """The steps of each complete year. A partial year's mean would have a seasonal bias."""
        padded_steps = np.arange(self.steps.start - 1, self.steps.stop + 1)
        years = self.calendar.get_years(padded_steps)
        complete_years = np.setdiff1d(years, years[[0, -1]])
        return {year: padded_steps[years == year].tolist() for year in complete_years.tolist()}

    @property
    def label(self) -> str:
        """The first and last step as text, such as `2022-01 to 2024-12`, or the only step."""
        first = self.calendar.format_step(self.steps[0])
        last = self.calendar.format_step(self.steps[-1])
        return first if first == last else f"{first} to {last}"

    @property
    def change_band(self) -> str | None:
        """The name of the change band, or None if change is not mapped."""
        return "change_{}_{}".format(*self.change_years) if self.change_years else None

    @property
    def band_descriptions(self) -> dict[str, str]:
        """The description of each yearly band and of the change band, by band name."""
        descriptions = {
            f"prediction_{year}": f"The mean of the predictions for {year}"
            for year in self.steps_by_year
        }
        if self.change_years and self.change_band:
            first, last = self.change_years
            descriptions[self.change_band] = f"Model-inferred change from {first} to {last}"
        return descriptions


def _select_steps(archive: Archive, settings: RegionFile) -> range:
    """Return the steps to map. Raise InputError if `archive` has too little history for them."""
    smoother = archive.smoother
    calendar = smoother.calendar
    spans = [calendar.get_steps(archive.list_days(name))[[0, -1]] for name in archive.variables]
    earliest = max(int(span[0]) for span in spans) + smoother.months - smoother.max_gap_count
    latest = min(int(span[1]) for span in spans) + 1
    if earliest > latest:
        raise InputError(
            f"series: the variables do not have {smoother.months} observed steps in common, "
            "so no date can be mapped. Add rasters, or lower series.months."
        )
    first = max(earliest, latest - DEFAULT_STEP_COUNT + 1)
    last = latest
    if dates := settings.map.dates:
        first = int(calendar.get_steps(to_epoch_day(parse_period(dates[0])[0])))
        if dates[1]:
            last = int(calendar.get_steps(to_epoch_day(parse_period(dates[1])[1])))
    if not earliest <= first <= last <= latest:
        raise InputError(
            f"map.dates: with {smoother.months} steps of history, the rasters allow maps from "
            f"{calendar.format_step(earliest)} to {calendar.format_step(latest)}."
        )
    return range(first, last + 1)

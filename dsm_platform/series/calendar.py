"""Regular time steps. Days and steps are both counted from 1 January 1970."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray

DAYS_PER_YEAR = 365.2425


def to_epoch_day(value: date) -> int:
    """Return the number of days from 1 January 1970 to `value`."""
    return (value - date(1970, 1, 1)).days


@dataclass(frozen=True)
class Calendar:
    """A division of time into calendar months if `monthly`, and otherwise into 30-day steps."""

    monthly: bool

    def get_steps(self, days: Any) -> IntArray:
        """Return the step that contains each day."""
        days = np.asarray(days, np.int64)
        if self.monthly:
            return days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        return days // 30

    def get_first_days(self, steps: Any) -> IntArray:
        """Return the first day of each step."""
        steps = np.asarray(steps, np.int64)
        if self.monthly:
            return steps.astype("M8[M]").astype("M8[D]").astype(np.int64)
        return 30 * steps

    def get_middle_days(self, steps: Any) -> IntArray:
        """Return the middle day of each step."""
        return (self.get_first_days(steps) + self.get_first_days(np.add(steps, 1))) // 2

    def get_years(self, steps: Any) -> IntArray:
        """Return the calendar year of each step's middle day."""
        return 1970 + self.get_middle_days(steps).astype("M8[D]").astype("M8[Y]").astype(np.int64)

    def encode_seasons(self, steps: IntArray) -> FloatArray:
        """Return the (steps, 2, n) sine and cosine of the day of year, for (steps, n) `steps`."""
        angles = 2 * np.pi * (self.get_middle_days(steps) % DAYS_PER_YEAR) / DAYS_PER_YEAR
        return np.stack([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)

    def format_step(self, step: int) -> str:
        """Return a month as YYYY-MM, or a 30-day step as its first date."""
        first_date = str(self.get_first_days(step).astype("M8[D]"))
        return first_date[: 7 if self.monthly else 10]

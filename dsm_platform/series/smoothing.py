"""The trailing smoother. A step's value depends only on observations before the step's end."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.region.series import Series
from dsm_platform.series.calendar import Calendar

# The fitted line is extrapolated past the last observation by at most this fraction of the time
# span of the observations that determine it.
MAX_EXTRAPOLATION_FRACTION = 0.25


@dataclass(frozen=True)
class Smoother:
    """The resampling of observations to time steps, shared by samples and map cells."""

    calendar: Calendar
    months: int
    """The number of steps of history that a prediction uses."""
    span_days: int
    """The length of the trailing window."""
    max_gaps: float
    """The fraction of the history that may be missing."""

    @classmethod
    def from_settings(cls, settings: Series) -> Self:
        """Return the smoother that the `series` settings specify."""
        calendar = Calendar(settings.step == "month")
        return cls(calendar, settings.months, settings.span_days, settings.max_gaps)

    @property
    def max_gap_count(self) -> int:
        """The number of steps of history that may be missing."""
        return int(self.max_gaps * self.months + 1e-9)

    def get_day_range(self, first_step: int, last_step: int) -> range:
        """Return the days whose observations can affect `first_step` to `last_step`, inclusive."""
        first_end, last_end = self.calendar.get_first_days([first_step + 1, last_step + 1]).tolist()
        return range(first_end - self.span_days, last_end)

    def resample_to_steps(
        self, days: IntArray, values: FloatArray, steps: IntArray, smooth: bool
    ) -> FloatArray:
        """Return the (steps, n) series for (days, n) `values`, in which NaN is a gap.

        `days` must be distinct and ascending. With `smooth`, a step's value is a LOESS fit.
        Otherwise it is the mean within the step or, failing that, the window's latest observation.
        """
        starts, ends = self.calendar.get_first_days([steps, steps + 1])
        days = np.asarray(days, np.int64)
        values = np.ascontiguousarray(values, np.float32)
        return _resample_to_steps(days, values, starts, ends, self.span_days, smooth)

    def find_insufficient_history(self, history: FloatArray) -> BoolArray:
        """Return a (variables, n) mask of where (months, variables, n) has too many gaps."""
        return np.isnan(history).sum(axis=0) > self.max_gap_count


def compute_daily_mean(observations: FloatArray) -> FloatArray:
    """Return the (n,) mean of one day's (scenes, n) overlapping observations, ignoring NaN."""
    if len(observations) == 1:
        return observations[0]
    with np.errstate(invalid="ignore"):
        return np.nansum(observations, axis=0, dtype=float) / np.isfinite(observations).sum(axis=0)


@njit(cache=True, nogil=True)
def _resample_to_steps(
    days: IntArray,
    values: FloatArray,
    starts: IntArray,
    ends: IntArray,
    span_days: int,
    smooth: bool,
) -> FloatArray:
    """Return (steps, n) values for the steps that span the days from `starts` up to `ends`."""
    result = np.full((len(ends), values.shape[1]), np.nan, np.float32)
    x = np.empty(len(days))  # days relative to the step's last day
    y = np.empty(len(days))
    for step, end in enumerate(ends):
        first_row = np.searchsorted(days, end - span_days)
        stop_row = np.searchsorted(days, end)
        for cell in range(values.shape[1]):
            count = 0
            for row in range(first_row, stop_row):
                if not np.isnan(values[row, cell]):
                    x[count] = days[row] - (end - 1)
                    y[count] = values[row, cell]
                    count += 1
            if count and smooth:
                result[step, cell] = _evaluate_loess(x, y, count)
            elif count:
                first_in_step = np.searchsorted(x[:count], starts[step] - (end - 1))
                result[step, cell] = y[min(count - 1, first_in_step) : count].mean()
    return result


@njit(cache=True, inline="always")
def _evaluate_loess(x: FloatArray, y: FloatArray, count: int) -> float:
    """Evaluate Cleveland's local linear fit, with tricube weights, to the first `count` points.

    It is evaluated at x = 0, or as near to it as `MAX_EXTRAPOLATION_FRACTION` allows. The oldest
    point sets the radius and has zero weight, so fewer than three points return the latest value.
    """
    latest = y[count - 1]
    if count < 3:
        return latest
    query_x = min(0.0, x[count - 1] + MAX_EXTRAPOLATION_FRACTION * (x[count - 1] - x[1]))
    sum_weights = sum_x = sum_y = sum_xx = sum_xy = 0.0
    for index in range(1, count):
        dx = query_x - x[index]
        dy = y[index] - latest
        weight = (1 - (dx / (query_x - x[0])) ** 3) ** 3
        sum_weights += weight
        sum_x += weight * dx
        sum_y += weight * dy
        sum_xx += weight * dx * dx
        sum_xy += weight * dx * dy
    return latest + (sum_xx * sum_y - sum_x * sum_xy) / (sum_weights * sum_xx - sum_x * sum_x)

"""Covariate time series as model inputs, and their summary statistics."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numba import njit

from dsm_platform.arrays import BoolArray, FloatArray, IntArray

SUMMARY_STATISTICS = ("mean", "amplitude", "trend")
EARLIER_STEPS = 11
"""The number of steps that a sample keeps before its window, for sliding windows."""
STEPS_PER_YEAR = 12
RIDGE_PENALTY = 1e-3
"""Keeps the normal equations of a short or mostly missing window non-singular."""


def list_summary_names(
    variables: Iterable[str], statistics: Iterable[str] = SUMMARY_STATISTICS
) -> tuple[str, ...]:
    """Return the layer name of each of the `statistics` of each of the `variables`."""
    statistics = tuple(statistics)
    return tuple(f"{variable} {statistic}" for variable in variables for statistic in statistics)


@dataclass(frozen=True)
class History:
    """The time series of n cells. A prediction reads one window of `months` steps.

    The windows of a block share their steps.
    """

    variables: tuple[str, ...]
    values: FloatArray
    """(steps, variables, n), with NaN for missing values."""
    seasons: FloatArray
    """(steps, 2, n) sine and cosine of the day of year; (steps, 2, 1) if all dates are shared."""
    months: int
    later_step_count: int = 0
    """The number of steps after this window, which belong to later windows."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __getitem__(self, index: BoolArray | IntArray | slice) -> Self:
        values = self.values[..., index]
        seasons = self.seasons[..., index]
        return replace(self, values=values, seasons=seasons, _cache={})

    def concatenate(self, other: Self) -> Self:
        """Return the series of these cells followed by those of `other`."""
        values = np.dstack([self.values, other.values])
        seasons = np.dstack([self.seasons, other.seasons])
        return replace(self, values=values, seasons=seasons, _cache={})

    @property
    def window(self) -> slice:
        """The steps that a prediction reads."""
        stop = len(self.values) - self.later_step_count
        return slice(stop - self.months, stop)

    def compute_summaries(self) -> FloatArray:
        """Return the window's (variables × 3, n) statistics, in the order of `list_summary_names`.

        The trend is per year, and is fitted jointly with the seasonal harmonic.
        """
        values = np.ascontiguousarray(self.values[self.window])
        seasons = np.ascontiguousarray(self.seasons[self.window])
        return _fit_harmonics(values, seasons).reshape(-1, values.shape[2])

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for all windows over these steps."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


@njit(cache=True, nogil=True, error_model="numpy")
def _fit_harmonics(values: FloatArray, seasons: FloatArray) -> FloatArray:
    """Return (variables, 3, cells): the mean, and the least-squares amplitude and trend."""
    step_count, variable_count, cell_count = values.shape
    summaries = np.full((variable_count, 3, cell_count), np.nan, np.float32)
    system = np.empty((4, 5))
    terms = np.ones(5)  # intercept, sine, cosine, years, response
    for variable in range(variable_count):
        for cell in range(cell_count):
            season_index = cell if seasons.shape[2] > 1 else 0
            first_value = np.nan
            system[:] = 0
            for step in range(step_count):
                value = np.float64(values[step, variable, cell])
                if np.isnan(value):
                    continue
                # Relative to its first value, a constant series has exactly no amplitude or trend.
                if np.isnan(first_value):
                    first_value = value
                terms[1] = seasons[step, 0, season_index]
                terms[2] = seasons[step, 1, season_index]
                terms[3] = (step - step_count / 2) / STEPS_PER_YEAR
                terms[4] = value - first_value
                for i in range(4):
                    for j in range(5):
                        system[i, j] += terms[i] * terms[j]
            if system[0, 0]:
                summaries[variable, 0, cell] = first_value + system[0, 4] / system[0, 0]
                _solve_normal_equations(system)
                summaries[variable, 1, cell] = np.hypot(system[1, 4], system[2, 4])
                summaries[variable, 2, cell] = system[3, 4]
    return summaries


@njit(cache=True, error_model="numpy")
def _solve_normal_equations(system: FloatArray) -> None:
    """Apply Gauss-Jordan elimination in place, leaving the solution in the last column."""
    for i in range(1, 4):
        system[i, i] += RIDGE_PENALTY
    for i in range(4):
        for j in range(4, i - 1, -1):
            system[i, j] /= system[i, i]
        for row in range(4):
            for j in range(4, i - 1, -1):
                if row != i:
                    system[row, j] -= system[row, i] * system[i, j]

"""Deseasonalised trajectories, and the change between two years with its interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.validation.metrics import compute_jackknife_error

CHANGE_COLUMN = "model_inferred_change"
NOT_DETECTABLE = "not detectable"


def remove_seasonality(values: FloatArray, months: IntArray) -> FloatArray:
    """Return (series, steps) `values` minus the season of a classical additive decomposition.

    `months` has each step's month, from 0 to 11. At least 24 steps are required.
    """
    trend = sliding_window_view(values, 13, axis=1) @ np.r_[0.5, np.ones(11), 0.5] / 12
    detrended = values[:, 6:-6] - trend
    interior_months = months[6:-6]
    observed_months = np.unique(interior_months)
    season = np.zeros((len(values), 12))
    season[:, observed_months] = np.transpose(
        [detrended[:, interior_months == month].mean(axis=1) for month in observed_months]
    )
    return values - (season - season.mean(axis=1, keepdims=True))[:, months]


@dataclass(frozen=True)
class Changes:
    """The yearly means of polygons, and their change between two years."""

    years: list[int]
    yearly_means: FloatArray
    """The (polygons, years) means."""
    compared_years: tuple[int, int]
    fold_changes: FloatArray
    """The (polygons, folds) change according to each fold's models."""

    @property
    def compared_means(self) -> FloatArray:
        """The (2, polygons) means of the two compared years."""
        return self.yearly_means[:, [self.years.index(year) for year in self.compared_years]].T

    @property
    def change(self) -> FloatArray:
        """The (polygons,) change from the first compared year to the second."""
        return self.compared_means[1] - self.compared_means[0]

    def estimate_mean_change(self, selection: BoolArray | IntArray) -> dict[str, Any]:
        """Return the mean change of the polygons in `selection`, with its 95% interval.

        The polygons share one model, so their count does not reduce its error, which is estimated
        by the jackknife over the folds' models. The interannual variance about the trend is added,
        because weather affects every model equally.
        """
        change = float(self.change[selection].mean())
        fold_changes = self.fold_changes[selection].mean(axis=0)
        yearly_means = self.yearly_means[selection].mean(axis=0)
        variance = compute_jackknife_error(fold_changes) ** 2
        if len(yearly_means) > 2:
            variance += self._estimate_interannual_variance(yearly_means)
        margin = float(stats.t.ppf(0.975, len(fold_changes) - 1) * np.sqrt(variance))
        if change > margin:
            verdict = "increase"
        elif change < -margin:
            verdict = "decrease"
        else:
            verdict = NOT_DETECTABLE
        return {
            CHANGE_COLUMN: change,
            "low95": change - margin,
            "high95": change + margin,
            "verdict": verdict,
        }

    def _estimate_interannual_variance(self, yearly_means: FloatArray) -> float:
        """Return the variance of the change that is due to the two years' deviations from trend.

        It is estimated from all years' residuals, or from those of the two if that is larger. An
        outlying first or last year biases the trend, so their residuals are corrected for leverage.
        """
        years = np.array(self.years) - np.mean(self.years)
        residuals = yearly_means - np.polynomial.Polynomial.fit(years, yearly_means, 1)(years)
        leverage = 1 / len(years) + years**2 / (years @ years)
        is_compared = np.isin(self.years, self.compared_years)
        compared_variance = (residuals**2 / (1 - leverage))[is_compared].sum()
        return max(compared_variance, 2 * (residuals @ residuals) / (len(years) - 2))

"""Depth functions of one profile: the mass-preserving spline (Bishop et al. 1999), or steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.arrays import FloatArray

MAX_INTERPOLATED_GAP_CM = 30


@dataclass(frozen=True)
class DepthFunction:
    """A piecewise polynomial of depth in cm.

    It is quadratic in each horizon, and linear across each gap of up to `MAX_INTERPOLATED_GAP_CM`.
    """

    tops: FloatArray
    bottoms: FloatArray
    coefficients: FloatArray
    """(3, pieces), for powers 0 to 2 of the depth below each piece's top."""

    @classmethod
    def from_steps(cls, tops: FloatArray, bottoms: FloatArray, values: FloatArray) -> Self:
        """Return a function that is constant in each of the sorted, non-overlapping horizons."""
        zeros = np.zeros_like(values)
        return cls._interpolate_gaps(tops, bottoms, np.array([values, zeros, zeros]))

    @classmethod
    def fit_spline(
        cls, tops: FloatArray, bottoms: FloatArray, values: FloatArray, smoothing: float
    ) -> Self:
        """Fit the mass-preserving spline to sorted, non-overlapping horizons.

        It minimises the mean squared error of the horizon means, plus `smoothing` times the
        integral of the squared slope. The slope is continuous, and zero at both ends.
        """
        count = len(values)
        if count == 1:
            return cls.from_steps(tops, bottoms, values)
        thickness = bottoms - tops
        # The slopes at horizon boundaries satisfy: coupling @ slopes = differences @ means.
        coupling = np.diag((thickness[:-1] + thickness[1:]) / 3 + tops[1:] - bottoms[:-1])
        coupling += np.diag(thickness[1:-1] / 6, 1) + np.diag(thickness[1:-1] / 6, -1)
        differences = np.diff(np.eye(count), axis=0)
        means_to_slopes = np.linalg.solve(coupling, differences)
        means = np.linalg.solve(
            np.eye(count) + count * smoothing * differences.T @ means_to_slopes, values
        )
        slopes = np.concatenate([[0], means_to_slopes @ means, [0]])
        top_slopes = slopes[:-1]
        slope_changes = np.diff(slopes)
        top_values = means - top_slopes * thickness / 2 - slope_changes * thickness / 6
        coefficients = np.array([top_values, top_slopes, slope_changes / (2 * thickness)])
        return cls._interpolate_gaps(tops, bottoms, coefficients)

    @classmethod
    def _interpolate_gaps(
        cls, tops: FloatArray, bottoms: FloatArray, coefficients: FloatArray
    ) -> Self:
        """Return the function of these pieces, with a linear piece added in each narrow gap."""
        gap_widths = tops[1:] - bottoms[:-1]
        gaps = np.flatnonzero((gap_widths > 0) & (gap_widths <= MAX_INTERPOLATED_GAP_CM))
        if not len(gaps):
            return cls(tops, bottoms, coefficients)
        thickness = bottoms - tops
        start_values = (coefficients * thickness ** np.arange(3)[:, None]).sum(axis=0)[gaps]
        slopes = (coefficients[0, gaps + 1] - start_values) / gap_widths[gaps]
        gap_coefficients = [start_values, slopes, np.zeros(len(gaps))]
        return cls(
            np.concatenate([tops, bottoms[gaps]]),
            np.concatenate([bottoms, tops[gaps + 1]]),
            np.hstack([coefficients, gap_coefficients]),
        )

    def compute_mean(self, top: float, bottom: float) -> tuple[float, float]:
        """Return the mean over the covered part of an interval, and the covered fraction."""
        starts = np.clip(top, self.tops, self.bottoms) - self.tops
        ends = np.clip(bottom, self.tops, self.bottoms) - self.tops
        covered_cm = float((ends - starts).sum())
        powers = np.arange(1, 4)[:, None]
        integral = float((self.coefficients * (ends**powers - starts**powers) / powers).sum())
        mean = integral / covered_cm if covered_cm else np.nan
        return mean, covered_cm / (bottom - top)


def resolve_overlaps(
    tops: FloatArray, bottoms: FloatArray, values: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the tops, bottoms and values of sorted, non-overlapping slices of the horizons.

    A slice that several horizons cover has the mean of their values.
    """
    boundaries = np.unique(np.concatenate([tops, bottoms]))
    covers = (tops <= boundaries[:-1, None]) & (bottoms >= boundaries[1:, None])
    is_covered = covers.any(axis=1)
    means = covers[is_covered] @ values / covers[is_covered].sum(axis=1)
    return boundaries[:-1][is_covered], boundaries[1:][is_covered], means

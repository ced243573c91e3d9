"""The quantile function of signed calibration scores, indexed by standard normal quantile (z).

Each tail is estimated separately. A small sample has few scores in either, so the estimate is
shrunk towards the symmetric one, as far as the scores give no evidence of asymmetry.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from dsm_platform.arrays import FloatArray

# Type 8 of Hyndman and Fan (1996). In a long tail, rank / (n + 1) overstates the quantile.
MEDIAN_UNBIASED_OFFSET = 1 / 3
SYMMETRY_TEST_DF = 3
# The outer nodes carry the linear extrapolation beyond the most extreme scores.
Z_GRID = np.r_[-1e4, np.linspace(-5, 5, 1001), 1e4]


@dataclass(frozen=True)
class ScoreQuantiles:
    """A strictly increasing function from z to score, and its inverse."""

    quantiles: FloatArray
    """The score at each node of `Z_GRID`."""

    @classmethod
    def fit(cls, scores: FloatArray, weights: FloatArray) -> Self:
        """Estimate the function from (rows,) `scores`, with `weights` whose mean is 1."""
        tail_slope = float(np.sqrt(np.mean(scores**2))) or 1e-30
        sorted_scores, probabilities = _get_plotting_positions(
            scores, weights, MEDIAN_UNBIASED_OFFSET
        )
        empirical = _interpolate(Z_GRID, ndtri(probabilities), sorted_scores, tail_slope)
        magnitudes, levels = _get_plotting_positions(np.abs(scores), weights, 0)
        symmetric = np.sign(Z_GRID) * _interpolate(
            np.abs(Z_GRID), np.r_[0, ndtri((1 + levels) / 2)], np.r_[0, magnitudes], tail_slope
        )
        asymmetry_weight = _estimate_asymmetry_weight(scores, weights)
        blended = asymmetry_weight * empirical + (1 - asymmetry_weight) * symmetric
        # The added slope keeps the function invertible where scores are tied.
        return cls(blended + 1e-9 * tail_slope * Z_GRID)

    def get_score(self, z: FloatArray | float) -> FloatArray:
        """Return the quantile of the scores at probability Φ(`z`)."""
        return np.asarray(np.interp(z, Z_GRID, self.quantiles))

    def get_z(self, scores: FloatArray) -> FloatArray:
        """Return the z at which `get_score` gives each of `scores`."""
        return np.interp(scores, self.quantiles, Z_GRID)


def _get_plotting_positions(
    values: FloatArray, weights: FloatArray, offset: float
) -> tuple[FloatArray, FloatArray]:
    """Return the sorted `values` and their probabilities, (rank - offset) / (n + 1 - 2 offset)."""
    order = np.argsort(values)
    ranks = np.cumsum(weights[order]) + (1 - weights[order]) / 2
    return values[order], (ranks - offset) / (len(values) + 1 - 2 * offset)


def _interpolate(
    z: FloatArray, node_z: FloatArray, node_scores: FloatArray, tail_slope: float
) -> FloatArray:
    """Interpolate linearly between the nodes, and extrapolate with `tail_slope`."""
    excess = z - np.clip(z, node_z[0], node_z[-1])
    return np.interp(z, node_z, node_scores) + tail_slope * excess


def _estimate_asymmetry_weight(scores: FloatArray, weights: FloatArray) -> float:
    """Return a positive-part James-Stein weight from a signed-rank test of symmetry about 0.

    The signs are projected on three Legendre polynomials of the magnitudes' ranks. Under symmetry
    the statistic is chi-squared with three degrees of freedom.
    """
    ranks = (np.argsort(np.argsort(np.abs(scores))) + 0.5) / len(scores)
    norms = np.sqrt(2 * np.arange(SYMMETRY_TEST_DF) + 1)
    basis = np.polynomial.legendre.legvander(2 * ranks - 1, SYMMETRY_TEST_DF - 1) * norms
    statistic = np.sum(((weights * np.sign(scores)) @ basis) ** 2) / np.sum(weights**2)
    return float(1 - SYMMETRY_TEST_DF / max(statistic, SYMMETRY_TEST_DF))

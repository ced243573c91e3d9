"""Each cell's quantile curve: its value, in transformed units, as a function of a signed score.

A score is a standard normal quantile. The curve blends the forests' quantiles with a normal
distribution, so it increases without limit even where the forests have no spread. A finite score
therefore reaches any observation, and nothing is divided by a width that may be zero.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from dsm_platform.arrays import FloatArray
from dsm_platform.uncertainty.spread import MAX_SCALE_RATIO, Distributions, Spread

# The normal component counts as this many rows, which regularizes the forests of a small survey.
NORMAL_PRIOR_ROWS = 12
MIN_NORMAL_WEIGHT = 0.02
MAX_SCORE = 1000
BISECTION_STEPS = 24


@dataclass(frozen=True)
class QuantileCurves:
    """The blend of the quantile forests with a normal distribution, for any cell."""

    spread: Spread
    normal_weight: float
    max_scale: float
    """The largest scale of the out-of-fold rows."""
    sd_per_scale: float
    max_residual: float
    """Limits the residual forest's offsets, which are multiplied by the cell's scale."""
    floor: float
    """The target's lower bound where it was observed, such as a true zero; otherwise -inf."""

    @classmethod
    def fit(
        cls, spread: Spread, rows: Distributions, observed: FloatArray, has_floor_mass: bool
    ) -> Self:
        """Fit to the out-of-fold `rows` and their transformed `observed` values."""
        residuals = observed - rows.centre
        max_scale = float(rows.scale.max())
        scale = np.maximum(rows.scale, max_scale / MAX_SCALE_RATIO)
        sd_per_scale = float(np.sqrt(np.sum(residuals**2) / np.sum(scale**2))) or 1e-30
        normal_weight = NORMAL_PRIOR_ROWS / (NORMAL_PRIOR_ROWS + len(observed))
        normal_weight = max(normal_weight, MIN_NORMAL_WEIGHT)
        max_residual = float(np.abs(residuals).max())
        floor = float(observed.min()) if has_floor_mass else -np.inf
        return cls(spread, normal_weight, max_scale, sd_per_scale, max_residual, floor)

    def get_sd(self, cells: Distributions) -> FloatArray:
        """Return the (cells,) standard deviation of the normal component, which is positive."""
        min_scale = self.max_scale / MAX_SCALE_RATIO
        return self.sd_per_scale * np.maximum(cells.scale, min_scale)

    def get_values(self, cells: Distributions, scores: FloatArray) -> FloatArray:
        """Return each cell's value at `scores`, which is (cells,), or (1,) for all the cells."""
        probabilities = ndtr(scores)
        value_offsets, residual_offsets = self.spread.get_offsets(cells, probabilities)
        residual_offsets = np.clip(residual_offsets, -self.max_residual, self.max_residual)
        forest_offsets = (value_offsets + residual_offsets) / 2
        normal_offsets = scores * self.get_sd(cells)
        adjustment = self.normal_weight * (normal_offsets - forest_offsets)
        values = cells.centre + forest_offsets + adjustment
        if self.floor == -np.inf:
            return values
        # Blending would spread out the point mass at the floor, so only the value forest sets it.
        floor_mass = cells.values[:, np.searchsorted(self.spread.knots["values"], self.floor)]
        return np.where(probabilities < floor_mass, self.floor, np.maximum(values, self.floor))

    def find_scores(
        self, rows: Distributions, observed: FloatArray, shift: FloatArray
    ) -> FloatArray:
        """Return the score at which each row's curve reaches `observed` + `shift`.

        An observation at the floor matches a range of scores, and gets a seeded draw from that
        range (the randomised quantile residual of Dunn and Smyth 1996).
        """
        is_at_floor = observed <= self.floor
        targets = np.where(is_at_floor, self.floor, np.maximum(observed + shift, self.floor))
        step = np.arcsinh(MAX_SCORE)
        position = np.zeros(len(observed))  # the score's inverse hyperbolic sine
        for _ in range(BISECTION_STEPS):
            step /= 2
            position += np.where(self.get_values(rows, np.sinh(position)) <= targets, step, -step)
        scores = np.sinh(position)
        draws = np.random.default_rng(0).random(len(scores))
        drawn_scores = np.minimum(ndtri(np.maximum(draws * ndtr(scores), 1e-300)), scores)
        return np.where(is_at_floor, drawn_scores, scores)

"""Isometric log-ratios of a composition (Egozcue et al. 2003), and their inversion to mean parts.

Inverting predicted log-ratios gives a geometric mean, which underestimates the small parts. A
smooth correction is therefore added first, fitted by least squares to the observed parts.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import helmert
from scipy.optimize import least_squares
from scipy.special import softmax

from dsm_platform.arrays import FloatArray

TOTAL_PERCENT = 100
# The correction is shrunk towards zero with the weight of this many rows.
PRIOR_ROWS = 2


def compute_log_ratios(parts: FloatArray, zero_as: float) -> FloatArray:
    """Return the (n, parts − 1) log-ratios of (n, parts) percentages, floored at `zero_as`.

    The ratios between parts above `zero_as` are preserved.
    """
    return np.log(np.maximum(parts, zero_as)) @ helmert(parts.shape[1]).T


@dataclass(frozen=True)
class Closure:
    """The corrected inverse of the log-ratio transform."""

    coefficients: list[list[float]]
    """(terms, parts − 1): the coefficients of the correction that is added to the log-ratios."""

    @classmethod
    def fit(cls, observed: FloatArray, predicted: FloatArray) -> Self:
        """Fit to (n, parts) `observed` percentages and out-of-fold `predicted` log-ratios."""
        basis = _evaluate_basis(predicted)
        shape = (basis.shape[1], predicted.shape[1])
        prior_weight = np.sqrt(PRIOR_ROWS) * np.std(_invert_log_ratios(predicted) - observed)

        def compute_residuals(parameters: FloatArray) -> FloatArray:
            errors = _invert_log_ratios(predicted + basis @ parameters.reshape(shape)) - observed
            return np.r_[errors.ravel(), prior_weight * parameters]

        result = least_squares(compute_residuals, np.zeros(shape).ravel(), method="lm", ftol=1e-5)
        return cls(result.x.reshape(shape).tolist())

    def inverse_transform(self, predicted: FloatArray) -> FloatArray:
        """Return the (..., parts) percentages for (..., parts − 1) `predicted` log-ratios."""
        offsets = _evaluate_basis(predicted) @ np.array(self.coefficients)
        return _invert_log_ratios(predicted + offsets)


def _invert_log_ratios(ratios: FloatArray) -> FloatArray:
    return TOTAL_PERCENT * softmax(ratios @ helmert(ratios.shape[-1] + 1), axis=-1)


def _evaluate_basis(ratios: FloatArray) -> FloatArray:
    """Return the parts' fractions and their square roots, which keep the correction bounded."""
    fractions = _invert_log_ratios(ratios) / TOTAL_PERCENT
    return np.concatenate([fractions, np.sqrt(fractions)], axis=-1)

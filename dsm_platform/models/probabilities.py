"""Class probabilities and priors."""

import numpy as np

from dsm_platform.arrays import FloatArray

MIN_ESTIMATE = 1e-9
"""Keeps the probabilities defined for a row with no positive estimate."""


def as_probabilities(estimates: FloatArray) -> FloatArray:
    """Return (..., classes) `estimates` clipped to positive values and normalised to sum to 1.

    Kriging and ridge regression of indicators can predict values outside [0, 1].
    """
    clipped = np.maximum(estimates, MIN_ESTIMATE)
    return clipped / clipped.sum(axis=-1, keepdims=True)


def compute_log_priors(indicators: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return the log of each class's weighted frequency in (n, classes) `indicators`.

    Each class gets a pseudo-count of 0.1 rows, so an absent class has a finite prior.
    """
    return np.log(np.average(indicators, axis=0, weights=weights) + 0.1 / len(indicators))

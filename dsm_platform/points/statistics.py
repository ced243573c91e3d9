"""Descriptive statistics of a target, outliers, and weights from measurement error."""

from typing import Any

import numpy as np
from scipy import stats

from dsm_platform.arrays import BoolArray, FloatArray


def compute_statistics(values: FloatArray) -> dict[str, Any]:
    """Return the count, quartiles and moments of `values`. An undefined statistic is None."""
    quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()
    mean = float(values.mean())
    sd = float(values.std(ddof=1))
    return {
        "n": len(values),
        **dict(zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True)),
        "mean": mean,
        "sd": sd,
        "cv_percent": 100 * sd / mean if mean > 0 else None,
        "skewness": float(stats.skew(values)) if sd else None,
        "excess_kurtosis": float(stats.kurtosis(values)) if sd else None,
    }


def find_three_sigma_outliers(values: FloatArray, is_reference: BoolArray) -> BoolArray:
    """Return where `values` is over three standard deviations from the mean.

    Both statistics are computed from the rows where `is_reference` is true.
    """
    reference = values[is_reference]
    return np.abs(values - reference.mean()) > 3 * reference.std(ddof=1)


def compute_error_weights(error_sd: FloatArray, is_training: BoolArray) -> FloatArray:
    """Return weights inversely proportional to each row's variance plus the mean training variance.

    The added term represents the model's error. Without it, one row with an `error_sd` of zero
    would outweigh all the others.
    """
    mean_variance = np.mean(error_sd[is_training] ** 2) or 1.0
    return 2 * mean_variance / (error_sd**2 + mean_variance)

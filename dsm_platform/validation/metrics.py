"""Scores of (rows,) predictions against observations, in the target's native units."""

from collections.abc import Callable

import numpy as np

from dsm_platform.arrays import FloatArray


def compute_bias(observed: FloatArray, predicted: FloatArray) -> float:
    """Return the mean error, which is positive if the map overestimates."""
    return float(np.mean(predicted - observed))


def compute_mae(observed: FloatArray, predicted: FloatArray) -> float:
    """Return the mean absolute error."""
    return float(np.mean(np.abs(predicted - observed)))


def compute_rmse(observed: FloatArray, predicted: FloatArray) -> float:
    """Return the root mean squared error."""
    return float(np.sqrt(np.mean((predicted - observed) ** 2)))


def compute_r2(observed: FloatArray, predicted: FloatArray) -> float:
    """Return 1 − SSE/SST, which unlike a squared correlation penalizes bias."""
    return 1 - _divide_or_nan(np.mean((predicted - observed) ** 2), observed.var())


def compute_ccc(observed: FloatArray, predicted: FloatArray) -> float:
    """Return Lin's (1989) concordance correlation coefficient."""
    covariance = np.mean((observed - observed.mean()) * (predicted - predicted.mean()))
    denominator = observed.var() + predicted.var() + compute_bias(observed, predicted) ** 2
    return _divide_or_nan(2 * covariance, denominator)


def compute_rpiq(observed: FloatArray, predicted: FloatArray) -> float:
    """Return the interquartile range of `observed` divided by the RMSE."""
    lower_quartile, upper_quartile = np.quantile(observed, [0.25, 0.75])
    return _divide_or_nan(upper_quartile - lower_quartile, compute_rmse(observed, predicted))


METRICS: dict[str, Callable[[FloatArray, FloatArray], float]] = {
    "rmse": compute_rmse,
    "mae": compute_mae,
    "bias": compute_bias,
    "r2": compute_r2,
    "ccc": compute_ccc,
    "rpiq": compute_rpiq,
}
"""The keys are public: they appear in region files and stored summaries."""
LOWER_IS_BETTER = frozenset({"rmse", "mae", "log_loss"})


def compute_scores(observed: FloatArray, predicted: FloatArray) -> dict[str, float]:
    """Return the row count, `n`, and the value of each of `METRICS`."""
    values = {name: compute_metric(observed, predicted) for name, compute_metric in METRICS.items()}
    return {"n": len(observed)} | values


def convert_to_loss(metric: str, score: float) -> float:
    """Return `score`, negated if necessary so that lower is better."""
    return score if metric in LOWER_IS_BETTER else -score


def compute_jackknife_error(jackknife_scores: FloatArray) -> FloatArray:
    """Return a score's standard error from its (..., groups) leave-one-group-out values.

    For a mean over equal folds, this is their standard deviation over the root of their count.
    """
    group_count = jackknife_scores.shape[-1]
    return np.nan_to_num(np.sqrt((group_count - 1) * np.var(jackknife_scores, axis=-1)))


def _divide_or_nan(numerator: float | np.floating, denominator: float | np.floating) -> float:
    return float(numerator / denominator) if denominator else float("nan")

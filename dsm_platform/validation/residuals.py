"""Residual diagnostics: errors by prediction quintile and by group, and spatial autocorrelation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from dsm_platform.arrays import FloatArray, IntArray, StringArray

NEIGHBOUR_COUNT = 8
PERMUTATION_COUNT = 199


def assign_quintiles(predicted: FloatArray) -> IntArray:
    """Return the quintile of each of the (rows,) predictions, from 1 (lowest) to 5."""
    return 1 + 5 * np.argsort(np.argsort(predicted, kind="stable")) // len(predicted)


def summarize_by_quintile(observed: FloatArray, predicted: FloatArray) -> list[dict[str, Any]]:
    """Return the bias and the residual standard deviation in each quintile of `predicted`."""
    quintiles = assign_quintiles(predicted)
    errors = predicted - observed
    summaries = []
    for quintile in np.unique(quintiles).tolist():
        in_quintile = quintiles == quintile
        summaries.append(
            {
                "fifth": quintile,
                "n": int(in_quintile.sum()),
                "mean_predicted": float(predicted[in_quintile].mean()),
                "bias": float(errors[in_quintile].mean()),
                "residual_sd": float(errors[in_quintile].std()),
            }
        )
    return summaries


def score_by_group(
    compute_group_scores: Callable[[FloatArray, FloatArray], dict[str, float]],
    observed: FloatArray,
    predicted: FloatArray,
    groups: StringArray,
    min_group_size: int,
) -> list[dict[str, Any]]:
    """Return the scores of each named group that has at least `min_group_size` rows."""
    summaries = []
    for name in np.unique(groups).tolist():
        in_group = groups == name
        if name and in_group.sum() >= min_group_size:
            group_scores = compute_group_scores(observed[in_group], predicted[in_group])
            summaries.append({"group": name} | group_scores)
    return summaries


def compute_morans_i(
    residuals: FloatArray, ecef_coordinates: FloatArray
) -> dict[str, float] | None:
    """Return Moran's I over the eight nearest neighbours, and its one-sided permutation p-value.

    Residuals at the same location are averaged first. A clearly positive value means that the
    model has left spatial structure unexplained. The result is None if there are too few locations
    or the residuals are constant.
    """
    locations, location_index, counts = np.unique(
        ecef_coordinates, axis=0, return_inverse=True, return_counts=True
    )
    pooled = np.bincount(location_index, residuals) / counts
    if len(locations) <= NEIGHBOUR_COUNT + 1 or np.ptp(pooled) == 0:
        return None
    pooled -= pooled.mean()
    neighbours = KDTree(locations).query(locations, NEIGHBOUR_COUNT + 1)[1][:, 1:]

    def compute_statistic(values: FloatArray) -> float:
        return float(values @ values[neighbours].mean(axis=1) / (values @ values))

    statistic = compute_statistic(pooled)
    rng = np.random.default_rng(0)
    exceedance_count = sum(
        compute_statistic(rng.permutation(pooled)) >= statistic for _ in range(PERMUTATION_COUNT)
    )
    return {"i": statistic, "p": (exceedance_count + 1) / (PERMUTATION_COUNT + 1)}

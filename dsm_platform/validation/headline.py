"""Selects the accuracy estimate whose distances to the training samples match the map's.

Error grows with the distance to the nearest training sample, so an estimate describes the map only
if it was made at the distances at which the map predicts.
"""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from dsm_platform.arrays import FloatArray

DISTANCE_ROWS = {"test": "test", "cv": "validation"}
"""The row of a fold plan's `distances` for each estimate, in order of preference."""
MAX_RATIO_NEARER = 1.5
# On a regular grid, a held-out sample is 2.6 times as far from the rest as the average map cell.
MAX_RATIO_FARTHER = 3.0
# A test set of one or two blocks is so noisy that any distances would otherwise match.
MAX_NOISE_ALLOWANCE = 1.0
TYPICAL_NOISE_RATIO = 1.4
MIN_RATIO_IMPROVEMENT = 1.25
NULL_SAMPLE_COUNT = 400
MAX_NULL_SAMPLE_SIZE = 200


class Headline(TypedDict):
    """The accuracy estimate to report first, and how its distances compare with the map's."""

    estimate: str
    """`test` or `cv`."""
    matches_map: bool | None
    """False if no estimate matches, and None if there is no map."""
    median_distance_m: dict[str, float]
    """The median distance to the nearest training sample, for `map` and for each estimate."""
    is_nearer_than_map: bool | None


def compare_distances(
    distances_m: FloatArray, map_distances_m: FloatArray, block_count: int, cell_m: float
) -> dict[str, Any]:
    """Return the scale-free comparison of an estimate's distances with the map's.

    `distance_ratio` is 1 + the Wasserstein distance over the smaller mean: k if one distribution is
    the other scaled by k. `noise_ratio` is its 95th percentile for `block_count` distances drawn
    from `map_distances_m`, because the samples of one block have similar distances. Distances
    below `cell_m` count as `cell_m`.
    """
    from scipy.stats import wasserstein_distance  # slow to import, and `dsm status` does not use it

    distances_m = np.maximum(distances_m, cell_m)
    map_distances_m = np.maximum(map_distances_m, cell_m)
    mean_m, map_mean_m = distances_m.mean(), map_distances_m.mean()
    wasserstein_m = wasserstein_distance(distances_m, map_distances_m)
    return {
        "distance_ratio": float(1 + wasserstein_m / min(mean_m, map_mean_m)),
        "noise_ratio": _simulate_noise_ratio(map_distances_m, block_count),
        "is_nearer_than_map": bool(mean_m < map_mean_m),
    }


def _simulate_noise_ratio(map_distances_m: FloatArray, sample_size: int) -> float:
    shape = (NULL_SAMPLE_COUNT, min(sample_size, MAX_NULL_SAMPLE_SIZE))
    samples = np.sort(np.random.default_rng(0).choice(map_distances_m, shape))
    levels = (np.arange(MAX_NULL_SAMPLE_SIZE) + 0.5) / MAX_NULL_SAMPLE_SIZE
    sample_quantiles = samples[:, (levels * shape[1]).astype(int)]
    wasserstein_m = np.abs(sample_quantiles - np.quantile(map_distances_m, levels)).mean(axis=1)
    smaller_mean_m = np.minimum(samples.mean(axis=1), map_distances_m.mean())
    return float(np.quantile(1 + wasserstein_m / smaller_mean_m, 0.95))


def select_headline(plans: Mapping[str, Mapping[str, Any]]) -> Headline:
    """Select the test set if it matches the map, else cross-validation if that does.

    If neither does, the test set is kept unless cross-validation is clearly closer. `plans` maps
    each available estimate, `test` or `cv`, to the summary of the fold plan that it was scored on.
    """
    estimates = [name for name in DISTANCE_ROWS if name in plans]
    medians_m: dict[str, float] = {}
    comparisons = {}
    for name in estimates:
        rows = {row["from"]: row for row in plans[name].get("distances", ())}
        if "map" in rows:
            row = rows[DISTANCE_ROWS[name]]
            medians_m |= {"map": rows["map"]["median_m"], name: row["median_m"]}
            comparisons[name] = (
                row if "distance_ratio" in row else _compare_medians(row, rows["map"])
            )
    if not comparisons:
        return Headline(
            estimate=estimates[0], matches_map=None, median_distance_m={}, is_nearer_than_map=None
        )

    def get_penalized_ratio(name: str) -> float:
        return comparisons[name]["distance_ratio"] * (MIN_RATIO_IMPROVEMENT if name == "cv" else 1)

    matching = [name for name, comparison in comparisons.items() if _is_match(comparison)]
    selected = matching[0] if matching else min(comparisons, key=get_penalized_ratio)
    return Headline(
        estimate=selected,
        matches_map=bool(matching),
        median_distance_m=medians_m,
        is_nearer_than_map=comparisons[selected]["is_nearer_than_map"],
    )


def _is_match(comparison: Mapping[str, Any]) -> bool:
    tolerance = MAX_RATIO_NEARER if comparison["is_nearer_than_map"] else MAX_RATIO_FARTHER
    noise_allowance = min(comparison["noise_ratio"] - 1, MAX_NOISE_ALLOWANCE)
    return comparison["distance_ratio"] <= tolerance + noise_allowance


def _compare_medians(row: Mapping[str, Any], map_row: Mapping[str, Any]) -> dict[str, Any]:
    """Approximate `compare_distances` for a fold plan that stores medians and no ratio."""
    smaller_median_m = max(min(row["median_m"], map_row["median_m"]), np.finfo(float).eps)
    return {
        "distance_ratio": 1 + row["mismatch_with_map_m"] / smaller_median_m,
        "noise_ratio": TYPICAL_NOISE_RATIO,
        "is_nearer_than_map": row["median_m"] < map_row["median_m"],
    }

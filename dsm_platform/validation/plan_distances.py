"""Measures and summarizes a fold plan's distances to the nearest training sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from dsm_platform.arrays import FloatArray
from dsm_platform.validation.distances import (
    compute_nearest_distances,
    compute_neighbour_distances,
    compute_validation_distances,
)
from dsm_platform.validation.headline import compare_distances
from dsm_platform.validation.plan import FoldPlan
from dsm_platform.validation.planning import SampleLayout
from dsm_platform.validation.roles import CALIBRATION, TEST, TRAIN


def measure_distances(layout: SampleLayout, plan: FoldPlan) -> dict[str, FloatArray]:
    """Return metres to the nearest training sample, from the map and from each set of samples."""
    ecef_coordinates = layout.grid.get_ecef_coordinates(plan.sites.rows, plan.sites.cols)
    training = ecef_coordinates[plan.role == TRAIN]
    distances = {}
    if len(layout.domain):
        distances["map"] = compute_nearest_distances(layout.domain, training)
    distances["validation"] = compute_validation_distances(ecef_coordinates, plan.splits)
    for role in (TEST, CALIBRATION):
        held_out = ecef_coordinates[plan.role == role]
        if len(held_out):
            distances[role] = compute_nearest_distances(held_out, training)
    distances["between samples"] = compute_neighbour_distances(training)
    return distances


def summarize_distances(
    distances: Mapping[str, FloatArray], plan: FoldPlan, cell_m: float
) -> list[dict[str, Any]]:
    """Return one row for each of `distances`, compared with the map's if there is a map."""
    row_masks = {role: plan.role == role for role in (TEST, CALIBRATION)}
    row_masks["validation"] = plan.is_validated
    rows = []
    for name, distances_m in distances.items():
        row = {"from": name, "median_m": float(np.median(distances_m)), "mismatch_with_map_m": None}
        if "map" in distances:
            row["mismatch_with_map_m"] = float(wasserstein_distance(distances_m, distances["map"]))
            blocks = plan.sites.block[row_masks.get(name, plan.role == TRAIN)]
            row |= compare_distances(distances_m, distances["map"], len(np.unique(blocks)), cell_m)
        rows.append(row)
    return rows

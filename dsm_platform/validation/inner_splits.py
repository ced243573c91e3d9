"""Inner splits of one fit's training rows, at the same distances as the outer validation."""

import numpy as np
from scipy.stats import wasserstein_distance

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.validation.distances import compute_validation_distances
from dsm_platform.validation.plan import FoldPlan, assign_groups_to_folds

SITE_GROUP_COUNT = 20


def make_inner_splits(
    plan: FoldPlan, fold: int, ecef_coordinates: FloatArray
) -> list[tuple[BoolArray, BoolArray]]:
    """Return (held-out, training) masks over the training rows of `fold`.

    Each row is held out once, and its site is never in the corresponding training mask. The splits
    are the plan's other folds, or random groups of sites if their distances match the outer
    validation's better. `ecef_coordinates` is (rows, 3), for all the rows of `plan`.
    """
    rows = plan.get_training_mask(fold)
    group = assign_groups_to_folds(plan.sites.site[rows], SITE_GROUP_COUNT, seed=0)
    site_splits = [(group == index, group != index) for index in np.unique(group)]
    fold_splits = [(held_out[rows], training[rows]) for held_out, training in plan.splits]
    fold_splits += [
        (held_out & ~plan.is_validated[rows], training) for held_out, training in site_splits
    ]
    fold_splits = [(held_out, training) for held_out, training in fold_splits if held_out.any()]
    if len(site_splits) == 1 or not all(training.any() for _, training in fold_splits):
        return site_splits
    outer_distances_m = compute_validation_distances(ecef_coordinates, plan.splits)

    def compute_mismatch(splits: list[tuple[BoolArray, BoolArray]]) -> float:
        distances_m = compute_validation_distances(ecef_coordinates[rows], splits)
        return wasserstein_distance(distances_m, outer_distances_m)

    return min(site_splits, fold_splits, key=compute_mismatch)

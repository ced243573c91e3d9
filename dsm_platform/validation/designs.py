"""The five designs that assign training rows to folds. None splits a site between folds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray, StringArray
from dsm_platform.region.schema import Validation
from dsm_platform.validation.knndm import assign_matched_folds
from dsm_platform.validation.plan import (
    NO_FOLD,
    InfeasibleError,
    Sites,
    align_groups_to_sites,
    assign_groups_to_folds,
)
from dsm_platform.validation.strata import (
    find_single_fold_classes,
    rank_sites_by_class,
    redistribute_classes,
    select_stratified_holdout,
)

MAX_GROUP_COUNT = 100


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a design assigns to folds."""

    sites: Sites
    ecef_coordinates: FloatArray
    group: StringArray
    """The empty string where a row has no group."""
    domain: FloatArray
    """(cells, 3): the Earth-centred coordinates of cells at which the map predicts."""
    labels: IntArray | None = None
    """Class indices. Every fold trains on every class, as far as the design allows."""


def assign_knndm_folds(rows: TrainingRows, settings: Validation) -> IntArray:
    """Return folds that match the map's distances, or random folds if those match as well."""
    if not len(rows.domain):
        raise InfeasibleError(
            "validation.design: knndm needs a map to match, but the region has no raster.",
            [{"design": "blocks"}],
        )
    random_folds = assign_random_folds(rows, settings)
    _, first_rows, site_index = np.unique(rows.sites.site, return_index=True, return_inverse=True)

    def count_single_fold_rows(site_folds: IntArray) -> int:
        if rows.labels is None:
            return 0
        return int(find_single_fold_classes(site_folds[site_index], rows.labels).sum())

    matched_folds = assign_matched_folds(
        rows.ecef_coordinates[first_rows],
        rows.domain,
        settings.folds,
        settings.seed,
        compute_cost=count_single_fold_rows,
    )
    return random_folds if matched_folds is None else matched_folds[site_index]


def assign_block_folds(rows: TrainingRows, settings: Validation) -> IntArray:
    """Return folds that consist of entire spatial blocks."""
    blocks = align_groups_to_sites(rows.sites, rows.sites.block)
    fold = _assign_units_to_folds(blocks, "blocks", settings)
    return fold if rows.labels is None else redistribute_classes(fold, blocks, rows.labels)


def assign_random_folds(rows: TrainingRows, settings: Validation) -> IntArray:
    """Return folds of randomly selected sites, stratified by class if there are classes."""
    fold = _assign_units_to_folds(rows.sites.site, "sites", settings)
    if rows.labels is None:
        return fold
    return rank_sites_by_class(rows.sites.site, rows.labels, settings.seed) % settings.folds


def assign_holdout_fold(rows: TrainingRows, settings: Validation) -> IntArray:
    """Return fold 0 for the fraction `settings.holdout` of the sites, and `NO_FOLD` elsewhere."""
    if rows.labels is not None:
        is_held_out = select_stratified_holdout(
            rows.sites.site, rows.labels, settings.holdout, settings.seed
        )
    else:
        sites, site_index = np.unique(rows.sites.site, return_inverse=True)
        site_ranks = np.random.default_rng(settings.seed).permutation(len(sites))
        is_held_out = site_ranks[site_index] < max(1, round(settings.holdout * len(sites)))
    return np.where(is_held_out, 0, NO_FOLD)


def assign_group_folds(rows: TrainingRows, settings: Validation) -> IntArray:
    """Return one fold for each group. A group below `settings.min_group_size` only trains."""
    names, row_groups = np.unique(rows.group, return_inverse=True)
    group_index = align_groups_to_sites(rows.sites, row_groups)
    sizes = np.bincount(group_index, minlength=len(names))
    sizes[names == ""] = 0
    is_scored = sizes >= settings.min_group_size
    scored_count = is_scored.sum()
    if not 2 <= scored_count <= MAX_GROUP_COUNT:
        descending_sizes = [*sorted(sizes.tolist(), reverse=True), 0]
        if scored_count > MAX_GROUP_COUNT:
            suggested_size = descending_sizes[MAX_GROUP_COUNT] + 1
        else:
            suggested_size = max(1, descending_sizes[1])
        raise InfeasibleError(
            f"Of {(sizes > 0).sum():,} groups in {settings.group}, {scored_count:,} have "
            f"{settings.min_group_size} training samples or more. The groups design needs from 2 "
            f"to {MAX_GROUP_COUNT} such groups.",
            [{"min_group_size": suggested_size}],
        )
    return np.where(is_scored, np.cumsum(is_scored) - 1, NO_FOLD)[group_index]


DESIGNS: dict[str, Callable[[TrainingRows, Validation], IntArray]] = {
    "knndm": assign_knndm_folds,
    "blocks": assign_block_folds,
    "random": assign_random_folds,
    "holdout": assign_holdout_fold,
    "groups": assign_group_folds,
}
"""The keys are public: they are the values of `validation.design`."""


def _assign_units_to_folds(units: IntArray, unit_name: str, settings: Validation) -> IntArray:
    unit_count = len(np.unique(units))
    if unit_count < settings.folds:
        raise InfeasibleError(
            f"The {len(units):,} training samples lie in {unit_count} {unit_name}, too few for "
            f"{settings.folds} folds.",
            [{"folds": max(2, unit_count)}],
        )
    return assign_groups_to_folds(units, settings.folds, settings.seed)

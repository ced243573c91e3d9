"""The fold plan: each sample's role and fold, and the rows that each fit may train on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsm_platform.arrays import BoolArray, IntArray, StringArray
from dsm_platform.errors import GuardError, InputError
from dsm_platform.validation.buffer import Buffer
from dsm_platform.validation.roles import BUFFER, CALIBRATION, TEST, TRAIN

NO_FOLD = -1
"""The fold of a row that is never validated; also the final fit, which validates on no row."""
SINGLE_FOLD_GROUP_COUNT = 5


class InfeasibleError(InputError):
    """A design that the samples cannot satisfy. `remedies` are changes to `validation` to try."""

    def __init__(self, message: str, remedies: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.remedies = remedies


@dataclass(frozen=True)
class Sites:
    """The grid cell, site and spatial block of each sample, as (rows,) arrays."""

    rows: IntArray
    cols: IntArray
    site: IntArray
    block: IntArray

    def __getitem__(self, index: BoolArray | IntArray) -> Sites:
        return Sites(self.rows[index], self.cols[index], self.site[index], self.block[index])


@dataclass(frozen=True)
class FoldPlan:
    """The role and validation fold of each row, and the training rows of each fold."""

    sites: Sites
    role: StringArray
    fold: IntArray
    training_masks: BoolArray
    """(folds, rows): True where the fold's models train on the row."""

    @property
    def folds(self) -> range:
        """The fold indices."""
        return range(len(self.training_masks))

    @property
    def is_validated(self) -> BoolArray:
        """The mask of the rows that some fold validates on."""
        return self.fold != NO_FOLD

    @property
    def splits(self) -> list[tuple[BoolArray, BoolArray]]:
        """The (validation, training) masks of each fold."""
        return [(self.fold == fold, self.training_masks[fold]) for fold in self.folds]

    @property
    def cross_fit_groups(self) -> IntArray:
        """The group of each validated row, for cross-fitting to the residuals."""
        if len(self.folds) > 1:
            return self.fold[self.is_validated]
        sites = self.sites[self.is_validated]
        blocks = align_groups_to_sites(sites, sites.block)
        return assign_groups_to_folds(blocks, SINGLE_FOLD_GROUP_COUNT, seed=0)

    def get_training_mask(self, fold: int) -> BoolArray:
        """Return the mask of the rows that `fold` trains on; `NO_FOLD` is the final fit."""
        return self.role == TRAIN if fold == NO_FOLD else self.training_masks[fold]

    def get_held_out_mask(self, fold: int) -> BoolArray:
        """Return the mask of the rows that the fit of `fold` is scored or calibrated on."""
        return np.isin(self.role, (TEST, CALIBRATION)) | (self.is_validated & (self.fold == fold))


def apply_role_buffers(sites: Sites, roles: StringArray, buffer: Buffer | None) -> StringArray:
    """Return `roles`, with `BUFFER` for rows that would leak into the test or calibration set."""
    is_test = roles == TEST
    is_near_test = _find_leaking_rows(sites, is_test, buffer)
    is_calibration = (roles == CALIBRATION) & ~is_near_test
    is_near_calibration = _find_leaking_rows(sites, is_calibration, buffer)
    is_excluded = is_near_test | is_near_calibration | (roles == CALIBRATION)
    return np.select([is_test, is_calibration, is_excluded], [TEST, CALIBRATION, BUFFER], TRAIN)


def assign_groups_to_folds(groups: IntArray, fold_count: int, seed: int) -> IntArray:
    """Return each row's fold, keeping `groups` intact and the folds about equal in size.

    Groups go to the currently smallest fold, in descending order of randomly jittered size.
    """
    _, group_index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    jittered_sizes = sizes * np.random.default_rng(seed).uniform(0.5, 1.5, len(sizes))
    group_folds = np.empty(len(sizes), np.int64)
    fold_sizes = [0] * fold_count
    for group in np.argsort(-jittered_sizes).tolist():
        smallest_fold = fold_sizes.index(min(fold_sizes))
        group_folds[group] = smallest_fold
        fold_sizes[smallest_fold] += int(sizes[group])
    return group_folds[group_index]


def align_groups_to_sites(sites: Sites, groups: IntArray) -> IntArray:
    """Return `groups`, with every row of a site in the group of the site's first row."""
    _, first_rows, site_index = np.unique(sites.site, return_index=True, return_inverse=True)
    return groups[first_rows][site_index]


def make_plan(
    sites: Sites, role: StringArray, training_folds: IntArray, buffer: Buffer | None
) -> FoldPlan:
    """Return the plan in which the rows whose `role` is `TRAIN` have `training_folds`."""
    fold = np.full(len(role), NO_FOLD)
    fold[role == TRAIN] = training_folds
    training_masks = np.array(
        [
            (role == TRAIN) & (fold != index) & ~_find_leaking_rows(sites, fold == index, buffer)
            for index in range(fold.max() + 1)
        ]
    )
    return FoldPlan(sites, role, fold, training_masks)


def require_no_leak(plan: FoldPlan, buffer: Buffer | None) -> None:
    """Raise `GuardError` if a fit trains on one of its held-out rows, or their sites or buffers."""
    for fold in (*plan.folds, NO_FOLD):
        is_held_out = plan.get_held_out_mask(fold)
        is_forbidden = is_held_out | _find_leaking_rows(plan.sites, is_held_out, buffer)
        leak_count = (plan.get_training_mask(fold) & is_forbidden).sum()
        if leak_count:
            fit_name = "the final fit" if fold == NO_FOLD else f"fold {fold + 1}"
            raise GuardError(
                f"The fold plan leaks: {fit_name} trains on {leak_count:,} rows that are held out, "
                "or share a site or a buffer with held-out rows."
            )


def _find_leaking_rows(sites: Sites, is_held_out: BoolArray, buffer: Buffer | None) -> BoolArray:
    """Return a mask of the other rows that share a site or a buffer with a held-out row."""
    is_same_site = np.isin(sites.site, sites.site[is_held_out]) & ~is_held_out
    if buffer is None:
        return is_same_site
    return is_same_site | buffer.find_buffered_samples(sites.rows, sites.cols, is_held_out)

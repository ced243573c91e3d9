"""Stratification that keeps each class in every training set. `labels` are class indices."""

import numpy as np

from dsm_platform.arrays import BoolArray, IntArray


def find_single_fold_classes(fold: IntArray, labels: IntArray) -> BoolArray:
    """Return a mask of the rows whose class occurs in one fold only, which never trains on it."""
    class_fold_pairs = np.unique(np.column_stack([labels, fold]), axis=0)
    fold_counts = np.bincount(class_fold_pairs[:, 0])
    return fold_counts[labels] == 1


def rank_sites_by_class(sites: IntArray, labels: IntArray, seed: int) -> IntArray:
    """Return the rank of each row's site, with sites ordered by class and then at random.

    A site with several classes is ranked with its rarest class.
    """
    site_index = np.unique(sites, return_inverse=True)[1]
    class_sizes = np.bincount(labels)
    class_ranks = np.argsort(np.argsort(class_sizes, kind="stable"))
    site_strata = np.full(site_index.max() + 1, len(class_sizes))
    np.minimum.at(site_strata, site_index, class_ranks[labels])
    order = np.lexsort((np.random.default_rng(seed).random(len(site_strata)), site_strata))
    return np.argsort(order)[site_index]


def select_stratified_holdout(
    sites: IntArray, labels: IntArray, fraction: float, seed: int
) -> BoolArray:
    """Return a row mask that selects `fraction` of each class's sites, to within one site.

    The only site of a class is never selected.
    """
    rank = rank_sites_by_class(sites, labels, seed)
    offset = np.random.default_rng(seed).random()
    is_selected = np.floor(offset + fraction * (rank + 1)) > np.floor(offset + fraction * rank)
    is_class_exhausted = is_selected & find_single_fold_classes(is_selected.astype(int), labels)
    return is_selected & ~np.isin(sites, sites[is_class_exhausted])


def redistribute_classes(fold: IntArray, units: IntArray, labels: IntArray) -> IntArray:
    """Return `fold`, with fewer classes confined to a single fold.

    For each such class, the smallest of its `units` whose move reduces the number of confined rows
    is moved to the smallest other fold.
    """
    for label in np.unique(labels[find_single_fold_classes(fold, labels)]):
        in_class = labels == label
        class_units = np.unique(units[in_class])
        is_confined = find_single_fold_classes(fold, labels)
        if len(class_units) == 1 or not is_confined[in_class].any():
            continue
        fold_sizes = np.bincount(fold).astype(float)
        fold_sizes[fold[in_class][0]] = np.inf
        for unit in sorted(class_units, key=lambda unit: np.sum(units == unit)):
            candidate = np.where(units == unit, fold_sizes.argmin(), fold)
            if find_single_fold_classes(candidate, labels).sum() < is_confined.sum():
                fold = candidate
                break
    return fold

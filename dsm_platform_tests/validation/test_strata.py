import numpy as np
import pytest

from dsm_platform.validation.strata import (
    find_single_fold_classes,
    rank_sites_by_class,
    redistribute_classes,
    select_stratified_holdout,
)

CLASS_SIZES = np.array([300, 120, 41, 10, 2, 1])
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(6), CLASS_SIZES))
SITES = np.arange(len(LABELS))


@pytest.mark.parametrize("seed", range(8))
def test_holdout_selects_a_tenth_of_each_class_but_never_its_only_site(seed):
    holdout_sizes = np.bincount(LABELS, select_stratified_holdout(SITES, LABELS, 0.1, seed))
    assert (np.abs(holdout_sizes - CLASS_SIZES / 10) <= 1).all()
    assert (holdout_sizes < CLASS_SIZES).all()


@pytest.mark.parametrize("seed", range(8))
def test_only_a_singleton_class_is_confined_to_one_random_fold(seed):
    fold = rank_sites_by_class(SITES, LABELS, seed) % 5
    assert LABELS[find_single_fold_classes(fold, LABELS)].tolist() == [5]


def test_entire_block_moves_to_keep_a_class_in_training():
    blocks = np.arange(40) // 4
    labels = np.isin(np.arange(40), (0, 20)).astype(int)
    fold = blocks % 5
    new_fold = redistribute_classes(fold, blocks, labels)
    assert find_single_fold_classes(fold, labels).sum() == 2
    assert not find_single_fold_classes(new_fold, labels).any()
    assert (new_fold != fold).sum() == 4
    assert len(np.unique(np.column_stack([blocks, new_fold]), axis=0)) == 10

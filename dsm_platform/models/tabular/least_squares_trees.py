"""Regression trees with the exact splits of CART, for growing many trees on one table.

scikit-learn sorts a feature again at each node. Here it is sorted once for all trees, and a node
orders its rows by setting their ranks in a bitset.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import njit

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.kernels.bitset import count_bits

MIN_VARIANCE = np.finfo(np.float64).eps
WORDS_PER_SORTED_ROW = 16
"""Sorting one row costs about as much as scanning this many empty words of the bitset."""


class PresortedFeatures(NamedTuple):
    """A feature matrix with each feature's sort order. Each field is (features, rows)."""

    values: FloatArray
    rows_by_rank: IntArray
    ranks: IntArray

    @classmethod
    def from_matrix(cls, features: FloatArray) -> Self:
        """Sort each column of (rows, features) `features`."""
        values = np.ascontiguousarray(features.T, np.float32)
        rows_by_rank, ranks = np.empty((2, *values.shape), np.uint32)
        for column, order, column_ranks in zip(values, rows_by_rank, ranks, strict=True):
            order[:] = column.argsort(kind="stable")
            column_ranks[order] = np.arange(len(column))
        return cls(values, rows_by_rank, ranks)


class TreeLimits(NamedTuple):
    """The limits on a tree's growth, named as in scikit-learn."""

    min_samples_leaf: int
    max_features: int
    max_depth: int


@njit(cache=True, nogil=True)
def grow_tree(
    features: PresortedFeatures,
    targets: FloatArray,
    weights: FloatArray,
    rows: IntArray,
    limits: TreeLimits,
    rng: np.random.Generator,
) -> tuple[IntArray, FloatArray, IntArray, IntArray]:
    """Grow a tree on the `rows` of (n, outputs) `targets`. Their `weights` must be positive.

    Return `feature`, `threshold` and `right` as in `Trees`, and the leaf index of all n rows.
    """
    max_node_count = 2 * len(rows) // limits.min_samples_leaf + 1
    feature = np.empty(max_node_count, np.int32)
    right = np.empty(max_node_count, np.int32)
    threshold = np.zeros(max_node_count, np.float32)
    deviations = np.empty_like(targets)
    node_count = 0
    leaf_count = 0
    stack = [(rows, 0, -1)]  # a node's rows, its depth, and its parent if it is a right child
    while stack:
        node_rows, depth, parent = stack.pop()
        if parent >= 0:
            right[parent] = node_count
        split_feature = -1
        split_threshold = np.float32(0)
        if (
            depth < limits.max_depth
            and len(node_rows) >= 2 * limits.min_samples_leaf
            and _centre_targets(targets, weights, node_rows, deviations) > MIN_VARIANCE
        ):
            split_feature, split_threshold = _find_best_split(
                features, deviations, weights, node_rows, limits, rng
            )
        feature[node_count] = split_feature
        threshold[node_count] = split_threshold
        right[node_count] = leaf_count
        if split_feature < 0:
            leaf_count += 1
        else:
            is_left = features.values[split_feature][node_rows] <= split_threshold
            stack.append((node_rows[~is_left], depth + 1, node_count))
            stack.append((node_rows[is_left], depth + 1, -1))
        node_count += 1
    leaf_indices = np.empty(len(targets), np.int32)
    for row in range(len(leaf_indices)):
        node = 0
        while feature[node] >= 0:
            value = features.values[feature[node], row]
            node = node + 1 if value <= threshold[node] else right[node]
        leaf_indices[row] = right[node]
    used = slice(node_count)
    return feature[used].copy(), threshold[used].copy(), right[used].copy(), leaf_indices


@njit(cache=True, nogil=True)
def _centre_targets(
    targets: FloatArray, weights: FloatArray, rows: IntArray, deviations: FloatArray
) -> float:
    """Write the weighted deviations of `rows` from their mean, and return their variance."""
    total_weight = float(weights[rows].sum())
    sum_of_squares = 0.0
    for output in range(targets.shape[1]):
        mean = 0.0
        for row in rows:
            mean += weights[row] * targets[row, output]
        mean /= total_weight
        for row in rows:
            deviations[row, output] = weights[row] * (targets[row, output] - mean)
            sum_of_squares += deviations[row, output] * (targets[row, output] - mean)
    return sum_of_squares / total_weight


@njit(cache=True, nogil=True)
def _find_best_split(
    features: PresortedFeatures,
    deviations: FloatArray,
    weights: FloatArray,
    rows: IntArray,
    limits: TreeLimits,
    rng: np.random.Generator,
) -> tuple[int, np.float32]:
    """Return the best feature and threshold, or a feature of -1 if there is no valid split.

    `max_features` features are drawn at random, and then more until one is not constant.
    """
    candidates = np.arange(len(features.values))
    sorted_rows = np.empty_like(rows)
    rank_bits = np.zeros(len(deviations) // 64 + 1, np.int64)
    left_sums = np.empty(deviations.shape[1])
    total_weight = weights[rows].sum()
    best_gain = 0.0
    best_feature = -1
    best_threshold = np.float32(0)
    has_varying_feature = False
    for draw_count in range(len(candidates)):
        if has_varying_feature and draw_count >= limits.max_features:
            break
        draw = draw_count + int(rng.random() * (len(candidates) - draw_count))
        feature = candidates[draw]
        candidates[draw] = candidates[draw_count]
        values = features.values[feature]
        _sort_rows(
            rows, features.ranks[feature], features.rows_by_rank[feature], rank_bits, sorted_rows
        )
        if values[sorted_rows[0]] == values[sorted_rows[-1]]:
            continue
        has_varying_feature = True
        left_weight = 0.0
        left_sums[:] = 0
        for index in range(len(rows) - limits.min_samples_leaf):
            row = sorted_rows[index]
            left_weight += weights[row]
            squared_norm = 0.0
            for output in range(len(left_sums)):
                left_sums[output] += deviations[row, output]
                squared_norm += left_sums[output] ** 2
            # The reduction in squared error is proportional to squared_norm / weight_product.
            weight_product = left_weight * (total_weight - left_weight)
            if squared_norm > best_gain * weight_product and index + 1 >= limits.min_samples_leaf:
                below = values[row]
                above = values[sorted_rows[index + 1]]
                if below < above and weight_product > 0:
                    best_gain = squared_norm / weight_product
                    best_feature = feature
                    midpoint = np.float32(below / 2 + above / 2)
                    best_threshold = midpoint if midpoint < above else below
    return best_feature, best_threshold


@njit(cache=True, nogil=True)
def _sort_rows(
    rows: IntArray,
    ranks: IntArray,
    rows_by_rank: IntArray,
    rank_bits: IntArray,
    sorted_rows: IntArray,
) -> None:
    """Write `rows` to `sorted_rows` in rank order. `rank_bits` is all zero before and after."""
    if len(rows) * WORDS_PER_SORTED_ROW < len(rank_bits):
        sorted_rows[:] = rows_by_rank[np.sort(ranks[rows])]
        return
    for row in rows:
        rank_bits[ranks[row] >> 6] |= 1 << (ranks[row] & 63)
    sorted_count = 0
    for word_index in range(len(rank_bits)):
        word = rank_bits[word_index]
        rank_bits[word_index] = 0
        while word:
            lowest_bit = count_bits(~word & (word - 1))
            sorted_rows[sorted_count] = rows_by_rank[64 * word_index + lowest_bit]
            word &= word - 1
            sorted_count += 1

"""Forest prediction for batches of 1,024 cells, which traverse each tree together as a bitset.

The cells are first ranked among each feature's thresholds, once for all trees. That gives a table
of the cells at or below each threshold, so a node costs one lookup and no comparison.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.kernels.bitset import (
    BIT_COUNT,
    WORD_COUNT,
    count_bits,
    has_any_bit,
    load_bitset,
    make_empty_bitset,
    store_bitset,
)
from dsm_platform.kernels.simd import (
    LANE_COUNT,
    OUTPUTS_PER_STEP,
    add_masked,
    add_slices,
    allocate_aligned,
)
from dsm_platform.kernels.trees import Trees

BATCH_SIZE = BIT_COUNT


class _LinkedForest(NamedTuple):
    """A forest whose node references are a split's index, or the complement of a leaf's index."""

    roots: IntArray
    splits: IntArray
    """(splits, 3): the threshold's slot, the left child and the right child."""
    leaves: FloatArray
    """(leaves, outputs). Several outputs get a last row of zeros, and columns of SIMD padding."""
    max_tree_splits: int
    output_count: int


class ForestPredictor:
    """A predictor for several forests that read the same features."""

    def __init__(self, forests: Sequence[Trees]) -> None:
        split_features = [forest.feature[forest.feature >= 0] for forest in forests]
        split_thresholds = [forest.threshold[forest.feature >= 0] for forest in forests]
        self.thresholds, self.feature_starts, slots = _index_thresholds(
            np.concatenate(split_features), np.concatenate(split_thresholds)
        )
        boundaries = np.cumsum([len(features) for features in split_features[:-1]], dtype=int)
        self.forests = list(map(_link_nodes, forests, np.split(slots, boundaries)))

    def predict(self, features: FloatArray) -> list[FloatArray]:
        """Return each forest's (n, outputs) mean over its trees, for (features, n) `features`."""
        required_count = len(self.feature_starts) - 1
        if len(features) < required_count:
            raise ValueError(
                f"features must have at least {required_count} rows, one for each feature that "
                f"the trees index; got {len(features)}"
            )
        features = np.ascontiguousarray(features, np.float32)
        cell_count = features.shape[1]
        sums = [np.zeros((cell_count, forest.leaves.shape[1])) for forest in self.forests]
        ranks = np.empty((len(self.thresholds) // 64 + 1, 2), np.int64)
        table_row_count = len(self.feature_starts) * (BATCH_SIZE + 1)
        table = allocate_aligned((table_row_count, WORD_COUNT), np.int64)
        max_node_count = 2 * max(forest.max_tree_splits for forest in self.forests) + 1
        bitsets = allocate_aligned((max_node_count + BATCH_SIZE, WORD_COUNT), np.int64)
        for start in range(0, cell_count, BATCH_SIZE):
            _rank_cells(features, start, self.thresholds, self.feature_starts, ranks, table)
            for forest, totals in zip(self.forests, sums, strict=True):
                batch_totals = totals[start : start + BATCH_SIZE]
                _accumulate_trees(
                    forest.roots, forest.splits, forest.leaves, ranks, table, bitsets, batch_totals
                )
        return [
            np.divide(totals, len(forest.roots), out=totals)[:, : forest.output_count]
            for forest, totals in zip(self.forests, sums, strict=True)
        ]


def _index_thresholds(
    feature: IntArray, threshold: FloatArray
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the thresholds sorted by feature, each feature's start, and each split's slot.

    A slot is an index into the sorted thresholds. The thresholds of a feature that has any are
    padded to a multiple of 64 with at least one NaN.
    """
    parts = [np.empty(0, np.float32)]
    starts = [0]
    slots = np.empty(len(feature), np.int32)
    order = np.argsort(feature.astype(np.min_scalar_type(feature.max(initial=0))), kind="stable")
    for splits in np.split(order, np.cumsum(np.bincount(feature)))[:-1]:
        distinct, inverse = np.unique(threshold[splits], return_inverse=True)
        slots[splits] = starts[-1] + inverse
        padding_count = 64 - len(distinct) % 64 if len(splits) else 0
        parts += [distinct, np.full(padding_count, np.nan, np.float32)]
        starts.append(starts[-1] + len(distinct) + padding_count)
    return np.concatenate(parts), np.array(starts), slots


def _link_nodes(trees: Trees, slots: IntArray) -> _LinkedForest:
    split_nodes = np.flatnonzero(trees.feature >= 0)
    references = ~trees.right.astype(np.int32)
    references[split_nodes] = np.arange(len(split_nodes))
    max_tree_splits = int(np.diff(trees.roots, append=len(references)).max()) // 2
    left_children = references[split_nodes + 1]
    right_children = references[trees.right[split_nodes]]
    splits = np.column_stack([slots, left_children, right_children])
    leaves = trees.leaves
    output_count = leaves.shape[1]
    if output_count > 1:
        leaves = np.pad(leaves, ((0, 1), (0, -output_count % OUTPUTS_PER_STEP)))
    return _LinkedForest(references[trees.roots], splits, leaves, max_tree_splits, output_count)


@njit(cache=True, inline="always")
def _get_table_row(ranks: IntArray, slot: Any) -> int:
    word = np.uint32(slot) >> np.uint32(6)
    return ranks[word, 1] + count_bits(ranks[word, 0] << (~slot & 63))


@njit(cache=True, nogil=True)
def _rank_cells(
    features: FloatArray,
    start: int,
    thresholds: FloatArray,
    feature_starts: IntArray,
    ranks: IntArray,
    table: IntArray,
) -> None:
    """Fill `ranks` and `table` for the batch of cells that begins at `start`.

    Afterwards `table[_get_table_row(ranks, slot)]` is the bitset of the cells at or below
    `thresholds[slot]`. A cell's slot is that of the first threshold that it does not exceed.
    `ranks[:, 0]` has a bit for each occupied slot, 64 to a word, and `ranks[:, 1]` has the table
    row that precedes each word's first occupied slot.
    """
    slots = np.empty(BATCH_SIZE, np.uint32)
    row = 0
    for feature in range(len(feature_starts) - 1):
        values = features[feature, start : start + BATCH_SIZE]
        first_slot = feature_starts[feature]
        stop_slot = feature_starts[feature + 1]
        if first_slot == stop_slot:
            continue
        # A branchless binary search, run for all cells in lockstep.
        search_length = stop_slot - first_slot
        while np.isnan(thresholds[first_slot + search_length - 2]):
            search_length -= 1
        slots[:] = first_slot
        while search_length > 1:
            half = np.uint32(search_length // 2)
            pivots = thresholds[half - 1 :]
            for cell in range(len(values)):
                slots[cell] += half * (not values[cell] <= pivots[slots[cell]])
            search_length -= half
        ranks[first_slot // 64 : stop_slot // 64, 0] = 0
        for slot in slots[: len(values)]:
            ranks[slot >> 6, 0] |= 1 << (slot & 63)
        first_row = row
        for word in range(first_slot // 64, stop_slot // 64):
            ranks[word, 1] = row
            row += count_bits(ranks[word, 0])
        row += 1
        for index in range(first_row, row):
            store_bitset(table, index, make_empty_bitset())
        for cell in range(len(values)):
            cell_row = np.uint32(_get_table_row(ranks, np.int64(slots[cell])))
            table[cell_row, cell >> 6] |= 1 << (cell & 63)
        cumulative = make_empty_bitset()
        for index in range(first_row, row):
            cumulative = cumulative | load_bitset(table, index)
            store_bitset(table, index, cumulative)


@njit(cache=True, nogil=True)
def _accumulate_trees(
    roots: IntArray,
    splits: IntArray,
    leaves: FloatArray,
    ranks: IntArray,
    table: IntArray,
    bitsets: IntArray,
    totals: FloatArray,
) -> None:
    """Add each tree's leaf values to the (cells, outputs) `totals` of one batch.

    Several outputs are added for four trees at a time, which avoids most writes to `totals`.
    """
    cell_count, output_count = totals.shape
    flat_totals = totals.ravel()
    nodes = np.empty(len(bitsets), np.int32)
    has_cells = np.empty(len(bitsets), np.uint8)
    queue = np.empty(BATCH_SIZE + len(bitsets), np.uint32)
    scratch = bitsets[-BATCH_SIZE:]
    leaf_index_lanes = np.empty((WORD_COUNT, LANE_COUNT), np.uint16)
    leaf_indices = leaf_index_lanes.ravel()
    leaf_values = np.empty(BATCH_SIZE)
    leaf_offsets = np.empty(BATCH_SIZE, np.int64)
    offsets = np.empty((4, BATCH_SIZE), np.int64)
    bitsets[0] = 0
    for cell in range(cell_count):
        bitsets[0, cell >> 6] |= 1 << (cell & 63)
    for tree, root in enumerate(roots):
        leaf_count = _traverse_tree(root, splits, ranks, table, bitsets, nodes, has_cells, queue)
        _assign_leaf_indices(bitsets, queue, leaf_count, scratch, leaf_index_lanes)
        if output_count == 1:
            for index in range(leaf_count):
                leaf_values[index] = leaves[np.uint32(~nodes[queue[index]]), 0]
            for cell in range(cell_count):
                flat_totals[cell] += leaf_values[leaf_indices[cell]]
            continue
        for index in range(leaf_count):
            leaf_offsets[index] = ~nodes[queue[index]] * output_count
        for cell in range(cell_count):
            offsets[tree % 4, cell] = leaf_offsets[leaf_indices[cell]]
        if tree % 4 == 3 or tree == len(roots) - 1:
            # An incomplete group of four adds the last row of `leaves`, which is zero.
            offsets[tree % 4 + 1 :] = leaves.size - output_count
            for cell in range(cell_count):
                starts = offsets[0, cell], offsets[1, cell], offsets[2, cell], offsets[3, cell]
                for output in range(0, output_count, OUTPUTS_PER_STEP):
                    add_slices(totals, cell * output_count + output, leaves, starts, output)


@njit(cache=True, nogil=True)
def _traverse_tree(
    root: int,
    splits: IntArray,
    ranks: IntArray,
    table: IntArray,
    bitsets: IntArray,
    nodes: IntArray,
    has_cells: IntArray,
    queue: IntArray,
) -> int:
    """Route the cells of `bitsets[0]` through a tree, and return the number of leaves reached.

    A visit is an index into `nodes`, `bitsets` and `has_cells`. `queue` begins with the visits to
    leaves, and holds the pending visits to splits after index BATCH_SIZE. The traversal is breadth
    first and branchless, so that the processor overlaps the visits.
    """
    head = BATCH_SIZE + 1
    tail = head + (root >= 0)
    nodes[0] = root
    queue[0] = 0
    queue[head] = 0
    leaf_count = np.int64(root < 0)
    visit_count = 1
    while head < tail:
        level_start = visit_count
        for visit in queue[head:tail]:
            node = np.uint32(nodes[visit])
            cells = load_bitset(bitsets, visit)
            left = cells & load_bitset(table, _get_table_row(ranks, np.int64(splits[node, 0])))
            for column, child_cells in ((1, left), (2, cells ^ left)):
                store_bitset(bitsets, visit_count, child_cells)
                nodes[np.uint64(visit_count)] = splits[node, column]
                has_cells[np.uint64(visit_count)] = has_any_bit(child_cells)
                visit_count += 1
        head = tail
        for visit in range(level_start, visit_count):
            leaf_mask = np.int64(nodes[np.uint64(visit)]) >> 63
            is_occupied = has_cells[np.uint64(visit)]
            queue[np.uint64(leaf_count)] = visit
            queue[np.uint64(tail)] = visit
            leaf_count += is_occupied & leaf_mask
            tail += is_occupied & ~leaf_mask
    return int(leaf_count)


@njit(cache=True, nogil=True)
def _assign_leaf_indices(
    bitsets: IntArray, visits: IntArray, count: int, scratch: IntArray, leaf_indices: IntArray
) -> None:
    """Write each cell's index among `bitsets[visits[:count]]`, one binary digit at a time."""
    leaf_indices[:] = 0
    digit = 1
    for index in range(count):
        store_bitset(scratch, index, load_bitset(bitsets, visits[index]))
    while count > 1:
        if count % 2:
            store_bitset(scratch, count, make_empty_bitset())
        count = (count + 1) // 2
        odd_cells = make_empty_bitset()
        for pair in range(count):
            second = load_bitset(scratch, 2 * pair + 1)
            odd_cells = odd_cells | second
            store_bitset(scratch, pair, load_bitset(scratch, 2 * pair) | second)
        store_bitset(scratch, count, odd_cells)
        for word in range(WORD_COUNT):
            add_masked(leaf_indices, word, scratch[count, word], np.uint16(digit))
        digit *= 2

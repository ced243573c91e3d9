"""Decision trees as flat arrays, which is also their storage format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save

from dsm_platform.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Trees:
    """The nodes of one or more trees in depth-first order. Field names are stored tensor names.

    A node's left child is the next node. At a leaf, `feature` is -1 and `right` indexes `leaves`.
    """

    roots: IntArray
    feature: IntArray
    threshold: FloatArray
    right: IntArray
    leaves: FloatArray
    """(leaves, outputs)"""

    @classmethod
    def from_sklearn(cls, tree: Any, values: FloatArray | None = None) -> Self:
        """Convert a fitted `tree_` that was grown depth first.

        `values` of (nodes, outputs) replaces the nodes' predictions.
        """
        is_leaf = tree.children_left < 0
        # The largest float32 not above the threshold splits float32 features exactly as it does.
        threshold = tree.threshold.astype(np.float32)
        is_rounded_up = threshold > tree.threshold
        threshold[is_rounded_up] = np.nextafter(threshold[is_rounded_up], np.float32(-np.inf))
        if values is None:
            values = tree.value.reshape(tree.node_count, -1)
        return cls(
            np.zeros(1, np.int32),
            np.where(is_leaf, -1, tree.feature).astype(np.int32),
            threshold,
            np.where(is_leaf, np.cumsum(is_leaf) - 1, tree.children_right).astype(np.int32),
            np.ascontiguousarray(values[is_leaf], np.float64),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the trees of all `parts` as one forest."""
        roots = []
        right = []
        node_offset = 0
        leaf_offset = 0
        for part in parts:
            roots.append(part.roots + node_offset)
            offsets = np.where(part.feature < 0, leaf_offset, node_offset).astype(np.int32)
            right.append(part.right + offsets)
            node_offset += len(part.feature)
            leaf_offset += len(part.leaves)
        return cls(
            np.concatenate(roots),
            np.concatenate([part.feature for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate(right),
            np.concatenate([part.leaves for part in parts]),
        )

    def to_bytes(self) -> bytes:
        """Serialise the trees as safetensors."""
        return save(vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Deserialise the output of `to_bytes`."""
        return cls(**load(data))

"""Permutation importance (Breiman 2001), of themes and of the zones of a neighbourhood."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.explain.swapping import ExplanationInput
from dsm_platform.models.inputs import Samples


def sample_donors(
    strata: IntArray, rows: IntArray, repeat_count: int, rng: np.random.Generator
) -> IntArray:
    """Return (repeats, rows) donors: another member of each row's stratum, if there is one."""
    order = np.argsort(strata, kind="stable")
    starts = np.searchsorted(strata[order], strata[rows], "left")
    sizes = np.searchsorted(strata[order], strata[rows], "right") - starts
    offsets = rng.integers(1, np.maximum(sizes, 2), (repeat_count, len(rows)))
    return order[starts + (np.argsort(order)[rows] - starts + offsets) % sizes]


def compute_permutation_importance(inputs: ExplanationInput, donors: IntArray) -> FloatArray:
    """Return (rows, themes): the increase in each row's loss when a theme comes from a donor."""
    single_swaps = np.eye(len(inputs.themes), dtype=bool)[:, None, None]
    permuted_losses = inputs.compute_losses(inputs.predict_with_swaps(donors, single_swaps)).mean(
        axis=1
    )
    original_losses = inputs.compute_losses(inputs.predict(inputs.pool[inputs.rows]))
    return (permuted_losses - original_losses).T


def make_zone_masks(patch_px: int, windows: Sequence[int]) -> dict[str, BoolArray]:
    """Return masks of the centre, each ring of the patch, and each window less the next smaller."""
    sides_px = sorted({1, patch_px, *windows})
    offsets = np.abs(np.arange(sides_px[-1]) - sides_px[-1] // 2)
    ring = np.maximum(offsets[:, None], offsets)
    zones = {"centre": ring == 0}
    for radius in range(1, patch_px // 2 + 1):
        zones[f"ring {radius}"] = ring == radius
    for inner_px, outer_px in pairwise(sides_px):
        zones[f"window {outer_px}"] = (ring > inner_px // 2) & (ring <= outer_px // 2)
    return zones


def compute_context_importance(
    inputs: ExplanationInput,
    patches: FloatArray,
    donor_patches: FloatArray,
    zones: Sequence[BoolArray],
    make_samples: Callable[[FloatArray], Samples],
) -> FloatArray:
    """Return (rows, zones): the increase in loss when a zone of every layer comes from a donor.

    The patches are (layers, rows, side, side), as wide as the widest window.
    """

    def compute_swapped_losses(zone: BoolArray) -> FloatArray:
        samples = make_samples(np.where(zone, donor_patches, patches))
        return inputs.compute_losses(inputs.predict(samples))

    original_losses = compute_swapped_losses(np.zeros((1, 1), bool))
    permuted_losses = np.array([compute_swapped_losses(zone) for zone in zones])
    return (permuted_losses - original_losses).T

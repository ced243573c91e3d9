"""Conformal quantiles: split (Lei et al. 2018) and CV+ (Barber et al. 2021)."""

from math import ceil

import numpy as np
from numba import njit

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.errors import InputError

ROUNDING_TOLERANCE = 1e-9
BISECTION_STEPS = 24  # the number of bits in a float32 significand


def require_score_count(count: int, coverage: float) -> None:
    """Raise `InputError` if `count` scores are too few for `coverage`, a fraction."""
    min_count = ceil(coverage / (1 - coverage) - ROUNDING_TOLERANCE)
    if count < min_count:
        raise InputError(
            f"A {100 * coverage:g}% interval needs {min_count:,} residuals, and there are "
            f"{count:,}. They allow a level of up to {100 * count // (count + 1)}."
        )


def compute_block_weights(blocks: IntArray) -> FloatArray:
    """Return row weights with mean 1 and an equal total for each block (Dunn et al. 2023)."""
    _, block_index, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    return len(blocks) / len(counts) / counts[block_index]


def compute_conformal_quantile(
    scores: FloatArray, coverage: float, weights: FloatArray | None = None
) -> float:
    """Return the ⌈(n + 1) coverage⌉-th smallest score, or the score at that cumulative weight."""
    require_score_count(len(scores), coverage)
    order = np.argsort(scores)
    cumulative_weights = np.cumsum(np.ones(len(scores)) if weights is None else weights[order])
    index = np.searchsorted(cumulative_weights, _compute_rank(len(scores), coverage))
    return float(scores[order][index])


def compute_cv_plus_quantile(
    shifts: FloatArray, scores: FloatArray, folds: IntArray, probability: float
) -> FloatArray:
    """Return, for each cell, a quantile of every score plus the shift of the score's fold.

    `shifts` is (folds, cells). The result never decreases as `probability` increases.
    """
    order = np.lexsort((scores, folds))
    fold_starts = np.searchsorted(folds[order], np.arange(len(shifts) + 1))
    cell_shifts = np.ascontiguousarray(shifts.T, np.float64)
    return _bisect_quantiles(
        cell_shifts, scores[order], fold_starts, _compute_rank(len(scores), probability)
    )


def _compute_rank(count: int, coverage: float) -> float:
    return min((count + 1) * coverage, count) * (1 - ROUNDING_TOLERANCE)


@njit(cache=True, nogil=True)
def _bisect_quantiles(
    shifts: FloatArray, scores: FloatArray, fold_starts: IntArray, rank: float
) -> FloatArray:
    """Return each cell's shifted score of order `rank`, by bisection.

    The initial bracket is independent of `rank`, so the result is exactly monotone in it.
    """
    quantiles = np.empty(len(shifts))
    min_score, max_score = scores.min(), scores.max()
    for cell in range(len(shifts)):
        low, high = min_score + shifts[cell].min(), max_score + shifts[cell].max()
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            count = 0
            for fold in range(shifts.shape[1]):
                fold_scores = scores[fold_starts[fold] : fold_starts[fold + 1]]
                count += np.searchsorted(fold_scores, middle - shifts[cell, fold], "right")
            if count >= rank:
                high = middle
            else:
                low = middle
        quantiles[cell] = high
    return quantiles

"""Confidence intervals that invert a sign-flip test over spatial blocks of correlated errors.

Each subset includes each block with probability 1/2 (Hartigan 1969). The quantiles of the subsets'
means invert the test, so the level holds for any number and size of blocks if their errors are
symmetric, as the differences between two exchangeable models are. The percentile bootstrap, which
draws with replacement, is too narrow below about 50 blocks.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import Any

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray

SUBSET_COUNT = 2048
SUBSETS_PER_BATCH = 128
TAIL_PROBABILITY = 0.025
TIE_TOLERANCE = 1e-12


def compute_subset_means(values: Sequence[Any], blocks: IntArray) -> FloatArray:
    """Return (series, 1 + subsets): each series' mean, then its mean in each subset of `blocks`.

    The subsets depend only on the number of blocks. The mean of an empty subset is NaN.
    """
    _, block, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    sums = np.array([sizes, *(np.bincount(block, series) for series in values)], float)
    totals = np.hstack([sums @ included.T for included in _generate_subsets(len(sizes))])
    with np.errstate(invalid="ignore"):
        return totals[1:] / totals[0]


def _generate_subsets(block_count: int) -> Iterator[BoolArray]:
    """Yield (subsets, block_count) batches: the full set, then every subset or a random sample."""
    yield np.ones((1, block_count), bool)
    if 2**block_count <= SUBSET_COUNT:
        yield (np.arange(2**block_count)[:, None] >> np.arange(block_count)) % 2 == 1
        return
    rng = np.random.default_rng(0)
    for _ in range(SUBSET_COUNT // SUBSETS_PER_BATCH):
        yield rng.integers(2, size=(SUBSETS_PER_BATCH, block_count), dtype=bool)


def add_confidence_limits(subset_scores: Mapping[str, FloatArray]) -> dict[str, Any]:
    """Return each score with its 95% limits, `<name>_low` and `<name>_high`.

    Each array holds the estimate, then its value in each subset. The limits are None if fewer than
    6 blocks define the score, or if it does not vary: an accuracy of 100% is not a certainty.
    """
    summary: dict[str, Any] = {}
    for name, values in subset_scores.items():
        low, high = _compute_limits(values[1:])
        if low is not None and high is not None and isclose(low, high, rel_tol=TIE_TOLERANCE):
            low = high = None
        summary |= _label_estimate(name, values[0], low, high)
    return summary


def compute_paired_differences(
    first: Mapping[str, FloatArray], second: Mapping[str, FloatArray]
) -> dict[str, Any]:
    """Return `first` minus `second` with 95% limits, which are None for fewer than 6 blocks.

    Both must have been computed on the same subsets of blocks.
    """
    summary: dict[str, Any] = {}
    for name, scores in first.items():
        # Rounding must not give a sign to the difference between equal counts of correct classes.
        is_tie = np.isclose(scores, second[name], rtol=TIE_TOLERANCE, atol=0)
        values = np.where(is_tie, 0.0, scores - second[name])
        summary |= _label_estimate(name, values[0], *_compute_limits(values[1:]))
    return summary


def _compute_limits(subset_values: FloatArray) -> tuple[float, float] | tuple[None, None]:
    """Return the 95% limits. An undefined subset excludes no value, so it counts in both tails."""
    defined = np.sort(subset_values[np.isfinite(subset_values)])
    undefined_count = len(subset_values) - len(defined)
    rank = int(TAIL_PROBABILITY * len(subset_values)) - undefined_count
    return (float(defined[rank]), float(defined[-1 - rank])) if rank >= 0 else (None, None)


def _label_estimate(
    name: str, estimate: float, low: float | None, high: float | None
) -> dict[str, float | None]:
    value = float(estimate) if np.isfinite(estimate) else None
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def compute_subset_errors(
    observed: FloatArray, predicted: FloatArray, blocks: IntArray
) -> dict[str, FloatArray]:
    """Return the RMSE and the MAE, each followed by its value in each subset of `blocks`."""
    errors = predicted - observed
    mse, mae = compute_subset_means([errors**2, np.abs(errors)], blocks)
    return {"rmse": np.sqrt(mse), "mae": mae}

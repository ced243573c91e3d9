"""Scores prediction intervals and prediction sets against observations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray


def compute_interval_scores(
    observed: FloatArray, lower: FloatArray, upper: FloatArray, level: float
) -> dict[str, Any]:
    """Return the coverage, mean width and interval score of (rows,) bounds at `level` percent.

    The interval score (Gneiting and Raftery 2007) is the width plus a penalty for each miss.
    """
    exceedance = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
    return {
        "coverage": float(np.mean(exceedance == 0)),
        "lower_holds": float(np.mean(observed >= lower)),
        "upper_holds": float(np.mean(observed <= upper)),
        "width": float(np.mean(upper - lower)),
        "interval_score": float(np.mean(upper - lower + 2 / (1 - level / 100) * exceedance)),
    }


def summarize_coverage(
    score_rows: Callable[[BoolArray], dict[str, Any]],
    is_inside_aoa: BoolArray,
    extra_subsets: dict[str, BoolArray],
    blocks: IntArray,
) -> dict[str, list[dict[str, Any]]]:
    """Return the scores of all rows, inside and outside the AOA, `extra_subsets` and each block."""

    def score_subsets(subsets: dict[str, BoolArray]) -> list[dict[str, Any]]:
        return [
            {"part": name, "n": int(mask.sum())} | score_rows(mask)
            for name, mask in subsets.items()
            if mask.any()
        ]

    standard_subsets = {
        "all": np.ones(len(is_inside_aoa), bool),
        "inside AOA": is_inside_aoa,
        "outside AOA": ~is_inside_aoa,
    }
    block_subsets = {
        f"block {number}": blocks == block for number, block in enumerate(np.unique(blocks), 1)
    }
    return {
        "coverage": score_subsets(standard_subsets | extra_subsets),
        "coverage_by_block": score_subsets(block_subsets),
    }

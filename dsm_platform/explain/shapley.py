"""Sampled Shapley values: SHAP (Lundberg and Lee 2017) and SAGE (Covert et al. 2020).

Along a permutation of the themes, a background sample takes the row's values one theme at a time.
The increments sum to the total difference, so the Shapley values do too, however few permutations
are sampled.
"""

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.explain.swapping import ExplanationInput


def compute_shap_values(
    inputs: ExplanationInput, background: IntArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the (rows, themes) SHAP values and the (rows,) base, the mean background prediction.

    If the model has several outputs, the highest at each row is explained.
    """
    ranks = _sample_theme_ranks(inputs, (len(background) + 1) // 2, rng)
    ranks = np.concatenate([ranks, ranks.max() - ranks])[: len(background)]  # antithetic pairs
    path = _predict_path(inputs, background, ranks)
    path = path[..., np.arange(len(inputs.rows)), path[-1, 0].argmax(axis=1)]
    return _compute_theme_increments(path, ranks).mean(axis=0), path[0].mean(axis=0)


def compute_sage_values(
    inputs: ExplanationInput, background: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Return (rows, themes): the decrease in each row's loss when a theme is added."""
    ranks = _sample_theme_ranks(inputs, 1, rng)
    path_losses = inputs.compute_losses(
        _predict_path(inputs, background, ranks).mean(axis=1, keepdims=True)
    )
    return -_compute_theme_increments(path_losses, ranks)[0]


def _sample_theme_ranks(
    inputs: ExplanationInput, permutation_count: int, rng: np.random.Generator
) -> IntArray:
    """Return (permutations, rows, themes): each theme's position in a random permutation."""
    return rng.random((permutation_count, len(inputs.rows), len(inputs.themes))).argsort(axis=2)


def _predict_path(inputs: ExplanationInput, background: IntArray, ranks: IntArray) -> FloatArray:
    """Return (themes + 1, background, rows, outputs): the predictions as themes are added."""
    steps = range(len(inputs.themes) + 1)
    donors = background[:, None]
    return np.array([inputs.predict_with_swaps(donors, ranks >= step) for step in steps])


def _compute_theme_increments(path: FloatArray, ranks: IntArray) -> FloatArray:
    return np.take_along_axis(np.moveaxis(np.diff(path, axis=0), 0, 2), ranks, axis=2)

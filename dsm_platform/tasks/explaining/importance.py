"""Measure permutation importance: of themes for explanations, and of layers for the DI."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, PATCH_STORE
from dsm_platform.engine.context import BuildContext
from dsm_platform.explain.permutation import compute_permutation_importance, sample_donors
from dsm_platform.explain.swapping import get_variable_indices
from dsm_platform.tasks.explaining.batches import (
    Batch,
    concatenate_rows,
    get_validated_rows,
    make_batches,
    resolve_theme_masks,
)

PREDICTION_BUDGET = 40_000
"""Permutations are repeated until they have taken about this many predictions."""
MAX_REPEATS = 10
MAX_LAYER_IMPORTANCE_ROWS = 10_000


def measure_permutation_losses(
    context: BuildContext, batches: Sequence[Batch], label: str, stratum_column: str | None = None
) -> FloatArray:
    """Return the (rows, themes) increase in loss when each theme is permuted.

    Values are exchanged only between rows with the same `stratum_column` in the fold plan.
    `label` names the progress.
    """
    table = read_plan(context.require(FOLD_PLAN)).table
    strata = np.zeros(len(table), int)
    if stratum_column:
        strata = table[stratum_column].rank("dense").fill_null(0).to_numpy()
    predictions_per_repeat = len(batches[0].theme_masks) * len(concatenate_rows(batches))
    repeat_count = min(PREDICTION_BUDGET // predictions_per_repeat + 1, MAX_REPEATS)
    task = partial(_permute_batch, strata, repeat_count)
    return np.concatenate(list(context.executor.map(task, batches, label, on_device=True)))


def measure_layer_importance(context: BuildContext) -> dict[str, float]:
    """Return each layer's weight in the dissimilarity index, from 0 to 1.

    Importance is measured with each fold's models, on the rows that the fold validates.
    """
    layers = context.get_summary(PATCH_STORE)["layers"]
    themes = resolve_theme_masks(context, {})
    batches = make_batches(context, get_validated_rows(context), themes, MAX_LAYER_IMPORTANCE_ROWS)
    increases = measure_permutation_losses(context, batches, "Explaining: permutation").mean(axis=0)
    variable_indices = get_variable_indices(read_samples(context.require(PATCH_STORE)))
    # The square root is in the target's unit, so a distance becomes a difference in effect.
    effects = np.sqrt(np.maximum(increases[variable_indices], 0))
    weights = effects / effects.max() if effects.any() else np.ones(len(layers))
    return dict(zip(layers, weights.tolist(), strict=True))


def _permute_batch(strata: IntArray, repeat_count: int, batch: Batch) -> FloatArray:
    donors = sample_donors(strata, batch.rows, repeat_count, batch.make_rng())
    return compute_permutation_importance(batch.load_input(), donors)

"""Accumulated local effects (Apley and Zhu 2020). A layer's neighbourhood is shifted with it."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.explain.swapping import ExplanationInput
from dsm_platform.models.history import list_summary_names
from dsm_platform.models.inputs import Samples

MAX_BIN_COUNT = 20
ROWS_PER_BIN = 10


def compute_bin_edges(samples: Samples, categorical: Collection[str]) -> dict[str, FloatArray]:
    """Return quantile bin edges for each non-constant continuous layer and series mean."""
    series_means = list_summary_names(
        samples.history.variables if samples.history else (), ["mean"]
    )
    bin_count = int(np.clip(len(samples) // ROWS_PER_BIN, 2, MAX_BIN_COUNT))
    probabilities = np.linspace(0, 1, bin_count + 1)
    edges_by_layer = {
        name: np.unique(
            np.quantile(get_layer_values(samples, name), probabilities, method="inverted_cdf")
        )
        for name in (*samples.stack_layers, *series_means)
        if name not in categorical
    }
    return {name: edges for name, edges in edges_by_layer.items() if len(edges) > 1}


def get_layer_values(samples: Samples, layer: str) -> FloatArray:
    """Return the (rows,) values of `layer` at the samples' centre cells."""
    return samples.centre[samples.layers.index(layer)]


def compute_local_effects(inputs: ExplanationInput, layer: str, edges: FloatArray) -> FloatArray:
    """Return (rows, outputs): each row's prediction at its upper bin edge minus at its lower."""
    samples = inputs.pool[inputs.rows]
    values = get_layer_values(samples, layer)
    bins = _assign_bins(values, edges)
    at_lower_edge = _shift_layer(samples, layer, edges[bins] - values)
    at_upper_edge = _shift_layer(samples, layer, edges[bins + 1] - values)
    return inputs.predict(at_upper_edge) - inputs.predict(at_lower_edge)


def accumulate_effects(
    values: FloatArray, edges: FloatArray, effects: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the centred curve at `edges`, (edges, outputs), and at `values`, (rows, outputs)."""
    in_bin = _assign_bins(values, edges) == np.arange(len(edges) - 1)[:, None]
    increments = in_bin @ effects / np.maximum(in_bin.sum(axis=1, keepdims=True), 1)
    curve = np.cumsum(np.vstack([np.zeros_like(increments[:1]), increments]), axis=0)
    row_effects = np.transpose([np.interp(values, edges, column) for column in curve.T])
    mean_effect = row_effects.mean(axis=0)
    return curve - mean_effect, row_effects - mean_effect


def _assign_bins(values: FloatArray, edges: FloatArray) -> IntArray:
    return np.maximum(np.searchsorted(edges, values) - 1, 0)


def _shift_layer(samples: Samples, layer: str, offsets: FloatArray) -> Samples:
    """Return `samples` with the (rows,) `offsets` added to `layer` and its patches or series."""
    layer_index = samples.layers.index(layer)

    def add_offsets(values: FloatArray) -> FloatArray:
        result = values.copy()
        result[layer_index] += offsets.reshape(-1, *[1] * (values.ndim - 2))
        return result

    shifted = replace(samples, centre=add_offsets(samples.centre))
    history = samples.history
    if history and layer not in samples.stack_layers:
        values = history.values.copy()
        values[:, history.variables.index(layer.rpartition(" ")[0])] += offsets
        return replace(shifted, history=replace(history, values=values, _cache={}))
    return replace(
        shifted,
        means={window: add_offsets(means) for window, means in samples.means.items()},
        load_patches=cache(lambda: add_offsets(samples.load_patches()[:, samples.cells])),
        cells=np.arange(len(samples)),
    )

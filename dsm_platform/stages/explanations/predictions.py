"""The methods that explain predictions and read no labels: SHAP and ALE."""

from functools import partial

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.summaries import PATCH_STORE
from dsm_platform.explain import effects
from dsm_platform.explain.shapley import compute_shap_values
from dsm_platform.explain.swapping import get_variable_indices
from dsm_platform.report.canvas import append_unit
from dsm_platform.report.explanations import draw_effects_figure
from dsm_platform.report.tables import encode_csv
from dsm_platform.stages.explanations.job import Importances, MethodJob
from dsm_platform.stages.explanations.shap_maps import write_shap_maps
from dsm_platform.tasks.explaining.batches import Batch, concatenate_rows

BASE_VALUE_NAME = "(base)"


def explain_by_shap(job: MethodJob) -> Importances:
    """Write the SHAP values of the explained rows and any maps, and return their magnitudes."""
    batches = job.make_batches()
    rows = concatenate_rows(batches)
    results = job.run_tasks(partial(_compute_shap, job.sample_background()), batches)
    values = np.concatenate(list(results))
    names = [*job.themes, BASE_VALUE_NAME]
    columns = [
        pl.Series(f"shap {name}", column) for name, column in zip(names, values.T, strict=True)
    ]
    table = job.labelled.table[rows].select("survey", "row", "id").hstack(columns)
    table.write_parquet(job.writer.prepare_path("shap.parquet"))
    if job.config.has_maps:
        write_shap_maps(job, names, batches[0].theme_masks)
    measure = append_unit("Mean absolute SHAP value", job.output_unit)
    return Importances(list(job.themes), rows, np.abs(values[:, :-1]), measure)


def explain_by_ale(job: MethodJob) -> Importances:
    """Write each layer's accumulated local effects, and return their magnitudes by theme."""
    batches = job.make_batches()
    rows = concatenate_rows(batches)
    samples = batches[0].models.pool[rows]
    categorical = job.context.get_summary(PATCH_STORE)["categorical"]
    edges_by_layer = effects.compute_bin_edges(samples, categorical)
    results = job.run_tasks(partial(_compute_local_effects, edges_by_layer), batches)
    local_effects = np.concatenate(list(results), axis=1)
    measure = append_unit("Mean absolute accumulated effect", job.output_unit)
    if not edges_by_layer:
        return Importances([], rows, np.empty((len(rows), 0)), measure)

    variable_themes = np.array(list(job.themes))[batches[0].theme_masks.argmax(axis=0)]
    layer_themes = variable_themes[get_variable_indices(samples)]
    curves = {}
    effects_by_theme: dict[str, FloatArray] = {}
    for (layer, edges), layer_effects in zip(edges_by_layer.items(), local_effects, strict=True):
        values = effects.get_layer_values(samples, layer)
        curves[layer], row_effects = effects.accumulate_effects(values, edges, layer_effects)
        theme = str(layer_themes[samples.layers.index(layer)])
        effects_by_theme[theme] = effects_by_theme.get(theme, 0.0) + row_effects
    _write_curves(job, edges_by_layer, curves)
    magnitudes = np.abs(list(effects_by_theme.values())).sum(axis=2).T
    return Importances(list(effects_by_theme), rows, magnitudes, measure)


def _write_curves(
    job: MethodJob, edges_by_layer: dict[str, FloatArray], curves: dict[str, FloatArray]
) -> None:
    """Write the table and the figure of `curves`, which are (edges, outputs) by layer."""
    outputs = job.labelled.target.output_names or (job.config.label,)
    rows = [
        {"layer": layer, "value": float(edge), "of": output, "effect": float(effect)}
        for layer, curve in curves.items()
        for edge, edge_effects in zip(edges_by_layer[layer], curve, strict=True)
        for output, effect in zip(outputs, edge_effects, strict=True)
    ]
    job.writer.write_bytes("curves.csv", encode_csv(pl.DataFrame(rows)))
    figure = draw_effects_figure(edges_by_layer, curves, outputs, job.output_unit)
    job.writer.write_bytes("figures/ale.png", figure)


def _compute_shap(background: IntArray, batch: Batch) -> FloatArray:
    """Return (rows, themes + 1): each theme's SHAP value, followed by the base value."""
    return np.column_stack(compute_shap_values(batch.load_input(), background, batch.make_rng()))


def _compute_local_effects(edges_by_layer: dict[str, FloatArray], batch: Batch) -> FloatArray:
    """Return the (layers, rows, outputs) change in prediction across each row's bin."""
    explanation_input = batch.load_input()
    local_effects = [
        effects.compute_local_effects(explanation_input, layer, edges)
        for layer, edges in edges_by_layer.items()
    ]
    return np.reshape(local_effects, (len(edges_by_layer), *batch.observed.shape))

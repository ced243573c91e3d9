"""Fit the area of applicability and every kind of interval or set. No test label is read."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.catalog.ensembles import read_member_outputs, read_predictor
from dsm_platform.catalog.files import OUT_OF_FOLD_FILE
from dsm_platform.catalog.fold_plans import fit_encoder, read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import (
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    PATCH_STORE,
    CalibrationSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError
from dsm_platform.region.schema import ApplicabilitySettings
from dsm_platform.report.plots import draw_histogram_figure
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.targets.base import CalibrationRows
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.intervals import CellPredictions
from dsm_platform.validation import roles


def calibrate(
    context: BuildContext, settings: ApplicabilitySettings, writer: ArtifactWriter
) -> CalibrationSummary:
    """Write the `calibration` artifact, and return its summary."""
    labelled = read_plan(context.require(FOLD_PLAN))
    plan = labelled.plan
    samples = read_samples(context.require(PATCH_STORE))[labelled.cells]
    layer_weights = _get_layer_weights(context, settings)
    applicability, validated_di = _fit_applicability(context, layer_weights)
    ensemble = context.require(FINAL_ENSEMBLE)
    predictor = read_predictor(ensemble, with_folds=True)

    def select_rows(
        mask: BoolArray, prediction: FloatArray, di: FloatArray | None = None
    ) -> CalibrationRows:
        @cache
        def predict_cells() -> CellPredictions:
            outputs = read_member_outputs(context.store, predictor.members, labelled.cells[mask])
            cells = predictor.predict(applicability, samples[mask], outputs)
            return replace(cells, prediction=prediction, di=cells.di if di is None else di)

        return CalibrationRows(
            labelled.values[mask],
            prediction,
            plan.sites.block[mask],
            plan.fold[mask],
            predict_cells,
        )

    out_of_fold = pl.read_parquet(ensemble.read_bytes(OUT_OF_FOLD_FILE))["prediction"].to_numpy()
    validated = select_rows(plan.is_validated, out_of_fold, validated_di)
    held_out = None
    is_held_out = plan.role == roles.CALIBRATION
    if is_held_out.any():
        final = predictor.final
        outputs = read_member_outputs(context.store, final.members, labelled.cells[is_held_out])
        held_out = select_rows(is_held_out, final.predict(outputs))
    calibration = labelled.target.calibrate(validated, plan.cross_fit_groups, held_out)

    for name, content in (applicability.save() | calibration.files).items():
        writer.write_bytes(name, content)
    marks = {"threshold": applicability.threshold}
    figure = draw_histogram_figure(validated_di, "Dissimilarity index, out of fold", marks)
    writer.write_bytes("figures/dissimilarity.png", figure)
    return {
        "residuals": calibration.residual_counts,
        "di_threshold": applicability.threshold,
        "di_weights": [{"layer": name, "weight": weight} for name, weight in layer_weights.items()],
    }


def _get_layer_weights(context: BuildContext, settings: ApplicabilitySettings) -> dict[str, float]:
    """Return how much each layer counts in the dissimilarity index."""
    if settings.weights == "importance":
        from dsm_platform.tasks.explaining.importance import measure_layer_importance

        return measure_layer_importance(context)
    weights = {} if settings.weights == "equal" else settings.weights
    return {name: weights.get(name, 1.0) for name in context.get_summary(PATCH_STORE)["layers"]}


def _fit_applicability(
    context: BuildContext, layer_weights: dict[str, float]
) -> tuple[Applicability, FloatArray]:
    """Return the area of applicability, and each validated row's out-of-fold DI."""
    fold_plan, patch_store = context.require(FOLD_PLAN), context.require(PATCH_STORE)
    labelled = read_plan(fold_plan)
    plan = labelled.plan
    encoder = fit_encoder(fold_plan, patch_store)[1]
    channel_weights = np.array([layer_weights[channel.layer] for channel in encoder.channels])
    if not channel_weights.any():
        raise InputError("applicability.weights: no layer that varies has a weight above 0.")
    is_train = plan.role == roles.TRAIN
    samples = read_samples(patch_store)[labelled.cells[is_train]]
    splits = [(validates[is_train], trains[is_train]) for validates, trains in plan.splits]
    applicability, di = Applicability.fit(samples, encoder, splits, channel_weights)
    return applicability, di[plan.is_validated[is_train]]

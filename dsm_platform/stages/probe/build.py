"""Map the sampled cells through the tile path, and compare each model with its training."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.ensembles import load_tile_path, read_member_outputs, read_predictor
from dsm_platform.catalog.files import OUT_OF_FOLD_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_cells
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import (
    COVARIATE_STACK,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    PATCH_STORE,
    ProbedModel,
    ProbeSummary,
)
from dsm_platform.covariates.stack import Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.mapping.probe import (
    SERIES_WINDOW_COUNT,
    TOLERANCE_SD,
    WINDOW_COUNT,
    predict_sampled_cells,
    select_probe_windows,
)
from dsm_platform.models.interface import Compute
from dsm_platform.series.archive import Archive
from dsm_platform.stages.probe.config import ProbeConfig
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.tuning.ensemble import Ensemble
from dsm_platform.validation.metrics import compute_rmse

# A smaller map takes seconds, so reduced precision would save nothing that matters.
MIN_REDUCED_PRECISION_CELLS = 4_000_000
MAX_PRECISION_ERROR_SHARE = 0.01
"""Of the cross-validated RMSE."""


@dataclass(frozen=True)
class _ProbeTask:
    store: Store
    stack: Stack
    archive: Archive | None
    patch_store: Artifact
    ensemble: Artifact
    with_folds: bool
    device: str
    target_sd: float
    is_large_map: bool


def run_probe(context: BuildContext, config: ProbeConfig) -> ProbeSummary:
    """Return the probe's summary. It runs as a task, on a worker like those that map."""
    task = _ProbeTask(
        context.store,
        open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue),
        config.archive,
        context.require(PATCH_STORE),
        context.require(FINAL_ENSEMBLE),
        config.with_folds,
        context.device,
        read_plan(context.require(FOLD_PLAN)).target_sd,
        context.get_summary(COVARIATE_STACK)["valid_cells"] >= MIN_REDUCED_PRECISION_CELLS,
    )
    (summary,) = context.executor.map(
        _probe_models, [task], "Probing the tile path", on_device=True
    )
    return summary


def _probe_models(task: _ProbeTask) -> ProbeSummary:
    predictor = read_predictor(task.ensemble, task.with_folds)
    sampled_cells = read_cells(task.patch_store)
    rows, cols = sampled_cells.select("cell_row", "cell_col").to_numpy().T
    dates = (task.archive, sampled_cells["step"].to_numpy()) if task.archive else None
    windows = select_probe_windows(
        task.stack, rows, cols, SERIES_WINDOW_COUNT if dates else WINDOW_COUNT
    )
    cells = np.concatenate([window.cells for window in windows])

    def map_cells(compute: Compute) -> list[FloatArray]:
        path = load_tile_path(task.store, predictor.members, compute)
        return predict_sampled_cells(path, task.stack, windows, rows, cols, dates)

    outputs = map_cells(Compute(task.device))
    expected_outputs = read_member_outputs(task.store, predictor.members, cells)
    models: list[ProbedModel] = []
    for member, actual, expected in zip(predictor.members, outputs, expected_outputs, strict=True):
        errors = np.nan_to_num(np.abs(actual - expected), nan=1e30).max(axis=(1, 2))
        for seed, error_sd in enumerate((errors / task.target_sd).tolist(), start=1):
            models.append({"family": member.config.family_name, "seed": seed, "error_sd": error_sd})
    worst_error_sd = max(model["error_sd"] for model in models)

    final = predictor.final
    error_share = None
    if task.is_large_map and _supports_reduced_precision(final, task.device):
        member_count = len(final.members)
        reduced = final.predict(map_cells(Compute(task.device, "bfloat16"))[:member_count])
        table = pl.read_parquet(task.ensemble.read_bytes(OUT_OF_FOLD_FILE))
        cv_rmse = compute_rmse(table["observed"].to_numpy(), table["prediction"].to_numpy())
        error_share = compute_rmse(final.predict(outputs[:member_count]), reduced) / (cv_rmse or 1)
    is_harmless = error_share is not None and error_share < MAX_PRECISION_ERROR_SHARE
    return {
        "agrees": worst_error_sd <= TOLERANCE_SD,
        "worst_error_sd": worst_error_sd,
        "tolerance_sd": TOLERANCE_SD,
        "cells": len(cells),
        "bfloat16_error_share_of_rmse": error_share,
        "precision": "bfloat16" if is_harmless else "float32",
        "members": models,
    }


def _supports_reduced_precision(ensemble: Ensemble, device: str) -> bool:
    if not any(member.config.family.reduced_precision for member in ensemble.members):
        return False
    from dsm_platform.models.torch_setup import has_bfloat16

    return has_bfloat16(device)

"""Run fits as tasks. Each is stored when it finishes, so a search or a refit resumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from safetensors.numpy import save

from dsm_platform.catalog.ensembles import read_model, read_predictions
from dsm_platform.catalog.files import ENCODER_FILE, FIT_PREDICTIONS_FILE
from dsm_platform.catalog.fold_plans import get_validation_settings, read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, PATCH_STORE, VIRTUAL_STORE
from dsm_platform.engine.context import BuildContext
from dsm_platform.models.interface import Compute, Model
from dsm_platform.store.artifacts import Artifact, ArtifactWriter, Store
from dsm_platform.store.hashing import derive_seed
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.tasks.training_sets import TrainingSets, load_training
from dsm_platform.tuning.fits import FailedFit, Fit, FitRequest
from dsm_platform.tuning.out_of_fold import OutOfFoldRows

FIT_VERSION = 4
"""Raise it when a family would fit another model to the same rows, config and seed."""


@dataclass(frozen=True)
class FitJob:
    """What all the fits of one fold plan share. It is small to send to a worker."""

    store: Store
    training_sets: TrainingSets
    seed: int
    device: str

    def get_spec(self, request: FitRequest) -> ArtifactSpec:
        """Return the spec of the `fit` artifact for `request`."""
        config = request.config.to_dict()
        settings = {
            "config": config,
            "fold": request.fold,
            "seed": derive_seed(self.seed, config, request.fold, request.replicate),
            "budget": request.budget,
            "plain": self.training_sets.unweighted,
            "training_sets": self.training_sets.content_hash,
        }
        return ArtifactSpec("fit", FIT_VERSION, self.training_sets.store_keys, settings=settings)


class Fitter:
    """Fits models to one fold plan. `unweighted` leaves out class weights and virtual samples."""

    def __init__(self, context: BuildContext, unweighted: bool = False) -> None:
        fold_plan = context.require(FOLD_PLAN)
        self.executor = context.executor
        self.labelled = read_plan(fold_plan)
        weighted_response = self.labelled.target.response
        response = weighted_response.baseline_response if unweighted else weighted_response
        self.validated = OutOfFoldRows.from_plan(self.labelled.plan, self.labelled.values, response)
        virtual_key = fold_plan.manifest.recipe.inputs.get(VIRTUAL_STORE)
        training_sets = TrainingSets(
            fold_plan,
            context.require(PATCH_STORE),
            context.store.get_artifact(virtual_key) if virtual_key else None,
            unweighted=response != weighted_response,
        )
        seed = get_validation_settings(fold_plan).seed
        self.job = FitJob(context.store, training_sets, seed, context.device)

    def fit(self, requests: Sequence[FitRequest], label: str) -> list[Fit | FailedFit]:
        """Return the outcome of each request, reusing stored fits. `label` names the progress."""
        store = self.job.store
        keys = {request: self.job.get_spec(request).key for request in requests}
        stored = {request: store.find_reusable_artifact(key) for request, key in keys.items()}
        missing = [request for request, artifact in stored.items() if artifact is None]
        outcomes = self.executor.map(partial(_run_fit, self.job), missing, label, on_device=True)
        failures = dict(zip(missing, outcomes, strict=True))
        return [
            failures.get(request)
            or self._read_fit(stored[request] or store.get_artifact(keys[request]))
            for request in requests
        ]

    def _read_fit(self, fit: Artifact) -> Fit:
        return Fit(fit.key, read_predictions(fit)[self.labelled.cells], fit.summary["size"])


def _run_fit(job: FitJob, request: FitRequest) -> FailedFit | None:
    """Store the fit for `request`, or return why the data and its config cannot be fitted."""
    spec = job.get_spec(request)
    config = request.config
    compute = Compute(job.device)

    def write_fit(writer: ArtifactWriter) -> None:
        training = load_training(job.training_sets, request.fold)
        start = _load_paused_model(job, request)
        seed = spec.settings["seed"]
        model = config.family.fit(training, config.params, seed, compute, request.budget, start)
        predicted = model.predict(read_samples(job.training_sets.patch_store), compute)
        if not np.isfinite(predicted).all():
            raise FloatingPointError("training diverged")
        files = model.save()
        files[ENCODER_FILE] = model.encoder.to_json()
        files[FIT_PREDICTIONS_FILE] = save({"cells": np.ascontiguousarray(predicted)})
        for name, content in files.items():
            writer.write_bytes(name, content)
        writer.summary["size"] = model.size
        writer.compute["device"] = job.device

    try:
        job.store.build_artifact(spec, write_fit)
    # A lack of disk or memory must stop the run, or the selection would depend on the machine.
    except (ArithmeticError, ValueError) as error:
        return FailedFit(f"{type(error).__name__}: {error}")
    return None


def _load_paused_model(job: FitJob, request: FitRequest) -> Model | None:
    if not request.resume_from_budget:
        return None
    paused = job.store.find_reusable_artifact(
        job.get_spec(replace(request, budget=request.resume_from_budget)).key
    )
    return read_model(paused) if paused else None

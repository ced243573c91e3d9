"""The methods that measure how much each theme or zone adds to the models' skill."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.summaries import PATCH_STORE
from dsm_platform.covariates.patches import MAX_TASK_BYTES, PatchTask, extract_patches
from dsm_platform.covariates.stack import Stack
from dsm_platform.explain.permutation import (
    compute_context_importance,
    make_zone_masks,
    sample_donors,
)
from dsm_platform.explain.shapley import compute_sage_values
from dsm_platform.explain.swapping import swap_variables
from dsm_platform.models.inputs import Samples
from dsm_platform.models.interface import Compute
from dsm_platform.stages.explanations.job import Importances, MethodJob
from dsm_platform.tasks.explaining.batches import Batch, concatenate_rows
from dsm_platform.tasks.explaining.importance import measure_permutation_losses
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.training_sets import TrainingSets, load_training


def explain_by_permutation(job: MethodJob, stratum_column: str | None = None) -> Importances:
    """Return the skill lost when each theme is permuted, within any `stratum_column`."""
    batches = job.make_batches()
    losses = measure_permutation_losses(job.context, batches, job.progress_label, stratum_column)
    return _convert_to_skill(job, batches, job.themes, losses)


def explain_by_sage(job: MethodJob) -> Importances:
    """Return each theme's Shapley share of the skill."""
    batches = job.make_batches()
    results = job.run_tasks(partial(_compute_sage, job.sample_background()), batches)
    return _convert_to_skill(job, batches, job.themes, np.concatenate(list(results)), "Share of")


def explain_by_context(job: MethodJob) -> Importances:
    """Return the skill lost when each zone of the neighbourhood is replaced."""
    patches = job.context.get_summary(PATCH_STORE)
    stack = job.open_stack()
    zones = make_zone_masks(max(patches["windows"]), patches["means"])
    row_bytes = 4 * len(stack.layers) * zones["centre"].size
    batches = job.make_batches(batch_size=MAX_TASK_BYTES // row_bytes + 1)
    results = job.run_tasks(partial(_replace_zones, stack), batches)
    return _convert_to_skill(job, batches, zones, np.concatenate(list(results)))


def explain_by_refit(job: MethodJob) -> Importances:
    """Return the skill lost when the models are fitted again with each theme shuffled."""
    batches = job.make_batches(batch_size=job.config.settings.rows)
    theme_indices = [None, *range(len(job.themes))]
    tasks = [(batch, theme_index) for batch in batches for theme_index in theme_indices]
    results = job.run_tasks(partial(_refit_models, Fitter(job.context).job.training_sets), tasks)
    increases = []
    for _ in batches:
        losses = np.array([next(results) for _ in theme_indices])
        increases.append((losses[1:] - losses[0]).T)
    return _convert_to_skill(job, batches, job.themes, np.concatenate(increases))


def _convert_to_skill(
    job: MethodJob,
    batches: Sequence[Batch],
    names: Iterable[str],
    losses: FloatArray,
    measure_prefix: str = "Loss of",
) -> Importances:
    """Return the (rows, names) `losses`, divided in place by the variance of the labels."""
    losses /= np.concatenate([batch.observed for batch in batches]).var(axis=0).sum() or 1
    measure = f"{measure_prefix} {job.labelled.target.skill_name}"
    return Importances(list(names), concatenate_rows(batches), losses, measure)


def _compute_sage(background: IntArray, batch: Batch) -> FloatArray:
    return compute_sage_values(batch.load_input(), background, batch.make_rng())


def _sample_unstratified_donors(batch: Batch) -> IntArray:
    strata = np.zeros(len(batch.models.pool), int)
    return sample_donors(strata, batch.rows, 1, batch.make_rng())[0]


def _replace_zones(stack: Stack, batch: Batch) -> FloatArray:
    """Return (rows, zones) losses. Patches are cut again, since the widest are stored as means."""
    explanation_input = batch.load_input()
    layout = PATCH_STORE.get_summary(batch.models.patch_store)
    stored = explanation_input.pool[batch.rows]
    sites = read_plan(batch.models.fold_plan).plan.sites
    patch_px = max(layout["windows"])
    zones = make_zone_masks(patch_px, layout["means"])
    patches, donor_patches = (
        extract_patches(PatchTask(stack, sites.rows[rows], sites.cols[rows], len(zones["centre"])))
        for rows in (batch.rows, _sample_unstratified_donors(batch))
    )

    def make_samples(wide_patches: FloatArray) -> Samples:
        samples = Samples.from_patches(
            stack.names,
            wide_patches,
            patch_px,
            layout["means"],
            stored.classes,
            stored.places,
            list(stored.positions),
        )
        return samples.with_history(stored.history) if stored.history else samples

    # Nodata in the donor's patch, at a coast or the grid's edge, would be a separate effect.
    donor_patches = np.where(np.isnan(donor_patches + patches), patches, donor_patches)
    return compute_context_importance(
        explanation_input, patches, donor_patches, list(zones.values()), make_samples
    )


def _refit_models(training_sets: TrainingSets, task: tuple[Batch, int | None]) -> FloatArray:
    """Return each row's loss after refitting every member's first seed with one theme shuffled.

    Every family can train on a shuffled theme, but not on an absent one. The theme index None
    shuffles nothing, and its models must reproduce the stored ones.
    """
    batch, theme_index = task
    explained = batch.models
    training = load_training(training_sets, explained.fold)
    ensemble = explained.ensemble
    samples = explained.pool[batch.rows]
    if theme_index is not None:
        mask = batch.theme_masks[theme_index][:, None]
        rows = np.arange(len(training.samples))
        shuffled = swap_variables(training.samples, rows, batch.make_rng().permutation(rows), mask)
        training = replace(training, samples=shuffled, _cache={})
        donors = _sample_unstratified_donors(batch)
        samples = swap_variables(explained.pool, batch.rows, donors, mask)
    models = []
    for member in ensemble.members:
        fit = explained.store.get_artifact(member.fits[0])
        seed = fit.manifest.recipe.settings["seed"]
        config = member.config
        model = config.family.fit(training, config.params, seed, Compute(explained.device))
        models.append([explained.verify_model(model, fit) if theme_index is None else model])
    return batch.load_input().compute_losses(explained.predict_blend(ensemble, models, samples))

"""Assemble the rows that each fit learns from: field samples, and then any virtual ones."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from dsm_platform.catalog.files import PLAN_FILE, TARGET_FILE, VIRTUAL_SAMPLES_FILE
from dsm_platform.catalog.fold_plans import fit_encoder, read_plan, read_virtual_samples
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN
from dsm_platform.models.interface import Training
from dsm_platform.store.artifacts import Artifact
from dsm_platform.store.hashing import hash_json
from dsm_platform.validation.inner_splits import make_inner_splits


@dataclass(frozen=True)
class TrainingSets:
    """The artifacts that the fits of one fold plan read."""

    fold_plan: Artifact
    patch_store: Artifact
    virtual_store: Artifact | None = None
    unweighted: bool = False
    """If True, the plan's class weights and virtual samples are left out."""

    @property
    def store_keys(self) -> dict[str, str]:
        """The keys of the patch stores that the rows come from."""
        stores = {"patch_store": self.patch_store, "virtual_store": self.virtual_store}
        return {name: artifact.key for name, artifact in stores.items() if artifact}

    @property
    def content_hash(self) -> str:
        """The hash of all that fits read from the fold plan.

        A plan that is rebuilt with the same folds and training labels therefore retrains nothing.
        """
        files = self.fold_plan.manifest.files
        names = (PLAN_FILE, TARGET_FILE, VIRTUAL_SAMPLES_FILE)
        hashes = [files[name].sha256 for name in names if name in files]
        return hash_json([hashes, FOLD_PLAN.get_summary(self.fold_plan)["pruned"]])


@lru_cache(maxsize=6)
def load_training(sets: TrainingSets, fold: int) -> Training:
    """Return the training data of `fold`. The encoder is fitted to the field samples alone."""
    labelled = read_plan(sets.fold_plan)
    rows = labelled.plan.get_training_mask(fold)
    samples, encoder = fit_encoder(sets.fold_plan, sets.patch_store, fold)
    values = labelled.values[rows]
    weights = labelled.weights[rows]
    sites = labelled.plan.sites.site[rows]
    if not sets.unweighted:
        virtual = read_virtual_samples(sets.fold_plan, fold)
        if sets.virtual_store and virtual is not None:
            virtual_samples = read_samples(sets.virtual_store)[virtual["cell"].to_numpy()]
            samples = samples.concatenate(virtual_samples)
            values = np.r_[values, virtual["value"].to_numpy()]
            weights = np.r_[weights, weights.mean() * virtual["weight"].to_numpy()]
            sites = np.r_[sites, sites.max() + 1 + np.arange(len(virtual))]
        weights = labelled.target.weight_rows(values, weights)
    coordinates = read_samples(sets.patch_store).places[labelled.cells]
    response = labelled.target.response
    return Training(
        samples,
        encoder,
        response.to_model_space(values),
        weights,
        sites,
        partial(make_inner_splits, labelled.plan, fold, coordinates),
        response.task,
        train_only=len(values) - int(rows.sum()),
    )

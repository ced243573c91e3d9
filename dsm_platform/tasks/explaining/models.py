"""Load the stored models that are explained, and verify that they reproduce their predictions."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.catalog.ensembles import read_model, read_predictions, read_predictor
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, FOLD_PLAN, PATCH_STORE
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import GuardError
from dsm_platform.explain.swapping import ExplanationInput
from dsm_platform.mapping.probe import TOLERANCE_SD
from dsm_platform.models.inputs import Samples
from dsm_platform.models.interface import Compute, Model
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.tuning.ensemble import Ensemble
from dsm_platform.validation.plan import NO_FOLD

MAX_VERIFIED_ROWS = 250


@dataclass(frozen=True)
class ExplainedModels:
    """The final ensemble under all its seeds, or one fold's ensemble under its first seed."""

    store: Store
    fold_plan: Artifact
    patch_store: Artifact
    final_ensemble: Artifact
    fold: int
    device: str

    @classmethod
    def from_context(cls, context: BuildContext, fold: int) -> Self:
        """Return the models of `fold`, or the final ones for `NO_FOLD`."""
        return cls(
            context.store,
            context.require(FOLD_PLAN),
            context.require(PATCH_STORE),
            context.require(FINAL_ENSEMBLE),
            fold,
            context.device,
        )

    @property
    def pool(self) -> Samples:
        """The samples of every row of the fold plan."""
        return read_samples(self.patch_store)[read_plan(self.fold_plan).cells]

    @property
    def ensemble(self) -> Ensemble:
        """The members and weights of `fold`."""
        predictor = read_predictor(self.final_ensemble, with_folds=True)
        return predictor.final if self.fold == NO_FOLD else predictor.folds[self.fold]

    def predict_blend(
        self, ensemble: Ensemble, models: list[list[Model]], samples: Samples
    ) -> FloatArray:
        """Return the (samples, outputs) of `ensemble`, with `models` by member and then by seed."""
        compute = Compute(self.device)
        outputs = [
            np.array([model.predict(samples, compute) for model in seed_models])
            for seed_models in models
        ]
        return ensemble.predict(outputs).reshape(len(samples), -1)

    def verify_model(self, model: Model, fit: Artifact) -> Model:
        """Return `model`, and raise unless it reproduces the predictions that `fit` stored.

        The importances of a different model would look equally plausible.
        """
        pool = self.pool
        samples = pool[:: len(pool) // MAX_VERIFIED_ROWS + 1]
        expected = read_predictions(fit)[samples.cells]
        errors = np.abs(model.predict(samples, Compute(self.device)) - expected)
        if not errors.max() <= TOLERANCE_SD * read_plan(self.fold_plan).target_sd:
            raise GuardError(
                f"{fit.key} does not reproduce its stored predictions, so it cannot be "
                f"explained. It was fitted on {fit.manifest.compute['device']}: use that device "
                "and the software that `dsm lineage` lists."
            )
        return model

    def load_input(
        self, pool: Samples, rows: IntArray, observed: FloatArray, theme_masks: BoolArray
    ) -> ExplanationInput:
        """Return the input of an explanation method for the indices `rows` of `pool`."""
        predict = partial(self.predict_blend, *_load_verified_models(self))
        return ExplanationInput(predict, pool, rows, observed, theme_masks)


@lru_cache(maxsize=1)
def _load_verified_models(explained: ExplainedModels) -> tuple[Ensemble, list[list[Model]]]:
    ensemble = explained.ensemble
    seed_count = None if explained.fold == NO_FOLD else 1
    models = []
    for member in ensemble.members:
        fits = map(explained.store.get_artifact, member.fits[:seed_count])
        models.append([explained.verify_model(read_model(fit), fit) for fit in fits])
    return ensemble, models

"""Read a `fold_plan` artifact. Its test labels are sealed, and nothing here reads them."""

from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.files import PLAN_FILE, TARGET_FILE, VIRTUAL_SAMPLES_FILE
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, PATCH_STORE
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Samples
from dsm_platform.region.schema import Validation
from dsm_platform.store.artifacts import Artifact
from dsm_platform.targets.base import TargetKind
from dsm_platform.targets.registry import load_target
from dsm_platform.validation.plan import NO_FOLD, FoldPlan, Sites
from dsm_platform.validation.roles import TRAIN


@dataclass(frozen=True)
class LabelledFoldPlan:
    """The rows of a fold plan, with their labels and weights."""

    plan: FoldPlan
    table: pl.DataFrame
    cells: IntArray
    """Each row's index in the patch store."""
    values: FloatArray
    """NaN for test rows. For classes, each row's index in the legend."""
    weights: FloatArray
    target: TargetKind

    @property
    def target_sd(self) -> float:
        """The scale on which a difference between two models' outputs is measured."""
        return self.target.compute_output_sd(self.values[self.plan.role == TRAIN])


@lru_cache(maxsize=2)
def read_plan(fold_plan: Artifact) -> LabelledFoldPlan:
    """Return the rows, folds and target of a `fold_plan` artifact."""
    table = pl.read_parquet(fold_plan.read_bytes(PLAN_FILE))
    sites = Sites(*(table[name].to_numpy() for name in ("cell_row", "cell_col", "site", "block")))
    plan = FoldPlan(
        sites,
        table["role"].to_numpy().astype(str),
        table["fold"].to_numpy(),
        table["trains_in_fold"].to_numpy().T,
    )
    cells, values, weights = (table[name].to_numpy() for name in ("cell", "value", "weight"))
    target = load_target(fold_plan.read_json(TARGET_FILE))
    return LabelledFoldPlan(plan, table, cells, values, weights, target)


def get_validation_settings(fold_plan: Artifact) -> Validation:
    """Return the `validation` section that `fold_plan` was built under, without its domain."""
    settings = fold_plan.manifest.recipe.settings
    fields = settings.keys() & Validation.model_fields.keys()
    return Validation.model_construct(**{name: settings[name] for name in fields})


def read_virtual_samples(fold_plan: Artifact, fold: int) -> pl.DataFrame | None:
    """Return the virtual samples that one fit trains on, or None if the plan has none."""
    if VIRTUAL_SAMPLES_FILE not in fold_plan.manifest.files:
        return None
    return pl.read_parquet(fold_plan.read_bytes(VIRTUAL_SAMPLES_FILE)).filter(fold=fold)


def fit_encoder(
    fold_plan: Artifact, patch_store: Artifact, fold: int = NO_FOLD
) -> tuple[Samples, Encoder]:
    """Return the field samples that one fit trains on, and the encoder fitted to them."""
    labelled = read_plan(fold_plan)
    samples = read_samples(patch_store)[labelled.cells[labelled.plan.get_training_mask(fold)]]
    categorical = PATCH_STORE.get_summary(patch_store)["categorical"]
    return samples, Encoder.fit(samples, categorical, FOLD_PLAN.get_summary(fold_plan)["pruned"])

"""Sample the rows that are explained, and split them into batches for workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, PATCH_STORE
from dsm_platform.engine.context import BuildContext
from dsm_platform.explain.swapping import ExplanationInput, list_variables, resolve_themes
from dsm_platform.tasks.explaining.models import ExplainedModels

BATCH_SIZE = 250


@dataclass(frozen=True)
class EligibleRows:
    """The rows of a fold plan that may be explained. Each array has all the plan's rows."""

    mask: BoolArray
    folds: IntArray
    """The fold whose models explain each row, or `NO_FOLD` for the final ensemble."""
    observed: FloatArray
    """(rows, outputs) labels in native form."""


@dataclass(frozen=True)
class Batch:
    """Rows that one task explains, with the same models."""

    models: ExplainedModels
    rows: IntArray
    """Indices in the fold plan."""
    observed: FloatArray
    """(rows, outputs)"""
    theme_masks: BoolArray
    """(themes, variables)"""

    def load_input(self) -> ExplanationInput:
        """Return the input of an explanation method, with the models loaded."""
        return self.models.load_input(self.models.pool, self.rows, self.observed, self.theme_masks)

    def make_rng(self) -> np.random.Generator:
        """Return a new generator whose seed depends only on `rows`."""
        return np.random.default_rng(self.rows)


def resolve_theme_masks(
    context: BuildContext, themes: Mapping[str, Sequence[str]]
) -> dict[str, BoolArray]:
    """Return the mask over the variables of each theme, and of each variable that is in none."""
    return resolve_themes(list_variables(read_samples(context.require(PATCH_STORE))), themes)


def get_validated_rows(context: BuildContext) -> EligibleRows:
    """Return the validated rows, each with the fold whose models did not train on it."""
    labelled = read_plan(context.require(FOLD_PLAN))
    observed = labelled.target.get_observed(labelled.values).values
    output_count = len(labelled.target.output_names) or 1
    return EligibleRows(
        labelled.plan.is_validated, labelled.plan.fold, observed.reshape(-1, output_count)
    )


def make_batches(
    context: BuildContext,
    eligible: EligibleRows,
    themes: Mapping[str, BoolArray],
    max_row_count: int,
    batch_size: int = BATCH_SIZE,
) -> list[Batch]:
    """Return a seeded sample of at most `max_row_count` eligible rows, in batches by fold."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(eligible.mask))
    sample = np.sort(shuffled[:max_row_count])
    theme_masks = np.array(list(themes.values()))
    batches = []
    for fold in np.unique(eligible.folds[sample]).tolist():
        models = ExplainedModels.from_context(context, fold)
        fold_rows = sample[eligible.folds[sample] == fold]
        for rows in np.array_split(fold_rows, (len(fold_rows) - 1) // batch_size + 1):
            batches.append(Batch(models, rows, eligible.observed[rows], theme_masks))
    return batches


def concatenate_rows(batches: Sequence[Batch]) -> IntArray:
    """Return the fold plan indices of all the rows of `batches`, in order."""
    return np.concatenate([batch.rows for batch in batches])

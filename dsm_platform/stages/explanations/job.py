"""The inputs that every explanation method shares, and the form of its result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.catalog.fold_plans import LabelledFoldPlan, read_plan
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK, FOLD_PLAN
from dsm_platform.covariates.stack import Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError
from dsm_platform.stages.explanations.config import NO_HELD_OUT_ROWS, UNSCORED_METHODS, MethodConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.explaining.batches import (
    BATCH_SIZE,
    Batch,
    EligibleRows,
    get_validated_rows,
    make_batches,
    resolve_theme_masks,
)
from dsm_platform.tasks.seal import open_test_labels
from dsm_platform.validation.plan import NO_FOLD
from dsm_platform.validation.roles import TEST, TRAIN


@dataclass(frozen=True)
class Importances:
    """One method's importance of each theme or zone, at each explained row."""

    names: list[str]
    rows: IntArray
    """Indices in the fold plan."""
    values: FloatArray
    """(rows, names)"""
    measure: str
    """The axis label for the mean of `values`."""


@dataclass(frozen=True)
class MethodJob:
    """One run of one method. It stays in the main process, and sends batches to workers."""

    context: BuildContext
    config: MethodConfig
    writer: ArtifactWriter

    @property
    def labelled(self) -> LabelledFoldPlan:
        """The fold plan of the explained ensemble."""
        return read_plan(self.context.require(FOLD_PLAN))

    @cached_property
    def themes(self) -> dict[str, BoolArray]:
        """Each theme's mask over the variables."""
        return resolve_theme_masks(self.context, self.config.settings.themes)

    @property
    def output_unit(self) -> str:
        """The unit of the predictions that are explained."""
        return self.labelled.target.get_output_unit(self.config.unit)

    @property
    def progress_label(self) -> str:
        """The name of the method's progress bar."""
        return f"Explaining: {self.config.method}"

    def open_stack(self) -> Stack:
        """Return the covariate layers, for methods that cut new patches."""
        covariate_stack = self.context.require(COVARIATE_STACK)
        return open_stack(self.context.store, covariate_stack, self.config.catalogue)

    def make_batches(self, batch_size: int = BATCH_SIZE) -> list[Batch]:
        """Return the rows to explain. No model is scored on a row that it was trained on."""
        themes = self.themes  # an invalid theme must raise before the test set is opened
        eligible = self._select_rows()
        return make_batches(self.context, eligible, themes, self.config.settings.rows, batch_size)

    def sample_background(self) -> IntArray:
        """Return the fold plan indices of the rows that supply an omitted theme's values."""
        rows = np.flatnonzero(self.labelled.plan.get_training_mask(NO_FOLD))
        return np.random.default_rng(1).permutation(rows)[: self.config.settings.background]

    def run_tasks[Task](
        self, function: Callable[[Task], FloatArray], tasks: Sequence[Task]
    ) -> Iterator[FloatArray]:
        """Return the result of `function` for each of `tasks`, computed on the run's device."""
        return self.context.executor.map(function, tasks, self.progress_label, on_device=True)

    def _select_rows(self) -> EligibleRows:
        validated = get_validated_rows(self.context)
        if self.config.settings.models == "folds":
            return validated
        roles = self.labelled.plan.role
        final = replace(validated, folds=np.full_like(validated.folds, NO_FOLD))
        if self.config.method in UNSCORED_METHODS:
            return replace(final, mask=roles == TRAIN)
        is_test = roles == TEST
        if not is_test.any():
            raise InputError(NO_HELD_OUT_ROWS)
        labels, _ = open_test_labels(self.context, self.config.seal, "explanations")
        observed = final.observed.copy()
        observed[is_test] = labels.values.reshape(len(labels.values), -1)[:, : observed.shape[1]]
        return replace(final, mask=is_test, observed=observed)

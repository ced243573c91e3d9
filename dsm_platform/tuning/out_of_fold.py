"""Pools the fold models' predictions and converts them to native form by cross-fitting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.tuning.fits import Fit
from dsm_platform.tuning.response import Response
from dsm_platform.validation.plan import FoldPlan


@dataclass(frozen=True)
class OutOfFoldRows:
    """The validation rows of some folds, with their cross-fitting groups and observations."""

    rows: IntArray
    fold: IntArray
    groups: IntArray
    observed: FloatArray
    response: Response

    @classmethod
    def from_plan(cls, plan: FoldPlan, values: FloatArray, response: Response) -> OutOfFoldRows:
        """Return the validation rows of every fold. `values` covers all the rows of `plan`."""
        rows = np.flatnonzero(plan.is_validated)
        observed = response.to_native_form(values[rows])
        return cls(rows, plan.fold[rows], plan.cross_fit_groups, observed, response)

    def select_folds(self, folds: Sequence[int]) -> OutOfFoldRows:
        """Return the subset of the rows that `folds` validate on."""
        mask = np.isin(self.fold, folds)
        return OutOfFoldRows(
            self.rows[mask], self.fold[mask], self.groups[mask], self.observed[mask], self.response
        )

    def pool_outputs(self, fits: Mapping[int, Sequence[Fit]]) -> FloatArray:
        """Return (seeds, rows, outputs): each row's prediction by the `fits` of its fold."""
        seed_count = len(next(iter(fits.values())))
        outputs = np.full((seed_count, len(self.rows), self.response.output_count), np.nan)
        for fold, fold_fits in fits.items():
            in_fold = self.fold == fold
            outputs[:, in_fold] = [fit.predicted[self.rows[in_fold]] for fit in fold_fits]
        return outputs

    def inverse_transform(self, outputs: FloatArray) -> FloatArray:
        """Return (rows, outputs) `outputs` in native form, each group corrected by the others."""
        predicted = np.empty(self.observed.shape)
        for held_out, training in generate_group_splits(self.groups):
            correction = self.response.fit_correction(self.observed[training], outputs[training])
            predicted[held_out] = self.response.inverse_transform(correction, outputs[held_out])
        return predicted

    def compute_score(
        self, metric: str, predicted: FloatArray, rows: BoolArray | slice = slice(None)
    ) -> float:
        """Return `metric` of the native `predicted` values over `rows`."""
        return self.response.compute_score(metric, self.observed[rows], predicted[rows])

    def compute_jackknife_scores(self, metric: str, predicted: FloatArray) -> FloatArray:
        """Return the (groups,) pooled scores with each group left out in turn."""
        splits = generate_group_splits(self.groups)
        return np.array(
            [self.compute_score(metric, predicted, remaining) for _, remaining in splits]
        )


def generate_group_splits(groups: IntArray) -> Iterator[tuple[BoolArray, BoolArray]]:
    """Yield leave-one-group-out (held-out, training) masks. A single group is used as both."""
    for group in np.unique(groups):
        in_group = groups == group
        yield in_group, in_group if in_group.all() else ~in_group

"""Fit configurations on every fold, and on all the training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dsm_platform.arrays import FloatArray
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.ensemble import Member
from dsm_platform.tuning.fits import FailedFit, Fit, FitRequest
from dsm_platform.tuning.out_of_fold import OutOfFoldRows
from dsm_platform.tuning.response import Correction
from dsm_platform.validation.plan import NO_FOLD


@dataclass(frozen=True)
class MemberSpec:
    """A configuration, and the number of seeds to fit it under."""

    config: Config
    fold_seed_count: int = 1
    final_seed_count: int = 1

    def list_requests(self, folds: Sequence[int]) -> list[FitRequest]:
        """Return the requests for the final models, and then for each fold's."""
        seed_counts = {NO_FOLD: self.final_seed_count} | dict.fromkeys(folds, self.fold_seed_count)
        return [
            FitRequest(self.config, fold, replicate)
            for fold, seed_count in seed_counts.items()
            for replicate in range(seed_count)
        ]


@dataclass(frozen=True)
class FittedMember:
    """A configuration's stored fits, and its correction from their out-of-fold predictions."""

    config: Config
    correction: Correction
    fit_keys: dict[int, tuple[str, ...]]
    """The keys of each fold's models, and under `NO_FOLD` those of the final ones."""
    out_of_fold: FloatArray
    """In native form."""

    def to_member(self, weight: float = 1.0, fold: int = NO_FOLD) -> Member:
        """Return the ensemble member with the models of `fold`."""
        return Member(self.config, weight, self.correction, self.fit_keys[fold])


def fit_members(
    fitter: Fitter, specs: Sequence[MemberSpec], label: str
) -> list[FittedMember | FailedFit]:
    """Return each spec's fitted member, or the first of its fits that failed."""
    requests_by_spec = [spec.list_requests(fitter.labelled.plan.folds) for spec in specs]
    requests = [request for spec_requests in requests_by_spec for request in spec_requests]
    outcomes = dict(zip(requests, fitter.fit(requests, label), strict=True))
    return [
        _assemble_member(fitter.validated, spec_requests, outcomes)
        for spec_requests in requests_by_spec
    ]


def _assemble_member(
    validated: OutOfFoldRows,
    requests: Sequence[FitRequest],
    outcomes: Mapping[FitRequest, Fit | FailedFit],
) -> FittedMember | FailedFit:
    fits: dict[int, list[Fit]] = {}
    for request in requests:
        outcome = outcomes[request]
        if isinstance(outcome, FailedFit):
            return outcome
        fits.setdefault(request.fold, []).append(outcome)
    fold_fits = {fold: seeds for fold, seeds in fits.items() if fold != NO_FOLD}
    pooled = validated.pool_outputs(fold_fits).mean(axis=0)
    return FittedMember(
        requests[0].config,
        validated.response.fit_correction(validated.observed, pooled),
        {fold: tuple(fit.key for fit in seeds) for fold, seeds in fits.items()},
        validated.inverse_transform(pooled),
    )

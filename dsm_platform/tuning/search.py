"""Successive halving: many configurations run on a reduced budget, and a few on the full one.

Trials are proposed in fixed batches and promoted synchronously, so the result does not depend on
the number of workers or on the order in which fits finish.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, isfinite
from typing import Any

import numpy as np

from dsm_platform.errors import DsmError
from dsm_platform.models.interface import Problem
from dsm_platform.store.hashing import derive_seed
from dsm_platform.tuning.blending import fit_blend_weights
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.effort import Effort
from dsm_platform.tuning.fits import FailedFit, Fit, FitRequest, FitRunner
from dsm_platform.tuning.out_of_fold import OutOfFoldRows
from dsm_platform.tuning.proposals import Proposer
from dsm_platform.tuning.selection import Trial, select_by_one_se_rule
from dsm_platform.validation.metrics import compute_rmse

TRIALS_PER_BATCH = 6
SCREENING_BUDGET = 1 / 3
SCREENING_FOLD_FRACTION = 0.4
PROMOTED_FRACTION = 1 / 4
COMPETITIVE_RMSE_TOLERANCE = 0.03


@dataclass
class Search:
    """A hyperparameter search, with the latest trial or failure of each configuration."""

    run_fits: FitRunner
    out_of_fold: OutOfFoldRows
    metric: str
    effort: Effort
    trials: dict[Config, Trial] = field(default_factory=dict)
    failures: dict[Config, str] = field(default_factory=dict)

    def run(
        self, families: Mapping[str, Mapping[str, Any]], problem: Problem, seed: int
    ) -> dict[str, list[Trial]]:
        """Return the finalists of each family that has any, in ascending order of loss.

        `families` maps each family's name to the user's settings for it.
        """
        folds = sorted(set(self.out_of_fold.fold.tolist()))
        proposers = [
            Proposer(name, settings, problem, derive_seed(seed, name))
            for name, settings in sorted(families.items())
        ]
        screening_folds = folds[: max(2, ceil(SCREENING_FOLD_FRACTION * len(folds)))]
        self._screen_configs(proposers, screening_folds)
        # A reduced budget can misrank, so each family's initial configuration is promoted too.
        initial_configs = {proposer.initial_config for proposer in proposers}
        competitive = self._find_competitive_families(self.trials.values(), screening_folds)
        promoted = [
            trial.config
            for name, ranked in _rank_by_family(self.trials.values()).items()
            for rank, trial in enumerate(ranked)
            if rank == 0
            or trial.config in initial_configs
            or (name in competitive and rank < PROMOTED_FRACTION * len(ranked))
        ]
        full_trials = self.evaluate(promoted, folds, 1, "Search: the best, on every fold")
        competitive = self._find_competitive_families(full_trials, folds)
        finalists: list[Config] = []
        for name, ranked in _rank_by_family(full_trials).items():
            if name in competitive:
                finalists += [trial.config for trial in ranked[: self.effort.finalist_count]]
            finalists.append(select_by_one_se_rule(ranked).config)
        final_trials = self.evaluate(
            finalists, folds, self.effort.fold_seed_count, "Search: more seeds"
        )
        if not final_trials:
            raise DsmError(f"Every fit failed. First error: {next(iter(self.failures.values()))}")
        return _rank_by_family(final_trials)

    def evaluate(
        self,
        configs: Sequence[Config],
        folds: Sequence[int],
        seed_count: int,
        label: str,
        budget: float = 1.0,
    ) -> list[Trial]:
        """Cross-validate `configs` on `folds`. One that fails is added to `failures` instead."""
        configs = list(dict.fromkeys(configs))
        resume_from_budget = SCREENING_BUDGET if budget > SCREENING_BUDGET else None
        requests = [
            FitRequest(config, fold, replicate, budget, resume_from_budget)
            for config in configs
            for fold in folds
            for replicate in range(seed_count)
        ]
        fits: dict[Config, dict[int, list[Fit]]] = {config: {} for config in configs}
        for request, fit in zip(requests, self.run_fits(requests, label), strict=True):
            if isinstance(fit, FailedFit):
                self.failures.setdefault(request.config, fit.cause)
            else:
                fits[request.config].setdefault(request.fold, []).append(fit)
        for config in configs:
            self.trials.pop(config, None)
            if config in self.failures:
                continue
            trial = Trial.from_fits(config, budget, fits[config], self.out_of_fold, self.metric)
            if isfinite(trial.loss):
                self.trials[config] = trial
            else:
                self.failures[config] = f"its {self.metric} is undefined"
        return [self.trials[config] for config in configs if config in self.trials]

    def _screen_configs(self, proposers: Sequence[Proposer], folds: Sequence[int]) -> None:
        """Evaluate batches on the reduced budget. After half, only competitive families remain."""
        batch_starts = range(0, self.effort.trial_count, TRIALS_PER_BATCH)
        for batch_number, start in enumerate(batch_starts, start=1):
            count = min(TRIALS_PER_BATCH, self.effort.trial_count - start)
            configs = [
                config for proposer in proposers for config in proposer.propose_configs(count)
            ]
            label = f"Search: batch {batch_number} of {len(batch_starts)}"
            self.evaluate(configs, folds, 1, label, SCREENING_BUDGET)
            losses = {config: trial.loss for config, trial in self.trials.items()}
            for proposer in proposers:
                proposer.record_losses(losses)
            if 2 * batch_number >= len(batch_starts):
                competitive = self._find_competitive_families(self.trials.values(), folds)
                proposers = [
                    proposer
                    for proposer in proposers
                    if proposer.initial_config.family_name in competitive
                ]

    def _find_competitive_families(self, trials: Iterable[Trial], folds: Sequence[int]) -> set[str]:
        """Return the families whose best trial is near the lowest RMSE or has a blend weight."""
        best_trials = [ranked[0] for ranked in _rank_by_family(trials).values()]
        if not best_trials:
            return set()
        observed = self.out_of_fold.select_folds(folds).observed
        predicted = np.array([trial.predicted for trial in best_trials])
        errors = np.array(
            [compute_rmse(observed, trial_predicted) for trial_predicted in predicted]
        )
        is_near_best = errors <= (1 + COMPETITIVE_RMSE_TOLERANCE) * errors.min()
        is_blended = fit_blend_weights(predicted, observed) > 0
        indices = np.flatnonzero(is_near_best | is_blended)
        return {best_trials[index].config.family_name for index in indices}


def _rank_by_family(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Return each family's trials in ascending order of loss."""
    ranked: dict[str, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.loss, trial.config)):
        ranked.setdefault(trial.config.family_name, []).append(trial)
    return dict(sorted(ranked.items()))

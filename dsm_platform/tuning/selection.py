"""Cross-validated trials, the one-standard-error rule and the noise floor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.fits import Fit
from dsm_platform.tuning.out_of_fold import OutOfFoldRows
from dsm_platform.validation.metrics import compute_jackknife_error, convert_to_loss


@dataclass(frozen=True)
class Trial:
    """The cross-validation result of one configuration at one budget."""

    config: Config
    budget: float
    fold_count: int
    seed_count: int
    size: int
    score: float
    """The mean over the seeds of the score pooled over the folds."""
    loss: float
    jackknife_scores: FloatArray
    """The score with each fold left out in turn."""
    seed_sds: tuple[float, ...]
    """The standard deviation of the score across seeds, in each fold."""
    predicted: FloatArray
    """The out-of-fold prediction of the mean over the seeds, in native form."""

    @classmethod
    def from_fits(
        cls,
        config: Config,
        budget: float,
        fits: Mapping[int, Sequence[Fit]],
        out_of_fold: OutOfFoldRows,
        metric: str,
    ) -> Self:
        """Score `fits`, which maps each fold to one fit for each seed."""
        rows = out_of_fold.select_folds(list(fits))
        outputs = rows.pool_outputs(fits)
        seed_predictions = [rows.inverse_transform(seed_outputs) for seed_outputs in outputs]
        score = float(np.mean([rows.compute_score(metric, values) for values in seed_predictions]))
        jackknife_scores = [
            rows.compute_jackknife_scores(metric, values) for values in seed_predictions
        ]
        seed_sds = []
        predicted = seed_predictions[0]
        if len(seed_predictions) > 1:
            predicted = rows.inverse_transform(outputs.mean(axis=0))
            for fold in fits:
                in_fold = rows.fold == fold
                fold_scores = [
                    rows.compute_score(metric, values, in_fold) for values in seed_predictions
                ]
                seed_sds.append(float(np.std(fold_scores, ddof=1)))
        return cls(
            config,
            budget,
            len(fits),
            len(seed_predictions),
            round(np.mean([fit.size for fold_fits in fits.values() for fit in fold_fits])),
            score,
            convert_to_loss(metric, score),
            np.mean(jackknife_scores, axis=0),
            tuple(seed_sds),
            predicted,
        )


def compute_paired_standard_errors(trials: Sequence[Trial]) -> FloatArray:
    """Return the standard error of each trial, excluding the fold effects common to all `trials`.

    The trials must use the same folds. Spatial folds differ far more than configurations do. With
    that variance included, every trial is within one standard error of the best, and the rule
    would always select the smallest model.
    """
    jackknife_scores = np.array([trial.jackknife_scores for trial in trials])
    count = len(trials)
    if count == 1:
        return compute_jackknife_error(jackknife_scores)
    centred = jackknife_scores - jackknife_scores.mean(axis=0)
    return compute_jackknife_error(centred) * np.sqrt(count / (count - 1))


def compute_one_se_limit(trials: Sequence[Trial]) -> float:
    """Return the best trial's loss plus its standard error."""
    best_index = int(np.argmin([trial.loss for trial in trials]))
    return trials[best_index].loss + float(compute_paired_standard_errors(trials)[best_index])


def select_by_one_se_rule(trials: Sequence[Trial]) -> Trial:
    """Return the least complex trial within one standard error of the best."""
    max_loss = compute_one_se_limit(trials)
    candidates = (trial for trial in trials if trial.loss <= max_loss)
    return min(candidates, key=lambda trial: (trial.size, trial.loss))


def compute_noise_floor(trials: Sequence[Trial]) -> float | None:
    """Return the median standard deviation of a score across seeds, or None with a single seed.

    A smaller difference between trials is not meaningful.
    """
    sds = [sd for trial in trials for sd in trial.seed_sds if np.isfinite(sd)]
    return float(np.median(sds)) if sds else None

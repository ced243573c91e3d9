"""The default models against the baseline on Ebergötzen soil types, by nested cross-validation."""

import numpy as np
import polars as pl

from benchmarks.outer_folds import predict_outer_folds
from dsm_platform.points.classes import factorize_labels
from dsm_platform.validation.class_metrics import ClassPredictions
from dsm_platform.validation.sign_flip import compute_paired_differences

CASES = (("random", 0), *(("1 km blocks", seed) for seed in range(4)))
"""A design, and the seed of its outer folds. With only 100 blocks, scores depend on the seed."""


def run_study(cases: tuple[tuple[str, int], ...] = CASES) -> pl.DataFrame:
    """Return the scores for each case and metric, and the gain with its 95% limits."""
    rows = []
    for design, seed in cases:
        table = predict_outer_folds("ebergoetzen types", design, seed)
        labels = table.select("observed_class", "prediction_class", "baseline_class").to_numpy()
        class_indices = factorize_labels(labels.ravel()).reshape(-1, 3).T
        observed, *predictions = class_indices
        class_count = class_indices.max() + 1
        blocks = table["block_1km"].to_numpy()
        platform_scores, baseline_scores = (
            ClassPredictions(
                observed, predicted, np.zeros(len(predicted)), class_count
            ).compute_subset_scores(blocks)
            for predicted in predictions
        )
        gains = compute_paired_differences(platform_scores, baseline_scores)
        rows += [
            {"folds": design, "seed": seed, "n": len(table), "metric": metric}
            | {"baseline": baseline_scores[metric][0], "platform": platform_scores[metric][0]}
            | {f"gain{suffix}": gains[metric + suffix] for suffix in ("", "_low", "_high")}
            for metric in ("accuracy", "kappa", "macro_f1")
        ]
    return pl.DataFrame(rows)

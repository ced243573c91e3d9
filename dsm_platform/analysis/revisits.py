"""Compares predicted with measured change at resampled sites."""

from typing import Any

import numpy as np
import polars as pl

from dsm_platform.validation.metrics import compute_bias, compute_rmse
from dsm_platform.validation.sign_flip import compute_paired_differences, compute_subset_errors

MIN_INTERVAL_DAYS = 365


def score_revisits(scored: pl.DataFrame) -> dict[str, Any] | None:
    """Score the change between each site's first and last date; None if no site qualifies.

    The predictions in `scored` come from models that were not trained on the site.
    """
    values = pl.col("observed", "prediction")
    pairs = (
        scored.group_by("site", "date")
        .agg(values.mean(), pl.min("block"))
        .sort("site", "date")
        .group_by("site", maintain_order=True)
        .agg(
            values.last() - values.first(),
            pl.first("block"),
            interval=pl.last("date") - pl.first("date"),
        )
        .filter(pl.col("interval").dt.total_days() >= MIN_INTERVAL_DAYS)
    )
    if pairs.is_empty():
        return None
    measured = pairs["observed"].to_numpy()
    predicted = pairs["prediction"].to_numpy()
    blocks = pairs["block"].to_numpy()
    model_errors = compute_subset_errors(measured, predicted, blocks)
    no_change_errors = compute_subset_errors(measured, 0 * predicted, blocks)
    both_vary = np.ptp(measured) and np.ptp(predicted)
    return {
        "sites": len(pairs),
        "measured_change": float(measured.mean()),
        "model_inferred_change": float(predicted.mean()),
        "bias": compute_bias(measured, predicted),
        "rmse": compute_rmse(measured, predicted),
        "correlation": float(np.corrcoef(measured, predicted)[0, 1]) if both_vary else None,
        "same_sign": float(np.mean(np.sign(measured) == np.sign(predicted))),
        "less_no_change": compute_paired_differences(model_errors, no_change_errors),
    }

"""The default models against the baseline on Ebergötzen sand, by nested cross-validation."""

import tempfile
from typing import Any

import numpy as np
import polars as pl

from benchmarks.running import open_run
from benchmarks.surveys import make_survey_settings
from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.summaries import TEST_SCORES
from dsm_platform.tuning.response import Quantity
from dsm_platform.validation.metrics import compute_rmse
from dsm_platform.validation.plan import assign_groups_to_folds

FOLD_COUNT = 5
DESIGNS: dict[str, dict[str, Any]] = {
    "random": {"design": "random"},
    "1 km blocks": {"design": "blocks", "block_m": 1000, "buffer_m": 0},
}
DIFFERENCE_KEYS = {"gain": "rmse", "gain_low": "rmse_high", "gain_high": "rmse_low"}
"""A gain is a negated difference in RMSE, so its limits are swapped."""


def run_study() -> pl.DataFrame:
    """Return the RMSEs under each design, and the relative gain with its 95% limits."""
    rows = []
    for design in DESIGNS:
        table = predict_outer_folds("ebergoetzen sand", design)
        observed, predicted, baseline = (
            table.select("observed", "prediction", "baseline").to_numpy().T
        )
        blocks = table["block_1km"].to_numpy()
        differences = Quantity().compare_predictions(observed, predicted, baseline, blocks)
        baseline_rmse = compute_rmse(observed, baseline)
        rows.append(
            {
                "folds": design,
                "n": len(table),
                "baseline": baseline_rmse,
                "platform": compute_rmse(observed, predicted),
            }
            | {name: -differences[key] / baseline_rmse for name, key in DIFFERENCE_KEYS.items()}
        )
    return pl.DataFrame(rows)


def predict_outer_folds(target: str, design: str, seed: int = 0) -> pl.DataFrame:
    """Return the test predictions of one complete run for each outer fold, with `block_1km`.

    The outer fold is that run's sealed test set. `seed` assigns the outer folds.
    """
    settings = make_survey_settings(target)
    settings["validation"] = DESIGNS[design] | {"role": "role"}
    points = pl.read_csv(settings["points"]["path"], infer_schema=False)
    x, y = points.select("X", "Y").cast(pl.Float64).to_numpy().T
    points = points.with_columns(block_1km=(x // 1000 * 10_000 + y // 1000).astype(int))
    points = points.filter((x >= 3_570_000) & (x < 3_580_000) & (y > 5_708_000) & (y <= 5_718_000))
    groups = np.arange(len(points)) if design == "random" else points["block_1km"].to_numpy()
    outer_folds = assign_groups_to_folds(groups, FOLD_COUNT, seed=seed)
    tables = []
    for fold in range(FOLD_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            settings["points"]["path"] = f"{directory}/points.csv"
            roles = np.where(outer_folds == fold, "test", "train")
            points.with_columns(role=roles).write_csv(settings["points"]["path"])
            with open_run(settings) as run:
                test_scores = run.materialize_through(TEST_SCORES)
                table = pl.read_parquet(test_scores.read_bytes(TEST_PREDICTIONS_FILE))
        tables.append(table.select(~pl.selectors.nested()))  # legends differ between folds
    return pl.concat(tables).join(points.select("block_1km", id="ID"), on="id")

"""The default interval against quantile regression forests, on several Ebergötzen test sets."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from quantile_forest import RandomForestQuantileRegressor

from benchmarks.inputs import REFERENCE_DATA
from benchmarks.running import open_run
from benchmarks.surveys import make_survey_settings
from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, PATCH_STORE, TEST_SCORES
from dsm_platform.models.encoding import Encoder
from dsm_platform.uncertainty.coverage import compute_interval_scores

FOREST_PARAMS: dict[str, dict[str, Any]] = {
    "QRF, the baseline's settings": {
        "min_samples_leaf": 3,
        "max_features": 1 / 3,
        "max_samples_leaf": None,
    },
    "QRF, the package's defaults": {},
}


def score_test_set(
    data_directory: Path, target: str, seed: int, model: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return each method's scores for its 90% interval, on the test set that `seed` draws."""
    settings = make_survey_settings(f"ebergoetzen {target}", data_directory)
    settings |= {"validation": {"seed": seed}, "model": model}
    with open_run(settings) as run:
        test_scores = run.materialize_through(TEST_SCORES)
        predictions = pl.read_parquet(test_scores.read_bytes(TEST_PREDICTIONS_FILE))
        labelled = read_plan(run.require(FOLD_PLAN))
        samples = read_samples(run.require(PATCH_STORE))[labelled.cells]
    is_train = labelled.plan.role == "train"
    is_test = labelled.plan.role == "test"
    encoder = Encoder.fit(samples[is_train], settings["covariates"]["categorical"])
    features = encoder.encode(samples.layers, samples.centre).T
    bounds = {"dsm-platform": predictions.select("lower90", "upper90").to_numpy()}
    for method, params in FOREST_PARAMS.items():
        forest = RandomForestQuantileRegressor(200, random_state=seed, **params)
        forest.fit(features[is_train], labelled.values[is_train])
        bounds[method] = forest.predict(features[is_test], [0.05, 0.95])
    observed = predictions["observed"].to_numpy()
    return [
        {"target": target, "seed": seed, "method": method}
        | compute_interval_scores(observed, interval[:, 0], interval[:, 1], 90)
        for method, interval in bounds.items()
    ]


def study(
    seed_count: int = 10,
    targets: tuple[str, ...] = ("sand", "clay"),
    model: dict[str, Any] | None = None,
    data_directory: Path = REFERENCE_DATA,
) -> pl.DataFrame:
    """Return each method's mean scores, and its interval score minus the platform's."""
    model = model or {"effort": "quick"}
    rows = [
        row
        for target in targets
        for seed in range(seed_count)
        for row in score_test_set(data_directory, target, seed, model)
    ]
    score = pl.col("interval_score")
    paired = pl.DataFrame(rows).with_columns(
        minus_platform=score - score.first().over("target", "seed")
    )
    return paired.group_by("target", "method", maintain_order=True).agg(
        pl.mean("coverage", "width", "interval_score", "minus_platform"),
        minus_platform_standard_error=pl.std("minus_platform") / np.sqrt(seed_count),
    )

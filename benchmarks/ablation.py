"""GPTransCNN's seven-model ablation on Ebergötzen sand, at the paper's sizes."""

import polars as pl

from benchmarks.running import open_run
from benchmarks.surveys import make_survey_settings
from dsm_platform.catalog.summaries import TUNED_CONFIGS

MODEL = {"effort": "quick", "trials": 1, "families": {"gptranscnn_ablation": {"epochs": 10}}}


def run_study() -> pl.DataFrame:
    """Return each variant's cross-validated scores, and its RMSE minus the baseline's."""
    with open_run(make_survey_settings("ebergoetzen sand") | {"model": MODEL}) as run:
        search = TUNED_CONFIGS.get_summary(run.materialize_through(TUNED_CONFIGS))
    rows = [
        {name: family[name] for name in ("family", "rmse", "r2", "mae", "seed_noise", "size")}
        | {
            f"minus_baseline{suffix}": family["less_baseline"][f"rmse{suffix}"]
            for suffix in ("", "_low", "_high")
        }
        for family in search["families"]
    ]
    return pl.DataFrame(rows).sort("rmse").with_columns(baseline=search["baseline_cv"]["rmse"])

"""The MACNN paper's five models on Ebergötzen's soil types."""

import polars as pl

from benchmarks.running import open_run
from benchmarks.surveys import make_survey_settings
from dsm_platform.catalog.summaries import TUNED_CONFIGS

SETTINGS = {"model": {"effort": "quick", "families": ["macnn_comparison"]}}
METRICS = ("accuracy", "kappa", "macro_precision", "macro_recall", "macro_f1", "log_loss")


def run_study() -> pl.DataFrame:
    """Return each model's cross-validated scores, and its gain in accuracy over the baseline."""
    with open_run(make_survey_settings("ebergoetzen types") | SETTINGS) as run:
        search = TUNED_CONFIGS.get_summary(run.materialize_through(TUNED_CONFIGS))
    rows = [
        {name: family[name] for name in ("family", *METRICS)}
        | {
            f"gain{suffix}": family["less_baseline"][f"accuracy{suffix}"]
            for suffix in ("", "_low", "_high")
        }
        for family in search["families"]
    ]
    baseline = {"family": "baseline"} | {name: search["baseline_cv"][name] for name in METRICS}
    return pl.DataFrame([*rows, baseline]).sort("accuracy", descending=True)

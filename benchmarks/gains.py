"""The reduction in RMSE from the baseline's on each real continuous target, with defaults."""

import numpy as np
import polars as pl

from benchmarks.running import open_run
from benchmarks.surveys import TARGETS, make_survey_settings
from dsm_platform.catalog.summaries import FROZEN_SELECTION, SCORED_ASSETS, TEST_SCORES

CONTINUOUS_TARGETS = tuple(
    name for name, target in TARGETS.items() if target.get("kind") != "classes"
)


def run_study(targets: tuple[str, ...] = CONTINUOUS_TARGETS) -> pl.DataFrame:
    """Return each target's cross-validated and test gains with 95% limits, and its blend."""
    return pl.DataFrame([_measure_gains(target) for target in targets])


def _measure_gains(target: str) -> dict[str, str]:
    row = {"target": target}
    with open_run(make_survey_settings(target)) as run:
        run.materialize_through(TEST_SCORES)
        for name, asset in SCORED_ASSETS.items():
            summary = run.require(asset).summary
            baseline_rmse = summary[f"baseline_{name}"]["rmse"]
            differences = [
                summary["less_baseline"][key] for key in ("rmse", "rmse_high", "rmse_low")
            ]
            gain, low, high = -100 * np.array(differences, float) / baseline_rmse
            row[f"{name} baseline"] = f"{baseline_rmse:.3g}"
            row[f"{name} gain %"] = f"{gain:.1f} ({low:.1f} to {high:.1f})"
        members = FROZEN_SELECTION.get_summary(run.require(FROZEN_SELECTION))["members"]
    row["blend"] = ", ".join(f"{member['family']} {member['weight']:.0%}" for member in members)
    return row

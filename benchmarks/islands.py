"""The temporal transformer on simulated islands: against six models, and its inferred change."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.running import open_run
from dsm_platform.catalog.summaries import CHANGE_ANALYSIS, TUNED_CONFIGS
from dsm_platform.engine.run import Run
from dsm_platform.scaffold.islands import LOSS_PER_YEAR, MAPPED_YEARS, Islands, make_region_settings


@dataclass(frozen=True)
class Scenario:
    """The true change in a simulation, and its weather."""

    decline: float
    """The factor on `LOSS_PER_YEAR`."""
    is_last_year_dry: bool


SIDE_PX = 56
SAMPLE_COUNT = 500
SCENARIOS = {
    "decline": Scenario(1.0, False),
    "no change": Scenario(0.0, False),
    "dry last year": Scenario(0.0, True),
}
CHANGE_COLUMNS = ("transition", "model_inferred_change", "low95", "high95", "verdict", "p")


@contextmanager
def open_islands_run(seed: int, scenario: Scenario, model: dict[str, Any]) -> Iterator[Run]:
    """Yield a run on simulated islands, with `model` as the region's `model` section."""
    rng = np.random.default_rng(3000 + seed)
    islands = Islands.simulate(SIDE_PX, rng, scenario.decline)
    with tempfile.TemporaryDirectory() as directory:
        islands.write_inputs(Path(directory), rng, scenario.is_last_year_dry)
        samples = islands.simulate_survey(SAMPLE_COUNT, rng)
        if scenario.is_last_year_dry:  # excluded from training, like a drought after the survey
            samples = samples.filter(pl.col("date").dt.year() < MAPPED_YEARS[1])
        samples.write_csv(f"{directory}/samples.csv")
        with open_run(make_region_settings(directory) | {"model": model}) as run:
            yield run


def compare_families() -> pl.DataFrame:
    """Return the cross-validated scores of each family in `temporal_comparison`."""
    model = {"effort": "quick", "families": ["temporal_comparison"]}
    with open_islands_run(0, SCENARIOS["decline"], model) as run:
        families = TUNED_CONFIGS.get_summary(run.materialize_through(TUNED_CONFIGS))["families"]
    return pl.DataFrame(families).select("family", "rmse", "r2", "ccc", "rpiq").sort("rmse")


def estimate_changes(
    landscape_count: int = 3, scenario_names: tuple[str, ...] = tuple(SCENARIOS)
) -> pl.DataFrame:
    """Return the true and the inferred change for each scenario, seed and land use transition."""
    model = {"effort": "quick", "trials": 1, "families": ["temporal_transformer"]}
    year_count = MAPPED_YEARS[1] - MAPPED_YEARS[0]
    rows = []
    for name in scenario_names:
        scenario = SCENARIOS[name]
        true_changes = {
            f"{before} → {after}": -scenario.decline * loss * year_count
            for (before, after), loss in LOSS_PER_YEAR.items()
        }
        for seed in range(landscape_count):
            with open_islands_run(seed, scenario, model) as run:
                summary = CHANGE_ANALYSIS.get_summary(run.materialize_through(CHANGE_ANALYSIS))
            rows += [
                {"scenario": name, "seed": seed, "true": true_changes[change["transition"]]}
                | {column: change[column] for column in CHANGE_COLUMNS}
                for change in summary["by_transition"]
            ]
    return pl.DataFrame(rows)


def run_study() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the comparison of families, and the inferred changes."""
    return compare_families(), estimate_changes()

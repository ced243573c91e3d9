"""Class maps against the simulated truth: set coverage, and the gain from a legacy map."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.running import open_run, read_bands, write_simulated_region
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.summaries import CALIBRATION, FOLD_PLAN, MAP_RELEASE
from dsm_platform.scaffold.landscapes import Landscape, simulate_hills
from dsm_platform.scaffold.soil_types import SOIL_TYPE_COLUMN, add_soil_types, write_legacy_map
from dsm_platform.targets.classes import ClassTarget
from dsm_platform.tasks.bands import select_bands
from dsm_platform.tasks.configs import BandRequest
from dsm_platform.uncertainty.sets import PredictionSets

SIDE_PX = 160
CASES = ((600, False), (60, False), (60, True))
"""The number of field samples, and whether virtual samples are drawn."""


def write_coded_legacy_map(
    landscape: Landscape, directory: Path, rng: np.random.Generator
) -> dict[str, str]:
    """Write a legacy map whose legend has numeric classes, and return its settings."""
    write_legacy_map(landscape, directory, rng)
    proportions = pl.read_csv(directory / "old_legend.csv").select("proportion")
    legend = pl.DataFrame({"unit": [10, 20, 20, 30, 40, 50], "class": range(1, 7)})
    legend.hstack(proportions).write_csv(directory / "codes.csv")
    return {"path": f"{directory}/old_map.tif", "legend": f"{directory}/codes.csv"}


def score_landscape(
    seed: int, sample_count: int, has_virtual_samples: bool, model: dict[str, Any]
) -> dict[str, Any]:
    """Return the accuracy, and the 90% prediction sets' coverage and size, over every cell."""
    rng = np.random.default_rng(2000 + seed)
    landscape = add_soil_types(simulate_hills(SIDE_PX, rng), rng)
    with tempfile.TemporaryDirectory() as directory:
        legacy = write_coded_legacy_map(landscape, Path(directory), rng)
        target = {
            "column": SOIL_TYPE_COLUMN,
            "kind": "classes",
            "legacy": legacy if has_virtual_samples else None,
        }
        samples = landscape.simulate_survey(sample_count, rng)
        settings = write_simulated_region(landscape, samples, target, Path(directory))
        settings["covariates"]["categorical"] = "geology"
        with open_run(settings | {"model": model, "validation": {"test": 0}}) as run:
            bands = read_bands(run.materialize_through(MAP_RELEASE))
            labelled = read_plan(run.require(FOLD_PLAN))
            request = BandRequest.from_resolver(run.resolver)
            sets = PredictionSets.load(run.require(CALIBRATION).read_bytes)
    assert isinstance(labelled.target, ClassTarget)
    band_list = select_bands(request, labelled.target, labelled.plan)
    truth = landscape.truth[SOIL_TYPE_COLUMN]
    codes = labelled.target.legend.codes
    true_class_probability = sum(
        bands[name] * (truth == code)
        for name, code in zip(band_list.probability_bands, codes, strict=True)
    )
    min_probability = sets.compute_min_probability(band_list.interval)
    is_correct = bands["prediction"] == truth
    return {
        "field_samples": sample_count,
        "virtual": has_virtual_samples,
        "accuracy": np.mean(is_correct),
        "coverage": np.mean((true_class_probability >= min_probability) | is_correct),
        "set_size": bands["set_size90"].mean(),
    }


def study(
    landscape_count: int = 6,
    cases: tuple[tuple[int, bool], ...] = CASES,
    model: dict[str, Any] | None = None,
) -> pl.DataFrame:
    """Return the mean and standard deviation of `score_landscape` for each case."""
    model = model or {"effort": "quick", "trials": 1}
    rows = [
        score_landscape(seed, *case, model) for case in cases for seed in range(landscape_count)
    ]
    metrics = pl.col("accuracy", "coverage", "set_size")
    by_case = pl.DataFrame(rows).group_by("field_samples", "virtual", maintain_order=True)
    return by_case.agg(metrics.mean(), metrics.std().name.suffix("_sd"))

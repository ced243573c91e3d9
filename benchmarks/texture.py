"""Texture as one composition, against each part modelled separately from the same values."""

import tempfile
from typing import Any

import numpy as np
import polars as pl

from benchmarks.running import open_run, read_bands
from benchmarks.surveys import PERCENT_BOUNDS, make_survey_settings
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, MAP_RELEASE, TEST_SCORES

CASES: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    "edgeroi": ("edgeroi pH 0-5", ("SNDPPT", "SLTPPT", "CLYPPT"), {"depths": [0, 30]}),
    "ebergoetzen": ("ebergoetzen sand", ("SNDMHT_A", "SLTMHT_A", "CLYMHT_A"), {}),
}
"""A target whose survey settings are reused, the parts' columns, and further target settings."""


def run_study(surveys: tuple[str, ...] = tuple(CASES)) -> pl.DataFrame:
    """Return each part's cross-validated and test RMSE, in the composition and separately."""
    return pl.DataFrame([row for survey in surveys for row in _compare_parts(survey)])


def _compare_parts(survey: str) -> list[dict[str, Any]]:
    template_target, column_names, depth_settings = CASES[survey]
    settings = make_survey_settings(template_target) | {"model": {"effort": "quick"}}
    columns = dict(zip(("sand", "silt", "clay"), column_names, strict=True))
    texture = {"kind": "composition", "columns": columns, **depth_settings}
    with open_run(settings | {"targets": {"texture": texture}}) as run:
        bands = read_bands(run.materialize_through(MAP_RELEASE))
        cv_by_part = run.require(FINAL_ENSEMBLE).summary["by_part"]
        test_by_part = run.require(TEST_SCORES).summary["by_part"]
    max_sum_error = np.nanmax(np.abs(sum(bands[part] for part in columns) - 100))

    points = _read_closed_points(settings["points"]["path"], column_names)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        settings["points"]["path"] = f"{directory}/closed.csv"
        points.write_csv(settings["points"]["path"])
        for (part, column), cv, test in zip(columns.items(), cv_by_part, test_by_part, strict=True):
            targets = {part: {"column": column, **PERCENT_BOUNDS, **depth_settings}}
            with open_run(settings | {"targets": targets}) as run:
                separate_test = run.materialize_through(TEST_SCORES).summary["test"]
                separate_cv = run.require(FINAL_ENSEMBLE).summary["cv"]
            assert separate_cv["n"] == cv["n"]
            rows.append(
                {
                    "survey": survey,
                    "part": part,
                    "max_sum_error": max_sum_error,
                    "cv": cv["rmse"],
                    "cv_separate": separate_cv["rmse"],
                    "test": test["rmse"],
                    "test_separate": separate_test["rmse"],
                    "coverage": test["coverage90"],
                }
            )
    return rows


def _read_closed_points(path: str, column_names: tuple[str, ...]) -> pl.DataFrame:
    """Return the points with their parts rescaled to sum to 100, or null if outside 100 ± 10."""
    parts = pl.col(column_names).cast(pl.Float64, strict=False)
    total = pl.sum_horizontal(parts, ignore_nulls=False)
    closed = pl.when((total - 100).abs() <= 10).then(100 * parts / total).name.keep()
    return pl.read_csv(path, infer_schema=False).with_columns(closed)

"""Compositional targets: texture fractions that sum to 100."""

import shutil

import numpy as np
import polars as pl
import pytest

from dsm_platform import api, manage
from dsm_platform.catalog.events import FREEZE, OPENING
from dsm_platform.errors import GuardError, InputError
from dsm_platform.mapping.texture import TEXTURE_COLOURS, classify_texture
from dsm_platform.models.interface import Compute, Problem
from dsm_platform.models.registry import load_family
from dsm_platform.tuning.log_ratios import Closure, compute_log_ratios
from dsm_platform.viewer.maps import ReleaseMap
from dsm_platform_tests.models import cases
from dsm_platform_tests.surveys import Survey, read_band

PARTS = ("sand", "silt", "clay")
KEY = "hills__texture"
TEXTURE = {"kind": "composition", "columns": {part: part for part in PARTS}}


def add_texture_columns(table):
    share = np.random.default_rng(0).beta(8, 8, len(table)) * (1 - table["clay"].to_numpy() / 150)
    table = table.with_columns(sand=(100 - pl.col("clay")) * share)
    return table.with_columns(silt=100 - pl.col("sand") - pl.col("clay"))


def simulate_texture(root):
    survey = Survey(Survey.simulate(root).root, key=KEY)
    survey.write_samples(add_texture_columns(survey.samples))
    return survey.update_settings(targets={"clay": None, "texture": TEXTURE})


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    survey = simulate_texture(tmp_path_factory.mktemp("texture") / "workspace")
    survey.update_settings(
        map={"bands": ["lower80_cv_plus"]},
        explain={"methods": ["shap", "ale"], "rows": 30, "map_cells": 20},
    )
    api.run(KEY, survey.workspace)
    return survey


def test_parts_sum_to_100_and_follow_the_truth(mapped):
    bands = mapped.read_bands()
    status = mapped.get_status()
    np.testing.assert_allclose(sum(bands[part] for part in PARTS), 100, atol=1e-4)
    for part in PARTS:
        # Bounds are quantiles, so a skewed cell's mean can lie beyond one.
        lower, upper = bands[f"{part}_lower90"], bands[f"{part}_upper80_cv_plus"]
        assert (lower <= upper).all()
        assert np.mean((lower <= bands[part]) & (bands[part] <= upper)) > 0.99
    truth = read_band(mapped.root / "truth" / "clay.tif")
    assert np.mean((bands["clay"] - truth) ** 2) < 0.25 * truth.var()
    coverage = np.mean((bands["clay_lower90"] <= truth) & (truth <= bands["clay_upper90"]))
    assert 0.84 < coverage < 0.97
    expected = np.array(list(TEXTURE_COLOURS))[classify_texture(*(bands[part] for part in PARTS))]
    actual = np.vectorize(lambda code: status["legend"][f"{code:.0f}"])(bands["texture_class"])
    assert (actual == expected).all()


def test_the_other_commands_accept_a_composition(mapped, tmp_path):
    survey = Survey(shutil.copytree(mapped.root, tmp_path / "copy"), key=KEY)
    workspace = survey.workspace
    assert "texture_sand_Q0.05.tif" in {
        path.name for path in manage.export(KEY, tmp_path, workspace)
    }
    means = [row["mean"] for row in api.summarize(KEY, None, workspace)[KEY]["rows"]]
    assert sum(means) == pytest.approx(100)
    add_texture_columns(pl.read_csv(survey.root / "later.csv")).write_csv(tmp_path / "new.csv")
    estimates = api.validate(KEY, tmp_path / "new.csv", workspace)[KEY]["estimates"]
    assert {row["metric"]: row["estimate"] for row in estimates}["clay rmse"] < 5
    assert manage.sql("select count(label) from samples where role = 'test'", workspace).item() == 0
    assert api.score_grid(KEY, workspace)[KEY]["models"]
    viewer_map = ReleaseMap(survey.start_run().require("map_release"))
    west, south, east, north = viewer_map.get_metadata()["bounds"]
    centre = viewer_map.read_point((west + east) / 2, (south + north) / 2, None)
    assert centre["values"]["texture_class"] in TEXTURE_COLOURS
    assert "clay" in survey.run_dsm("status").stdout


def test_rows_are_closed_or_rejected_and_a_zero_is_kept(tmp_path):
    survey = simulate_texture(tmp_path)
    compositions = [(40, 40, 24), (100, 0, 0), (30, 30, 20), (50, None, 50), (-5, 55, 50)]
    table = survey.samples
    for row, values in enumerate(compositions):
        for part, value in zip(PARTS, values, strict=True):
            table[row, part] = value
    survey.write_samples(table)
    survey.materialize("fold_plan")
    points = survey.read_table("qc_points", "points.parquet")[:5]
    assert list(points["reason"]) == [
        None,
        None,
        "does_not_close",
        "missing_target",
        "out_of_bounds",
    ]
    np.testing.assert_allclose(
        points["value"][:2], [np.array(compositions[0]) / 1.04, compositions[1]]
    )
    survey.write_samples(table.with_columns(pl.col(PARTS) * 10))
    with pytest.raises(InputError, match=r"factor to 0\.1"):
        survey.materialize("qc_points")


def test_horizons_are_harmonised_and_stay_closed(tmp_path):
    survey = simulate_texture(tmp_path)
    upper = survey.samples.with_columns(top=0, bottom=10)
    lower = upper.with_columns(top=10, bottom=40, sand="clay", clay="sand")[1:]
    survey.write_samples(pl.concat([upper, lower]))
    survey.update_settings(points={"top": "top", "bottom": "bottom"})
    survey.update_target(depths=[0, 20], harmonise="weighted_mean")
    points = pl.read_parquet(
        survey.start_run(f"{KEY}_0-20cm")
        .materialize_through("qc_points")
        .read_bytes("points.parquet")
    )
    assert points["reason"][0] == "depth_not_covered"
    expected = (upper[1:].select(PARTS).to_numpy() + lower.select(PARTS).to_numpy()) / 2
    np.testing.assert_allclose(points["value"][1:].to_numpy(), expected)


def test_a_fitted_closure_removes_the_bias_of_the_inverse_transform():
    rng = np.random.default_rng(0)
    centre = rng.normal([1, 0.5], 0.5, (3000, 2))
    uncorrected = Closure(np.zeros((6, 2)).tolist())
    observed = uncorrected.inverse_transform(centre + rng.normal(0, 1, centre.shape))
    np.testing.assert_allclose(
        uncorrected.inverse_transform(compute_log_ratios(observed, 1e-9)), observed
    )
    assert np.abs((uncorrected.inverse_transform(centre) - observed).mean(axis=0)).max() > 3
    corrected = Closure.fit(observed, centre)
    assert np.abs((corrected.inverse_transform(centre) - observed).mean(axis=0)).max() < 0.5


@pytest.mark.parametrize(
    ("sand", "clay", "name"),
    [
        (92, 3, "sand"),
        (82, 6, "loamy sand"),
        (65, 10, "sandy loam"),
        (41, 18, "loam"),
        (20, 15, "silt loam"),
        (7, 5, "silt"),
        (60, 27, "sandy clay loam"),
        (32, 34, "clay loam"),
        (10, 34, "silty clay loam"),
        (52, 42, "sandy clay"),
        (7, 47, "silty clay"),
        (20, 60, "clay"),
        (48, 5, "sandy loam"),
        (48, 22, "loam"),
        (44, 36, "clay loam"),
        (5, 14, "silt loam"),
    ],
)
def test_texture_classes_follow_the_usda_triangle(sand, clay, name):
    (index,) = classify_texture(*np.array([[sand], [100 - sand - clay], [clay]]))
    assert list(TEXTURE_COLOURS)[index] == name


@pytest.mark.parametrize(
    "name", ["gradient_boosting", "svr", "kriging", "mlp", "gptranscnn", "macnn"]
)
def test_a_family_learns_and_stores_several_outputs(name):
    samples, _, truth = cases.make_landscape()
    training = cases.make_training(samples, truth)
    targets = np.column_stack([truth, 5 - 2 * truth])
    object.__setattr__(training, "targets", targets[training.sites])
    family = load_family(name)
    params = family.params(**family.first_trial(Problem(3000, 5, (3,), (3,))))
    paused = family.fit(training, params, 0, Compute(), 1 / 3)
    model = family.fit(training, params, 0, Compute(), start=paused)
    predicted = family.load(model.save(), params, model.encoder).predict(samples, Compute())
    assert (np.mean((predicted - targets) ** 2, axis=0) < 0.3 * targets.var(axis=0)).all()


def test_a_part_and_its_composition_share_one_seal(tmp_path):
    survey = (
        simulate_texture(tmp_path)
        .use_forest_only()
        .update_settings(targets={"clay": {"column": "clay"}})
    )
    api.run("hills", survey.workspace, until="test_scores")
    assert [entry.kind for entry in survey.ledger_view.entries][1:] == [FREEZE] * 2 + [OPENING] * 2
    survey.update_settings(targets={"sand": {"column": "SAND"}})
    with pytest.raises(GuardError, match="--reopen-test"):
        api.run("hills__sand", survey.workspace, until="tuned_configs")
    api.run("hills__sand", survey.workspace, until="test_scores", reopen_test="sand alone")
    survey.update_settings(targets={"texture": TEXTURE | {"model": {"metric": "mae"}}})
    with pytest.raises(GuardError, match="--reopen-test"):  # the reopening was for sand alone
        api.run(KEY, survey.workspace, until="tuned_configs")

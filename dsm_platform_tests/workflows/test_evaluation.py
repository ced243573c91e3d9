"""Validation designs, intervals, design comparisons and independent validation."""

import json

import numpy as np
import polars as pl
import pytest

from dsm_platform import api
from dsm_platform.catalog.events import FREEZE, OPENING
from dsm_platform.errors import GuardError, InputError
from dsm_platform_tests.surveys import KEY, read_band, write_raster

WEST = pl.when(pl.col("x") < 540_800).then(pl.lit("West"))


@pytest.mark.parametrize("design", ["knndm", "random", "holdout", "groups"])
def test_every_design_runs_to_a_map_with_every_kind_of_interval(survey, design):
    group_labels = (
        WEST.when(pl.col("x") < 541_600).then(pl.lit("middle")).when(pl.col("y") < 5_709_000)
    )
    survey.write_samples(
        survey.samples.with_columns(
            part=group_labels.then(pl.lit("east")).otherwise(pl.lit("East "))
        )
    )
    survey.use_forest_only().update_settings(
        validation={"design": design, "group": "Part", "calibration": 0.15},
        map={"bands": ["lower50", "upper90_cv_plus", "lower90_split_constant_block"]},
    ).materialize()
    bands = survey.read_bands()
    truth = read_band(survey.root / "truth/clay.tif")
    run = survey.start_run()
    for kind in ("90", "90_cv_plus", "90_split_constant_block"):
        coverage = np.mean((bands[f"lower{kind}"] <= truth) & (truth <= bands[f"upper{kind}"]))
        assert 0.75 < coverage < 0.995
    assert np.mean(bands["upper50"] - bands["lower50"]) < 0.7 * np.mean(
        bands["upper90"] - bands["lower90"]
    )
    scores = run.require("test_scores").summary
    assert len(scores["intervals"]) == 12
    assert "split, varying" in scores["interval"]
    assert sum(row["n"] for row in scores["coverage_by_block"]) == scores["test"]["n"]
    groups = [row["group"] for row in run.require("final_ensemble").summary["by_group"]]
    assert set(groups) <= {"East", "West", "middle"}
    assert len(groups) == 3 or design == "holdout"
    assert len(run.require("probe").summary["members"]) > 2


def test_roles_may_come_from_a_column(survey):
    survey.write_samples(survey.samples.with_columns(use=WEST.str.replace("West", " Test")))
    survey.update_settings(validation={"design": "knndm", "role": "use"}).materialize("fold_plan")
    plan = survey.read_table("fold_plan", "plan.parquet")
    assert (plan["role"] == "test").equals(plan["x"] < 540_800)
    survey.write_samples(survey.samples.with_columns(use=WEST))
    with pytest.raises(InputError, match="'West' in column use is no role"):
        survey.materialize("fold_plan")


def test_a_calibration_set_can_be_added_without_moving_the_test_set_or_searching(released):
    before = released.read_table("test_scores", "predictions.parquet")
    searches = released.list_built("tuned_configs")
    released.update_settings(validation={"calibration": 0.2, "design": "knndm"}).materialize(
        "test_scores"
    )
    assert released.read_table("test_scores", "predictions.parquet")["id"].equals(before["id"])
    assert released.list_built("tuned_configs") == searches


@pytest.mark.parametrize(
    ("band", "message"),
    [("lower90_split", "no calibration set"), ("upper99.9", "needs 999 residuals")],
)
def test_an_unavailable_interval_is_refused_before_training(survey, band, message):
    with pytest.raises(InputError, match=message):
        api.run("hills", survey.update_settings(map={"bands": [band]}).workspace)
    assert not survey.list_built("fit")


def test_the_domain_sets_the_distances_that_validation_matches(survey):
    survey.write_samples(survey.samples.filter(pl.col("x") < 541_200))
    write_raster(survey.root / "west.tif", np.ones((80, 40), np.uint8))

    def measure_median_m(**domain):
        plan = survey.update_settings(validation={"design": "knndm", **domain}).materialize(
            "fold_plan"
        )
        return next(
            row["median_m"] for row in plan.summary["distances"] if row["from"] == "validation"
        )

    assert measure_median_m() > 1.5 * measure_median_m(domain="../west.tif")


def test_importance_weights_keep_noise_out_of_the_index(survey):
    write_raster(survey.root / "covariates/noise.tif", np.random.default_rng(0).random((80, 80)))
    survey.use_forest_only().update_settings(applicability={"weights": "importance"})
    calibration = survey.materialize("calibration")
    weights = {row["layer"]: row["weight"] for row in calibration.summary["di_weights"]}
    assert weights["geology"] > 3 * weights["noise"]


@pytest.mark.slow
def test_designs_are_all_frozen_before_any_is_scored_and_share_the_test_set(survey):
    process = survey.use_forest_only().run_dsm(
        "compare", "hills", "--designs", "random,knndm", "holdout", "--json"
    )
    result = json.loads(process.stdout)[KEY]
    assert [row["design"] for row in result["designs"]] == ["blocks", "random", "knndm", "holdout"]
    assert [entry.kind for entry in survey.ledger_view.entries][1:] == [FREEZE] * 4 + [OPENING] * 4
    prediction_paths = survey.root.glob("store/artifacts/test_scores/*/*/predictions.parquet")
    assert len({tuple(pl.read_parquet(path)["id"]) for path in prediction_paths}) == 1
    blocks, random, *_ = (row["delivered_rmse"] for row in result["designs"])
    assert result["differences"][0]["rmse"] == pytest.approx(blocks - random)
    assert "Validation RMSE" in survey.run_dsm("compare", "hills", "--designs", "random").stdout
    survey.materialize()
    assert len(survey.ledger_view.list_entries(FREEZE)) == 4


def test_after_the_opening_designs_are_compared_without_a_new_search(released):
    searches = released.list_built("tuned_configs")
    result = api.compare("hills", ["random"], released.workspace)[KEY]
    assert [row["own_search"] for row in result["designs"]] == [True, False]
    assert released.list_built("tuned_configs") == searches
    with pytest.raises(GuardError, match="--reopen-test"):
        api.compare("hills", ["random"], released.workspace, retune=True)


def test_the_grid_is_scored_only_after_the_freeze(survey):
    survey.update_settings(model={"trials": 3, "families": {"random_forest": {"n_estimators": 9}}})
    survey.materialize("tuned_configs")
    with pytest.raises(GuardError, match="stays sealed"):
        api.score_grid("hills", survey.workspace)
    assert not survey.ledger_view.list_entries(OPENING)
    survey.materialize("calibration")
    result = api.score_grid("hills", survey.workspace, against="random_forest_2")[KEY]
    models = {row["model"]: row for row in result["models"]}
    assert len(models) == 5
    assert result["seal"]["frozen_at"] < result["seal"]["opened_at"]
    difference = models["baseline"]["test_rmse"] - models["random_forest_2"]["test_rmse"]
    assert models["baseline"]["difference"]["rmse"] == pytest.approx(difference)
    assert "frozen at" in survey.run_dsm("score-grid", "hills").stdout


def test_a_release_is_evaluated_on_an_independent_survey(released):
    later = pl.read_csv(released.root / "later.csv")
    rows = ((5_710_000 - later["y"]) // 30).cast(int)
    cols = ((later["x"] - 540_000) // 30).cast(int)
    errors = released.read_bands()["prediction"][rows, cols] - later["clay"].to_numpy()
    training_id = released.read_table("fold_plan", "plan.parquet").filter(role="train")["id"][0]
    table = pl.concat(
        [later, released.samples.filter(profile=training_id), later.head(1).with_columns(x=0.0)]
    )
    table = table.with_columns(zone=WEST.otherwise(pl.lit("east")), area=pl.col("y") - 5_707_000)
    file = released.root / "other.csv"
    table.rename({"clay": "Ton"}).write_csv(file, separator=";")

    def estimate_accuracy(**design):
        result = api.validate("hills", file, released.workspace, column="Ton", **design)[KEY]
        assert result["points"]["rejected"] == {"used_by_the_map": 1, "outside_grid": 1}
        return {
            row["metric"]: (row["estimate"], row["standard_error"]) for row in result["estimates"]
        }

    simple = estimate_accuracy(probability_sample=True)
    assert simple["bias"] == pytest.approx((errors.mean(), errors.std(ddof=1) / 40**0.5), rel=0.002)
    assert estimate_accuracy()["rmse"][0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    weighted = estimate_accuracy(stratum="zone", weight="area")
    assert weighted["bias"][0] == pytest.approx(np.average(errors, weights=table["area"][:40]))
    process = released.run_dsm(
        "validate", "hills", "--points", str(file), "--column", "Ton", "--stratum", "zone"
    )
    assert process.returncode == 2
    assert "Strata need --weight" in process.stderr

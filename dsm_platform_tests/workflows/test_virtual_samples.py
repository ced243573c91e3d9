"""Virtual samples from a legacy map are used only for training."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import rasterio
from rasterio.features import shapes
from upath import UPath

from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.errors import GuardError, InputError
from dsm_platform.points.legacy_map import read_translation
from dsm_platform.stages.fold_plan import legacy_map
from dsm_platform.validation.virtual import find_class_consistent_samples
from dsm_platform_tests.surveys import TYPE_KEY, Survey, read_band

LEGACY_SETTINGS = {"path": "../old_map.tif", "legend": "../old_legend.csv", "samples": 600}


@pytest.fixture
def legacy_survey(tmp_path):
    survey = Survey.simulate_types(tmp_path / "workspace").use_forest_only()
    return survey.update_target(legacy=LEGACY_SETTINGS).update_settings(
        validation={"calibration": 0.2}
    )


def read_virtual_samples(survey):
    survey.materialize("fold_plan")
    return survey.read_table("fold_plan", "virtual.parquet")


def test_virtual_samples_affect_no_score_row_calibration_or_applicability(legacy_survey, tmp_path):
    field_only = Survey(shutil.copytree(legacy_survey.root, tmp_path / "field_only"), key=TYPE_KEY)
    for survey in (
        legacy_survey,
        field_only.update_target(legacy=LEGACY_SETTINGS | {"samples": 0}),
    ):
        survey.materialize()
    virtual_samples = read_virtual_samples(legacy_survey)
    assert len(virtual_samples.filter(fold=-1)) > 100
    for location in (
        ("final_ensemble", "out_of_fold.parquet"),
        ("test_scores", "predictions.parquet"),
    ):
        table = legacy_survey.read_table(*location)
        assert table["id"].to_list() == field_only.read_table(*location)["id"].to_list()
        assert table.join(virtual_samples, on=["cell_row", "cell_col"]).is_empty()
    assert (
        legacy_survey.start_run().require("calibration").summary
        == field_only.start_run().require("calibration").summary
    )
    np.testing.assert_array_equal(legacy_survey.read_bands()["di"], field_only.read_bands()["di"])
    scores = legacy_survey.get_status()["scores"]
    field_only_scores = field_only.get_status()["scores"]
    assert scores["baseline_cv"] == field_only_scores["baseline_cv"]
    assert scores["cv"] != field_only_scores["cv"]


def test_virtual_samples_count_in_the_row_count_that_sets_the_epochs(legacy_survey):
    tiny = {"patch_cnn": {"windows": [3], "widths": [4], "batch_size": 512}}
    legacy_survey.update_target(legacy=LEGACY_SETTINGS | {"samples": 4000})
    legacy_survey.update_settings(model={"families": tiny, "trials": 1, "effort": "quick"})
    (trial,) = legacy_survey.materialize("tuned_configs").summary["leaderboard"]
    field_count = (
        read_plan(legacy_survey.start_run().require("fold_plan"))
        .plan.training_masks.sum(axis=1)
        .min()
    )
    virtual_count = (
        read_virtual_samples(legacy_survey)
        .filter(pl.col("fold") >= 0)["fold"]
        .value_counts()["count"]
        .min()
    )
    assert (
        json.loads(trial["params"])["epochs"] == round(30_000 / (field_count + virtual_count)) < 100
    )


def test_virtual_samples_are_outside_held_out_blocks_and_buffers(legacy_survey):
    virtual_samples = read_virtual_samples(legacy_survey)
    plan = legacy_survey.read_table("fold_plan", "plan.parquet")
    for fold in (-1, 0, 1, 2):
        is_held_out = pl.col("role").is_in(["test", "calibration"])
        if fold >= 0:
            is_held_out |= pl.col("fold") == fold
        virtual_cells, held_out_cells = (
            rows.select("cell_row", "cell_col").to_numpy()
            for rows in (virtual_samples.filter(fold=fold), plan.filter(is_held_out))
        )
        assert np.abs(virtual_cells[:, None] - held_out_cells).max(axis=2).min() >= 5


def test_a_virtual_sample_beside_a_held_out_sample_fails_the_run(legacy_survey, monkeypatch):
    def allow_every_cell(*arguments, original=legacy_map._find_eligible_cells):
        return {fold: np.ones_like(cells) for fold, cells in original(*arguments).items()}

    monkeypatch.setattr(legacy_map, "_find_eligible_cells", allow_every_cell)
    with pytest.raises(GuardError, match="virtual samples train at or beside"):
        legacy_survey.materialize()


def test_held_out_labels_do_not_affect_the_choice_of_virtual_samples(legacy_survey):
    legacy_survey.update_settings(validation={"design": "groups", "group": "strip"})
    legacy_survey.write_samples(legacy_survey.samples.with_columns(strip=pl.col("x") // 800))
    before = read_virtual_samples(legacy_survey)
    plan = legacy_survey.read_table("fold_plan", "plan.parquet")
    held_out_ids = plan.filter((pl.col("role") != "train") | (pl.col("fold") == 0))["id"].to_list()
    shuffled = pl.col("soil_type").shuffle(0).over(pl.col("profile").is_in(held_out_ids))
    changed = pl.when(pl.col("profile").is_in(held_out_ids)).then(shuffled).otherwise("soil_type")
    legacy_survey.write_samples(legacy_survey.samples.with_columns(soil_type=changed))
    after = read_virtual_samples(legacy_survey)
    assert after.filter(fold=0).drop("value").equals(before.filter(fold=0).drop("value"))
    assert not after.filter(fold=1).equals(before.filter(fold=1))


def test_the_legacy_map_is_scored_and_its_disagreement_mapped(legacy_survey):
    legacy_survey.materialize()
    units = read_band(legacy_survey.root / "old_map.tif")
    bands = legacy_survey.read_bands()
    predicted_units = np.array([0, 10, 20, 20, 30, 40, 50])[bands["prediction"].astype(int)]
    np.testing.assert_array_equal(bands["legacy_disagreement"], predicted_units != units)
    table = legacy_survey.read_table("test_scores", "predictions.parquet")
    names = {10: "Cambisol", 20: "Gleysol", 30: "Leptosol", 40: "Luvisol", 50: "Podzol"}
    legacy_classes = [names[unit] for unit in units[table["cell_row"], table["cell_col"]]]
    accuracy = np.mean(np.array(legacy_classes) == table["observed_class"].to_numpy())
    assert legacy_survey.get_status()["scores"]["legacy_test"]["accuracy"] == pytest.approx(
        accuracy
    )
    assert "legacy map" in legacy_survey.run_dsm("status").stdout


def test_polygons_and_a_raster_give_the_same_virtual_samples(legacy_survey):
    expected = read_virtual_samples(legacy_survey)
    with rasterio.open(legacy_survey.root / "old_map.tif") as raster:
        features = [
            {"type": "Feature", "geometry": shape, "properties": {"MU": code}}
            for shape, code in shapes(raster.read(1), transform=raster.transform)
        ]
    crs = {"type": "name", "properties": {"name": "EPSG:32632"}}
    content = {"type": "FeatureCollection", "crs": crs, "features": features}
    (legacy_survey.root / "old.geojson").write_text(json.dumps(content))
    legacy_survey.update_target(legacy=LEGACY_SETTINGS | {"path": "../old.geojson", "column": "mu"})
    assert read_virtual_samples(legacy_survey).equals(expected)


def test_mixed_units_follow_their_proportions_and_an_explicit_weight_applies(legacy_survey):
    virtual_samples = read_virtual_samples(
        legacy_survey.update_target(legacy=LEGACY_SETTINGS | {"samples": 3000, "weight": 0.1})
    )
    assert set(virtual_samples["weight"]) == {0.1}
    labels = legacy_survey.read_table("virtual_store", "cells.parquet")["label"]
    peat, gley = ((labels == name).sum() for name in ("Histosol", "Gleysol"))
    assert peat / (peat + gley) == pytest.approx(0.2, abs=0.04)


def test_a_virtual_sample_dissimilar_to_its_class_is_excluded():
    field_features = np.array([[0.0], [1], [10], [11]])
    labels = np.array([0.0, 0, 1, 1])
    candidates = np.array([[0.5], [0.5], [10.5], [5]])
    candidate_labels = np.array([0, 1, np.nan, 0])
    kept = find_class_consistent_samples(
        candidates, candidate_labels, field_features, labels, np.arange(4), 0.9
    )
    assert kept.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    "text",
    [
        "unit,class,proportion\n1,A,0.75\n1,B,0.25\n2,B,\n3,,\n",
        "Legend;;\nUnit;Class;Proportion\n1,0;A;60 %\n1;B;20%\n2;B;100\n",
    ],
)
def test_a_legend_is_parsed_in_either_csv_dialect(tmp_path, text):
    (tmp_path / "legend.csv").write_text(text)
    translation = read_translation(UPath(tmp_path / "legend.csv"), {})
    assert translation == {"1": {"A": 0.75, "B": 0.25}, "2": {"B": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unit,class\n10,A\n10,B\n", "several classes, so each needs a proportion"),
        ("unit,class,proportion\n10,A,1\n,B,1\n", "row 3: 'B' in column class has no unit"),
        ("unit,class,proportion\n10,A,most\n", "'most' in column proportion is no proportion"),
        ("unit,class\n7,Podzol\n", "translates none of the units of old_map.tif"),
        (
            "unit,class\n10,Braunerde\n",
            "The legacy map has Braunerde, and the samples have Cambisol",
        ),
    ],
)
def test_an_invalid_legend_is_reported_with_its_cause(legacy_survey, text, message):
    (legacy_survey.root / "old_legend.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_virtual_samples(legacy_survey)

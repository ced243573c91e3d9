"""Class maps, from raw labels to the files that a GIS opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rasterio
from pyproj import Geod
from rio_cogeo.cogeo import cog_validate
from upath import UPath

from dsm_platform import api
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.legends import read_sidecar_legend
from dsm_platform.covariates.rasters import Band
from dsm_platform.errors import GuardError, InputError
from dsm_platform.models.tabular import family
from dsm_platform.scaffold.soil_types import SOIL_TYPES
from dsm_platform.stages.map_tiles import tiles
from dsm_platform_tests.surveys import TYPE_KEY as KEY
from dsm_platform_tests.surveys import Survey, assert_same_map


@pytest.fixture(scope="module")
def _mapped_template(tmp_path_factory):
    survey = Survey.simulate_types(tmp_path_factory.mktemp("classes") / "workspace")
    survey.materialize("report")
    return survey


@pytest.fixture
def mapped(_mapped_template, tmp_path):
    return Survey(shutil.copytree(_mapped_template.root, tmp_path / "copy"), key=KEY)


@pytest.fixture
def class_survey(tmp_path):
    return Survey.simulate_types(tmp_path / "workspace").use_forest_only()


def replace_labels(survey, labels):
    survey.write_samples(survey.samples.with_columns(soil_type=labels))
    return survey


def list_training_ids(survey):
    survey.materialize("fold_plan")
    return survey.read_table("fold_plan", "plan.parquet").filter(role="train")["id"].to_list()


def test_every_band_follows_from_probabilities_that_sum_to_one(mapped):
    bands = mapped.read_bands()
    status = mapped.get_status()
    assert list(status["legend"].values()) == list(SOIL_TYPES)
    probabilities = np.array([bands[f"probability_{name.lower()}"] for name in SOIL_TYPES])
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-6)
    ranked = np.argsort(-probabilities, axis=0, kind="stable") + 1
    np.testing.assert_array_equal([bands["prediction"], bands["runner_up"]], ranked[:2])
    entropy = -(probabilities * np.log2(probabilities)).sum(axis=0)
    np.testing.assert_allclose(bands["entropy"], entropy, atol=1e-5)
    assert 1 == bands["set_size90"].min() < bands["set_size90"].max() <= len(SOIL_TYPES)
    assert status["scores"]["cv"]["accuracy_low"] < status["scores"]["cv"]["accuracy"]
    assert np.sum(status["confusion"]["test"]) == status["scores"]["test"]["n"]
    assert "Mapped ha" in mapped.run_dsm("status").stdout


def test_areas_are_true_hectares(mapped):
    areas = mapped.get_status()["areas"]
    bands = mapped.read_bands()
    # UTM shrinks lengths by 0.99962 at 41 km from its meridian.
    cell_ha = 0.09 / 0.99962**2
    for area in areas:
        cell_count = np.sum(bands["prediction"] == area["code"])
        probability_sum = bands[f"probability_{area['class'].lower()}"].sum()
        assert area["hectares"] == pytest.approx(cell_count * cell_ha, rel=1e-5)
        assert area["hectares_by_probability"] == pytest.approx(probability_sum * cell_ha, rel=1e-5)


@pytest.mark.parametrize("side_deg", [0.0003, 0.01, 0.5])
def test_cell_areas_on_a_geographic_grid_equal_geodesic_areas(side_deg):
    grid = Grid("EPSG:4326", (side_deg, 0, 10, 0, -side_deg, 71), 120, 120)
    rows = np.arange(120)
    expected = [
        Geod(ellps="WGS84").polygon_area_perimeter(
            [10, 10, 10 + side_deg, 10 + side_deg], [top, top - side_deg, top - side_deg, top]
        )[0]
        for top in 71 - side_deg * rows
    ]
    np.testing.assert_allclose(grid.compute_cell_areas_m2(rows, rows), expected, rtol=5e-5)


def test_gdal_reads_names_and_colours_and_its_statistics_invalidate_nothing(mapped):
    path = mapped.get_status()["bands"]["prediction"]
    assert cog_validate(path, quiet=True)[0]
    with rasterio.open(path) as raster:
        assert len({raster.colormap(1)[code] for code in range(1, 7)}) == 6
        raster.stats()  # GDAL rewrites the sidecar, keeping only the elements that it parsed
    assert "STATISTICS_MEAN" in Path(f"{path}.aux.xml").read_text()
    assert "GDALRasterAttributeTable" in Path(f"{path}.aux.xml").read_text()
    assert read_sidecar_legend(Band(UPath(path))) == dict(enumerate(SOIL_TYPES, 1))
    assert set(mapped.get_states().values()) == {"current"}


def test_a_tile_mapped_in_parts_equals_one_mapped_at_once(mapped, monkeypatch):
    expected = mapped.read_bands()
    areas = mapped.get_status()["areas"]
    monkeypatch.setattr(tiles, "MAX_PROBABILITY_COUNT", 64 * 64 * len(SOIL_TYPES))
    mapped.update_settings(map={"tile_px": 128}).materialize()
    assert_same_map(mapped.read_bands(), expected, atol=1e-5)
    assert mapped.get_status()["areas"] == [pytest.approx(area) for area in areas]


def test_the_probe_compares_probabilities(class_survey, monkeypatch):
    """The probe detects a shift in probabilities that changes no predicted class."""
    class_survey.materialize("calibration")

    def flatten_probabilities(estimates, original=family.as_probabilities):
        return 0.99 * original(estimates) + 0.01 / estimates.shape[-1]

    monkeypatch.setattr(family, "as_probabilities", flatten_probabilities)
    with pytest.raises(GuardError, match="would not be the model that was validated"):
        class_survey.materialize()


def test_spellings_that_differ_by_case_or_spaces_give_the_clean_map(class_survey, tmp_path):
    clean = Survey(shutil.copytree(class_survey.root, tmp_path / "clean"), key=KEY)
    spellings = [
        [name, name, name, f" {name.upper()}", f"{name[:4].lower()} {name[4:]}\u00a0"][row % 5]
        for row, name in enumerate(class_survey.samples["soil_type"])
    ]
    for survey in (clean, replace_labels(class_survey, pl.Series(spellings))):
        survey.materialize()
    np.testing.assert_array_equal(
        list(class_survey.read_bands().values()), list(clean.read_bands().values())
    )


@pytest.mark.parametrize(
    "codes", [(0, 3, 7, 10, 20, 254), (2, 3, 5, 7, 255, 900), (-1, 1, 2, 3, 4, 2**24 + 1)]
)
def test_integer_labels_are_used_as_codes(class_survey, codes):
    written = {name: f"{code}.0" for name, code in zip(SOIL_TYPES, codes, strict=True)}
    replace_labels(class_survey, pl.col("soil_type").replace(written)).materialize()
    assert class_survey.get_status()["legend"] == {str(code): str(code) for code in codes}
    assert (
        {codes[0], codes[-1]}
        <= set(np.unique(class_survey.read_bands()["prediction"]))
        <= set(codes)
    )


def test_no_test_label_changes_a_pixel_even_of_a_new_class(mapped):
    expected = mapped.read_bands()
    test_ids = mapped.read_table("test_scores", "predictions.parquet")["id"]
    is_test = pl.col("profile").is_in(test_ids.to_list())
    replace_labels(mapped, pl.when(is_test).then(pl.lit("Andosol")).otherwise("soil_type"))
    mapped.update_settings(remap={"gates": {"coverage_loss": 1}}).materialize()
    assert_same_map(mapped.read_bands(), expected)
    scores = mapped.get_status()["scores"]["test"]
    assert scores["accuracy"] == scores["coverage90"] == 0


@pytest.mark.parametrize(
    ("rule", "added"), [("keep", {"=Lone()", "Only"}), ("merge", {"other"}), ("drop", set())]
)
def test_rare_classes_follow_the_rule(class_survey, rule, added):
    rare_labels = dict(zip(list_training_ids(class_survey), ("=Lone()", "Only"), strict=False))
    replace_labels(
        class_survey, pl.col("profile").replace_strict(rare_labels, default=pl.col("soil_type"))
    )
    release = class_survey.update_target(rare={"rule": rule, "below": 2}).materialize()
    assert set(class_survey.get_status()["legend"].values()) == {*SOIL_TYPES, *added}
    assert class_survey.get_status()["points"]["rejected"] == (
        {"rare_class": 2} if rule == "drop" else {}
    )
    assert b"\n=" not in release.read_bytes("areas.csv")


def test_balanced_weights_map_more_of_a_scarce_class(class_survey, tmp_path):
    balanced = Survey(shutil.copytree(class_survey.root, tmp_path / "other"), key=KEY)
    statuses = []
    for survey in (class_survey, balanced.update_target(class_weights="balanced")):
        survey.materialize()
        statuses.append(survey.get_status())
    unweighted, weighted = (
        min(status["areas"], key=lambda area: area["hectares_by_probability"])
        for status in statuses
    )
    assert weighted["hectares"] > 1.5 * unweighted["hectares"]
    # Class weights must not bias the probabilities or change the baseline.
    assert weighted["hectares_by_probability"] == pytest.approx(
        unweighted["hectares_by_probability"], rel=0.3
    )
    assert statuses[0]["scores"]["baseline_cv"]["log_loss"] == pytest.approx(
        statuses[1]["scores"]["baseline_cv"]["log_loss"]
    )


@pytest.mark.slow
def test_the_evaluation_commands_accept_classes(mapped):
    later = pl.read_csv(mapped.root / "later.csv")
    estimates = api.validate(KEY, mapped.root / "later.csv", mapped.workspace)[KEY]["estimates"]
    with rasterio.open(mapped.get_status()["bands"]["prediction"]) as raster:
        codes = [code for (code,) in raster.sample(later.select("x", "y").rows())]
    accuracy = np.mean(np.array(SOIL_TYPES)[np.array(codes) - 1] == later["soil_type"].to_numpy())
    assert (estimates[0]["metric"], estimates[0]["estimate"]) == (
        "accuracy",
        pytest.approx(accuracy),
    )
    assert "Test Accuracy" in mapped.run_dsm("score-grid", KEY).stdout
    assert "Validation Kappa" in mapped.run_dsm("compare", KEY, "--designs", "random").stdout


def test_macnn_comparison_expands_to_the_families_of_the_paper(class_survey):
    class_survey.update_settings(model={"families": {"macnn_comparison": {"epochs": 2}}})
    class_survey.update_settings(validation={"design": "holdout", "holdout": 0.1})
    rows = class_survey.materialize("tuned_configs").summary["families"]
    names = ["decision_tree", "macnn", "macnn_cbam", "macnn_cnn", "random_forest"]
    assert [row["family"] for row in rows] == names
    assert json.loads(rows[-1]["params"])["means"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"column": "profile"}, "has 300 classes, and the limit is 250"),
        ({"merge": {"Soil": list(SOIL_TYPES)}}, "every training sample is of the class Soil"),
        ({"class_weights": {"Podsol": 2}}, "Did you mean 'Podzol'"),
        ({"transform": "log"}, "only a target with kind: continuous has transform"),
        ({"model": {"families": ["svr"]}}, "svr cannot map classes"),
        ({"legacy": "../gone.tif"}, "legacy.path: there is no file"),
    ],
)
def test_an_invalid_setting_is_reported_before_training(class_survey, change, message):
    with pytest.raises(InputError, match=message):
        api.run("hills", class_survey.update_target(**change).workspace)
    assert not class_survey.list_built("fit")


@pytest.mark.parametrize("family", ["svm", "gaussian_process", "tabm"])
def test_the_kernel_families_and_tabm_pass_the_probe(class_survey, family):
    class_survey.update_settings(model={"families": {family: {}}})
    assert class_survey.materialize("probe").summary["agrees"]

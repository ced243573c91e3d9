"""Every explanation method, run end to end on a simulated landscape with known drivers."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import rasterio
from scipy import ndimage

from dsm_platform import api
from dsm_platform.catalog.events import OPENING
from dsm_platform.errors import GuardError, InputError
from dsm_platform.scaffold.random_fields import simulate_random_field
from dsm_platform.tasks.explaining import models
from dsm_platform_tests.surveys import FOREST, KEY, SETTINGS, Survey, write_raster

METHODS = [
    "permutation",
    "within_blocks",
    "within_groups",
    "context",
    "shap",
    "sage",
    "refit",
    "ale",
]


@pytest.fixture(scope="module")
def landscape(tmp_path_factory):
    root = tmp_path_factory.mktemp("landscape")
    rng = np.random.default_rng(0)
    layers = {
        name: simulate_random_field((90, 90), 2, rng) for name in ("curved", "linear", "noise")
    }
    layers = {name: values / values.std() for name, values in layers.items()}
    layers["around"] = rng.normal(size=(90, 90))
    truth = 3 * np.tanh(2 * layers["curved"]) + 2 * layers["linear"] + 30
    truth += 6 * ndimage.uniform_filter(layers["around"], 3) - 6 / 9 * layers["around"]
    for name, values in layers.items():
        write_raster(root / "covariates" / f"{name}.tif", values.astype(np.float32))
    rows, cols = np.divmod(rng.permutation(90 * 90)[:600], 90)
    locations = {"x": 540_015.0 + 30 * cols, "y": 5_709_985.0 - 30 * rows, "farm": cols // 30}
    table = pl.DataFrame({"profile": np.arange(600), "clay": truth[rows, cols], **locations})
    table.write_csv(root / "samples.csv")
    (root / "regions").mkdir()
    (root / "regions" / "hills.yaml").write_text(json.dumps(SETTINGS))
    survey = Survey(root).update_settings(
        covariates={"categorical": None},
        validation={"group": "farm", "block_m": 500},
        model={"families": {"random_forest": FOREST, "svr": {"means": [3], "oblique": 0}}},
        explain={"methods": METHODS, "background": 8, "map_cells": 200},
    )
    survey.materialize("report")
    return survey


@pytest.fixture
def survey_copy(landscape, tmp_path):
    return Survey(shutil.copytree(landscape.root, tmp_path / "copy"))


def get_importances(summary, method):
    return {row["name"]: row["importance"] for row in summary["methods"][method]["ranking"]}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "context"])
def test_real_drivers_rank_above_noise(landscape, method):
    importances = get_importances(landscape.start_run().require("explanations").summary, method)
    min_importance = min(importances[name] for name in ("curved", "linear", "around"))
    assert min_importance > 3 * abs(importances["noise"])


def test_context_finds_the_simulated_neighbourhood(landscape):
    importances = get_importances(landscape.start_run().require("explanations").summary, "context")
    assert importances["ring 1"] > 0.3
    assert abs(importances["ring 2"]) < 0.02


def test_ale_recovers_the_simulated_curve(landscape):
    curves = pl.read_csv(landscape.start_run().require("explanations").read_bytes("ale_curves.csv"))
    values, effect = curves.filter(layer="curved")[1:-1].select("value", "effect").to_numpy().T
    assert np.std(effect - 3 * np.tanh(2 * values)) < 0.2 * np.std(effect)


def test_shap_maps_sum_to_the_prediction(landscape):
    with rasterio.open(
        landscape.start_run().require("explanations").directory / "shap.tif"
    ) as shap:
        total = shap.read().sum(axis=0)
        coordinates = zip(*shap.xy(*np.indices(total.shape).reshape(2, -1)), strict=True)
    with rasterio.open(landscape.get_status()["bands"]["prediction"]) as released:
        np.testing.assert_allclose(
            total.ravel(), np.ravel(list(released.sample(coordinates))), atol=1e-3
        )


def test_only_scoring_the_final_ensemble_opens_the_test_set(survey_copy):
    def list_test_openings():
        return survey_copy.ledger_view.list_entries(OPENING, purpose="explanations")

    themes = {"real": ["curved", "l*", "around"]}
    api.explain(KEY, survey_copy.workspace, methods=["ale"], models="final")
    assert not list_test_openings()
    summaries = api.explain(
        KEY, survey_copy.workspace, methods=["permutation"], models="final", themes=themes
    )
    assert len(list_test_openings()) == 1
    assert summaries[KEY]["methods"]["permutation"]["ranking"][0]["name"] == "real"
    assert survey_copy.get_states()["report"] != "current"


def test_rankings_are_compared_across_designs(survey_copy):
    summaries = api.explain(KEY, survey_copy.workspace, methods=["permutation"], designs=["random"])
    (pair,) = summaries[KEY]["agreement"]
    assert (pair["first"], pair["second"]) == ("permutation_blocks", "permutation_random")
    assert pair["spearman"] > 0.7


def test_irreproducible_model_raises_without_blocking_the_release(survey, monkeypatch):
    read_predictions = models.read_predictions
    monkeypatch.setattr(models, "read_predictions", lambda fit: read_predictions(fit) + 0.1)
    with pytest.raises(GuardError, match="does not reproduce"):
        api.run("hills", survey.use_forest_only().workspace)
    assert survey.get_status()["release"] == 1


def test_unknown_method_error_suggests_a_valid_one(survey_copy):
    with pytest.raises(InputError, match="shap"):
        api.explain(KEY, survey_copy.workspace, methods=["shapp"])

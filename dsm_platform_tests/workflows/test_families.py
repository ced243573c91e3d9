"""Model families in end-to-end runs: built in, set in the region file, or plugged in."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from dsm_platform import api
from dsm_platform.catalog.events import OPENING
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.errors import InputError
from dsm_platform.models.registry import FAMILIES, FAMILY_SETS
from dsm_platform.validation.distances import compute_validation_distances
from dsm_platform.validation.inner_splits import make_inner_splits
from dsm_platform_tests.surveys import Survey, assert_same_map

SMALL_NETWORK = {"epochs": 4, "encoders": 1, "heads": 2, "width": 8, "filters": 2}
SPECIALIZED_FAMILIES = ("svm", "temporal_transformer")  # these need classes and a series
INSTALLED_FAMILIES = [
    name
    for name in FAMILIES
    if name not in SPECIALIZED_FAMILIES and (name not in ("xgboost", "cubist") or find_spec(name))
]
PARAMS_BY_FAMILY = {
    name: SMALL_NETWORK if name in FAMILY_SETS["gptranscnn_ablation"] else {}
    for name in INSTALLED_FAMILIES
}
PARAMS_BY_FAMILY |= {name: {"epochs": 4} for name in INSTALLED_FAMILIES if name.startswith("macnn")}
PARAMS_BY_FAMILY["patch_cnn"] = {"epochs": 6, "widths": [8]}


@pytest.mark.parametrize("name", INSTALLED_FAMILIES)
def test_every_family_passes_the_probe(survey, name):
    probe = survey.update_settings(
        model={"families": {name: PARAMS_BY_FAMILY[name]}, "seeds": 1}, validation={"folds": 2}
    ).materialize("probe")
    assert (probe.summary["agrees"], probe.summary["members"][0]["family"]) == (True, name)


@pytest.mark.parametrize(("design", "kriging"), [("random", "feature"), ("knndm", "residuals")])
@pytest.mark.slow
def test_with_labels_shuffled_no_family_and_no_blend_has_skill(tmp_path, design, kriging):
    survey = Survey.simulate(tmp_path / "larger", 600)
    shuffled = survey.samples.with_columns(pl.col("clay").shuffle(0))
    # A duplicate row must not leak its label into the validation fold.
    survey.write_samples(pl.concat([shuffled, shuffled.head(200)]))
    tabular = {
        name: {"kriging": kriging}
        for name, params in PARAMS_BY_FAMILY.items()
        if not params and name != "kriging"
    }
    families = (
        PARAMS_BY_FAMILY | tabular
        if design == "random"
        else {"extra_trees": tabular["extra_trees"], "svr": tabular["svr"], "kriging": {}}
    )
    survey.update_settings(model={"families": families}, validation={"design": design})
    summary = survey.materialize("tuned_configs").summary
    assert len(summary["families"]) == len(families)
    assert max(row["r2"] for row in (*summary["families"], summary["cv"])) < 0.02


@pytest.mark.parametrize("design", ["random", "blocks", "holdout"])
def test_inner_splits_match_the_validation_distances_of_the_design(survey, design):
    survey.update_settings(validation={"design": design, "folds": 5})
    labelled = read_plan(survey.materialize("fold_plan"))
    plan = labelled.plan
    samples = read_samples(survey.start_run().require("patch_store"))
    ecef_coordinates = samples.places[labelled.cells]
    splits = make_inner_splits(plan, 0, ecef_coordinates)
    assert (np.sum([is_validated for is_validated, _ in splits], axis=0) == 1).all()
    actual = compute_validation_distances(ecef_coordinates[plan.get_training_mask(0)], splits)
    expected = compute_validation_distances(ecef_coordinates, plan.splits)
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.25)


def test_any_estimator_can_be_searched_from_the_region_file(survey):
    family_settings = {"estimator": "sklearn.neighbors.KNeighborsRegressor", "weights": "distance"}
    family_settings["space"] = {"n_neighbors": {"low": 3, "high": 9}, "p": [1, 2]}
    survey.update_settings(
        model={"families": {"nearest": family_settings}, "trials": 4}
    ).materialize()
    (member,) = survey.get_status()["selection"]
    assert (member["family"], member["params"]["weights"]) == ("nearest", "distance")
    assert 3 <= member["params"]["n_neighbors"] <= 9
    assert survey.get_status()["scores"]["cv"]["r2"] > 0.3


@pytest.mark.parametrize(
    ("family_settings", "message"),
    [
        ({"estimator": "sklearn.linear_model.Rigde"}, "cannot be used"),
        ({"estimator": "collections.Counter"}, "no scikit-learn regressor"),
        (
            {"estimator": "sklearn.linear_model.Ridge", "space": {"alfa": [1]}},
            "Did you mean 'alpha'",
        ),
        ({"estimator": "sklearn.linear_model.Ridge", "space": {"alpha": 3}}, "a list of options"),
    ],
)
def test_an_invalid_estimator_is_refused_before_training(survey, family_settings, message):
    with pytest.raises(InputError, match=message):
        api.run(
            "hills",
            survey.update_settings(model={"families": {"custom": family_settings}}).workspace,
        )


def test_a_fit_that_diverges_or_fails_is_reported_and_excluded(survey):
    families = {
        "patch_cnn": {"epochs": 6, "learning_rate": 1e30},
        "broken": {"estimator": "sklearn.linear_model.Ridge", "alpha": -1},
        "kriging": {},
    }
    survey.update_settings(model={"families": families})
    summary = survey.materialize("tuned_configs").summary
    causes = {row["family"]: row["cause"] for row in summary["failed"]}
    assert "diverged" in causes["patch_cnn"]
    assert "alpha" in causes["broken"]
    assert [row["family"] for row in summary["families"]] == ["kriging"]


def test_the_documented_plugin_family_loads_through_its_entry_point(survey, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    (tmp_path / "my_package.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    metadata = tmp_path / "my_package-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[dsm_platform.families]\nridge = my_package:Ridge\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    survey.update_settings(model={"families": ["ridge"], "trials": 3}).materialize()
    assert survey.get_status()["scores"]["cv"]["r2"] > 0.6


def test_the_dropout_band_is_independent_of_tile_size_and_correlated_with_the_layers(released):
    released.update_settings(map={"bands": ["mc_dropout_sd"]}).materialize()
    tiled = released.read_bands()
    correlations = released.start_run().require("map_tiles").summary["dropout_by_layer"]
    assert 0 < tiled["mc_dropout_sd"].mean() < tiled["prediction"].std()
    assert {row["layer"] for row in correlations} == {"elevation", "slope", "greenness", "rainfall"}
    assert (
        correlations[0]["spearman"] * (correlations[0]["fifth_5"] - correlations[0]["fifth_1"]) > 0
    )
    released.update_settings(map={"tile_px": 80}).materialize()
    assert_same_map(released.read_bands(), tiled, atol=1e-3)


def test_a_dropout_band_without_a_network_is_refused_while_the_test_is_sealed(survey):
    with pytest.raises(InputError, match="needs a network with dropout"):
        survey.use_forest_only().update_settings(map={"bands": ["mc_dropout_sd"]}).materialize()
    assert not survey.ledger_view.list_entries(OPENING)


@pytest.mark.parametrize(
    "edge_case", ["thirty samples", "a constant target", "one categorical layer"]
)
def test_the_default_families_map_a_degenerate_survey(survey, edge_case):
    survey.update_settings(
        model={"families": {"default": {}, "patch_cnn": PARAMS_BY_FAMILY["patch_cnn"]}},
        validation={"design": None},
    )
    if edge_case == "thirty samples":
        survey.write_samples(survey.samples.head(30))
    elif edge_case == "a constant target":
        survey.write_samples(survey.samples.with_columns(clay=7.0))
    else:
        survey.update_settings(covariates={"paths": "../covariates/geology.tif", "windows": 1})
    survey.materialize()
    bands = survey.read_bands()
    assert all(np.isfinite(band).all() for band in bands.values())
    assert (
        (bands["lower90"] <= bands["prediction"]) & (bands["prediction"] <= bands["upper90"])
    ).all()
    assert survey.run_dsm("status").returncode == 0


def test_the_report_calls_kriging_without_a_trend_ordinary(survey):
    report = survey.update_settings(
        model={"families": {"kriging": {"trend": "constant"}}}
    ).materialize("report")
    assert b"The model is ordinary kriging." in report.read_bytes("report.html")

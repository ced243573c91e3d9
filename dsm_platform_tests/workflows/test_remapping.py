"""A remap's scores, class codes and figures describe it, and match earlier releases' styles."""

import base64
import re

import numpy as np
import polars as pl
import pytest
import rasterio

from dsm_platform import api, results
from dsm_platform.engine.figures import get_figures
from dsm_platform.points.classes import ClassLegend
from dsm_platform.region.classes import RareClasses
from dsm_platform.report import plots
from dsm_platform.stages.fold_plan import figures as fold_plan_figures
from dsm_platform.stages.map_release.class_codes import assign_palette
from dsm_platform.tuning.blending import blend_out_of_fold, cross_fit_blend, fit_convex_weights
from dsm_platform_tests.surveys import KEY, Survey

NO_GATES = {"gates": {"skill_loss": 9, "coverage_loss": 9, "applicability_loss": 9}}
LABELLED_FIGURES = [
    ("fold_plan", "target"),
    ("tuned_configs", "search"),
    ("final_ensemble", "cv"),
    ("test_scores", "test"),
]


def test_scores_and_residuals_after_a_remap_come_from_the_frozen_weights(released):
    weights = {member["family"]: member["weight"] for member in released.get_status()["selection"]}
    assert len(weights) == 2
    released.write_samples(released.samples.with_columns(clay=(pl.col("x") - 540_000) / 30))
    ensemble = released.materialize("final_ensemble")
    table = results.out_of_fold(KEY, released.workspace)
    mapped = sum(weight * table[family].to_numpy() for family, weight in weights.items())
    np.testing.assert_allclose(table["prediction"], mapped)
    expected_rmse = np.sqrt(np.mean((mapped - table["observed"].to_numpy()) ** 2))
    assert ensemble.summary["cv"]["rmse"] == pytest.approx(expected_rmse)


def test_weights_fitted_to_the_scored_rows_are_refitted_without_each_fold():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=60)
    folds = np.arange(60) % 5
    predicted = observed + rng.normal(size=(3, 60))
    blended = blend_out_of_fold(fit_convex_weights(predicted, observed), predicted, observed, folds)
    np.testing.assert_array_equal(blended, cross_fit_blend(predicted, observed, folds))


def read_class_styles(status):
    with rasterio.open(status["bands"]["prediction"]) as raster:
        colours = raster.colormap(1)
    return {name: (int(code), colours[int(code)]) for code, name in status["legend"].items()}


def test_classes_keep_their_codes_and_colours_when_one_appears_and_another_disappears(tmp_path):
    survey = (
        Survey.simulate_types(tmp_path / "workspace")
        .use_forest_only()
        .update_settings(remap=NO_GATES)
    )
    survey.materialize()
    before = read_class_styles(survey.get_status())
    removed_class = sorted(before)[1]
    survey.write_samples(
        survey.samples.with_columns(pl.col("soil_type").replace(removed_class, "Acrisol"))
    )
    survey.materialize()
    status = survey.get_status()
    after = read_class_styles(status)
    new_code, new_colour = after.pop("Acrisol")
    assert after == {name: style for name, style in before.items() if name != removed_class}
    assert new_code == len(before) + 1
    assert new_colour not in [colour for _, colour in before.values()]
    assert status["assets"]["map_release"]["state"] == "current"
    bands = survey.read_bands()
    assert (bands["prediction"][bands["probability_acrisol"] > 0.5] == new_code).all()
    assert {row["class"]: row["code"] for row in status["areas"]}["Acrisol"] == new_code

    independent = pl.read_csv(survey.root / "later.csv")
    path = tmp_path / "independent.csv"
    independent.with_columns(pl.col("soil_type").replace(removed_class, "Acrisol")).write_csv(path)
    estimates = api.validate(survey.key, path, survey.workspace)[survey.key]["estimates"]
    assert next(row["estimate"] for row in estimates if row["metric"] == "accuracy") > 0.5


def make_legend(*labels):
    return ClassLegend.from_labels(labels, RareClasses())


def test_a_class_that_returns_gets_its_earlier_code_and_colour():
    first = assign_palette(make_legend("Gley", "Peat"), [])
    second = assign_palette(make_legend("Fen", "peat"), [first])
    third = assign_palette(make_legend("Fen", "Gley", "Peat"), [second, first])
    assert (first.codes, second.codes, third.codes) == ((1, 2), (3, 2), (3, 1, 2))
    assert third.colours == (second.colours[0], *first.colours)


def test_integer_labels_remain_the_codes_and_keep_their_colours():
    first = assign_palette(make_legend("20", "30"), [])
    second = assign_palette(make_legend("10", "20", "30"), [first])
    assert second.codes == (10, 20, 30)
    assert second.colours[1:] == first.colours
    assert len(set(second.colours)) == 3


def read_report_images(run):
    html = run.require("report").read_bytes("report.html").decode()
    return {
        base64.b64decode(data) for data in re.findall(r"data:image/png;base64,([\w+/=]+)", html)
    }


def test_a_corrected_unit_and_name_redraw_the_figures_and_refit_nothing(released, monkeypatch):
    labels = {}

    def record_label(module, name):
        draw = getattr(module, name)

        def draw_and_record(data, label, *arguments):
            labels.setdefault(name, []).append(label)
            return draw(data, label, *arguments)

        monkeypatch.setattr(module, name, draw_and_record)

    old_run = released.start_run()
    old_images = read_report_images(old_run)
    old_figures = {
        (asset, name): get_figures(old_run, old_run.require(asset))[name]
        for asset, name in LABELLED_FIGURES
    }
    fits = released.list_built("fit")
    opening_count = len(released.ledger_view.list_entries("opening"))

    record_label(fold_plan_figures, "draw_target_figure")
    record_label(plots, "draw_scatter_figure")
    record_label(plots, "draw_search_figure")
    fines = {"column": "clay", "unit": "g/100 g", "bounds": [0, 100]}
    released.update_settings(targets={"clay": None, "fines": fines})
    released.materialize("report", key="hills__fines")

    assert labels == {
        "draw_target_figure": ["fines (g/100 g)"],
        "draw_search_figure": ["g/100 g"],
        "draw_scatter_figure": ["g/100 g"] * 2,
    }
    new_run = released.start_run("hills__fines")
    new_images = read_report_images(new_run)
    for (asset, name), old_png in old_figures.items():
        assert old_png in old_images - new_images, (asset, name)
        assert get_figures(new_run, new_run.require(asset))[name] in new_images - old_images
    assert old_images & new_images  # figures without the name or unit are unchanged
    assert released.list_built("fit") == fits
    assert len(released.ledger_view.list_entries("opening")) == opening_count

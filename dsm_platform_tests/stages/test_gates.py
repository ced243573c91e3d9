"""The release gates, on made-up manifests."""

from copy import deepcopy

import pytest

from dsm_platform.region.remap import Gates
from dsm_platform.stages.map_release.gates import evaluate_gates, has_same_inputs
from dsm_platform.store.manifest import ArtifactSpec, Manifest

ASSETS = {
    "region_inputs": {
        "settings": {"map": {"mask": None, "extent": None}, "covariates": {"windows": [3]}},
        "summary": {"sources": [{"file": "samples.csv", "sha256": "abc"}]},
    },
    "covariate_stack": {"settings": {"grid": 30}},
    "fold_plan": {"settings": {"folds": 5}},
    "frozen_selection": {"settings": {"members": ["forest"]}},
    "final_ensemble": {"summary": {"cv": {"r2": 0.6}}},
    "calibration": {"settings": {"weights": "equal"}},
    "test_scores": {"settings": {"method": "cv"}, "summary": {"test": {"coverage90": 0.98}}},
    "map_tiles": {"summary": {"cells": 1000, "share_inside_aoa": 0.9}},
}
EVERY_GATE = {"skill_loss", "coverage_loss", "cells_loss", "applicability_loss", "drift"}


def make_release(changes=None):
    """Return manifests, with `changes` keyed by paths such as `map_tiles.summary.cells`."""
    assets = deepcopy(ASSETS)
    for path, value in (changes or {}).items():
        *parents, key = path.split(".")
        section = assets
        for parent in parents:
            section = section[parent]
        section[key] = value
    manifests = {}
    for name, asset in assets.items():
        spec = ArtifactSpec(name, 1, settings=asset.get("settings", {}))
        summary = asset.get("summary", {})
        manifests[name] = Manifest.model_construct(key=spec.key, recipe=spec, summary=summary)
    return manifests


def run_gates(changes, drift=0.0):
    drifts = {"slope": 0.0, "rain": drift}
    results = evaluate_gates(make_release(), make_release(changes), Gates(), lambda: drifts)
    return {result["gate"]: result for result in results}


@pytest.mark.parametrize(
    ("gate", "path", "passing", "failing", "loss"),
    [
        ("skill_loss", "final_ensemble.summary.cv.r2", 0.51, 0.45, 0.15),
        # Coverage counts from 90%, although the current release has 98%.
        ("coverage_loss", "test_scores.summary.test.coverage90", 0.81, 0.75, 0.15),
        ("cells_loss", "map_tiles.summary.cells", 960, 900, 0.1),
        ("applicability_loss", "map_tiles.summary.share_inside_aoa", 0.81, 0.7, 0.2),
    ],
)
def test_each_gate_fails_beyond_its_limit_and_alone(gate, path, passing, failing, loss):
    assert all(result["passed"] for result in run_gates({path: passing}).values())
    results = run_gates({path: failing})
    assert [name for name, result in results.items() if not result["passed"]] == [gate]
    assert results[gate]["found"] == pytest.approx(loss)


def test_the_drift_gate_names_the_layer_that_drifted_most():
    result = run_gates({}, drift=1.5)["drift"]
    assert (result["passed"], result["what"]) == (False, "layer rain")


@pytest.mark.parametrize(
    ("changes", "skipped"),
    [
        ({}, set()),
        ({"fold_plan.settings.added_by_an_upgrade": 1}, set()),
        ({"frozen_selection.settings.members": ["kriging"]}, {"skill_loss", "coverage_loss"}),
        ({"fold_plan.settings.folds": 10}, {"skill_loss", "coverage_loss", "applicability_loss"}),
        ({"test_scores.settings.method": "split"}, {"coverage_loss"}),
        ({"region_inputs.settings.map.mask": "farm.gpkg"}, EVERY_GATE - {"drift"}),
        ({"region_inputs.settings.covariates.windows": [9]}, {"cells_loss"}),
        ({"calibration.settings.weights": "importance"}, {"applicability_loss"}),
        ({"covariate_stack.settings.grid": 10}, {"drift"}),
    ],
)
def test_a_gate_is_skipped_only_where_the_releases_are_not_comparable(changes, skipped):
    assert run_gates(changes).keys() == EVERY_GATE - skipped


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"region_inputs.settings.added_by_an_upgrade": 1}, True),
        ({"region_inputs.summary.sources": [{"file": "samples.csv", "sha256": "def"}]}, False),
        ({"region_inputs.settings.map.mask": "farm.gpkg"}, False),
        ({"frozen_selection.settings.members": ["kriging"]}, False),
    ],
)
def test_a_release_has_the_same_inputs_until_the_user_changes_one(changes, expected):
    assert has_same_inputs(make_release(), make_release(changes)) is expected

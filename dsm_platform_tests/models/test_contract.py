"""The contract that every family must satisfy."""

from dataclasses import replace

import numpy as np
import pytest

from dsm_platform.models.interface import Compute, Problem
from dsm_platform.models.registry import FAMILIES, load_family
from dsm_platform_tests.models import cases

SAMPLES, BLOCK, TRUTH = cases.make_landscape()
TRAINING = cases.make_training(SAMPLES, TRUTH)
PROBLEM = Problem(400, len(TRAINING.encoder.channels), (3, 9), (3, 9), positions=(3, 9))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CASES = [
    (name, task)
    for name in FAMILIES
    for task in ("regression", "classes")
    if name != "temporal_transformer"  # requires series; see test_temporal.py
    and (name, task) not in {("svm", "regression"), ("svr", "classes"), ("cubist", "classes")}
    and (task == "regression" or "trans" not in name or name == "gptranscnn")
]
# No sample has class 1, as happens to a rare class in a fold.
INDICATORS = np.eye(4)[np.array([0, 2, 3])[np.digitize(TRUTH, [-1.2, 1.2])]]
TRAINING_BY_TASK = {
    "regression": TRAINING,
    "classes": replace(
        cases.make_training(SAMPLES, TRUTH), targets=INDICATORS[TRAINING.sites], task="classes"
    ),
}


@pytest.fixture(scope="module", params=DEVICES)
def compute(request):
    return Compute(request.param)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def fit_result(request, compute):
    name, task = request.param
    if name in ("xgboost", "cubist"):
        pytest.importorskip(name)
    family = load_family(name)
    params = family.params(**family.first_trial(replace(PROBLEM, task=task)))
    if hasattr(params, "epochs"):
        params = replace(params, epochs=12)
    if hasattr(params, "filters"):
        params = replace(params, encoders=2, heads=4, filters=4, learning_rate=0.004)
    model = family.fit(TRAINING_BY_TASK[task], params, 7, compute)
    return family, params, model, model.predict(SAMPLES, compute)


def test_model_learns_a_known_signal(fit_result):
    *_, predicted = fit_result
    if predicted.shape[1] == 1:
        assert np.mean((predicted[:, 0] - TRUTH) ** 2) < 0.2 * TRUTH.var()
        return
    assert np.mean(predicted.argmax(axis=1) == INDICATORS.argmax(axis=1)) > 0.75
    np.testing.assert_allclose(predicted.sum(axis=1), 1, atol=1e-6)
    assert predicted.min() >= 0
    assert predicted[:, 1].mean() < 0.01


def test_block_predictions_match_sample_predictions(fit_result, compute):
    family, _, model, expected = fit_result
    (actual,) = family.block_predictor([model], compute)(BLOCK)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * TRUTH.std())


def test_save_and_load_round_trip_without_pickle(fit_result, compute):
    family, params, model, expected = fit_result
    files = model.save()
    assert all(name.endswith((".safetensors", ".json", ".skops")) for name in files)
    loaded = family.load(files, params, model.encoder)
    np.testing.assert_array_equal(loaded.predict(SAMPLES, compute), expected)


def test_resumed_fit_equals_uninterrupted_fit(fit_result, compute):
    family, params, model, expected = fit_result
    training = TRAINING_BY_TASK["classes" if expected.shape[1] > 1 else "regression"]
    paused = family.fit(training, params, 7, compute, budget=1 / 3)
    paused = family.load(paused.save(), params, model.encoder)
    resumed = family.fit(training, params, 7, compute, start=paused)
    np.testing.assert_array_equal(resumed.predict(SAMPLES, compute), expected)


def test_layers_are_bound_by_name(fit_result, compute):
    family, _, model, expected = fit_result
    reordered = replace(BLOCK, layers=BLOCK.layers[::-1], values=BLOCK.values[::-1], _statistics={})
    (actual,) = family.block_predictor([model], compute)(reordered)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * TRUTH.std())

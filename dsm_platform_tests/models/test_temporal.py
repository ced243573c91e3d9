from dataclasses import replace

import numpy as np
import pytest
import torch

from dsm_platform.models.encoding import Encoder
from dsm_platform.models.history import History, list_summary_names
from dsm_platform.models.inputs import Block, Samples
from dsm_platform.models.interface import Compute, Training
from dsm_platform.models.temporal.family import TemporalTransformer
from dsm_platform.models.temporal.network import TemporalParams
from dsm_platform_tests.models.cases import locate_cells

CELL_COUNT = 256
MONTHS = 24
STEP_COUNT = 35
RNG = np.random.default_rng(0)
PHASES = RNG.uniform(0, 1.5, CELL_COUNT)
ANGLES = 2 * np.pi * np.arange(STEP_COUNT)[:, None] / 12
VARIABLES = ("green", "noise")
NOISE = RNG.normal(size=(STEP_COUNT, CELL_COUNT))
VALUES = np.stack([np.cos(ANGLES - PHASES), NOISE], axis=1).astype(np.float32)
SEASONS = np.stack([np.sin(ANGLES), np.cos(ANGLES)], axis=1).astype(np.float32)
STATIC = RNG.normal(size=(1, CELL_COUNT)).astype(np.float32)
CELLS = np.arange(CELL_COUNT)
FAMILY = TemporalTransformer()
PARAMS = TemporalParams(epochs=15, width=16)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def make_samples(step_count):
    """Return samples whose history is the first `step_count` steps."""
    seasons = SEASONS[:step_count].repeat(CELL_COUNT, 2)
    history = History(VARIABLES, VALUES[:step_count], seasons, MONTHS)
    layers = ("height", *list_summary_names(VARIABLES))
    centre = np.vstack([STATIC, history.compute_summaries()])
    return Samples(layers, centre, {}, locate_cells(CELLS, CELLS), None, CELLS, (), history)


SAMPLES = make_samples(STEP_COUNT)
ENCODER = Encoder.fit(SAMPLES, [])
TRAINING = Training(SAMPLES, ENCODER, PHASES[:, None], np.ones(CELL_COUNT), CELLS, list)


def test_summaries_recover_mean_amplitude_and_trend_with_missing_steps():
    years = np.arange(STEP_COUNT)[:, None] / 12
    seasonal = 3 + 2 * np.cos(ANGLES - PHASES) - 0.5 * years
    values = np.stack([seasonal, np.full_like(seasonal, 0.1)], axis=1)
    values[[13, 20, 21]] = np.nan
    actual = History(("a", "b"), values.astype(np.float32), SEASONS, MONTHS).compute_summaries()
    np.testing.assert_allclose(actual[0], np.nanmean(values[-MONTHS:, 0], axis=0), rtol=1e-6)
    np.testing.assert_allclose(actual[1:3].T, [[2, -0.5]] * CELL_COUNT, atol=1e-3)
    assert not actual[4:].any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("overrides", [{}, {"encoders": 2, "reach": 6}, {"reach": None}])
def test_windows_with_shared_tokens_match_separate_windows(overrides, device):
    compute = Compute(device)
    model = FAMILY.fit(TRAINING, replace(PARAMS, **overrides), 0, compute)
    assert np.mean((model.predict(SAMPLES, compute)[:, 0] - PHASES) ** 2) < 0.1 * PHASES.var()
    block = Block(("height",), STATIC[None], 0, 0 * CELLS, CELLS, locate_cells)
    history = History(VARIABLES, VALUES, SEASONS, MONTHS)
    predict_block = FAMILY.block_predictor([model], compute)
    for later_step_count in (0, 5, STEP_COUNT - MONTHS):
        (actual,) = predict_block(
            block.with_history(replace(history, later_step_count=later_step_count))
        )
        expected = model.predict(make_samples(STEP_COUNT - later_step_count), compute)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_fit_resumed_from_files_equals_uninterrupted_fit():
    expected = FAMILY.fit(TRAINING, PARAMS, 3, Compute()).predict(SAMPLES, Compute())
    paused = FAMILY.fit(TRAINING, PARAMS, 3, Compute(), 1 / 3)
    paused = FAMILY.load(paused.save(), PARAMS, Encoder.from_json(paused.encoder.to_json()))
    resumed = FAMILY.fit(TRAINING, PARAMS, 3, Compute(), start=paused)
    np.testing.assert_array_equal(resumed.predict(SAMPLES, Compute()), expected)


@pytest.mark.parametrize("label_steps", [1, 3, 12])
def test_loss_covers_label_steps_windows_and_the_next_step(label_steps):
    encoder = ENCODER.drop_summaries()
    network = FAMILY.build(encoder, 1, replace(PARAMS, label_steps=label_steps))
    scored_outputs = []

    def record_outputs(outputs):
        scored_outputs.append(outputs)
        return torch.zeros(CELL_COUNT)

    network.compute_losses(network.make_inputs(SAMPLES, encoder), record_outputs).sum().backward()
    assert len(scored_outputs) == label_steps
    assert network.next_step.weight.grad.any()

from itertools import product

import numpy as np
import pytest

from dsm_platform.models.interface import Compute
from dsm_platform.models.patch_cnn.family import PatchCnn
from dsm_platform.models.patch_cnn.params import CnnParams
from dsm_platform_tests.models import cases

SAMPLES, BLOCK, TRUTH = cases.make_landscape()
TRAINING = cases.make_training(SAMPLES, TRUTH, 64)
BRANCHES = [((window,), "concat") for window in (1, 3, 9)]
BRANCHES += product([(3, 9), (5, 3)], ["concat", "scalar_gate", "feature_gate"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("windows", "fusion"), BRANCHES)
def test_block_predictions_match_patch_predictions_for_every_architecture(windows, fusion, device):
    architectures = product(
        [(4,), (6, 6), (4, 8, 8, 4, 4)], [True, False], [True, False], ["mean", "flatten"]
    )
    for widths, residual, excitation, pooling in architectures:
        params = CnnParams(windows, widths, residual, excitation, pooling, fusion, 8, epochs=1)
        model = PatchCnn().fit(TRAINING, params, 0, Compute(device))
        (actual,) = PatchCnn().block_predictor([model], Compute(device))(BLOCK)
        expected = model.predict(SAMPLES, Compute(device))
        # A barely trained network varies little, so the tolerance also scales with its sd.
        tolerance = min(1e-4 * TRUTH.std(), max(1e-3 * expected.std(), 1e-6))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=str(params))


def test_training_accepts_a_batch_size_above_the_row_count():
    params = CnnParams(batch_size=100_000, epochs=40)
    predicted = PatchCnn().fit(TRAINING, params, 0, Compute()).predict(TRAINING.samples, Compute())
    assert np.mean((predicted - TRAINING.targets) ** 2) < 0.3 * TRAINING.targets.var()


def test_bfloat16_predictions_are_close_to_float32():
    model = PatchCnn().fit(TRAINING, CnnParams(windows=(3, 9)), 0, Compute())
    exact, reduced = (
        PatchCnn().block_predictor([model], Compute("cpu", precision))(BLOCK)
        for precision in ("float32", "bfloat16")
    )
    assert 0 < np.std(reduced - exact) < 0.02 * exact.std()

"""Time 100 Monte Carlo dropout passes of GPTransCNN, at the paper's size, against full passes."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.inputs import MirroredStack
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.models.encoding import Channel, Encoder
from dsm_platform.models.gptranscnn.families import GpTransCnn
from dsm_platform.models.gptranscnn.network import SequenceParams
from dsm_platform.models.interface import Compute
from dsm_platform.models.networks import NetworkModel
from dsm_platform.models.torch_setup import use_deterministic_inference

CHANNEL_COUNT = 36
SIDE_PX = 22
PASS_COUNT = 100
SD_RATIO_TOLERANCE = 0.25
"""The standard deviation of 100 passes has a relative standard error of 7%."""


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison, after checking that both methods give a similar spread."""
    stack = MirroredStack(CHANNEL_COUNT, SIDE_PX)
    values = stack.read_all().reshape(CHANNEL_COUNT, -1).T
    channels = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
    inputs = torch.from_numpy(np.pad(channels, ((0, 0), (0, 2))))
    torch.manual_seed(0)
    encoder = Encoder((Channel("", None, 0, 1),) * CHANNEL_COUNT, ())
    network = GpTransCnn().build(encoder, 1, SequenceParams()).eval()
    model = NetworkModel(network, np.array([[0.0], [1.0]]), False, 0, {}, Encoder((), ()))
    passes = model.dropout_passes(PASS_COUNT)
    network.head.train()

    def compute_baseline_sd() -> FloatArray:
        with use_deterministic_inference():
            return torch.cat([network(inputs) for _ in range(PASS_COUNT)], dim=1).std(dim=1).numpy()

    def compute_platform_sd() -> FloatArray:
        return passes.predict_batches([inputs], Compute()).std(axis=1, ddof=1)

    sd_ratio = compute_platform_sd().mean() / compute_baseline_sd().mean()
    if abs(sd_ratio - 1) > SD_RATIO_TOLERANCE:
        raise AssertionError(
            f"The standard deviation is {sd_ratio:.2f} times that of full passes; "
            f"expected 1 ± {SD_RATIO_TOLERANCE}."
        )
    baseline_s, platform_s = measure_min_durations(
        compute_baseline_sd, compute_platform_sd, repeat_count=1
    )
    yield Comparison("100 dropout passes", baseline_s, platform_s, 20, stack.source)

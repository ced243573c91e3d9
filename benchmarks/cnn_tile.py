"""Time the CNN over a tile: 174 channels, window 15, widths 64-128, mean pooling, 10 seeds."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, cast

import numpy as np
import torch
from torch.nn import functional

from benchmarks.inputs import MirroredStack
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.execution.device import choose_device
from dsm_platform.models.encoding import Channel, Encoder
from dsm_platform.models.inputs import Block, order_cells_by_locality
from dsm_platform.models.interface import Compute
from dsm_platform.models.networks import NetworkModel
from dsm_platform.models.patch_cnn.family import PatchCnn
from dsm_platform.models.patch_cnn.network import PatchNet
from dsm_platform.models.patch_cnn.params import CnnParams
from dsm_platform.models.torch_setup import has_bfloat16, use_single_thread

type Precision = Literal["float32", "bfloat16"]

CHANNEL_COUNT = 174
SEED_COUNT = 10
HALO_PX = 7
PARAMS = CnnParams(windows=(15,), widths=(64, 128), pooling="mean", embedding=128)
TARGET_SPEEDUPS = {("cpu", "float32"): 2.5, ("cpu", "bfloat16"): 6.0, ("cuda", "bfloat16"): 3.0}
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
TOLERANCES_SD = {"float32": 1e-5, "bfloat16": 1e-2}


def predict_with_pytorch(models: list[NetworkModel], values: FloatArray, device: str) -> FloatArray:
    """Return (seeds, cells, outputs) for a (channels, height, width) tile, by soilcnn's method.

    It evaluates each seed's network in turn over the whole tile, in float32.
    """
    channels = models[0].encoder.channels
    mean = torch.tensor([channel.mean for channel in channels])
    sd = torch.tensor([channel.sd for channel in channels])
    outputs = []
    with use_single_thread(), torch.inference_mode():
        tile = (torch.from_numpy(values) - mean[:, None, None]) / sd[:, None, None]
        tile = tile.nan_to_num().clamp(-10, 10)[None].to(device)
        for model in models:
            network = cast(PatchNet, model.network).to(device)
            (branch,) = network.branches
            pooled = functional.avg_pool2d(branch.blocks(tile), branch.left_px, stride=1)
            outputs.append(network.head(branch.embed(pooled[0].flatten(1).T)).cpu())
    return torch.stack(outputs).numpy()


def compare_timings() -> Iterator[Comparison]:
    """Yield one comparison for each available device and precision."""
    for device in dict.fromkeys(["cpu", choose_device()]):
        yield from _compare_on_device(device)


def _compare_on_device(device: str) -> Iterator[Comparison]:
    side_px = 512 if device == "cpu" else 1024
    stack = MirroredStack(CHANNEL_COUNT, side_px + 2 * HALO_PX)
    values = stack.read_all()
    names = tuple(f"layer{index}" for index in range(CHANNEL_COUNT))
    scaling = zip(names, values.mean(axis=(1, 2)), values.std(axis=(1, 2)), strict=True)
    channels = tuple(Channel(name, None, float(mean), float(sd)) for name, mean, sd in scaling)
    encoder = Encoder(channels, ())
    models = [_make_untrained_model(encoder, seed) for seed in range(SEED_COUNT)]
    rows, cols = order_cells_by_locality(np.ones((side_px, side_px), bool))
    block = Block(names, values, HALO_PX, rows, cols, lambda rows, cols: np.empty(0))
    predict_baseline = partial(predict_with_pytorch, models, values, device)
    expected = predict_baseline()[:, rows * side_px + cols]

    precisions: list[Precision] = ["float32", "bfloat16"] if has_bfloat16(device) else ["float32"]
    jobs = {}
    errors_sd = {}
    for precision in precisions:
        predictor = PatchCnn().block_predictor(models, Compute(device, precision))
        jobs[precision] = partial(predictor, block)
        difference = jobs[precision]() - expected
        errors_sd[precision] = np.sqrt(np.mean(difference**2)) / expected.std()
        if errors_sd[precision] > TOLERANCES_SD[precision]:
            raise AssertionError(
                f"The {precision} outputs differ from PyTorch's by {errors_sd[precision]:.1e} "
                f"standard deviations; the tolerance is {TOLERANCES_SD[precision]:g}."
            )

    baseline_s, *durations_s = measure_min_durations(
        predict_baseline, *jobs.values(), repeat_count=2
    )
    for precision, platform_s in zip(jobs, durations_s, strict=True):
        flops = side_px**2 * _count_operations_per_cell(models) / platform_s
        utilization = flops / _measure_peak_flops(device, precision)
        yield Comparison(
            f"CNN over a tile, {device}, {precision}",
            baseline_s,
            platform_s,
            TARGET_SPEEDUPS.get((device, precision), 1.0),
            f"{side_px**2 / platform_s:,.0f} px/s; {utilization:.0%} of peak FLOP/s; "
            f"error {errors_sd[precision]:.0e} sd; {stack.source}",
        )


def _count_operations_per_cell(models: list[NetworkModel]) -> int:
    """Count one multiplication and one addition for each weight, ignoring halos and shortcuts."""
    return sum(
        2 * weights.numel()
        for model in models
        for name, weights in model.network.named_parameters()
        if weights.ndim > 1 and "shortcut" not in name
    )


def _measure_peak_flops(device: str, precision: Precision) -> float:
    """Return the operations per second of a large matrix product."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(DTYPES[precision])
    with use_single_thread():
        (product_s,) = measure_min_durations(lambda: (matrix @ matrix)[0, 0].item(), repeat_count=5)
    return 2 * size**3 / product_s


def _make_untrained_model(encoder: Encoder, seed: int) -> NetworkModel:
    """Return a model with random weights, and non-trivial batch norm statistics to fold."""
    torch.manual_seed(seed)
    network = PatchNet(CHANNEL_COUNT, 1, PARAMS)
    with torch.no_grad():
        for _ in range(10):
            network(torch.randn(16, CHANNEL_COUNT, 15, 15) + torch.randn(16, CHANNEL_COUNT, 1, 1))
    return NetworkModel(network.eval(), np.array([[0.0], [1.0]]), False, PARAMS.epochs, {}, encoder)

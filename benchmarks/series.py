"""Time series smoothing against statsmodels, and monthly mapping against plain PyTorch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from statsmodels.nonparametric.smoothers_lowess import lowess

from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.mapping.tiles import MAX_DATES_PER_BATCH
from dsm_platform.models.encoding import Channel, Encoder
from dsm_platform.models.history import History
from dsm_platform.models.inputs import Block
from dsm_platform.models.interface import Compute
from dsm_platform.models.networks import NetworkModel
from dsm_platform.models.temporal.family import TemporalTransformer
from dsm_platform.models.temporal.network import TemporalParams, make_sequence_loader
from dsm_platform.models.torch_setup import use_deterministic_inference
from dsm_platform.series.calendar import Calendar
from dsm_platform.series.smoothing import MAX_EXTRAPOLATION_FRACTION, Smoother

MONTH_COUNT = 36
VARIABLE_COUNT = 20
STATIC_LAYER_COUNT = 5
WINDOW_DAYS = 183
SMOOTHER = Smoother(Calendar(monthly=True), MONTH_COUNT, WINDOW_DAYS, 0.1)


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparisons for smoothing and for the transformer."""
    yield compare_smoothing()
    yield compare_transformer()


def compare_smoothing(cell_count: int = 300) -> Comparison:
    """Return the comparison with one LOWESS call for each cell and month."""
    rng = np.random.default_rng(0)
    days = np.arange(0, 1280, 8)
    steps = np.arange(6, 6 + MONTH_COUNT)
    values = np.cos(days / 58)[:, None] + rng.normal(0, 0.2, (len(days), cell_count))
    values = np.where(rng.random(values.shape) < 0.35, np.nan, values).astype(np.float32)
    end_days = SMOOTHER.calendar.get_first_days(steps + 1)

    def smooth_window(series: FloatArray, end_day: int) -> float:
        is_used = (days < end_day) & (days >= end_day - WINDOW_DAYS) & np.isfinite(series)
        x = days[is_used].astype(float)
        query_day = min(end_day - 1, x[-1] + MAX_EXTRAPOLATION_FRACTION * (x[-1] - x[1]))
        query = np.array([query_day])
        return lowess(series[is_used], x, frac=1, it=0, xvals=query, is_sorted=True)[0]

    def smooth_baseline() -> FloatArray:
        return np.array([[smooth_window(series, day) for series in values.T] for day in end_days])

    def smooth_platform() -> FloatArray:
        return SMOOTHER.resample_to_steps(days, values, steps, smooth=True)

    np.testing.assert_allclose(smooth_platform(), smooth_baseline(), atol=1e-5)
    baseline_s, platform_s = measure_min_durations(smooth_baseline, smooth_platform)
    return Comparison("Smoothing pixel series", baseline_s, platform_s, 50, "simulated")


def compare_transformer(cell_count: int = 2048) -> Comparison:
    """Return the comparison for one seed of the default network, with the paper's feature count."""
    rng = np.random.default_rng(0)
    step_count = MONTH_COUNT + MAX_DATES_PER_BATCH - 1
    layer_names = tuple(f"layer{index}" for index in range(STATIC_LAYER_COUNT))
    variable_names = tuple(f"variable{index}" for index in range(VARIABLE_COUNT))
    static_channels = tuple(Channel(name, None, 0, 1) for name in layer_names)
    series_channels = tuple(Channel(name, None, 0, 1) for name in variable_names)
    encoder = Encoder(static_channels, (), series_channels, MONTH_COUNT)
    family = TemporalTransformer()
    network = family.build(encoder, 1, TemporalParams()).eval()
    model = NetworkModel(network, np.array([[0.0], [1.0]]), False, 0, {}, encoder)

    layers = rng.standard_normal((STATIC_LAYER_COUNT, 1, cell_count), np.float32)
    cols = np.arange(cell_count)
    block = Block(layer_names, layers, 0, np.zeros_like(cols), cols, lambda *_: np.empty(0))
    values = rng.standard_normal((step_count, VARIABLE_COUNT, cell_count), np.float32)
    seasons = SMOOTHER.calendar.encode_seasons(np.arange(step_count)[:, None])
    history = History(variable_names, values, seasons, MONTH_COUNT)
    inputs = make_sequence_loader(block.with_history(history), encoder)(slice(None))

    def predict_baseline(batch_size: int) -> FloatArray:
        outputs = []
        with use_deterministic_inference():
            for start in range(MAX_DATES_PER_BATCH):
                batches = inputs[:, start : start + MONTH_COUNT].split(batch_size)
                outputs.append(torch.cat([network(batch) for batch in batches]))
            return torch.stack(outputs).numpy()

    def predict_platform() -> FloatArray:
        predict = family.block_predictor([model], Compute())
        uncached = replace(history, _cache={})
        windows = (
            replace(uncached, later_step_count=count)
            for count in reversed(range(MAX_DATES_PER_BATCH))
        )
        return np.concatenate([predict(block.with_history(window)) for window in windows])

    np.testing.assert_allclose(predict_platform(), predict_baseline(256), atol=1e-5)
    baselines = [partial(predict_baseline, batch_size) for batch_size in (64, 256, 1024)]
    *baseline_durations_s, platform_s = measure_min_durations(*baselines, predict_platform)
    note = f"{cell_count * MAX_DATES_PER_BATCH / platform_s:,.0f} pixel-months/s"
    return Comparison(
        "Temporal transformer over 12 months", min(baseline_durations_s), platform_s, 2, note
    )

"""Time the exact distance to the nearest sample, for stacks with many and with few layers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.inputs import MirroredStack
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.execution.device import choose_device
from dsm_platform.kernels.nearest_neighbour import NearestNeighbourIndex

SIDE_PX = 256
CELLS_PER_BATCH = 8192


def compute_brute_force_distances(cells: FloatArray, samples: FloatArray) -> FloatArray:
    """Return the distance from each of (n, layers) `cells` to the nearest row of `samples`."""
    half_squared_norms = (samples**2).sum(axis=1) / 2
    distances = []
    for start in range(0, len(cells), CELLS_PER_BATCH):
        batch = cells[start : start + CELLS_PER_BATCH]
        scores = batch @ samples.T
        np.subtract(half_squared_norms, scores, out=scores)
        distances.append(np.linalg.norm(batch - samples[scores.argmin(axis=1)], axis=1))
    return np.concatenate(distances)


def compare_timings() -> Iterator[Comparison]:
    """Yield one comparison with a matrix product and argmin for each size and device."""
    for layer_count, sample_count in ((170, 26_000), (21, 2_800)):
        stack = MirroredStack(layer_count, 10_000)
        samples = stack.draw_samples(sample_count).features
        mean, sd = samples.mean(axis=0), samples.std(axis=0)
        cells = (np.ascontiguousarray(stack.read_tile_features(SIDE_PX).T) - mean) / sd
        samples = (samples - mean) / sd
        run_baseline = partial(compute_brute_force_distances, cells, samples)
        for device in dict.fromkeys(["cpu", choose_device()]):
            run_platform = partial(NearestNeighbourIndex(samples, device).compute_distances, cells)
            with threadpool_limits(1):
                np.testing.assert_allclose(run_platform(), run_baseline(), atol=1e-2)
                baseline_s, platform_s = measure_min_durations(
                    run_baseline, run_platform, repeat_count=2
                )
            workload = f"DI, {layer_count} × {sample_count:,}, {device}"
            note = f"{len(cells) / platform_s:,.0f} px/s; {stack.source}"
            yield Comparison(workload, baseline_s, platform_s, 4.0, note)

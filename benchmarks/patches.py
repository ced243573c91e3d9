"""Time patch extraction, against one windowed read for each point and layer."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from benchmarks.inputs import MirroredStack
from benchmarks.running import open_run
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK
from dsm_platform.covariates.patches import compute_read_order, extract_patches, plan_patch_tasks

LAYER_COUNT = 20
SIDE_PX = 1500
POINT_COUNT = 4154
WINDOW_PX = 15


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison, after checking that both methods give the same patches."""
    mirrored = MirroredStack(LAYER_COUNT, SIDE_PX)
    samples = mirrored.draw_samples(POINT_COUNT)
    rows, cols = np.clip([samples.rows, samples.cols], WINDOW_PX, SIDE_PX - WINDOW_PX)
    halo_px = WINDOW_PX // 2
    with (
        tempfile.TemporaryDirectory() as directory,
        open_run(mirrored.write_region(Path(directory), sample_count=9)) as run,
    ):
        stack = open_stack(
            run.store, run.materialize_through(COVARIATE_STACK), run.sources.catalogue
        )

        def extract_baseline() -> FloatArray:
            windows = [
                Window(col - halo_px, row - halo_px, WINDOW_PX, WINDOW_PX)
                for row, col in zip(rows, cols, strict=True)
            ]
            patches = []
            for layer in stack.layers:
                with rasterio.open(layer.band.path.path) as raster:
                    patches.append([raster.read(1, window=window) for window in windows])
            return np.array(patches)

        def extract_platform() -> FloatArray:
            order = compute_read_order(rows, cols)
            tasks = plan_patch_tasks(stack, rows[order], cols[order], WINDOW_PX)
            return np.hstack(list(map(extract_patches, tasks)))[:, np.argsort(order)]

        np.testing.assert_array_equal(extract_platform(), extract_baseline())
        baseline_s, platform_s = measure_min_durations(
            extract_baseline, extract_platform, repeat_count=2
        )
    note = f"{POINT_COUNT:,} points, {LAYER_COUNT} layers; {mirrored.source}"
    yield Comparison("Extracting patches", baseline_s, platform_s, 10, note)

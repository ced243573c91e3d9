"""Time mapping from files to COGs, with intervals and applicability. All may use every core."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import rasterio
from loky import cpu_count
from quantile_forest import RandomForestQuantileRegressor
from threadpoolctl import threadpool_limits

from benchmarks import cnn_tile
from benchmarks.di import compute_brute_force_distances
from benchmarks.inputs import MirroredStack
from benchmarks.running import open_run, read_bands
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.ensembles import read_model, read_predictor
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    FINAL_ENSEMBLE,
    MAP_RELEASE,
    MAP_TILES,
    PROBE,
    TEST_SCORES,
)
from dsm_platform.engine.run import Run
from dsm_platform.models.networks import NetworkModel
from dsm_platform.models.registry import BASELINE_PARAMS, CENTRE_ONLY_PARAMS
from dsm_platform.models.torch_setup import has_bfloat16
from dsm_platform.stages.probe import build as probe_build
from dsm_platform.uncertainty.applicability import Applicability

SAMPLE_COUNT = 2800
SIDE_PX = 768
STRIP_PX = 128
BASELINE_BANDS = ("prediction", "lower90", "upper90", "di", "aoa")
VALIDATION = {"design": "random", "folds": 2, "test": 0}
FOREST_MODEL: dict[str, Any] = {
    "effort": "quick",
    "trials": 1,
    "seeds": 1,
    "families": {"random_forest": BASELINE_PARAMS["regression"] | CENTRE_ONLY_PARAMS},
}
CNN_MODEL: dict[str, Any] = {
    "effort": "quick",
    "trials": 1,
    "seeds": cnn_tile.SEED_COUNT,
    "families": {
        "patch_cnn": {
            "windows": cnn_tile.PARAMS.windows,
            "widths": cnn_tile.PARAMS.widths,
            "pooling": cnn_tile.PARAMS.pooling,
            "embedding": cnn_tile.PARAMS.embedding,
            "epochs": 1,  # the weights do not affect the mapping time
        }
    },
}
CNN_TOLERANCES_SD = {"float32": 1e-4, "bfloat16": 1e-2}
CNN_TARGET_SPEEDUPS = {"float32": 3, "bfloat16": 5}


@dataclass(frozen=True)
class TimedMap:
    """A map's (height, width) bands by name, and the time to compute and write them."""

    bands: dict[str, FloatArray]
    duration_s: float


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparisons for a forest, and for a CNN in each available precision."""
    yield compare_forest_map()
    yield from compare_cnn_map()


def time_platform_map(run: Run) -> TimedMap:
    """Fit the models, and return the faster of two uncached mappings with them."""
    run.materialize_through(PROBE)

    def rebuild_map() -> None:
        for kind in ("tile", MAP_TILES, MAP_RELEASE):
            shutil.rmtree(str(run.store.root / "artifacts" / kind), ignore_errors=True)
        for asset in (TEST_SCORES, MAP_TILES, MAP_RELEASE):
            run.materialize(asset)

    (duration_s,) = measure_min_durations(rebuild_map, repeat_count=2)
    return TimedMap(read_bands(run.require(MAP_RELEASE)), duration_s)


def time_baseline_map(
    run: Run, input_directory: Path, halo_px: int, predict: Callable[[FloatArray], FloatArray]
) -> TimedMap:
    """Return a map that is computed in strips, with one thread for each core.

    `predict` takes a (layers, height, width) strip with its halo, and returns the (3, cells)
    prediction, lower bound and upper bound.
    """
    start_time = time.perf_counter()
    applicability = Applicability.load(run.require(CALIBRATION).read_bytes)
    channels = applicability.encoder.channels
    mean, sd = np.array([(channel.mean, channel.sd) for channel in channels], np.float32).T
    layers = []
    for path in sorted(input_directory.glob("layer*.tif")):
        with rasterio.open(path) as raster:
            layers.append(np.pad(raster.read(1), halo_px, constant_values=np.nan))
            profile = raster.meta | {"driver": "COG", "compress": "deflate"}

    def map_strip(top: int) -> FloatArray:
        values = np.array([layer[top : top + STRIP_PX + 2 * halo_px] for layer in layers])
        cells = values[:, halo_px:, halo_px:][:, :STRIP_PX, :SIDE_PX].reshape(len(values), -1).T
        scaled = (cells - mean) / sd
        distances = compute_brute_force_distances(scaled, applicability.training_features)
        di = distances / applicability.mean_distance
        return np.array([*predict(values), di, di <= applicability.threshold], np.float32)

    with ThreadPoolExecutor(cpu_count()) as pool, threadpool_limits(1):
        strips = list(pool.map(map_strip, range(0, SIDE_PX, STRIP_PX)))
    planes = np.hstack(strips).reshape(len(BASELINE_BANDS), SIDE_PX, -1)
    bands = dict(zip(BASELINE_BANDS, planes, strict=True))
    with tempfile.TemporaryDirectory() as output_directory:
        for name, band in bands.items():
            with rasterio.open(f"{output_directory}/{name}.tif", "w", **profile) as raster:
                raster.write(band, 1)
    return TimedMap(bands, time.perf_counter() - start_time)


def time_ranger_map(input_directory: str) -> float:
    """Return the seconds that terra and ranger take to map three quantiles."""
    script_path = Path(__file__).with_name("ranger.R")
    with tempfile.TemporaryDirectory() as output_directory:
        command = ["Rscript", str(script_path), input_directory, output_directory]
        return float(subprocess.check_output(command).split()[-1])


def compare_forest_map() -> Comparison:
    """Return the comparison with the faster of quantile-forest and, if R is installed, ranger."""
    stack = MirroredStack(21, SIDE_PX)
    samples = stack.draw_samples(SAMPLE_COUNT)
    forest = RandomForestQuantileRegressor(**BASELINE_PARAMS["regression"], random_state=0)
    forest.fit(samples.features, samples.target)

    def predict_quantiles(values: FloatArray) -> FloatArray:
        return forest.predict(values.reshape(len(values), -1).T, [0.5, 0.05, 0.95]).T

    with tempfile.TemporaryDirectory() as directory:
        settings = stack.write_region(Path(directory), SAMPLE_COUNT)
        with open_run(settings | {"model": FOREST_MODEL, "validation": VALIDATION}) as run:
            platform = time_platform_map(run)
            baseline = time_baseline_map(run, Path(directory), 0, predict_quantiles)
        peer_durations_s = {"quantile-forest": baseline.duration_s}
        if shutil.which("Rscript"):
            peer_durations_s["terra and ranger, without DI"] = time_ranger_map(directory)
    np.testing.assert_allclose(platform.bands["di"], baseline.bands["di"], atol=1e-2)
    # The forests differ, and the baseline predicts the median instead of the mean.
    predictions = [result.bands["prediction"].ravel() for result in (platform, baseline)]
    assert np.corrcoef(predictions[0], predictions[1])[0, 1] > 0.95
    durations_s = peer_durations_s | {"dsm-platform": platform.duration_s}
    note = "; ".join(
        f"{name}: {SIDE_PX**2 / duration_s:,.0f} px/s" for name, duration_s in durations_s.items()
    )
    fastest_peer_s = min(peer_durations_s.values())
    return Comparison("Whole forest map", fastest_peer_s, platform.duration_s, 5, note)


def compare_cnn_map() -> Iterator[Comparison]:
    """Yield the comparisons with plain PyTorch, which evaluates the same fitted networks."""
    stack = MirroredStack(cnn_tile.CHANNEL_COUNT, SIDE_PX)
    with tempfile.TemporaryDirectory() as directory:
        settings = stack.write_region(Path(directory), SAMPLE_COUNT)
        settings["covariates"]["windows"] = [15]
        with open_run(settings | {"model": CNN_MODEL, "validation": VALIDATION}) as run:
            maps_by_precision = {"float32": time_platform_map(run)}
            if has_bfloat16("cpu"):
                precision, platform = _time_reduced_precision_map(run)
                maps_by_precision[precision] = platform
            (member,) = read_predictor(run.require(FINAL_ENSEMBLE), with_folds=False).final.members
            models = [
                cast(NetworkModel, read_model(run.store.get_artifact(key))) for key in member.fits
            ]

            def predict_with_bounds(values: FloatArray) -> FloatArray:
                outputs = cnn_tile.predict_with_pytorch(models, values, "cpu")
                mean = models[0].transform_outputs(outputs.mean(axis=0))
                return (mean + np.array([0, -1, 1])).T

            baseline = time_baseline_map(
                run, Path(directory), cnn_tile.HALO_PX, predict_with_bounds
            )
    for precision, platform in maps_by_precision.items():
        predicted = platform.bands["prediction"]
        error_sd = np.std(predicted - baseline.bands["prediction"]) / predicted.std()
        assert error_sd < CNN_TOLERANCES_SD[precision]
        yield Comparison(
            f"Whole CNN map, {precision}",
            baseline.duration_s,
            platform.duration_s,
            CNN_TARGET_SPEEDUPS[precision],
            f"{SIDE_PX**2 / platform.duration_s:,.0f} px/s",
        )


def _time_reduced_precision_map(run: Run) -> tuple[str, TimedMap]:
    """Return the precision that the probe selects for a large map, and the map in it."""
    run.store.quarantine_artifact(run.require(PROBE).key)
    new_run = Run(run.graph, run.sources, run.partition, run.executor)
    with patch.object(probe_build, "MIN_REDUCED_PRECISION_CELLS", 0):
        timed_map = time_platform_map(new_run)
    return MAP_TILES.get_summary(new_run.require(MAP_TILES))["precision"], timed_map

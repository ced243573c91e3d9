"""Complete command-line runs at a typical size and at ten times it, under a memory limit."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import shapely

from benchmarks.inputs import MirroredStack
from dsm_platform import api
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store
from dsm_platform.viewer.maps import HALF_WORLD_M, ReleaseMap


@dataclass(frozen=True)
class Case:
    """The size and file layout of one run's inputs."""

    side_px: int
    layer_count: int
    sample_count: int
    is_striped: bool = False


MAX_PROCESS_BYTES = 2 << 30
POLL_INTERVAL_S = 0.1
CASES = {
    "10M cells": Case(3163, 8, 2600),
    "100M cells": Case(10_000, 8, 2600),
    "10M cells, strips": Case(3163, 8, 2600, is_striped=True),
    "100M cells, strips": Case(10_000, 8, 2600, is_striped=True),
    "20 layers": Case(1000, 20, 2600),
    "200 layers": Case(1000, 200, 2600),
    "26,000 samples": Case(2000, 8, 26_000),
    "260,000 samples": Case(2000, 8, 260_000),
}
FOREST = {"n_estimators": 50, "min_samples_leaf": 5, "means": [3], "oblique": 0, "kriging": "none"}
SETTINGS = {
    "model": {"effort": "quick", "trials": 1, "seeds": 1, "families": {"random_forest": FOREST}},
    "validation": {"folds": 3},
}
ASSETS_BY_STEP = {
    "inputs": ("covariate_stack", "qc_points", "patch_store"),
    "folds": ("fold_plan",),
    "fits": ("tuned_configs", "final_ensemble"),
    "intervals": ("calibration", "test_scores", "probe"),
    "tiles": ("map_tiles",),
    "cogs": ("map_release",),
    "report": ("explanations", "report"),
}


def run_study(case_names: tuple[str, ...] = tuple(CASES)) -> pl.DataFrame:
    """Return each step's duration in seconds, and the peak memory of any process in megabytes."""
    return pl.DataFrame([{"case": name} | _measure_case(CASES[name]) for name in case_names])


def _measure_case(case: Case) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        stack = MirroredStack(case.layer_count, case.side_px)
        settings = stack.write_region(Path(directory), case.sample_count, case.is_striped)
        region_path = Path(directory) / "large.yaml"
        region_path.write_text(json.dumps(settings | SETTINGS))
        start_time = time.perf_counter()
        peaks_mb = _run_with_memory_limit(["run", str(region_path), "--workspace", directory])
        durations_s = {"total": time.perf_counter() - start_time}
        workspace = Workspace.open(directory)
        assets = api.status("large", workspace)["large__soil"]["assets"]
        for step, names in ASSETS_BY_STEP.items():
            durations_s[step] = sum(assets[name]["seconds"] or 0.0 for name in names)
        viewer_map = ReleaseMap(
            Store(workspace.store_url).get_artifact(assets["map_release"]["key"])
        )
        summary_costs = _measure_summary(viewer_map.grid, directory)
        return durations_s | peaks_mb | summary_costs | _measure_viewer_latency(viewer_map)


def _measure_summary(grid: Grid, workspace_directory: str) -> dict[str, float]:
    """Return the duration and peak memory of `dsm summarize` over 100 evenly spaced circles."""
    x, y = grid.get_coordinates(*(np.indices((10, 10)).reshape(2, -1) + 0.5) * grid.width / 10)
    circles = shapely.buffer(shapely.points(x, y), grid.cell_m * grid.width / 20)
    path = Path(workspace_directory) / "circles.gpkg"
    attributes = pl.DataFrame({"circle": range(100)})
    write_features(path, Features(pl.DataFrame(), circles, grid.crs), attributes, "")
    start_time = time.perf_counter()
    peaks_mb = _run_with_memory_limit(
        ["summarize", "large", "--by", str(path), "--workspace", workspace_directory]
    )
    return {"summary": time.perf_counter() - start_time, "summary_mb": max(peaks_mb.values())}


def _run_with_memory_limit(arguments: list[str]) -> dict[str, float]:
    """Run `dsm`, and return the peak resident memory of its main process and of any worker."""
    command = [sys.executable, "-m", "dsm_platform", *arguments]
    peak_bytes = {"main": 0, "worker": 0}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as main_process:
        while main_process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in (main_process, *main_process.children()):
                    role = "main" if process is main_process else "worker"
                    peak_bytes[role] = max(peak_bytes[role], process.memory_info().rss)
            if max(peak_bytes.values()) > MAX_PROCESS_BYTES:
                main_process.kill()
            time.sleep(POLL_INTERVAL_S)
    if main_process.returncode:
        raise RuntimeError(
            f"`dsm {arguments[0]}` exited with status {main_process.returncode}. Peak memory was "
            f"{peak_bytes} bytes; the limit is {MAX_PROCESS_BYTES}."
        )
    return {f"{role}_mb": byte_count / 1e6 for role, byte_count in peak_bytes.items()}


def _measure_viewer_latency(viewer_map: ReleaseMap) -> dict[str, float]:
    """Return the slowest central tile's latency over zoom levels 5 to 14, and a click's."""
    x, y = np.reshape(viewer_map.get_metadata()["bounds"], (2, 2)).mean(axis=0)
    viewer_map.get_legend("prediction")
    timestamps = [time.perf_counter()]
    for zoom in range(5, 15):
        column, row = (int((offset_m / HALF_WORLD_M + 1) / 2 * 2**zoom) for offset_m in (x, -y))
        viewer_map.render_tile("prediction", None, zoom, column, row)
        timestamps.append(time.perf_counter())
    assert viewer_map.read_point(x, y, None)["values"]
    click_s = time.perf_counter() - timestamps[-1]
    return {"tile_ms": 1e3 * np.diff(timestamps).max(), "click_ms": 1e3 * click_s}

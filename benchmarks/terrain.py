"""Time the terrain layers of a DEM of 4,000 × 4,000 cells, against SAGA. Both may use every core.

The study `terrain_agreement` measures their correlation.
"""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.running import open_run
from benchmarks.terrain_agreement import DEM_PATH, run_saga
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.catalog.summaries import COVARIATE_STACK

SIDE_PX = 4000


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison, or nothing if SAGA or the DEM is missing."""
    if not (shutil.which("saga_cmd") and DEM_PATH.exists()):
        print(f"Skipping the row terrain: it requires saga_cmd on PATH, and {DEM_PATH}.")
        return
    with tempfile.TemporaryDirectory() as directory:
        dem_path = Path(directory) / "dem.tif"
        _write_large_dem(dem_path)
        points_path = Path(directory) / "empty.csv"
        points_path.touch()
        settings = {
            "points": {"path": str(points_path)},
            "covariates": {"paths": str(dem_path), "terrain": "dem"},
            "targets": {"soil": {"column": "soil"}},
        }

        def derive_layers() -> None:
            with open_run(settings) as run:
                run.materialize_through(COVARIATE_STACK)

        baseline_s, platform_s = measure_min_durations(
            partial(run_saga, dem_path, directory), derive_layers, repeat_count=1
        )
    note = "Ebergötzen's DEM, mirrored and tilted"
    yield Comparison("Terrain layers", baseline_s, platform_s, 2, note)


def _write_large_dem(path: Path) -> None:
    with rasterio.open(DEM_PATH) as source:
        elevation = source.read(1).astype(np.float32)
        georeference = {"crs": source.crs, "transform": source.transform}
    elevation = np.pad(elevation, (0, SIDE_PX - len(elevation)), "reflect")
    elevation += np.linspace(0, 400, SIDE_PX, dtype=np.float32)  # so that mirrored valleys drain
    with rasterio.open(
        path, "w", "GTiff", SIDE_PX, SIDE_PX, 1, dtype=elevation.dtype, **georeference
    ) as raster:
        raster.write(elevation, 1)

"""Run the pipeline on a region, in a temporary store."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import rasterio

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, MAP_RELEASE, Scores
from dsm_platform.engine.run import Run
from dsm_platform.engine.sources import Sources
from dsm_platform.execution.executor import Executor
from dsm_platform.region.loading import load_region
from dsm_platform.scaffold.landscapes import Landscape
from dsm_platform.stages.registry import GRAPH
from dsm_platform.store.artifacts import Artifact, Store

ONE_FOREST = {"effort": "quick", "trials": 1, "seeds": 1, "families": ["random_forest"]}


@contextmanager
def open_run(settings: dict[str, Any]) -> Iterator[Run]:
    """Yield a run of a region with `settings` and one target. Its store is deleted on exit."""
    with tempfile.TemporaryDirectory() as directory:
        region_path = Path(directory) / "study.yaml"
        region_path.write_text(json.dumps(settings))
        region = load_region("study", region_path)
        (partition,) = region.partitions.values()
        yield Run(GRAPH, Sources(Store(directory), region), partition, Executor.from_environment())


def map_simulated_survey(
    landscape: Landscape, samples: pl.DataFrame, target: dict[str, Any], **sections: Any
) -> tuple[dict[str, FloatArray], Scores]:
    """Return the released bands and the cross-validated scores. `sections` extend the settings."""
    with tempfile.TemporaryDirectory() as directory:
        settings = write_simulated_region(landscape, samples, target, Path(directory))
        with open_run(settings | sections) as run:
            bands = read_bands(run.materialize_through(MAP_RELEASE))
            return bands, FINAL_ENSEMBLE.get_summary(run.require(FINAL_ENSEMBLE))["cv"]


def write_simulated_region(
    landscape: Landscape, samples: pl.DataFrame, target: dict[str, Any], directory: Path
) -> dict[str, Any]:
    """Write the rasters and samples to `directory`, and return the region's settings."""
    landscape.write_rasters(directory)
    samples_path = directory / "samples.csv"
    samples.write_csv(samples_path)
    return {
        "points": {"path": str(samples_path), "x": "x", "y": "y", "crs": landscape.grid.crs},
        "covariates": {"paths": f"{directory}/covariates/*.tif"},
        "targets": {"soil": target},
    }


def read_bands(release: Artifact) -> dict[str, FloatArray]:
    """Return the (height, width) values of each band of a `map_release` artifact, by name."""
    bands = {}
    for band in MAP_RELEASE.get_summary(release)["bands"]:
        with rasterio.open(release.directory / band["file"]) as raster:
            bands[band["band"]] = raster.read(1)
    return bands

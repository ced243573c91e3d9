"""Writes the simulated demo regions, and compares their maps with the simulated truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window
from ruamel.yaml import YAML
from upath import UPath

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.rasters import Band
from dsm_platform.errors import InputError
from dsm_platform.region.workspace import Workspace
from dsm_platform.scaffold.islands import LOSS_PER_YEAR, Islands, make_region_settings
from dsm_platform.scaffold.landscapes import Landscape, simulate_coast, simulate_hills
from dsm_platform.scaffold.soil_types import (
    SOIL_TYPES,
    add_soil_types,
    decode_soil_types,
    write_legacy_map,
)
from dsm_platform.validation.metrics import compute_r2, compute_rmse

SIDE_PX = 320
SAMPLE_COUNT = 700
ISLANDS_REGION = "demo-islands"
ISLANDS_SIDE_PX = 80
HEADER_COMMENT = "# Simulated by `dsm demo`: nothing here is a real measurement."
REGION_TEMPLATE = """\
{header_comment}
points:
  path: ../demo/{name}/samples.csv
  id: profile
  x: x
  y: y
  crs: {crs}
covariates:
  paths: [../demo/{name}/covariates/*.tif]
  categorical: [{categorical}]
  windows: [3, 9]
targets:
  {targets}
model: {{effort: quick}}  # The default, standard, searches for longer.
"""


@dataclass(frozen=True)
class _StaticRegion:
    """A demo region without time series: its simulator and its values for `REGION_TEMPLATE`."""

    simulate_landscape: Callable[[int, np.random.Generator], Landscape]
    crs: str
    categorical_layer: str
    targets_yaml: str
    has_soil_types: bool = False


STATIC_REGIONS = {
    "demo-hills": _StaticRegion(
        simulate_hills,
        "EPSG:32632",
        "geology",
        """clay: {column: clay, unit: "%", bounds: [0, 100]}
  soil_type:
    column: soil_type
    kind: classes
    legacy: {path: ../demo/demo-hills/old_map.tif, legend: ../demo/demo-hills/old_legend.csv}
    model: {effort: quick, families: [random_forest, svm]}""",
        has_soil_types=True,
    ),
    "demo-coast": _StaticRegion(
        simulate_coast,
        "EPSG:4326",
        "land_cover",
        "soc: {column: soc, unit: g/kg, transform: log, bounds: [0, 1000]}",
    ),
}


def write_demo(workspace: Workspace) -> list[str]:
    """Write the demo regions and return their names. Existing ones are left unchanged."""
    workspace.regions_directory.mkdir(parents=True, exist_ok=True)
    for seed, (name, region) in enumerate(STATIC_REGIONS.items()):
        _write_static_region(workspace, name, region, seed)
    _write_islands_region(workspace, seed=len(STATIC_REGIONS))
    return [*STATIC_REGIONS, ISLANDS_REGION]


def _resolve_paths(workspace: Workspace, name: str) -> tuple[Path, Path]:
    """Return a demo region's file and input directory. Raise if a user's region has that name."""
    region_file = workspace.regions_directory / f"{name}.yaml"
    directory = workspace.root / "demo" / name
    if (
        region_file.exists()
        and not directory.exists()
        and HEADER_COMMENT.encode() not in region_file.read_bytes()
    ):
        raise InputError(
            f"{region_file} was not written by `dsm demo`. Rename it, or use another workspace."
        )
    return region_file, directory


def _write_static_region(workspace: Workspace, name: str, region: _StaticRegion, seed: int) -> None:
    region_file, directory = _resolve_paths(workspace, name)
    if not (directory / "samples.csv").exists():
        rng = np.random.default_rng(seed)
        landscape = region.simulate_landscape(SIDE_PX, rng)
        if region.has_soil_types:
            landscape = add_soil_types(landscape, rng.spawn(1)[0])
        landscape.write_rasters(directory)
        samples = landscape.simulate_survey(SAMPLE_COUNT, rng)
        if region.has_soil_types:
            write_legacy_map(landscape, directory, rng)
            samples = decode_soil_types(samples)
        samples.write_csv(directory / "samples.csv")
    if not region_file.exists():
        text = REGION_TEMPLATE.format(
            header_comment=HEADER_COMMENT,
            name=name,
            crs=region.crs,
            categorical=region.categorical_layer,
            targets=region.targets_yaml,
        )
        region_file.write_text(text, encoding="utf-8")


def _write_islands_region(workspace: Workspace, seed: int) -> None:
    region_file, directory = _resolve_paths(workspace, ISLANDS_REGION)
    if not (directory / "samples.csv").exists():
        rng = np.random.default_rng(seed)
        islands = Islands.simulate(ISLANDS_SIDE_PX, rng)
        islands.write_inputs(directory, rng)
        islands.simulate_survey(500, rng, revisit_count=40).write_csv(directory / "samples.csv")
    if not region_file.exists():
        yaml = YAML(pure=True)
        yaml.default_flow_style = None
        yaml.width = 100
        with region_file.open("w", encoding="utf-8") as stream:
            print(HEADER_COMMENT, file=stream)
            yaml.dump(make_region_settings(f"../demo/{ISLANDS_REGION}"), stream)


def compare_with_truth(workspace: Workspace, key: str, status: Mapping[str, Any]) -> str:
    """Return a sentence that scores the map of partition `key` against the simulated truth."""
    region, (partition,) = workspace.select_partitions(key)
    truth_path = workspace.root / "demo" / region.name / "truth" / f"{partition.target.column}.tif"
    truth = _read_raster(truth_path)
    predicted = _read_raster(status["bands"]["prediction"])
    if truth.shape != predicted.shape:
        return "The map no longer has the simulated truth's grid."
    is_mapped = np.isfinite(predicted)
    truth = truth[is_mapped]
    predicted = predicted[is_mapped]
    prefix = f"Against the simulated truth at all {is_mapped.sum():,} cells:"
    if legend := status.get("legend"):
        true_names = np.array(SOIL_TYPES)[truth.astype(int) - 1]
        correct_count = sum(
            np.sum(true_names[predicted == int(code)] == name) for code, name in legend.items()
        )
        return f"{prefix} {correct_count / len(truth):.1%} have the right class."
    lower = _read_raster(status["bands"]["lower90"])[is_mapped]
    upper = _read_raster(status["bands"]["upper90"])[is_mapped]
    coverage = np.mean((lower <= truth) & (truth <= upper))
    text = (
        f"{prefix} RMSE {compute_rmse(truth, predicted):.3g}, "
        f"R² {compute_r2(truth, predicted):.2f}, and "
        f"{coverage:.0%} inside the 90% interval."
    )
    if change := status.get("change"):
        year_count = change["years"][1] - change["years"][0]
        true_changes = (
            f"{before} → {after} {-year_count * loss + 0:.2g}"  # adding 0 turns -0.0 into 0.0
            for (before, after), loss in LOSS_PER_YEAR.items()
        )
        text += f" The true changes are: {', '.join(true_changes)}."
    return text


def _read_raster(path: Path | str) -> FloatArray:
    band = Band(UPath(path))
    with band.open() as raster:
        return band.read(raster, Window(0, 0, raster.width, raster.height))

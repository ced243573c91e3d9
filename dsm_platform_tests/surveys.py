"""A small simulated survey in a workspace, with helpers to edit, run and inspect it."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import rasterio

from dsm_platform import api
from dsm_platform.catalog.ledger_view import read_ledger
from dsm_platform.engine.options import RunOptions
from dsm_platform.engine.run import Run
from dsm_platform.engine.sources import Sources
from dsm_platform.execution.executor import Executor
from dsm_platform.region.workspace import Workspace
from dsm_platform.scaffold.islands import Islands, make_region_settings
from dsm_platform.scaffold.landscapes import simulate_hills
from dsm_platform.scaffold.soil_types import add_soil_types, decode_soil_types, write_legacy_map
from dsm_platform.stages.registry import GRAPH
from dsm_platform.store.artifacts import Store

KEY = "hills__clay"
TYPE_KEY = "hills__soil_type"
FOREST = {"n_estimators": 12, "min_samples_leaf": 2, "max_features": 0.5, "means": [3]}
FOREST |= {"oblique": 0, "kriging": "none"}
SETTINGS = {
    "points": {"path": "../samples.csv", "id": "profile", "x": "x", "y": "y", "crs": "EPSG:32632"},
    "covariates": {"paths": ["../covariates/*.tif"], "categorical": ["geology"], "windows": [3, 5]},
    "targets": {"clay": {"column": "clay", "unit": "%", "bounds": [0, 100]}},
    "validation": {"design": "blocks", "folds": 3},
    "model": {
        "effort": "quick",
        "trials": 1,
        "seeds": 2,
        "families": {"random_forest": FOREST, "patch_cnn": {"epochs": 15, "widths": [8, 8]}},
    },
    "map": {"tile_px": 32},
}


@dataclass(frozen=True)
class Survey:
    """A workspace at `root` with the region `hills`. `key` is the default partition."""

    root: Path
    store_url: str | None = None
    key: str = KEY

    @classmethod
    def simulate(cls, root, samples=300, types=False):
        """Write a survey with `samples` rows, and 40 further rows in `later.csv`."""
        rng = np.random.default_rng(1)
        landscape = simulate_hills(80, rng)
        landscape = add_soil_types(landscape, rng) if types else landscape
        landscape.write_rasters(root)
        table = landscape.simulate_survey(samples + 40, rng)
        if types:
            write_legacy_map(landscape, root, rng)
            table = decode_soil_types(table)
        table.head(samples).write_csv(root / "samples.csv")
        table.tail(40).write_csv(root / "later.csv")
        (root / "regions").mkdir()
        (root / "regions" / "hills.yaml").write_text(json.dumps(SETTINGS))
        return cls(root, key=TYPE_KEY if types else KEY)

    @classmethod
    def simulate_types(cls, root):
        target = {"column": "soil_type", "kind": "classes"}
        return cls.simulate(root, types=True).update_settings(
            targets={"clay": None, "soil_type": target}
        )

    @property
    def workspace(self):
        return Workspace.open(self.root, self.store_url)

    @property
    def store(self):
        return Store(self.workspace.store_url)

    @property
    def ledger_view(self):
        return read_ledger(self.store, "hills")

    @property
    def samples(self):
        return pl.read_csv(self.root / "samples.csv")

    def write_samples(self, table):
        table.write_csv(self.root / "samples.csv")

    def add_samples(self):
        self.write_samples(pl.concat([self.samples, pl.read_csv(self.root / "later.csv")]))

    def edit_layer(self, name, change):
        with rasterio.open(self.root / "covariates" / f"{name}.tif", "r+") as raster:
            raster.write(change(raster.read(1)), 1)

    def update_settings(self, **sections):
        """Merge `sections` into the region file. A value of None removes its key."""
        file = self.root / "regions" / "hills.yaml"
        settings = json.loads(file.read_text())
        for name, changes in sections.items():
            if isinstance(changes, list):
                settings[name] = changes
                continue
            merged = settings.get(name, {}) | changes
            settings[name] = {key: value for key, value in merged.items() if value is not None}
        file.write_text(json.dumps(settings))
        return self

    @classmethod
    def simulate_islands(cls, root):
        """Write a survey with cloudy scenes since 2016, to be mapped for 2022 to 2024."""
        rng = np.random.default_rng(1)
        islands = Islands.simulate(40, rng)
        islands.write_inputs(root, rng)
        islands.simulate_survey(260, rng, revisit_count=20).write_csv(root / "samples.csv")
        (root / "regions").mkdir()
        (root / "regions" / "hills.yaml").write_text(json.dumps(make_region_settings("..")))
        forest = FOREST | {"means": []}
        families = {"temporal_transformer": {"epochs": 20, "width": 16}, "random_forest": forest}
        return cls(root, key="hills__soc").update_settings(
            model={"families": families, "seeds": 1}, map={"dates": [2022, 2024]}
        )

    def update_target(self, **changes):
        name = self.key.partition("__")[2]
        target = json.loads((self.root / "regions" / "hills.yaml").read_text())["targets"][name]
        return self.update_settings(targets={name: target | changes})

    def use_forest_only(self):
        return self.update_settings(model={"families": {"random_forest": FOREST}})

    def start_run(self, key=None, workers=1, device="cpu", graph=GRAPH, **options):
        """Return a `Run` of partition `key`. `options` are the fields of `RunOptions`."""
        region, (partition,) = self.workspace.select_partitions(key or self.key)
        sources = Sources(self.store, region)
        return Run(graph, sources, partition, Executor(workers), device, RunOptions(**options))

    def materialize(self, until="map_release", **run_arguments):
        """Build asset `until` and its ancestors without Dagster. See `start_run` for arguments."""
        return self.start_run(**run_arguments).materialize_through(until)

    def get_status(self, key=None):
        return api.status(key or self.key, self.workspace)[key or self.key]

    def get_states(self):
        return {name: asset["state"] for name, asset in self.get_status()["assets"].items()}

    def read_table(self, asset, file):
        return pl.read_parquet(self.start_run().require(asset).read_bytes(file))

    def read_bands(self, key=None):
        return {name: read_band(path) for name, path in self.get_status(key)["bands"].items()}

    def list_built(self, kind="*"):
        """Return the hash and attempt ID of each committed artifact of `kind`."""
        manifests = (self.root / "store" / "artifacts").glob(f"{kind}/*/manifest.json")
        return {(path.parent.name, json.loads(path.read_bytes())["attempt"]) for path in manifests}

    def make_command(self, *arguments):
        return [sys.executable, "-m", "dsm_platform", *arguments, "--workspace", str(self.root)]

    def run_dsm(self, *arguments, **environment):
        command = self.make_command(*arguments)
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def read_band(path):
    with rasterio.open(path) as raster:
        return raster.read(1, masked=True).astype(float).filled(np.nan)


def write_raster(path, values, cell=30.0, west=540_000.0, north=5_710_000.0, crs=32632, **profile):
    planes = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    shape = dict(zip(("count", "height", "width"), planes.shape, strict=True))
    georeference = {
        "crs": f"EPSG:{crs}" if crs else None,
        "transform": rasterio.Affine(cell, 0, west, 0, -cell, north),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", dtype=planes.dtype, **shape, **georeference, **profile
    ) as raster:
        raster.write(planes)
    return path


def assert_same_map(actual, expected, atol=0.0):
    assert actual.keys() == expected.keys()
    assert expected
    for name, band in expected.items():
        np.testing.assert_allclose(actual[name], band, rtol=0, atol=atol, err_msg=name)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_in_background(command, **environment):
    """Yield a process that runs `command` in a new session, and terminate it on exit."""
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True}
    process = subprocess.Popen(command, env=os.environ | environment, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(90)

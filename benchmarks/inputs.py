"""Benchmark rasters with the roughness and correlation of real ones."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import rasterio
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.models.inputs import order_cells_by_locality
from dsm_platform.scaffold.random_fields import simulate_random_field

REFERENCE_DATA = Path(os.environ.get("DSM_REFERENCE_DATA", "../shared/data")).resolve()
CROP_SIDES_PX = (199, 197, 193, 191)
"""Each quarter of the layers is mirrored from a crop of a different side, so no cell repeats."""
CELL_M = 30
WEST_M = 300_000
NORTH_M = 5_800_000
CRS = "EPSG:32632"
ROWS_PER_WRITE = 256


@cache
def _load_source_layers() -> tuple[list[FloatArray], str]:
    """Return Carson's layers, or simulated ones if they are missing, and their description."""
    layers = []
    for path in sorted((REFERENCE_DATA / "carson" / "covariates").glob("*.tif")):
        with rasterio.open(path) as raster:
            values = raster.read(1, masked=True).astype(np.float32)
        if values.std() > 0:
            layers.append(values.filled(values.mean()))
    if layers:
        return layers, "Carson's layers, mirrored"
    rng = np.random.default_rng(0)
    fields = [simulate_random_field((200, 200), 12, rng, roughness=0.8) for _ in range(48)]
    return [field.astype(np.float32) for field in fields], "simulated layers"


def _reflect_indices(indices: IntArray, size: int) -> IntArray:
    return np.abs((indices + size - 1) % (2 * size - 2) - size + 1)


@dataclass(frozen=True)
class SimulatedSamples:
    """Random cells of a stack, with a simulated target."""

    rows: IntArray
    cols: IntArray
    features: FloatArray
    """(samples, layers)."""
    target: FloatArray


@dataclass(frozen=True)
class MirroredStack:
    """A square stack of any size, extended from small layers by reflection."""

    layer_count: int
    side_px: int

    @property
    def source(self) -> str:
        """The description of the source layers."""
        return _load_source_layers()[1]

    def iter_layer_values(self, rows: IntArray, cols: IntArray) -> Iterator[FloatArray]:
        """Yield each layer's values at `rows` and `cols`, which are broadcast together."""
        source_layers = _load_source_layers()[0]
        for index in range(self.layer_count):
            crop_px = CROP_SIDES_PX[index * len(CROP_SIDES_PX) // self.layer_count]
            layer = source_layers[index % len(source_layers)]
            yield layer[_reflect_indices(rows, crop_px), _reflect_indices(cols, crop_px)]

    def read_all(self) -> FloatArray:
        """Return the (layers, side_px, side_px) values."""
        rows, cols = np.ogrid[: self.side_px, : self.side_px]
        return np.stack(list(self.iter_layer_values(rows, cols)))

    def read_tile_features(self, tile_px: int) -> FloatArray:
        """Return the (layers, cells) values of the top left tile, in the order of mapping."""
        rows, cols = order_cells_by_locality(np.ones((tile_px, tile_px), bool))
        return np.stack(list(self.iter_layer_values(rows, cols)))

    def draw_samples(self, sample_count: int) -> SimulatedSamples:
        """Return `sample_count` random cells, drawn with a fixed seed."""
        rng = np.random.default_rng(0)
        rows, cols = rng.integers(self.side_px, size=(2, sample_count))
        features = np.stack(list(self.iter_layer_values(rows, cols)), axis=1)
        scaled = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
        weights = rng.normal(size=(self.layer_count, 4))
        signal = np.tanh(scaled @ weights / self.layer_count**0.5).sum(axis=1)
        target = 30 + 4 * signal + rng.normal(0, 2, sample_count)
        return SimulatedSamples(rows, cols, features, target)

    def write_region(
        self, directory: Path, sample_count: int, is_striped: bool = False
    ) -> dict[str, Any]:
        """Write the layers and samples to `directory`, and return the region's settings.

        If `is_striped`, the GeoTIFFs are stored in strips of one row instead of tiles.
        """
        self._write_layers(directory, is_striped)
        samples = self.draw_samples(sample_count)
        x = WEST_M + CELL_M * (samples.cols + 0.5)
        y = NORTH_M - CELL_M * (samples.rows + 0.5)
        pl.DataFrame({"x": x, "y": y, "soil": samples.target}).write_csv(directory / "samples.csv")
        return {
            "points": {"path": f"{directory}/samples.csv", "x": "x", "y": "y", "crs": CRS},
            "covariates": {"paths": f"{directory}/*.tif"},
            "targets": {"soil": {"column": "soil"}},
        }

    def _write_layers(self, directory: Path, is_striped: bool) -> None:
        side_px = self.side_px
        layout = {"blockysize": 1} if is_striped else {"tiled": True}
        profile = {
            "driver": "GTiff",
            "width": side_px,
            "height": side_px,
            "count": 1,
            "dtype": "float32",
            "crs": CRS,
            "transform": rasterio.Affine(CELL_M, 0, WEST_M, 0, -CELL_M, NORTH_M),
            "compress": "zstd",
            "zstd_level": 1,
            **layout,
        }
        paths = [directory / f"layer{index:03}.tif" for index in range(self.layer_count)]
        with ExitStack() as exit_stack:
            rasters = [
                exit_stack.enter_context(rasterio.open(path, "w", **profile)) for path in paths
            ]
            for top in range(0, side_px, ROWS_PER_WRITE):
                rows, cols = np.ogrid[top : min(top + ROWS_PER_WRITE, side_px), :side_px]
                for raster, values in zip(rasters, self.iter_layer_values(rows, cols), strict=True):
                    raster.write(values, 1, window=Window(0, top, side_px, len(rows)))

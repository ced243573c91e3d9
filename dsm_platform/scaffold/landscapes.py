"""Simulated landscapes whose true soil is known at every cell."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from pyproj import CRS
from scipy import ndimage, special

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.scaffold.random_fields import simulate_random_field


@dataclass(frozen=True)
class Landscape:
    """Simulated covariate layers and true soil properties, as (rows, columns) arrays by name."""

    grid: Grid
    layers: dict[str, FloatArray]
    """A layer with fewer cells than the grid covers the same extent at a coarser resolution."""
    truth: dict[str, FloatArray]
    """The value that a sample at each cell would measure; NaN where there is no soil."""

    def simulate_survey(
        self, count: int, rng: np.random.Generator, intensity: FloatArray | None = None
    ) -> pl.DataFrame:
        """Return `count` samples at distinct cells, drawn in proportion to `intensity`.

        The default intensity is spatially uneven, as in real surveys.
        """
        is_land = np.isfinite(next(iter(self.truth.values())))
        if intensity is None:
            intensity = np.exp(0.6 * simulate_random_field(is_land.shape, len(is_land) / 10, rng))
        intensity = is_land * intensity
        probabilities = (intensity / intensity.sum()).ravel()
        cells = rng.choice(is_land.size, count, replace=False, p=probabilities)
        rows, cols = np.divmod(cells, self.grid.width)
        row_offsets = rng.uniform(0.1, 0.9, count)
        col_offsets = rng.uniform(0.1, 0.9, count)
        x, y = self.grid.get_coordinates(rows + row_offsets, cols + col_offsets)
        values = {name: truth[rows, cols].round(3) for name, truth in self.truth.items()}
        ids = [f"SIM{number:04d}" for number in range(1, count + 1)]
        return pl.DataFrame({"profile": ids, "x": x.round(7), "y": y.round(7), **values})

    def write_rasters(self, directory: Path) -> None:
        """Write the arrays as GeoTIFFs in the subdirectories `covariates` and `truth`."""
        for subdirectory, arrays in (("covariates", self.layers), ("truth", self.truth)):
            (directory / subdirectory).mkdir(parents=True, exist_ok=True)
            for name, values in arrays.items():
                scale = self.grid.height / len(values)
                transform = self.grid.affine @ self.grid.affine.scale(scale)
                grid = Grid(self.grid.crs, tuple(transform)[:6], *values.shape)
                path = directory / subdirectory / f"{name}.tif"
                with create_raster(path, grid, compress="deflate") as raster:
                    raster.write(values.astype(np.float32), 1)


def simulate_hills(side_px: int, rng: np.random.Generator) -> Landscape:
    """Simulate hills on a projected 30 m grid. Clay depends on geology and concavity."""
    shape = (side_px, side_px)
    relief = simulate_random_field(shape, side_px / 12, rng, roughness=0.0)
    rain = simulate_random_field(shape, side_px / 3, rng, roughness=0.0)
    strata = simulate_random_field(shape, side_px / 6, rng, roughness=0.1)
    latent = simulate_random_field(shape, side_px / 20, rng, roughness=0.4)
    vegetation = simulate_random_field(shape, side_px / 40, rng, roughness=0.8)
    elevation = 420 + 60 * relief
    slope = np.degrees(np.arctan(np.hypot(*np.gradient(elevation, 30))))
    concavity = ndimage.uniform_filter(elevation, 9) - elevation
    geology = np.digitize(strata, [-0.7, 0.1, 0.9])
    signal = (
        np.array([-0.7, 0.1, 0.6, -0.2])[geology]
        + 0.3 * np.tanh(concavity / concavity.std())
        - 0.25 * relief
        + 0.15 * rain
    )
    unexplained = 0.12 * latent + 0.15 * rng.standard_normal(shape)
    layers = {
        "elevation": elevation,
        "slope": slope,
        "geology": geology + 1.0,
        "greenness": 0.55 + 0.06 * vegetation + 0.05 * signal,
        "rainfall": _downsample(800 + 90 * rain, 8),
    }
    grid = Grid(CRS(32632).to_wkt(), (30, 0, 540_000, 0, -30, 5_710_000), *shape)
    return Landscape(grid, layers, {"clay": 70 * special.expit(signal + unexplained - 0.5)})


def simulate_coast(side_px: int, rng: np.random.Generator) -> Landscape:
    """Simulate a coast on a geographic grid, with sea to the west.

    Carbon is skewed, and highest on wet ground.
    """
    shape = (side_px, side_px)
    relief = simulate_random_field(shape, side_px / 10, rng, roughness=0.1)
    rain = simulate_random_field(shape, side_px / 4, rng, roughness=0.0)
    cover = simulate_random_field(shape, side_px / 25, rng, roughness=0.3)
    latent = simulate_random_field(shape, side_px / 20, rng, roughness=0.4)
    elevation = 70 * (relief + np.linspace(-1.2, 3, side_px))
    land_mask = np.where(elevation > 0, 1, np.nan)
    wetness = ndimage.uniform_filter(elevation, 7) - elevation
    wetness = 8 + 2 * wetness / wetness.std()
    land_cover = np.digitize(cover + 0.3 * relief, [-0.4, 0.7])
    signal = (
        np.array([-0.3, 0.1, 0.45])[land_cover]
        + 0.25 * rain
        + 0.12 * (wetness - 8)
        + 0.5 * np.exp(-np.maximum(elevation, 0) / 30)
    )
    unexplained = 0.15 * latent + 0.2 * rng.standard_normal(shape)
    layers = {
        "elevation": elevation * land_mask,
        "wetness": wetness * land_mask,
        "land_cover": (land_cover + 1.0) * 10 * land_mask,
        "rainfall": _downsample(1300 + 200 * rain, 8),
    }
    grid = Grid(CRS(4326).to_wkt(), (0.002, 0, -9.9, 0, -0.002, 53.9), *shape)
    return Landscape(grid, layers, {"soc": np.exp(3.1 + signal + unexplained) * land_mask})


def _downsample(values: FloatArray, factor: int) -> FloatArray:
    """Return the mean of each `factor` × `factor` block of `values`."""
    height, width = values.shape
    return values.reshape(height // factor, factor, width // factor, factor).mean(axis=(1, 3))

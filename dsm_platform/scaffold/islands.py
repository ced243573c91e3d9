"""Simulated islands with time series, where soil carbon sets the timing of peak vegetation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import shapely
from pyproj import CRS
from rasterio.features import shapes

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.scaffold.landscapes import Landscape
from dsm_platform.scaffold.random_fields import simulate_random_field
from dsm_platform.series.calendar import DAYS_PER_YEAR

FIRST_SCENE_YEAR = 2016
MAPPED_YEARS = (2019, 2024)
"""The first and last mapped year."""
LOSS_PER_YEAR = {
    ("sugarcane", "abandoned"): 0.40,
    ("sugarcane", "rangeland"): 0.26,
    ("pineapple", "abandoned"): 0.13,
    ("rangeland", "rangeland"): 0.0,
}
"""Carbon loss in percentage points, by land-use transition."""
ISLAND_CENTRES = {
    "North": (0.25, 0.26),
    "East": (0.28, 0.76),
    "West": (0.73, 0.24),
    "South": (0.76, 0.73),
}
"""Row and column, as fractions of the grid's side."""
FIELD_PX = 4
CLIMATE_PX = 16
CLOUD_BIT = 3
NDVI_GAIN = 1e-4


@dataclass(frozen=True)
class Islands:
    """The simulated truth. Arrays are (rows, columns), and time is in years, such as 2020.5."""

    grid: Grid
    island_index: IntArray
    """An index into `ISLAND_CENTRES`, or -1 at sea."""
    elevation: FloatArray
    field_index: IntArray
    transition_index: IntArray
    """An index into `LOSS_PER_YEAR`."""
    carbon: FloatArray
    """In percent, at the middle of the mapped years."""
    loss_per_year: FloatArray
    mean_ndvi: FloatArray

    @classmethod
    def simulate(cls, side_px: int, rng: np.random.Generator, loss_factor: float = 1.0) -> Self:
        """Simulate islands on a square grid. `loss_factor` scales `LOSS_PER_YEAR`."""
        shape = (side_px, side_px)
        indices = np.indices(shape)
        distances = np.array(
            [np.hypot(*(indices.T / side_px - centre).T) for centre in ISLAND_CENTRES.values()]
        )
        height = (
            1 - distances.min(axis=0) / 0.21 + 0.1 * simulate_random_field(shape, side_px / 12, rng)
        )
        field_index = indices[0] // FIELD_PX * (side_px // FIELD_PX) + indices[1] // FIELD_PX
        field_count = field_index.max() + 1
        transition_index = rng.integers(len(LOSS_PER_YEAR), size=field_count)[field_index]
        carbon_effect, ndvi_effect = rng.standard_normal((2, field_count))[:, field_index]
        carbon_noise = simulate_random_field(shape, side_px / 8, rng)
        return cls(
            grid=Grid(CRS(32604).to_wkt(), (90, 0, 760_000, 0, -90, 2_310_000), *shape),
            island_index=np.where(height > 0, distances.argmin(axis=0), -1),
            elevation=np.where(height > 0, 900 * height, np.nan),
            field_index=field_index,
            transition_index=transition_index,
            carbon=5.5 + 1.8 * height + 1.2 * np.tanh(carbon_effect) + 0.5 * carbon_noise,
            loss_per_year=loss_factor * np.array(list(LOSS_PER_YEAR.values()))[transition_index],
            mean_ndvi=0.55 + 0.05 * ndvi_effect,
        )

    def compute_carbon(self, year: Any) -> FloatArray:
        """Return the true carbon of every cell at `year`, in percent."""
        return self.carbon - self.loss_per_year * (year - (sum(MAPPED_YEARS) + 1) / 2)

    def write_inputs(
        self, directory: Path, rng: np.random.Generator, dry_last_year: bool = False
    ) -> None:
        """Write elevation, the true mean carbon, cloudy scenes, rainfall and field polygons."""
        truth = np.where(self.island_index >= 0, self.carbon, np.nan)
        Landscape(self.grid, {"elevation": self.elevation}, {"soc": truth}).write_rasters(directory)
        (directory / "scenes").mkdir(exist_ok=True)
        end_year = MAPPED_YEARS[1] + 1
        anomalies = 0.3 * rng.standard_normal(end_year - FIRST_SCENE_YEAR)
        wetness_by_year = dict(enumerate(anomalies, FIRST_SCENE_YEAR))
        if dry_last_year:
            wetness_by_year[MAPPED_YEARS[1]] = -3.0
        start = np.datetime64(f"{FIRST_SCENE_YEAR}-01-01")
        end = np.datetime64(f"{end_year}-01-01")
        for day in np.arange(start, end, np.timedelta64(16, "D")):
            year = 1970 + (day.astype(int) + 0.5) / DAYS_PER_YEAR
            path = directory / "scenes" / f"SIM_{day}.tif"
            with create_raster(path, self.grid, "int16", count=2, compress="deflate") as raster:
                raster.write(self._simulate_scene(year, wetness_by_year[int(year)], rng))
                raster.descriptions = ("ndvi", "qa")
        self._write_rain(directory / "rain.tif", wetness_by_year, rng)
        self._write_fields(directory / "fields.gpkg")

    def simulate_survey(
        self, count: int, rng: np.random.Generator, revisit_count: int = 0
    ) -> pl.DataFrame:
        """Return samples at `count` sites. The first `revisit_count` are repeated after 5 years."""
        cells = rng.choice(np.flatnonzero(self.island_index >= 0), count, replace=False)
        years = rng.uniform(MAPPED_YEARS[0], MAPPED_YEARS[1] + 1, count)
        years[:revisit_count] = MAPPED_YEARS[0] + years[:revisit_count] % 1
        years = np.r_[years, years[:revisit_count] + MAPPED_YEARS[1] - MAPPED_YEARS[0]]
        sites = np.r_[:count, :revisit_count]
        rows, cols = np.divmod(cells[sites], self.grid.width)
        true_carbon = [
            self.compute_carbon(year)[row, col]
            for year, row, col in zip(years, rows, cols, strict=True)
        ]
        x, y = self.grid.get_coordinates(rows + 0.5, cols + 0.5)
        return pl.DataFrame(
            {
                "profile": [f"SIM{site + 1:04d}" for site in sites],
                "x": x,
                "y": y,
                "date": ((years - 1970) * DAYS_PER_YEAR).astype(int).astype("M8[D]"),
                "island": np.array(list(ISLAND_CENTRES))[self.island_index[rows, cols]],
                "soc": (true_carbon + 0.3 * rng.standard_normal(len(sites))).round(2),
            }
        )

    def _simulate_scene(self, year: float, wetness: float, rng: np.random.Generator) -> IntArray:
        """Return (2, rows, columns) NDVI and flags. More carbon or rain delays the NDVI peak."""
        peak = 0.25 + 0.035 * (self.compute_carbon(year) - 6) + 0.02 * wetness
        ndvi = self.mean_ndvi + 0.02 * wetness + 0.2 * np.cos(2 * np.pi * (year - peak))
        ndvi = ndvi + 0.03 * rng.standard_normal(ndvi.shape)
        is_cloudy = simulate_random_field(ndvi.shape, 6, rng) > rng.normal(0.5, 0.6)
        clear_ndvi = np.where(self.island_index >= 0, ndvi, -0.1)
        stored = np.where(is_cloudy, 0.05, clear_ndvi) / NDVI_GAIN
        return np.array([stored, is_cloudy << CLOUD_BIT]).astype(np.int16)

    def _write_rain(
        self, path: Path, wetness_by_year: dict[int, float], rng: np.random.Generator
    ) -> None:
        """Write one band of rainfall for each month, on cells `CLIMATE_PX` times larger."""
        transform = self.grid.affine @ self.grid.affine.scale(CLIMATE_PX)
        side_px = -(-self.grid.width // CLIMATE_PX)
        grid = Grid(self.grid.crs, tuple(transform)[:6], side_px, side_px)
        baseline = np.linspace(60, 140, side_px)
        months = [(year, month) for year in wetness_by_year for month in range(1, 13)]
        with create_raster(path, grid, count=len(months), compress="deflate") as raster:
            for band, (year, month) in enumerate(months, 1):
                log_ratio = 0.5 * np.cos(np.pi * (month - 1) / 6) + 0.2 * wetness_by_year[year]
                rain = baseline * np.exp(log_ratio + 0.1 * rng.standard_normal((side_px, side_px)))
                raster.write(rain.astype(np.float32), band)
                raster.set_band_description(band, f"rain {year}-{month:02d}")

    def _write_fields(self, path: Path) -> None:
        """Write the polygon of each field on land, with its land use in 1980 and 2020."""
        transitions = list(LOSS_PER_YEAR)
        transition_by_field = np.zeros(self.field_index.max() + 1, int)
        transition_by_field[self.field_index] = self.transition_index
        polygons = []
        land_uses = []
        for geometry, field_index in shapes(
            self.field_index.astype(np.int32), self.island_index >= 0, transform=self.grid.affine
        ):
            polygons.append(shapely.geometry.shape(geometry))
            land_uses.append(transitions[transition_by_field[int(field_index)]])
        table = pl.DataFrame(land_uses, ["use_1980", "use_2020"], orient="row")
        features = Features(pl.DataFrame(), np.array(polygons), self.grid.crs)
        write_features(path, features, table, "Simulated fields")


def make_region_settings(directory: str) -> dict[str, Any]:
    """Return the region settings for the simulated inputs and `samples.csv` in `directory`."""
    quality = {"band": "qa", "bits": [CLOUD_BIT]}
    return {
        "points": {
            "path": f"{directory}/samples.csv",
            "id": "profile",
            "x": "x",
            "y": "y",
            "date": "date",
            "crs": "EPSG:32604",
        },
        "covariates": {"paths": [f"{directory}/covariates/*.tif"], "windows": [1]},
        "series": {
            "rasters": [
                {"paths": [f"{directory}/scenes/*.tif"], "quality": quality, "gain": NDVI_GAIN},
                {"paths": [f"{directory}/rain.tif"], "smooth": False},
            ]
        },
        "targets": {"soc": {"column": "soc", "unit": "%", "bounds": [0, 100]}},
        "validation": {"design": "groups", "group": "island"},
        "model": {"effort": "quick", "trials": 1, "families": ["temporal_transformer", "svr"]},
        "map": {"dates": list(MAPPED_YEARS)},
        "change": {
            "polygons": f"{directory}/fields.gpkg",
            "before": "use_1980",
            "after": "use_2020",
            "climate": {"rain": [105]},
        },
    }

"""Read a released quantity or part: its bands, and the error model from its residuals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from rasterio.windows import Window
from scipy.special import ndtri

from dsm_platform.analysis.area_sums import MappedCells
from dsm_platform.analysis.error_field import ErrorField
from dsm_platform.analysis.units import parse_per_area_unit
from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    FOLD_PLAN,
    MAP_RELEASE,
    MAP_TILES,
    PATCH_STORE,
)
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import open_raster, read_grid
from dsm_platform.mapping.band_list import SOIL_BAND
from dsm_platform.region.schema import IntervalSettings
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.tuning.transforms import Bounds
from dsm_platform.uncertainty.intervals import Intervals
from dsm_platform.uncertainty.kinds import IntervalKind

Z90 = float(ndtri(0.95))
MIN_SD_SHARE = 0.1
"""As a share of the mean standard deviation. Tied labels can give an interval of zero width."""


@dataclass(frozen=True)
class ReleasedBands:
    """The bands of one quantity or part in a release."""

    release: Artifact
    names: tuple[str, str, str]
    """The bands of the prediction, and of its lower and upper bound."""
    min_sd: float

    @property
    def unit(self) -> str:
        """The unit that the release was written with."""
        return self.release.manifest.recipe.settings["unit"]

    @property
    def grid(self) -> Grid:
        """The grid of the release's rasters."""
        return read_grid(self.release.directory / "aoa.tif")

    def read_band(self, name: str, window: Window) -> FloatArray:
        """Return the (rows, columns) of band `name` in `window`, with NaN for nodata."""
        with open_raster(self.release.directory / f"{name}.tif") as raster:
            return raster.read(1, window=window, masked=True).astype(float).filled(np.nan)

    def read_cells(self, window: Window) -> MappedCells:
        """Return the predictions in `window`, with the standard deviations of their intervals."""
        values, lower, upper = (self.read_band(name, window) for name in self.names)
        has_bedrock = f"{SOIL_BAND}.tif" in self.release.manifest.files
        soil_fraction = self.read_band(SOIL_BAND, window) if has_bedrock else np.ones(values.shape)
        sd = np.maximum((upper - lower) / (2 * Z90), self.min_sd * soil_fraction)
        outside_aoa = 1 - self.read_band("aoa", window)
        is_per_area = bool(parse_per_area_unit(self.unit))
        return MappedCells(values, sd, soil_fraction, outside_aoa, is_per_area)


@dataclass(frozen=True)
class Quantity:
    """A continuous target, or one part of a composition, at one depth."""

    label: str
    bands: ReleasedBands
    bounds: Bounds
    field: ErrorField
    residuals: pl.DataFrame
    """`survey`, `row` and the standardised `residual`."""


def get_summary_bounds(intervals: Intervals) -> Bounds:
    """Return the target's range, with the default floor added for a release that predates it."""
    lower, upper = intervals.bounds
    is_non_negative = intervals.rows["cv"][0].observed.min() >= 0
    if intervals.format_version == 1 and lower is None and is_non_negative:
        return 0.0, upper
    return lower, upper


def read_quantities(store: Store, assets: Mapping[str, str]) -> list[Quantity]:
    """Return the quantity of the release with the keys `assets`, or each of its parts."""
    release = store.verify_artifact(assets[MAP_RELEASE])
    label = release.manifest.recipe.settings["target"]
    labelled = read_plan(store.get_artifact(assets[FOLD_PLAN]))
    is_validated = labelled.plan.is_validated
    folds = labelled.plan.fold[is_validated]
    samples = read_samples(store.get_artifact(assets[PATCH_STORE]))
    ecef_coordinates = samples.places[labelled.cells[is_validated]]
    settings = store.get_artifact(assets[MAP_TILES]).manifest.recipe.settings
    calibration = store.get_artifact(assets[CALIBRATION])
    parts = labelled.target.output_names or ("",)
    part_intervals = labelled.target.load_intervals(calibration.read_bytes)

    quantities = []
    for part, intervals in zip(parts, part_intervals, strict=True):
        has_calibration_set = "split" in intervals.rows
        method = IntervalSettings(method=settings["method"]).resolve_method(has_calibration_set)
        kind = IntervalKind(method, settings["width"], settings["weighting"])
        residuals, min_sd = _standardise_residuals(intervals, kind)
        names = ("prediction", "lower90", "upper90")
        if part:
            names = (part, f"{part}_lower90", f"{part}_upper90")
        bands = ReleasedBands(release, names, min_sd)
        quantity = Quantity(
            f"{label}: {part}" if part else label,
            bands,
            get_summary_bounds(intervals),
            ErrorField.fit(ecef_coordinates, residuals, folds, bands.grid.cell_m),
            labelled.table.filter(is_validated).select(
                "survey", "row", residual=pl.Series(residuals)
            ),
        )
        quantities.append(quantity)
    return quantities


def _standardise_residuals(intervals: Intervals, kind: IntervalKind) -> tuple[FloatArray, float]:
    """Return the out-of-fold residuals in their intervals' standard deviations, and its floor."""
    lower, upper = intervals.predict_out_of_fold_bounds(kind)
    sd = (upper - lower) / (2 * Z90)
    min_sd = MIN_SD_SHARE * float(sd.mean()) or 1e-30
    rows = intervals.rows["cv"][0]
    return (rows.predicted - rows.observed) / np.maximum(sd, min_sd), min_sd

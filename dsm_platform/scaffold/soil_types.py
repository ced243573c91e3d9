"""Simulated soil types for the hills, and a simulated legacy map of them with errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import ndimage

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.scaffold.landscapes import Landscape
from dsm_platform.scaffold.random_fields import simulate_random_field

SOIL_TYPES = ("Cambisol", "Gleysol", "Histosol", "Leptosol", "Luvisol", "Podzol")
"""In the order of their codes, which start at 1."""
SOIL_TYPE_COLUMN = "soil_type"


def add_soil_types(landscape: Landscape, rng: np.random.Generator) -> Landscape:
    """Return a copy of a hills `landscape` whose truth includes soil type codes.

    The type depends on terrain and geology, and on noise that no layer explains.
    """
    elevation = landscape.layers["elevation"]
    geology = landscape.layers["geology"]
    height = _standardize(elevation)
    slope = _standardize(landscape.layers["slope"])
    concavity = _standardize(ndimage.uniform_filter(elevation, 9) - elevation)
    scores = [
        1.5 + 2.5 * (geology == 4),
        2.2 * concavity - 1.2 * height - 0.8 * slope - 0.5,
        3.2 * concavity - 1.6 * height - 1.6 * slope - 4.5,
        2.4 * slope - 1.2 * concavity - 1.0,
        3.5 * np.isin(geology, (2, 3)) - 1.2 * height - 0.8 * slope - 0.8,
        4.0 * (geology == 1) + 1.8 * height - 1.0,
    ]
    shape = geology.shape
    noise = [
        0.8 * simulate_random_field(shape, 12, rng) + 0.8 * rng.gumbel(size=shape)
        for _ in SOIL_TYPES
    ]
    codes = np.argmax(np.add(scores, noise), axis=0) + 1.0
    return replace(landscape, truth=landscape.truth | {SOIL_TYPE_COLUMN: codes})


def decode_soil_types(samples: pl.DataFrame) -> pl.DataFrame:
    """Return `samples` with the soil type codes replaced by their names."""
    return samples.with_columns(
        pl.col(SOIL_TYPE_COLUMN).cast(int).replace_strict(dict(enumerate(SOIL_TYPES, 1)))
    )


def write_legacy_map(landscape: Landscape, directory: Path, rng: np.random.Generator) -> None:
    """Write `old_map.tif` and `old_legend.csv`, in which Gleysol and Histosol share a unit."""
    unit_by_code = np.array([0, 10, 20, 20, 30, 40, 50])
    units = unit_by_code[_add_mapping_errors(landscape.truth[SOIL_TYPE_COLUMN], rng)]
    with create_raster(directory / "old_map.tif", landscape.grid, "uint8") as raster:
        raster.write(units.astype(np.uint8), 1)
    legend = {
        "unit": [10, 20, 20, 30, 40, 50],
        "class": SOIL_TYPES,
        "proportion": [1, 0.8, 0.2, 1, 1, 1],
    }
    pl.DataFrame(legend, strict=False).write_csv(directory / "old_legend.csv")


def _standardize(values: FloatArray) -> FloatArray:
    return (values - values.mean()) / values.std()


def _add_mapping_errors(codes: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return `codes` generalised, displaced by about 2 cells, and wrong on a sixth of the area."""
    fractions = [
        ndimage.uniform_filter((codes == code) * 1.0, 5) for code in range(1, len(SOIL_TYPES) + 1)
    ]
    majority = np.argmax(fractions, axis=0)
    offsets = [2 * simulate_random_field(codes.shape, 20, rng) for _ in range(2)]
    positions = np.indices(codes.shape) + offsets
    displaced = ndimage.map_coordinates(majority, positions, order=0, mode="nearest")
    is_misclassified = simulate_random_field(codes.shape, 8, rng, roughness=0) > 0.97
    return np.where(is_misclassified, displaced[::-1, ::-1], displaced) + 1

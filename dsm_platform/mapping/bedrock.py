"""The fraction of a depth interval that is soil, from a raster of the depth to bedrock."""

from dataclasses import dataclass

import numpy as np
from rasterio.warp import Resampling
from upath import UPath

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.alignment import warp_band
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import Band, get_dataset_grid, open_raster
from dsm_platform.errors import InputError

# A raster with no value above this is assumed to be in metres.
UNIT_THRESHOLD_CM = 10
UNIT_CHECK_PX = 512


@dataclass(frozen=True)
class Bedrock:
    """A raster of the depth to bedrock, and the `depth` interval that is mapped, in cm."""

    path: UPath
    sha256: str
    depth: tuple[float, float]
    is_per_area: bool
    """Whether the target is an amount per area, which scales with the soil thickness."""

    def compute_soil_fractions(self, grid: Grid) -> FloatArray:
        """Return the (height, width) fraction of the interval above bedrock; 1 where unknown."""
        with open_raster(self.path) as dataset:
            depth_cm = warp_band(Band(self.path), dataset, grid, Resampling.average)
        top, bottom = self.depth
        return np.nan_to_num(np.clip((depth_cm - top) / (bottom - top), 0, 1), nan=1)


def require_centimetres(path: UPath) -> None:
    """Raise if a decimated read of the depth raster at `path` suggests that it is in metres."""
    with open_raster(path) as dataset:
        shape = (min(dataset.height, UNIT_CHECK_PX), min(dataset.width, UNIT_CHECK_PX))
        values = Band(path).read(dataset, get_dataset_grid(dataset, path).full_window, shape)
    if not (values > UNIT_THRESHOLD_CM).any():
        raise InputError(
            f"{path.name}: map.soil_depth is in cm, but no value is above "
            f"{UNIT_THRESHOLD_CM}. If it is in metres, multiply it by 100."
        )

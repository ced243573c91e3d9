"""The config of `map_tiles`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from upath import UPath

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.region.schema import Depth
from dsm_platform.tasks.configs import BandRequest

if TYPE_CHECKING:
    from dsm_platform.series.archive import Archive
    from dsm_platform.series.period import Period


@dataclass(frozen=True)
class SoilDepth:
    """The raster of the depth to bedrock, and the interval that it limits."""

    path: UPath
    sha256: str
    depth: Depth
    is_stock: bool
    """Whether the bands are amounts per area, which scale with the share of soil."""


@dataclass(frozen=True)
class TileDates:
    """The steps that a map through time has."""

    archive: Archive
    period: Period
    scene_hashes: dict[int, str]
    """For each step, the hash of the scenes that it reads."""


@dataclass(frozen=True)
class TilesConfig:
    """The rasters to map from, and the bands to write."""

    catalogue: Catalogue
    bands: BandRequest
    requires_float32: bool
    soil_depth: SoilDepth | None
    dates: TileDates | None

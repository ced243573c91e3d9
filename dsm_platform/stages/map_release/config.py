"""The config of `map_release`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsm_platform.covariates.grid import Grid
from dsm_platform.mapping.palette import Palette
from dsm_platform.tasks.configs import BandRequest, TileSize

if TYPE_CHECKING:
    from dsm_platform.series.period import Period


@dataclass(frozen=True)
class ReleaseConfig:
    """The labels and layout of a release's files."""

    label: str
    unit: str
    grid: Grid
    bands: BandRequest
    class_palette: Palette | None
    period: Period | None
    maps_every_date: bool
    """False where only the last date of `period` is mapped, and no cube is written."""
    tile_size: TileSize

"""The config of `probe`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsm_platform.covariates.catalogue import Catalogue

if TYPE_CHECKING:
    from dsm_platform.series.archive import Archive


@dataclass(frozen=True)
class ProbeConfig:
    """The rasters to read, and the models to probe."""

    catalogue: Catalogue
    archive: Archive | None
    with_folds: bool
    """Whether the folds' models also go through the tile path."""

"""The config of `tuned_configs`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.region.schema import ModelSettings

if TYPE_CHECKING:
    from dsm_platform.series.archive import Archive


@dataclass(frozen=True)
class SearchConfig:
    """What to search, and the rasters on which to time each family's choice."""

    model: ModelSettings
    catalogue: Catalogue
    archive: Archive | None
    is_mapped: bool

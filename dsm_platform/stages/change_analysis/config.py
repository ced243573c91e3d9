"""The config of `change_analysis`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from upath import UPath

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.region.series import Change

if TYPE_CHECKING:
    from dsm_platform.series.archive import Archive
    from dsm_platform.series.period import Period


@dataclass(frozen=True)
class ChangeConfig:
    """The polygons to analyse, their groupings, and the rasters that the map was predicted from."""

    settings: Change
    files: dict[str, UPath]
    """The files of `change.polygons`, `change.before` and `change.after`, by key."""
    file_hashes: dict[str, str]
    """The hash of each of `files`, under the same key."""
    catalogue: Catalogue
    archive: Archive | None
    period: Period | None
    label: str
    unit: str

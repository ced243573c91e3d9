"""The config of `locations`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from upath import UPath

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.region.series import Series

if TYPE_CHECKING:
    from dsm_platform.points.surveys import Survey
    from dsm_platform.series.archive import Archive


@dataclass(frozen=True)
class SeriesConfig:
    """The series to read at the samples: from an `archive` of rasters, or from a table."""

    settings: Series
    archive: Archive | None
    table_path: UPath | None
    target_columns: tuple[str, ...]
    """The columns that a table must not supply as variables."""


@dataclass(frozen=True)
class LocationsConfig:
    """The surveys, and the layers and series to locate them on."""

    catalogue: Catalogue
    series: SeriesConfig | None
    get_surveys: Callable[[], list[Survey]] = field(compare=False)

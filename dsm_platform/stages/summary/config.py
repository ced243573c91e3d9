"""The config of `summary`."""

from collections.abc import Mapping
from dataclasses import dataclass

from upath import UPath

from dsm_platform.region.schema import Depth


@dataclass(frozen=True)
class AreaSource:
    """The polygons to summarize over, besides the whole map."""

    path: UPath
    layer: str | None
    name_attribute: str | None


@dataclass(frozen=True)
class SummaryConfig:
    """The releases to summarize, and the areas to summarize them over."""

    target_name: str
    releases: Mapping[Depth | None, Mapping[str, str]]
    """The asset keys of each depth's release, from the top down to the partition's depth."""
    areas: AreaSource | None

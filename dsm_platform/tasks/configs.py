"""The configs that several stages share. This module imports nothing that is slow to load."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from rasterio.windows import Window

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.covariates.grid import Grid
from dsm_platform.engine.resolver import Resolver
from dsm_platform.mapping.area import choose_default_tile_px
from dsm_platform.mapping.band_list import DEFAULT_BANDS, BandList
from dsm_platform.region.inputs import Pruning
from dsm_platform.region.schema import IntervalSettings, Target, Validation, get_default_bounds

if TYPE_CHECKING:
    from dsm_platform.points.surveys import Survey
    from dsm_platform.series.period import Period


@dataclass(frozen=True)
class PatchConfig:
    """The layers to cut patches from, and the window widths to store, in cells."""

    catalogue: Catalogue
    windows: tuple[int, ...]
    mean_windows: tuple[int, ...]
    position_windows: tuple[int, ...]

    @classmethod
    def from_resolver(cls, resolver: Resolver) -> Self:
        """Return the config for the region's covariates."""
        covariates = resolver.settings.covariates
        return cls(
            resolver.sources.catalogue,
            covariates.windows,
            covariates.mean_windows,
            covariates.position_windows,
        )


@dataclass(frozen=True)
class PlanConfig:
    """What decides the roles and folds of a target's samples."""

    validation: Validation
    target: Target
    pruning: Pruning
    grid: Grid
    has_grid: bool
    """False where there are no rasters, and so no map to match."""
    window_px: int
    get_surveys: Callable[[], list[Survey]] = field(compare=False)

    @classmethod
    def from_resolver(cls, resolver: Resolver) -> Self:
        """Return the config for the resolver's partition."""
        settings = resolver.settings
        return cls(
            settings.validation,
            strip_target(resolver.partition.target, {"model", "depths"}),
            settings.covariates.prune,
            resolver.sources.catalogue.grid,
            settings.has_grid,
            max(settings.covariates.windows),
            lambda: resolver.sources.surveys,
        )


@dataclass(frozen=True)
class BandRequest:
    """The bands that the region file asks for, before they are adapted to a fold plan."""

    continuous_bands: BandList
    """The bands of a continuous target without a calibration set."""
    intervals: IntervalSettings
    extra_bands: tuple[str, ...]
    has_legacy_map: bool

    @classmethod
    def from_resolver(cls, resolver: Resolver) -> Self:
        """Return the request for the resolver's partition. A misspelt band raises."""
        settings = resolver.settings
        has_legacy_map = resolver.partition.target.legacy is not None
        return cls(
            BandList.from_settings(settings), settings.intervals, settings.map.bands, has_legacy_map
        )

    def without_extra_bands(self) -> Self:
        """Return the request without those of `map.bands`."""
        bands = replace(self.continuous_bands, names=DEFAULT_BANDS)
        return replace(self, continuous_bands=bands, extra_bands=())


@dataclass(frozen=True)
class TileSize:
    """What decides the side of a map's tiles."""

    requested_px: int | None
    layer_count: int
    series_value_count: int
    """The variables times the steps that one prediction reads."""

    @classmethod
    def from_resolver(cls, resolver: Resolver) -> Self:
        """Return the tile size of the region's maps."""
        archive = resolver.sources.archive
        value_count = len(archive.variables) * archive.smoother.months if archive else 0
        return cls(
            resolver.settings.map.tile_px, len(resolver.sources.catalogue.layers), value_count
        )

    def get_side_px(self, extent: Window) -> int:
        """Return the side of a tile, in cells, for a map of `extent`."""
        return self.requested_px or choose_default_tile_px(
            extent, self.layer_count, self.series_value_count
        )


def strip_target(target: Target, omitted: set[str]) -> Target:
    """Return `target` with its `omitted` fields at their defaults.

    The unit is a label, and no key hashes it. It is kept only as `%`, where it implies a ceiling.
    """
    kept = target.model_fields_set - omitted - {"unit"}
    values = {name: value for name, value in target if name in kept}
    if get_default_bounds(target)[1] is not None:
        values["unit"] = "%"
    return Target.model_construct(**values)


def find_period(resolver: Resolver) -> Period | None:
    """Return the steps that the partition is mapped at, or None without dated rasters."""
    if not resolver.sources.archive:
        return None
    from dsm_platform.series.period import Period

    return Period.from_archive(
        resolver.sources.archive, resolver.settings, resolver.partition.is_continuous
    )

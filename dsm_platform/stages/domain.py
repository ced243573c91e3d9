"""The `domain` artifact: a sample of the cells where the map predicts, for validation to match."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window, intersect
from upath import UPath

from dsm_platform.arrays import BoolArray
from dsm_platform.catalog.files import DOMAIN_FILE, ECEF_COLUMNS, VALID_MASK_FILE
from dsm_platform.catalog.summaries import COVARIATE_STACK, DOMAIN, EmptySummary
from dsm_platform.covariates.grid import Grid, get_relative_window
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import InputError
from dsm_platform.mapping.area import get_extent_window
from dsm_platform.store.artifacts import ArtifactWriter

SAMPLED_CELL_COUNT = 4000


@dataclass(frozen=True)
class DomainConfig:
    """The part of the grid to sample."""

    grid: Grid
    mask: UPath | None
    mask_setting: str
    extent: tuple[float, float, float, float] | None = None


def _get_config(resolver: Resolver) -> KeyedConfig[DomainConfig]:
    """Return `validation.domain`, or else the mapped area."""
    sources = resolver.sources
    grid = sources.catalogue.grid
    if sources.domain:
        config = DomainConfig(grid, sources.domain, "validation.domain")
        return KeyedConfig(config, sources=sources.hash_datasets({"domain": sources.domain}))
    extent = resolver.settings.map.extent
    return KeyedConfig(
        DomainConfig(grid, sources.mask, "map.mask", extent),
        {"extent": extent} if extent else {},
        sources.hash_datasets({"mask": sources.mask}),
    )


def _build(context: BuildContext, config: DomainConfig, writer: ArtifactWriter) -> EmptySummary:
    import polars as pl

    from dsm_platform.covariates.masks import open_map_mask, sample_ecef_coordinates

    extent = get_extent_window(config.grid, config.extent)
    valid_mask_path = context.require(COVARIATE_STACK).directory / VALID_MASK_FILE
    with open_map_mask(valid_mask_path, config.mask, config.grid) as read_mask:

        def read_mask_within_extent(window: Window) -> BoolArray:
            mask = np.zeros((window.height, window.width), bool)
            if intersect(window, extent):
                overlap = window.intersection(extent)
                mask[get_relative_window(overlap, window).toslices()] = read_mask(overlap)
            return mask

        coordinates = sample_ecef_coordinates(
            read_mask_within_extent, config.grid, SAMPLED_CELL_COUNT
        )
    if not len(coordinates):
        limits = {"map.extent": config.extent, config.mask_setting: config.mask}
        names = " and ".join(name for name, value in limits.items() if value)
        raise InputError(f"No cell with a value in every layer lies within {names}.")
    pl.DataFrame(coordinates, ECEF_COLUMNS, orient="row").write_parquet(
        writer.prepare_path(DOMAIN_FILE)
    )
    return {}


STAGE = Stage(
    name=DOMAIN,
    description="A sample of the cells where the map predicts. A region's targets share it.",
    version=1,
    deps=(COVARIATE_STACK,),
    get_config=_get_config,
    build=_build,
    is_asset=False,
)

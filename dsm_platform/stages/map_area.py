"""The `map_area` artifact: the cells to map, and the tiles that hold any."""

from dataclasses import dataclass

import numpy as np
from upath import UPath

from dsm_platform.catalog.files import AREA_MASK_FILE, AREA_TILES_FILE, VALID_MASK_FILE
from dsm_platform.catalog.summaries import COVARIATE_STACK, MAP_AREA, AreaSummary
from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.covariates.grid import get_relative_window, iter_tiles
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import InputError
from dsm_platform.mapping.area import get_extent_window
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import TileSize


@dataclass(frozen=True)
class AreaConfig:
    """The part of the grid to map, and the size of its tiles."""

    catalogue: Catalogue
    extent: tuple[float, float, float, float] | None
    mask: UPath | None
    tile_size: TileSize


def _get_config(resolver: Resolver) -> KeyedConfig[AreaConfig]:
    sources = resolver.sources
    tile_size = TileSize.from_resolver(resolver)
    settings = dump_settings(resolver.settings.map, include={"extent", "tile_px"})
    if sources.archive:
        settings["steps"] = tile_size.series_value_count
    return KeyedConfig(
        AreaConfig(sources.catalogue, resolver.settings.map.extent, sources.mask, tile_size),
        settings,
        sources.hash_datasets({"mask": sources.mask}),
    )


def _build(context: BuildContext, config: AreaConfig, writer: ArtifactWriter) -> AreaSummary:
    from dsm_platform.covariates.masks import open_map_mask

    grid = config.catalogue.grid
    extent = get_extent_window(grid, config.extent)
    valid_mask_path = context.require(COVARIATE_STACK).directory / VALID_MASK_FILE
    mapped_tiles = []
    with (
        open_map_mask(valid_mask_path, config.mask, grid) as read_mask,
        create_raster(
            writer.prepare_path(AREA_MASK_FILE), grid.crop_to_window(extent), "uint8"
        ) as raster,
    ):
        for window in iter_tiles(extent, config.tile_size.get_side_px(extent)):
            mask = read_mask(window)
            if mask.any():
                raster.write(mask.astype(np.uint8), 1, window=get_relative_window(window, extent))
                mapped_tiles.append({"window": window.flatten(), "cells": int(mask.sum())})
    if not mapped_tiles:
        limits = {"map.extent": config.extent, "map.mask": config.mask}
        names = " and ".join(name for name, value in limits.items() if value)
        raise InputError(f"No cell with a value in every layer lies within {names}.")
    writer.write_json(AREA_TILES_FILE, mapped_tiles)
    return {"window": extent.flatten()}


STAGE = Stage(
    name=MAP_AREA,
    description="The cells to map, and the tiles that hold any. A region's targets share it.",
    version=2,
    deps=(COVARIATE_STACK,),
    get_config=_get_config,
    build=_build,
    is_asset=False,
)

"""Join the tiles into one COG for each band, with the band table, STAC item and any cube."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import polars as pl
from rasterio.windows import Window
from upath import UPath

from dsm_platform.catalog.files import CUBE_FILE, STAC_ITEM_FILE, TILE_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.map_areas import get_area_window
from dsm_platform.catalog.stac import create_stac_item
from dsm_platform.catalog.summaries import FOLD_PLAN, MAP_AREA, MAP_TILES, BandRow, ReleaseSummary
from dsm_platform.covariates.grid import get_relative_window
from dsm_platform.engine.context import BuildContext
from dsm_platform.mapping.band_list import CLASS_VALUED_BANDS, TEXTURE_BAND, BandList
from dsm_platform.mapping.cog import BandFile, write_cog
from dsm_platform.mapping.cube import CubeTile, create_cube, write_cube_tile
from dsm_platform.mapping.texture import build_texture_palette
from dsm_platform.report.release_figures import draw_overview_figure
from dsm_platform.report.tables import encode_csv
from dsm_platform.series.period import Period
from dsm_platform.stages.map_release.config import ReleaseConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.bands import select_bands


def write_release(
    context: BuildContext, config: ReleaseConfig, writer: ArtifactWriter
) -> ReleaseSummary:
    """Write the `map_release` artifact, and return its summary."""
    extent = get_area_window(context.require(MAP_AREA))
    grid = config.grid.crop_to_window(extent)
    map_tiles = context.require(MAP_TILES)
    tiles_summary = MAP_TILES.get_summary(map_tiles)
    tiles = [
        (get_relative_window(Window(*tile.summary["window"]), extent), tile)
        for tile in map(context.store.get_artifact, map_tiles.manifest.parts)
    ]
    labelled = read_plan(context.require(FOLD_PLAN))
    bands = select_bands(config.bands, labelled.target, labelled.plan)
    meanings = {band: bands.get_description(band) for band in tiles_summary["bands"]}
    tags = {"DSM_RELEASE": context.get_output_key(), "DSM_TARGET": config.label}
    period = config.period
    if period:
        tags["DSM_DATES"] = period.label
    has_cube = period is not None and config.maps_every_date
    if period and has_cube:
        _write_cube(context, config, extent, tiles, bands, meanings, tags, writer)
        meanings = _describe_period_bands(meanings, period)

    palettes = {TEXTURE_BAND: build_texture_palette()}
    if config.class_palette:
        palettes = dict.fromkeys(CLASS_VALUED_BANDS, config.class_palette)
    tile_files = tuple((window, tile.directory / TILE_FILE) for window, tile in tiles)
    files = {
        band: BandFile(
            writer.prepare_path(f"{band}.tif"),
            grid,
            tile_files,
            band,
            bands.get_unit(band, config.unit),
            bands.is_coded(band),
            tags | {"DSM_BAND": meaning},
            palettes.get(band),
        )
        for band, meaning in meanings.items()
    }
    list(context.executor.local.map(write_cog, list(files.values()), "Writing bands"))
    band_rows: list[BandRow] = [
        {"band": band, "file": file.path.name, "unit": file.unit, "meaning": meanings[band]}
        for band, file in files.items()
    ]
    writer.write_bytes("bands.csv", encode_csv(pl.DataFrame(band_rows)))
    properties = {"title": config.label} | (_get_time_range(period) if period else {})
    item = create_stac_item(tags["DSM_RELEASE"], grid, band_rows, properties)
    writer.write_json(STAC_ITEM_FILE, item)
    band_paths = {band: UPath(file.path) for band, file in files.items()}
    figure = draw_overview_figure(band_paths, palettes, config.label, config.unit)
    writer.write_bytes("figures/map.png", figure)

    summary: ReleaseSummary = {
        "cells": tiles_summary["cells"],
        "bands": band_rows,
        "palettes": {band: asdict(palette) for band, palette in palettes.items() if band in files},
    }
    if has_cube:
        summary["cube"] = CUBE_FILE
    if config.class_palette:
        summary["areas"] = [
            {"class": area["class"], "code": code} | area
            for area, code in zip(tiles_summary["areas"], config.class_palette.codes, strict=True)
        ]
        writer.write_bytes("areas.csv", encode_csv(pl.DataFrame(summary["areas"])))
    return summary


def _describe_period_bands(meanings: Mapping[str, str], period: Period) -> dict[str, str]:
    """Return the meaning of each band that aggregates the dates of `period`."""
    aggregations = {"aoa": "at most dates"}
    described = {
        band: f"{meaning}: {aggregations.get(band, 'the mean')} of {period.label}"
        for band, meaning in meanings.items()
    }
    return described | period.band_descriptions


def _get_time_range(period: Period) -> dict[str, str]:
    days = period.calendar.get_first_days([period.steps.start, period.steps.stop]) - [0, 1]
    first, last = days.astype("M8[D]")
    return {"start_datetime": f"{first}T00:00:00Z", "end_datetime": f"{last}T23:59:59Z"}


def _write_cube(
    context: BuildContext,
    config: ReleaseConfig,
    extent: Window,
    tiles: Sequence[tuple[Window, Artifact]],
    bands: BandList,
    meanings: Mapping[str, str],
    tags: Mapping[str, str],
    writer: ArtifactWriter,
) -> None:
    assert config.period
    attributes = {
        band: {"long_name": meaning, "units": bands.get_unit(band, config.unit) or "1"}
        for band, meaning in meanings.items()
    }
    path = writer.prepare_path(CUBE_FILE)
    days = config.period.calendar.get_first_days(config.period.steps)
    tile_px = config.tile_size.get_side_px(extent)
    create_cube(path, config.grid.crop_to_window(extent), days, attributes, tile_px, tags)
    tasks = []
    for window, tile in tiles:
        date_files = [
            context.store.get_artifact(key).directory / TILE_FILE for key in tile.manifest.parts
        ]
        tasks.append(CubeTile(path, window, date_files))
    list(context.executor.local.map(write_cube_tile, tasks, "Writing the cube"))

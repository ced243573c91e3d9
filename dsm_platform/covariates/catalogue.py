"""Finds a region's layers and their grids from file headers alone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from upath import UPath

from dsm_platform import limits
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import (
    RASTER_SIDECAR_SUFFIXES,
    IndexOrigin,
    PolygonOrigin,
    SourceLayer,
    TerrainOrigin,
    describe_raster,
)
from dsm_platform.covariates.legends import Legend, read_legend, read_sidecar_legend
from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.terrain.names import FLOW_LAYERS, list_terrain_layers
from dsm_platform.errors import ErrorCollector, InputError, format_suggestion
from dsm_platform.region.inputs import Covariates
from dsm_platform.region.loading import Region

LAYER_LIMIT_REMEDY = "Remove some from covariates.paths."
ARC_SECOND_GRID = Grid("EPSG:4326", (1 / 3600, 0, -180, 0, -1 / 3600, 90), 180 * 3600, 360 * 3600)
"""The grid of a region without rasters. Samples in one of its cells count as co-located."""


@dataclass(frozen=True)
class Catalogue:
    """A region's map grid, covariate layers and class legends."""

    grid: Grid
    layers: tuple[SourceLayer, ...]
    """Sorted by name, independently of the file order."""
    legends: dict[str, Legend]


def find_layers(region: Region) -> Catalogue:
    """Return the catalogue of `region`, after validating its `covariates` settings."""
    settings = region.settings.covariates
    errors = ErrorCollector()
    files = _match_files(region, "paths", errors)
    limits.require_within_limit(
        limits.MAX_LAYERS, len(files), "covariates.paths matches {} files", LAYER_LIMIT_REMEDY
    )
    input_names = _list_derivation_inputs(settings)
    excluded_stems = {path.stem for path in files} & set(settings.exclude)
    skipped_stems = excluded_stems - {settings.grid, *input_names}
    rasters: list[SourceLayer] = []
    for path in files:
        if path.stem not in skipped_stems:
            with errors.collect_errors():
                rasters += describe_raster(path)
    legends = {}
    for path in _match_files(region, "legends", errors):
        with errors.collect_errors():
            legends[path.stem] = read_legend(path)
    errors.raise_if_errors()
    limits.require_within_limit(
        limits.MAX_LAYERS, len(rasters), "covariates.paths has {} layers", LAYER_LIMIT_REMEDY
    )

    rasters = [
        layer.with_fill(settings.nodata[layer.name]) if layer.name in settings.nodata else layer
        for layer in rasters
    ]
    rasters_by_name = {layer.name: layer for layer in rasters}
    raster_references = {
        "grid": settings.grid,
        "nodata": settings.nodata,
        "terrain or indices": input_names,
    }
    _require_known_layers(region, raster_references, {*rasters_by_name, *skipped_stems})
    used_rasters = [
        layer
        for layer in rasters
        if layer.name not in settings.exclude or layer.name in input_names
    ]
    if not used_rasters:
        raise InputError(f"{region.file.name}: covariates.exclude excludes every raster.")
    grid = (
        rasters_by_name[settings.grid].grid
        if settings.grid
        else select_finest_layer_grid(used_rasters)
    )
    remedy = "Set covariates.grid to a coarser layer."
    limits.require_within_limit(
        limits.MAX_GRID_CELLS, grid.height * grid.width, "The grid has {} cells", remedy
    )

    candidates = [*rasters, *_iter_derived_layers(region, rasters_by_name, grid)]
    _require_unique_names(region, candidates)
    weights = region.settings.applicability.weights
    references = {key: dict(settings)[key] for key in ("exclude", "categorical", "percent")}
    references["applicability.weights"] = weights if isinstance(weights, dict) else None
    known_names = {layer.name for layer in candidates} | skipped_stems
    _require_known_layers(region, references, known_names)

    included = (layer for layer in candidates if layer.name not in settings.exclude)
    layers = []
    for layer in sorted(included, key=lambda layer: layer.name):
        if isinstance(layer.origin, Band) and (legend := read_sidecar_legend(layer.origin)):
            legends.setdefault(layer.name, legend)
        categorical = layer.categorical or layer.name in (*settings.categorical, *legends)
        layers.append(replace(layer, categorical=categorical))
    if not layers:
        raise InputError(f"{region.file.name}: covariates.exclude excludes every layer.")
    return Catalogue(grid, tuple(layers), legends)


def select_finest_layer_grid(layers: list[SourceLayer]) -> Grid:
    """Return the finest grid of `layers`, independently of their order."""
    return select_finest_grid(layer.grid for layer in sorted(layers, key=lambda layer: layer.name))


def select_finest_grid(grids: Iterable[Grid]) -> Grid:
    """Return the most frequent grid among those within 1% of the smallest cell size."""
    counts = Counter(grids)
    sizes_m = {grid: grid.cell_m for grid in counts}
    candidates = [grid for grid in counts if sizes_m[grid] <= 1.01 * min(sizes_m.values())]
    return max(candidates, key=lambda grid: counts[grid])


def _match_files(region: Region, key: str, errors: ErrorCollector) -> list[UPath]:
    """Return the files that the patterns in `covariates.<key>` match, without sidecars."""
    files: dict[str, UPath] = {}
    for pattern in dict(region.settings.covariates)[key]:
        matches = [
            p
            for p in region.expand_pattern(pattern)
            if not p.name.lower().endswith(RASTER_SIDECAR_SUFFIXES)
        ]
        if not matches:
            errors.add(
                f"{region.file.name}: covariates.{key}: no file matches "
                f"{region.resolve_path(pattern)}. "
                "Relative paths start at the region file's directory."
            )
        files |= {str(path): path for path in matches}
    return list(files.values())


def _list_derivation_inputs(settings: Covariates) -> list[str]:
    """Return the names of the layers that terrain layers and indices are derived from."""
    bands = [name for pair in settings.indices.values() for name in pair]
    return [settings.terrain.dem, *bands] if settings.terrain else bands


def _require_unique_names(region: Region, layers: list[SourceLayer]) -> None:
    errors = ErrorCollector()
    for name, count in Counter(layer.name for layer in layers).items():
        if count > 1:
            paths = " and ".join(str(layer.files[0]) for layer in layers if layer.name == name)
            errors.add(
                f"{region.file.name}: {count} layers are called '{name}', in {paths}. Rename one."
            )
    errors.raise_if_errors()


def _require_known_layers(
    region: Region, references: dict[str, Any], known_names: set[str]
) -> None:
    """Raise if a setting in `references` (a name, a collection or None) names an unknown layer."""
    errors = ErrorCollector()
    for key, value in references.items():
        setting = key if "." in key else f"covariates.{key}"
        names = [value] if isinstance(value, str) else value
        for name in names or ():
            if name not in known_names:
                hint = format_suggestion(name, sorted(known_names))
                errors.add(f"{region.file.name}: {setting}: there is no layer '{name}'. {hint}")
    errors.raise_if_errors()


def _iter_derived_layers(
    region: Region, rasters: dict[str, SourceLayer], grid: Grid
) -> Iterator[SourceLayer]:
    """Yield the terrain, index and polygon layers that the settings request."""
    settings = region.settings.covariates
    if terrain := settings.terrain:
        dem = rasters[terrain.dem]
        names = list_terrain_layers(terrain)
        if set(names) & set(FLOW_LAYERS):
            remedy = "Use a coarser DEM, or list only local layers under covariates.terrain.layers."
            cell_count = dem.grid.height * dem.grid.width
            limits.require_within_limit(
                limits.MAX_FLOW_CELLS, cell_count, "Flow would be routed over {} cells", remedy
            )
        for name in names:
            channel_cells = terrain.channel_cells if name in FLOW_LAYERS else None
            header = dem.header | {"terrain": name, "channel_cells": channel_cells}
            origin = TerrainOrigin(dem.band, terrain, name)
            yield SourceLayer(f"{dem.name}_{name}", origin, False, dem.grid, dem.files, header)
    for name, pair in settings.indices.items():
        first, second = (rasters[band] for band in pair)
        files = (*first.files, *second.files)
        header = {"index": [first.header, second.header]}
        yield SourceLayer(
            name, IndexOrigin(first.band, second.band), False, first.grid, files, header
        )
    for name, polygons in settings.polygons.items():
        from dsm_platform.covariates.polygons import has_text_attribute

        path = region.resolve_existing_path(polygons.path, f"covariates.polygons.{name}")
        header = {"polygons": polygons.model_dump(exclude={"path"})}
        categorical = isinstance(polygons.elsewhere, str) or has_text_attribute(path, polygons)
        yield SourceLayer(name, PolygonOrigin(path, polygons), categorical, grid, (path,), header)

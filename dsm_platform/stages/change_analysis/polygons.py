"""Read the polygons whose change is analysed, with their land use and climate."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from rasterio.windows import Window
from upath import UPath

from dsm_platform.analysis.zones import Zones
from dsm_platform.arrays import FloatArray, StringArray
from dsm_platform.catalog.summaries import COVARIATE_STACK, PATCH_STORE
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.masks import READ_WINDOW_PX
from dsm_platform.covariates.polygons import get_attribute_column, project_polygons
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.covariates.vectors import Features, read_features, unify_spellings
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.points.classes import clean_labels
from dsm_platform.points.legacy_map import write_units
from dsm_platform.region.loading import normalize_name
from dsm_platform.region.series import LandUse
from dsm_platform.stages.change_analysis.config import ChangeConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.manifest import ArtifactSpec

LAND_USE_VERSION = 2
LAND_USE_RASTER_FILE = "uses.tif"
LAND_USE_NAMES_FILE = "names.json"


@dataclass(frozen=True)
class ChangePolygons:
    """The features of `change.polygons`, and the attributes that group them."""

    features: Features
    zones: Zones
    land_uses: tuple[StringArray, StringArray] | None
    """Each polygon's earlier and later land use. An unknown one is an empty string."""
    climate: dict[str, FloatArray | str]
    """For each climate variable: the polygons' values, or the name of the layer that has them."""


def read_polygons(context: BuildContext, config: ChangeConfig) -> ChangePolygons:
    """Return the polygons on the map's grid, and raise if a grouping cannot be read."""
    settings = config.settings
    path = config.files["polygons"]
    grid = config.catalogue.grid
    features = read_features(path, settings.layer)
    zones = Zones.from_polygons(project_polygons(features, path, grid))
    if not len(zones.find_candidates(grid.full_window)):
        raise InputError(f"{path.name}: no polygon lies on the grid. Check its coordinate system.")

    def read_land_use(key: str, land_use: LandUse) -> pl.Series:
        if land_use.path:
            raster = _build_land_use_raster(context, config, key, land_use)
            return _read_modal_land_use(raster, grid, zones)
        column = get_attribute_column(features.attributes, str(land_use.column), path)
        return clean_labels(column.cast(pl.String), {})

    land_uses = None
    if settings.before and settings.after:
        columns = [read_land_use("before", settings.before), read_land_use("after", settings.after)]
        labels = unify_spellings(pl.concat(column.alias("") for column in columns))
        before, after = np.split(labels.fill_null("").to_numpy().astype(str), 2)
        land_uses = before, after
    climate = {
        name: _resolve_climate_variable(context, name, features, path)
        for name in settings.climate | settings.regimes
    }
    return ChangePolygons(features, zones, land_uses, climate)


def _resolve_climate_variable(
    context: BuildContext, name: str, features: Features, path: UPath
) -> FloatArray | str:
    """Return the values of the attribute `name`, or else the name of the layer that it means."""
    attributes = features.attributes
    if normalize_name(name) in map(normalize_name, attributes.columns):
        values = get_attribute_column(attributes, name, path).cast(pl.Float64, strict=False)
        if not values.count():
            raise InputError(f"{path.name}: column {name} holds no numbers.")
        return values.to_numpy()
    patches = context.get_summary(PATCH_STORE)
    layers = {layer: layer for layer in patches["layers"]}
    layers |= {variable: f"{variable} mean" for variable in patches["variables"]}
    if name not in layers:
        hint = format_suggestion(name, [*layers, *attributes.columns])
        raise InputError(f"change: no variable, layer or attribute is '{name}'. {hint}")
    return layers[name]


def _build_land_use_raster(
    context: BuildContext, config: ChangeConfig, key: str, land_use: LandUse
) -> Artifact:
    """Return the `land_use` artifact: the file of `change.<key>` as codes on the map's grid."""

    def write_raster(writer: ArtifactWriter) -> None:
        output_path = writer.prepare_path(LAND_USE_RASTER_FILE)
        names = write_units(config.files[key], land_use, config.catalogue.grid, output_path)
        writer.write_json(LAND_USE_NAMES_FILE, list(names.items()))
        context.get_snapshot().require_unchanged()

    spec = ArtifactSpec(
        "land_use",
        LAND_USE_VERSION,
        {str(COVARIATE_STACK): context.require(COVARIATE_STACK).key},
        {"uses": config.file_hashes[key]},
        land_use.model_dump(exclude={"path"}),
    )
    return context.store.build_artifact(spec, write_raster)


def _read_modal_land_use(land_use: Artifact, grid: Grid, zones: Zones) -> pl.Series:
    """Return the most frequent land use in each polygon. The lowest code wins a tie."""
    with open_raster(land_use.directory / LAND_USE_RASTER_FILE) as raster:

        def count_codes(window: Window) -> pl.DataFrame:
            cells = zones.find_cells(window)
            codes = raster.read(1, window=window)[cells.rows, cells.cols]
            pairs = pl.DataFrame({"polygon": cells.polygon_indices, "code": codes}).drop_nans()
            return pairs.group_by("polygon", "code").len()

        counts = pl.concat(map(count_codes, iter_tiles(grid.full_window, READ_WINDOW_PX)))
    ascending = counts.group_by("polygon", "code").sum().sort("len", -pl.col("code"))
    modal_codes = dict(ascending.select("polygon", "code").rows())
    names = dict(land_use.read_json(LAND_USE_NAMES_FILE))
    codes = map(modal_codes.get, range(len(zones.is_subcell)))
    labels = [None if code is None else names.get(code, f"{code:.0f}") for code in codes]
    return pl.Series(labels, dtype=pl.String)

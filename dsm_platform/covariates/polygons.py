"""Projects polygons to a grid's columns and rows, and rasterises them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import shapely
from rasterio.features import rasterize
from rasterio.windows import Window
from upath import UPath

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.layers import PolygonOrigin
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.covariates.shape_projection import project_shapes
from dsm_platform.covariates.vectors import Features, read_features, unify_spellings
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.inputs import PolygonLayer
from dsm_platform.region.loading import normalize_name

RASTERIZE_TILE_PX = 2048


@dataclass(frozen=True)
class Polygons:
    """Valid polygons whose x is a grid's column and whose y is its row."""

    tree: shapely.STRtree

    def rasterize(self, window: Window, values: FloatArray) -> FloatArray:
        """Return for each cell the value of the last polygon that contains its centre, or NaN."""
        top, left = window.row_off, window.col_off
        bounds = (left - 1, top - 1, left + window.width + 1, top + window.height + 1)
        candidates = np.sort(self.tree.query(shapely.box(*bounds)))
        clipped = shapely.clip_by_rect(self.tree.geometries[candidates], *bounds)
        shapes = [
            (shapely.transform(polygon, lambda xy: xy - (left, top)), value)
            for polygon, value in zip(clipped, values[candidates], strict=True)
            if not polygon.is_empty
        ]
        output = np.full((window.height, window.width), np.nan, np.float32)
        return rasterize(shapes, out=output) if shapes else output


def has_text_attribute(path: UPath, settings: PolygonLayer) -> bool:
    """Return whether `settings.column` of the vector file at `path` is not numeric."""
    attributes = read_features(path, settings.layer, max_features=100).attributes
    return not get_attribute_column(attributes, settings.column, path).dtype.is_numeric()


def write_polygons(origin: PolygonOrigin, grid: Grid, path: Path) -> list[str]:
    """Rasterise a polygon attribute to `path`, and return its labels if it is text.

    Text is encoded as codes from 1, in the order of the labels.
    """
    features = read_features(origin.path, origin.settings.layer)
    fill = origin.settings.elsewhere
    column = get_attribute_column(features.attributes, origin.settings.column, origin.path)
    labels = []
    if isinstance(fill, str) or not column.dtype.is_numeric():
        fill_label = pl.Series([None if fill is None else str(fill)], dtype=pl.String)
        names = unify_spellings(pl.concat([column.cast(pl.String), fill_label]).replace("", None))
        labels = names.drop_nulls().unique().sort().to_list()
        codes = names.rank("dense")
        column, fill = codes[:-1], codes[-1]
    polygons = project_polygons(features, origin.path, grid)
    values = column.cast(pl.Float32).to_numpy()
    with create_raster(path, grid) as raster:
        for window in iter_tiles(grid.full_window, RASTERIZE_TILE_PX):
            cells = polygons.rasterize(window, values)
            if fill is not None:
                cells = np.nan_to_num(cells, nan=float(fill))
            raster.write(cells, 1, window=window)
    return labels


def get_attribute_column(attributes: pl.DataFrame, column: str, path: UPath) -> pl.Series:
    """Return the attribute whose normalised name matches `column`. `path` is for the error."""
    for name in attributes.columns:
        if normalize_name(name) == normalize_name(column):
            return attributes[name]
    raise InputError(
        f"{path.name}: there is no column '{column}'. "
        f"{format_suggestion(column, attributes.columns)}"
    )


def project_polygons(features: Features, path: UPath, grid: Grid) -> Polygons:
    """Return `features` projected to the columns and rows of `grid`. `path` is for errors."""
    shapes = features.shapes
    if not features.crs:
        raise InputError(f"{path.name}: the polygons have no coordinate system. Assign one.")
    if not (shapely.get_dimensions(shapes) == 2).any():
        raise InputError(f"{path.name}: the file contains no polygons.")
    return Polygons(shapely.STRtree(project_shapes(shapes, features.crs, grid)))

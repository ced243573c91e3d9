"""Reads the features of a vector file, and writes features as a GeoPackage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError, FeatureError
from upath import UPath

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.store.files import is_local

VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".zip")


@dataclass(frozen=True)
class Features:
    """An attribute table with one Shapely geometry, or None, for each row."""

    attributes: pl.DataFrame
    shapes: np.ndarray[Any, Any]
    crs: str | None


def is_vector(path: UPath) -> bool:
    """Return whether `path` has the suffix of a vector format."""
    return path.suffix.lower() in VECTOR_SUFFIXES


def read_features(
    path: UPath, layer: str | None = None, max_features: int | None = None
) -> Features:
    """Return the features of `layer`, which may be None if only one layer has geometry."""
    wal_path = path.with_name(f"{path.name}-wal")
    if not is_local(path) and wal_path.exists() and wal_path.stat().st_size:
        raise InputError(
            f"{path.name} has unsaved edits in {wal_path.name}, which cannot be read remotely. "
            "Close the program that is editing it, and upload it again."
        )
    source: Any = path.path if is_local(path) else path.read_bytes()
    try:
        # A GeoPackage that QGIS has styled also contains a table without geometry.
        layers = [
            name
            for name, geometry_type in pyogrio.list_layers(source)
            if geometry_type or name == layer
        ]
        if layer is None and len(layers) > 1:
            raise InputError(f"{path.name} has several layers: {', '.join(layers)}. Set `layer`.")
        if layer is not None and layer not in layers:
            raise InputError(
                f"{path.name}: there is no layer '{layer}'. {format_suggestion(layer, layers)}"
            )
        meta, _, wkb, fields = pyogrio.raw.read(
            source,
            layer=layer or next(iter(layers), None),
            max_features=max_features,
            force_2d=True,
            datetime_as_string=True,
        )
    except (DataSourceError, DataLayerError, FeatureError) as error:
        raise InputError(
            f"{path}: its features cannot be read; it may be truncated or incomplete ({error})"
        ) from None
    columns = [
        pl.Series(name, values.tolist(), strict=False)
        if values.dtype == object
        else pl.Series(name, values, nan_to_null=True)
        for name, values in zip(meta["fields"], fields, strict=True)
    ]
    attributes = pl.DataFrame(columns)
    shapes = (
        np.full(len(attributes), None) if wkb is None else shapely.from_wkb(wkb, on_invalid="fix")
    )
    return Features(attributes, shapes, meta["crs"])


def write_features(
    path: Path,
    features: Features,
    results: pl.DataFrame,
    description: str,
    layer: str | None = None,
) -> None:
    """Write `features` and the columns of `results` as a GeoPackage.

    An attribute whose name collides with a result or a reserved column is renamed with a suffix.
    """
    reserved = {"fid", "geom", *(name.lower() for name in results.columns)}
    attributes = features.attributes.rename(
        lambda name: f"{name}_given" if name.lower() in reserved else name
    )
    table = attributes.hstack(results) if attributes.width else results
    pyogrio.write_arrow(
        table.with_columns(
            geom=pl.Series(shapely.to_wkb(features.shapes).tolist(), dtype=pl.Binary)
        ).to_arrow(),
        path,
        layer=layer,
        geometry_name="geom",
        geometry_type="Unknown",
        crs=features.crs,
        layer_options={"DESCRIPTION": description},
    )


def unify_spellings(names: pl.Series) -> pl.Series:
    """Return `names` with one spelling for those that differ only in case or whitespace."""
    normalised = pl.first().str.strip_chars().str.replace_all(r"\s+", " ")
    return names.to_frame().select(normalised.min().over(normalised.str.to_lowercase())).to_series()

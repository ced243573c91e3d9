"""Identify the files that earlier exports of one partition wrote into a directory.

A file is identified by its exact name together with its content, and never by a prefix or a tag
alone. No record is kept, so directories of any version, and interrupted ones, are read alike.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from upath import UPath

from dsm_platform.catalog.files import CUBE_FILE, REPORT_FILE, STAC_ITEM_FILE
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.errors import InputError
from dsm_platform.records.export_names import (
    AREA_TABLE_FILE,
    BAND_TABLE_FILE,
    MAP_FIGURE_FILE,
    SAMPLE_TABLE_FILE,
    get_band_file_name,
)
from dsm_platform.records.redaction import PRIVATE_BAND
from dsm_platform.records.release_tags import RELEASE_TAG, ZARR_ATTRIBUTES, read_release_key

TABLE_HEADERS = {
    AREA_TABLE_FILE: "class,code,hectares,hectares_by_probability",
    SAMPLE_TABLE_FILE: "survey,row,id,x,y,date,role,fold,value,label",
    BAND_TABLE_FILE: "band,file,unit,meaning",
}
REPORT_HEADING_PATTERN = re.compile(rb"<header><h1>([^:<]+): [^<]*</h1><p>Release \d+, ")
CUBE_COORDINATES = ("x", "y", "time", "spatial_ref")
ZARR_FILE_PATTERN = re.compile(r"\.z(array|attrs|group|metadata)|\d+(\.\d+)*")


@dataclass(frozen=True)
class Inventory:
    """The files of one partition that earlier exports wrote into a directory."""

    files: dict[str, str | None]
    """The release key in each file, by relative name.

    The order is safe for removal: a file precedes the files by which it is identified.
    """
    listed_rasters: set[str]
    """The names in the band table, whether or not those files exist."""
    region: str | None
    """The region in the report's heading."""


def read_inventory(directory: Path, prefix: str) -> Inventory:
    """Return the exported files in `directory` of the partition whose names begin with `prefix`."""
    tables = [
        prefix + name
        for name, header in TABLE_HEADERS.items()
        if _has_header(directory / f"{prefix}{name}", header)
    ]
    has_band_table = prefix + BAND_TABLE_FILE in tables
    listed_bands = (
        _read_band_table(directory / f"{prefix}{BAND_TABLE_FILE}") if has_band_table else {}
    )
    bands = {PRIVATE_BAND, *listed_bands.values()}
    rasters: dict[str, str | None] = {}
    for path in sorted(directory.glob(f"{prefix}*.tif")):
        with suppress(InputError), open_raster(UPath(path)) as raster:
            band = raster.descriptions[0] or ""
            names = {
                prefix + get_band_file_name(band, is_categorical)
                for is_categorical in (False, True)
            }
            key = raster.tags().get(RELEASE_TAG)
            if key and (path.name in names or path.name in listed_bands):
                rasters[path.name] = key
                bands.add(band)

    files: dict[str, str | None] = {}
    cube = directory / f"{prefix}{CUBE_FILE}"
    if not cube.is_symlink() and (key := read_release_key(UPath(cube))):
        files |= dict.fromkeys(_list_cube_files(cube, [*sorted(bands), *CUBE_COORDINATES]), key)
    files |= rasters
    if key := read_release_key(UPath(directory / f"{prefix}{STAC_ITEM_FILE}")):
        files[prefix + STAC_ITEM_FILE] = key
    if has_band_table and (directory / f"{prefix}{MAP_FIGURE_FILE}").is_file():
        files[prefix + MAP_FIGURE_FILE] = None
    report = directory / f"{prefix}{REPORT_FILE}"
    heading = REPORT_HEADING_PATTERN.search(report.read_bytes()) if report.is_file() else None
    if heading:
        files[report.name] = None
    files |= dict.fromkeys(tables)
    listed_rasters = {name for name in listed_bands if _is_raster_name(name, prefix)}
    return Inventory(files, listed_rasters, heading[1].decode() if heading else None)


def _has_header(path: Path, header: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(header)) == header


def _read_band_table(path: Path) -> dict[str, str]:
    """Map each listed file name to its band. A table that cannot be parsed lists none."""
    try:
        table = pl.read_csv(path.read_bytes(), infer_schema=False, encoding="utf8-lossy")
    except pl.exceptions.PolarsError:
        return {}
    return dict(table.select("file", "band").drop_nulls().rows())


def _is_raster_name(name: str, prefix: str) -> bool:
    return name.startswith(prefix) and name.endswith(".tif") and Path(name).name == name


def _list_cube_files(cube: Path, array_names: Collection[str]) -> Iterator[str]:
    """Yield the Zarr files of `array_names` and of the group, with the group's attributes last."""
    arrays = [path for path in cube.iterdir() if path.name in array_names]
    for directory in (*arrays, cube):
        if directory.is_dir() and not directory.is_symlink():
            for path in sorted(directory.iterdir(), key=lambda path: path.name == ZARR_ATTRIBUTES):
                name = re.sub(r"^\.(.+)\.partial$", r"\1", path.name)
                if path.is_file() and ZARR_FILE_PATTERN.fullmatch(name):
                    yield path.relative_to(cube.parent).as_posix()

"""Lists the files that a dataset consists of or refers to, so that a key can hash them all."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from upath import UPath

from dsm_platform.covariates.rasters import open_raster
from dsm_platform.covariates.sidecars import parse_xml
from dsm_platform.errors import InputError
from dsm_platform.store.files import is_local

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SQLITE_SUFFIXES = (".gpkg", ".sqlite", ".mbtiles")
TILE_INDEX_SUFFIXES = (".gti.gpkg", ".gti.fgb")
SHAPEFILE_SIDECARS = (".dbf", ".prj", ".cpg")
SINGLE_FILE_VECTORS = (".geojson", ".json", ".fgb", ".kml", ".zip")
SINGLE_FILE_RASTERS = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".nc", ".nc4", ".h5", ".hdf")
TEXT_RASTERS = (".asc", ".txt", ".xyz")
# Overviews, statistics, styles and locks: a GIS or file manager writes them on viewing a dataset.
VIEWER_FILES = (".ovr", ".rrd", ".stx", ".sta", ".qml", ".lock", ".ds_store", "thumbs.db")
PAM_SUFFIXES = (".aux.xml", ".aux")

OPENER_PREFIX = re.compile(r"^/vsiriopener_\w+/")
ARCHIVE_MEMBER = re.compile(
    r"/vsi(?:zip|tar|gzip|7z)/\{?(.+?\.(?:zip|kmz|tar|tgz|gz|7z))\}?(?:[/\\].*)?", re.IGNORECASE
)
SUBDATASET = re.compile(
    r'\w{2,}:[^"]*"(.+)".*|vrt://([^?]+).*|GTIFF_DIR:\d+:(.+)|\w{2,}:(?!//)((?:\w:)?[^:]+).*'
)


@dataclass
class DatasetFiles:
    """The files of one dataset, in an order that does not depend on its location."""

    content_files: list[UPath] = field(default_factory=list)
    """The files that are hashed in full. A file may be listed twice."""
    member_names: list[str] = field(default_factory=list)
    """Relative paths in directory datasets: the name of a Zarr chunk is its position."""
    sidecars: list[tuple[UPath, UPath]] = field(default_factory=list)
    """(dataset, sidecar) for each PAM file or write-ahead log, which viewing also rewrites."""


class DatasetScanner:
    """A file lister that matches sidecar names in any case, and lists each directory once."""

    def __init__(self) -> None:
        self._listings: dict[UPath, dict[str, list[str]] | None] = {}

    def list_files(self, path: UPath) -> DatasetFiles:
        """Return the files of the dataset at `path`, and of all that it refers to, recursively."""
        files = DatasetFiles()
        self._add_dataset(path, files, set())
        return files

    def _add_dataset(self, path: UPath, files: DatasetFiles, visited: set[UPath]) -> None:
        if path in visited:
            return
        visited.add(path)
        suffix = path.suffix.lower()
        references: Iterable[UPath] = ()
        if suffix not in SINGLE_FILE_RASTERS and path.is_dir():
            self._add_directory(path, files)
            return
        files.content_files.append(path)
        if suffix in SQLITE_SUFFIXES:
            log = path.with_name(f"{path.name}-wal")
            _merge_abandoned_log(path, log)
            files.sidecars.append((path, log))
            files.sidecars += self._find_pam_files(path)
        if suffix == ".shp":
            names = [path.stem + extension for extension in SHAPEFILE_SIDECARS]
            files.content_files += self._find_siblings(path, names)
        elif path.name.lower().endswith(TILE_INDEX_SUFFIXES):
            references = _list_tiles(path)
        elif suffix not in (*TABLE_SUFFIXES, *SINGLE_FILE_VECTORS, *SQLITE_SUFFIXES):
            files.content_files += self._find_siblings(path, _list_raster_sidecar_names(path))
            files.sidecars += self._find_pam_files(path)
            if suffix == ".vrt":
                references = _list_vrt_sources(path)
            elif suffix not in (*SINGLE_FILE_RASTERS, *TEXT_RASTERS):
                files.content_files += _list_driver_files(path)
        for reference in references:
            # GDAL reads a mosaic that lacks a tile, as long as no window touches that tile.
            if reference.exists():
                self._add_dataset(reference, files, visited)

    def _add_directory(self, path: UPath, files: DatasetFiles) -> None:
        path.fs.invalidate_cache(path.path)
        files.sidecars += self._find_pam_files(path)
        for member in sorted((file for file in path.rglob("*") if file.is_file()), key=str):
            name = member.name.lower()
            if name.endswith(PAM_SUFFIXES):
                files.sidecars.append((path, member))
            elif not name.endswith(VIEWER_FILES):
                files.content_files.append(member)
                files.member_names.append(member.path.removeprefix(path.path).lstrip("/"))

    def _find_pam_files(self, path: UPath) -> list[tuple[UPath, UPath]]:
        names = [f"{path.name}.aux.xml", f"{path.name}.aux", f"{path.stem}.aux"]
        return [(path, sidecar) for sidecar in self._find_siblings(path, names)]

    def _find_siblings(self, path: UPath, names: list[str]) -> list[UPath]:
        directory = path.parent
        if directory not in self._listings:
            self._listings[directory] = _index_directory(directory)
        listing = self._listings[directory]
        if listing is None:
            return [directory / name for name in names if (directory / name).exists()]
        return [directory / match for name in names for match in listing.get(name.lower(), ())]


def _index_directory(directory: UPath) -> dict[str, list[str]] | None:
    """Return the entries by lower-case name, or None if `directory` cannot be listed."""
    if directory.protocol in ("http", "https"):
        return None
    try:
        if is_local(directory):
            names = os.listdir(directory.path)  # noqa: PTH208
        else:
            directory.fs.invalidate_cache(directory.path)
            names = [entry.name for entry in directory.iterdir()]
    except PermissionError:
        return None
    except FileNotFoundError:
        return {}
    listing: dict[str, list[str]] = {}
    for name in sorted(names):
        listing.setdefault(name.lower(), []).append(name)
    return listing


def _merge_abandoned_log(path: UPath, log: UPath) -> None:
    """Let GDAL merge a write-ahead `log` that no program has open, as any read of `path` does.

    Merging after `path` is hashed would count as a change during the run.
    """
    if is_local(log) and log.exists() and log.stat().st_size:
        import pyogrio  # slow to import, and `dsm status` rarely needs it

        with suppress(pyogrio.errors.DataSourceError):
            pyogrio.list_layers(path.path)


def _list_raster_sidecar_names(path: UPath) -> list[str]:
    """Return the possible names of a raster's world file, mask and attribute table."""
    suffix = path.suffix.lower()
    extensions = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".tab"]
    if suffix not in SINGLE_FILE_RASTERS:
        extensions.append(".prj")
    names = [path.stem + extension for extension in extensions]
    return names + [path.name + extension for extension in (".msk", ".vat.dbf", ".vat.cpg")]


def _list_driver_files(path: UPath) -> list[UPath]:
    """Return the files that GDAL's driver reads, such as an ENVI or SAGA header."""
    names: list[str] = []
    with suppress(InputError), open_raster(path) as dataset:  # `path` may be a table or raw data
        names = sorted(dataset.files)
    paths = (
        path.with_segments(path.fs.unstrip_protocol(OPENER_PREFIX.sub("", name)))
        if OPENER_PREFIX.match(name)
        else _resolve_reference(name, path, is_relative=False)
        for name in names
        if not name.lower().endswith((*VIEWER_FILES, *PAM_SUFFIXES))
    )
    return [file for file in paths if file.is_file()]


def _list_vrt_sources(path: UPath) -> Iterator[UPath]:
    """Yield the datasets that a VRT names. GDAL's file list omits masks and subdatasets."""
    for parent in parse_xml(path).iter():
        if parent.tag == "Overview":
            continue
        for element in parent:
            if element.tag.lower() in ("sourcefilename", "sourcedataset") and element.text:
                attributes = {name.lower(): value for name, value in element.attrib.items()}
                is_relative = attributes.get("relativetovrt", "0") != "0"
                yield _resolve_reference(element.text.strip(), path, is_relative)


def _list_tiles(path: UPath) -> Iterator[UPath]:
    """Yield the rasters of a GDAL tile index."""
    from dsm_platform.covariates.vectors import read_features

    attributes = read_features(path).attributes
    if "location" not in attributes.columns:
        raise InputError(f"{path.name}: a tile index needs its paths in the field 'location'.")
    for name in attributes["location"].drop_nulls():
        sibling = _resolve_reference(name, path, is_relative=True)
        yield sibling if sibling.exists() else _resolve_reference(name, path, is_relative=False)


def _resolve_reference(name: str, referrer: UPath, is_relative: bool) -> UPath:
    """Return the file behind a GDAL dataset `name`, which `is_relative` to `referrer` or not."""
    if match := SUBDATASET.fullmatch(name) or ARCHIVE_MEMBER.fullmatch(name):
        return _resolve_reference(next(filter(None, match.groups())), referrer, is_relative)
    url = re.sub(r"^/vsis3(_streaming)?/", "s3://", name)
    url = re.sub(r"^/vsicurl(_streaming)?/", "", url)
    if url.startswith("s3://"):
        is_unsigned = os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON")
        return UPath(url, anon=True) if is_unsigned else UPath(url)
    if url.startswith(("http://", "https://")):
        address = urlsplit(url)
        if address.password or "=" in address.query:
            raise InputError(
                f"{referrer.name}: a source on {address.hostname} has credentials in its URL, "
                "which would be stored with the maps. Refer to a local copy or to /vsis3/."
            )
        return UPath(url)
    if url.startswith("/vsi") or "://" in url:
        raise InputError(
            f"{referrer.name}: its source {name.partition('?')[0]} cannot be hashed, so a change "
            "to it would go undetected. Refer to a local file, /vsis3/ or /vsicurl/."
        )
    if not is_relative or Path(name).is_absolute():
        return UPath(Path(name).absolute())
    name = name.replace("\\", "/")
    if is_local(referrer):
        # GDAL starts from the target of a symbolic link.
        return UPath(os.path.normpath(Path(referrer.path).resolve().parent / name))
    protocol, _, directory = str(referrer.parent).partition("://")
    return referrer.with_segments(f"{protocol}://{posixpath.normpath(f'{directory}/{name}')}")

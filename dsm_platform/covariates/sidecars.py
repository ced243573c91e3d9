"""Hashes the sidecars that change on viewing a dataset, by the part that affects its values."""

from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import rasterio
from upath import UPath

from dsm_platform.covariates.rasters import open_raster
from dsm_platform.errors import InputError
from dsm_platform.region.loading import decode_text
from dsm_platform.store.hashing import get_file_fingerprint, hash_file, hash_json

WAL_HEADER_BYTES = 32
CLASS_TAGS = ("CategoryNames", "GDALRasterAttributeTable")
HEADER_TAGS = {
    *("SRS", "GeoTransform", "GCPList", "GeodataXform"),
    *("NoDataValue", "Scale", "Offset", "Description", "ColorInterp"),
}


def parse_xml(path: UPath) -> ElementTree.Element:
    """Return the root element of the VRT or `.aux.xml` at `path`."""
    try:
        return ElementTree.fromstring(decode_text(path.read_bytes(), path.name))
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: invalid XML ({error}). Delete or restore the file.") from None


def get_optional_fingerprint(path: UPath) -> tuple[int, str] | None:
    """Return the size and times of `path`, or None if it does not exist."""
    with suppress(FileNotFoundError):
        return get_file_fingerprint(path)
    return None


def hash_sidecar(dataset: UPath, sidecar: UPath) -> str | None:
    """Return the hash of what `sidecar` changes in `dataset`, or None if it changes nothing.

    `sidecar` is an SQLite write-ahead log, or a file of GDAL's persistent auxiliary metadata (PAM).
    """
    fingerprint = get_optional_fingerprint(sidecar)
    size = fingerprint[0] if fingerprint else 0
    if not size:
        return None
    if sidecar.name.endswith("-wal"):
        return hash_file(sidecar) if size > WAL_HEADER_BYTES else None
    content: dict[str, Any] = {}
    may_override_header = True
    if sidecar.suffix.lower() == ".xml":
        root = parse_xml(sidecar)
        for index, band in enumerate(root.iter("PAMRasterBand")):
            for element in (child for child in band if child.tag in CLASS_TAGS):
                key = f"{element.tag} {band.get('band', index)}"
                text = ElementTree.canonicalize(ElementTree.tostring(element), strip_text=True)
                content.setdefault(key, []).append(text)
        may_override_header = any(
            element.tag in HEADER_TAGS or element.get("key") == "NODATA_VALUES"
            for element in root.iter()
        )
    if may_override_header:
        # With statistics, some drivers also copy the raster's embedded header into the PAM file.
        with rasterio.Env(GDAL_PAM_ENABLED="NO"):
            stored_header = _read_header(dataset)
        content |= dict(_read_header(dataset).items() - stored_header.items())
    return hash_json(content) if content else None


def _read_header(path: UPath, subdataset: str | None = None) -> dict[str, str]:
    """Return the properties that PAM can override, as text."""
    with suppress(InputError), open_raster(path, subdataset) as dataset:
        header = {
            "crs": dataset.crs.to_wkt() if dataset.crs else "",
            "transform": repr(tuple(dataset.transform)),
        }
        for name in ("nodatavals", "scales", "offsets", "mask_flag_enums"):
            header[name] = repr(getattr(dataset, name))
        # Loading a PAM file clears the descriptions that it lacks, which is no override.
        header |= {f"description {i}": text for i, text in enumerate(dataset.descriptions) if text}
        for index, name in enumerate(dataset.subdatasets if not dataset.count else ()):
            header |= {f"{index} {key}": text for key, text in _read_header(path, name).items()}
        return header
    return {}  # the stage that reads the raster reports why it cannot be opened

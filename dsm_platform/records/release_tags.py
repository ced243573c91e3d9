"""Write and read the release key in the metadata of an exported file."""

import io
import json
import re
from contextlib import suppress

import polars as pl
from upath import UPath

from dsm_platform.covariates.rasters import open_raster
from dsm_platform.errors import InputError

RELEASE_TAG = "DSM_RELEASE"
RELEASE_COLUMN = "release"
ZARR_ATTRIBUTES = ".zattrs"
HTML_TAG_PATTERN = re.compile(rf'<meta name="{RELEASE_TAG}" content="([^"]+)">'.encode())


def tag_png(png: bytes, release_key: str) -> bytes:
    """Return `png` with `release_key` in a text chunk, which GDAL reads as a tag."""
    from PIL import Image, PngImagePlugin

    text_chunks = PngImagePlugin.PngInfo()
    text_chunks.add_text(RELEASE_TAG, release_key)
    output = io.BytesIO()
    with Image.open(io.BytesIO(png)) as image:
        image.save(output, "png", pnginfo=text_chunks, dpi=image.info["dpi"], compress_level=3)
    return output.getvalue()


def tag_html(page: bytes, release_key: str) -> bytes:
    """Return `page` with `release_key` in a meta element."""
    element = f'<meta name="{RELEASE_TAG}" content="{release_key}">'
    return page.replace(b"</head>", f"{element}\n</head>".encode(), 1)


def read_release_key(path: UPath) -> str | None:
    """Return the key of the raster, STAC item, band table, report or cube member at `path`.

    Return None if the file has no key, or cannot be parsed.
    """
    with suppress(
        InputError, OSError, ValueError, LookupError, TypeError, pl.exceptions.PolarsError
    ):
        for directory in (path, path.parent, path.parent.parent):
            if (directory / ZARR_ATTRIBUTES).is_file():
                attributes = json.loads((directory / ZARR_ATTRIBUTES).read_bytes())
                if RELEASE_TAG in attributes:
                    return attributes[RELEASE_TAG]
        match path.suffix.lower():
            case ".json":
                return json.loads(path.read_bytes())["properties"]["dsm:release"]
            case ".csv":
                return pl.read_csv(path.read_bytes(), infer_schema=False)[RELEASE_COLUMN][0]
            case ".html":
                return HTML_TAG_PATTERN.findall(path.read_bytes())[0].decode()
        with open_raster(path) as raster:
            return raster.tags().get(RELEASE_TAG)
    return None

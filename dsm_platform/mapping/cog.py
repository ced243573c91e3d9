"""Mosaics one band of the tiles into a Cloud-Optimized GeoTIFF."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio.shutil
from rasterio._err import CPLE_BaseError  # raised by `rasterio.shutil.copy`; has no public name
from rasterio.errors import RasterioError
from rasterio.windows import Window
from upath import UPath

from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import create_raster, open_raster
from dsm_platform.mapping.palette import Palette
from dsm_platform.store.artifacts import GIS_SIDECAR_SUFFIX

CODED_NODATA = 255


@dataclass(frozen=True)
class BandFile:
    """One band's output file, and the tiles that it is assembled from."""

    path: Path
    grid: Grid
    tiles: tuple[tuple[Window, UPath], ...]
    name: str
    unit: str
    coded: bool
    """Whether the values are integer codes, which overviews must not average."""
    tags: dict[str, str]
    palette: Palette | None = None
    """For a class band, the mapping from legend indices in the tiles to codes in the file."""


def write_cog(band: BandFile) -> None:
    """Write `band` as a COG, with an `.aux.xml` sidecar if it has a palette."""
    dtype, nodata = ("uint8", CODED_NODATA) if band.coded else ("float32", np.nan)
    if palette := band.palette:
        dtype, nodata = palette.storage_type
    with tempfile.TemporaryDirectory(dir=band.path.parent) as temporary_directory:
        mosaic_path = Path(temporary_directory) / "mosaic.tif"
        with create_raster(mosaic_path, band.grid, dtype, nodata=nodata) as mosaic:
            if palette and palette.colour_table:
                mosaic.write_colormap(1, palette.colour_table)
            for window, path in band.tiles:
                with open_raster(path) as tile:
                    values = tile.read(tile.descriptions.index(band.name) + 1)
                if palette:
                    legend_indices = np.nan_to_num(values, nan=-1).astype(int)
                    values = np.array([*palette.codes, nodata])[legend_indices]
                mosaic.write(np.nan_to_num(values, nan=nodata).astype(dtype), 1, window=window)
            mosaic.descriptions = (band.name,)
            mosaic.units = (band.unit,)
            mosaic.update_tags(**band.tags)
        _copy_as_cog(mosaic_path, band)
    if palette:
        band.path.with_name(band.path.name + GIS_SIDECAR_SUFFIX).write_bytes(palette.to_aux_xml())


def _copy_as_cog(source: Path, band: BandFile) -> None:
    """Copy `source` to `band.path`, and raise `OSError` if the copy is incomplete."""
    try:
        rasterio.shutil.copy(
            source,
            band.path,
            driver="COG",
            compress="deflate",
            level=3,
            predictor="no" if band.coded else "yes",
            resampling="nearest" if band.coded else "average",
            bigtiff="if_safer",
        )
        # GDAL ignores a write error in the file's last bytes, so read the last block back.
        with rasterio.open(band.path) as written:
            *_, (block_index, window) = written.block_windows(1)
            written.block_size(1, *block_index)
            written.read(1, window=window)
    except (CPLE_BaseError, RasterioError) as error:
        raise OSError(f"{band.path} could not be written. Is the disk full? ({error})") from None

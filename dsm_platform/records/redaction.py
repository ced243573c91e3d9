"""Remove from the exported copy of a release what would reveal the sample cells.

It reads only the stored bands, so it applies to releases of any version.
"""

import json
import tempfile
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rasterio.windows import Window
from upath import UPath

from dsm_platform.catalog.summaries import BandRow, ReleaseSummary
from dsm_platform.covariates.grid import iter_tiles
from dsm_platform.covariates.rasters import Band, create_raster, get_dataset_grid, open_raster
from dsm_platform.mapping.cog import BandFile, write_cog
from dsm_platform.mapping.palette import Palette
from dsm_platform.mapping.sieve import MIN_PATCH_CELLS, SIEVE_TILE_PX, find_small_patches_by_tile
from dsm_platform.records.release_tags import tag_html
from dsm_platform.store.artifacts import Artifact

PRIVATE_BAND = "di"
"""It is 0 at each training cell and rises around it, so no part of it can be exported."""
SIEVE_DESCRIPTION = f"inside patches of fewer than {MIN_PATCH_CELLS} cells are coded as outside"


def redact_band_table(bands: Sequence[BandRow]) -> list[BandRow]:
    """Return the rows of `bands` without `PRIVATE_BAND`, and with the sieve in `aoa`'s meaning."""
    return [
        {**row, "meaning": f"{row['meaning']}; {SIEVE_DESCRIPTION}"}
        if row["band"] == "aoa"
        else row
        for row in bands
        if row["band"] != PRIVATE_BAND
    ]


def sieve_aoa_file(path: Path) -> bool:
    """Set the small inside patches of the COG at `path` to 0, and return whether it had any."""
    band = Band(UPath(path))
    with tempfile.TemporaryDirectory(dir=path.parent) as tile_directory:
        with band.open() as raster:
            grid = get_dataset_grid(raster, band.path)
            tags = raster.tags()
            patches = find_small_patches_by_tile(partial(band.read, raster), grid.full_window)
            if not patches:
                return False
            tile_paths = []
            for index, window in enumerate(iter_tiles(grid.full_window, SIEVE_TILE_PX)):
                values = band.read(raster, window)
                if window in patches:
                    values[patches[window]] = 0
                tile_path = Path(tile_directory) / f"{index}.tif"
                with create_raster(tile_path, grid.crop_to_window(window)) as tile:
                    tile.write(values, 1)
                    tile.descriptions = ("aoa",)
                tile_paths.append((window, UPath(tile_path)))
        write_cog(BandFile(path, grid, tuple(tile_paths), "aoa", unit="", coded=True, tags=tags))
    return True


def redact_cube(path: Path) -> None:
    """Sieve each date of `aoa` in the cube at `path`, and consolidate its metadata again.

    The cube must have been copied without the array `PRIVATE_BAND`.
    """
    import zarr

    aoa = zarr.open_array(path / "aoa", mode="r+", zarr_format=2)
    date_count, height, width = aoa.shape

    def read_window(date_index: int, window: Window) -> Any:
        return aoa[(date_index, *window.toslices())]

    extent = Window(0, 0, width, height)
    for date_index in range(date_count):
        patches = find_small_patches_by_tile(partial(read_window, date_index), extent)
        for window, indices in patches.items():
            values = read_window(date_index, window)
            values[indices] = 0
            aoa[(date_index, *window.toslices())] = values
    metadata_path = path / ".zmetadata"
    consolidated = json.loads(metadata_path.read_bytes())
    consolidated["metadata"] = {
        name: content
        for name, content in consolidated["metadata"].items()
        if not name.startswith(f"{PRIVATE_BAND}/")
    }
    metadata_path.write_text(json.dumps(consolidated), "utf-8")


def redraw_figures(summary: ReleaseSummary, band_paths: Mapping[str, UPath]) -> dict[str, bytes]:
    """Return the figures that show `aoa`, by name, drawn from the files in `band_paths`."""
    from dsm_platform.report.release_figures import draw_lead_figure, draw_overview_figure

    with open_raster(band_paths["aoa"]) as raster:
        target_label = raster.tags()["DSM_TARGET"]
    palettes = {band: Palette(**fields) for band, fields in summary["palettes"].items()}
    arguments = band_paths, palettes, target_label, summary["bands"][0]["unit"]
    return {"map": draw_overview_figure(*arguments), "prediction": draw_lead_figure(*arguments)}


def replace_report_figures(
    page: bytes, report: Artifact, figures: Mapping[str, bytes], release_key: str
) -> bytes:
    """Return `page`, a page of `report`, with the figures named in `figures` replaced."""
    for name, png in figures.items():
        page = page.replace(b64encode(report.read_bytes(f"figures/{name}.png")), b64encode(png))
    return tag_html(page, release_key)

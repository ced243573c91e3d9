"""Read a release for the viewer: legends, tiles in Web Mercator, and the values at a point."""

import io
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from PIL import Image
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.summaries import MAP_RELEASE
from dsm_platform.covariates.geodesy import LONLAT, get_transformer
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import open_raster, read_grid
from dsm_platform.mapping.band_list import LEGACY_BAND
from dsm_platform.mapping.palette import Palette
from dsm_platform.report.canvas import RED
from dsm_platform.report.maps import (
    OUTSIDE_AOA_RGBA,
    ROLE_COLOURS,
    compute_colour_range,
    read_thumbnail,
)
from dsm_platform.store.artifacts import Artifact

MERCATOR = "EPSG:3857"
HALF_WORLD_M = 20_037_508.342789244
MAX_LATITUDE = 85
TILE_PX = 256
MAX_READ_PX = 384
"""A larger window is decimated to this side length when it is read."""
OUTSIDE_AOA_LAYER = "(outside)"
"""The overlay that masks the cells outside the area of applicability."""
HATCH_SPACING_PX = 8
HATCH_GREY_LEVEL = 70
UNCERTAINTY_BAND_PREFIXES = (
    "di", "entropy", "set_size", "ensemble_sd", "ensemble_mad", "mc_dropout",
)  # fmt: skip
FLAG_BAND_CLASSES = {
    "aoa": {0: ("outside", RED), 1: ("inside", "#dddddd")},
    LEGACY_BAND: {0: ("agrees", "#dddddd"), 1: ("disagrees", RED)},
}
"""The name and colour of each code of the binary bands."""


class ReleaseMap:
    """The bands of a `map_release` artifact, addressed in Web Mercator metres.

    A `date_index` selects a date of the release's cube. None selects the band of the whole period.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.directory = artifact.directory
        self.summary = MAP_RELEASE.get_summary(artifact)
        self.bands = {row["band"]: row for row in self.summary["bands"]}
        self._legends: dict[str, dict[str, Any]] = {}

    @cached_property
    def grid(self) -> Grid:
        """The grid that all bands share."""
        return read_grid(self.directory / "aoa.tif")

    @cached_property
    def cube(self) -> dict[str, Any]:
        """The Zarr arrays of the cube by name, or an empty dictionary if there is no cube."""
        if not (name := self.summary.get("cube")):
            return {}
        return dict(zarr.open_group(str(self.directory / name), mode="r").arrays())

    def get_metadata(self) -> dict[str, Any]:
        """Return the map's bounds, bands and dates, and the colour of each sample role."""
        rows, cols = np.meshgrid(
            np.linspace(0, self.grid.height - 1, 9), np.linspace(0, self.grid.width - 1, 9)
        )
        x, y = self.project_to_mercator(*self.grid.get_lonlat(rows.ravel(), cols.ravel()))
        days = self.cube["time"][:] if self.cube else np.empty(0, int)
        return {
            "bounds": [np.nanmin(x), np.nanmin(y), np.nanmax(x), np.nanmax(y)],
            "bands": [{**row, "dated": band in self.cube} for band, row in self.bands.items()],
            "dates": days.astype("M8[D]").astype(str).tolist(),
            "roles": ROLE_COLOURS,
        }

    def project_to_mercator(
        self, lon: FloatArray, lat: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return x and y in metres. x continues past the antimeridian, so no map is split."""
        centre_lon, _ = self.grid.get_lonlat(
            np.array(self.grid.height / 2), np.array(self.grid.width / 2)
        )
        with np.errstate(invalid="ignore"):
            lon = centre_lon + (lon - centre_lon + 180) % 360 - 180
        _, y = get_transformer(LONLAT, MERCATOR).transform(
            0 * lat, lat.clip(-MAX_LATITUDE, MAX_LATITUDE)
        )
        return lon / 180 * HALF_WORLD_M, np.where(np.isfinite(lon + y), y, np.nan)

    def get_legend(self, band: str) -> dict[str, Any]:
        """Return the `classes` of `band`, or else its colour scale. All dates share a legend."""
        if band not in self._legends:
            self._legends[band] = self._compute_legend(band)
        return self._legends[band]

    def render_tile(
        self, band: str, date_index: int | None, zoom: int, column: int, row: int
    ) -> bytes:
        """Return one XYZ tile of `band`, or of `OUTSIDE_AOA_LAYER`, as a PNG."""
        pixel_centres = (np.arange(TILE_PX) + 0.5) / TILE_PX
        x, y = (
            ((index + pixel_centres) / 2**zoom * 2 - 1) * HALF_WORLD_M for index in (column, row)
        )
        source_band = "aoa" if band == OUTSIDE_AOA_LAYER else band
        values = self._sample_band(source_band, date_index, *np.meshgrid(x, -y))
        pixels = np.zeros((TILE_PX, TILE_PX, 4), np.uint8)
        if band == OUTSIDE_AOA_LAYER:
            is_outside = values == 0
            is_hatch_line = np.indices(values.shape).sum(axis=0) % HATCH_SPACING_PX == 0
            pixels[is_outside] = 255 * np.array(OUTSIDE_AOA_RGBA)
            pixels[is_outside & is_hatch_line, :3] = HATCH_GREY_LEVEL
        elif "classes" in (legend := self.get_legend(band)):
            for code, (_, colour) in legend["classes"].items():
                pixels[values == code] = [*bytes.fromhex(colour[1:]), 255]
        else:
            normalized = Normalize(legend["low"], legend["high"])(np.ma.masked_invalid(values))
            pixels = colormaps[legend["scale"]](normalized, bytes=True)
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "png", compress_level=1)
        return png.getvalue()

    def read_point(self, x: float, y: float, date_index: int | None) -> dict[str, Any]:
        """Return the point's `lon` and `lat`, and the bands' `values`, with classes by name."""
        values: dict[str, Any] = {}
        for band in self.bands:
            (value,) = self._sample_band(band, date_index, np.array([x]), np.array([y])).tolist()
            if not np.isfinite(value):
                continue
            if band in FLAG_BAND_CLASSES or band in self.summary["palettes"]:
                value, _ = self.get_legend(band)["classes"][int(value)]
            values[band] = value
        lon, lat = get_transformer(MERCATOR, LONLAT).transform(x, y)
        return {"lon": lon, "lat": lat, "values": values}

    def _compute_legend(self, band: str) -> dict[str, Any]:
        if band in FLAG_BAND_CLASSES:
            return {"classes": FLAG_BAND_CLASSES[band]}
        if palette_fields := self.summary["palettes"].get(band):
            palette = Palette(**palette_fields)
            entries = zip(palette.names, map(to_hex, np.array(palette.colours) / 255), strict=True)
            return {"classes": dict(zip(palette.codes, entries, strict=True))}
        range_band = "prediction" if band.startswith("prediction") else band
        thumbnail = read_thumbnail(self.directory / self.bands[range_band]["file"])
        low, high = compute_colour_range(thumbnail)
        colormap = "magma" if band.startswith(UNCERTAINTY_BAND_PREFIXES) else "viridis"
        if band.startswith("change"):
            colormap = "BrBG"
            high = max(-low, high)
            low = -high
        if band.startswith("probability"):
            low, high = 0, 1
        colours = list(map(to_hex, colormaps[colormap](np.linspace(0, 1, 17))))
        return {"scale": colormap, "low": low, "high": high, "colours": colours}

    def _sample_band(
        self, band: str, date_index: int | None, x: FloatArray, y: FloatArray
    ) -> FloatArray:
        """Return the value of `band` at each point, with the shape of `x`. No data is NaN.

        Points that span more than `MAX_READ_PX` cells are read at a lower resolution.
        """
        rows, cols = self.grid.get_positions(x, y, MERCATOR)
        values = np.full(x.shape, np.nan)
        is_on_grid = self.grid.contains(rows, cols)
        if not is_on_grid.any():
            return values
        cells = np.array([rows[is_on_grid], cols[is_on_grid]]).astype(int)
        origin = cells.min(axis=1)
        size = np.ptp(cells, axis=1) + 1
        col_offsets = cells[1] - origin[1] - size[1] / 2
        if size[1] > MAX_READ_PX and np.abs(col_offsets).min() > size[1] / 4:
            # The tile spans the seam of a global grid. One window would decimate its full width.
            for is_side in (col_offsets < 0, col_offsets > 0):
                selected = tuple(indices[is_side] for indices in np.nonzero(is_on_grid))
                values[selected] = self._sample_band(band, date_index, x[selected], y[selected])
            return values
        window = Window(*origin[::-1].tolist(), *size[::-1].tolist())
        block = self._read_window(band, date_index, window)
        values[is_on_grid] = block[*((cells.T - origin) * block.shape // size).T]
        return values

    def _read_window(self, band: str, date_index: int | None, window: Window) -> FloatArray:
        """Return `window` of `band`, decimated to at most `MAX_READ_PX` cells on each side."""
        size = (window.height, window.width)
        if date_index is not None and band in self.cube:
            slices = (
                slice(span.start, span.stop, length // MAX_READ_PX + 1)
                for span, length in zip(window.toslices(), size, strict=True)
            )
            return self.cube[band][(date_index, *slices)]
        with open_raster(self.directory / self.bands[band]["file"]) as raster:
            shape = tuple(min(length, MAX_READ_PX) for length in size)
            masked = raster.read(1, window=window, out_shape=shape, masked=True)
        return masked.astype(float).filled(np.nan)

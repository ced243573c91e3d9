"""Draws the two figures of a release from its band files."""

from collections.abc import Mapping

from upath import UPath

from dsm_platform.covariates.rasters import read_grid
from dsm_platform.mapping.band_list import TEXTURE_BAND
from dsm_platform.mapping.palette import Palette
from dsm_platform.report.canvas import append_unit
from dsm_platform.report.classes import draw_class_overview_figure
from dsm_platform.report.maps import (
    draw_composition_overview_figure,
    draw_continuous_overview_figure,
    draw_prediction_figure,
    read_thumbnail,
)

LEAD_FIGURE_PX = 1100


def draw_overview_figure(
    band_paths: Mapping[str, UPath], palettes: Mapping[str, Palette], target_label: str, unit: str
) -> bytes:
    """Return the PNG of the map, its uncertainty and its area of applicability.

    `band_paths` and `palettes` are keyed by band name, in the release's order.
    """
    grid = read_grid(band_paths["aoa"])
    parts = [band for band in band_paths if f"{band}_lower90" in band_paths]
    drawn_bands = {"prediction", "lower90", "upper90", "set_size90", "aoa", *parts}
    thumbnails = {
        band: read_thumbnail(band_paths[band]) for band in drawn_bands & band_paths.keys()
    }
    if "prediction" in palettes:
        return draw_class_overview_figure(grid, thumbnails, target_label, palettes["prediction"])
    if parts:
        return draw_composition_overview_figure(grid, thumbnails, parts)
    return draw_continuous_overview_figure(grid, thumbnails, target_label, unit)


def draw_lead_figure(
    band_paths: Mapping[str, UPath], palettes: Mapping[str, Palette], target_label: str, unit: str
) -> bytes:
    """Return the PNG that opens the report. The parameters are those of `draw_overview_figure`."""
    band = TEXTURE_BAND if TEXTURE_BAND in palettes else next(iter(band_paths))
    labels = {"prediction": append_unit(target_label, unit), TEXTURE_BAND: "USDA class"}
    label = labels.get(band, append_unit(band, "%"))
    prediction, aoa = (read_thumbnail(band_paths[name], LEAD_FIGURE_PX) for name in (band, "aoa"))
    grid = read_grid(band_paths[band])
    return draw_prediction_figure(grid, prediction, aoa, label, palettes.get(band))

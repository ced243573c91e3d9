"""Samples rasters to guess which are categorical and which have too many missing cells."""

from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import SourceLayer
from dsm_platform.covariates.value_statistics import ValueStatistics

PREVIEW_PX = 512
LATTICE_POINTS_PER_AXIS = 100
MAX_GUESSED_CLASSES = 200
# A layer is excluded if it is missing at a larger fraction of the cells that most layers have.
MAX_MISSING_FRACTION = 0.25


@dataclass(frozen=True)
class LayerPreview:
    """A layer's downsampled values, and whether it appears to be categorical."""

    layer: SourceLayer
    overview: FloatArray
    is_categorical: bool


def read_preview(layer: SourceLayer) -> LayerPreview:
    """Preview `layer` from an overview, and from a full-resolution window where it has values."""
    grid = layer.grid
    band = layer.band
    with band.open() as dataset:
        overview_shape = (min(grid.height, PREVIEW_PX), min(grid.width, PREVIEW_PX))
        overview = band.read(dataset, grid.full_window, overview_shape)
        valid_cells = np.argwhere(np.isfinite(overview))
        centre = valid_cells[len(valid_cells) // 2] / overview.shape if len(valid_cells) else (0, 0)
        top, left = (
            int(np.clip(fraction * size - PREVIEW_PX / 2, 0, max(0, size - PREVIEW_PX)))
            for fraction, size in zip(centre, (grid.height, grid.width), strict=True)
        )
        window = Window(left, top, PREVIEW_PX, PREVIEW_PX).intersection(grid.full_window)
        detail = band.read(dataset, window)
        has_palette = dataset.colorinterp[band.index - 1] == ColorInterp.palette
    return LayerPreview(layer, overview, _is_categorical(overview, detail, has_palette))


def _is_categorical(overview: FloatArray, detail: FloatArray, has_palette: bool) -> bool:
    """Return whether a layer's values look like class codes.

    Classes form uniform patches and jump between arbitrary codes, whereas a rounded continuous
    variable changes by one rank between neighbouring cells.
    """
    values = np.concatenate([overview.ravel(), detail.ravel()])
    codes = np.unique(values[np.isfinite(values)])
    if not 3 <= len(codes) <= MAX_GUESSED_CLASSES or (codes != np.round(codes)).any():
        return False
    if ValueStatistics.from_array("", overview, False).kind == "percent" or (
        codes[0] == 0 and codes[-1] == 100
    ):
        return False
    ranks = np.where(np.isnan(detail), np.nan, np.searchsorted(codes, detail))
    rank_changes = np.abs(np.concatenate([np.diff(ranks, axis=axis).ravel() for axis in (0, 1)]))
    rank_changes = rank_changes[np.isfinite(rank_changes)]
    if not rank_changes.size or np.mean(rank_changes == 0) < 0.6:
        return False
    # With few codes, every change may be one rank by chance, but no continuous variable is
    # rounded that coarsely.
    return has_palette or len(codes) <= 8 or np.mean(rank_changes[rank_changes > 0] == 1) < 0.7


def find_sparse_layers(previews: list[LayerPreview], grid: Grid) -> dict[str, float]:
    """Return the missing fraction, by name, of each layer that exceeds `MAX_MISSING_FRACTION`."""
    fractions = (np.arange(LATTICE_POINTS_PER_AXIS) + 0.5) / LATTICE_POINTS_PER_AXIS
    x, y = grid.get_coordinates(*np.meshgrid(fractions * grid.height, fractions * grid.width))
    has_value = np.zeros((len(previews), *x.shape), bool)
    for layer_mask, preview in zip(has_value, previews, strict=True):
        source = preview.layer.grid
        height, width = preview.overview.shape
        rows, cols = source.get_positions(x, y, grid.crs)
        is_inside = source.contains(rows, cols)
        overview_rows = (rows[is_inside] * height / source.height).astype(int)
        overview_cols = (cols[is_inside] * width / source.width).astype(int)
        layer_mask[is_inside] = np.isfinite(preview.overview[overview_rows, overview_cols])
    is_in_most_layers = has_value.mean(axis=0) > 0.5
    if not is_in_most_layers.any():
        return {}
    missing_fractions = 1 - has_value[:, is_in_most_layers].mean(axis=1)
    return {
        preview.layer.name: float(fraction)
        for preview, fraction in zip(previews, missing_fractions, strict=True)
        if fraction > MAX_MISSING_FRACTION
    }

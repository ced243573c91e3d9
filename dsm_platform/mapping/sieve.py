"""Finds the small patches inside the area of applicability that outside cells surround.

A training cell has a dissimilarity index of 0, so it is always inside, and such a patch is often
centred on a sample. The sieve reads the band alone: a rule that read the sample locations would
mark them by the cells that it changed.
"""

from collections.abc import Callable

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.grid import get_relative_window, iter_tiles

MIN_PATCH_CELLS = 100
MIN_OUTSIDE_PERIMETER_SHARE = 0.25
"""One side of a single cell. A small field that unmapped cells enclose falls below it."""
SIEVE_TILE_PX = 2048


def find_small_patches(aoa: FloatArray) -> BoolArray:
    """Return the cells of 4-connected inside patches that are small and bordered by outside cells.

    `aoa` is (rows, columns): 1 inside, 0 outside and NaN where unmapped.
    """
    inside, outside = aoa == 1, aoa == 0
    if not outside.any():
        return np.zeros(aoa.shape, bool)
    labels, _ = ndimage.label(inside)
    is_small = np.bincount(labels.ravel()) < MIN_PATCH_CELLS
    rows, columns = np.nonzero(inside & is_small[labels])
    patch_labels = labels[rows, columns]
    padded = np.pad(aoa, 1, constant_values=np.nan)
    offsets = ((0, 1), (2, 1), (1, 0), (1, 2))
    neighbours = np.array([padded[rows + row, columns + column] for row, column in offsets])
    perimeter = np.bincount(patch_labels, (neighbours != 1).sum(axis=0))
    outside_perimeter = np.bincount(patch_labels, (neighbours == 0).sum(axis=0))
    is_surrounded = outside_perimeter >= MIN_OUTSIDE_PERIMETER_SHARE * perimeter
    selected = np.zeros(aoa.shape, bool)
    selected[rows, columns] = is_surrounded[patch_labels]
    return selected


def find_small_patches_by_tile(
    read_window: Callable[[Window], FloatArray], extent: Window, tile_px: int = SIEVE_TILE_PX
) -> dict[Window, tuple[IntArray, ...]]:
    """Return the row and column indices of `find_small_patches` within each tile that has any.

    `read_window` reads a window of `extent`. A patch that spans the halo is not small, so the
    result does not depend on `tile_px`.
    """
    halo_px = MIN_PATCH_CELLS
    indices = {}
    for tile in iter_tiles(extent, tile_px):
        padded = Window(
            tile.col_off - halo_px,
            tile.row_off - halo_px,
            tile.width + 2 * halo_px,
            tile.height + 2 * halo_px,
        ).intersection(extent)
        selected = find_small_patches(read_window(padded))[
            get_relative_window(tile, padded).toslices()
        ]
        if selected.any():
            indices[tile] = np.nonzero(selected)
    return indices

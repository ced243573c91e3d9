import numpy as np
import pytest
from rasterio.windows import Window
from scipy import ndimage

from dsm_platform.mapping.sieve import find_small_patches, find_small_patches_by_tile


def test_patches_below_100_cells_are_selected():
    aoa = np.zeros((30, 40))
    aoa[0, 0] = aoa[5:14, 5:16] = 1
    expected = aoa == 1
    aoa[14:24, 16:26] = 1  # touches the patch of 99 cells at a corner only
    np.testing.assert_array_equal(find_small_patches(aoa), expected)


def test_a_small_field_among_unmapped_cells_is_kept_but_a_single_coastal_cell_is_not():
    aoa = np.full((10, 10), np.nan)
    aoa[1:5, 1:5] = aoa[8, 8] = 1
    aoa[1, 1] = aoa[8, 7] = 0
    assert np.argwhere(find_small_patches(aoa)).tolist() == [[8, 8]]


@pytest.mark.parametrize("tile_px", [37, 128])
def test_tiled_sieve_equals_untiled(tile_px):
    rng = np.random.default_rng(0)
    aoa = (ndimage.gaussian_filter(rng.standard_normal((330, 310)), 1.5) > 0.03).astype(float)
    aoa[rng.random(aoa.shape) < 0.05] = np.nan
    aoa[49:52] = 0
    aoa[50, 127:227] = 1  # 100 cells in a line, of which one is in the first tile of 128
    patches = find_small_patches_by_tile(
        lambda window: aoa[window.toslices()], Window(0, 0, 310, 330), tile_px
    )
    selected = np.zeros(aoa.shape, bool)
    for window, indices in patches.items():
        selected[window.toslices()][indices] = True
    assert selected.any()
    np.testing.assert_array_equal(selected, find_small_patches(aoa))

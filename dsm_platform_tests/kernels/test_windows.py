import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dsm_platform.kernels.windows import compute_patch_positions, compute_window_positions


def test_positions_are_min_max_scaled_and_default_to_half_if_constant_or_missing():
    planes = np.tile(np.float32([7, 7, 7, 9, 15, 7, np.nan, 8, 9]), (1, 3, 1))
    expected = [0.5, 0, 0.25, 1, 0, 0.5, 0]
    np.testing.assert_array_equal(compute_window_positions(planes, 3)[0, 0], expected)
    patches = sliding_window_view(planes, (3, 3), (1, 2))[:, 0]
    np.testing.assert_array_equal(compute_patch_positions(patches)[0], expected)

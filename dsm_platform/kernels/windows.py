"""Window statistics that are bit-identical for a sample's patch and for a cell of a tile.

Patches are (layers, n, side, side), planes are (layers, height, width), and NaN is missing.
"""

import numpy as np
from numba import njit
from scipy.ndimage import maximum_filter, minimum_filter

from dsm_platform.arrays import FloatArray


def compute_patch_positions(patches: FloatArray) -> FloatArray:
    """Return each patch's centre value scaled from its minimum, 0, to its maximum, 1.

    The result is (layers, n).
    """
    centre = patches.shape[-1] // 2
    minimum = np.fmin.reduce(patches, axis=(2, 3))
    maximum = np.fmax.reduce(patches, axis=(2, 3))
    return _scale_to_range(patches[..., centre, centre], minimum, maximum)


def compute_window_positions(planes: FloatArray, window_px: int) -> FloatArray:
    """Return `compute_patch_positions` for each complete window of each plane."""
    radius = window_px // 2
    _, height, width = planes.shape
    interior = np.s_[:, radius : height - radius, radius : width - radius]
    is_missing = np.isnan(planes)
    minimum = minimum_filter(np.where(is_missing, np.inf, planes), window_px, axes=(1, 2))
    maximum = maximum_filter(np.where(is_missing, -np.inf, planes), window_px, axes=(1, 2))
    return _scale_to_range(planes[interior], minimum[interior], maximum[interior])


def _scale_to_range(values: FloatArray, minimum: FloatArray, maximum: FloatArray) -> FloatArray:
    """Return min-max scaled values, with 0.5 for a missing value or a constant window."""
    is_defined = (maximum > minimum) & ~np.isnan(values)
    scaled = np.full(values.shape, 0.5, np.float32)
    return np.divide(values - minimum, maximum - minimum, out=scaled, where=is_defined)


@njit(cache=True, nogil=True, error_model="numpy")
def compute_patch_means(patches: FloatArray, window_px: int) -> FloatArray:
    """Return the (layers, n) window means at the patches' centres.

    The summation order is that of `compute_window_means`.
    """
    means = np.empty(patches.shape[:2], np.float32)
    margin = (patches.shape[-1] - window_px) // 2
    column_sums = np.empty(window_px)
    for layer, sample in np.ndindex(means.shape):
        column_sums[:] = 0
        valid_count = 0
        for row in range(margin, margin + window_px):
            for col in range(window_px):
                value = patches[layer, sample, row, np.uint64(margin + col)]
                column_sums[col] += 0.0 if np.isnan(value) else value
                valid_count += not np.isnan(value)
        total = 0.0
        for column_sum in column_sums:
            total += column_sum
        means[layer, sample] = total / valid_count
    return means


@njit(cache=True, nogil=True, error_model="numpy")
def compute_window_means(planes: FloatArray, window_px: int) -> FloatArray:
    """Return the mean of the non-missing values in each complete window of each plane.

    Each window is summed separately, by column and then across, because running sums would make
    a mean depend on the tile's origin. Running sums are used only for the integer counts.
    """
    plane_count, height, width = planes.shape
    output_height = height - window_px + 1
    output_width = width - window_px + 1
    means = np.empty((plane_count, output_height, output_width), np.float32)
    zero_filled = np.empty((height, width), np.float32)
    counts_above = np.zeros((height + 1, width), np.int32)
    counts_left = np.zeros(width + 1, np.int64)
    column_sums = np.empty(width)
    window_sums = np.empty(output_width)
    for plane in range(plane_count):
        for row in range(height):
            for col in range(width):
                value = planes[plane, row, col]
                zero_filled[row, col] = 0.0 if np.isnan(value) else value
                counts_above[row + 1, col] = counts_above[row, col] + (not np.isnan(value))
        for row in range(output_height):
            column_sums[:] = 0
            window_sums[:] = 0
            for shift in range(window_px):
                _add_in_place(column_sums, zero_filled[row + shift])
            for shift in range(window_px):
                _add_in_place(window_sums, column_sums[shift:])
            for col in range(width):
                counts_left[col + 1] = (
                    counts_left[col] + counts_above[row + window_px, col] - counts_above[row, col]
                )
            for col in range(output_width):
                valid_count = counts_left[col + window_px] - counts_left[col]
                means[plane, row, col] = window_sums[col] / valid_count
    return means


@njit(cache=True, inline="always")
def _add_in_place(totals: FloatArray, values: FloatArray) -> None:
    for i in range(len(totals)):
        totals[i] += values[i]

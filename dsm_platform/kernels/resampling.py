"""Numba kernels that resample a block of source pixels at fractional positions.

Positions are (row, column) in source pixels. A cell's footprint is the quadrilateral of its four
corners. Each cell's value depends only on its centre and footprint, never on the chunk.
GDAL's warper differs in both: it scales its bilinear kernel per chunk, and averages over an
axis-aligned rectangle, which misses the footprint under rotation or shear.
"""

from math import floor, hypot, isnan

import numpy as np
from numba import njit

from dsm_platform.arrays import FloatArray

# Rounding errors below this neither break a tie nor count as an overlap.
EPSILON_PX = 1e-6


@njit(cache=True, nogil=True)
def sample_centres(block: FloatArray, centres: FloatArray, categorical: bool) -> FloatArray:
    """Return nearest (if `categorical`) or bilinear values at the (2, height, width) `centres`."""
    values = np.empty(centres.shape[1:], np.float32)
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] = _sample_point(block, centres[0, i, j], centres[1, i, j], categorical)
    return values


@njit(cache=True, nogil=True)
def measure_radius(centres: FloatArray, corners: FloatArray, period: float) -> tuple[float, float]:
    """Return the largest row and column distance from a cell's centre to its footprint's corner."""
    row_radius = col_radius = 0.0
    footprint = np.empty((2, 4))
    for i in range(centres.shape[1]):
        for j in range(centres.shape[2]):
            if _load_footprint(centres, corners, i, j, period, footprint):
                for k in range(4):
                    row_radius = max(row_radius, abs(footprint[0, k]))
                    col_radius = max(col_radius, abs(footprint[1, k]))
    return row_radius, col_radius


@njit(cache=True, nogil=True, error_model="numpy")
def aggregate_footprints(
    block: FloatArray,
    centres: FloatArray,
    corners: FloatArray,
    period: float,
    min_ratio: float,
    categorical: bool,
) -> FloatArray:
    """Return the area-weighted mode (if `categorical`) or mean of the pixels in each footprint.

    `period` is the number of source columns in 360 degrees, or inf. A cell that is at most
    `min_ratio` pixels across on both source axes is sampled at its centre.
    """
    values = np.empty(centres.shape[1:], np.float32)
    footprint = np.empty((2, 4))
    # Uninitialised, so that only the part that a footprint uses is ever paged in.
    areas = np.empty(block.shape[0] * (block.shape[1] + 1))
    classes = np.empty((block.size if categorical else 0, 2))
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            row, col = centres[0, i, j], centres[1, i, j]
            row_extent = col_extent = area = 0.0
            if _load_footprint(centres, corners, i, j, period, footprint):
                row_extent, col_extent, area = _measure_footprint(footprint)
            if area <= (min_ratio + EPSILON_PX) * min(row_extent, col_extent):
                values[i, j] = _sample_point(block, row, col, categorical)
                continue
            centre_value = _sample_point(block, row, col, True)
            row_scale = col_scale = 1.0
            if not categorical and not isnan(centre_value):
                # The mean over one pixel's length is linear interpolation along that axis.
                row_scale, col_scale = max(1.0, 1 / row_extent), max(1.0, 1 / col_extent)
            for k in range(4):
                footprint[0, k] = row + footprint[0, k] * row_scale
                footprint[1, k] = col + footprint[1, k] * col_scale
            top, height = _get_span(footprint, 0, block.shape[0])
            left, width = _get_span(footprint, 1, block.shape[1])
            if height <= 0 or width <= 0:
                values[i, j] = np.nan
                continue
            _accumulate_areas(footprint, top, left, height, width, areas)
            if categorical:
                values[i, j] = _compute_mode(
                    block, top, left, height, width, areas, classes, centre_value
                )
            else:
                values[i, j] = _compute_mean(block, top, left, height, width, areas)
    return values


@njit(cache=True, inline="always")
def _sample_point(block: FloatArray, row: float, col: float, categorical: bool) -> float:
    """Return NaN if the pixel at the point is missing. Other missing pixels get no weight."""
    height, width = block.shape
    if not (0 <= row + EPSILON_PX < height and 0 <= col + EPSILON_PX < width):
        return np.nan
    nearest = block[int(row + EPSILON_PX), int(col + EPSILON_PX)]
    if categorical or isnan(nearest):
        return nearest
    top, left = floor(row - 0.5), floor(col - 0.5)
    total = total_weight = 0.0
    for i in range(max(top, 0), min(top + 2, height)):
        for j in range(max(left, 0), min(left + 2, width)):
            if not isnan(block[i, j]):
                weight = (1 - abs(row - 0.5 - i)) * (1 - abs(col - 0.5 - j))
                total += weight * block[i, j]
                total_weight += weight
    return total / total_weight


@njit(cache=True, inline="always")
def _load_footprint(
    centres: FloatArray, corners: FloatArray, i: int, j: int, period: float, footprint: FloatArray
) -> bool:
    """Write the (2, 4) corner offsets from the centre of cell (i, j), in ring order.

    Return False if the cell spans a discontinuity of the source's projection.
    """
    skew = size = 0.0
    for axis in range(2):
        total = 0.0
        for k in range(4):
            offset = corners[axis, i + k // 2, j + (k + 1) // 2 % 2] - centres[axis, i, j]
            if axis == 1 and abs(offset) > period / 2:
                offset -= period * np.rint(offset / period)
            footprint[axis, k] = offset
            total += offset
            size += abs(offset)
        skew += abs(total)
    return skew < size / 2


@njit(cache=True, inline="always")
def _measure_footprint(footprint: FloatArray) -> tuple[float, float, float]:
    """Return the footprint's extent in rows, its extent in columns, and its area in pixels."""
    row_a, row_b = footprint[0, 2] - footprint[0, 0], footprint[0, 3] - footprint[0, 1]
    col_a, col_b = footprint[1, 2] - footprint[1, 0], footprint[1, 3] - footprint[1, 1]
    area = abs(row_a * col_b - row_b * col_a) / 2
    return hypot(row_a, row_b) / 2**0.5, hypot(col_a, col_b) / 2**0.5, area


@njit(cache=True, inline="always")
def _get_span(footprint: FloatArray, axis: int, size: int) -> tuple[int, int]:
    """Return the first index and the count of the block's pixels that the footprint spans."""
    a, b, c, d = footprint[axis, 0], footprint[axis, 1], footprint[axis, 2], footprint[axis, 3]
    start = max(0, floor(min(a, b, c, d) + EPSILON_PX))
    return start, min(size, floor(max(a, b, c, d) - EPSILON_PX) + 1) - start


@njit(cache=True, inline="always")
def _accumulate_areas(
    footprint: FloatArray, top: int, left: int, height: int, width: int, areas: FloatArray
) -> None:
    """Write (height, width + 1) differences whose running sum along a row is the signed overlap.

    Each edge adds the area to its right, so the areas outside the closed ring cancel.
    """
    for index in range(height * (width + 1)):
        areas[index] = 0
    for k in range(4):
        y0, x0 = footprint[0, k] - top, footprint[1, k] - left
        y1, x1 = footprint[0, (k + 1) % 4] - top, footprint[1, (k + 1) % 4] - left
        if abs(y1 - y0) < EPSILON_PX**1.5:
            continue
        slope = (x1 - x0) / (y1 - y0)
        y_min, y_max = min(y0, y1), max(y0, y1)
        for i in range(max(0, floor(y_min)), min(height, floor(y_max) + 1)):
            y_start, y_end = max(y_min, i), min(y_max, i + 1)
            x_start, x_end = x0 + slope * (y_start - y0), x0 + slope * (y_end - y0)
            x_min, x_max = min(x_start, x_end), max(x_start, x_end)
            rise = y_end - y_start if y1 > y0 else y_start - y_end
            # Column -1 stands for everything to the left of the span.
            for j in range(max(-1, floor(x_min)), min(width, max(-1, floor(x_max)) + 1)):
                start = x_min if j < 0 else max(x_min, j)
                end = min(x_max, j + 1)
                part = (
                    rise if end - start == x_max - x_min else rise * (end - start) / (x_max - x_min)
                )
                right_part = part if j < 0 else part * ((start + end) / 2 - j)
                areas[i * (width + 1) + max(j, 0)] += part - right_part
                areas[i * (width + 1) + j + 1] += right_part


@njit(cache=True, inline="always")
def _compute_mean(
    block: FloatArray, top: int, left: int, height: int, width: int, areas: FloatArray
) -> float:
    """Return the area-weighted mean of the pixels that are not NaN, or NaN without any."""
    total = total_area = 0.0
    for i in range(height):
        area = 0.0
        for j in range(width):
            area += areas[i * (width + 1) + j]
            value = block[top + i, left + j]
            if abs(area) > EPSILON_PX and not isnan(value):
                total += area * value
                total_area += area
    return total / total_area if total_area else np.nan


@njit(cache=True, inline="always")
def _compute_mode(
    block: FloatArray,
    top: int,
    left: int,
    height: int,
    width: int,
    areas: FloatArray,
    classes: FloatArray,
    centre_value: float,
) -> float:
    """Return the value with the largest area. A tie goes to `centre_value`, else to the first."""
    class_count = 0
    for i in range(height):
        area = 0.0
        for j in range(width):
            area += areas[i * (width + 1) + j]
            value = block[top + i, left + j]
            if abs(area) > EPSILON_PX and not isnan(value):
                index = 0
                while index < class_count and classes[index, 0] != value:
                    index += 1
                if index == class_count:
                    classes[index, 0] = value
                    classes[index, 1] = 0.0
                    class_count += 1
                classes[index, 1] += abs(area)
    mode = np.nan
    largest_area = 0.0
    for index in range(class_count):
        area = classes[index, 1] * (1 + 2 * EPSILON_PX * (classes[index, 0] == centre_value))
        if area > largest_area * (1 + EPSILON_PX):
            mode = classes[index, 0]
            largest_area = area
    return mode

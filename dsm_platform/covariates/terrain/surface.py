"""The terrain layers that depend only on a cell's neighbourhood, with SAGA's conventions.

`dx` and `dy` give, for each row, the metres east to the next column and north to the row above.
A missing neighbour is mirrored through the cell, so a plane stays a plane up to every edge.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit
from scipy import ndimage

from dsm_platform.arrays import FloatArray

WINDOW_PX = 11
SUN_AZIMUTH = np.radians(315)
SUN_ELEVATION = np.radians(45)
VERTICAL_EXAGGERATION = 2


def compute_surface_layers(
    z: FloatArray, dx: FloatArray, dy: FloatArray, position_windows: Sequence[int]
) -> dict[str, FloatArray]:
    """Return the local layers by name, each with the shape of `z`. Angles are in radians."""
    p, q, r, s, t, ruggedness = compute_derivatives(z, dx, dy)
    g = p * p + q * q  # the squared gradient
    nonzero_g = np.where(g > 0, g, np.inf)  # as a divisor, this gives 0 on flat cells
    eastness, northness = -p / np.sqrt(nonzero_g), -q / np.sqrt(nonzero_g)
    sun_gradient = -VERTICAL_EXAGGERATION * (p * np.sin(SUN_AZIMUTH) + q * np.cos(SUN_AZIMUTH))
    normal_length = np.sqrt(1 + VERTICAL_EXAGGERATION**2 * g)
    cos_incidence = (np.sin(SUN_ELEVATION) + np.cos(SUN_ELEVATION) * sun_gradient) / normal_length
    is_missing = np.isnan(z)
    maximum = ndimage.maximum_filter(np.nan_to_num(z, nan=-np.inf), WINDOW_PX, mode="nearest")
    minimum = ndimage.minimum_filter(np.nan_to_num(z, nan=np.inf), WINDOW_PX, mode="nearest")
    layers = {
        "slope": np.arctan(np.sqrt(g)),
        "aspect": np.where(g > 0, np.arctan2(-p, -q) % (2 * np.pi), 0),
        "eastness": eastness,
        "northness": northness,
        "hillshade": np.arccos(np.clip(cos_incidence, -1, 1)),
        "profile_curvature": (
            -(r * p * p + 2 * s * p * q + t * q * q) / (nonzero_g * (1 + g) ** 1.5)
        ),
        "plan_curvature": -(t * p * p - 2 * s * p * q + r * q * q) / nonzero_g**1.5,
        "convergence": _compute_convergence(
            np.where(is_missing, np.nan, eastness), northness, dx, dy
        ),
        "ruggedness": ruggedness,
        "undulation": np.where(is_missing, 0, maximum) - np.where(is_missing, 0, minimum),
        "tpi": compute_tpi(z, WINDOW_PX),
    }
    layers |= {f"tpi_{window_px}": compute_tpi(z, window_px) for window_px in position_windows}
    return {name: np.where(is_missing, np.nan, layer) for name, layer in layers.items()}


def compute_tpi(z: FloatArray, window_px: int) -> FloatArray:
    """Return the topographic position index: the elevation minus the mean in its window."""
    means = ndimage.uniform_filter(np.nan_to_num(z).astype(np.float64), window_px, mode="constant")
    is_partial = ndimage.maximum_filter(np.isnan(z), window_px, mode="constant", cval=True)
    _recompute_partial_means(z, means, is_partial, window_px // 2)
    return z - means


@njit(cache=True, inline="always")
def _get_elevation(z: FloatArray, row: int, col: int) -> float:
    return z[row, col] if 0 <= row < z.shape[0] and 0 <= col < z.shape[1] else np.nan


@njit(cache=True, nogil=True)
def _recompute_partial_means(
    z: FloatArray, means: FloatArray, is_partial: FloatArray, radius: int
) -> None:
    """Overwrite `means` where the window has missing cells.

    A cell counts only if the opposite cell is present, because a slope would bias the mean.
    """
    for row, col in zip(*np.nonzero(is_partial & ~np.isnan(z))):  # noqa: B905 (Numba has no strict)
        total = 0.0
        count = 0
        for row_step in range(-radius, radius + 1):
            for col_step in range(-radius, radius + 1):
                value = _get_elevation(z, row + row_step, col + col_step)
                if not np.isnan(value + _get_elevation(z, row - row_step, col - col_step)):
                    total += value
                    count += 1
        means[row, col] = total / count


@njit(cache=True, inline="always")
def _get_rise(
    z: FloatArray, row: int, col: int, row_step: int, col_step: int, default: float
) -> float:
    """Return the rise to a neighbour, else the drop to the opposite neighbour, else `default`."""
    rise = np.float64(_get_elevation(z, row + row_step, col + col_step)) - z[row, col]
    if np.isnan(rise):
        rise = np.float64(z[row, col]) - _get_elevation(z, row - row_step, col - col_step)
    return default if np.isnan(rise) else rise


@njit(cache=True, nogil=True)
def compute_derivatives(z: FloatArray, dx: FloatArray, dy: FloatArray) -> FloatArray:
    """Return (6, rows, columns): z_x, z_y, z_xx, z_xy, z_yy and Riley's ruggedness index.

    The derivatives follow Zevenbergen and Thorne (1987).
    """
    result = np.empty((6, *z.shape))
    for row in range(z.shape[0]):
        x, y = dx[row], dy[row]
        for col in range(z.shape[1]):
            e, w = _get_rise(z, row, col, 0, 1, 0.0), _get_rise(z, row, col, 0, -1, 0.0)
            n, s = _get_rise(z, row, col, -1, 0, 0.0), _get_rise(z, row, col, 1, 0, 0.0)
            ne, nw = _get_rise(z, row, col, -1, 1, n + e), _get_rise(z, row, col, -1, -1, n + w)
            se, sw = _get_rise(z, row, col, 1, 1, s + e), _get_rise(z, row, col, 1, -1, s + w)
            result[0, row, col] = (e - w) / (2 * x)
            result[1, row, col] = (n - s) / (2 * y)
            result[2, row, col] = (e + w) / (x * x)
            result[3, row, col] = (ne - nw - se + sw) / (4 * x * y)
            result[4, row, col] = (n + s) / (y * y)
            sum_of_squares = e**2 + w**2 + n**2 + s**2 + ne**2 + nw**2 + se**2 + sw**2
            result[5, row, col] = np.sqrt(sum_of_squares)
    return result


@njit(cache=True, nogil=True)
def _compute_convergence(
    eastness: FloatArray, northness: FloatArray, dx: FloatArray, dy: FloatArray
) -> FloatArray:
    """Return the convergence index: −100 if all neighbours slope towards a cell, 100 if away."""
    result = np.zeros(eastness.shape)
    for row in range(1, eastness.shape[0] - 1):
        for row_step, col_step in ((0, 1), (1, -1), (1, 0), (1, 1)):
            x, y = col_step * dx[row], -row_step * dy[row]
            x, y = x / np.hypot(x, y), y / np.hypot(x, y)
            for col in range(1, eastness.shape[1] - 1):
                i, j = row + row_step, col + col_step
                forward = eastness[i, j] * x + northness[i, j] * y
                i, j = row - row_step, col - col_step
                backward = eastness[i, j] * x + northness[i, j] * y
                if not np.isnan(forward + backward):  # opposite neighbours count only as a pair
                    forward_angle = np.arcsin(min(max(forward, -1), 1))
                    backward_angle = np.arcsin(min(max(backward, -1), 1))
                    result[row, col] += 100 * (forward_angle - backward_angle) / (4 * np.pi)
    return result

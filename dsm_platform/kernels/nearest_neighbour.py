"""The exact distance from each cell to its nearest sample, in covariate space.

Covariates are correlated, so their first few principal axes account for most of a distance. The
samples are packed into bounding boxes of 64. The nearest samples of adjacent cells give an upper
bound, which prunes most boxes outright, and most of the others after a few axes.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.kernels.simd import (
    AXES_PER_STEP,
    LANE_COUNT,
    add_squared_distances,
    allocate_aligned,
    compare_less_equal,
)

MAX_BOX_AXES = 16
ADJACENT_CELL_LAGS = (1, 8)
"""The index offsets to the cell on the left and the cell above, in `order_cells_by_locality`."""
MAX_DEVICE_PAIRS = 1 << 28


class NearestNeighbourIndex:
    """An index for exact nearest-neighbour distances to (n, channels) `samples`."""

    def __init__(self, samples: FloatArray, device: str = "cpu") -> None:
        self.device = device
        distinct = np.unique(samples, axis=0).astype(np.float32)
        self.centre = distinct.mean(axis=0)
        centred = (distinct - self.centre).astype(np.float64)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
        self.axes = np.pad(axes, ((0, 0), (0, -len(axes) % AXES_PER_STEP))).astype(np.float32)
        projected = self._project_points(distinct)
        boxes = np.array(list(_split_into_boxes(projected, np.arange(len(projected)))))
        self.samples = distinct[boxes.ravel()]
        box_points = projected[boxes]
        self.points = _pack_lanes(box_points)
        self.lower_bounds = _pack_bounds(box_points[..., :MAX_BOX_AXES].min(axis=1))
        self.upper_bounds = _pack_bounds(box_points[..., :MAX_BOX_AXES].max(axis=1))

    def compute_distances(self, cells: FloatArray) -> FloatArray:
        """Return the (m,) distances from (m, channels) `cells` to their nearest samples.

        The search is fastest if consecutive cells are similar.
        """
        cells = np.ascontiguousarray(cells, np.float32)
        if self.device != "cpu":
            return self._search_on_device(cells)
        projected = self._project_points(cells)
        return _search_boxes(
            cells, projected, self.samples, self.points, self.lower_bounds, self.upper_bounds
        )

    def _project_points(self, points: FloatArray) -> FloatArray:
        return (points - self.centre) @ self.axes

    def _search_on_device(self, cells: FloatArray) -> FloatArray:
        """Compare every pair in float32, and return the smallest distances in float64."""
        import torch

        queries, centre, samples = (
            torch.from_numpy(array).to(self.device) for array in (cells, self.centre, self.samples)
        )
        centred = samples - centre
        half_norms = centred.square().sum(dim=1) / 2
        distances = []
        for batch in queries.split(MAX_DEVICE_PAIRS // len(samples) + 1):
            # Half the squared distance, minus a term that is constant in each row.
            scores = torch.addmm(half_norms, batch - centre, centred.T, alpha=-1)
            distances.append((batch.double() - samples[scores.argmin(dim=1)]).norm(dim=1))
        return torch.cat(distances).cpu().numpy()


def _split_into_boxes(projected: FloatArray, rows: IntArray) -> Iterator[IntArray]:
    """Yield groups of LANE_COUNT `rows`, by bisecting along the axis of greatest variance.

    The last group repeats its rows until it is full.
    """
    if len(rows) <= LANE_COUNT:
        yield np.resize(rows, LANE_COUNT)
        return
    leading = projected[rows, :MAX_BOX_AXES]
    rows = rows[np.argsort(leading[:, leading.var(axis=0).argmax()], kind="stable")]
    for half in np.split(rows, [(len(rows) // LANE_COUNT + 1) // 2 * LANE_COUNT]):
        yield from _split_into_boxes(projected, half)


def _pack_lanes(points: FloatArray) -> FloatArray:
    """Return (..., axes) `points` as an aligned (groups × axes, LANE_COUNT) array."""
    lanes = allocate_aligned((points.size // LANE_COUNT, LANE_COUNT), np.float32)
    groups = points.reshape(-1, LANE_COUNT, points.shape[-1])
    lanes[:] = groups.transpose(0, 2, 1).reshape(-1, LANE_COUNT)
    return lanes


def _pack_bounds(bounds: FloatArray) -> FloatArray:
    """Pack (boxes, axes) `bounds` into lanes, padding the last group with very distant boxes."""
    padding = ((0, -len(bounds) % LANE_COUNT), (0, 0))
    return _pack_lanes(np.pad(bounds, padding, constant_values=1e18))


@njit(cache=True, nogil=True, fastmath=True)
def _search_boxes(
    cells: FloatArray,
    projected: FloatArray,
    samples: FloatArray,
    points: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> FloatArray:
    """Return each cell's distance to its nearest sample, by branch and bound over the boxes."""
    axis_count = projected.shape[1]
    box_axis_count = min(axis_count, MAX_BOX_AXES)
    distances = np.empty(len(cells))
    nearest_by_cell = np.zeros(len(cells), np.int64)
    nearest = np.int64(0)
    box_squares = np.empty((1, LANE_COUNT), np.float32)
    point_squares = np.empty((1, LANE_COUNT), np.float32)
    for cell in range(len(cells)):
        query = projected[cell]
        best_square = np.float32(np.inf)
        for lag in ADJACENT_CELL_LAGS:
            hint = nearest_by_cell[max(0, cell - lag)]
            square = np.float32(_compute_squared_distance(cells[cell], samples[hint]))
            if square < best_square:
                best_square = square
                nearest = hint
        for group in range(len(lower) // box_axis_count):
            box_squares[:] = 0
            for axis in range(0, box_axis_count, AXES_PER_STEP):
                row = group * box_axis_count + axis
                add_squared_distances(box_squares, lower, upper, row, query, axis)
            box_mask = compare_less_equal(box_squares, 0, best_square)
            while box_mask:
                box = group * LANE_COUNT + trailing_zeros(box_mask)
                box_mask &= box_mask - 1
                if box * LANE_COUNT >= len(samples):
                    break
                point_squares[:] = 0
                point_mask = 0
                for axis in range(0, axis_count, AXES_PER_STEP):
                    row = box * axis_count + axis
                    add_squared_distances(point_squares, points, None, row, query, axis)
                    point_mask = compare_less_equal(point_squares, 0, best_square)
                    if point_mask == 0:
                        break
                while point_mask:
                    lane = trailing_zeros(point_mask)
                    best_square = point_squares[0, lane]
                    nearest = box * LANE_COUNT + lane
                    point_mask &= point_mask - 1
                    point_mask &= compare_less_equal(point_squares, 0, best_square)
                    box_mask &= compare_less_equal(box_squares, 0, best_square)
        distances[cell] = np.sqrt(_compute_squared_distance(cells[cell], samples[nearest]))
        nearest_by_cell[cell] = nearest
    return distances


@njit(cache=True, inline="always", fastmath=True)
def _compute_squared_distance(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for channel in range(len(first)):
        total += (np.float64(first[channel]) - second[channel]) ** 2
    return total

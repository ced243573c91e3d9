"""Reads dated rasters at samples and map cells, with one smoothing window in memory at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

import numpy as np
from rasterio.windows import Window

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.alignment import MIN_AGGREGATION_RATIO
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import StoredValues
from dsm_platform.series.archive import Archive, Scene
from dsm_platform.series.planes import Plane
from dsm_platform.series.smoothing import compute_daily_mean

MAX_POINTS_PER_AXIS = 6
MIN_TOTAL_WEIGHT = 0.01
# Every Landsat scene has a different extent, so the cache of footprints must be bounded.
MAX_CACHED_FOOTPRINTS = 8


@dataclass(frozen=True)
class Footprint:
    """The source pixels under a set of cells, and their resampling weights.

    A cell's value does not depend on which other cells are in the set.
    """

    window: Window
    pixels: IntArray
    """(points, cells) row-major indices into `window`."""
    weights: FloatArray
    """(points, cells), zero outside the source."""

    @classmethod
    def from_cells(cls, grid: Grid, source: Grid, rows: IntArray, cols: IntArray) -> Self | None:
        """Return the footprint in `source` of cells of `grid`, or None if all lie outside it.

        The weights are bilinear or, where `source` is finer, those of each cell's mean.
        """

        def project_to_source(row_offset: Any, col_offset: Any) -> FloatArray:
            x, y = grid.get_coordinates(rows + row_offset, cols + col_offset)
            return np.nan_to_num(source.get_positions(x, y, grid.crs), nan=-9)

        weights: FloatArray
        if source.has_same_cells(grid):
            indices = np.array([[rows], [cols]], float)
            weights = np.ones((1, len(rows)))
        elif (ratio := _measure_size_ratio(grid, source)) > MAX_POINTS_PER_AXIS - 0.5:
            lattice = np.indices((MAX_POINTS_PER_AXIS,) * 2).reshape(2, -1, 1) + 0.5
            indices = np.floor(project_to_source(*lattice / MAX_POINTS_PER_AXIS))
            weights = np.full(indices.shape[1:], MAX_POINTS_PER_AXIS**-2.0)
        elif ratio > MIN_AGGREGATION_RATIO:
            centres = project_to_source(0.5, 0.5)
            edge_midpoints = np.array([project_to_source(1, 0.5), project_to_source(0.5, 1)])
            edges = 2 * (edge_midpoints - centres)
            indices, weights = _compute_overlaps(centres, _measure_sides_px(edges, source))
        else:
            positions = project_to_source(0.5, 0.5)[:, None] - 0.5
            indices = np.floor(positions) + np.indices((2, 2)).reshape(2, -1, 1)
            weights = np.prod(1 - np.abs(indices - positions), axis=0)
        if source.wraps_longitude:
            indices[1] %= round(360 / abs(source.affine.a))
        is_inside = source.contains(*indices)
        if not is_inside.any():
            return None
        inside_indices = indices[:, is_inside]
        top, left = inside_indices.min(axis=1).astype(int)
        bottom, right = inside_indices.max(axis=1).astype(int)
        window = Window(int(left), int(top), int(right - left + 1), int(bottom - top + 1))
        pixels = np.where(is_inside, (indices[0] - top) * window.width + indices[1] - left, 0)
        return cls(window, pixels.astype(np.int64), weights * is_inside)

    def compute_mean(self, values: FloatArray) -> FloatArray:
        """Return the (cells,) weighted mean of (points, cells) `values`, ignoring NaN."""
        weights = self.weights * np.isfinite(values)
        total_weight = weights.sum(axis=0)
        weighted_sum = (weights * np.nan_to_num(values)).sum(axis=0)
        mean = weighted_sum / np.maximum(total_weight, MIN_TOTAL_WEIGHT)
        return np.where(total_weight >= MIN_TOTAL_WEIGHT, mean, np.nan).astype(np.float32)


def _measure_size_ratio(grid: Grid, source: Grid) -> float:
    """Return the side of a `grid` cell over that of a `source` pixel, at the centre of `grid`."""
    centre = grid.get_coordinates(np.array([grid.height / 2]), np.array([grid.width / 2]))
    height_m, width_m = source.compute_cell_sides_m(*source.get_positions(*centre, grid.crs))
    side_m = float(np.sqrt(height_m * width_m)[0])
    return grid.cell_m / (side_m if side_m > 0 else source.cell_m)


def _measure_sides_px(edges: FloatArray, source: Grid) -> FloatArray:
    """Return the (2, cells) height and width of the box that approximates each cell in `source`.

    `edges` is (2 edges, 2, cells), in source rows and columns. The box is the cell itself where
    the axes are parallel, and otherwise has the cell's variance along each source axis.
    """
    if source.is_geographic:  # an edge may cross the meridian at which longitudes wrap
        period = 360 / abs(source.affine.a)
        edges[:, 1] -= period * np.round(edges[:, 1] / period)
    # The limits matter only at a pole or at the edge of a projection's domain.
    return np.linalg.norm(edges, axis=0).clip(0.01, 2 * MAX_POINTS_PER_AXIS)


def _compute_overlaps(centres: FloatArray, sides_px: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (2, points, cells) pixels under cells, and their (points, cells) area weights.

    `centres` and `sides_px` are (2, cells), in source rows and columns.
    """
    indices = []
    fractions = []
    for centre, side in zip(centres, sides_px, strict=True):
        start, end = centre - side / 2, centre + side / 2
        index = np.floor(start) + np.arange(np.ceil(side.max()) + 1)[:, None]
        overlap = (np.minimum(index + 1, end) - np.maximum(index, start)).clip(0).round(6)
        is_used = overlap.any(axis=1)
        indices.append(index[is_used])
        fractions.append(overlap[is_used] / side)
    pixels = np.array(np.broadcast_arrays(indices[0][:, None], indices[1]))
    cell_count = centres.shape[1]
    weights = fractions[0][:, None] * fractions[1]
    return pixels.reshape(2, -1, cell_count), weights.reshape(-1, cell_count)


def iterate_smoothed_steps(
    archive: Archive, grid: Grid, rows: IntArray, cols: IntArray, steps: Iterable[int]
) -> Iterator[tuple[int, FloatArray]]:
    """Yield each of the ascending `steps` with its (variables, cells) values.

    Each scene is read at most once.
    """
    smoother = archive.smoother
    reader = _SceneReader(grid, rows, cols)
    first_unread_day = -np.inf
    buffers: dict[str, dict[int, FloatArray]] = {variable: {} for variable in archive.variables}
    try:
        for step in steps:
            days = smoother.get_day_range(step, step)
            unread = [
                scene
                for scene in archive.select_scenes(step, step)
                if scene.day >= first_unread_day
            ]
            first_unread_day = days.stop
            reader.close_datasets(keep={scene.plane.path for scene in unread})
            for (day, variable), scenes in groupby(unread, attrgetter("day", "variable")):
                arrays = [array for array in map(reader.read_scene, scenes) if array is not None]
                if arrays:
                    buffers[variable][day] = compute_daily_mean(np.array(arrays)).astype(np.float32)
            values = np.empty((len(buffers), len(rows)), np.float32)
            for out, (variable, smooth) in zip(values, archive.variables.items(), strict=True):
                buffer = {day: row for day, row in buffers[variable].items() if day >= days.start}
                buffers[variable] = buffer
                observations = np.reshape(list(buffer.values()), (len(buffer), len(rows)))
                out[:] = smoother.resample_to_steps(
                    np.array(list(buffer)), observations, np.array([step]), smooth
                )
            yield step, values
    finally:
        reader.close_datasets(keep=set())


class _SceneReader:
    """A reader of scenes at fixed cells, which caches datasets, footprints and a quality mask."""

    def __init__(self, grid: Grid, rows: IntArray, cols: IntArray) -> None:
        self.grid = grid
        self.rows = rows
        self.cols = cols
        self.datasets: dict[Any, Any] = {}
        self.footprints: dict[Grid, Footprint | None] = {}
        self.cached_quality: tuple[object, BoolArray] | None = None

    def close_datasets(self, keep: set[Any]) -> None:
        """Close every open dataset whose path is not in `keep`."""
        for path in self.datasets.keys() - keep:
            self.datasets.pop(path).close()

    def read_scene(self, scene: Scene) -> FloatArray | None:
        """Return the (cells,) observations of `scene`, or None if it covers no cell."""
        source = scene.plane.grid
        if source not in self.footprints:
            if len(self.footprints) == MAX_CACHED_FOOTPRINTS:
                self.footprints.clear()
            self.footprints[source] = Footprint.from_cells(self.grid, source, self.rows, self.cols)
        footprint = self.footprints[source]
        if not footprint:
            return None
        conversion = scene.conversion
        accepted = None
        if scene.quality:
            # The variables of one acquisition are read consecutively and share a quality plane.
            key = (scene.quality, conversion.bits, conversion.keep)
            if not self.cached_quality or self.cached_quality[0] != key:
                flags = self._read_stored(scene.quality, footprint)
                self.cached_quality = key, conversion.find_accepted(flags, scene.quality.path.name)
            accepted = self.cached_quality[1]
        stored = self._read_stored(scene.plane, footprint)
        return footprint.compute_mean(conversion.convert_values(stored, accepted))

    def _read_stored(self, plane: Plane, footprint: Footprint) -> StoredValues:
        if plane.path not in self.datasets:
            self.datasets[plane.path] = plane.open()
        return plane.read(self.datasets[plane.path], footprint.window).take(footprint.pixels)

"""The layers on the map grid, and the single reader for both samples and map cells."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.grid import Grid, get_relative_window
from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.value_statistics import ValueStatistics


@dataclass(frozen=True)
class Layer:
    """A band on the map grid. A `percent` layer is clipped to [0, 100] on reading."""

    name: str
    band: Band
    categorical: bool
    percent: bool = False


@dataclass(frozen=True)
class Stack:
    """Layers that share one grid."""

    grid: Grid
    layers: tuple[Layer, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The layer names, in stack order."""
        return tuple(layer.name for layer in self.layers)

    @contextmanager
    def open(self) -> Iterator[StackReader]:
        """Open each file once, and yield a reader of the stack."""
        with ExitStack() as exit_stack:
            datasets: dict[int, DatasetReader] = {}
            for indices, file_stack in self.group_by_file():
                dataset = exit_stack.enter_context(file_stack.layers[0].band.open_values())
                datasets |= dict.fromkeys(indices, dataset)
            yield StackReader(self, [datasets[index] for index in range(len(self.layers))])

    def group_by_file(self) -> Iterator[tuple[list[int], Stack]]:
        """Yield, for each file, the indices of its layers and a stack of only those layers."""
        indices_by_file = defaultdict(list)
        for index, layer in enumerate(self.layers):
            indices_by_file[layer.band.path, layer.band.subdataset].append(index)
        for indices in indices_by_file.values():
            yield indices, Stack(self.grid, tuple(self.layers[index] for index in indices))


@dataclass(frozen=True)
class StackReader:
    """A stack with an open dataset for each layer."""

    stack: Stack
    datasets: list[DatasetReader]

    def read(self, window: Window, halo_px: int = 0) -> FloatArray:
        """Return (layers, height + 2 halo_px, width + 2 halo_px); NaN if missing or off-grid."""
        padded = Window(
            window.col_off - halo_px,
            window.row_off - halo_px,
            window.width + 2 * halo_px,
            window.height + 2 * halo_px,
        )
        clipped = padded.intersection(self.stack.grid.full_window)
        values = np.full((len(self.datasets), padded.height, padded.width), np.nan, np.float32)
        slices = get_relative_window(clipped, padded).toslices()
        for plane, layer, dataset in zip(values, self.stack.layers, self.datasets, strict=True):
            plane[slices] = layer.band.read(dataset, clipped)
            if layer.percent:
                np.clip(plane, 0, 100, out=plane)
        return values


@dataclass(frozen=True)
class WindowStatistics:
    """The (height, width) mask of a window's valid cells, and statistics for each layer."""

    valid_mask: BoolArray
    layer_statistics: list[ValueStatistics]
    sole_missing_counts: IntArray
    """For each layer, the number of cells in which only that layer is missing."""


def compute_window_statistics(task: tuple[Stack, Window]) -> WindowStatistics:
    """Return the statistics of a window of a stack. A cell is valid if no layer is missing."""
    stack, window = task
    with stack.open() as reader:
        values = reader.read(window)
    statistics = [
        ValueStatistics.from_array(layer.name, plane, layer.categorical)
        for layer, plane in zip(stack.layers, values, strict=True)
    ]
    is_missing = np.isnan(values)
    missing_counts = is_missing.sum(axis=0)
    sole_missing_counts = (is_missing & (missing_counts == 1)).sum(axis=(1, 2))
    return WindowStatistics(missing_counts == 0, statistics, sole_missing_counts)

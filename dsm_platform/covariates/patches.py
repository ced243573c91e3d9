"""Extracts the patch around each sampled cell from a stack."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.rasters import BLOCK_PX
from dsm_platform.covariates.stack import Stack
from dsm_platform.execution.executor import Executor

MAX_TASK_BYTES = 32 << 20
MAX_BLOCKS_PER_TASK = 64
MAX_BLOCKS_PER_READ = 8


@dataclass(frozen=True)
class PatchTask:
    """The cells, in read order, whose patches one task extracts."""

    stack: Stack
    rows: IntArray
    cols: IntArray
    window_px: int


def compute_read_order(rows: IntArray, cols: IntArray) -> IntArray:
    """Return the indices that sort cells so that each raster block is visited once."""
    return np.lexsort((cols, rows, cols // BLOCK_PX, rows // BLOCK_PX))


def plan_patch_tasks(
    stack: Stack, rows: IntArray, cols: IntArray, window_px: int, kept_px: int = 0
) -> list[PatchTask]:
    """Split cells that are in read order into tasks of bounded size.

    With `kept_px`, a task holds full patches of one file at a time, and retains `kept_px` of each.
    """
    max_file_layers = max((len(indices) for indices, _ in stack.group_by_file()), default=1)
    values_per_cell = max(
        max_file_layers * window_px**2, len(stack.layers) * (kept_px or window_px) ** 2
    )
    max_cells = max(1, MAX_TASK_BYTES // (4 * values_per_cell))
    starts = np.union1d(
        find_block_starts(rows, cols)[::MAX_BLOCKS_PER_TASK], np.arange(0, len(rows), max_cells)
    )
    return [
        PatchTask(stack, rows[start:stop], cols[start:stop], window_px)
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True)
    ]


def extract_patches(task: PatchTask) -> FloatArray:
    """Return unscaled (layers, cells, window_px, window_px) patches; NaN where missing or off-grid.

    Files are read one at a time, so that blocks shared by consecutive reads stay in GDAL's cache.
    """
    shape = (task.window_px, task.window_px)
    patches = np.empty((len(task.stack.layers), len(task.rows), *shape), np.float32)
    for layer_indices, file_stack in task.stack.group_by_file():
        run_length = max(1, MAX_BLOCKS_PER_READ // len(layer_indices))
        starts = find_block_starts(task.rows, task.cols, run_length)
        with file_stack.open() as reader:
            for start, stop in zip(starts, [*starts[1:], len(task.rows)], strict=True):
                rows, cols = task.rows[start:stop], task.cols[start:stop]
                top, left = int(rows.min()), int(cols.min())
                window = Window(left, top, int(cols.max()) + 1 - left, int(rows.max()) + 1 - top)
                views = sliding_window_view(reader.read(window, task.window_px // 2), shape, (1, 2))
                patches[layer_indices, start:stop] = views[:, rows - top, cols - left]
    return patches


def read_cell_values(
    stack: Stack, rows: IntArray, cols: IntArray, executor: Executor
) -> FloatArray:
    """Return the (layers, cells) values at `rows` and `cols`, which may be in any order."""
    order = compute_read_order(rows, cols)
    tasks = plan_patch_tasks(stack, rows[order], cols[order], 1)
    values = np.concatenate(
        list(executor.map(extract_patches, tasks, "Reading sample cells")), axis=1
    )
    return values[:, np.argsort(order), 0, 0]


def find_block_starts(rows: IntArray, cols: IntArray, run_length: int = 1) -> IntArray:
    """Return the indices at which cells in read order enter a new run of raster blocks.

    A run is at most `run_length` horizontally adjacent blocks.
    """
    block_rows, block_cols = rows // BLOCK_PX, cols // BLOCK_PX
    is_new_run = np.diff([block_rows, block_cols // run_length], prepend=-1).any(axis=0)
    return np.flatnonzero(is_new_run | (np.diff(block_cols, prepend=0) > 1))

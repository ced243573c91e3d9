"""The probe: predicts the sampled cells as map tiles do, for comparison with training."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.stack import Stack
from dsm_platform.mapping.tiles import TilePredictor, iter_dated_blocks
from dsm_platform.series.archive import Archive

TOLERANCE_SD = 1e-4
WINDOW_PX = 32
WINDOW_COUNT = 48
SERIES_WINDOW_COUNT = 4
"""Fewer than `WINDOW_COUNT`, because each window of a series reads every scene."""


@dataclass(frozen=True)
class ProbeWindow:
    """A window of the grid and the sampled cells in it."""

    window: Window
    cells: IntArray
    """The cells' indices in the patch store."""


def select_probe_windows(
    stack: Stack, rows: IntArray, cols: IntArray, count: int
) -> list[ProbeWindow]:
    """Return up to `count` windows spread over the samples, plus those of the outermost samples.

    The outermost samples are included because their patches may cross the edge of the grid.
    """
    window_ids = rows // WINDOW_PX * stack.grid.width + cols // WINDOW_PX
    unique_ids = np.unique(window_ids)
    spaced_ids = unique_ids[np.linspace(0, len(unique_ids) - 1, count).astype(int)]
    outermost_ids = window_ids[[rows.argmin(), rows.argmax(), cols.argmin(), cols.argmax()]]
    windows = []
    for window_id in np.union1d(spaced_ids, outermost_ids).tolist():
        top, left = (WINDOW_PX * index for index in divmod(window_id, stack.grid.width))
        window = Window(left, top, WINDOW_PX, WINDOW_PX).intersection(stack.grid.full_window)
        windows.append(ProbeWindow(window, np.flatnonzero(window_ids == window_id)))
    return windows


def predict_sampled_cells(
    predictor: TilePredictor,
    stack: Stack,
    windows: list[ProbeWindow],
    rows: IntArray,
    cols: IntArray,
    series: tuple[Archive, IntArray] | None = None,
) -> list[FloatArray]:
    """Return each member's (seeds, cells, outputs) at the cells of `windows`, in window order.

    With `series`, an archive and each cell's time step, each cell is predicted at its step.
    """
    window_outputs = []
    with stack.open() as reader:
        for probe_window in windows:
            window, cells = probe_window.window, probe_window.cells
            block = predictor.read_block(
                reader, window, rows[cells] - window.row_off, cols[cells] - window.col_off
            )
            if not series:
                window_outputs.append(predictor.predict(block))
                continue
            archive, steps = series
            dates, date_indices = np.unique(steps[cells], return_inverse=True)
            blocks = iter_dated_blocks(block, archive, stack.grid, window, dates.tolist())
            date_outputs = [predictor.predict(dated_block) for _, dated_block in blocks]
            window_outputs.append(
                [
                    np.stack(member_outputs, 1)[:, date_indices, np.arange(len(cells))]
                    for member_outputs in zip(*date_outputs, strict=True)
                ]
            )
    return [np.concatenate(outputs, axis=1) for outputs in zip(*window_outputs, strict=True)]

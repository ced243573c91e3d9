"""Reads a window of the stack, and predicts its cells with every model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.stack import StackReader
from dsm_platform.models.history import History
from dsm_platform.models.inputs import Block
from dsm_platform.models.interface import Compute, Model
from dsm_platform.series.archive import Archive
from dsm_platform.series.reading import iterate_smoothed_steps
from dsm_platform.tuning.configs import Config

MAX_DATES_PER_BATCH = 12


class TilePredictor:
    """The block predictors of an ensemble's members, and the halo that they require."""

    def __init__(self, members: Sequence[tuple[Config, Sequence[Model]]], compute: Compute) -> None:
        self.halo_px = max(model.halo_px for _, models in members for model in models)
        self.predictors = [
            config.family.block_predictor(models, compute) for config, models in members
        ]

    def read_block(
        self, reader: StackReader, window: Window, rows: IntArray, cols: IntArray
    ) -> Block:
        """Read `window` with its halo. `rows` and `cols` select cells relative to its corner."""
        grid = reader.stack.grid
        return Block(
            reader.stack.names,
            reader.read(window, self.halo_px),
            self.halo_px,
            rows,
            cols,
            lambda rows, cols: grid.get_ecef_coordinates(
                rows + window.row_off, cols + window.col_off
            ),
        )

    def predict(self, block: Block) -> list[FloatArray]:
        """Return a (seeds, cells, outputs) array for each member."""
        return [predict(block) for predict in self.predictors]


def iter_dated_blocks(
    block: Block, archive: Archive, grid: Grid, window: Window, dates: Sequence[int]
) -> Iterator[tuple[int, Block]]:
    """Yield each of the ascending steps `dates` with `block` and its history at that step.

    The series are read and smoothed once.
    """
    months, calendar = archive.smoother.months, archive.smoother.calendar
    required_steps = sorted({step for date in dates for step in range(date - months, date)})
    stream = iterate_smoothed_steps(
        archive, grid, block.rows + window.row_off, block.cols + window.col_off, required_steps
    )
    buffer: dict[int, FloatArray] = {}
    for _, group in groupby(
        dates, lambda date: (date - dates[0]) // min(MAX_DATES_PER_BATCH, months)
    ):
        batch = list(group)
        steps = range(batch[0] - months, batch[-1])
        buffer = {step: values for step, values in buffer.items() if step in steps}
        buffer |= (next(stream) for _ in range(len(steps) - len(buffer)))
        values = np.array(list(buffer.values()))
        seasons = calendar.encode_seasons(np.array(steps)[:, None])
        history = History(tuple(archive.variables), values, seasons, months)
        for date in batch:
            yield date, block.with_history(replace(history, later_step_count=batch[-1] - date))

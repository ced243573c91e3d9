"""Time each family on the tile path. The figure informs the user, and decides nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from rasterio.windows import Window

from dsm_platform.catalog.ensembles import read_model
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK
from dsm_platform.covariates.stack import Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.mapping.tiles import MAX_DATES_PER_BATCH, TilePredictor, iter_dated_blocks
from dsm_platform.models.inputs import order_cells_by_locality
from dsm_platform.models.interface import Compute
from dsm_platform.series.archive import Archive
from dsm_platform.stages.tuned_configs.config import SearchConfig
from dsm_platform.store.artifacts import Artifact
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.fits import FitRequest

WINDOW_PX = 64
DATED_WINDOW_PX = 24


@dataclass(frozen=True)
class _TimingJob:
    stack: Stack
    window: Window
    archive: Archive | None
    last_step: int
    device: str


def time_mapping(
    context: BuildContext, config: SearchConfig, fitter: Fitter, choices: Sequence[Config]
) -> list[float | None]:
    """Return each choice's seconds per cell and date, for one seed on one core, near a sample."""
    if not config.is_mapped:
        return [None] * len(choices)
    stack = open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue)
    sample = fitter.labelled.table.row(len(fitter.labelled.table) // 2, named=True)
    side_px = DATED_WINDOW_PX if config.archive else WINDOW_PX
    row, col = (sample[name] - side_px // 2 for name in ("cell_row", "cell_col"))
    window = Window(col, row, side_px, side_px).intersection(stack.grid.full_window)
    job = _TimingJob(stack, window, config.archive, sample.get("step", 0), context.device)
    tasks = [
        (choice, context.store.get_artifact(fitter.job.get_spec(FitRequest(choice, 0, 0)).key))
        for choice in choices
    ]
    time_fit = partial(_time_fit, job)
    return list(context.executor.map(time_fit, tasks, "Timing the families", on_device=True))


def _time_fit(job: _TimingJob, task: tuple[Config, Artifact]) -> float:
    config, fit = task
    path = TilePredictor([(config, [read_model(fit)])], Compute(job.device))
    durations_s = []
    with job.stack.open() as reader:
        cells = order_cells_by_locality(np.isfinite(reader.read(job.window).sum(axis=0)))
        for _ in range(2):  # the first pass includes compilation and setup
            blocks = [path.read_block(reader, job.window, *cells)]
            if job.archive:
                steps = range(job.last_step - MAX_DATES_PER_BATCH + 1, job.last_step + 1)
                dated = iter_dated_blocks(blocks[0], job.archive, job.stack.grid, job.window, steps)
                blocks = [block for _, block in dated]
            start_s = time.perf_counter()
            for block in blocks:
                path.predict(block)
            durations_s.append(time.perf_counter() - start_s)
    return min(durations_s) / sum(map(len, blocks))

"""Map several partitions of one region from one read of the layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

from dsm_platform.catalog.ensembles import read_predictor
from dsm_platform.catalog.summaries import MAP_TILES
from dsm_platform.engine.run import Run
from dsm_platform.stages.map_tiles.job import MapJob, create_job
from dsm_platform.stages.map_tiles.tiles import map_tile

MAX_BATCH_MODEL_BYTES = 400 << 20


def map_tiles_together(runs: Sequence[Run]) -> None:
    """Store the tiles of all `runs`. Each one's `map_tiles` asset then reuses them."""
    jobs = []
    for run in runs:
        run.require_upstream(MAP_TILES)
        config = run.resolver.get_config(MAP_TILES).config
        jobs.append(create_job(run.get_context(MAP_TILES), config))
    # A worker must hold all the models of a batch, even if each map's were the largest.
    batch_size = MAX_BATCH_MODEL_BYTES // max(map(_count_model_bytes, jobs))
    if batch_size < 2:
        return
    for batch in batched(jobs, batch_size, strict=False):
        batch_keys = tuple(job.calibration_key for job in batch)
        map_window = partial(map_tile, [replace(job, batch_keys=batch_keys) for job in batch])
        windows = batch[0].list_windows()
        list(runs[0].executor.map(map_window, windows, "Mapping tiles", on_device=True))


def _count_model_bytes(job: MapJob) -> int:
    predictor = read_predictor(
        job.store.get_artifact(job.ensemble_key), job.bands.needs_fold_models
    )
    fits = (
        job.store.get_artifact(key).manifest for member in predictor.members for key in member.fits
    )
    return sum(file.bytes for fit in fits for file in fit.files.values())

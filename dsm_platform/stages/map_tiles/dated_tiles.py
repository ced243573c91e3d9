"""The task that maps one tile through time. Each date is stored under the scenes that it reads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from rasterio.windows import Window

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.files import TILE_FILE
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.mapping.tiles import iter_dated_blocks
from dsm_platform.models.inputs import Block
from dsm_platform.series.archive import Archive
from dsm_platform.series.period import Period
from dsm_platform.stages.map_tiles.config import TileDates
from dsm_platform.stages.map_tiles.job import MapJob
from dsm_platform.stages.map_tiles.tiles import TileWriter, write_tile
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.manifest import ArtifactSpec


def map_dated_tile(job: MapJob, dates: TileDates, window: Window) -> Artifact:
    """Return the tile of the period's means. Its parts are the dates' tiles, in order."""
    tile_spec = job.get_tile_spec(window)
    specs = {
        step: ArtifactSpec(
            "dated_tile",
            1,
            tile_spec.inputs,
            tile_spec.sources | {"series": scenes_hash},
            tile_spec.settings | {"step": step},
        )
        for step, scenes_hash in dates.scene_hashes.items()
    }
    missing_steps = [
        step for step, spec in specs.items() if not job.store.find_reusable_artifact(spec.key)
    ]
    if missing_steps:
        static_block = job.read_block(window)
        blocks = iter_dated_blocks(
            static_block, dates.archive, job.stack.grid, window, missing_steps
        )
        checked_values = None
        for step, block in blocks:
            assert block.history
            if block.history.values is not checked_values:  # more scenes have been read
                job.snapshot.require_unchanged()
                checked_values = block.history.values
            job.store.build_artifact(
                specs[step], partial(_build_date, job, window, dates.archive, block)
            )
    keys = [spec.key for spec in specs.values()]
    settings = tile_spec.settings | {"dates": hash_json(keys), "change": dates.period.change_years}
    build_means = partial(_build_means, job, window, dates.period, keys)
    return job.store.build_artifact(replace(tile_spec, settings=settings), build_means)


def _build_date(
    job: MapJob, window: Window, archive: Archive, block: Block, writer: ArtifactWriter
) -> None:
    assert block.history
    is_lacking = archive.smoother.find_insufficient_history(
        block.history.values[block.history.window]
    )
    tile = TileWriter(job, window, writer)
    tile.add_block(window, block, has_history=is_lacking.sum(axis=0) == 0)
    tile.close()


def _build_means(
    job: MapJob, window: Window, period: Period, keys: Sequence[str], writer: ArtifactWriter
) -> None:
    """Write the mean over the dates that each cell has. A year's mean needs all of its dates."""
    shape = (len(job.stored_bands), window.height, window.width)
    totals = np.zeros(shape)
    date_counts = np.zeros(shape)
    steps_by_year = period.steps_by_year
    yearly: dict[int, FloatArray] = {
        year: np.zeros(shape[1:], np.float32) for year in steps_by_year
    }
    for step, tile in zip(period.steps, map(job.store.get_artifact, keys), strict=True):
        with open_raster(tile.directory / TILE_FILE) as raster:
            planes = raster.read()
        totals += np.nan_to_num(planes)
        date_counts += np.isfinite(planes)
        year = int(period.calendar.get_years(step))
        if year in yearly:
            yearly[year] += planes[0] / len(steps_by_year[year])
    means = totals / np.where(date_counts > 0, date_counts, np.nan)
    bands = dict(zip(job.stored_bands, means, strict=True))
    bands["aoa"] = np.ceil(bands["aoa"] - 0.5) + 0.0  # adding zero turns -0.0 into 0.0
    bands |= {f"prediction_{year}": mean for year, mean in yearly.items()}
    if period.change_years and period.change_band:
        bands[period.change_band] = yearly[period.change_years[1]] - yearly[period.change_years[0]]
    counts = {name: tile.summary[name] for name in ("cells", "unseen", "hectares")}
    counts["at_every_date"] = int((date_counts[0] == len(keys)).sum())
    writer.parts = list(keys)
    write_tile(job, window, bands, counts, writer)

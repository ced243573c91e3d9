"""The task that maps one tile, and stores it."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from math import isqrt
from typing import Any

import numpy as np
from rasterio.windows import Window
from safetensors.numpy import save

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.catalog.files import LEGACY_RASTER_FILE, TILE_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.legacy_maps import read_map_units
from dsm_platform.catalog.summaries import LEGACY_MAP
from dsm_platform.covariates.grid import get_relative_window, iter_tiles
from dsm_platform.covariates.rasters import create_raster, open_raster
from dsm_platform.errors import GuardError
from dsm_platform.mapping.band_list import DROPOUT_BAND, LEGACY_BAND, SOIL_BAND
from dsm_platform.mapping.class_bands import LegacyUnitClasses, compute_class_hectares
from dsm_platform.models.inputs import Block
from dsm_platform.stages.map_tiles.job import MapJob
from dsm_platform.store.artifacts import Artifact, ArtifactWriter, Store
from dsm_platform.targets.classes import ClassTarget

DROPOUT_SAMPLE_FILE = "drawn.safetensors"
MAX_PROBABILITY_COUNT = 1 << 21
"""Every seed has one for each cell and class, so a tile of many classes is mapped in parts."""


class TileWriter:
    """The bands of one window at one date, filled block by block."""

    def __init__(self, job: MapJob, window: Window, writer: ArtifactWriter) -> None:
        self.job = job
        self.window = window
        self.writer = writer
        planes = np.full((len(job.stored_bands), window.height, window.width), np.nan, np.float32)
        self.planes = dict(zip(job.stored_bands, planes, strict=True))
        self.cell_count = 0
        self.unseen_count = 0
        self.hectares = np.zeros((2, len(job.bands.classes)))

    def add_block(self, part: Window, block: Block, has_history: BoolArray | None = None) -> None:
        """Map `block`, which covers `part`. Cells without history or soil stay empty."""
        job = self.job
        models = job.load_models()
        bands = models.band_maker.compute_bands(job.bands, block, models.path.predict(block))
        slices = get_relative_window(part, self.window).toslices()
        selection: BoolArray | slice = slice(None) if has_history is None else has_history
        if job.bedrock:
            shares = job.bedrock.compute_soil_fractions(job.stack.grid.crop_to_window(part))[
                block.rows, block.cols
            ]
            self.planes[SOIL_BAND][slices][block.rows, block.cols] = shares
            selection = shares > 0 if has_history is None else (shares > 0) & has_history
            if job.bedrock.is_per_area:
                for name in [name for name in bands if job.bands.get_unit(name, "any")]:
                    bands[name] = bands[name] * shares
        bands = {name: values[selection] for name, values in bands.items()}
        rows, cols = block.rows[selection], block.cols[selection]
        for name, values in bands.items():
            if gap_count := np.sum(~np.isfinite(values.astype(np.float32))):
                raise GuardError(
                    f"{name} has no value at {gap_count:,} cells of the tile at {part}."
                )
        if LEGACY_BAND in job.bands.names:
            legacy_map, units = _load_legacy_map(job.store, job.fold_plan_key)
            with open_raster(legacy_map.directory / LEGACY_RASTER_FILE) as raster:
                codes = raster.read(1, window=part)[rows, cols]
            bands[LEGACY_BAND] = units.compute_disagreement(codes, bands["prediction"])
        for name in job.bands.names:
            self.planes[name][slices][rows, cols] = bands[name]

        self.cell_count += len(block)
        is_unseen = models.band_maker.applicability.encoder.find_unseen_codes(block)
        self.unseen_count += int(is_unseen[selection].sum())
        if job.bands.classes and len(rows):
            cell_m2 = job.stack.grid.compute_cell_areas_m2(rows + part.row_off, cols + part.col_off)
            self.hectares += compute_class_hectares(job.bands, bands, cell_m2)
        if DROPOUT_BAND in bands and not block.history:
            is_sampled = np.random.default_rng(0).random(len(rows)) < job.dropout_sample_share
            layers = block.centre[:, selection][:, is_sampled]
            cells = np.vstack([bands[DROPOUT_BAND][is_sampled], layers])
            self.writer.write_bytes(
                DROPOUT_SAMPLE_FILE, save({"cells": np.ascontiguousarray(cells)})
            )

    def close(self) -> None:
        """Write the tile's raster and summary."""
        counts = {
            "cells": self.cell_count,
            "unseen": self.unseen_count,
            "hectares": self.hectares.tolist(),
        }
        write_tile(self.job, self.window, self.planes, counts, self.writer)


def map_tile(jobs: Sequence[MapJob], window: Window) -> list[Artifact]:
    """Return each job's tile at `window`. The jobs share one read of the layers and their means."""

    @cache
    def read_block() -> Block:
        return max(jobs, key=lambda job: job.load_models().path.halo_px).read_block(window)

    return [
        job.store.build_artifact(
            job.get_tile_spec(window), partial(_build_tile, job, window, read_block)
        )
        for job in jobs
    ]


def write_tile(
    job: MapJob,
    window: Window,
    bands: dict[str, FloatArray],
    counts: dict[str, Any],
    writer: ArtifactWriter,
) -> None:
    """Write (rows, columns) `bands` as one raster, and `counts` into the summary."""
    grid = job.stack.grid.crop_to_window(window)
    with create_raster(writer.prepare_path(TILE_FILE), grid, count=len(bands)) as raster:
        raster.write(np.array(list(bands.values()), np.float32))
        raster.descriptions = tuple(bands)
    writer.compute |= {"device": job.compute.device, "precision": job.compute.precision}
    writer.summary = counts | {
        "window": window.flatten(),
        "predicted": int(np.isfinite(bands[job.bands.names[0]]).sum()),
        "inside_aoa": int((bands["aoa"] == 1).sum()),
    }


def _build_tile(
    job: MapJob, window: Window, read_block: Callable[[], Block], writer: ArtifactWriter
) -> None:
    tile = TileWriter(job, window, writer)
    tile_block = read_block()
    part_px = max(window.height, window.width)
    if job.bands.classes:
        part_px = isqrt(MAX_PROBABILITY_COUNT // len(job.bands.classes)) // 64 * 64
    for part in iter_tiles(window, part_px):
        slices = get_relative_window(part, window).toslices()
        block = tile_block if part == window else tile_block.crop(*slices)
        if len(block):
            tile.add_block(part, block)
    job.snapshot.require_unchanged()
    tile.close()


@lru_cache(maxsize=1)
def _load_legacy_map(store: Store, fold_plan_key: str) -> tuple[Artifact, LegacyUnitClasses]:
    fold_plan = store.get_artifact(fold_plan_key)
    legacy_map = store.get_artifact(fold_plan.manifest.recipe.inputs[LEGACY_MAP])
    target = read_plan(fold_plan).target
    assert isinstance(target, ClassTarget)
    units = [unit for unit in read_map_units(legacy_map) if unit.shares]
    has_class = [target.legend.encode_one_hot(unit.shares).any(axis=0) for unit in units]
    return legacy_map, LegacyUnitClasses(
        np.array([unit.code for unit in units], float), np.array(has_class)
    )

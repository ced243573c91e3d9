"""Map the area tile by tile, and sum the tiles' counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from safetensors.numpy import load

from dsm_platform.catalog.summaries import Rows, TilesSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError
from dsm_platform.mapping.band_list import DROPOUT_BAND
from dsm_platform.mapping.dropout import correlate_with_layers
from dsm_platform.stages.map_tiles.config import TileDates, TilesConfig
from dsm_platform.stages.map_tiles.dated_tiles import map_dated_tile
from dsm_platform.stages.map_tiles.job import MapJob, create_job
from dsm_platform.stages.map_tiles.tiles import DROPOUT_SAMPLE_FILE, map_tile
from dsm_platform.store.artifacts import Artifact, ArtifactWriter


def build_tiles(context: BuildContext, config: TilesConfig, writer: ArtifactWriter) -> TilesSummary:
    """Write the `map_tiles` artifact, whose parts are the tiles, and return its summary."""
    job = create_job(context, config)
    counts = Counter[str]()
    hectares = np.zeros((2, len(job.bands.classes)))
    for tile in _map_every_tile(context, job, config.dates):
        writer.parts.append(tile.key)
        counts.update({name: n for name, n in tile.summary.items() if isinstance(n, int)})
        hectares += tile.summary["hectares"]
    if not counts["predicted"]:
        if job.bedrock and not config.dates:
            raise InputError(
                f"map.soil_depth: {context.partition_key} lies below bedrock everywhere."
            )
        raise InputError(
            "No cell that is to be mapped has enough history at any of map.dates. Check the "
            "series' quality and valid settings, or raise series.max_gaps."
        )
    writer.compute |= {"device": job.compute.device, "precision": job.compute.precision}
    summary: TilesSummary = {
        "tiles": len(writer.parts),
        "cells": counts["predicted"],
        "share_inside_aoa": counts["inside_aoa"] / counts["predicted"],
        "cells_of_unseen_classes": counts["unseen"],
        "precision": job.compute.precision,
        "bands": list(job.stored_bands),
    }
    if config.dates:
        _describe_dates(summary, config.dates.period.label, counts, job.bedrock is not None)
    if job.bands.classes:
        summary["areas"] = [
            {"class": name, "hectares": mapped, "hectares_by_probability": expected}
            for name, mapped, expected in zip(job.bands.classes, *hectares.tolist(), strict=True)
        ]
    if DROPOUT_BAND in job.bands.names and not config.dates:
        summary["dropout_by_layer"] = _relate_dropout_to_layers(job, writer.parts)
    return summary


def _map_every_tile(
    context: BuildContext, job: MapJob, dates: TileDates | None
) -> Iterator[Artifact]:
    windows = job.list_windows()
    if dates:
        map_window = partial(map_dated_tile, job, dates)
        return context.executor.map(map_window, windows, "Mapping tiles", on_device=True)
    batches = context.executor.map(
        partial(map_tile, [job]), windows, "Mapping tiles", on_device=True
    )
    return chain.from_iterable(batches)


def _describe_dates(
    summary: TilesSummary, label: str, counts: Counter[str], has_bedrock: bool
) -> None:
    """Add the period, and the cells that lack some or all of its dates, to `summary`."""
    empty_count = counts["cells"] - counts["predicted"]
    partial_count = counts["predicted"] - counts["at_every_date"]
    summary["dates"] = label
    summary["cells_without_history"] = empty_count
    summary["cells_lacking_some_dates"] = partial_count
    summary["note"] = f"Mapped for {label}."
    if empty_count or partial_count:
        cause = "history or soil" if has_bedrock else "history"
        summary["note"] += (
            f" For lack of {cause}, {empty_count:,} cells have no date, and {partial_count:,} "
            "lack some."
        )


def _relate_dropout_to_layers(job: MapJob, tile_keys: Sequence[str]) -> Rows:
    samples = (
        load(job.store.get_artifact(key).read_bytes(DROPOUT_SAMPLE_FILE))["cells"]
        for key in tile_keys
    )
    cells = np.hstack(list(samples))
    indices = [index for index, layer in enumerate(job.stack.layers) if not layer.categorical]
    names = [job.stack.names[index] for index in indices]
    return correlate_with_layers(cells[0], names, cells[1:][indices])

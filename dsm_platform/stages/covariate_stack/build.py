"""Align the layers, write the mask of valid cells, and summarize each layer's values."""

import numpy as np

from dsm_platform.arrays import IntArray
from dsm_platform.catalog.files import VALID_MASK_FILE
from dsm_platform.catalog.stacks import assemble_stack
from dsm_platform.catalog.summaries import LayerClassRow, LayerRow, StackSummary
from dsm_platform.covariates.grid import iter_tiles
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.covariates.stack import Stack, compute_window_statistics
from dsm_platform.covariates.value_statistics import ValueStatistics
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError
from dsm_platform.stages.covariate_stack.alignment import align_layers
from dsm_platform.stages.covariate_stack.config import StackConfig
from dsm_platform.store.artifacts import ArtifactWriter

SCAN_TILE_PX = 512


def build_stack(context: BuildContext, config: StackConfig, writer: ArtifactWriter) -> StackSummary:
    """Write the `covariate_stack` artifact, and return its summary."""
    if not config.has_grid:
        return {"not_applicable": "There are no rasters.", "layers": [], "classes": []}
    grid, layers = config.catalogue.grid, config.catalogue.layers
    aligned = align_layers(context, config)
    writer.parts = [artifact.key for artifact in aligned.values()]
    stack = assemble_stack(config.catalogue, aligned)
    valid_count, sole_gap_counts, statistics = _write_valid_mask(context, stack, writer)

    cell_count = grid.height * grid.width
    missing_counts = cell_count - np.array([values.cell_count for values in statistics])
    if not valid_count:
        raise InputError(
            f"No cell has a value in every layer. {layers[missing_counts.argmax()].name} lacks "
            f"{missing_counts.max() / cell_count:.0%} of the grid: check its extent and "
            "coordinate system, or add it to covariates.exclude."
        )
    layer_rows: list[LayerRow] = []
    class_rows: list[LayerClassRow] = []
    for index, (layer, values) in enumerate(zip(layers, statistics, strict=True)):
        alignment = aligned[layer.name].summary if layer.name in aligned else {}
        layer_rows.append(
            {
                "layer": layer.name,
                "kind": "percent" if layer.name in config.percent_layers else values.kind,
                "min": values.minimum,
                "max": values.maximum,
                "cell_m": round(layer.grid.cell_m, 2),
                "resampling": alignment.get("resampling", "read in place"),
                "missing_cells": int(missing_counts[index]),
                "cells_lost_to_it_alone": int(sole_gap_counts[index]),
            }
        )
        polygon_labels = dict(enumerate(alignment.get("labels", ()), 1))
        legend = config.catalogue.legends.get(layer.name) or polygon_labels
        for code, cells in sorted(values.class_counts.items()):
            label = legend.get(code, "")
            class_rows.append({"layer": layer.name, "code": code, "label": label, "cells": cells})
    return {
        "rows": grid.height,
        "columns": grid.width,
        "cell_m": round(grid.cell_m, 2),
        "valid_cells": valid_count,
        "costliest_layer": layers[sole_gap_counts.argmax()].name if sole_gap_counts.any() else None,
        "layers": layer_rows,
        "classes": class_rows,
    }


def _write_valid_mask(
    context: BuildContext, stack: Stack, writer: ArtifactWriter
) -> tuple[int, IntArray, list[ValueStatistics]]:
    """Return the count of valid cells, the cells that each layer alone lacks, and its values."""
    windows = list(iter_tiles(stack.grid.full_window, SCAN_TILE_PX))
    tasks = [(stack, window) for window in windows]
    scans = context.executor.map(compute_window_statistics, tasks, "Finding valid cells")
    valid_count = 0
    sole_gap_counts = np.zeros(len(stack.layers), np.int64)
    statistics = [ValueStatistics() for _ in stack.layers]
    with create_raster(writer.prepare_path(VALID_MASK_FILE), stack.grid, "uint8") as raster:
        for window, scan in zip(windows, scans, strict=True):
            raster.write(scan.valid_mask.astype(np.uint8), 1, window=window)
            valid_count += int(scan.valid_mask.sum())
            sole_gap_counts += scan.sole_missing_counts
            for name, total, values in zip(
                stack.names, statistics, scan.layer_statistics, strict=True
            ):
                total.merge(name, values)
    return valid_count, sole_gap_counts, statistics

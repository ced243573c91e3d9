"""Cut the covariates around cells, and store them once, at the largest window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import zarr

from dsm_platform import limits
from dsm_platform.catalog.files import CELLS_FILE, ECEF_COLUMNS, PATCHES_FILE
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK, PatchStoreSummary
from dsm_platform.covariates.patches import (
    PatchTask,
    compute_read_order,
    extract_patches,
    plan_patch_tasks,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.models.inputs import Samples
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import PatchConfig

CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class PatchLayout:
    """What is kept of each cell's neighbourhood. Windows are widths in cells."""

    patch_px: int
    mean_windows: Sequence[int]
    position_windows: Sequence[int]
    classes: Sequence[tuple[str, float]]
    """The layer and code of each class whose share is kept with the means."""


def write_patches(
    context: BuildContext, config: PatchConfig, cells: pl.DataFrame, writer: ArtifactWriter
) -> tuple[pl.DataFrame, PatchStoreSummary]:
    """Write a patch store for `cells`, and return them in its order, with its summary."""
    stack = open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue)
    cells = cells[compute_read_order(*cells.select("cell_row", "cell_col").to_numpy().T)]
    rows, cols = cells.select("cell_row", "cell_col").to_numpy().T
    coordinates = pl.DataFrame(
        stack.grid.get_ecef_coordinates(rows, cols), ECEF_COLUMNS, orient="row"
    )
    cells.hstack(coordinates).write_parquet(writer.prepare_path(CELLS_FILE))

    patch_px = max(config.windows)
    limits.require_within_limit(
        limits.MAX_PATCH_BYTES,
        4 * len(stack.layers) * len(cells) * patch_px**2,
        "The patches would take {} bytes",
        "Use a smaller window or fewer layers.",
    )
    class_rows = context.get_summary(COVARIATE_STACK)["classes"]
    classes = [(row["layer"], row["code"]) for row in class_rows]
    layout = PatchLayout(patch_px, config.mean_windows, config.position_windows, classes)
    cuts = plan_patch_tasks(stack, rows, cols, max([patch_px, *config.mean_windows]), patch_px)

    group = zarr.create_group(writer.prepare_path(PATCHES_FILE))
    patches = _create_array(group, "patches", (len(stack.layers), len(cells), patch_px, patch_px))
    features = []
    start = 0
    for samples in context.executor.map(partial(cut_samples, layout), cuts, "Cutting patches"):
        patches[:, start : start + len(samples)] = samples.load_patches()
        start += len(samples)
        features.append([samples.centre, *samples.means.values(), *samples.positions.values()])
    names = ["centre"]
    names += [f"mean_{window}" for window in config.mean_windows]
    names += [f"position_{window}" for window in config.position_windows]
    for name, parts in zip(names, zip(*features, strict=True), strict=True):
        _create_array(group, name, (len(parts[0]), len(cells)))[:] = np.concatenate(parts, axis=1)
    return cells, {
        "cells": len(cells),
        "windows": list(config.windows),
        "means": list(config.mean_windows),
        "positions": list(config.position_windows),
        "classes": classes,
        "layers": list(stack.names),
        "categorical": [layer.name for layer in stack.layers if layer.categorical],
    }


def cut_samples(layout: PatchLayout, cut: PatchTask) -> Samples:
    """Return the samples at the cells of `cut`.

    It reads one file at a time: the widest windows of a wide stack would otherwise leave memory
    for only a few cells in each task.
    """
    names = cut.stack.names
    cell_count = len(cut.rows)
    patch_px = layout.patch_px
    coordinates = cut.stack.grid.get_ecef_coordinates(cut.rows, cut.cols)
    patches = np.empty((len(names), cell_count, patch_px, patch_px), np.float32)
    means = {
        window: np.empty((len(names) + len(layout.classes), cell_count), np.float32)
        for window in layout.mean_windows
    }
    positions = {
        window: np.empty((len(names), cell_count), np.float32) for window in layout.position_windows
    }
    for layer_indices, file_stack in cut.stack.group_by_file():
        classes_by_row = {
            len(names) + index: (layer, code)
            for index, (layer, code) in enumerate(layout.classes)
            if layer in file_stack.names
        }
        samples = Samples.from_patches(
            file_stack.names,
            extract_patches(replace(cut, stack=file_stack)),
            patch_px,
            layout.mean_windows,
            list(classes_by_row.values()),
            coordinates,
            layout.position_windows,
        )
        patches[layer_indices] = samples.load_patches()
        for window in layout.mean_windows:
            means[window][[*layer_indices, *classes_by_row]] = samples.means[window]
        for window in layout.position_windows:
            positions[window][layer_indices] = samples.positions[window]
    samples = Samples.from_patches(names, patches, patch_px, (), (), coordinates)
    return replace(samples, means=means, positions=positions, classes=tuple(layout.classes))


def _create_array(group: zarr.Group, name: str, shape: tuple[int, ...]) -> zarr.Array[Any]:
    """Create a float32 array of (layers, cells, ...) that is chunked along its cells."""
    layer_count, cell_count, *window = shape
    chunk_layers = max(layer_count, 1)
    chunk_cells = int(np.clip(CHUNK_BYTES // (4 * np.prod([chunk_layers, *window])), 1, cell_count))
    return group.create_array(
        name,
        shape=shape,
        chunks=(chunk_layers, chunk_cells, *window),
        dtype="float32",
        fill_value=np.nan,
        dimension_names=("layer", "cell", "row", "column")[: len(shape)],
    )

"""Read stored points and patch stores. A worker keeps the last few in memory."""

from functools import cache, lru_cache
from typing import cast

import numpy as np
import polars as pl
import zarr
from safetensors.numpy import load

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.files import (
    CELLS_FILE,
    ECEF_COLUMNS,
    HISTORY_FILE,
    PATCHES_FILE,
    POINTS_FILE,
)
from dsm_platform.catalog.summaries import PatchStoreSummary
from dsm_platform.models.history import History
from dsm_platform.models.inputs import Samples
from dsm_platform.store.artifacts import Artifact


def read_points(artifact: Artifact) -> pl.DataFrame:
    """Return the table of a `locations` or `qc_points` artifact."""
    return pl.read_parquet(artifact.read_bytes(POINTS_FILE))


def list_cell_columns(table: pl.DataFrame) -> list[str]:
    """Return the columns that identify a patch store's cell. With series, a cell has a date."""
    return ["cell_row", "cell_col", *(name for name in ("step", "visit") if name in table.columns)]


def open_patch_arrays(patch_store: Artifact) -> zarr.Group:
    """Return the Zarr group of a `patch_store` or `virtual_store` artifact."""
    return zarr.open_group(str(patch_store.directory / PATCHES_FILE), mode="r")


def read_cells(patch_store: Artifact) -> pl.DataFrame:
    """Return one row for each cell of a patch store, in the order of its arrays."""
    return pl.read_parquet(patch_store.read_bytes(CELLS_FILE))


@lru_cache(maxsize=2)
def read_samples(patch_store: Artifact) -> Samples:
    """Return every cell of a `patch_store` or `virtual_store` artifact. Patches load lazily."""
    summary = cast(PatchStoreSummary, patch_store.summary)
    group = open_patch_arrays(patch_store)
    cells = read_cells(patch_store)

    def read_array(name: str) -> FloatArray:
        return np.asarray(zarr.open_array(group.store, path=name, mode="r")[:])

    centre = read_array("centre")
    history = None
    if variables := tuple(summary.get("variables", ())):
        arrays = load(patch_store.read_bytes(HISTORY_FILE))
        history = History(variables, arrays["values"], arrays["seasons"], summary["months"])
        centre = np.vstack([centre, history.compute_summaries()])
    return Samples(
        tuple(summary["layers"]),
        centre,
        {window: read_array(f"mean_{window}") for window in summary["means"]},
        cells.select(ECEF_COLUMNS).to_numpy(order="c"),
        cache(lambda: read_array("patches")),
        np.arange(len(cells)),
        tuple((layer, code) for layer, code in summary["classes"]),
        history,
        {window: read_array(f"position_{window}") for window in summary["positions"]},
    )

"""Store the series before each sample's date, and reject samples that lack them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from safetensors.numpy import save

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.files import HISTORY_FILE
from dsm_platform.catalog.summaries import SeriesSummary
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.patches import compute_read_order, find_block_starts
from dsm_platform.errors import InputError
from dsm_platform.execution.executor import Executor
from dsm_platform.models.history import EARLIER_STEPS
from dsm_platform.points.locations import IS_KEPT
from dsm_platform.points.surveys import Survey
from dsm_platform.series.archive import Archive
from dsm_platform.series.reading import iterate_smoothed_steps
from dsm_platform.series.smoothing import Smoother
from dsm_platform.series.table import PointSeries, normalize_ids
from dsm_platform.stages.locations.config import SeriesConfig
from dsm_platform.store.artifacts import ArtifactWriter

VISIT_COLUMNS = ["cell_row", "cell_col", "step", "key"]
MAX_SITE_EXTENT_M = 1000


def write_histories(
    executor: Executor,
    config: SeriesConfig,
    surveys: Sequence[Survey],
    grid: Grid,
    points: pl.DataFrame,
    writer: ArtifactWriter,
) -> tuple[pl.DataFrame, SeriesSummary]:
    """Write the histories, and return `points` with their `step` and their index as `visit`."""
    months = config.settings.months
    smoother = Smoother.from_settings(config.settings)
    days = points["date"].cast(pl.Int64)
    points = points.with_columns(
        step=smoother.calendar.get_steps(days.fill_null(0).to_numpy()),
        key=normalize_ids(points["id"]).fill_null("") if config.table_path else pl.lit(""),
        reason=pl.col("reason").fill_null(pl.when(days.is_null()).then(pl.lit("missing_date"))),
    )
    visits = points.filter(IS_KEPT).select(VISIT_COLUMNS).unique().sort(VISIT_COLUMNS)
    if visits.is_empty():
        raise InputError("points.date: no sample on the grid has a date, and series need one.")
    steps = np.arange(-months - EARLIER_STEPS, 0)[:, None] + visits["step"].to_numpy()
    if config.archive:
        variables = tuple(config.archive.variables)
        values = _read_rasters(executor, config.archive, grid, visits, steps)
    else:
        table = _read_table(config, surveys, grid, visits)
        variables = table.variables
        values = table.resample_to_steps(smoother, visits["key"], steps)

    is_lacking = smoother.find_insufficient_history(values[EARLIER_STEPS:]).T
    if is_lacking.any(axis=1).all():
        first, last = (
            smoother.calendar.format_step(s + 1) for s in (steps[-1].min(), steps[-1].max())
        )
        raise InputError(
            f"No sample has {months} steps of {variables[is_lacking.sum(axis=0).argmax()]} "
            f"before its date, and they are from {first} to {last}. Check that the series cover "
            "those years and locations, and their quality and valid settings; or lower "
            "series.months."
        )
    writer.write_bytes(
        HISTORY_FILE, save({"values": values, "seasons": smoother.calendar.encode_seasons(steps)})
    )

    gaps = [", ".join(np.array(variables)[mask]) or None for mask in is_lacking]
    visits = visits.with_columns(gaps=pl.Series(gaps, dtype=pl.String)).with_row_index("visit")
    is_short = IS_KEPT & pl.col("gaps").is_not_null()
    points = (
        points.join(visits, on=VISIT_COLUMNS, how="left", maintain_order="left")
        .with_columns(
            reason=pl.when(is_short).then(pl.lit("not_enough_history")).otherwise("reason"),
            detail=pl.when(is_short).then("gaps").otherwise("detail"),
        )
        .with_columns(site=pl.when(IS_KEPT).then("site"))
        .drop("key", "gaps")
    )
    return points, {"variables": list(variables), "months": months}


def _read_table(
    config: SeriesConfig, surveys: Sequence[Survey], grid: Grid, visits: pl.DataFrame
) -> PointSeries:
    """Return the table of series, and raise unless its ids identify the samples' sites."""
    assert config.table_path
    assert config.settings.table
    table = PointSeries.from_file(
        config.table_path,
        config.settings.table,
        [str(survey.settings.id) for survey in surveys],
        [name for survey in surveys for name in survey.table.header],
        list(config.target_columns),
    )
    if not table.observations_by_id.keys() & set(visits["key"]):
        raise InputError(
            f"{config.table_path.name}: none of its ids is a sample's. It has ids such as "
            f"'{next(iter(table.observations_by_id), '')}', and the samples such as "
            f"'{visits['key'][0]}'."
        )
    extent_px = pl.max_horizontal(pl.max("cell_row", "cell_col") - pl.min("cell_row", "cell_col"))
    is_too_wide = extent_px.over("key") * grid.cell_m > MAX_SITE_EXTENT_M
    ambiguous = visits.filter(is_too_wide, pl.col("key") != "")
    if len(ambiguous):
        raise InputError(
            f"points.id: '{ambiguous['key'][0]}' names samples over {MAX_SITE_EXTENT_M:,} m apart, "
            f"so their series in {config.table_path.name} cannot be told apart. Rename one."
        )
    return table


def _read_rasters(
    executor: Executor, archive: Archive, grid: Grid, visits: pl.DataFrame, steps: IntArray
) -> FloatArray:
    """Return the (steps, variables, visits) smoothed values, reading one raster block per task."""
    rows, cols = visits.select("cell_row", "cell_col").to_numpy().T
    order = compute_read_order(rows, cols)
    tasks = [
        (rows[indices], cols[indices], steps[:, indices])
        for indices in np.split(order, find_block_starts(rows[order], cols[order])[1:])
    ]
    blocks = executor.map(partial(_read_block, archive, grid), tasks, "Reading series")
    values = np.concatenate(list(blocks), axis=2)
    return np.ascontiguousarray(values[..., np.argsort(order)])


def _read_block(
    archive: Archive, grid: Grid, task: tuple[IntArray, IntArray, IntArray]
) -> FloatArray:
    rows, cols, steps = task
    histories = np.empty((len(steps), len(archive.variables), len(rows)), np.float32)
    for step, values in iterate_smoothed_steps(
        archive, grid, rows, cols, np.unique(steps).tolist()
    ):
        step_indices, visit_indices = np.nonzero(steps == step)
        histories[step_indices, :, visit_indices] = values[:, visit_indices].T
    return histories

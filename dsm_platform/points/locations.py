"""Locates each survey row on the grid. The result is independent of the target."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pyproj import CRS
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.geodesy import LONLAT, get_transformer
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.patches import read_cell_values
from dsm_platform.covariates.stack import Stack
from dsm_platform.errors import ErrorCollector, InputError
from dsm_platform.execution.executor import Executor
from dsm_platform.points.conditions import normalize_text
from dsm_platform.points.surveys import Survey

MISSING_COVARIATE = "missing_covariate"
IS_KEPT = pl.col("reason").is_null()
ROW_KEY = ("survey", "row")


def locate_samples(surveys: Sequence[Survey], stack: Stack, executor: Executor) -> pl.DataFrame:
    """Return every row of `surveys`, in order, with its position on the grid of `stack`.

    The columns are `survey`, `row`, `id`, `x`, `y`, `date`, `top`, `bottom`, `grid_x`, `grid_y`,
    `cell_row`, `cell_col`, `profile`, `site`, and the `reason` and `detail` of a rejection.
    """
    errors = ErrorCollector()
    frames = []
    for survey in surveys:
        with errors.collect_errors():
            frames.append(_locate_survey(survey, stack.grid))
    errors.raise_if_errors()
    rows = pl.concat(frames).with_row_index("profile")
    rows = rows.with_columns(detail=_list_missing_layers(rows, stack, executor))
    rows = rows.with_columns(
        reason=pl.when(pl.col("detail").is_null())
        .then("reason")
        .otherwise(pl.lit(MISSING_COVARIATE)),
        # An id that recurs at another location or date is a separate profile.
        profile=pl.first("profile").over("survey", "normalized_id", "x", "y", "date", IS_KEPT),
    )
    kept = rows.filter(IS_KEPT)
    ids = kept.select(pl.concat_str("survey", "normalized_id", separator="\n")).to_series()
    cell_indices = (kept["cell_row"] * stack.grid.width + kept["cell_col"]).to_numpy()
    sites = kept.select(*ROW_KEY, site=pl.Series(find_sites(cell_indices, ids), dtype=pl.Int64))
    return rows.drop("normalized_id").join(sites, on=ROW_KEY, how="left", maintain_order="left")


def _list_missing_layers(rows: pl.DataFrame, stack: Stack, executor: Executor) -> pl.Series:
    """Return the comma-separated layers with no value at each kept row's cell, or null if none."""
    is_kept = rows["reason"].is_null().to_numpy()
    cell_rows, cell_cols = rows.filter(is_kept).select("cell_row", "cell_col").to_numpy().T
    is_missing = np.isnan(read_cell_values(stack, cell_rows, cell_cols, executor)).T
    layer_names = np.array(stack.names)
    details = np.full(len(rows), None, object)
    details[is_kept] = [", ".join(layer_names[mask]) if mask.any() else None for mask in is_missing]
    return pl.Series(details.tolist(), dtype=pl.String)


def _locate_survey(survey: Survey, grid: Grid) -> pl.DataFrame:
    """Return one survey's rows with their cells, which are -1 outside `grid`."""
    survey.require_columns()
    settings = survey.settings
    x, y, crs = survey.get_coordinates()
    ids = survey.table.get_text(settings.id) if settings.id else survey.get_text(None)
    rows = pl.DataFrame(
        {
            "row": survey.table.row_numbers,
            "id": ids,
            "normalized_id": normalize_text(ids),
            "x": pl.Series(x, nan_to_null=True),
            "y": pl.Series(y, nan_to_null=True),
            "date": survey.get_dates(),
            "top": survey.get_depths_cm(settings.top),
            "bottom": survey.get_depths_cm(settings.bottom),
        }
    )
    if settings.top is not None:
        rows = _fill_from_profile(rows)
    x, y = rows["x"].to_numpy(), rows["y"].to_numpy()
    is_selected = survey.evaluate_filter()
    grid_x, grid_y = get_transformer(crs, grid.crs).transform(x, y)
    cell_rows, cell_cols = grid.get_positions(grid_x, grid_y)
    is_on_grid = grid.contains(cell_rows, cell_cols)
    _check_coordinates(survey, x, y, crs, grid, int(is_on_grid.sum()))
    if not is_on_grid[is_selected.to_numpy()].any():
        raise InputError(f"{survey.table.name}: no row that meets points.where is on the grid.")
    return rows.with_columns(
        survey=pl.lit(settings.label),
        grid_x=grid_x,
        grid_y=grid_y,
        cell_row=np.where(is_on_grid, cell_rows, -1).astype(np.int64),
        cell_col=np.where(is_on_grid, cell_cols, -1).astype(np.int64),
        reason=pl.when(~is_selected)
        .then(pl.lit("filtered_out"))
        .when(pl.col("x").is_null() | pl.col("y").is_null())
        .then(pl.lit("missing_coordinates"))
        .when(pl.Series(~is_on_grid))
        .then(pl.lit("outside_grid")),
    )


def _fill_from_profile(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill a missing `x`, `y` or `date` from the rows with the same id, if they agree.

    Surveys often record these on a profile's first horizon only.
    """
    columns = pl.col("x", "y", "date")
    present = columns.drop_nulls()
    profile_values = pl.when(present.n_unique() == 1).then(present.first()).over("normalized_id")
    has_id = pl.col("normalized_id").is_not_null()
    return rows.with_columns(columns.fill_null(pl.when(has_id).then(profile_values)))


def find_sites(cell_indices: IntArray, ids: pl.Series) -> IntArray:
    """Return each row's site: its connected component, where a shared cell or id links rows."""
    distinct_cells, cell_nodes = np.unique(cell_indices, return_inverse=True)
    has_id = ids.is_not_null().to_numpy()
    id_nodes = len(distinct_cells) + ids.drop_nulls().rank("dense").to_numpy().astype(np.int64) - 1
    node_count = len(distinct_cells) + len(cell_indices)
    edges = coo_array(
        (np.ones(len(id_nodes), bool), (cell_nodes[has_id], id_nodes)),
        shape=(node_count, node_count),
    )
    return connected_components(edges, directed=False)[1][cell_nodes]


def _check_coordinates(
    survey: Survey, x: FloatArray, y: FloatArray, crs: str, grid: Grid, inside_count: int
) -> None:
    """Raise InputError if no point is on the grid, or another CRS or axis order fits far more."""
    file_name = survey.table.name
    settings = survey.settings
    point_count = (np.isfinite(x) & np.isfinite(y)).sum()
    if not point_count:
        raise InputError(
            f"{file_name}: no row has numbers for both x and y. Degrees must be decimal."
        )
    if 2 * inside_count >= point_count:
        return
    quantity = f"only {inside_count:,}" if inside_count else "none"
    verb = "fall" if inside_count > 1 else "falls"
    problem = f"{file_name}: {quantity} of {point_count:,} points {verb} on the grid."
    grid_crs = format_crs(grid.crs)
    swap = f"x: {settings.y}, y: {settings.x}"
    for description, new_settings, candidate_crs, is_swapped in (
        ("With x and y swapped", swap, crs, True),
        ("In the rasters' CRS", f"crs: {grid_crs}", grid.crs, False),
        ("As longitude and latitude", f"crs: {LONLAT}", LONLAT, False),
        ("Swapped and in the rasters' CRS", f"{swap}, crs: {grid_crs}", grid.crs, True),
        ("As latitude and longitude", f"{swap}, crs: {LONLAT}", LONLAT, True),
    ):
        coordinates = (y, x) if is_swapped else (x, y)
        count = grid.contains(*grid.get_positions(*coordinates, candidate_crs)).sum()
        if count > 2 * inside_count and (not inside_count or 2 * count > point_count):
            remedy = f"set {new_settings}" if settings.x else "correct the file's geometry"
            raise InputError(f"{problem} {description}, {count:,} do: {remedy}.")
    if not inside_count:
        xs, ys = grid.get_coordinates(np.array([0.0, grid.height]), np.array([0.0, grid.width]))
        raise InputError(
            f"{problem} They span x {np.nanmin(x):.8g} to {np.nanmax(x):.8g} and y "
            f"{np.nanmin(y):.8g} to {np.nanmax(y):.8g} in {format_crs(crs)}; the grid spans x "
            f"{xs.min():.8g} to {xs.max():.8g} and y {ys.min():.8g} to {ys.max():.8g} in "
            f"{CRS(grid.crs).name}. Check points.crs."
        )


def format_crs(crs: str) -> str:
    """Return the authority code of `crs`, such as EPSG:4326, or its WKT if it has no code."""
    authority = CRS(crs).to_authority()
    return ":".join(authority) if authority else CRS(crs).to_wkt()

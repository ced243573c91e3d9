"""Evaluate a release's published files on a survey that had no part in making it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from upath import UPath

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.ledger_view import read_ledger
from dsm_platform.catalog.summaries import FOLD_PLAN, MAP_RELEASE, NO_MAP
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import describe_raster
from dsm_platform.covariates.patches import read_cell_values
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.covariates.vectors import is_vector, unify_spellings
from dsm_platform.errors import InputError, format_counts
from dsm_platform.execution.executor import Executor
from dsm_platform.points.locations import IS_KEPT, MISSING_COVARIATE, locate_samples
from dsm_platform.points.quality import count_rows, run_quality_control
from dsm_platform.points.surveys import Survey
from dsm_platform.region.inputs import Points
from dsm_platform.region.loading import Partition, Region
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.validation.blocks import select_block_grid
from dsm_platform.validation.roles import TEST
from dsm_platform.validation.survey import SurveyDesign

SAME_LOCATION_M = 1.0


@dataclass(frozen=True)
class IndependentSurvey:
    """A survey file and its design. Unset columns and `crs` default to the region file's."""

    path: UPath
    x: str | None = None
    y: str | None = None
    crs: str | None = None
    column: str | None = None
    stratum: str | None = None
    weight: str | None = None
    cluster: str | None = None
    probability_sample: bool = False
    """Implied by strata, weights or clusters. Alone, it means a simple random sample."""


def validate_releases(
    workspace: Workspace, name: str, request: IndependentSurvey
) -> dict[str, dict[str, Any]]:
    """Return the accuracy of the current release of each partition that `name` selects."""
    region, partitions = workspace.select_partitions(name)
    if request.column and len(partitions) > 1:
        raise InputError(
            f"--column validates one map, and {name} has {len(partitions)}. Name one, such as "
            f"{partitions[0].key}."
        )
    store = Store(workspace.store_url)
    return {
        partition.key: _validate_release(store, region, partition, request)
        for partition in partitions
    }


def _validate_release(
    store: Store, region: Region, partition: Partition, request: IndependentSurvey
) -> dict[str, Any]:
    if not region.settings.is_mapped:
        raise InputError(NO_MAP)
    assets = read_ledger(store, region.name).get_current_release(partition.key).assets
    _require_valid_request(request, partition)
    release = store.verify_artifact(assets[MAP_RELEASE])
    labelled = read_plan(store.verify_artifact(assets[FOLD_PLAN]))
    stack = _open_bands(release, ["aoa", *labelled.target.list_validation_bands()])

    survey = Survey(request.path, _get_points_settings(region.settings.points[0], request))
    points = _run_quality_control(survey, partition, request.column, stack)
    points = _reject_used_locations(
        points, labelled.table.filter(pl.col("role") != TEST), stack.grid
    )
    is_kept = points["reason"].is_null().to_numpy()
    counts = count_rows(points)
    if is_kept.sum() < 2:
        raise InputError(
            f"{request.path.name}: {is_kept.sum()} rows are usable, and validation needs 2 "
            f"(rejected: {format_counts(counts['rejected'])})."
        )

    mapped = np.full((len(stack.layers), len(points)), np.nan)
    rows, cols = points.filter(IS_KEPT).select("cell_row", "cell_col").to_numpy().T
    mapped[:, is_kept] = read_cell_values(stack, rows, cols, Executor(1))
    design, description = _create_design(request, survey, points, stack.grid)
    palette = MAP_RELEASE.get_summary(release).get("palettes", {}).get("prediction")
    class_codes = palette["codes"] if palette else ()
    estimates = labelled.target.estimate_accuracy(design, points, mapped[1:], class_codes)
    return {
        "release": release.key,
        "points": counts,
        "share_inside_aoa": design.estimate_mean(mapped[0])[0],
        "design": description,
        "estimates": estimates,
    }


def _require_valid_request(request: IndependentSurvey, partition: Partition) -> None:
    if not request.path.exists():
        raise InputError(f"There is no file {request.path}.")
    if request.stratum and not request.weight:
        raise InputError(
            "Strata need --weight: a column with each stratum's area over its number of samples."
        )
    if partition.target.columns and request.column:
        raise InputError(
            "--column does not apply to a composition, which has several columns. Name them as "
            "the region file does."
        )


def _open_bands(release: Artifact, names: list[str]) -> Stack:
    bands = [describe_raster(release.directory / f"{name}.tif")[0] for name in names]
    return Stack(bands[0].grid, tuple(Layer(band.name, band.band, False) for band in bands))


def _get_points_settings(region_points: Points, request: IndependentSurvey) -> Points:
    """Return the region's column settings, without those that are specific to its file."""
    inherited = {"top", "bottom", "depth_unit"}
    if region_points.top is not None:  # only horizons need an id
        inherited.add("id")
    if not is_vector(request.path):
        inherited |= {"x", "y", "crs"}
    overrides = {"x": request.x, "y": request.y, "crs": request.crs}
    fields = region_points.model_dump(include=inherited)
    fields |= {name: value for name, value in overrides.items() if value}
    return Points.model_construct(path=request.path.name, **fields)


def _run_quality_control(
    survey: Survey, partition: Partition, column: str | None, stack: Stack
) -> pl.DataFrame:
    target = partition.target.model_copy(
        update={
            "column": column or partition.target.column,
            "transform": "none",
            "weight": None,
            "error_sd": None,
        }
    )
    locations = locate_samples([survey], stack, Executor(1))
    return run_quality_control([survey], target, partition.depth, locations).points


def _reject_used_locations(points: pl.DataFrame, used: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Reject the `points` within `SAME_LOCATION_M` of a sample that the map was made from."""

    def get_ecef_coordinates(table: pl.DataFrame) -> FloatArray:
        rows, cols = grid.get_positions(*table.select("grid_x", "grid_y").to_numpy().T)
        return np.nan_to_num(grid.get_ecef_coordinates(rows - 0.5, cols - 0.5), posinf=0, neginf=0)

    distances_m, _ = KDTree(get_ecef_coordinates(used)).query(get_ecef_coordinates(points))
    is_used = pl.Series(distances_m < SAME_LOCATION_M)
    reason = pl.col("reason").replace({MISSING_COVARIATE: "not_mapped"})
    return points.with_columns(
        reason=reason.fill_null(pl.when(is_used).then(pl.lit("used_by_the_map")))
    )


def _create_design(
    request: IndependentSurvey, survey: Survey, points: pl.DataFrame, grid: Grid
) -> tuple[SurveyDesign, str]:
    """Return the sampling design and its description.

    Rejected rows stay in the design with a weight of zero, as rows outside a domain do.
    """
    is_kept = points["reason"].is_null()
    row_indices = survey.table.row_numbers.search_sorted(points["row"])
    strata = unify_spellings(survey.get_text(request.stratum)[row_indices])
    clusters = unify_spellings(survey.get_text(request.cluster)[row_indices])
    weight_column = survey.get_numbers(request.weight)[row_indices]
    for column, is_invalid, expected in (
        (request.stratum, strata.is_null(), "a value"),
        (request.cluster, clusters.is_null(), "a value"),
        (request.weight, ~(weight_column > 0).fill_null(False), "a number above 0"),
    ):
        if column and len(invalid := points.filter(is_kept & is_invalid)):
            raise InputError(
                f"{request.path.name}, row {invalid['row'][0]}: {column} needs {expected}."
            )
    weights = weight_column.fill_null(0).to_numpy() if request.weight else 1.0
    if request.probability_sample or request.stratum or request.weight or request.cluster:
        units: IntArray = np.arange(len(points))
        if request.cluster:
            units = clusters.fill_null("").rank("dense").to_numpy()
        description = "a probability sample: the estimates are for the whole mapped area"
    else:
        lon, lat = grid.get_lonlat(*points.select("cell_row", "cell_col").to_numpy().T)
        blocks = select_block_grid(lon[is_kept], lat[is_kept], 2, grid.cell_m)
        units = blocks.get_block_ids(lon, lat)
        description = (
            "no probability sample: the estimates are for these locations, with errors clustered "
            f"in blocks of {blocks.size_m:,.0f} m"
        )
    stratum_labels = strata.fill_null("").to_numpy().astype(str)
    return SurveyDesign(weights * is_kept.to_numpy(), stratum_labels, units), description

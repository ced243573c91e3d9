"""Write a summary: its table, the polygons with their results, and the map of a summed stock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from dsm_platform.analysis.area_sums import AreaSums
from dsm_platform.analysis.units import format_no_total_message, parse_per_area_unit
from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.summaries import TotalsSummary
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.rasters import create_raster
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError, format_counts
from dsm_platform.report.tables import encode_csv
from dsm_platform.stages.summary.areas import Areas
from dsm_platform.stages.summary.config import SummaryConfig
from dsm_platform.stages.summary.estimates import (
    ESTIMATE_COLUMNS,
    correlate_depths,
    estimate_area,
    get_sum_bounds,
)
from dsm_platform.stages.summary.quantities import Quantity, read_quantities
from dsm_platform.stages.summary.zonal_sums import WHOLE_MAP, WINDOW_PX, compute_zonal_sums
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tuning.transforms import clip_to_bounds

MAX_SUMMARY_POLYGONS = 200
"""The number of polygons whose rows the manifest's summary repeats."""


@dataclass(frozen=True)
class _Estimand:
    """One quantity, or the sum of a stock's depths."""

    label: str
    quantities: Sequence[Quantity]
    sums: Sequence[Mapping[int, AreaSums]]
    """For each quantity, its sums by polygon index."""
    correlation: FloatArray


def summarize_releases(
    context: BuildContext, config: SummaryConfig, writer: ArtifactWriter
) -> TotalsSummary:
    """Write a `summary` artifact, and return its summary. Several depths are also summed."""
    *shallower, deepest = (
        read_quantities(context.store, assets) for assets in config.releases.values()
    )
    quantities = [*deepest, *(depth_quantities[0] for depth_quantities in shallower)]
    grid = deepest[0].bands.grid
    if not all(quantity.bands.grid.has_same_cells(grid) for quantity in quantities):
        raise InputError(
            f"{context.partition_key}: its depths are on different grids. Map them all again."
        )
    areas = Areas.read(config.areas, grid)
    band_sets = [quantity.bands for quantity in quantities]
    sums = compute_zonal_sums(band_sets, areas.tree, context.executor.local)
    estimands = [
        _Estimand(quantity.label, [quantity], [sums[index]], np.ones((1, 1)))
        for index, quantity in enumerate(deepest)
    ]
    if shallower:
        depths = [depth for depth in config.releases if depth]
        label = f"{config.target_name} {depths[0][0]:g}–{depths[-1][1]:g} cm"
        correlation = correlate_depths(quantities)
        estimands.append(_Estimand(label, quantities, sums, correlation))
        _write_summed_stock(quantities, correlation, writer)

    table = _tabulate_estimates(estimands, areas, grid)
    unit = deepest[0].bands.unit
    unit_columns = {"unit": pl.lit(unit)}
    total_unit = None
    notes = []
    if per_area_unit := parse_per_area_unit(unit):
        total_unit = per_area_unit.amount
        unit_columns["total_unit"] = pl.lit(total_unit)
    else:
        table = table.drop("^total.*$")
        notes.append(format_no_total_message(unit))
    writer.write_bytes("summary.csv", encode_csv(table.with_columns(**unit_columns)))
    if areas.features:
        polygon_table = table.filter(pl.col("polygon") > 0)
        _write_polygon_layers(polygon_table, areas.features, unit, total_unit, writer)
        states = polygon_table.filter(of=estimands[-1].label)["state"]
        notes.append(f"Polygons: {format_counts(dict(sorted(states.value_counts().rows())))}.")
    return {
        "unit": unit,
        "total_unit": total_unit,
        "rows": table.filter(pl.col("polygon") <= MAX_SUMMARY_POLYGONS).to_dicts(),
        "note": " ".join(notes),
        "errors": [_describe_error_field(quantity) for quantity in deepest],
    }


def _tabulate_estimates(estimands: Sequence[_Estimand], areas: Areas, grid: Grid) -> pl.DataFrame:
    """Return, for each estimand, a row for the whole map and then one for each polygon."""
    indices = range(len(areas.names))
    zones: list[tuple[int, str, float | None, list[str]]] = [(WHOLE_MAP, "whole map", None, [])]
    zones += zip(indices, areas.names, areas.areas_m2, areas.list_geometry_notes(), strict=True)
    rows = []
    for estimand in estimands:
        for index, name, area_m2, notes in zones:
            sums = [sums_by_polygon[index] for sums_by_polygon in estimand.sums]
            estimate = estimate_area(estimand.quantities, sums, estimand.correlation, area_m2, grid)
            state = ", ".join([*notes, *_list_coverage_notes(estimate)]) or "mapped"
            rows.append(
                {"of": estimand.label, "polygon": index + 1, "name": name, "state": state}
                | estimate
            )
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(ESTIMATE_COLUMNS, pl.Float64))


def _list_coverage_notes(estimate: Mapping[str, Any]) -> list[str]:
    """Return why `estimate` does not cover its whole area, or nothing if it does."""
    unmapped_share = float(estimate["share_unmapped"] or 0)
    if unmapped_share == 1:
        return ["off the map"]
    if estimate["hectares"] and estimate["mean"] is None:
        return ["below bedrock"]
    return ["partly mapped"] if unmapped_share > 0.001 else []


def _write_polygon_layers(
    table: pl.DataFrame,
    features: Features,
    unit: str,
    total_unit: str | None,
    writer: ArtifactWriter,
) -> None:
    """Write a GeoPackage with one layer for each estimand in `table`."""
    for (label,), rows in table.group_by("of", maintain_order=True):
        description = f"{label}: means in {unit}"
        if total_unit:
            description += f", totals in {total_unit}"
        write_features(writer.prepare_path("summary.gpkg"), features, rows, description, str(label))


def _describe_error_field(quantity: Quantity) -> dict[str, Any]:
    field = quantity.field
    return {
        "of": quantity.label,
        "correlated_share": float(field.sills.sum() / (field.sills.sum() + field.nugget or 1)),
        "range_m": float(np.exp(np.average(np.log(field.ranges_m), weights=field.sills + 1e-30))),
        "bias_in_sd": field.bias,
        "its_standard_error": field.bias_error,
    }


def _write_summed_stock(
    quantities: Sequence[Quantity], correlation: FloatArray, writer: ArtifactWriter
) -> None:
    """Write the sum of the depths. Each side's margins add like correlated standard deviations."""
    band_sets = [quantity.bands for quantity in quantities]
    first = band_sets[0]
    bounds = get_sum_bounds(quantities)
    path = writer.prepare_path("summed.tif")
    with create_raster(path, first.grid, count=3, compress="deflate") as raster:
        raster.descriptions = first.names
        raster.units = (first.unit,) * 3
        for window in iter_tiles(first.grid.full_window, WINDOW_PX):
            values = [
                [bands.read_band(name, window) for name in first.names] for bands in band_sets
            ]
            is_bedrock = [[bands.read_cells(window).soil_fraction == 0] for bands in band_sets]
            means, lowers, uppers = np.where(is_bedrock, 0, values).swapaxes(0, 1)
            total = means.sum(axis=0)
            # A quantile can lie beyond the mean, and then the margin on its side is 0.
            margins = np.maximum(np.stack([means - lowers, uppers - means], axis=1), 0)
            below, above = np.sqrt(np.einsum("asyx,ab,bsyx->syx", margins, correlation, margins))
            summed = clip_to_bounds(np.array([total, total - below, total + above]), bounds)
            raster.write(summed.astype(np.float32), window=window)

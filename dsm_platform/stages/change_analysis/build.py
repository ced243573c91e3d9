"""Write the tables, polygons, trajectories and figures of a change analysis."""

from typing import cast

import numpy as np
import polars as pl
import shapely

from dsm_platform.analysis import change_tables
from dsm_platform.analysis.trajectories import Changes, remove_seasonality
from dsm_platform.analysis.zones import Zones
from dsm_platform.arrays import BoolArray, FloatArray, StringArray
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, ChangeSummary, Rows
from dsm_platform.covariates.vectors import write_features
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import InputError, format_counts
from dsm_platform.region.series import Change
from dsm_platform.report.change import (
    draw_change_map_figure,
    draw_sankey_figure,
    draw_trajectories_figure,
)
from dsm_platform.report.tables import encode_csv
from dsm_platform.series.period import Period
from dsm_platform.stages.change_analysis.config import ChangeConfig
from dsm_platform.stages.change_analysis.polygon_series import PolygonSeries, compute_polygon_series
from dsm_platform.stages.change_analysis.polygons import ChangePolygons, read_polygons
from dsm_platform.store.artifacts import ArtifactWriter

CAVEAT = (
    "The change is inferred by a model of the differences between locations; it was not measured. "
    "Rely on the interval. The p-values overstate the evidence, since all polygons share one "
    "model's error."
)


def analyse_change(
    context: BuildContext, config: ChangeConfig, writer: ArtifactWriter
) -> ChangeSummary:
    """Write the `change_analysis` artifact, and return its summary."""
    period = config.period
    assert period
    assert period.change_years
    polygons = read_polygons(context, config)
    series = compute_polygon_series(context, config, polygons.zones)
    is_mapped = series.cell_counts > 0
    if not is_mapped.any():
        raise InputError("change.polygons: none holds a cell that is mapped at every date.")

    days = period.calendar.get_middle_days(period.steps).astype("M8[D]")
    months = days.astype("M8[M]").astype(int) % 12
    deseasonalized = remove_seasonality(series.monthly[is_mapped], months)
    changes = _compute_changes(period, deseasonalized, series.change_by_fold[is_mapped])
    groups = {
        name: labels[is_mapped]
        for name, labels in _assign_groups(config.settings, polygons, series).items()
    }
    single_group = np.full(is_mapped.sum(), "all")
    tables = _tabulate_groups(changes, single_group, groups)
    for name, rows in tables.items():
        if rows:
            table = pl.DataFrame(rows, infer_schema_length=None)
            writer.write_bytes(f"{name}.csv", encode_csv(table))
    polygon_table = _tabulate_polygons(polygons.zones, series, changes, groups, is_mapped)
    write_features(writer.prepare_path("polygons.gpkg"), polygons.features, polygon_table, CAVEAT)
    trajectories = _tabulate_trajectories(period, series, deseasonalized, is_mapped)
    trajectories.write_parquet(writer.prepare_path("trajectories.parquet"))

    unit = config.unit
    title = "Model-inferred change in {}, {} to {}".format(config.label, *period.change_years)
    shapes = polygons.zones.tree.geometries[is_mapped]
    transition_rows = tables.get("by_transition")
    group_rows = transition_rows or tables["overall"]
    group_labels = groups["transition"] if transition_rows else single_group
    figures = {
        "change": draw_change_map_figure(
            config.catalogue.grid, shapes, polygon_table.filter(is_mapped), title, unit
        ),
        "trajectories": draw_trajectories_figure(
            days, deseasonalized, group_labels, group_rows, title, unit
        ),
    }
    if polygons.land_uses and transition_rows:
        before, after = (labels[is_mapped] for labels in polygons.land_uses)
        figures["transitions"] = draw_sankey_figure(
            before, after, group_labels, group_rows, title, unit
        )
    for name, png in figures.items():
        writer.write_bytes(f"figures/{name}.png", png)

    state_counts = dict(sorted(polygon_table["state"].value_counts().rows()))
    summary = {
        "caveat": CAVEAT,
        "years": period.change_years,
        "unit": unit,
        "polygons": state_counts,
        **tables,
        "note": f"Polygons: {format_counts(state_counts)}.",
    }
    if revisits := context.get_summary(FINAL_ENSEMBLE).get("revisits"):
        summary["revisits"] = revisits
    return cast(ChangeSummary, summary)


def _compute_changes(
    period: Period, deseasonalized: FloatArray, change_by_fold: FloatArray
) -> Changes:
    """Return the changes of the (polygons, steps) series `deseasonalized`, from annual means."""
    assert period.change_years
    steps = np.array(period.steps)
    annual_means = [
        deseasonalized[:, np.isin(steps, year_steps)].mean(axis=1)
        for year_steps in period.steps_by_year.values()
    ]
    years = list(period.steps_by_year)
    return Changes(years, np.transpose(annual_means), period.change_years, change_by_fold)


def _assign_groups(
    settings: Change, polygons: ChangePolygons, series: PolygonSeries
) -> dict[str, StringArray]:
    """Return each polygon's label under every grouping that `settings` define."""
    groups = {}
    if polygons.land_uses:
        transitions = [
            f"{before} → {after}" if before and after else ""
            for before, after in zip(*polygons.land_uses, strict=True)
        ]
        groups["transition"] = np.array(transitions)
    climate = {}
    for name, source in polygons.climate.items():
        values = series.layer_means[source] if isinstance(source, str) else source
        climate[name] = np.where(series.cell_counts > 0, values, np.nan)
    regimes = settings.regimes or dict(list(settings.climate.items())[:1])
    for name, bin_edges in (("climate", settings.climate), ("regime", regimes)):
        if bin_edges:
            groups[name] = change_tables.assign_bins(climate, bin_edges)
    return groups


def _tabulate_groups(
    changes: Changes, single_group: StringArray, groups: dict[str, StringArray]
) -> dict[str, Rows]:
    """Return the table of the overall change, and those by and within each grouping."""
    tables = {"overall": change_tables.summarize_by_group(changes, "part", single_group)}
    for name, labels in groups.items():
        tables[f"by_{name}"] = change_tables.summarize_by_group(changes, name, labels)
    for outer, inner in (("regime", "transition"), ("transition", "climate")):
        if outer in groups and inner in groups:
            tables[f"within_{outer}s"] = change_tables.compare_within_groups(
                changes, (outer, groups[outer]), (inner, groups[inner])
            )
    return tables


def _tabulate_polygons(
    zones: Zones,
    series: PolygonSeries,
    changes: Changes,
    groups: dict[str, StringArray],
    is_mapped: BoolArray,
) -> pl.DataFrame:
    """Return a row for each polygon of the file, with its `state` and, if mapped, its change."""
    has_area = shapely.area(zones.tree.geometries) > 0
    states = np.select(
        [~has_area, ~is_mapped, zones.is_subcell],
        ["without an area", "off the map", "smaller than a cell"],
        "analysed",
    )
    annual_means = {
        f"mean_{year}": means
        for year, means in zip(changes.compared_years, changes.compared_means, strict=True)
    }
    estimates = pl.DataFrame(
        changes.estimate_mean_change(np.array([index])) for index in range(is_mapped.sum())
    ).with_columns(
        **annual_means,
        share_inside_aoa=series.share_inside_aoa[is_mapped],
        polygon=np.flatnonzero(is_mapped) + 1,
        **groups,
    )
    table = pl.DataFrame(
        {
            "polygon": np.arange(len(states)) + 1,
            "state": states,
            "cells": series.cell_counts.astype(int),
        }
    )
    return table.join(estimates, on="polygon", how="left", maintain_order="left")


def _tabulate_trajectories(
    period: Period, series: PolygonSeries, deseasonalized: FloatArray, is_mapped: BoolArray
) -> pl.DataFrame:
    """Return a row for each mapped polygon at each date."""
    dates = period.calendar.get_first_days(period.steps).astype("M8[D]")
    return pl.DataFrame(
        {
            "polygon": np.repeat(np.flatnonzero(is_mapped) + 1, len(dates)),
            "date": np.tile(dates, is_mapped.sum()),
            "model_inferred": series.monthly[is_mapped].ravel(),
            "without_season": deseasonalized.ravel(),
        }
    )

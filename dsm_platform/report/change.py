"""Figures of model-inferred change: its map, its trajectories and the land-use transitions."""

from typing import Any

import numpy as np
import polars as pl
import shapely
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import CenteredNorm, ListedColormap
from matplotlib.patches import Patch
from matplotlib.path import Path

from dsm_platform.analysis.trajectories import CHANGE_COLUMN, NOT_DETECTABLE
from dsm_platform.arrays import FloatArray, StringArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.report.canvas import GREY, append_unit, open_canvas
from dsm_platform.report.labels import Rows
from dsm_platform.report.maps import plot_raster

MAX_TRAJECTORIES = 10
NOT_DETECTABLE_COLOUR = "#d4d4d4"


def draw_change_map_figure(
    grid: Grid, shapes: Any, polygons: pl.DataFrame, title: str, unit: str
) -> bytes:
    """Return a PNG with two maps: the change in every polygon, and only the detectable change.

    `shapes` holds one geometry for each row of `polygons`, in the pixel coordinates of `grid`.
    """
    change = polygons[CHANGE_COLUMN].to_numpy()
    is_detectable = (polygons["verdict"] != NOT_DETECTABLE).to_numpy()
    colour_scale = _make_colour_scale(change)
    outlines = [_make_outline(grid, shape) for shape in shapes]
    colours = colour_scale.to_rgba(change)
    grey = ListedColormap([NOT_DETECTABLE_COLOUR])(0)
    panels = {
        "Estimate": colours,
        "Where detectable": np.where(is_detectable[:, None], colours, grey),
    }
    with open_canvas(2, (4.8, 4.2)) as canvas:
        for axes, (panel_title, face_colours) in zip(canvas.axes, panels.items(), strict=True):
            plot_raster(axes, grid, np.full((1, 1), np.nan))
            collection = PathCollection(
                outlines, facecolors=face_colours, edgecolors="#777", linewidths=0.3
            )
            collection.set_transform(axes.transData)
            axes.add_collection(collection, autolim=False)
            axes.set_title(panel_title)
        canvas.figure.colorbar(colour_scale, ax=canvas.axes, shrink=0.75, label=unit)
        handle = Patch(color=NOT_DETECTABLE_COLOUR)
        canvas.figure.legend([handle], [NOT_DETECTABLE], loc="outside lower center")
        canvas.figure.suptitle(title)
        return canvas.render_png()


def draw_trajectories_figure(
    dates: Any, trajectories: FloatArray, groups: StringArray, rows: Rows, title: str, unit: str
) -> bytes:
    """Return a PNG of the largest groups' mean trajectories, and their change with its interval.

    `trajectories` is (polygons, dates) and deseasonalised, and `groups` is (polygons,). `rows` has
    one row for each group, whose first value is the group's name.
    """
    min_count = sorted((row["polygons"] for row in rows), reverse=True)[:MAX_TRAJECTORIES][-1]
    shown_rows = [row for row in rows if row["polygons"] >= min_count][:MAX_TRAJECTORIES]
    with open_canvas(2, (5.2, 3.8)) as canvas:
        line_axes, interval_axes = canvas.axes
        labels = []
        for index, row in enumerate(shown_rows):
            name = next(iter(row.values()))
            colour = colormaps["tab10"](index)
            line_axes.plot(dates, trajectories[groups == name].mean(axis=0), c=colour)
            interval_axes.hlines(index, row["low95"], row["high95"], colour)
            face_colour = "white" if row["verdict"] == NOT_DETECTABLE else colour
            interval_axes.plot(row[CHANGE_COLUMN], index, "o", c=colour, mfc=face_colour)
            labels.append(f"{name} ({row['polygons']})")
        line_axes.set(ylabel=append_unit("Deseasonalised mean", unit))
        interval_axes.axvline(0, c=GREY, lw=1)
        interval_axes.set_yticks(range(len(shown_rows)), labels)
        interval_axes.set(
            xlabel=append_unit("Change and 95% interval", unit), ylim=(len(shown_rows) - 0.5, -0.5)
        )
        canvas.figure.suptitle(title)
        return canvas.render_png()


def draw_sankey_figure(
    before: StringArray,
    after: StringArray,
    transitions: StringArray,
    rows: Rows,
    title: str,
    unit: str,
) -> bytes:
    """Return a PNG with one ribbon for each transition, whose width is its polygon count.

    `before`, `after` and `transitions` are (polygons,). `rows` has one row for each transition.
    """
    first_indices = [int(np.argmax(transitions == row["transition"])) for row in rows]
    land_uses_by_side = (before[first_indices], after[first_indices])
    counts = np.array([row["polygons"] for row in rows])
    colour_scale = _make_colour_scale(np.array([row[CHANGE_COLUMN] for row in rows]))
    gap = 0.03 * counts.sum()
    x = np.linspace(0, 1, 50)
    with open_canvas(1, (6.5, 4.4)) as canvas:
        (axes,) = canvas.axes
        tops = np.empty((2, len(rows)))
        for side, land_uses in enumerate(land_uses_by_side):
            order = np.lexsort((land_uses_by_side[1 - side], land_uses))
            names, ranks = np.unique(land_uses, return_inverse=True)
            tops[side, order] = np.cumsum(counts[order]) - counts[order] + gap * ranks[order]
            for name in names:
                top = tops[side, land_uses == name].min()
                count = counts[land_uses == name].sum()
                axes.bar(side + (side - 0.5) * 0.03, count, 0.03, top, color="#444")
                position = (side + (side - 0.5) * 0.1, top + count / 2)
                axes.text(*position, f"{name} ({count})", ha=("right", "left")[side], va="center")
        for row, left, right, count in zip(rows, *tops, counts, strict=True):
            edge = left + (right - left) * x**2 * (3 - 2 * x)
            is_detectable = row["verdict"] != NOT_DETECTABLE
            colour = (
                colour_scale.to_rgba(row[CHANGE_COLUMN]) if is_detectable else NOT_DETECTABLE_COLOUR
            )
            axes.fill_between(x, edge, edge + count, fc=colour, ec="white", alpha=0.9)
        axes.invert_yaxis()
        axes.set(title=title, xlim=(-0.45, 1.45))
        axes.set_axis_off()
        label = f"{append_unit('Change', unit)}; grey is {NOT_DETECTABLE}"
        canvas.figure.colorbar(colour_scale, ax=axes, location="bottom", shrink=0.5, label=label)
        return canvas.render_png()


def _make_colour_scale(change: FloatArray) -> Any:
    return ScalarMappable(CenteredNorm(halfrange=np.abs(change).max() or 1), "BrBG")


def _make_outline(grid: Grid, shape: Any) -> Path:
    """Convert `shape`, in pixel coordinates, to a path in the CRS of `grid`."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(shape)))
    pixel_rings = (shapely.get_coordinates(ring).T for ring in rings)
    crs_rings = (np.transpose(grid.get_coordinates(rows, cols)) for cols, rows in pixel_rings)
    return Path.make_compound_path(*(Path(ring, closed=True) for ring in crs_rings))

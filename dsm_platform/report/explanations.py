"""Figures of feature importance, accumulated local effects and mapped SHAP values."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.mapping.palette import generate_colours
from dsm_platform.report.canvas import BLUE, GREY, append_unit, open_canvas
from dsm_platform.report.labels import EXPLANATION_LABELS, Rows
from dsm_platform.report.maps import plot_raster

MAX_BARS = 25
MAX_CURVES = 12
MAX_MAPS = 6


def draw_ranking_figure(ranking: Rows, method: str, measure: str) -> bytes:
    """Return a PNG bar chart of the importances in `ranking`, with their standard errors."""
    if method == "context":
        rows: Rows = sorted(
            ranking, key=lambda row: (row["name"][0], len(row["name"]), row["name"])
        )
    else:
        rows = ranking[:MAX_BARS]
    importances = [row["importance"] for row in rows]
    errors = [row["standard_error"] for row in rows]
    with open_canvas(1, (5.2, 1.1 + 0.2 * len(rows))) as canvas:
        (axes,) = canvas.axes
        axes.barh(range(len(rows)), importances, xerr=errors, color=BLUE, error_kw={"lw": 0.8})
        axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
        axes.axvline(0, c=GREY, lw=0.8)
        title = EXPLANATION_LABELS[method]
        axes.set(title=title, xlabel=f"{measure}, ± SE", ylim=(len(rows) - 0.4, -0.6))
        return canvas.render_png()


def draw_effects_figure(
    edges: Mapping[str, FloatArray],
    curves: Mapping[str, FloatArray],
    outputs: Sequence[str],
    unit: str,
) -> bytes:
    """Return a PNG of the largest accumulated local effects, on a shared y axis.

    `edges` holds each layer's sample quantiles, and `curves` its effects, (edges, outputs).
    """
    shown = sorted(curves, key=lambda name: -np.abs(curves[name]).mean())[:MAX_CURVES]
    colours = np.array(list(islice(generate_colours(), len(outputs)))) / 255
    with open_canvas(len(shown), (2.6, 2.2), max_columns=4) as canvas:
        for axes, name in zip(canvas.axes, shown, strict=True):
            axes.sharey(canvas.axes[0])
            axes.set_prop_cycle(color=list(colours))
            axes.axhline(0, c=GREY, lw=0.8)
            lines = axes.plot(edges[name], curves[name], ".-", ms=3, lw=1.2)
            axes.set(xlabel=name)
            axes.locator_params(nbins=4)
        canvas.figure.supylabel(append_unit("Accumulated effect", unit), size=9)
        if len(outputs) > 1:
            canvas.figure.legend(lines, outputs, loc="outside lower center", ncols=6)
        return canvas.render_png()


def draw_shap_maps_figure(grid: Grid, maps: Mapping[str, FloatArray], unit: str) -> bytes:
    """Return a PNG of the `maps` with the largest absolute SHAP values, on one colour scale."""
    shown = sorted(maps, key=lambda name: -np.nansum(np.abs(maps[name])))[:MAX_MAPS]
    limit = np.nanquantile(np.abs(maps[shown[0]]), 0.99)
    with open_canvas(len(shown), (3.6, 3.2), max_columns=3) as canvas:
        for axes, name in zip(canvas.axes, shown, strict=True):
            image = plot_raster(axes, grid, maps[name], cmap="RdBu_r", vmin=-limit, vmax=limit)
            axes.set_title(name)
        label = append_unit("SHAP value", unit)
        canvas.figure.colorbar(image, ax=canvas.axes, shrink=0.6, extend="both", label=label)
        return canvas.render_png()

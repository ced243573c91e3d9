"""Raster thumbnails, and figures of rasters and of sample locations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from upath import UPath

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.mapping.palette import Palette
from dsm_platform.report.canvas import BLUE, GREEN, GREY, RED, append_unit, open_canvas

THUMBNAIL_PX = 480
MAX_LABELLED_CLASSES = 40
MAX_LEGEND_GROUPS = 12
OUTSIDE_AOA_RGBA = (0.93, 0.93, 0.93, 0.7)
OUTSIDE_AOA_HATCH = "////"
ROLE_COLOURS = {"train": BLUE, "test": RED, "calibration": GREEN, "buffer": GREY}


def read_thumbnail(path: UPath, max_side_px: int = THUMBNAIL_PX) -> FloatArray:
    """Return a raster's first band, at most `max_side_px` wide and high, with NaN for nodata."""
    with open_raster(path) as dataset:
        step = max(1, max(dataset.shape) / max_side_px)
        shape = tuple(max(1, round(size / step)) for size in dataset.shape)
        return dataset.read(1, out_shape=shape, masked=True).astype(np.float32).filled(np.nan)


def compute_colour_range(values: FloatArray) -> tuple[float, float]:
    """Return the 2% and 98% quantiles of `values`, so that outliers do not compress the scale."""
    low, high = np.nanquantile(values, [0.02, 0.98]) if np.isfinite(values).any() else (0, 1)
    return float(low), float(high)


def draw_prediction_figure(
    grid: Grid, prediction: FloatArray, aoa: FloatArray, label: str, palette: Palette | None
) -> bytes:
    """Return a PNG of `prediction`, shaded and hatched where `aoa` is 0. Both are (rows, cols)."""
    with open_canvas(1, (8.0, 6.4)) as canvas:
        (axes,) = canvas.axes
        if palette:
            handles, labels = plot_classes(axes, grid, prediction, palette)
            axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.02, 1), title=label)
        else:
            low, high = compute_colour_range(prediction)
            image = plot_raster(axes, grid, prediction, cmap="viridis", vmin=low, vmax=high)
            canvas.figure.colorbar(image, shrink=0.7, extend="both", label=label)
        is_outside = aoa == 0
        if is_outside.any():
            handle = _plot_outside_overlay(axes, grid, is_outside)
            canvas.figure.legend(handles=[handle], loc="outside lower center")
        return canvas.render_png()


def _plot_outside_overlay(axes: Axes, grid: Grid, is_outside: BoolArray) -> Patch:
    """Shade the cells outside the area of applicability, and return the legend handle."""
    overlay = plot_raster(
        axes, grid, np.where(is_outside, 1, np.nan), cmap=ListedColormap([OUTSIDE_AOA_RGBA])
    )
    # Without hatching, a shaded class could be mistaken for a pale one. Contours need 2 × 2 cells.
    if min(is_outside.shape) > 1:
        axes.contourf(
            is_outside,
            [0.5, 2],
            colors="none",
            hatches=[OUTSIDE_AOA_HATCH],
            extent=overlay.get_extent(),
            origin="upper",
        )
    label = "Outside the area of applicability"
    return Patch(fc=OUTSIDE_AOA_RGBA, ec="black", hatch=OUTSIDE_AOA_HATCH, label=label)


def plot_classes(
    axes: Axes, grid: Grid, codes: FloatArray, palette: Palette
) -> tuple[list[Patch], list[str]]:
    """Plot the raster `codes`, and return legend handles and labels for the classes in it."""
    colours = np.array(palette.colours) / 255
    class_count = len(palette.codes)
    indices = np.full(codes.shape, np.nan)
    for index, code in enumerate(palette.codes):
        indices[codes == np.float32(code)] = index
    colour_map = ListedColormap(colours)
    plot_raster(axes, grid, indices, cmap=colour_map, vmin=-0.5, vmax=class_count - 0.5)
    present = [index for index in range(class_count) if (indices == index).any()]
    labelled = present[:MAX_LABELLED_CLASSES]
    handles = [Patch(color=colours[index]) for index in labelled]
    return handles, [palette.names[index] for index in labelled]


def draw_continuous_overview_figure(
    grid: Grid, bands: Mapping[str, FloatArray], name: str, unit: str
) -> bytes:
    """Return a PNG of the prediction, the width of its interval and the area of applicability."""
    with open_canvas(3) as canvas:
        width = bands["upper90"] - bands["lower90"]
        panels = ((name, bands["prediction"], "viridis"), ("90% interval width", width, "magma"))
        for axes, (title, values, colour_map) in zip(canvas.axes, panels, strict=False):
            low, high = compute_colour_range(values)
            image = plot_raster(axes, grid, values, cmap=colour_map, vmin=low, vmax=high)
            canvas.figure.colorbar(image, shrink=0.75, extend="both", label=unit)
            axes.set_title(append_unit(title, unit))
        plot_applicability(canvas.axes[2], grid, bands["aoa"])
        # Only the first panel labels its y axis, which leaves space for the colour bars.
        for axes in canvas.axes[1:]:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
        return canvas.render_png()


def draw_composition_overview_figure(
    grid: Grid, bands: Mapping[str, FloatArray], parts: Sequence[str]
) -> bytes:
    """Return a PNG of the band of each of `parts`, and of the area of applicability."""
    with open_canvas(len(parts) + 1, max_columns=2) as canvas:
        for axes, part in zip(canvas.axes, parts, strict=False):
            low, high = compute_colour_range(bands[part])
            image = plot_raster(axes, grid, bands[part], cmap="viridis", vmin=low, vmax=high)
            canvas.figure.colorbar(image, shrink=0.75, extend="both", label="%")
            axes.set_title(part)
        plot_applicability(canvas.axes[-1], grid, bands["aoa"])
        return canvas.render_png()


def plot_applicability(axes: Axes, grid: Grid, aoa: FloatArray) -> None:
    """Plot the band `aoa`, with the cells outside the area of applicability in red."""
    plot_raster(axes, grid, aoa, cmap=ListedColormap([RED, "#ddd"]), vmin=0, vmax=1)
    axes.set_title("Outside the area of applicability (red)")


def draw_samples_figure(
    grid: Grid,
    valid_mask: FloatArray | None,
    rows: IntArray,
    cols: IntArray,
    panels: Mapping[str, Mapping[str, BoolArray]],
) -> bytes:
    """Return a PNG of the samples at the cells `rows` and `cols`, over the raster `valid_mask`.

    `panels` maps each panel's title to its groups, and each group's label to a (samples,) mask.
    """
    x, y = grid.get_coordinates(rows + 0.5, cols + 0.5)
    marker_size = float(np.clip(12_000 / max(1, len(rows)), 1, 14))
    with open_canvas(len(panels), (5.2, 4.0)) as canvas:
        for axes, (title, groups) in zip(canvas.axes, panels.items(), strict=True):
            if valid_mask is None:
                axes.set_aspect(1 / np.cos(np.radians(y.mean())), adjustable="datalim")
            else:
                colour_map = ListedColormap(["white", "#e4e4e4"])
                plot_raster(axes, grid, valid_mask, cmap=colour_map, vmin=0, vmax=1)
            for index, (name, mask) in enumerate(groups.items()):
                colour = ROLE_COLOURS.get(name, colormaps["tab10"](index % 10))
                label = f"{name} ({mask.sum():,})"
                axes.scatter(x[mask], y[mask], marker_size, color=colour, linewidths=0, label=label)
            if 0 < len(groups) <= MAX_LEGEND_GROUPS:
                marker_scale = (24 / marker_size) ** 0.5
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=marker_scale)
            axes.set_title(title)
        return canvas.render_png()


def plot_raster(axes: Axes, grid: Grid, values: FloatArray, **imshow_options: Any) -> AxesImage:
    """Plot `values`, (rows, cols) at any resolution, over the extent of `grid`."""
    (left, right), (top, bottom) = grid.get_coordinates(
        np.array([0.0, grid.height]), np.array([0.0, grid.width])
    )
    # A degree of longitude is shorter than one of latitude.
    aspect = 1 / np.cos(np.radians((top + bottom) / 2)) if grid.is_geographic else 1
    extent = (left, right, bottom, top)
    image = axes.imshow(
        values, extent=extent, aspect=aspect, interpolation="nearest", **imshow_options
    )
    axes.set_ylim(min(bottom, top), max(bottom, top))
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.tick_params(labelsize=7)
    unit = grid.unit.replace("metre", "m").replace("degree", "°")
    x_label, y_label = ("Longitude", "Latitude") if grid.is_geographic else ("Easting", "Northing")
    axes.set_xlabel(append_unit(x_label, unit), size=7)
    axes.set_ylabel(append_unit(y_label, unit), size=7)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))
    return image

"""Figures for a class target: the confusion matrix and the class map."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.mapping.palette import Palette
from dsm_platform.report.canvas import BLUE, ORANGE, open_canvas
from dsm_platform.report.labels import Rows
from dsm_platform.report.maps import (
    MAX_LABELLED_CLASSES,
    plot_applicability,
    plot_classes,
    plot_raster,
)


def draw_confusion_figure(counts: IntArray, class_scores: Rows, title: str) -> bytes:
    """Return a PNG of the most frequent classes' confusion matrix and per-class accuracies.

    `counts` is (observed classes, mapped classes), and `class_scores` has one row for each class.
    """
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_LABELLED_CLASSES])
    rows = [class_scores[index] for index in shown]
    names = [row["class"] for row in rows]
    positions = np.arange(len(shown))
    fractions = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[np.ix_(shown, shown)]
    side_inches = max(3.6, 1.2 + 0.3 * len(shown))
    with open_canvas(2, (side_inches + 0.4, side_inches + 0.4)) as canvas:
        matrix_axes, accuracy_axes = canvas.axes
        matrix_axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, col), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
            text_colour = "white" if fractions[row, col] > 0.55 else "black"
            matrix_axes.text(
                col, row, str(count or ""), ha="center", va="center", size=7, color=text_colour
            )
        matrix_axes.set_xticks(positions, names, rotation=60, ha="right")
        matrix_axes.set_yticks(positions, names)
        accuracy = f"{counts.trace() / counts.sum():.1%} of {counts.sum():,} samples correct"
        matrix_axes.set(xlabel="Mapped", ylabel="Observed", title=f"{title}: {accuracy}")
        for key, label, offset, colour in (
            ("users_accuracy", "user's", -0.15, BLUE),
            ("producers_accuracy", "producer's", 0.15, ORANGE),
        ):
            value, low, high = (
                np.array([row[key + suffix] for row in rows], float)
                for suffix in ("", "_low", "_high")
            )
            accuracy_axes.hlines(positions + offset, low, high, colour, lw=1)
            accuracy_axes.plot(value, positions + offset, "o", c=colour, ms=4, label=label)
        accuracy_axes.set(xlim=(-0.03, 1.03), ylim=matrix_axes.get_ylim(), yticks=[])
        accuracy_axes.set(xlabel="Accuracy, with its 95% interval")
        accuracy_axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return canvas.render_png()


def draw_class_overview_figure(
    grid: Grid, bands: Mapping[str, FloatArray], title: str, palette: Palette
) -> bytes:
    """Return a PNG of the classes, the size of the prediction set and the area of applicability."""
    with open_canvas(3) as canvas:
        class_axes, size_axes, applicability_axes = canvas.axes
        handles, labels = plot_classes(class_axes, grid, bands["prediction"], palette)
        class_axes.set_title(title)
        canvas.figure.legend(handles, labels, loc="outside lower center", ncols=7)
        image = plot_raster(size_axes, grid, bands["set_size90"], cmap="magma", vmin=1)
        canvas.figure.colorbar(image, shrink=0.75, label="classes", ticks=MaxNLocator(integer=True))
        size_axes.set_title("Size of the 90% set")
        plot_applicability(applicability_axes, grid, bands["aoa"])
        return canvas.render_png()

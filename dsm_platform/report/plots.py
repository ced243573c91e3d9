"""Figures of the hyperparameter search, the validation results and interval coverage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from dsm_platform.arrays import FloatArray
from dsm_platform.report.canvas import BLUE, GREEN, GREY, ORANGE, RED, append_unit, open_canvas
from dsm_platform.report.labels import LABELS, Rows
from dsm_platform.validation.metrics import compute_r2, compute_rmse, convert_to_loss


def draw_search_figure(summary: Mapping[str, Any], unit: str) -> bytes:
    """Return a PNG of each family's fully trained configurations, one-SE threshold and selection.

    `summary` is that of a tuned_configs artifact, and `unit` is the target's.
    """
    metric = summary["metric"]
    score_label = append_unit(LABELS[metric], unit if metric in ("rmse", "mae") else "")
    trained = [row for row in summary["leaderboard"] if row["budget"] == 1]
    selected = {row["family"]: row for row in trained if row["weight"] is not None}
    with open_canvas(len(selected), (3.6, 3.0), max_columns=3) as canvas:
        for axes, family in zip(canvas.axes, sorted(selected), strict=True):
            rows = [row for row in trained if row["family"] == family]
            _plot_family(axes, rows, selected[family], metric)
            axes.axhline(summary["baseline_cv"][metric], c=GREY, ls=":", label="baseline")
            axes.set(title=family, xlabel="Size (parameters or nodes)", ylabel=score_label)
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            axes.locator_params("x", nbins=4)
        legend = axes.get_legend_handles_labels()
        canvas.figure.legend(*legend, loc="outside lower center", ncols=min(3 * len(selected), 5))
        return canvas.render_png()


def _plot_family(axes: Axes, rows: Rows, selected: Mapping[str, Any], metric: str) -> None:
    """Plot one family's leaderboard `rows`.

    The one-SE rule uses `paired_standard_error`, which only finalists have. A summary stored
    without it gets error bars from `standard_error`, and no threshold.
    """

    def get_columns(table: Rows, *names: str) -> list[list[float]]:
        return [[row[name] for row in table] for name in names]

    if selected.get("paired_standard_error") is None:
        error_key = "standard_error"
        finalists = [row for row in rows if row["seeds"] == selected["seeds"]]
    else:
        error_key = "paired_standard_error"
        finalists = [row for row in rows if row[error_key] is not None]
        best = min(finalists, key=lambda row: convert_to_loss(metric, row["score"]))
        loss_limit = convert_to_loss(metric, best["score"]) + best[error_key]
        axes.axhline(convert_to_loss(metric, loss_limit), c=RED, ls="--", lw=1, label="one SE")
    others = [row for row in rows if row not in finalists]
    axes.plot(*get_columns(others, "size", "score"), ".", c=GREY, label="one seed")
    sizes, scores, errors = get_columns(finalists, "size", "score", error_key)
    axes.errorbar(sizes, scores, errors, fmt="o", c=BLUE, label="finalist ± SE")
    axes.plot(selected["size"], selected["score"], "*", c=RED, ms=14, zorder=3, label="selected")


def draw_scatter_figure(panels: Mapping[str, tuple[FloatArray, FloatArray]], unit: str) -> bytes:
    """Return a PNG of observed against predicted values.

    `panels` maps each panel's title to its observed and predicted values, all (samples,).
    """
    values = np.array(list(panels.values()))
    limits = (values.min(), values.max())
    opacity = float(np.clip(400 / values.shape[2], 0.05, 0.7))
    with open_canvas(len(panels), (3.8, 3.8), max_columns=3) as canvas:
        for axes, (title, (observed, predicted)) in zip(canvas.axes, panels.items(), strict=True):
            axes.plot(limits, limits, c=GREY, lw=1)
            axes.scatter(predicted, observed, 10, BLUE, alpha=opacity, linewidths=0)
            rmse = compute_rmse(observed, predicted)
            scores = f"RMSE {rmse:.3g}, R² {compute_r2(observed, predicted):.2f}"
            axes.set(title=f"{title}\n{scores}", aspect=1)
            axes.set(xlabel=append_unit("Predicted", unit), ylabel=append_unit("Observed", unit))
        return canvas.render_png()


def draw_distributions_figure(observed: FloatArray, predicted: FloatArray, label: str) -> bytes:
    """Return a PNG of the histograms of `observed` and `predicted`, with shared bins."""
    edges = np.histogram_bin_edges(np.r_[observed, predicted], 40).tolist()
    with open_canvas(1, (5.0, 2.8)) as canvas:
        (axes,) = canvas.axes
        axes.hist(observed, edges, color=GREY, alpha=0.5, label="observed")
        axes.hist(predicted, edges, color=BLUE, histtype="step", lw=1.5, label="predicted")
        axes.set(xlabel=label, ylabel="Samples")
        axes.legend()
        return canvas.render_png()


def draw_distances_figure(distances_m: Mapping[str, FloatArray]) -> bytes:
    """Return a PNG of the ECDF of each set's distances to the nearest training sample.

    A set's score is representative of the map if their curves are close.
    """
    with open_canvas(1, (5.0, 3.6)) as canvas:
        (axes,) = canvas.axes
        colours = {"map": "black", "validation": BLUE, "test": RED, "calibration": GREEN}
        levels = np.linspace(0, 1, 201)
        for name, values in distances_m.items():
            axes.plot(np.quantile(values, levels), levels, c=colours.get(name, GREY), label=name)
        axes.set(xlabel="Distance to the nearest training sample (m)", ylabel="Cumulative fraction")
        axes.legend()
        return canvas.render_png()


def draw_coverage_figure(subsets: Rows, blocks: Rows) -> bytes:
    """Return a PNG of the 90% coverage in `subsets` of the test set, and in spatial `blocks`."""
    with open_canvas(2, (4.6, max(3.4, 0.18 * len(subsets)))) as canvas:
        subset_axes, block_axes = canvas.axes
        names = [f"{row['part']} ({row['n']:,})" for row in subsets]
        subset_axes.plot([row["coverage"] for row in subsets], names, "o", c=BLUE, label="coverage")
        for side, marker, colour in (("lower", ">", GREY), ("upper", "<", ORANGE)):
            if f"{side}_holds" in subsets[0]:
                coverages = [row[f"{side}_holds"] for row in subsets]
                label = f"{side} bound alone"
                subset_axes.plot(coverages, names, marker, c=colour, ms=4, label=label)
        subset_axes.axvline(0.9, c=RED, ls="--", lw=1)
        subset_axes.set(xlabel="Fraction of test samples covered at the 90% level")
        subset_axes.invert_yaxis()
        block_axes.plot(
            [row["n"] for row in blocks],
            [row["coverage"] for row in blocks],
            "o",
            c=BLUE,
            alpha=0.5,
        )
        block_axes.axhline(0.9, c=RED, ls="--", lw=1)
        block_axes.set(xlabel="Test samples in the block", ylabel="Coverage", ylim=(-0.03, 1.03))
        canvas.figure.legend(loc="outside upper center", ncols=3)
        return canvas.render_png()


def draw_design_comparison_figure(designs: Rows, metric: str) -> bytes:
    """Return a PNG of each validation design's estimate of `metric` beside its test score.

    A design is good if the two are close, whatever the size of its estimate.
    """
    names = [row["design"] for row in designs]
    validation_scores = [row[f"promised_{metric}"] for row in designs]
    test_scores = [row[f"delivered_{metric}"] for row in designs]
    with open_canvas(1, (5.0, 3.0)) as canvas:
        (axes,) = canvas.axes
        axes.hlines(names, validation_scores, test_scores, GREY, lw=1)
        axes.plot(validation_scores, names, "o", c=BLUE, label="estimated by validation")
        axes.plot(test_scores, names, "s", c=RED, label="measured on the test set")
        axes.set(xlabel=LABELS[metric])
        canvas.figure.legend(loc="outside upper center", ncols=2)
        return canvas.render_png()


def draw_histogram_figure(
    values: FloatArray, label: str, reference_lines: Mapping[str, float]
) -> bytes:
    """Return a PNG histogram of `values`, with a vertical line at each of `reference_lines`."""
    with open_canvas() as canvas:
        (axes,) = canvas.axes
        axes.hist(values, 40, color=BLUE)
        for name, position in reference_lines.items():
            axes.axvline(position, c=RED, ls="--", lw=1, label=f"{name} {position:.3g}")
        if reference_lines:
            axes.legend()
        axes.set(xlabel=label, ylabel="Samples")
        return canvas.render_png()

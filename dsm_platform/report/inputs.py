"""Figures of a target's values and of the covariates' collinearity."""

from collections.abc import Mapping

from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from dsm_platform.arrays import FloatArray
from dsm_platform.report.canvas import BLUE, GREY, RED, open_canvas
from dsm_platform.report.labels import Rows

CONVENTIONAL_VIF_LIMIT = 5
MAX_LABELLED_LAYERS = 70


def draw_target_figure(
    values: FloatArray | Mapping[str, int],
    label: str,
    counts_by_year: Mapping[int, int],
    parts: list[str],
) -> bytes:
    """Return a PNG of the target's distribution, and of `counts_by_year` unless it is empty.

    `values` is (samples,), (samples, parts) for a composition, or the sample count of each class.
    """
    count_label = "Samples outside the test set"
    class_count = len(values) if isinstance(values, Mapping) else 0
    with open_canvas(2 if counts_by_year else 1, (4.2, max(3.6, 0.16 * class_count))) as canvas:
        axes = canvas.axes[0]
        if isinstance(values, Mapping):
            axes.bar_label(axes.barh(list(values), list(values.values()), color=BLUE), padding=2)
            axes.set(xlabel=count_label, title=label, ylim=(class_count - 0.5, -0.5))
        else:
            if parts:
                axes.hist(values, 25, histtype="step", lw=1.5, label=parts)
                axes.legend()
            else:
                axes.hist(values, 40, color=BLUE)
            axes.set(xlabel=label, ylabel=count_label)
        if counts_by_year:
            year_axes = canvas.axes[1]
            years = list(counts_by_year)
            year_axes.bar(years, list(counts_by_year.values()), color=BLUE)
            year_axes.set(xlabel="Year of sampling", xlim=(min(years) - 1, max(years) + 1))
            year_axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return canvas.render_png()


def draw_screening_figure(correlation: FloatArray, layers: Rows) -> bytes:
    """Return a PNG of `correlation`, (layers, layers), and of the variance inflation factors."""
    names = [row["layer"] for row in layers]
    side_inches = min(max(3.6, 0.13 * len(layers)), 9)
    with open_canvas(2, (side_inches + 1.2, side_inches + 0.8)) as canvas:
        matrix_axes, vif_axes = canvas.axes
        image = matrix_axes.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
        canvas.figure.colorbar(image, label="Pearson correlation", shrink=0.7)
        colours = [GREY if row["pruned"] else BLUE for row in layers]
        vif_axes.barh(range(len(layers)), [row["vif"] for row in layers], color=colours, log=True)
        vif_axes.axvline(CONVENTIONAL_VIF_LIMIT, c=RED, ls="--", lw=1)
        vif_axes.set(
            xlabel="Variance inflation factor (grey: pruned)",
            ylim=matrix_axes.get_ylim(),
            yticks=[],
        )
        vif_axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        vif_axes.xaxis.set_minor_formatter(NullFormatter())
        if len(names) <= MAX_LABELLED_LAYERS:
            matrix_axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
            matrix_axes.set_yticks(range(len(names)), names, fontsize=7)
        return canvas.render_png()

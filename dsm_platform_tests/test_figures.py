"""The tests' fast renderer must not hide a difference between two figures."""

import pytest

from dsm_platform.report.canvas import open_canvas
from dsm_platform_tests.figures import render_png_without_layout


def render_figure(edit=lambda axes: None):
    with open_canvas() as canvas:
        (axes,) = canvas.axes
        axes.plot([0, 1, 2], [0, 1, 2], label="observed")
        axes.set(xlabel="clay (%)", title="Test set")
        axes.set_xticks([0, 2], ["low", "high"])
        axes.legend(loc="upper left", bbox_to_anchor=(2, 2))
        edit(axes)
        return render_png_without_layout(canvas)


def test_equal_figures_give_equal_bytes():
    assert render_figure() == render_figure()


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda axes: axes.lines[0].set_ydata([0, 1.02, 2]), id="data"),
        pytest.param(lambda axes: axes.lines[0].set_color("red"), id="colour"),
        pytest.param(lambda axes: axes.set_xlabel("clay (g/kg)"), id="axis label"),
        pytest.param(lambda axes: axes.set_title("Training set"), id="title"),
        pytest.param(lambda axes: axes.set_xticks([0, 2], ["high", "low"]), id="tick labels"),
        pytest.param(lambda axes: axes.get_legend().texts[0].set_text("mapped"), id="legend"),
    ],
)
def test_a_changed_figure_gives_different_bytes(edit):
    assert render_figure(edit) != render_figure()

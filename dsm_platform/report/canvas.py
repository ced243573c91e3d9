"""The style and panel layout that all figures share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
GREY = "#999999"
DPI = 150
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "hatch.linewidth": 0.3,
    "legend.frameon": False,
    "text.parse_math": False,  # dollar signs in a name or unit must not be parsed as TeX
}


class Canvas:
    """A figure with a grid of panels. `panel_inches` is the width and height of each."""

    def __init__(
        self, panel_count: int, panel_inches: tuple[float, float], column_count: int
    ) -> None:
        width, height = panel_inches
        row_count = ceil(panel_count / column_count)
        figure_inches = (column_count * width, row_count * height)
        self.figure = Figure(figsize=figure_inches, layout="compressed")
        self.axes = [
            self.figure.add_subplot(row_count, column_count, 1 + index)
            for index in range(panel_count)
        ]

    def render_png(self) -> bytes:
        """Return the figure as a PNG."""
        image = io.BytesIO()
        self.figure.savefig(
            image,
            format="png",
            dpi=DPI,
            bbox_inches="tight",
            metadata={"Software": None},
            pil_kwargs={"compress_level": 3},
        )
        return image.getvalue()


@contextmanager
def open_canvas(
    panel_count: int = 1,
    panel_inches: tuple[float, float] = (4.2, 3.6),
    max_columns: int | None = None,
) -> Iterator[Canvas]:
    """Yield a `Canvas`, with `STYLE` active in the block. By default all panels are in one row."""
    with matplotlib.rc_context(STYLE):
        yield Canvas(panel_count, panel_inches, min(max_columns or panel_count, panel_count))


def append_unit(name: str, unit: str) -> str:
    """Return "name (unit)", or only `name` if `unit` is empty."""
    return f"{name} ({unit})" if unit else name

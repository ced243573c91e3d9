"""The blocks of a report, and their rendering to one HTML file. All text is escaped."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dsm_platform.report.canvas import DPI
from dsm_platform.report.labels import LABELS, Rows, format_number


@dataclass(frozen=True)
class Figure:
    """A PNG with a caption. The shareable report omits it if it shows sample locations."""

    name: str
    png: bytes
    caption: str
    shows_locations: bool = False

    @property
    def data_url(self) -> str:
        """The PNG as a `data:` URL."""
        return f"data:image/png;base64,{b64encode(self.png).decode()}"

    @property
    def width_inches(self) -> float:
        """The width at `DPI`, from the pixel width in the PNG header."""
        return round(int.from_bytes(self.png[16:20]) / DPI, 2)


@dataclass(frozen=True)
class Table:
    """A table with a caption. The page may show part of it, and its CSV file has all of it."""

    name: str
    rows: Rows
    caption: str
    visible_columns: Sequence[str] = ()
    """The columns to show on the page. Default: all."""
    max_rows: int = 80

    @property
    def columns(self) -> list[str]:
        """The visible columns that have at least one value."""
        non_empty = dict.fromkeys(
            name for row in self.rows for name, value in row.items() if value is not None
        )
        return [name for name in self.visible_columns or non_empty if name in non_empty]

    def is_numeric(self, column: str) -> bool:
        """Return whether `column` holds no text, booleans or lists."""
        return not any(isinstance(row.get(column), str | bool | list) for row in self.rows)


@dataclass(frozen=True)
class Statement:
    """A highlighted paragraph that starts with `lead` in bold."""

    lead: str
    text: str


Block = str | Statement | Figure | Table


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks. A `str` block is a plain paragraph."""

    title: str
    blocks: Sequence[Block]


def render_page(
    title: str, subtitle: str, sections: Sequence[Section], with_locations: bool
) -> bytes:
    """Return a self-contained HTML page, with maps of the samples only if `with_locations`."""
    loader = PackageLoader(__package__, "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "cell": _format_cell,
        "heading": _format_heading,
        "kind": lambda block: type(block).__name__,
    }
    template = environment.get_template("report.html")
    return template.render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        with_locations=with_locations,
    ).encode()


def _format_heading(column: str) -> str:
    words = column.replace("_", " ")
    return LABELS.get(column) or words[:1].upper() + words[1:]


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else format_number(value).replace("-", "−")

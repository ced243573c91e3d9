"""Convert an artifact's figures, numbers and tables to Dagster metadata."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import dagster as dg

from dsm_platform.catalog.summaries import REPORT
from dsm_platform.store.artifacts import Artifact

MAX_TABLE_ROWS = 200
COLUMN_TYPES = {bool: "bool", int: "int", float: "float"}
REPORT_FIGURES = ("prediction", "distributions")
"""The figures to display for a report. Upstream assets display its other figures."""


def describe_artifact(artifact: Artifact, pngs: dict[str, bytes]) -> dict[str, Any]:
    """Return the metadata of a materialization: the figures in `pngs`, and then the summary.

    Only images go into Markdown, so that names from the user's files stay plain text.
    """
    figures = {
        f"{name} figure": dg.MetadataValue.md(
            f"![figure](data:image/png;base64,{base64.b64encode(png).decode()})"
        )
        for name, png in pngs.items()
        if artifact.manifest.recipe.kind != REPORT or name in REPORT_FIGURES
    }
    return {
        **figures,
        **dict(_flatten_summary(artifact.summary)),
        "path": dg.MetadataValue.path(str(artifact.directory)),
        "built": artifact.manifest.created,
        "seconds": artifact.manifest.seconds,
    }


def _flatten_summary(summary: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in summary.items():
        if isinstance(value, dict):
            yield from _flatten_summary(value, f"{prefix}{name} ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield prefix + name, _create_table(value)
        elif value not in (None, []):
            yield prefix + name, _format_value(value)


def _create_table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    columns = [
        dg.TableColumn(name, COLUMN_TYPES.get(type(value), "string"))
        for name, value in rows[0].items()
    ]
    records = [
        dg.TableRecord({name: _format_value(value) for name, value in row.items()})
        for row in rows[:MAX_TABLE_ROWS]
    ]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _format_value(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.5g}")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

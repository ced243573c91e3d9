"""Reads the labels of a categorical layer's codes."""

import io
import re
from collections.abc import Iterable
from itertools import product

from upath import UPath

from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.sidecars import parse_xml
from dsm_platform.errors import InputError
from dsm_platform.region.delimited import DITTO_MARK, split_line, split_rows
from dsm_platform.region.loading import decode_text

Legend = dict[int, str]


def read_legend(path: UPath) -> Legend:
    """Return the legend in a delimited table whose first two columns are code and label."""
    lines = io.StringIO(decode_text(path.read_bytes(), path.name), newline=None).readlines()

    def count_codes(separator: str, code_column: int) -> int:
        return len(_parse_legend((split_line(line, separator) for line in lines), code_column))

    separator, code_column = max(product(",;\t", (0, 1)), key=lambda pair: count_codes(*pair))
    legend = _parse_legend(split_rows(lines, separator, path.name), code_column)
    if not legend:
        raise InputError(f"{path.name}: a legend needs a column of integer codes, then of labels.")
    return legend


def _parse_legend(rows: Iterable[list[str]], code_column: int) -> Legend:
    legend = {}
    label = ""
    for row in rows:
        if len(row) > 1 and (code := re.fullmatch(r"\s*(-?\d+)([.,]0+)?\s*", row[code_column])):
            entry = " ".join(row[1 - code_column].split())
            label = label if entry == DITTO_MARK else entry
            legend[int(code[1])] = label
    return legend


def read_sidecar_legend(band: Band) -> Legend:
    """Return the category names that GDAL and QGIS store in the raster's `.aux.xml`, if any."""
    sidecar = band.path.with_name(f"{band.path.name}.aux.xml")
    if not sidecar.exists():
        return {}
    root = parse_xml(sidecar)
    names = root.findall(f"PAMRasterBand[@band='{band.index}']/CategoryNames/Category")
    return {code: name.text for code, name in enumerate(names) if name.text}

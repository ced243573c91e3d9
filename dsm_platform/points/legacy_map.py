"""A legacy soil map: its units on the grid, their classes, and virtual samples drawn from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from rasterio.windows import Window
from upath import UPath

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.covariates.alignment import align_band
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.layers import PolygonOrigin
from dsm_platform.covariates.legends import read_sidecar_legend
from dsm_platform.covariates.masks import READ_WINDOW_PX
from dsm_platform.covariates.polygons import write_polygons
from dsm_platform.covariates.rasters import Band, open_raster
from dsm_platform.covariates.value_statistics import MAX_CLASS_CODE
from dsm_platform.covariates.vectors import is_vector
from dsm_platform.errors import InputError
from dsm_platform.points.classes import NON_MISSING_LABELS, clean_labels, normalize_label
from dsm_platform.points.numbers import parse_numbers
from dsm_platform.points.tables import Table, read_table
from dsm_platform.region.classes import Legacy
from dsm_platform.region.inputs import PolygonLayer
from dsm_platform.region.loading import normalize_name
from dsm_platform.region.series import LandUse

ClassProportions = dict[str, float]
"""The proportion of each class in one unit, in descending order."""


@dataclass(frozen=True)
class Unit:
    """One map unit. Its fields are stored in `units.json`."""

    code: int
    name: str
    cells: int
    """The number of valid cells that it covers."""
    shares: ClassProportions
    """Empty if the legend does not list the unit, as for water or a town."""


def write_units(
    source: UPath, settings: Legacy | LandUse, grid: Grid, output_path: Path
) -> dict[int, str]:
    """Write a raster of unit codes on `grid`, and return the name of each code that has one."""
    if not is_vector(source):
        align_band(Band(source), grid, output_path, preserve_values=True)
        return read_sidecar_legend(Band(source))
    if not settings.column:
        raise InputError(f"{source.name}: set `column` to the attribute that names the units.")
    # A string `elsewhere` makes a numeric attribute categorical too.
    layer = PolygonLayer(path="", column=settings.column, layer=settings.layer, elsewhere="")
    return dict(enumerate(write_polygons(PolygonOrigin(source, layer), grid, output_path), 1))


def count_units(units_path: UPath, mask_path: UPath, grid: Grid, file_name: str) -> dict[int, int]:
    """Return the number of valid cells with each code, sorted by code."""
    counts: dict[int, int] = {}
    for _, _, codes in _iterate_valid_cells(units_path, mask_path, grid):
        if ((codes % 1 != 0) | (np.abs(codes) >= MAX_CLASS_CODE)).any():
            raise InputError(
                f"{file_name}: legacy map units must be integers below {MAX_CLASS_CODE:,}, "
                "and this raster has other values. Use a raster of codes, or the polygons."
            )
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            counts[int(code)] = counts.get(int(code), 0) + int(count)
    if not counts:
        raise InputError(
            f"{file_name}: the legacy map covers no valid cell. Check its coordinate system."
        )
    return dict(sorted(counts.items()))


def read_translation(
    path: UPath, merge: Mapping[str, Sequence[str]]
) -> dict[str, ClassProportions]:
    """Return each unit's class proportions, scaled to sum to 1, by its `normalize_label` key."""
    table = read_table(path, ("unit", "class", "proportion"))
    units = clean_labels(table.get_text("unit", NON_MISSING_LABELS), {})
    labels = clean_labels(table.get_text("class", NON_MISSING_LABELS), merge)
    has_no_unit = units.is_null() & labels.is_not_null()
    if has_no_unit.any():
        raise table.make_error(
            has_no_unit, "class", "has no unit. Repeat the unit on each of its rows."
        )
    rows = pl.DataFrame(
        {
            "unit": [normalize_label(unit or "") for unit in units],
            "label": labels,
            "proportion": _read_proportions(table),
        }
    )
    is_mixed = pl.len().over("unit") > 1
    needs_proportion = rows.select(
        pl.col("label").is_not_null() & pl.col("proportion").is_null() & is_mixed
    ).to_series()
    if needs_proportion.any():
        problem = "has several classes, so each needs a proportion."
        raise table.make_error(needs_proportion, "unit", problem)
    rows = rows.drop_nulls("label").fill_null(1.0).filter(pl.col("proportion") > 0)
    totals_by_unit: dict[str, ClassProportions] = {}
    for unit, label, proportion in rows.rows():
        totals = totals_by_unit.setdefault(unit, {})
        spelling = next(
            (name for name in totals if normalize_label(name) == normalize_label(label)), label
        )
        totals[spelling] = totals.get(spelling, 0) + proportion
    return {unit: _normalize_proportions(totals) for unit, totals in totals_by_unit.items()}


def _read_proportions(table: Table) -> pl.Series:
    """Return the optional column `proportion`, with null where it is absent or blank."""
    if "proportion" not in map(normalize_name, table.header):
        return pl.repeat(None, len(table.row_numbers), dtype=pl.Float64, eager=True)
    proportions = parse_numbers(table, "proportion")
    is_invalid = table.get_text("proportion").is_not_null() & ~(proportions >= 0).fill_null(False)
    if is_invalid.any():
        raise table.make_error(is_invalid, "proportion", "is no proportion, such as 0.6 or 60%.")
    return proportions


def _normalize_proportions(totals: Mapping[str, float]) -> ClassProportions:
    labels = sorted(totals, key=lambda label: (-totals[label], normalize_label(label)))
    return {label: totals[label] / sum(totals.values()) for label in labels}


def translate_units(
    cell_counts: Mapping[int, int],
    names: Mapping[int, str],
    match_codes: bool,
    translation: Mapping[str, ClassProportions] | None,
    merge: Mapping[str, Sequence[str]],
) -> list[Unit]:
    """Return a unit for each code in `cell_counts`, with its classes from `translation`.

    A unit is looked up by name and, with `match_codes` (for a raster), then by code. If
    `translation` is None, a unit's name is its only class.
    """
    entries = pl.Series([names.get(code, str(code)) for code in cell_counts])
    units = []
    for (code, cell_count), name, label in zip(
        cell_counts.items(), clean_labels(entries, {}), clean_labels(entries, merge), strict=True
    ):
        proportions = {label: 1.0}
        if translation is not None:
            code_proportions = translation.get(str(code)) if match_codes else None
            proportions = translation.get(normalize_label(name)) or code_proportions or {}
        units.append(Unit(code, name, cell_count, proportions))
    return units


def draw_cells(
    units: Sequence[Unit], units_path: UPath, mask_path: UPath, grid: Grid, count: int, seed: int
) -> pl.DataFrame:
    """Draw up to `count` cells, and return their `cell_row`, `cell_col` and `label`.

    Cells are allocated by the square root of each unit's area (Bankier 1988), so that small units
    are represented. A label is drawn from the class proportions of the cell's unit.
    """
    rng = np.random.default_rng(seed)
    codes, sizes = np.array([(unit.code, unit.cells) for unit in units]).T
    has_classes = [bool(unit.shares) for unit in units]
    cumulative_weights = np.cumsum(np.sqrt(sizes) * has_classes)
    cumulative_quotas = np.round(count * cumulative_weights / cumulative_weights[-1])
    quotas = np.diff(cumulative_quotas, prepend=0).astype(int)
    # Cells get consecutive ids unit by unit, in reading order.
    next_ids = np.cumsum(sizes) - sizes
    drawn_ids = np.concatenate(
        [
            first_id + rng.choice(size, min(size, quota), replace=False)
            for first_id, size, quota in zip(next_ids, sizes, quotas, strict=True)
        ]
    )
    chunks = []
    for rows, cols, cell_codes in _iterate_valid_cells(units_path, mask_path, grid):
        order = np.argsort(cell_codes, kind="stable")
        unit_indices = np.searchsorted(codes, cell_codes[order])
        ranks_in_unit = np.arange(len(unit_indices)) - np.searchsorted(unit_indices, unit_indices)
        is_drawn = np.isin(next_ids[unit_indices] + ranks_in_unit, drawn_ids)
        next_ids = next_ids + np.bincount(unit_indices, minlength=len(units))
        chunks.append(np.array([rows[order], cols[order], unit_indices])[:, is_drawn])
    rows, cols, unit_indices = np.hstack(chunks)
    labels = []
    for index in unit_indices:
        proportions = units[index].shares
        labels.append(str(rng.choice(list(proportions), p=list(proportions.values()))))
    return pl.DataFrame({"cell_row": rows, "cell_col": cols, "label": labels})


def _iterate_valid_cells(
    units_path: UPath, mask_path: UPath, grid: Grid
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Yield the rows, columns and unit codes of the valid cells, one window at a time."""
    with open_raster(units_path) as units_raster, open_raster(mask_path) as mask_raster:
        window: Window
        for window in iter_tiles(grid.full_window, READ_WINDOW_PX):
            codes = units_raster.read(1, window=window)
            is_valid = mask_raster.read(1, window=window) > 0
            rows, cols = np.nonzero(np.isfinite(codes) & is_valid)
            yield rows + window.row_off, cols + window.col_off, codes[rows, cols]

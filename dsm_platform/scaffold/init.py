"""Writes a commented region file, with settings guessed from a survey and a raster directory."""

import glob
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upath import UPath

from dsm_platform import limits
from dsm_platform.covariates.catalogue import LAYER_LIMIT_REMEDY, select_finest_layer_grid
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import describe_raster
from dsm_platform.errors import ErrorCollector, InputError
from dsm_platform.execution.progress import track_progress
from dsm_platform.points.locations import format_crs
from dsm_platform.points.numbers import parse_numbers
from dsm_platform.points.surveys import validate_crs
from dsm_platform.points.tables import Table, read_table
from dsm_platform.region.inputs import Covariates
from dsm_platform.region.workspace import Workspace
from dsm_platform.scaffold.guess_columns import ColumnGuesser
from dsm_platform.scaffold.guess_layers import find_sparse_layers, read_preview

RASTER_SUFFIXES = (
    ".tif",
    ".tiff",
    ".vrt",
    ".img",
    ".asc",
    ".sdat",
    ".nc",
    ".jp2",
    ".bil",
    ".grd",
    ".rst",
)
SETTING_COMMENTS = {
    "x": "eastings or longitudes",
    "y": "northings or latitudes",
    "id": "rows that share it are one profile",
    "top": "each row is a horizon",
    "depth_unit": "no depth is above 5",
    "date": "when it was sampled",
}


@dataclass(frozen=True)
class InitResult:
    """The region file that `dsm init` wrote, and a sentence for each guessed setting."""

    file: Path
    guesses: list[str]


def write_region(
    workspace: Workspace,
    name: str,
    points_path: Path,
    covariates_path: Path,
    targets: Sequence[str],
    crs: str | None,
) -> InitResult:
    """Write the region file `name`, which maps the columns `targets` of the survey `points_path`.

    `covariates_path` is a directory of rasters, or one raster. `crs` is that of the survey's
    coordinates, and is guessed if None.
    """
    region_file = workspace.get_new_region_path(name)
    for path in (points_path, covariates_path):
        if not path.exists():
            raise InputError(f"{path} does not exist.")

    def format_path(path: Path) -> str:
        """Return `path` as a relative path if it is in the workspace, so that both can move."""
        resolved = path.resolve()
        if resolved.is_relative_to(workspace.root):
            return Path(os.path.relpath(resolved, region_file.parent)).as_posix()
        return resolved.as_posix()

    table = read_table(UPath(points_path), targets)
    guesses: list[str] = []
    target_columns = [table.get_text(target).name for target in targets]
    covariate_lines, grid = _guess_covariates(covariates_path, format_path, guesses)
    settings = _guess_points(table, target_columns, grid, crs, guesses)
    lines = [
        "# Written by `dsm init`. Check its guesses, then run `dsm check` and `dsm run`.",
        "points:",
        _format_line("path", format_path(points_path)),
        *(
            _format_line(key, value, SETTING_COMMENTS.get(key, ""))
            for key, value in settings.items()
        ),
        "covariates:",
        *covariate_lines,
        "targets:",
        *_guess_targets(table, target_columns, "top" in settings, guesses),
        "validation:",
        _format_line("design", "knndm", "or blocks, random, holdout, groups"),
        _format_line("test", 0.15, "sealed until the model is chosen"),
        "model:",
        _format_line("effort", "standard", "or quick, thorough"),
    ]
    region_file.parent.mkdir(parents=True, exist_ok=True)
    region_file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return InitResult(region_file, guesses)


def _format_line(key: str, value: Any, comment: str = "", indent: int = 2) -> str:
    """Return a YAML line. `value` is written as JSON, so that any name remains a string."""
    line = f"{' ' * indent}{key}: {json.dumps(value, ensure_ascii=False)}"
    return f"{line}  # {comment}" if comment else line


def _guess_points(
    table: Table, target_columns: list[str], grid: Grid, crs: str | None, guesses: list[str]
) -> dict[str, str]:
    """Return the `points` settings, and append their descriptions to `guesses`."""
    guesser = ColumnGuesser(table, target_columns)
    if crs:
        validate_crs(crs)
    if table.geometry is not None:
        x, y = table.geometry
        settings = {} if table.crs else {"crs": crs or format_crs(grid.crs)}
        crs_note = "" if table.crs else f", in {settings['crs']}"
        guesses.append(f"Coordinates: the file's geometry{crs_note}.")
    else:
        settings, inside_count = guesser.guess_coordinates(grid, crs)
        x = guesser.numeric_columns[settings["x"]]
        y = guesser.numeric_columns[settings["y"]]
        if crs:
            advice = ""
        elif inside_count:
            advice = " Check the CRS: a different datum shifts every point."
        else:
            advice = " Set points.crs."
        guesses.append(
            f"Coordinates: {settings['x']} and {settings['y']}, in {settings['crs'][:60]}, which "
            f"puts {inside_count:,} of {len(x):,} rows on the grid.{advice}"
        )
    optional_settings = {
        "id": guesser.guess_profile_id(x, y),
        **guesser.guess_depths(x, y),
        "date": guesser.guess_date(),
    }
    settings |= {key: value for key, value in optional_settings.items() if value}
    guesses.append(f"Profile id: {settings.get('id', 'none')}.")
    if "top" in settings:
        unit = settings.get("depth_unit", "cm")
        guesses.append(
            f"Horizons: {settings['top']} to {settings['bottom']}, in {unit}; 0-30 cm is mapped."
        )
    if "date" in settings:
        guesses.append(f"Sampling date: {settings['date']}.")
    return settings


def _guess_covariates(
    source: Path, format_path: Callable[[Path], str], guesses: list[str]
) -> tuple[list[str], Grid]:
    """Return the lines of `covariates` and the grid, and append their descriptions to `guesses`.

    `source` is a directory of rasters, or one raster.
    """
    files = _list_rasters(source)
    errors = ErrorCollector()
    layers = []
    for path in files:
        with errors.collect_errors():
            layers += describe_raster(UPath(path))
    errors.raise_if_errors()
    previews = [
        read_preview(layer) for layer in track_progress(layers, "Inspecting layers", len(layers))
    ]
    excluded = find_sparse_layers(previews, select_finest_layer_grid(layers))
    included = [layer for layer in layers if layer.name not in excluded]
    grid = select_finest_layer_grid(included or layers)
    names = [layer.name for layer in included]
    legends = _find_legends(source, names)
    names_with_legend = {path.stem for path in legends}
    categorical = [
        preview.layer.name
        for preview in previews
        if preview.layer.name in names
        and (preview.is_categorical or preview.layer.name in names_with_legend)
    ]
    guesses.append(
        f"Grid: {grid.height:,} × {grid.width:,} cells of {grid.cell_m:,.4g} m, the finest."
    )
    guesses.append(f"Categorical layers: {', '.join(categorical) or 'none'}.")
    for name, missing_fraction in excluded.items():
        guesses.append(f"Excluded: {name}, which is missing on {missing_fraction:.0%} of the map.")

    if source.is_dir():
        patterns = sorted({f"{glob.escape(format_path(source))}/*{path.suffix}" for path in files})
    else:
        patterns = [format_path(source)]
    windows = Covariates.model_fields["windows"].default
    window_sizes = " and ".join(f"{window * grid.cell_m:,.0f} m" for window in windows)
    lines = [
        _format_line("paths", patterns),
        _format_line(
            "exclude", list(excluded), "a cell is mapped only where every layer has a value"
        ),
        _format_line("categorical", categorical, "layers of class codes"),
    ]
    if legends:
        lines.append(_format_line("legends", list(map(format_path, legends))))
    lines += [
        _format_line("windows", windows, f"neighbourhoods {window_sizes} across"),
        "  # terrain: NAME  # derives slope, wetness and more from the layer of elevations",
    ]
    return lines, grid


def _list_rasters(source: Path) -> list[Path]:
    """Return the raster files in the directory `source`, or `source` itself if it is a raster."""
    paths = sorted(source.glob("[!.]*")) if source.is_dir() else [source]
    files = [path for path in paths if path.suffix.lower() in RASTER_SUFFIXES]
    if not files:
        raise InputError(f"{source} contains no raster ({', '.join(RASTER_SUFFIXES)}).")
    limits.require_within_limit(
        limits.MAX_LAYERS, len(files), f"{source} contains {{}} rasters", LAYER_LIMIT_REMEDY
    )
    return files


def _find_legends(source: Path, layer_names: list[str]) -> list[Path]:
    """Return the `<layer>.csv` files in `source`, and in a `legends` directory in or beside it."""
    directories = (source, source / "legends", source.resolve().parent / "legends")
    paths = (directory / f"{name}.csv" for directory in directories for name in layer_names)
    return [path for path in paths if path.is_file()]


def _guess_targets(
    table: Table, columns: list[str], has_horizons: bool, guesses: list[str]
) -> list[str]:
    """Return the lines of `targets`, and append to `guesses` for each categorical column."""
    lines = []
    names: set[str] = set()
    for column in dict.fromkeys(columns):
        entries = table.get_text(column)
        numbers = parse_numbers(table, column, allow_censored=True)
        is_categorical = 2 * numbers.count() <= entries.count()
        class_count = entries.drop_nulls().n_unique()
        max_class_count = min(limits.MAX_TARGET_CLASSES, entries.count() / 2)
        if is_categorical and not 2 <= class_count <= max_class_count:
            raise InputError(f"{table.name}: column {column} contains neither numbers nor classes.")
        name = re.sub(r"[\W_]+", "_", column.lower())[:60].strip("_") or "target"
        if name in names:
            name = f"{name}_{len(names) + 1}"
        names.add(name)
        lines.append(f"  {json.dumps(name, ensure_ascii=False)}:")
        lines.append(_format_line("column", column, indent=4))
        if is_categorical:
            guesses.append(f"{column} contains text, so it is mapped as classes.")
            lines.append(_format_line("kind", "classes", indent=4))
            lines.append("    # rare: merge  # or keep, drop")
            continue
        lines.append("    # kind: classes  # if the numbers are codes")
        if has_horizons:
            lines.append(_format_line("depths", [[0, 30]], "in cm; or globalsoilmap", indent=4))
        lines += [
            "    # unit: g/kg",
            "    # bounds: [0, 1000]  # what is physically possible",
            "    # transform: log1p  # for a skewed property, such as carbon",
        ]
    return lines

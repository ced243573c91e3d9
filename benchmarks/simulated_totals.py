"""The coverage of the intervals of area totals, over simulated landscapes."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import shapely

from benchmarks.running import ONE_FOREST, open_run, write_simulated_region
from dsm_platform.catalog.summaries import SUMMARY
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.scaffold.landscapes import simulate_coast, simulate_hills

SIDE_PX = 160
SAMPLE_COUNT = 400
SQUARE_COUNTS = {2: 100, 8: 100, 32: 25, 80: 4, 160: 1}
"""For each side in cells, how many squares are drawn from those that tile the map."""
SIMULATORS = ((simulate_hills, "none"), (simulate_coast, "log"))
"""A landscape simulator and its target's transform. Seeds alternate between them."""


def draw_squares(rng: np.random.Generator) -> list[tuple[int, int, int]]:
    """Return the side, top row and left column of each random square, in cells."""
    squares = []
    for side, square_count in SQUARE_COUNTS.items():
        squares_per_row = SIDE_PX // side
        for index in rng.permutation(squares_per_row**2)[:square_count].tolist():
            row, col = divmod(index, squares_per_row)
            squares.append((side, side * row, side * col))
    return squares


def summarize_landscape(seed: int, model: dict[str, Any]) -> pl.DataFrame:
    """Return the estimated total, its interval and the true total of each mapped square."""
    rng = np.random.default_rng(3000 + seed)
    simulate, transform = SIMULATORS[seed % len(SIMULATORS)]
    landscape = simulate(SIDE_PX, rng)
    grid = landscape.grid
    ((column, truth),) = landscape.truth.items()
    rows, cols = np.indices(truth.shape).reshape(2, -1)
    areas_m2 = grid.compute_cell_areas_m2(rows, cols).reshape(truth.shape)
    tonnes = np.nan_to_num(truth) * areas_m2 / 1e4
    squares = draw_squares(rng)
    true_totals = [
        tonnes[top : top + side, left : left + side].sum() for side, top, left in squares
    ]
    sides, tops, lefts = np.array(squares).T
    west, south = grid.get_coordinates(tops + sides, lefts)
    east, north = grid.get_coordinates(tops, lefts + sides)
    polygons = Features(pl.DataFrame(), shapely.box(west, south, east, north), grid.crs)
    attributes = pl.DataFrame({"side": sides, "true": true_totals})
    samples = landscape.simulate_survey(SAMPLE_COUNT, rng)
    target = {"column": column, "unit": "t/ha", "transform": transform}
    with tempfile.TemporaryDirectory() as directory:
        polygons_path = Path(directory) / "areas.gpkg"
        write_features(polygons_path, polygons, attributes, "")
        settings = write_simulated_region(landscape, samples, target, Path(directory))
        settings |= {"model": model, "summary": str(polygons_path), "validation": {"test": 0}}
        with open_run(settings) as run:
            summary = pl.read_csv(run.materialize_through(SUMMARY).read_bytes("summary.csv"))
    square_rows = summary[1:]  # row 0 is the whole map
    return square_rows.hstack(attributes).drop_nulls("total").with_columns(landscape=seed)


def study(landscape_count: int = 40, model: dict[str, Any] = ONE_FOREST) -> pl.DataFrame:
    """Return the coverage of the 90% interval (`held`) and its standard error, for each side."""
    tables = (summarize_landscape(seed, model) for seed in range(landscape_count))
    totals = pl.concat(tables, how="vertical_relaxed")
    is_covered = pl.col("true").is_between("total_lower90", "total_upper90")
    by_landscape = totals.group_by("side", "landscape").agg(held=is_covered.mean())
    standard_error = pl.col("held").std() / pl.len().sqrt()
    by_side = by_landscape.group_by("side").agg(pl.mean("held"), standard_error=standard_error)
    return by_side.sort("side")

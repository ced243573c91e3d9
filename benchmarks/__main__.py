"""`python -m benchmarks [ROW ...]` prints each timing with its baseline, or a study's table."""

import sys
from collections.abc import Callable, Iterator

import polars as pl
from rich.console import Console
from rich.table import Table

from benchmarks import (
    ablation,
    boosting,
    class_families,
    cnn_tile,
    design_accuracy,
    di,
    dropout,
    forest_tile,
    gains,
    islands,
    macnn_comparison,
    outer_folds,
    outer_types,
    patches,
    real_coverage,
    rerun,
    scale,
    series,
    simulated_coverage,
    simulated_totals,
    simulated_types,
    terrain,
    terrain_agreement,
    texture,
    tuning,
    whole_map,
)
from benchmarks.timing import Comparison

TIMINGS: dict[str, Callable[[], Iterator[Comparison]]] = {
    "cnn_tile": cnn_tile.compare_timings,
    "di": di.compare_timings,
    "forest_tile": forest_tile.compare_timings,
    "whole_map": whole_map.compare_timings,
    "tuning": tuning.compare_timings,
    "boosting": boosting.compare_timings,
    "patches": patches.compare_timings,
    "terrain": terrain.compare_timings,
    "dropout": dropout.compare_timings,
    "series": series.compare_timings,
    "rerun": rerun.compare_timings,
}
STUDIES: dict[str, Callable[[], object]] = {
    "simulated_coverage": simulated_coverage.study,
    "design_accuracy": design_accuracy.study,
    "real_coverage": real_coverage.study,
    "terrain_agreement": terrain_agreement.run_study,
    "outer_folds": outer_folds.run_study,
    "gains": gains.run_study,
    "ablation": ablation.run_study,
    "outer_types": outer_types.run_study,
    "class_families": class_families.run_study,
    "macnn_comparison": macnn_comparison.run_study,
    "simulated_types": simulated_types.study,
    "islands": islands.run_study,
    "texture": texture.run_study,
    "simulated_totals": simulated_totals.study,
    "scale": scale.run_study,
}
"""Most studies take minutes, so they run only when named."""


def print_study(name: str) -> None:
    """Run the study `name`, and print its result without truncation."""
    with pl.Config(
        tbl_cols=-1, tbl_rows=-1, tbl_width_chars=200, fmt_str_lengths=99, float_precision=3
    ):
        print(STUDIES[name]())


def print_timings(names: list[str]) -> None:
    """Run the timings in `names`, and print them as one table."""
    table = Table("Workload", "Baseline", "Platform", "Speedup", "Target", "", "Notes")
    for name in names:
        for comparison in TIMINGS[name]():
            table.add_row(
                comparison.workload,
                f"{comparison.baseline_s:.2f} s",
                f"{comparison.platform_s:.2f} s",
                f"{comparison.speedup:.1f}×",
                f"{comparison.target_speedup:g}×",
                "met" if comparison.speedup >= comparison.target_speedup else "MISSED",
                comparison.note,
            )
    if table.rows:
        Console().print(table)


def main(names: list[str]) -> None:
    """Run the rows in `names`, or every timing if `names` is empty."""
    valid_names = [*TIMINGS, *STUDIES]
    if unknown := [name for name in names if name not in valid_names]:
        sys.exit(f"Unknown row: {', '.join(unknown)}. Choose from {', '.join(valid_names)}.")
    for name in names:
        if name in STUDIES:
            print_study(name)
    print_timings([name for name in names or TIMINGS if name in TIMINGS])


if __name__ == "__main__":
    main(sys.argv[1:])

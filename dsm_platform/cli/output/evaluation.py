"""Print one partition's result of `compare`, `score-grid`, `explain`, `summarize` or `validate`."""

from itertools import groupby
from typing import Any

from dsm_platform.cli.output.status import COVERAGE_HEADER, print_test_reuse
from dsm_platform.cli.terminal import print_table, print_text
from dsm_platform.report.labels import (
    LABELS,
    format_difference,
    format_number,
    format_point_counts,
    format_summary_rows,
)

MAX_PRINTED_AREAS = 30


def print_design_comparison(partition_key: str, result: dict[str, Any]) -> None:
    """Print each design's validation and test scores, and the differences between designs."""
    print_text(f"\n{partition_key}: each design's validation score and its shared test set score")
    headers = {}
    for metric in result["metrics"][:2]:
        headers[f"promised_{metric}"] = f"Validation {LABELS[metric]}"
        headers[f"delivered_{metric}"] = f"Test {LABELS[metric]}"
    design_rows = [
        [
            row["design"],
            *(format_number(row[column]) for column in headers),
            f"{row['delivered_coverage90']:.0%}",
        ]
        for row in result["designs"]
    ]
    print_table(["Design", *headers.values(), COVERAGE_HEADER], design_rows)
    difference_rows = [
        [f"{row['first']} − {row['second']}", format_difference(row)]
        for row in result["differences"]
    ]
    print_table(["", f"Test {LABELS[result['metrics'][0]]} difference (95% CI)"], difference_rows)
    if untuned := [row["design"] for row in result["designs"] if not row["own_search"]]:
        print_text(
            "  The test set was already open, so the frozen selection was reused for "
            f"{', '.join(untuned)}."
        )
    print_test_reuse(result["designs"][0])
    print_text(f"  {result['path']}")


def print_grid_scores(partition_key: str, result: dict[str, Any]) -> None:
    """Print each configuration's scores, and its paired difference from the reference model."""
    seal = result["seal"]
    metric = result["metric"]
    print_text(f"\n{partition_key}: frozen at {seal['frozen_at']}, scored at {seal['opened_at']}")
    rows = [
        [
            row["model"],
            format_number(row[f"cv_{metric}"]),
            format_number(row[f"test_{metric}"]),
            format_difference(row["difference"]),
        ]
        for row in result["models"]
    ]
    score_headers = [f"CV {LABELS[metric]}", f"Test {LABELS[metric]}"]
    print_table(["Model", *score_headers, f"Difference from {result['against']} (95% CI)"], rows)
    print_text(
        "  The selection is unchanged. Selecting a model from this table would bias its test score."
    )
    print_test_reuse(seal)


def print_explanations(partition_key: str, result: dict[str, Any]) -> None:
    """Print each method's ranking of the covariates, and the agreement between the rankings."""
    for method, explanation in result["methods"].items():
        print_text(f"\n{partition_key}: {method}, at {explanation['rows']:,} samples")
        rows = [
            [row["name"], format_number(row["importance"]), format_number(row["standard_error"])]
            for row in explanation["ranking"]
        ]
        print_table(["", explanation["measure"], "Standard error"], rows)
    if agreement := result["agreement"]:
        rows = [[row["first"], row["second"], format_number(row["spearman"])] for row in agreement]
        print_table(["First ranking", "Second ranking", "Spearman correlation"], rows)
    print_text(f"  Tables and figures: {result['path']}")


def print_area_summary(partition_key: str, result: dict[str, Any]) -> None:
    """Print the means and totals of each quantity, for up to `MAX_PRINTED_AREAS` areas."""
    for quantity, group in groupby(format_summary_rows(result), lambda row: row.pop("of")):
        print_text(f"\n{partition_key}: {quantity}")
        rows = list(group)[:MAX_PRINTED_AREAS]
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    print_text(f"  {result['note']}\n  Full table and polygons: {result['path']}")


def print_validation(partition_key: str, result: dict[str, Any]) -> None:
    """Print the estimates from an independent survey, with their standard errors."""
    print_text(f"\n{partition_key}: {format_point_counts(result['points'])}")
    print_text(f"  This is {result['design']}.")
    rows = [
        [row["metric"], format_number(row["estimate"]), format_number(row["standard_error"])]
        for row in result["estimates"]
    ]
    print_table(["", "Estimate", "Standard error"], rows)

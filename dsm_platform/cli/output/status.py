"""Print a partition's status, for `run`, `remap` and `status`."""

from collections.abc import Mapping, Sequence
from typing import Any

from dsm_platform.catalog.events import Seal, SelectedMember
from dsm_platform.catalog.summaries import Rows, Scores
from dsm_platform.cli.terminal import print_table, print_text
from dsm_platform.report.caveats import ESTIMATE_NAMES, describe_test_reuse
from dsm_platform.report.labels import (
    LABELS,
    SCORE_COLUMNS,
    SCORE_ROW_LABELS,
    format_difference,
    format_number,
    format_point_counts,
    get_compared_metric,
)
from dsm_platform.workflows.status_schema import PartitionStatus

COVERAGE_HEADER = "90% coverage"


def print_run_outcome(partition_key: str, status: PartitionStatus, start_time: str) -> None:
    """Print how many assets were built since `start_time` or reused, and then the results."""
    current = [asset for asset in status["assets"].values() if asset["state"] == "current"]
    built_count = sum(asset["created"] >= start_time for asset in current)
    reused_count = len(current) - built_count
    print_text(f"\n{partition_key}: {built_count} assets built, {reused_count} reused")
    _print_results(status)


def print_status(partition_key: str, status: PartitionStatus) -> None:
    """Print the state of each asset, and then the results."""
    rows = [
        [name, asset["state"], asset.get("why") or f"{asset['seconds']:,.1f} s"]
        for name, asset in status["assets"].items()
    ]
    print_text(f"\n{partition_key}")
    print_table(["Asset", "State", "Build time or reason"], rows)
    _print_results(status)


def print_test_reuse(seal: Seal) -> None:
    """Print a note if the test set was opened before, or was reopened."""
    if note := describe_test_reuse(seal):
        print_text(f"  {note}")


def format_blend(members: Sequence[SelectedMember]) -> str:
    """Format the weights of a selection, as in "70% random_forest + 30% patch_cnn"."""
    return " + ".join(f"{member['weight']:.0%} {member['family']}" for member in members)


def _print_results(status: PartitionStatus) -> None:
    if points := status["points"]:
        print_text(f"  {format_point_counts(points)}")
    if virtual_samples := status["virtual_samples"]:
        counts = "{train:,} of {drawn:,}".format(**virtual_samples[0])
        print_text(f"  Virtual samples: {counts} train the final models")
    if families := status["families"]:
        _print_families(families)
    if members := status["selection"]:
        print_text(f"  Model: {format_blend(members)}")
    if headline := status["headline"]:
        _print_headline(headline)
    _print_scores(status)
    if areas := status.get("areas"):
        _print_classes(areas, status["by_class"].get("cv", []))
    test_set = status["test_set"]
    if isinstance(test_set, str):
        print_text(f"  {test_set}")
    elif test_set:
        print_test_reuse(test_set)
    for estimate, revisits in status["revisits"].items():
        _print_revisits(estimate, revisits)
    if change := status.get("change"):
        _print_change(change)
    if summary := status.get("summary"):
        print_text(f"  Means and totals: {summary['path']}")
    for note in status["notes"]:
        print_text(f"  {note}")
    for warning in status["warnings"]:
        print_text(f"  Warning: {warning}")
    for band, path in status["bands"].items():
        print_text(f"  {band}: {path}")
    if cube := status.get("cube"):
        print_text(f"  time series cube: {cube}")
    if report := status["report"]:
        print_text(f"  report: {report}")


def _print_families(families: Rows) -> None:
    """Print each family's result in the search, best first."""
    metric = get_compared_metric(families[0]["less_baseline"])
    headers = {
        metric: LABELS[metric],
        "seed_noise": "Seed noise",
        "size": "Size",
        "map_s_per_million_cells": "Seconds per million cells",
    }
    rows = [
        [
            family["family"],
            *(format_number(family[column]) for column in headers),
            format_difference(family["less_baseline"]),
        ]
        for family in sorted(families, key=lambda row: row[metric], reverse=metric != "rmse")
    ]
    print_table(["Family", *headers.values(), "Difference from baseline"], rows)


def _print_headline(headline: Mapping[str, Any]) -> None:
    score = f"{LABELS[headline['metric']]} {format_number(headline['value'])}"
    print_text(f"  Headline: {score}, from {ESTIMATE_NAMES[headline['estimate']]}")
    if headline["note"]:
        print_text(f"  {headline['note']}")


def _print_scores(status: PartitionStatus) -> None:
    """Print the scores overall, by part and by survey, and their differences from references."""
    if scores := status["scores"]:
        _print_score_table(
            [(label, scores[name]) for name, label in SCORE_ROW_LABELS.items() if name in scores]
        )
    for breakdown in filter(None, (status["by_part"], status["by_survey"])):
        _print_score_table(
            [
                (f"{row['group']}, {SCORE_ROW_LABELS[estimate].lower()}", row)
                for estimate, rows in breakdown.items()
                for row in rows
            ]
        )
    differences_by_reference = {
        "baseline": status["less_baseline"],
        "legacy map": status["less_legacy"],
    }
    for reference, differences in differences_by_reference.items():
        for estimate, difference in differences.items():
            metric_label = LABELS[get_compared_metric(difference)]
            print_text(
                f"  {metric_label} difference from the {reference}, "
                f"{SCORE_ROW_LABELS[estimate].lower()}: {format_difference(difference)}"
            )


def _print_score_table(labelled_scores: Sequence[tuple[str, Scores]]) -> None:
    _, first_scores = labelled_scores[0]
    metrics = [metric for metric in SCORE_COLUMNS if metric in first_scores]
    rows = [
        [
            label,
            *(format_number(scores.get(metric)) for metric in metrics),
            f"{scores['coverage90']:.0%}" if "coverage90" in scores else "",
        ]
        for label, scores in labelled_scores
    ]
    print_table(["", *(LABELS[metric] for metric in metrics), COVERAGE_HEADER], rows)


def _print_classes(areas: Rows, class_scores: Rows) -> None:
    """Print each class's mapped area and its cross-validated accuracies."""
    scores_by_class = {row["class"]: row for row in class_scores}
    area_headers = {"hectares": "Mapped ha", "hectares_by_probability": "Expected ha"}
    score_headers = {
        "observed": "Samples",
        "users_accuracy": "User's accuracy",
        "producers_accuracy": "Producer's accuracy",
    }
    rows = []
    for area in areas:
        scores = scores_by_class.get(area["class"], {})
        area_cells = [f"{area[column]:,.0f}" for column in area_headers]
        score_cells = [format_number(scores.get(column)) for column in score_headers]
        rows.append([area["class"], str(area["code"]), *area_cells, *score_cells])
    print_table(["Class", "Code", *area_headers.values(), *score_headers.values()], rows)


def _print_revisits(estimate: str, revisits: Mapping[str, Any]) -> None:
    print_text(
        f"  Change at {revisits['sites']:,} revisited sites, {SCORE_ROW_LABELS[estimate].lower()}: "
        f"measured {format_number(revisits['measured_change'])}, "
        f"model-inferred {format_number(revisits['model_inferred_change'])}, "
        f"RMSE difference from predicting no change {format_difference(revisits['less_no_change'])}"
    )


def _print_change(change: Mapping[str, Any]) -> None:
    rows = []
    for row in (*change.get("by_transition", ()), *change["overall"]):
        group = next(iter(row.values()))
        value, lower, upper = (
            format_number(row[column]) for column in ("model_inferred_change", "low95", "high95")
        )
        interval = f"{value} ({lower} to {upper})"
        rows.append([group, format_number(row["polygons"]), interval, row["verdict"]])
    title = "Model-inferred, {} to {}".format(*change["years"])
    print_table([title, "Polygons", "Change (95% CI)", ""], rows)
    print_text(f"  {change['caveat']}\n  Tables and polygons: {change['path']}")

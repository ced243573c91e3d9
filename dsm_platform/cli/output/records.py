"""Print releases, their differences, lineage, the audit and the garbage collection plan."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal
from rich.text import Text
from rich.tree import Tree

from dsm_platform.catalog.summaries import MAP_RELEASE, Rows
from dsm_platform.cli.output.status import format_blend
from dsm_platform.cli.terminal import print_table, print_text
from dsm_platform.errors import format_counts
from dsm_platform.records.garbage_collection import GcPlan
from dsm_platform.report.labels import SCORE_COLUMNS, format_number


def print_rows(rows: Rows) -> None:
    """Print `rows` as a table whose header is the keys of the first row."""
    if not rows:
        print_text("No rows.")
        return
    cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
    print_table(list(rows[0]), cells)


def print_releases(releases: Rows) -> None:
    """Print a table of `releases`, and the failed gates of each held release."""
    rows = []
    for release in releases:
        metric = "rmse" if "rmse" in release["scores"]["cv"] else "accuracy"
        row = {name: release[name] for name in ("partition", "release", "state", "samples")}
        row["built"] = release["time"][:10]
        row["metric"] = metric
        for estimate in ("cv", "test"):
            row[estimate] = format_number(release["scores"].get(estimate, {}).get(metric))
        rows.append(row)
    print_rows(rows)
    for release in releases:
        if release["state"] == "held":
            print_text("{partition} {release} is held: {held_for}.".format(**release))


def print_release_diff(diff: dict[str, Any]) -> None:
    """Print the changes in sources, settings, samples, scores and map between two releases."""
    old, new = ("release {release} ({state})".format(**release) for release in diff["releases"])
    print_text(f"{diff['releases'][0]['partition']}: from {old} to {new}")
    for name, change in diff["sources"].items():
        print_text(f"  {name}: {change}")
    for name, (old_value, new_value) in diff["settings"].items():
        print_text(f"  {name}: {old_value} → {new_value}")
    print_text("  Samples: {:,} → {:,}".format(*diff["samples"]))
    print_text(f"  The selection is {'the same' if diff['same_selection'] else 'different'}.")
    score_rows = [
        [name, *map(format_number, values)]
        for name, values in diff["scores"].items()
        if name.partition(".")[2] in (*SCORE_COLUMNS, "coverage90")
    ]
    if score_rows:
        print_table(["Score", "Before", "After"], score_rows)
    else:
        print_text("  No score changed.")
    map_diff = diff["map"]
    if isinstance(map_diff, str):
        print_text(f"  The maps cannot be compared. {map_diff}")
    else:
        rows = [[name.replace("_", " "), format_number(value)] for name, value in map_diff.items()]
        print_table(["Map", ""], rows)


def print_lineage(lineage: dict[str, Any]) -> None:
    """Print a file's releases, its tree of artifacts, and its samples, software and sources."""
    for release in lineage["releases"]:
        description = "release {release} of {partition} ({state}), {time}".format(**release)
        print_text(f"{lineage['file']}: {description}")
    if identical_name := lineage["identical_to"]:
        print_text(f"It is identical to {identical_name}.")
    else:
        print_text("It has that release's tag. Its values were not verified.")
    artifacts = lineage["artifacts"]
    print_text(_build_artifact_tree(lineage["assets"][MAP_RELEASE], artifacts, set()))
    print_text(f"Selection: {format_blend(lineage['selection'])}, frozen at {lineage['frozen_at']}")
    print_text(f"Test set opened at: {', '.join(lineage['test_opened_at']) or 'never'}")
    role_counts = {role: count for role, count in lineage["roles"].items() if count}
    print_text(f"Samples: {format_counts(role_counts)}")
    software = {
        f"{package} {version}"
        for artifact in artifacts.values()
        for package, version in artifact["software"].items()
    }
    print_text(f"Software: {', '.join(sorted(software))}")
    for source in lineage["sources"]:
        print_text("{sha256:.12}  {file}".format(**source))


def print_audit(result: dict[str, Any]) -> None:
    """Print the test openings, the changed sources, and whether the store is intact."""
    print_text("Test openings")
    print_rows(result["test_openings"])
    print_text("Sources changed since the current release")
    print_rows(result["changed_sources"])
    counts = "{artifacts:,} artifacts and {ledger_entries:,} ledger entries".format(**result)
    print_text(f"{counts}: the store is {'corrupt' if result['damage'] else 'intact'}.")


def print_gc_plan(plan: GcPlan) -> None:
    """Print the count and size of the artifacts in `plan`, and the releases that it affects."""
    print_text("Artifacts to delete")
    print_rows(
        [
            {"kind": kind, "count": count, "size": decimal(byte_count)}
            for kind, (count, byte_count) in plan.summarize_by_kind().items()
        ]
    )
    if plan.releases:
        print_text(f"This deletes the maps of these releases: {', '.join(plan.releases)}.")


def _build_artifact_tree(key: str, artifacts: Mapping[str, Any], visited_keys: set[str]) -> Tree:
    """Return the tree of `key` and its inputs, in which each artifact appears once."""
    artifact = artifacts[key]
    visited_keys.add(key)
    label = f"{key}  {artifact['created'][:16]}"
    if part_count := artifact["parts"]:
        label += f", {part_count:,} {'part' if part_count == 1 else 'parts'}"
    if not artifact["stored"]:
        label += ", files deleted"
    tree = Tree(Text(label))
    for input_key in artifact["inputs"]:
        if input_key not in visited_keys:
            tree.children.append(_build_artifact_tree(input_key, artifacts, visited_keys))
    return tree

"""Report what is current or stale, the scores, and the paths of the outputs. It builds nothing."""

from typing import Any

from dsm_platform.catalog.files import REPORT_FILE
from dsm_platform.catalog.summaries import (
    CHANGE_ANALYSIS,
    FOLD_PLAN,
    FROZEN_SELECTION,
    MAP_RELEASE,
    NO_MAP,
    QC_POINTS,
    REPORT,
    SCORED_ASSETS,
    SUMMARY,
    TEST_SCORES,
    TUNED_CONFIGS,
)
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import CorruptionError
from dsm_platform.region.loading import Partition
from dsm_platform.region.workspace import Workspace
from dsm_platform.report.caveats import describe_distance_match
from dsm_platform.stages.registry import GRAPH
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.tasks.warnings import list_failed_families, list_warnings
from dsm_platform.validation.headline import select_headline
from dsm_platform.workflows.asset_states import find_intact_artifact, get_asset_states
from dsm_platform.workflows.status_schema import HeadlineScore, PartitionStatus, Status

type Summaries = dict[str, dict[str, Any]]
"""The summary of each asset that has an artifact."""


def get_status(workspace: Workspace, name: str | None = None) -> Status:
    """Return the status of each partition that `name` selects, by default of every region."""
    statuses: Status = {}
    for selector in [name] if name else workspace.list_region_files():
        region, partitions = workspace.select_partitions(selector)
        sources = Sources(Store(workspace.store_url), region)
        for partition in partitions:
            statuses[partition.key] = get_partition_status(sources, partition)
    return statuses


def get_partition_status(sources: Sources, partition: Partition) -> PartitionStatus:
    """Return the state of each asset of `partition`, with its scores and outputs."""
    store = sources.store
    states = get_asset_states(Resolver(GRAPH, sources, partition))
    summaries = {name: artifact.summary for name, artifact in states.artifacts.items()}
    applicable = {
        name: artifact
        for name, artifact in states.artifacts.items()
        if "not_applicable" not in artifact.summary
    }
    search = summaries.get(TUNED_CONFIGS, {})
    test = summaries.get(TEST_SCORES, {})
    notes = [note for name in GRAPH.assets if (note := summaries.get(name, {}).get("note"))]
    if not sources.region.settings.is_mapped:
        notes.append(NO_MAP)
    if states.release:
        report = find_intact_artifact(store, states.released_keys.get(REPORT))
    else:
        report = states.artifacts.get(REPORT)
    status: PartitionStatus = {
        "assets": states.statuses,
        "release": states.release.number if states.release else None,
        "points": _count_points(summaries),
        "headline": _get_headline(store, applicable),
        "scores": _collect_scores(summaries),
        "less_baseline": _collect_by_estimate(summaries, "less_baseline"),
        "less_legacy": _collect_by_estimate(summaries, "less_legacy"),
        "by_survey": _collect_by_estimate(summaries, "by_survey"),
        "by_part": _collect_by_estimate(summaries, "by_part"),
        "by_group": _collect_by_estimate(summaries, "by_group"),
        "revisits": _collect_by_estimate(summaries, "revisits"),
        "by_class": _collect_by_estimate(summaries, "by_class"),
        "confusion": _collect_by_estimate(summaries, "confusion"),
        "virtual_samples": summaries.get(FOLD_PLAN, {}).get("virtual_samples"),
        "families": search.get("families"),
        "failed_families": list_failed_families(search),
        "selection": summaries.get(FROZEN_SELECTION, {}).get("members"),
        "test_set": test.get("seal") or test.get("not_applicable"),
        "warnings": list_warnings(GRAPH, summaries),
        "bands": {},
        "notes": notes,
        "report": str(report.directory / REPORT_FILE) if report else None,
    }
    if release := find_intact_artifact(store, states.released_keys.get(MAP_RELEASE)):
        _add_release_outputs(status, release)
    if SUMMARY in applicable:
        status["summary"] = get_summary_with_path(applicable[SUMMARY])
    if CHANGE_ANALYSIS in applicable:
        status["change"] = get_summary_with_path(applicable[CHANGE_ANALYSIS])
    return status


def get_summary_with_path(artifact: Artifact) -> dict[str, Any]:
    """Return the summary of `artifact`, with its directory under `path`."""
    return artifact.summary | {"path": str(artifact.directory)}


def _add_release_outputs(status: PartitionStatus, release: Artifact) -> None:
    summary = MAP_RELEASE.get_summary(release)
    status["bands"] = {
        row["band"]: str(release.directory / row["file"]) for row in summary["bands"]
    }
    if areas := summary.get("areas"):
        status["areas"] = areas
    legend = {
        str(code): name
        for palette in summary.get("palettes", {}).values()
        for code, name in zip(palette["codes"], palette["names"], strict=True)
    }
    if legend:
        status["legend"] = legend
    if cube := summary.get("cube"):
        status["cube"] = str(release.directory / cube)


def _collect_scores(summaries: Summaries) -> dict[str, dict[str, Any]]:
    return {
        name: summaries[asset][name]
        for estimate, asset in SCORED_ASSETS.items()
        for name in (estimate, f"baseline_{estimate}", f"legacy_{estimate}")
        if name in summaries.get(asset, {})
    }


def _collect_by_estimate(summaries: Summaries, field: str) -> dict[str, Any]:
    """Return `field` for each of `cv` and `test` whose summary has it."""
    return {
        estimate: summaries[asset][field]
        for estimate, asset in SCORED_ASSETS.items()
        if field in summaries.get(asset, {})
    }


def _count_points(summaries: Summaries) -> dict[str, Any] | None:
    """Return the QC counts, plus the outliers and rare classes that the fold plan rejects."""
    points = summaries.get(QC_POINTS)
    if not points:
        return None
    roles = summaries.get(FOLD_PLAN, {}).get("roles", {})
    rejected = {role: roles[role] for role in ("outlier", "rare_class") if roles.get(role)}
    return points | {
        "kept": points["kept"] - sum(rejected.values()),
        "rejected": points["rejected"] | rejected,
    }


def _get_headline(store: Store, artifacts: dict[str, Artifact]) -> HeadlineScore | None:
    """Return the score that describes the map, or None if nothing is scored yet."""
    scored = {name: artifacts[asset] for name, asset in SCORED_ASSETS.items() if asset in artifacts}
    if not scored:
        return None
    plans = {name: _get_plan_summary(store, artifact) for name, artifact in scored.items()}
    headline = select_headline(plans)
    summary = scored[headline["estimate"]].summary
    return {
        **headline,
        "metric": summary["judged_by"],
        "value": summary[headline["estimate"]][summary["judged_by"]],
        "note": describe_distance_match(headline) or None,
    }


def _get_plan_summary(store: Store, scored: Artifact) -> dict[str, Any]:
    """Return the summary of the fold plan that `scored` was built on, which may be stale."""
    try:
        manifest = store.find_manifest(scored.manifest.recipe.inputs[FOLD_PLAN])
    except CorruptionError:
        return {}
    return manifest.summary if manifest else {}

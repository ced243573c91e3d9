"""Data management for notebooks and the command line: releases, export, lineage, audit and gc."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl
from upath import UPath

from dsm_platform.catalog.ledger_view import Release, read_ledger, select_release
from dsm_platform.errors import DsmError, InputError
from dsm_platform.execution.executor import Executor
from dsm_platform.records.audit import audit_workspace
from dsm_platform.records.exporting import export_releases
from dsm_platform.records.garbage_collection import GcPlan, create_gc_plan, execute_gc_plan
from dsm_platform.records.lineage import (
    find_releases_by_sample,
    find_releases_by_source,
    trace_file,
)
from dsm_platform.records.promotion import set_current_release
from dsm_platform.records.prov_json import convert_to_prov
from dsm_platform.records.release_diff import diff_releases
from dsm_platform.records.releases import describe_release, list_all_releases
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store

Rows = list[dict[str, Any]]


def releases(name: str | None = None, workspace: Workspace | None = None) -> Rows:
    """Return a row for each release, with its state, paths and scores.

    Args:
        name: A region or a partition. Defaults to every region in the store.
        workspace: Defaults to `Workspace.open()`.
    """
    store = _open_store(workspace)
    if name:
        histories = _read_histories(name, workspace).values()
        selected = [release for history in histories for release in history]
    else:
        selected = list_all_releases(store)
    return [describe_release(store, release) for release in selected]


def diff(name: str, *numbers: int, workspace: Workspace | None = None) -> dict[str, Any]:
    """Return the changes in the inputs, the scores and the map between two releases.

    Args:
        name: A partition, or a region that has one partition.
        *numbers: Up to two release numbers. The second defaults to the newest release. The first
            defaults to the current release, or to its predecessor if it is the newest.
        workspace: Defaults to `Workspace.open()`.
    """
    partition, history = _read_history(name, workspace)
    return diff_releases(_open_store(workspace), history, partition, numbers)


def rollback(
    name: str, to: int | None = None, reason: str = "", workspace: Workspace | None = None
) -> dict[str, Any]:
    """Make an earlier release current, and return its `partition`, `release` and `state`.

    The release that was current is withdrawn, and no run publishes it again.

    Args:
        name: A partition, or a region that has one partition.
        to: The release number. Defaults to the newest superseded release before the current one.
        reason: Text to record in the ledger.
        workspace: Defaults to `Workspace.open()`.
    """
    partition, history = _read_history(name, workspace)
    if to is not None and select_release(history, partition, to).state == "held":
        raise InputError(f"Release {to} is held by its gates. To publish it, use `dsm promote`.")
    return set_current_release(_open_store(workspace), partition, to, reason).label


def promote(
    name: str, number: int, reason: str, workspace: Workspace | None = None
) -> dict[str, Any]:
    """Make a held or withdrawn release current, and return its `partition`, `release` and `state`.

    Args:
        name: A partition, or a region that has one partition.
        number: The release number.
        reason: Text to record in the ledger. It must not be blank.
        workspace: Defaults to `Workspace.open()`.
    """
    if not reason.strip():
        raise InputError("--reason is blank. State why the release should be published.")
    partition, _ = _read_history(name, workspace)
    return set_current_release(_open_store(workspace), partition, number, reason).label


def export(
    name: str,
    folder: str | Path,
    workspace: Workspace | None = None,
    *,
    samples: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write the current release of each partition as plain files, and return their paths.

    Args:
        name: A region or a partition.
        folder: The output directory. It is created if it does not exist.
        workspace: Defaults to `Workspace.open()`.
        samples: Whether to include what reveals sample locations: the sample table, the band
            `di`, the small patches of `aoa` and the report's sample maps.
        overwrite: Whether to replace an earlier export of the same partitions.
    """
    current_releases = [
        select_release(history, partition)
        for partition, history in _read_histories(name, workspace).items()
    ]
    store = _open_store(workspace)
    return export_releases(
        store, current_releases, Path(folder), with_samples=samples, overwrite=overwrite
    )


def lineage(
    file: str | Path, workspace: Workspace | None = None, *, prov: bool = False
) -> dict[str, Any]:
    """Return the release, artifacts, source files and software that produced `file`.

    Args:
        file: An exported file, or a copy of a band.
        workspace: Defaults to `Workspace.open()`.
        prov: Whether to return the lineage as a W3C PROV-JSON document.
    """
    trace = trace_file(_open_store(workspace), UPath(file))
    return convert_to_prov(trace) if prov else trace


def releases_of_source(file: str | Path, workspace: Workspace | None = None) -> Rows:
    """Return a row for each release that read `file`, or another version of it.

    Args:
        file: A source file. It is matched by its content or by its name.
        workspace: Defaults to `Workspace.open()`.
    """
    return find_releases_by_source(_open_store(workspace), UPath(file))


def releases_of_sample(sample_id: str, workspace: Workspace | None = None) -> Rows:
    """Return a row for each use of a sample in a release, with the sample's role and fold.

    Args:
        sample_id: A value in the survey's ID column. Case is ignored.
        workspace: Defaults to `Workspace.open()`.
    """
    return find_releases_by_sample(_open_store(workspace), sample_id)


def audit(workspace: Workspace | None = None, *, workers: int | None = None) -> dict[str, Any]:
    """Rehash the store and verify its ledgers. The result's `damage` is empty if it is intact.

    Args:
        workspace: Defaults to `Workspace.open()`.
        workers: The number of worker processes. Defaults to as many as cores and memory allow.
    """
    workspace = workspace or Workspace.open()
    store = _open_store(workspace)
    if not store.root.exists():
        raise InputError(f"There is no store at {store.url}.")
    return audit_workspace(workspace, Executor.from_environment(workers))


def sql(query: str, workspace: Workspace | None = None) -> pl.DataFrame:
    """Return the result of a query over the store's records.

    Args:
        query: DuckDB SQL over the tables `artifacts`, `releases`, `scores` and `samples`.
        workspace: Defaults to `Workspace.open()`.
    """
    from dsm_platform.records.querying import execute_query

    return execute_query(_open_store(workspace), query)


def plan_gc(workspace: Workspace | None = None, *, keep: int = 2, hours: float = 24) -> GcPlan:
    """Return the plan of what `gc` would delete. The assets of every region file are retained.

    Args:
        workspace: Defaults to `Workspace.open()`.
        keep: The number of releases to retain for each partition, besides the current one.
        hours: The minimum age of an artifact that may be deleted.
    """
    workspace = workspace or Workspace.open()
    required_keys = _iter_required_keys(workspace)
    return create_gc_plan(_open_store(workspace), required_keys, keep, timedelta(hours=hours))


def gc(plan: GcPlan) -> None:
    """Delete the files in `plan`. Manifests are retained, so lineage and the audit still work.

    Args:
        plan: A result of `plan_gc`. It is refused if a run has changed the store since.
    """
    execute_gc_plan(plan)


def _open_store(workspace: Workspace | None) -> Store:
    return Store((workspace or Workspace.open()).store_url)


def _read_histories(name: str, workspace: Workspace | None) -> dict[str, list[Release]]:
    """Return the releases of each partition that `name` selects."""
    region, partitions = (workspace or Workspace.open()).select_partitions(name)
    view = read_ledger(_open_store(workspace), region.name)
    return {partition.key: view.list_releases(partition.key) for partition in partitions}


def _read_history(name: str, workspace: Workspace | None) -> tuple[str, list[Release]]:
    """Return the key and the releases of the single partition that `name` selects."""
    region, partition = (workspace or Workspace.open()).select_partition(name)
    view = read_ledger(_open_store(workspace), region.name)
    return partition.key, view.list_releases(partition.key)


def _iter_required_keys(workspace: Workspace) -> Iterator[str]:
    """Yield the key of each stored asset in the status of the workspace's region files."""
    from dsm_platform.engine.sources import Sources
    from dsm_platform.workflows.status import get_partition_status

    for name in workspace.list_region_files():
        with suppress(DsmError):  # an invalid region's releases are retained through its ledger
            sources = Sources(_open_store(workspace), workspace.load_region(name))
            for partition in sources.region.partitions.values():
                assets = get_partition_status(sources, partition)["assets"].values()
                yield from (asset["key"] for asset in assets if "key" in asset)

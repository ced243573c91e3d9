"""Start a command's runs, and materialize them unless the previous run left nothing to do."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dsm_platform.engine.options import DEFAULT_OPTIONS, RunOptions
from dsm_platform.engine.run import Run
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.execution.device import choose_device
from dsm_platform.execution.executor import Executor
from dsm_platform.region.loading import Partition
from dsm_platform.region.workspace import REGION_FILE_SUFFIXES, Workspace
from dsm_platform.stages.registry import GRAPH
from dsm_platform.store.artifacts import Store
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.leases import COMMAND_LEASE_PREFIX, hold_lease
from dsm_platform.workflows.status import get_status
from dsm_platform.workflows.status_schema import Status


def resolve_name(workspace: Workspace, name: str) -> str:
    """Return `name`, or if it is the path of a region file, link that and return its region."""
    return workspace.link_region_file(Path(name)) if name.endswith(REGION_FILE_SUFFIXES) else name


def open_sources(workspace: Workspace, name: str) -> tuple[Sources, list[Partition]]:
    """Return the sources and partitions of a region, a partition key or a region file's path."""
    region, partitions = workspace.select_partitions(resolve_name(workspace, name))
    return Sources(Store(workspace.store_url), region), partitions


@contextmanager
def start_runs(
    workspace: Workspace,
    name: str,
    options: RunOptions = DEFAULT_OPTIONS,
    workers: int | None = None,
    device: str | None = None,
) -> Iterator[list[Run]]:
    """Yield a run for each partition of `name`, under a lease that blocks garbage collection."""
    sources, partitions = open_sources(workspace, name)
    device = choose_device(device)
    executor = Executor.from_environment(workers, device)
    runs = [Run(GRAPH, sources, partition, executor, device, options) for partition in partitions]
    with hold_lease(sources.store, COMMAND_LEASE_PREFIX + uuid.uuid4().hex):
        yield runs


def run_partitions(
    workspace: Workspace,
    name: str,
    until: str,
    options: RunOptions,
    workers: int | None,
    device: str | None,
    launch_runs: Callable[[list[Run]], None],
) -> Status:
    """Validate every partition of `name`, pass the runs to `launch_runs`, and return the status."""
    if until not in GRAPH.assets:
        raise InputError(f"There is no asset '{until}'. {format_suggestion(until, GRAPH.assets)}")
    name = resolve_name(workspace, name)
    fingerprint_path = workspace.dagster_home / "last_runs" / f"{name}.{until}"
    with start_runs(workspace, name, options, workers, device) as runs:
        if fingerprint_path.exists() and not (options.retune or options.reopen_test):
            # Dagster takes seconds to establish that it has nothing to build or to display.
            status = get_status(workspace, name)
            if fingerprint_path.read_text("ascii") == _hash_current_assets(status, until):
                return status
        from dsm_platform.workflows.validate_inputs import validate_run

        for run in runs:
            validate_run(run, until)
        launch_runs(runs)
    status = get_status(workspace, name)
    if fingerprint := _hash_current_assets(status, until):
        fingerprint_path.parent.mkdir(exist_ok=True)
        fingerprint_path.write_text(fingerprint, "ascii")
    return status


def _hash_current_assets(status: Status, until: str) -> str | None:
    """Return a hash of the paths of the assets through `until`, or None if any is not current."""
    names = GRAPH.list_assets_through(until)
    assets = [partition["assets"][name] for partition in status.values() for name in names]
    if any(asset["state"] != "current" for asset in assets):
        return None
    return hash_json([asset["path"] for asset in assets])

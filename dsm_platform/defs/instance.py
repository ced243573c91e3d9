"""The workspace's Dagster instance, which the command line and the UI share."""

from importlib.resources import files

import dagster as dg
from filelock import FileLock
from upath import UPath

from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store
from dsm_platform.store.files import write_atomically
from dsm_platform.store.leases import COMMAND_LEASE_PREFIX, delete_lease, list_dead_runs


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    """Return the workspace's Dagster instance, creating it on first use."""
    config_path = workspace.dagster_home / "dagster.yaml"
    config_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(config_path.with_name(".lock")):  # only one process may create the database
        if not config_path.exists():
            content = files(__package__).joinpath("dagster.yaml").read_bytes()
            write_atomically(UPath(config_path), content)
        return dg.DagsterInstance.from_config(str(workspace.dagster_home))


def fail_dead_runs(instance: dg.DagsterInstance, store: Store) -> None:
    """Mark killed runs as failed and free their pool slots, which would block the next run."""
    for run_id in list_dead_runs(store):
        if run := instance.get_run_by_id(run_id):
            if not run.is_finished:
                instance.report_run_failed(run, "The process ended before the run did.")
            instance.event_log_storage.free_concurrency_slots_for_run(run_id)
        if run or run_id.startswith(COMMAND_LEASE_PREFIX):
            delete_lease(store, run_id)

"""Unattended runs: the remaps that region files ask for, and the weekly audit."""

import json
from datetime import UTC, datetime
from time import time
from typing import TypedDict

import dagster as dg

from dsm_platform.defs.assets import MAPS
from dsm_platform.defs.resources import StoreResource
from dsm_platform.errors import DsmError
from dsm_platform.execution.executor import Executor
from dsm_platform.region.loading import Region
from dsm_platform.store.artifacts import Store
from dsm_platform.workflows.remap_policy import hash_source_fingerprints, list_partitions_to_remap

MAP_JOB_NAME = "make_map"
PENDING_STATUSES = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
]
REMAP_RUN_CONFIG = {"resources": {"run": {"config": {"remap": True}}}}

make_map = dg.define_asset_job(MAP_JOB_NAME, description="From samples to a released map.")


class RegionCursor(TypedDict, total=False):
    """One region's entry in the cursor of `remap_when_due`. Times are Unix timestamps."""

    looked: float
    """The time of the previous evaluation."""
    stamp: str
    """The hash of the source files' fingerprints."""
    changed: float | None
    """The time at which `stamp` last changed, or None once that change has been handled."""


@dg.sensor(job=make_map, minimum_interval_seconds=20, default_status=dg.DefaultSensorStatus.RUNNING)
def remap_when_due(context: dg.SensorEvaluationContext, store: StoreResource) -> dg.SensorResult:
    """Request remaps by `remap.cron` and `remap.on_change`. Each tick rereads the region files."""
    workspace, artifact_store = store.open()
    cursors: dict[str, RegionCursor] = json.loads(context.cursor or "{}")
    keys = []
    for name in workspace.list_region_files():
        try:
            region = workspace.load_region(name)
            cursor, is_due = _advance_cursor(artifact_store, region, cursors.get(name, {}))
            if is_due:
                keys += list_partitions_to_remap(artifact_store, region)
            cursors[name] = cursor
        except DsmError as error:  # the cursor is unchanged, so the next tick retries
            context.log.warning(str(error))
    pending_runs = context.instance.get_runs(
        dg.RunsFilter(job_name=MAP_JOB_NAME, statuses=PENDING_STATUSES)
    )
    pending_keys = {run.tags.get("dagster/partition") for run in pending_runs}
    return dg.SensorResult(
        [
            dg.RunRequest(partition_key=key, run_config=REMAP_RUN_CONFIG)
            for key in keys
            if key not in pending_keys
        ],
        dynamic_partitions_requests=[MAPS.build_add_request(keys)] if keys else [],
        cursor=json.dumps(cursors),
    )


def _advance_cursor(
    store: Store, region: Region, previous: RegionCursor
) -> tuple[RegionCursor, bool]:
    """Return the region's new cursor, and whether a remap is due. Missed times count as one."""
    settings = region.settings.remap
    now = time()
    scheduled = settings.get_next_run_time(datetime.fromtimestamp(previous.get("looked", now), UTC))
    is_due = scheduled is not None and scheduled.timestamp() <= now
    cursor = previous.copy()
    cursor["looked"] = now
    if settings.on_change:
        fingerprint = hash_source_fingerprints(store, region)
        if fingerprint != cursor.get("stamp"):
            cursor["stamp"] = fingerprint
            cursor["changed"] = now
        elif cursor["changed"] and now - cursor["changed"] >= 60 * settings.quiet_minutes:
            cursor["changed"] = None
            is_due = True
    return cursor, is_due


@dg.op(description="Rehashes every artifact, and verifies the ledgers.")
def audit(context: dg.OpExecutionContext, store: StoreResource) -> None:
    """Audit the store, and fail if any file is corrupt."""
    from dsm_platform.records.audit import audit_workspace

    workspace, _ = store.open()
    result = audit_workspace(workspace, Executor.from_environment())
    context.add_output_metadata(
        {
            name: dg.MetadataValue.json(value) if isinstance(value, list) else value
            for name, value in result.items()
        }
    )
    if result["damage"]:
        raise dg.Failure("\n".join(result["damage"]), allow_retries=False)


@dg.job(description="The equivalent of `dsm audit`. It fails if any file is corrupt.")
def audit_store() -> None:
    """Run the audit."""
    audit()


weekly_audit = dg.ScheduleDefinition(
    name="weekly_audit",
    job=audit_store,
    cron_schedule="0 4 * * 0",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)

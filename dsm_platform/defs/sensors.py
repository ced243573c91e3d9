"""Sensors that synchronize the UI with the workspace's region files."""

import json

import dagster as dg

from dsm_platform.defs.assets import MAPS
from dsm_platform.defs.instance import fail_dead_runs
from dsm_platform.defs.resources import StoreResource
from dsm_platform.errors import DsmError
from dsm_platform.workflows.status import get_status

OBSERVED_STATES = ("stale", "damaged", "held")


@dg.sensor(minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def partitions_from_regions(
    context: dg.SensorEvaluationContext, store: StoreResource
) -> dg.SensorResult:
    """Register a partition for each map of each region file, and fail runs whose process died."""
    workspace, artifact_store = store.open()
    fail_dead_runs(context.instance, artifact_store)
    keys: set[str] = set()
    for name in workspace.list_region_files():
        try:
            keys.update(workspace.load_region(name).partitions)
        except DsmError as error:
            context.log.warning(str(error))
    new_keys = sorted(keys - set(context.instance.get_dynamic_partitions(str(MAPS.name))))
    requests = [MAPS.build_add_request(new_keys)] if new_keys else []
    return dg.SensorResult(dynamic_partitions_requests=requests)


@dg.sensor(minimum_interval_seconds=120, default_status=dg.DefaultSensorStatus.RUNNING)
def changed_sources(context: dg.SensorEvaluationContext, store: StoreResource) -> dg.SensorResult:
    """Record why each asset is stale as an observation, since Dagster detects no changed file."""
    workspace, _ = store.open()
    previous_reasons = json.loads(context.cursor or "{}")
    reasons = {}
    observations = []
    for name in workspace.list_region_files():
        try:
            statuses = get_status(workspace, name)
        except DsmError as error:
            context.log.warning(str(error))
            continue
        for key, status in statuses.items():
            for asset_name, asset in status["assets"].items():
                if asset["state"] not in OBSERVED_STATES:
                    continue
                cursor_key = f"{key} {asset_name}"
                reasons[cursor_key] = asset["why"]
                if previous_reasons.get(cursor_key) != asset["why"]:
                    metadata = {str(asset["state"]): asset["why"]}
                    observations.append(
                        dg.AssetObservation(asset_name, partition=key, metadata=metadata)
                    )
    return dg.SensorResult(asset_events=list(observations), cursor=json.dumps(reasons))

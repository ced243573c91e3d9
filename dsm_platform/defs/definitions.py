"""Build the Dagster definitions for a workspace."""

import warnings

import dagster as dg

from dsm_platform.defs.assets import define_asset, define_check
from dsm_platform.defs.automation import audit_store, make_map, remap_when_due, weekly_audit
from dsm_platform.defs.resources import (
    DeviceResource,
    ExecutorResource,
    RunResource,
    StoreResource,
)
from dsm_platform.defs.sensors import changed_sources, partitions_from_regions
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.options import DEFAULT_OPTIONS, RunOptions
from dsm_platform.execution.device import choose_device
from dsm_platform.region.workspace import Workspace
from dsm_platform.stages.registry import GRAPH


def build_definitions(
    workspace: Workspace,
    options: RunOptions = DEFAULT_OPTIONS,
    workers: int | None = None,
    device: str | None = None,
    *,
    graph: StageGraph = GRAPH,
    validates_inputs: bool = True,
) -> dg.Definitions:
    """Return the assets of `graph` and their checks, with the jobs, sensors and resources.

    `options`, `workers` and `device` are the defaults of the run config. `validates_inputs` is
    False only for a caller that has validated the inputs itself; no run config can change it.
    """
    shared_resources = {
        "store": StoreResource(workspace=str(workspace.root), url=workspace.store_url),
        "executor": ExecutorResource(workers=workers),
        "device": DeviceResource(name=device),
    }
    run_resource = RunResource(
        **shared_resources,
        retune=options.retune,
        reopen_test=options.reopen_test,
        remap=options.remap,
    )
    device = choose_device(device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # partitioned checks; Dagster is pinned
        return dg.Definitions(
            assets=[define_asset(graph, name, device, validates_inputs) for name in graph.assets],
            asset_checks=[
                define_check(graph, name, check)
                for name, stage in graph.assets.items()
                for check in stage.checks
            ],
            jobs=[make_map, audit_store],
            schedules=[weekly_audit],
            sensors=[partitions_from_regions, changed_sources, remap_when_due],
            resources={**shared_resources, "run": run_resource},
            # A step starts in milliseconds in process, and in seconds in a subprocess.
            executor=dg.in_process_executor,
        )

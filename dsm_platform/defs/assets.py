"""One Dagster asset for each stage, and one asset check for each of the stage's checks."""

import os
from typing import Any
from urllib.parse import quote

import dagster as dg

from dsm_platform.catalog.summaries import FOLD_PLAN, MAP_RELEASE, REPORT
from dsm_platform.defs.metadata import describe_artifact
from dsm_platform.defs.resources import RunResource
from dsm_platform.engine.figures import get_figures
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.run import Run
from dsm_platform.engine.stage import BlockingCheck, QualityCheck
from dsm_platform.errors import DsmError
from dsm_platform.execution.progress import listen_to_progress, make_log_listener

MAPS = dg.DynamicPartitionsDefinition(name="maps")
"""The partitions. A key is `<region>__<target>`."""


def define_asset(
    graph: StageGraph, name: str, device: str, validates_inputs: bool
) -> dg.AssetsDefinition:
    """Return the asset of stage `name`.

    With `validates_inputs`, a run validates all its selected assets before the first one that
    descends from `fold_plan`, and so before any training.
    """
    stage = graph.assets[name]
    needs_validation = validates_inputs and FOLD_PLAN in graph.list_upstream_assets(name)

    @dg.asset(
        name=name,
        deps=graph.list_parent_assets(name),
        group_name="soil_map",
        description=stage.description,
        code_version=str(stage.version),
        metadata=_get_viewer_link(name),
        partitions_def=MAPS,
        op_tags={"dagster/priority": -1 if stage.is_low_priority else 0},
        # On a CPU the pool would only serialize runs.
        pool="gpu" if stage.uses_device and device == "cuda" else None,
    )
    def materialize(context: dg.AssetExecutionContext, run: RunResource) -> dg.MaterializeResult:  # type: ignore[type-arg]
        try:
            with listen_to_progress(make_log_listener(context.log.info)):
                partition_run = run.get_run(graph, context.partition_key)
                if needs_validation:
                    partition_run.require_upstream(name)
                    run.validate_once(partition_run, _list_selected_assets(context, graph))
                artifact = partition_run.materialize(name)
                figures = get_figures(partition_run, artifact)
        except DsmError as error:
            raise dg.Failure(str(error), allow_retries=False) from error
        link = _get_viewer_link(name, context.partition_key)
        return dg.MaterializeResult(
            metadata=link | describe_artifact(artifact, figures),
            data_version=dg.DataVersion(artifact.key),
        )

    return materialize


def define_check(
    graph: StageGraph, asset: str, check: BlockingCheck[Run] | QualityCheck[Any]
) -> dg.AssetChecksDefinition:
    """Return the asset check that displays `check`, one of the checks of stage `asset`."""
    is_blocking = isinstance(check, BlockingCheck)
    severity = dg.AssetCheckSeverity.ERROR if is_blocking else dg.AssetCheckSeverity.WARN

    @dg.asset_check(
        asset=asset,
        name=check.name,
        description=check.description,
        blocking=is_blocking,
        partitions_def=MAPS,
    )
    def evaluate(context: dg.AssetCheckExecutionContext, run: RunResource) -> dg.AssetCheckResult:
        try:
            partition_run = run.get_run(graph, context.partition_key)
            if isinstance(check, BlockingCheck):
                partition_run.run_blocking_check(asset, check)
                return dg.AssetCheckResult(passed=True)
            result = check.run(partition_run.require(asset).summary)
            passed, message = result.passed, result.message
        except DsmError as error:
            passed, message = False, str(error)
        return dg.AssetCheckResult(passed=passed, severity=severity, metadata={"finding": message})

    return evaluate


def _list_selected_assets(context: dg.AssetExecutionContext, graph: StageGraph) -> list[str]:
    """Return the Dagster run's assets. For an entire job, the selection is None or empty."""
    selection = context.run.asset_selection
    if not selection:
        return list(graph.assets)
    return [key.to_user_string() for key in selection]


def _get_viewer_link(name: str, partition_key: str = "") -> dict[str, dg.MetadataValue[Any]]:
    if name not in (MAP_RELEASE, REPORT):
        return {}
    viewer_url = os.environ.get("DSM_VIEWER_URL", "http://127.0.0.1:3001")
    return {"viewer": dg.MetadataValue.url(f"{viewer_url}/#{quote(partition_key)}")}

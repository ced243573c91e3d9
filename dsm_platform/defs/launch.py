"""Execute partitions in this process, as Dagster runs that the UI displays."""

import uuid
import warnings
from collections.abc import Sequence

import dagster as dg

from dsm_platform.defs.assets import MAPS
from dsm_platform.defs.automation import MAP_JOB_NAME
from dsm_platform.defs.definitions import build_definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform.engine.run import Run
from dsm_platform.errors import GuardError
from dsm_platform.region.workspace import Workspace
from dsm_platform.workflows.scheduling import launch_in_order

QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def launch_validated_runs(
    workspace: Workspace, runs: list[Run], until: str, workers: int | None, device: str | None
) -> None:
    """Materialize each of `runs` through `until`. Their inputs must have been validated."""
    graph = runs[0].graph
    definitions = build_definitions(
        workspace, runs[0].options, workers, device, graph=graph, validates_inputs=False
    )
    with open_instance(workspace) as instance:

        def launch_through(run: Run, last_asset: str) -> None:
            launch(definitions, instance, run.partition.key, graph.list_assets_through(last_asset))

        launch_in_order(runs, until, launch_through)


def launch(
    definitions: dg.Definitions, instance: dg.DagsterInstance, key: str, assets: Sequence[str]
) -> None:
    """Materialize `assets` for partition `key`, and raise a failure as its original `DsmError`."""
    _register_partition(instance, key)
    run_id = str(uuid.uuid4())
    selection = [dg.AssetKey(str(name)) for name in assets]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dg.PreviewWarning)
            definitions.resolve_job_def(MAP_JOB_NAME).execute_in_process(
                QUIET_RUN_CONFIG, instance, key, asset_selection=selection, run_id=run_id
            )
    except dg.Failure as failure:
        raise failure.__cause__ or failure from None
    except dg.DagsterError:
        if message := _find_failed_blocking_check(instance, run_id):
            raise GuardError(message) from None
        raise
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None


def _register_partition(instance: dg.DagsterInstance, key: str) -> None:
    try:
        instance.add_dynamic_partitions(str(MAPS.name), [key])
    except Exception:
        # Dagster selects and then inserts, so the insert fails if another process came between.
        # A lock would not cover the daemon, and the exception's type depends on the storage.
        if not instance.has_dynamic_partition(str(MAPS.name), key):
            raise


def _find_failed_blocking_check(instance: dg.DagsterInstance, run_id: str) -> str | None:
    """Return the message of the blocking check that failed the run, if one did."""
    for event in instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION):
        evaluation = event.get_dagster_event().asset_check_evaluation_data
        if not evaluation.passed and evaluation.severity == dg.AssetCheckSeverity.ERROR:
            return str(evaluation.metadata["finding"].value)
    return None

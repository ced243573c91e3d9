"""An asset needs one file and one line in the registry."""

from dataclasses import replace

import dagster as dg
import pytest

from dsm_platform.defs.definitions import build_definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform.defs.launch import launch
from dsm_platform.engine.graph import StageGraph
from dsm_platform.errors import GuardError
from dsm_platform.stages.registry import GRAPH
from dsm_platform_tests.engine import toy_stage
from dsm_platform_tests.surveys import KEY


def register(stage):
    return StageGraph([*GRAPH.stages.values(), stage])


def test_a_new_asset_is_built_reused_and_rebuilt_when_its_setting_changes(survey):
    graph = register(toy_stage.STAGE)
    first = survey.materialize("sample_counts", graph=graph)
    assert first.summary == {"samples_per_fold": 100}
    assert first.read_bytes("counts.csv") == b"survey,len\nsamples,300\n"
    assert survey.materialize("sample_counts", graph=graph).directory == first.directory
    survey.update_settings(validation={"folds": 10})
    assert survey.materialize("sample_counts", graph=graph).summary == {"samples_per_fold": 30}


def test_a_new_asset_runs_in_dagster_where_its_failed_quality_check_only_warns(survey):
    graph = register(toy_stage.STAGE)
    survey.update_settings(validation={"folds": 10})
    definitions = build_definitions(survey.workspace, graph=graph)
    with open_instance(survey.workspace) as instance:
        launch(definitions, instance, KEY, graph.list_assets_through("sample_counts"))
        (run,) = instance.get_runs()
        events = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    checks = {
        evaluation.check_name: evaluation
        for evaluation in (event.dagster_event.event_specific_data for event in events)
    }
    assert run.is_success
    assert not checks["folds_are_large"].passed
    assert checks["folds_are_large"].severity == dg.AssetCheckSeverity.WARN
    assert checks["folds_are_large"].metadata["finding"].value == "A fold has 30 samples."


def test_a_new_asset_refuses_stale_inputs(survey):
    survey.materialize("qc_points")
    survey.add_samples()
    with pytest.raises(GuardError, match="stale"):
        survey.start_run(graph=register(toy_stage.STAGE)).materialize("sample_counts")


def test_a_build_cannot_read_an_input_that_its_key_does_not_hash(survey):
    unkeyed = replace(toy_stage.STAGE, deps=(), after=("qc_points",))
    with pytest.raises(LookupError, match="sample_counts reads qc_points"):
        survey.materialize("sample_counts", graph=register(unkeyed))

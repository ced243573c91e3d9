"""The Dagster assets, checks and sensors."""

import dagster as dg

from dsm_platform import api
from dsm_platform.defs import definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform.defs.resources import StoreResource
from dsm_platform.defs.sensors import changed_sources, partitions_from_regions
from dsm_platform.stages.registry import GRAPH
from dsm_platform_tests.surveys import KEY


def evaluate_sensor(sensor, survey, cursor=None):
    store = StoreResource(workspace=str(survey.root), url=survey.workspace.store_url)
    with open_instance(survey.workspace) as instance:
        context = dg.build_sensor_context(instance, cursor, resources={"store": store})
        return sensor(context)


def test_the_gpu_pool_is_attached_only_where_there_is_a_gpu(survey, monkeypatch):
    def list_pooled_assets():
        built = definitions.build_definitions(survey.workspace)
        dg.Definitions.validate_loadable(built)
        return [asset.key.to_user_string() for asset in built.assets if asset.op.pool == "gpu"]

    monkeypatch.setattr(definitions, "choose_device", lambda requested: "cpu")
    assert list_pooled_assets() == []
    monkeypatch.setattr(definitions, "choose_device", lambda requested: "cuda")
    assert list_pooled_assets() == [
        "tuned_configs",
        "final_ensemble",
        "probe",
        "map_tiles",
        "change_analysis",
        "explanations",
    ]


def test_a_run_records_each_key_as_its_data_version_and_every_check(released):
    assets = api.run("hills", released.workspace)[KEY]["assets"]
    with open_instance(released.workspace) as instance:
        for name in GRAPH.assets:
            event = instance.get_latest_materialization_event(dg.AssetKey(name))
            assert event.asset_materialization.tags["dagster/data_version"] == assets[name]["key"]
        kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION
        checks = instance.all_logs(instance.get_runs()[0].run_id, of_type=kind)
    actual = {event.dagster_event.event_specific_data.check_name for event in checks}
    assert actual == {check.name for stage in GRAPH.assets.values() for check in stage.checks}


def test_an_asset_has_its_stages_parents_and_code_version(survey):
    built = definitions.build_definitions(survey.workspace)
    specs = {spec.key.to_user_string(): spec for asset in built.assets for spec in asset.specs}
    assert list(specs) == list(GRAPH.assets)
    parents = {dep.asset_key.to_user_string() for dep in specs["map_release"].deps}
    assert parents == {"test_scores", "map_tiles"}
    assert specs["map_release"].code_version == str(GRAPH.assets["map_release"].version)


def test_a_broken_region_file_does_not_hide_the_others(survey):
    (survey.root / "regions" / "broken.yaml").write_text("points: [")
    (request,) = evaluate_sensor(partitions_from_regions, survey).dynamic_partitions_requests
    assert request.partition_keys == [KEY]


def test_a_changed_source_is_reported_once(released):
    assert not evaluate_sensor(changed_sources, released).asset_events
    released.add_samples()
    result = evaluate_sensor(changed_sources, released)
    reasons = {
        event.asset_key.to_user_string(): event.metadata["stale"].value
        for event in result.asset_events
    }
    assert reasons["qc_points"] == "points changed"
    assert "covariate_stack" not in reasons
    assert not evaluate_sensor(changed_sources, released, result.cursor).asset_events

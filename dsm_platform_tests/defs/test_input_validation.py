"""Every way of starting a run validates its inputs once, before any training."""

from dataclasses import replace

import dagster as dg
import pytest

from dsm_platform import api
from dsm_platform.defs.definitions import build_definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform.defs.launch import launch
from dsm_platform.errors import InputError
from dsm_platform.stages.registry import GRAPH
from dsm_platform_tests.surveys import KEY

pytestmark = pytest.mark.filterwarnings("ignore::dagster.PreviewWarning")


@pytest.fixture
def bad_polygons(survey):
    """Return a survey whose `summary.polygons` exists, but is not a vector file."""
    (survey.root / "farms.gpkg").write_text("not a GeoPackage")
    return survey.use_forest_only().update_settings(summary={"polygons": "../farms.gpkg"})


def launch_from_ui(survey, assets):
    with open_instance(survey.workspace) as instance:
        launch(build_definitions(survey.workspace), instance, KEY, assets)


def test_a_ui_run_of_the_whole_job_stops_on_bad_summary_polygons_before_any_fit(bad_polygons):
    job = build_definitions(bad_polygons.workspace).resolve_job_def("make_map")
    with open_instance(bad_polygons.workspace) as instance:
        instance.add_dynamic_partitions("maps", [KEY])
        with pytest.raises(dg.Failure, match=r"farms\.gpkg"):
            job.execute_in_process(instance=instance, partition_key=KEY)
    assert bad_polygons.list_built("fold_plan")
    assert not bad_polygons.list_built("fit")


def test_a_ui_run_validates_only_its_selected_assets(bad_polygons):
    with pytest.raises(InputError, match=r"farms\.gpkg"):
        launch_from_ui(bad_polygons, GRAPH.list_assets_through("summary"))
    assert not bad_polygons.list_built("fit")
    launch_from_ui(bad_polygons, ["tuned_configs"])
    assert bad_polygons.list_built("fit")


@pytest.mark.parametrize("entry_point", ["ui", "command_line"])
def test_a_run_validates_each_asset_once(survey, monkeypatch, entry_point):
    validated_runs = []
    stage = replace(GRAPH.assets["frozen_selection"], validate=validated_runs.append)
    monkeypatch.setitem(GRAPH.assets, "frozen_selection", stage)
    survey.use_forest_only()
    if entry_point == "ui":
        launch_from_ui(survey, GRAPH.list_assets_through("frozen_selection"))
    else:
        api.run(KEY, survey.workspace, until="frozen_selection")
    assert len(validated_runs) == 1


def test_check_reports_independent_errors_together(bad_polygons):
    bad_polygons.update_settings(map={"extent": [0, 0, 1, 1]})
    report = api.check("hills", bad_polygons.workspace)
    extent_error, polygons_error = report["problems"]
    assert "map.extent" in extent_error
    assert "farms.gpkg" in polygons_error


def test_check_counts_the_roles_without_a_ledger_entry(bad_polygons):
    report = api.check("hills", bad_polygons.workspace)
    assert sum(report["partitions"][KEY]["roles"].values()) == 300
    assert not bad_polygons.ledger_view.entries


def test_check_omits_missing_inputs_that_follow_from_a_reported_error(survey):
    survey.update_target(column="silt_percent")
    (problem,) = api.check("hills", survey.workspace)["problems"]
    assert "silt_percent" in problem


def test_check_reports_a_sealed_test_set_as_a_warning(released):
    report = api.check("hills", released.use_forest_only().workspace)
    assert report["problems"] == []
    assert any("--reopen-test" in warning for warning in report["warnings"])

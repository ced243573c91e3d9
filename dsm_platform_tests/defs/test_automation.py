"""Scheduled remaps and the audit job."""

import time

import dagster as dg
import pytest

from dsm_platform import manage
from dsm_platform.defs import automation
from dsm_platform.defs.definitions import build_definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform_tests.surveys import KEY, find_free_port, run_in_background

MIDNIGHT = 1_800_057_600.0


@pytest.fixture
def evaluate_sensor(released, monkeypatch):
    """Yield a function that returns the sensor's requested keys, `minutes` after `MIDNIGHT`."""
    definitions = build_definitions(released.workspace)
    cursor = None

    def evaluate_at(minutes):
        nonlocal cursor
        monkeypatch.setattr(automation, "time", lambda: MIDNIGHT + 60 * minutes)
        resources = {"store": definitions.resources["store"]}
        context = dg.build_sensor_context(instance, cursor, resources=resources)
        result = automation.remap_when_due(context)
        cursor = result.cursor
        return [request.partition_key for request in result.run_requests]

    with open_instance(released.workspace) as instance:
        yield evaluate_at


def test_cron_fires_once_in_its_time_zone_and_only_if_inputs_changed(released, evaluate_sensor):
    released.update_settings(remap={"cron": "0 3 * * *", "timezone": "Europe/Berlin"})
    assert evaluate_sensor(0) == evaluate_sensor(121) == []
    released.add_samples()
    assert [evaluate_sensor(1440 + minutes) for minutes in (119, 500, 501)] == [[], [KEY], []]


def test_changed_sources_are_remapped_after_the_quiet_period(released, evaluate_sensor):
    released.update_settings(remap={"on_change": True})
    assert evaluate_sensor(0) == evaluate_sensor(20) == []
    for minutes in (21, 29):
        released.add_samples()
        assert evaluate_sensor(minutes) == []
    assert [evaluate_sensor(minutes) for minutes in (35, 40, 41)] == [[], [KEY], []]


def test_the_audit_job_fails_on_a_missing_file(released):
    job = build_definitions(released.workspace).resolve_job_def("audit_store")
    assert job.execute_in_process().success
    (released.start_run().require("map_release").directory / "di.tif").unlink()
    assert not job.execute_in_process(raise_on_error=False).success


@pytest.mark.slow
def test_the_daemon_publishes_new_samples_and_holds_a_rescaled_raster(survey):
    survey.use_forest_only().materialize("report")
    initial_status = survey.get_status()
    roles = survey.read_table("fold_plan", "plan.parquet").select("id", "role")

    def wait_for_run(status):
        """Return the releases' states once a run has `status`."""
        with open_instance(survey.workspace) as instance:
            for _ in range(600):
                assert server.poll() is None
                if instance.get_runs(dg.RunsFilter(job_name="make_map", statuses=[status])):
                    return [row["state"] for row in manage.releases(KEY, survey.workspace)]
                time.sleep(0.5)
        pytest.fail(f"no run reached {status}")

    with run_in_background(survey.make_command("ui", "--port", str(find_free_port()))) as server:
        survey.add_samples()
        survey.update_settings(remap={"cron": "* * * * * *"})  # a sixth field counts seconds
        assert wait_for_run(dg.DagsterRunStatus.SUCCESS) == ["superseded", "current"]
        assert survey.get_status()["selection"] == initial_status["selection"]
        joined = roles.join(survey.read_table("fold_plan", "plan.parquet"), on="id")
        assert (joined["role"] == "test").equals(joined["role_right"] == "test")
        survey.edit_layer("slope", lambda slope: 10 * slope)
        assert wait_for_run(dg.DagsterRunStatus.FAILURE) == ["superseded", "current", "held"]

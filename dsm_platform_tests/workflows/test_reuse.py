"""Reruns reuse every artifact whose inputs are unchanged, and give the same map."""

import os
import subprocess
import time
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import rasterio

from dsm_platform import api
from dsm_platform.catalog.events import FREEZE, OPENING, SCHEME
from dsm_platform.defs.instance import open_instance
from dsm_platform.stages.map_tiles.job import MapJob
from dsm_platform.workflows import scheduling
from dsm_platform_tests.surveys import KEY, TYPE_KEY, Survey, assert_same_map


def test_an_unchanged_rerun_in_a_moved_workspace_builds_and_decodes_nothing(released, monkeypatch):
    before = released.list_built()
    assert set(released.get_states().values()) == {"current"}
    monkeypatch.setattr(rasterio.io.DatasetReader, "read", None)
    released.materialize()
    assert released.list_built() == before


def test_a_change_to_the_map_retrains_nothing(released):
    fits = released.update_settings(map={"bands": ["ensemble_sd"]}).list_built("fit")
    stale = [name for name, state in released.get_states().items() if state != "current"]
    assert stale == [
        "region_inputs",
        "map_tiles",
        "map_release",
        "change_analysis",
        "summary",
        "report",
    ]
    assert released.get_status()["assets"]["map_tiles"]["why"] == "bands changed"
    released.materialize()
    assert released.list_built("fit") == fits
    assert "ensemble_sd" in released.read_bands()


def test_added_samples_refit_the_frozen_selection_with_no_new_search(released):
    before = released.get_status()
    searches = released.list_built("tuned_configs")
    roles = released.read_table("fold_plan", "plan.parquet").select("id", "role")
    released.add_samples()
    assert released.get_status()["assets"]["qc_points"]["why"] == "points changed"
    released.materialize()
    after = released.get_status()
    assert after["selection"] == before["selection"]
    assert released.list_built("tuned_configs") == searches
    assert (after["points"]["kept"], after["test_set"]["monitoring"]) == (340, True)
    assert after["bands"] != before["bands"]
    joined = roles.join(released.read_table("fold_plan", "plan.parquet"), on="id")
    assert (joined["role"] == "test").equals(joined["role_right"] == "test")
    counts = [len(released.ledger_view.list_entries(kind)) for kind in (SCHEME, FREEZE, OPENING)]
    assert counts == [1, 1, 2]


def test_a_renamed_target_keeps_its_selection(released):
    fits = released.list_built("fit")
    clay = {"column": "clay", "unit": "%", "bounds": [0, 100]}
    released.update_settings(targets={"clay": None, "fines": clay}).materialize(key="hills__fines")
    assert released.list_built("fit") == fits


def test_without_a_test_set_the_selection_is_refitted_on_every_sample(released):
    searches = released.list_built("tuned_configs")
    released.update_settings(validation={"test": 0}).materialize()
    status = released.get_status()
    assert (status["scores"]["cv"]["n"], released.list_built("tuned_configs")) == (300, searches)
    assert "test" not in status["scores"]


def test_a_second_target_reuses_the_stack_and_the_patches(released):
    shared = ("aligned_layer", "covariate_stack", "patch_store", "role_scheme")
    before = [released.list_built(kind) for kind in shared]
    released.update_settings(targets={"east": {"column": "x"}}).materialize(
        "fold_plan", key="hills__east"
    )
    assert [released.list_built(kind) for kind in shared] == before


@pytest.mark.slow
def test_the_order_of_rows_and_the_number_of_workers_change_no_pixel(released, survey):
    survey.write_samples(survey.samples.reverse())
    survey.materialize(workers=2)
    assert_same_map(survey.read_bands(), released.read_bands())


def test_a_remote_store_gives_the_same_map(released, survey):
    remote = Survey(survey.root, f"memory://{uuid.uuid4().hex}")
    release = remote.materialize()
    with rasterio.MemoryFile(release.read_bytes("prediction.tif")) as file, file.open() as raster:
        assert (raster.read(1) == released.read_bands()["prediction"]).all()


@pytest.mark.slow
def test_a_run_killed_in_tuning_and_again_in_mapping_resumes_to_the_same_map(survey, forest_map):
    survey.use_forest_only().update_settings(map={"tile_px": 16})
    for kind, unfinished in (("fit", "tuned_configs"), ("tile", "map_tiles")):
        process = subprocess.Popen(
            survey.make_command("run", "hills"), env=os.environ | {"DSM_WORKERS": "2"}
        )
        while len(survey.list_built(kind)) < 2:
            assert process.poll() is None
            time.sleep(0.002)
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        assert not survey.list_built(unfinished)
        wait_until(lambda workers=workers: not any(map(is_alive, workers)))
    finished = survey.list_built()
    assert survey.run_dsm("run", "hills").returncode == 0
    assert finished < survey.list_built()
    assert_same_map(survey.read_bands(), forest_map)
    with open_instance(survey.workspace) as instance:
        assert [run.status.value for run in instance.get_runs()] == [
            "SUCCESS",
            "FAILURE",
            "FAILURE",
        ]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("The condition was still false after the timeout of 60 s.")


@pytest.mark.slow
def test_batched_maps_read_each_tile_once_and_equal_separate_maps(tmp_path, monkeypatch):
    separate, batched = (
        Survey.simulate_types(tmp_path / name)
        .use_forest_only()
        .update_settings(targets={"clay": {"column": "clay"}})
        for name in ("separate", "batched")
    )
    monkeypatch.setattr(scheduling, "SMALL_MAP_CELLS", 0)
    reads = []

    def record_read(job, window, original=MapJob.read_block):
        reads.append(window)
        return original(job, window)

    monkeypatch.setattr(MapJob, "read_block", record_read)
    api.run("hills", batched.workspace, until="map_release")
    assert len(reads) == len(set(reads)) == 9
    for key in (KEY, TYPE_KEY):
        separate.materialize(key=key)
        assert_same_map(
            replace(batched, key=key).read_bands(), replace(separate, key=key).read_bands()
        )


def test_a_repeated_run_launches_nothing_until_a_setting_changes_or_a_file_is_corrupt(released):
    def run_and_count_launches():
        api.run("hills", released.workspace)
        with open_instance(released.workspace) as instance:
            return len(instance.get_runs())

    assert (run_and_count_launches(), run_and_count_launches()) == (1, 1)
    Path(released.get_status()["report"]).write_text("")
    assert run_and_count_launches() == 2
    released.update_settings(map={"bands": ["ensemble_sd"]})
    assert run_and_count_launches() == 3
    assert "ensemble_sd" in released.read_bands()

"""Runs on S3 and on a Dask cluster, both on loopback, produce the same map as a local run."""

import sys
import time
from contextlib import ExitStack

import fsspec
import pytest
from distributed import Client
from moto.server import ThreadedMotoServer

from dsm_platform_tests.surveys import assert_same_map, find_free_port, read_band, run_in_background

pytestmark = pytest.mark.slow

SECRET = "dummy-secret-that-is-never-stored"
FILE_SUFFIX_BY_BAND = {
    "prediction": "mean",
    "lower90": "Q0.05",
    "upper90": "Q0.95",
    "di": "di",
    "aoa": "aoa",
}
DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_run_on_s3_matches_the_local_map_and_stores_no_secret(survey, forest_map, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint_url = "http://{}:{}".format(*server.get_host_and_port())
        s3 = fsspec.filesystem("s3", key="dummy", secret=SECRET, endpoint_url=endpoint_url)
        s3.mkdir("soil")
        s3.put(str(survey.root / "covariates"), "soil/covariates", recursive=True)
        s3.put_file(str(survey.root / "samples.csv"), "soil/samples.csv")
        survey.use_forest_only().update_settings(
            points={"path": "s3://soil/samples.csv"},
            covariates={"paths": ["s3://soil/covariates/*.tif"]},
        )
        environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": endpoint_url,
            "DSM_STORE": "s3://soil/store",
        }
        for command in (
            ("run", "hills"),
            ("audit",),
            ("export", "hills", str(tmp_path / "out"), "--samples"),
        ):
            result = survey.run_dsm(*command, **environment)
            assert result.returncode == 0, result.stderr
        s3.invalidate_cache()
        contents = s3.cat(s3.find("soil/store")).values()
        assert not any(SECRET.encode() in content for content in contents)
    finally:
        server.stop()
    bands = {
        band: read_band(tmp_path / f"out/clay_{suffix}.tif")
        for band, suffix in FILE_SUFFIX_BY_BAND.items()
    }
    assert_same_map(bands, forest_map)


def wait_for_busy_worker(client, survey, run_process):
    """Return the address of a worker that is processing a task, once the first fit is stored."""
    while True:
        if survey.list_built("fit"):
            for worker_address, tasks in client.processing().items():
                if tasks:
                    return worker_address
        assert run_process.poll() is None
        time.sleep(0.005)


def test_run_on_dask_matches_the_local_map_after_a_worker_is_killed(survey, forest_map):
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    scheduler_command = [*DASK_COMMAND, "scheduler", *LOOPBACK_OPTIONS, "--port", str(port)]
    worker_command = [*DASK_COMMAND, "worker", address, *LOOPBACK_OPTIONS]
    worker_command += ["--no-nanny", "--nthreads", "1"]
    with ExitStack() as stack:
        stack.enter_context(run_in_background(scheduler_command))
        worker_processes = {
            name: stack.enter_context(run_in_background([*worker_command, "--name", name]))
            for name in "ab"
        }
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, 120)
        worker_names = {
            worker_address: info["name"]
            for worker_address, info in client.scheduler_info()["workers"].items()
        }
        command = survey.use_forest_only().make_command("run", "hills")
        run_process = stack.enter_context(run_in_background(command, DSM_SCHEDULER=address))
        busy_address = wait_for_busy_worker(client, survey, run_process)
        worker_processes[worker_names[busy_address]].kill()
        assert run_process.wait(300) == 0
    assert_same_map(survey.read_bands(), forest_map)

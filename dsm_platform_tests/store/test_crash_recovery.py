"""After an interrupted run, the next run produces the same map and passes the audit."""

import multiprocessing
import time

import numpy as np
import pytest

from dsm_platform import api, manage
from dsm_platform.mapping import cog
from dsm_platform_tests.surveys import Survey, assert_same_map, run_in_background, write_raster

resource = pytest.importorskip("resource")
PRELOADED_MODULES = [
    "dsm_platform.defs.definitions",
    "dsm_platform.report.maps",
    "sklearn.ensemble",
]


@pytest.fixture(scope="module")
def process_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *PRELOADED_MODULES])
    return context


def run_in_subprocess(process_context, function, *arguments):
    """Call `function` in a child process, and return the exit code."""
    process = process_context.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def assert_recovers(survey, expected):
    api.run("hills", survey.workspace)
    assert_same_map(survey.read_bands(), expected)
    assert manage.audit(survey.workspace)["damage"] == []
    assert len(manage.releases("hills", survey.workspace)) == 1


@pytest.mark.slow
def test_run_recovers_from_twenty_kills(survey, forest_map, process_context, tmp_path):
    reference = Survey.simulate(tmp_path / "uninterrupted").use_forest_only()
    reference.materialize("map_release")
    artifact_count = len(reference.store.list_keys())
    rng = np.random.default_rng(0)
    survey.use_forest_only()
    for kill_at_count in sorted([*rng.integers(1, artifact_count, 19), artifact_count]):
        process = process_context.Process(target=api.run, args=("hills", survey.workspace))
        process.start()
        while len(survey.store.list_keys()) < kill_at_count:
            assert process.is_alive()
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -9
        if bands := survey.read_bands():
            assert_same_map(bands, forest_map)
    assert_recovers(survey, forest_map)


def materialize_with_file_size_limit(max_bytes, survey):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    survey.materialize()


@pytest.mark.parametrize("kind", ["covariate_stack", "tile"])
def test_run_recovers_from_a_full_disk(survey, forest_map, process_context, kind):
    """A file size limit makes the write of the largest raster of `kind` fail at its last byte."""
    survey.use_forest_only().materialize("map_release")
    max_bytes = max(path.stat().st_size for path in survey.store.root.glob(f"*/{kind}/*/*/*.tif"))
    for key in survey.store.list_keys():
        if key.startswith((kind, "map_tiles", "map_release")):
            survey.store.quarantine_artifact(key)
    exit_code = run_in_subprocess(
        process_context, materialize_with_file_size_limit, max_bytes - 1, survey
    )
    assert exit_code == 1
    assert_recovers(survey, forest_map)


@pytest.mark.slow
def test_concurrent_runs_produce_one_release(survey, forest_map):
    command = survey.use_forest_only().make_command("run", "hills")
    with run_in_background(command) as first, run_in_background(command) as second:
        assert first.wait(300) == second.wait(300) == 0
    assert_recovers(survey, forest_map)


def assert_copy_fails_with_file_size_limit(max_bytes, source, band):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    with pytest.raises(OSError, match="disk full"):
        cog._copy_as_cog(source, band)


@pytest.mark.parametrize("missing_bytes", [10, 3000, 200_000])
def test_truncated_band_file_raises(tmp_path, process_context, missing_bytes):
    values = np.random.default_rng(0).random((700, 700), np.float32)
    source = write_raster(tmp_path / "joined.tif", values)
    band = cog.BandFile(tmp_path / "band.tif", None, (), "prediction", "", False, {})
    cog._copy_as_cog(source, band)
    max_bytes = band.path.stat().st_size - missing_bytes
    exit_code = run_in_subprocess(
        process_context, assert_copy_fails_with_file_size_limit, max_bytes, source, band
    )
    assert exit_code == 0

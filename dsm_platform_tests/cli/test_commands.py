"""The output and exit status of the `dsm` command."""

import inspect
import json
import subprocess
import sys

import pytest

from dsm_platform import api
from dsm_platform.cli.commands.runs import run_region
from dsm_platform.region.workspace import Workspace
from dsm_platform.report.labels import SCORE_ROW_LABELS, format_number
from dsm_platform.scaffold.demo import compare_with_truth, write_demo
from dsm_platform.stages.registry import GRAPH
from dsm_platform_tests.surveys import FOREST, KEY, Survey


def test_help_imports_neither_numpy_nor_stages():
    command = [sys.executable, "-X", "importtime", "-m", "dsm_platform", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "dsm_platform.cli.main" in modules
    assert modules.isdisjoint({"numpy", "pydantic", "dsm_platform.stages"})


def test_run_command_and_api_default_to_the_last_asset():
    for function in (run_region, api.run):
        assert inspect.signature(function).parameters["until"].default == list(GRAPH.assets)[-1]


def test_status_json_has_one_object_per_partition(released):
    statuses = json.loads(released.run_dsm("status", "--json").stdout)
    assert list(statuses) == [KEY]
    status = statuses[KEY]
    assert list(status["assets"]) == list(GRAPH.assets)
    assert {"state", "seconds", "path"} <= status["assets"]["map_tiles"].keys()
    assert status["points"]["read"] == 300
    assert status["points"]["rejected"] == {}
    assert {"rmse", "coverage90"} <= status["scores"]["test"].keys()
    assert f"0 assets built, {len(GRAPH.assets)} reused" in released.run_dsm("run", KEY).stdout


def test_status_prints_one_row_for_each_set_of_scores(released):
    scores = released.get_status()["scores"]
    rows = [" ".join(line.split()) for line in released.run_dsm("status").stdout.splitlines()]
    assert list(scores) == ["cv", "baseline_cv", "test", "baseline_test"]
    for name, row_scores in scores.items():
        prefix = f"{SCORE_ROW_LABELS[name].strip()} {row_scores['n']} "
        (row,) = (row for row in rows if row.startswith(prefix))
        assert format_number(row_scores["rmse"]) in row.split()


def test_until_stops_run_before_freeze(survey):
    process = survey.use_forest_only().run_dsm("run", "hills", "--until", "tuned_configs")
    assert process.returncode == 0
    states = survey.get_states()
    assert states["tuned_configs"] == "current"
    assert states["frozen_selection"] == "missing"


def test_refused_search_exits_with_status_1(released):
    process = released.update_settings(model={"trials": 3}).run_dsm("run", "hills")
    assert process.returncode == 1
    assert "--reopen-test" in process.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"points": {"path": "../missing.csv"}}, "there is no file"),
        ({"covariates": {"paths": ["../rasters/*.tif"]}}, "no file matches"),
        ({"targets": {"second": {"column": "cley"}}}, "no column 'cley'. Did you mean 'clay'?"),
        ({"points": {"crs": "EPSG:32633"}}, "none of 300 points falls on the grid"),
        ({"points": {"path": "../few.csv"}}, "Of 12 usable samples"),
        ({"validation": {"block_m": 5000, "folds": 10}}, "too few for 10 folds"),
        ({"map": {"bands": ["ensemble_std"]}}, "Did you mean 'ensemble_sd'?"),
        ({"map": {"extent": [0, 0, 1, 1]}}, "misses the grid"),
        ({"model": {"families": {"random_forest": {"trees": 5}}}}, "unknown key 'trees'"),
    ],
)
def test_input_error_exits_with_status_2_before_training(survey, settings, message):
    survey.samples.head(12).write_csv(survey.root / "few.csv")
    process = survey.use_forest_only().update_settings(**settings).run_dsm("run", "hills")
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert message in process.stderr
    assert not survey.list_built("fit")
    key_directories = list(survey.root.glob("store/artifacts/*/*"))
    attempt_directories = list(survey.root.glob("store/artifacts/*/*/*/"))
    assert len(key_directories) == len(attempt_directories) == len(survey.list_built())


def test_demo_coast_is_mapped_on_land_only_and_matches_simulated_truth(tmp_path):
    workspace = Workspace.open(tmp_path)
    assert write_demo(workspace) == ["demo-hills", "demo-coast", "demo-islands"]
    region_file = workspace.regions_directory / "demo-coast.yaml"
    model = {"effort": "quick", "families": {"random_forest": FOREST}}
    region_file.write_text(region_file.read_text().replace("{effort: quick}", json.dumps(model)))
    survey = Survey(tmp_path, key="demo-coast__soc")
    survey.materialize()
    comparison = compare_with_truth(workspace, survey.key, survey.get_status())
    assert "simulated truth at all 78,820 cells" in comparison
    assert float(comparison.split("R² ")[1].split(",")[0]) > 0.5

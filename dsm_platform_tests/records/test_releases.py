"""Gates, rollback, lineage, export, SQL and garbage collection in a workspace of two releases."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import polars as pl
import pystac
import pytest
import rasterio
import rasterio.shutil
from prov.model import ProvDocument, ProvUsage
from pystac.validation import JsonSchemaSTACValidator

from dsm_platform import api, manage
from dsm_platform.errors import GuardError, InputError, ReleaseHeldError
from dsm_platform.store.leases import hold_lease
from dsm_platform_tests.surveys import KEY, Survey, assert_same_map, read_band


@pytest.fixture(scope="module")
def _remapped_template(tmp_path_factory):
    survey = Survey.simulate(tmp_path_factory.mktemp("remapped") / "workspace").use_forest_only()
    survey.materialize("report")
    survey.add_samples()
    survey.materialize("report", remap=True)
    return survey


@pytest.fixture
def remapped(_remapped_template, tmp_path):
    """Return a copy of a workspace whose release 1 has 300 samples, and release 2 has 340."""
    return Survey(shutil.copytree(_remapped_template.root, tmp_path / "moved"))


@pytest.fixture
def webhook():
    """Yield the URL of a loopback server, and the list of the JSON bodies that it receives."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s3cr3t-token", bodies
        server.shutdown()


def list_release_states(survey):
    return [release["state"] for release in manage.releases(KEY, survey.workspace)]


def test_new_samples_create_second_release_that_diff_describes(remapped):
    first, second = manage.releases(None, remapped.workspace)
    assert list_release_states(remapped) == ["superseded", "current"]
    assert remapped.get_status()["release"] == 2
    diff = manage.diff(KEY, workspace=remapped.workspace)
    assert diff["sources"] == {"../samples.csv": "changed"}
    assert diff["samples"] == [300, 340]
    old, new = (read_band(f"{release['path']}/prediction.tif") for release in (first, second))
    assert diff["map"]["rms_change"] == pytest.approx(np.sqrt(np.mean((new - old) ** 2)))
    assert "The selection is the same" in remapped.run_dsm("diff", "hills").stdout
    assert "superseded" in remapped.run_dsm("releases").stdout


def test_release_with_rescaled_layer_is_held_until_promoted(remapped, webhook):
    webhook_url, webhook_bodies = webhook
    previous_status = remapped.update_settings(remap={"webhook": webhook_url}).get_status()
    remapped.edit_layer("slope", lambda slope: 10 * slope)
    for _ in range(2):
        with pytest.raises(ReleaseHeldError, match=r"release 3 is held.*drift of layer slope"):
            remapped.materialize(remap=True)
    status = remapped.get_status()
    assert status["bands"] == previous_status["bands"]
    assert status["scores"] == previous_status["scores"]
    assert status["assets"]["map_release"]["state"] == "held"
    assert [body["release"] for body in webhook_bodies] == [3]
    stored_paths = (remapped.root / "store").rglob("*.json")
    assert not any(b"s3cr3t" in path.read_bytes() for path in stored_paths)
    manage.promote(KEY, 3, "slope is now in tenths", remapped.workspace)
    remapped.materialize()
    assert list_release_states(remapped) == ["superseded", "superseded", "current"]


def test_release_with_shuffled_labels_is_held(remapped):
    remapped.write_samples(remapped.samples.with_columns(pl.col("clay").shuffle(0)))
    with pytest.raises(ReleaseHeldError, match="skill_loss of cross-validated r2"):
        remapped.materialize()


@pytest.mark.parametrize(
    ("fill_value", "gate"), [(np.nan, "cells_loss"), (99, "applicability_loss")]
)
def test_release_with_layer_corrupted_between_samples_is_held(remapped, fill_value, gate):
    plan = remapped.read_table("fold_plan", "plan.parquet")
    rows, cols = plan.select("cell_row", "cell_col").to_numpy().T

    def corrupt_top_rows(values):
        corrupted = np.where(np.arange(len(values))[:, None] < 25, fill_value, values)
        corrupted[rows, cols] = values[rows, cols]
        return corrupted

    remapped.edit_layer("greenness", corrupt_top_rows)
    with pytest.raises(ReleaseHeldError, match=gate):
        remapped.materialize()


def test_remap_refuses_to_search(remapped):
    remapped.update_settings(validation={"test": 0}, model={"trials": 2})
    with pytest.raises(GuardError, match="a remap never searches"):
        api.remap("hills", remapped.workspace)


def test_rollback_persists_until_inputs_change(remapped):
    manage.rollback(KEY, workspace=remapped.workspace)
    remapped.materialize()
    assert list_release_states(remapped) == ["current", "withdrawn"]
    assert remapped.get_status()["points"]["kept"] == 300
    with pytest.raises(InputError, match="no earlier release"):
        manage.rollback(KEY, workspace=remapped.workspace)
    remapped.write_samples(remapped.samples.head(335))
    remapped.materialize()
    assert list_release_states(remapped) == ["superseded", "withdrawn", "current"]


def test_export_has_standard_names_valid_stac_and_no_samples(remapped, tmp_path):
    output_directory = tmp_path / "out"
    paths = manage.export("hills", output_directory, remapped.workspace)
    expected_suffixes = [
        "Q0.05.tif",
        "Q0.95.tif",
        "aoa.tif",
        "bands.csv",
        "item.json",
        "map.png",
        "mean.tif",
        "report.html",
    ]
    assert [path.name for path in paths] == [f"clay_{suffix}" for suffix in expected_suffixes]
    np.testing.assert_array_equal(read_band(paths[0]), remapped.read_bands()["lower90"])
    catalog = pystac.Catalog.from_file(remapped.root / "store" / "catalog.json")
    items = [*catalog.get_items(), pystac.Item.from_file(paths[4])]
    assert len(items) == 3
    validator = JsonSchemaSTACValidator()
    for stac_object in (catalog, *items):
        content = json.loads(Path(stac_object.get_self_href()).read_bytes())
        assert validator.validate_core(content, stac_object.STAC_OBJECT_TYPE, "1.1.0")
    assert all(read_band(item.assets["prediction"].get_absolute_href()).size for item in items)
    assert items[0].bbox[:2] == pytest.approx([9.576, 51.518], abs=0.002)
    manage.rollback(KEY, workspace=remapped.workspace)
    with pytest.raises(InputError, match="--overwrite"):
        manage.export("hills", output_directory, remapped.workspace)
    manage.export("hills", output_directory, remapped.workspace, samples=True, overwrite=True)
    samples = pl.read_csv(output_directory / "clay_samples.csv")
    assert samples.filter(role="test")["value"].count() == 0


def test_lineage_traces_identical_and_recompressed_copies(remapped, tmp_path):
    first = manage.releases(KEY, remapped.workspace)[0]
    identical_path = tmp_path / "identical.tif"
    recompressed_path = tmp_path / "recompressed.tif"
    shutil.copy(f"{first['path']}/upper90.tif", identical_path)
    rasterio.shutil.copy(identical_path, recompressed_path, compress="lzw")
    identical = manage.lineage(identical_path, remapped.workspace)
    recompressed = manage.lineage(recompressed_path, remapped.workspace)
    assert identical["identical_to"] == "upper90.tif"
    assert recompressed["identical_to"] is None
    assert identical["artifacts"] == recompressed["artifacts"]
    assert identical["releases"][0]["release"] == 1
    assert sum(identical["roles"].values()) == 300
    assert identical["frozen_at"] < identical["test_opened_at"][0]
    prov_json = remapped.run_dsm("lineage", str(identical_path), "--format", "prov").stdout
    usages = list(ProvDocument.deserialize(content=prov_json).get_records(ProvUsage))
    artifacts = identical["artifacts"].values()
    assert len(usages) == sum(len(artifact["inputs"]) for artifact in artifacts)
    assert "../samples.csv" in remapped.run_dsm("lineage", str(recompressed_path)).stdout
    with pytest.raises(InputError, match="comes from no release"):
        manage.lineage(remapped.root / "covariates/slope.tif", remapped.workspace)


def test_sources_and_samples_are_traced_to_their_releases(remapped):
    source_rows = manage.releases_of_source(remapped.root / "samples.csv", remapped.workspace)
    assert [row["this_version"] for row in source_rows] == [False, True]
    sample_rows = manage.releases_of_sample("sim0330", remapped.workspace)
    assert [row["release"] for row in sample_rows] == [2]


def test_sql_reads_only_the_record_tables(remapped):
    count_query = (
        "select release, count(*) from samples join releases using (release) group by 1 order by 1"
    )
    assert manage.sql(count_query, remapped.workspace).rows() == [(1, 300), (2, 340)]
    score_query = (
        "select value from scores where state = 'current' and scored = 'cv' and metric = 'rmse'"
    )
    expected_rmse = remapped.get_status()["scores"]["cv"]["rmse"]
    assert manage.sql(score_query, remapped.workspace).item() == expected_rmse
    assert "map_release" in remapped.run_dsm("sql", "select distinct kind from artifacts").stdout
    with pytest.raises(InputError, match="disabled"):
        manage.sql(f"select * from '{remapped.root}/samples.csv'", remapped.workspace)


def test_gc_deletes_superseded_release_and_preserves_lineage_and_audit(remapped, tmp_path):
    expected_bands = remapped.read_bands()
    initial_artifacts = remapped.list_built()
    shutil.copy(f"{manage.releases(KEY, remapped.workspace)[0]['path']}/di.tif", tmp_path)
    assert not manage.plan_gc(remapped.workspace, keep=0).artifacts
    dry_run = remapped.run_dsm("gc", "--keep", "0", "--hours", "0")
    assert "deletes the maps of these releases: hills__clay 1" in dry_run.stdout
    assert remapped.list_built() == initial_artifacts
    with hold_lease(remapped.store, "other"), pytest.raises(GuardError, match="in progress"):
        manage.plan_gc(remapped.workspace)
    manage.gc(manage.plan_gc(remapped.workspace, keep=0, hours=0))
    retained_artifacts = remapped.list_built()
    assert len(remapped.list_built("map_release")) == 1
    assert not manage.audit(remapped.workspace)["damage"]
    assert manage.lineage(tmp_path / "di.tif", remapped.workspace)["releases"][0]["release"] == 1
    assert len(manage.releases_of_sample("SIM0001", remapped.workspace)) == 2
    with pytest.raises(InputError, match="were deleted by `dsm gc`"):
        manage.rollback(KEY, workspace=remapped.workspace)
    remapped.materialize("report")
    assert remapped.list_built() == retained_artifacts
    assert_same_map(remapped.read_bands(), expected_bands)


def test_gc_retains_unreleased_assets_only_while_a_region_file_needs_them(survey):
    survey.materialize("fold_plan")
    assert not manage.plan_gc(survey.workspace, keep=0, hours=0).artifacts
    (survey.root / "regions/hills.yaml").unlink()
    plan = manage.plan_gc(survey.workspace, keep=0, hours=0)
    assert len(plan.artifacts) == len(survey.list_built()) > 0


def test_report_of_held_release_states_that_it_is_held(released):
    current_report = released.get_status()["report"]
    released.edit_layer("slope", lambda slope: 10 * slope)
    with pytest.raises(ReleaseHeldError):
        released.materialize()
    first, second = manage.releases(KEY, released.workspace)
    assert first["report"] == current_report == released.get_status()["report"]
    assert "This release is held" in Path(second["report"]).read_text("utf-8")


def test_report_without_test_set_quotes_test_scores_of_previous_release(released):
    previous_rmse = released.get_status()["scores"]["test"]["rmse"]
    released.update_settings(validation={"test": 0}).materialize("report")
    page = Path(released.get_status()["report"]).read_text("utf-8")
    assert "There is no test set" in page
    assert f"There the typical error (RMSE) was {previous_rmse:.3g}" in page

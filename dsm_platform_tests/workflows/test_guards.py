"""Each test violates a guard's invariant, and then materializes only the downstream asset."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from dsm_platform import api
from dsm_platform.catalog.ensembles import read_predictor
from dsm_platform.catalog.events import FREEZE, OPENING, RELEASE
from dsm_platform.defs.definitions import build_definitions
from dsm_platform.defs.instance import open_instance
from dsm_platform.defs.launch import launch
from dsm_platform.errors import GuardError
from dsm_platform.models.encoding import Encoder
from dsm_platform.stages.map_tiles import build as tiles_build
from dsm_platform.stages.map_tiles import job as map_job
from dsm_platform.stages.probe import build as probe_build
from dsm_platform.tasks import patches
from dsm_platform.tasks.seal import open_test_labels
from dsm_platform.tasks.selection import get_seal_config
from dsm_platform.validation import planning
from dsm_platform_tests.surveys import FOREST, KEY, assert_same_map, read_band, write_raster


def launch_assets(survey, *assets):
    """Launch a Dagster run of `assets` and their checks, as the UI does."""
    with open_instance(survey.workspace) as instance:
        launch(build_definitions(survey.workspace), instance, KEY, assets)


def delete_artifacts(survey, *kinds):
    for kind in kinds:
        shutil.rmtree(survey.root / "store" / "artifacts" / kind)


def test_nothing_is_scored_before_the_freeze(survey):
    survey.use_forest_only().materialize("tuned_configs")
    with pytest.raises(GuardError, match="no selection is frozen"):
        launch_assets(survey, "test_scores")
    assert not survey.ledger_view.list_entries(FREEZE)
    assert not survey.ledger_view.list_entries(OPENING)


def test_opening_test_labels_requires_a_freeze_of_the_ensembles_selection(survey):
    survey.use_forest_only().materialize("calibration")
    run = survey.start_run()
    seal_config = get_seal_config(run.resolver)
    run.require("final_ensemble")
    run.resolver.ledger._entries.pop()
    (survey.root / "store/ledger/hills/00000002.json").unlink()
    with pytest.raises(GuardError, match="frozen"):
        open_test_labels(run.get_context("test_scores"), seal_config, "test_scores")


def test_the_opening_is_recorded_after_the_freeze_and_only_once(released):
    released.materialize("report")
    assert [entry.kind for entry in released.ledger_view.entries] == [
        "scheme",
        FREEZE,
        OPENING,
        RELEASE,
        "report",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"trials": 2}},
        {"validation": {"seed": 1}},
        {"targets": {"clay": {"column": "clay", "transform": "log"}}},
        {"targets": {"clay": {"column": " CLAY", "model": {"metric": "mae"}}}},
    ],
)
def test_a_new_search_on_an_opened_test_set_is_refused_before_it_starts(released, change):
    fits = released.update_settings(**change).list_built("fit")
    with pytest.raises(GuardError, match="--reopen-test"):
        api.run("hills", released.workspace)
    with pytest.raises(GuardError, match="--reopen-test"):
        launch_assets(released, "tuned_configs")
    assert released.list_built("fit") == fits


def test_reopening_allows_one_search_and_is_declared(released):
    released.add_samples()
    with pytest.raises(GuardError, match="--reopen-test"):
        released.materialize(retune=True)
    released.use_forest_only().materialize(reopen_test="a new survey")
    assert released.get_status()["test_set"]["reopened_because"] == ["a new survey"]
    with pytest.raises(GuardError, match="--reopen-test"):
        released.update_settings(model={"metric": "mae"}).materialize()


def test_a_search_made_before_the_opening_cannot_be_frozen_after_it(survey):
    survey.use_forest_only().update_settings(model={"metric": "mae"}).materialize("tuned_configs")
    survey.update_settings(model={"metric": "rmse"}).materialize("test_scores")
    with pytest.raises(GuardError, match="--reopen-test"):
        launch_assets(survey.update_settings(model={"metric": "mae"}), "frozen_selection")


def test_targets_of_one_column_are_all_frozen_before_any_is_scored(survey):
    survey.use_forest_only().update_settings(
        targets={"logged": {"column": "clay", "transform": "log"}}
    )
    api.run("hills", survey.workspace, until="test_scores")
    assert [entry.kind for entry in survey.ledger_view.entries][1:] == [FREEZE] * 2 + [OPENING] * 2


def test_changing_the_test_labels_changes_no_map_pixel(released, survey):
    test_ids = released.read_table("fold_plan", "plan.parquet").filter(role="test")["id"].to_list()
    is_test = pl.col("profile").is_in(test_ids)
    changed_labels = pl.when(pl.col("profile") != test_ids[0]).then(100 - pl.col("clay"))
    survey.write_samples(
        survey.samples.with_columns(clay=pl.when(is_test).then(changed_labels).otherwise("clay"))
    )
    survey.materialize()
    assert_same_map(survey.read_bands(), released.read_bands())
    assert (
        survey.get_status()["scores"]["test"]["rmse"]
        > 5 * released.get_status()["scores"]["test"]["rmse"]
    )


def swap_two_layers(monkeypatch):
    def open_swapped_stack(*arguments, original=probe_build.open_stack):
        stack = original(*arguments)
        first, *others, last = stack.layers
        layers = (replace(first, band=last.band), *others, replace(last, band=first.band))
        return replace(stack, layers=layers)

    monkeypatch.setattr(probe_build, "open_stack", open_swapped_stack)


def rescale_first_channel(monkeypatch):
    def load_rescaled_encoder(data, original=Encoder.from_json):
        encoder = original(data)
        first, *others = encoder.channels
        return replace(encoder, channels=(replace(first, sd=first.sd * 1.01), *others))

    monkeypatch.setattr(Encoder, "from_json", load_rescaled_encoder)


@pytest.mark.parametrize("inject_error", [swap_two_layers, rescale_first_channel])
def test_the_probe_stops_a_map_that_is_not_the_validated_model(released, monkeypatch, inject_error):
    delete_artifacts(released, "probe", "tile", "map_tiles", "map_release")
    with monkeypatch.context() as patched:
        inject_error(patched)
        with pytest.raises(GuardError, match="differs from its training predictions"):
            launch_assets(released, "probe", "map_tiles")
    with pytest.raises(GuardError, match="differs from its training predictions"):
        launch_assets(released, "map_tiles")
    assert not released.list_built("tile")
    launch_assets(released, "probe", "map_tiles")
    assert released.list_built("tile")


def test_layers_swapped_on_disk_make_everything_downstream_refuse(released):
    first, second = (released.root / f"covariates/{name}.tif" for name in ("slope", "elevation"))
    first_bytes = first.read_bytes()
    shutil.copy(second, first)
    second.write_bytes(first_bytes)
    with pytest.raises(GuardError, match="stale"):
        launch_assets(released, "probe")


def test_a_source_that_changes_during_a_run_fails_it(released, monkeypatch):
    delete_artifacts(released, "tile", "map_tiles")
    path = released.root / "covariates/slope.tif"

    def edit_source_and_order_cells(mask, original=map_job.order_cells_by_locality):
        write_raster(path, read_band(path) + 1)
        return original(mask)

    monkeypatch.setattr(map_job, "order_cells_by_locality", edit_source_and_order_cells)
    with pytest.raises(GuardError, match=r"slope\.tif changed during the run"):
        launch_assets(released, "map_tiles")
    assert not released.list_built("tile")


def test_a_missing_tile_is_not_released_as_nodata(released):
    before = released.read_bands()
    tiles = released.start_run().require("map_tiles")
    (released.store.get_artifact(tiles.manifest.parts[4]).directory / "tile.tif").unlink()
    delete_artifacts(released, "map_release")
    with pytest.raises(GuardError, match=r"tile\.tif is missing"):
        launch_assets(released, "map_release")
    released.materialize()
    assert_same_map(released.read_bands(), before)


def test_a_tile_absent_from_the_manifest_is_detected(released, monkeypatch):
    def build_without_last_tile(context, config, writer, original=tiles_build.build_tiles):
        summary = original(context, config, writer)
        writer.parts.pop()
        return summary

    delete_artifacts(released, "map_tiles", "map_release")
    monkeypatch.setattr(tiles_build, "build_tiles", build_without_last_tile)
    for asset in ("map_tiles", "map_release"):
        with pytest.raises(GuardError, match="row 64, column 64 has 0 of its 256 cells"):
            launch_assets(released, asset)


@pytest.mark.parametrize("asset", ["test_scores", "probe", "map_tiles"])
def test_a_missing_member_does_not_shrink_the_ensemble(released, asset):
    key = read_predictor(released.start_run().require("final_ensemble"), False).members[0].fits[1]
    shutil.rmtree(released.root / "store" / "artifacts" / key)
    with pytest.raises(GuardError, match=f"{key} is missing"):
        launch_assets(released, asset)


@pytest.mark.parametrize("deleted_file", ["manifest.json", "*/patches.zarr/patches/c/0/0/0/0"])
def test_an_unfinished_store_is_not_trained_on(survey, deleted_file):
    (path,) = survey.materialize("patch_store").directory.parent.glob(deleted_file)
    path.unlink()
    with pytest.raises(GuardError, match=r"never finished|is missing"):
        launch_assets(survey, "fold_plan")


def test_a_store_that_lacks_a_sample_fails_its_check(survey, monkeypatch):
    monkeypatch.setattr(
        patches, "compute_read_order", lambda rows, cols: np.lexsort((cols, rows))[1:]
    )
    survey.materialize("qc_points")
    for asset in ("patch_store", "fold_plan"):
        with pytest.raises(GuardError, match="1 samples have no patch"):
            launch_assets(survey, asset)


def test_folds_without_their_buffer_fail_their_check(survey, monkeypatch):
    make_plan = planning.make_plan
    monkeypatch.setattr(planning, "make_plan", lambda *arguments: make_plan(*arguments[:-1], None))
    survey.update_settings(model={"families": {"random_forest": FOREST}}).materialize("patch_store")
    for asset in ("fold_plan", "tuned_configs"):
        with pytest.raises(GuardError, match="The fold plan leaks"):
            launch_assets(survey, asset)

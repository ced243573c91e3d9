"""A default export reveals no sample cell, and a directory holds one release of a partition."""

import io
import json
import os
import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rasterio
import xarray
from PIL import Image
from scipy import ndimage

from dsm_platform import manage
from dsm_platform.errors import InputError
from dsm_platform_tests.surveys import FOREST, KEY, Survey, read_band

SHIFTED_ROW_COUNT = 20


def isolate_samples(survey, layer):
    """Shift `layer` out of range in the top rows, except at the samples."""
    survey.materialize("fold_plan")
    plan = survey.read_table("fold_plan", "plan.parquet")
    rows, columns = plan.select("cell_row", "cell_col").to_numpy().T

    def shift_values(values):
        shifted = values.copy()
        shifted[:SHIFTED_ROW_COUNT] += 100 * np.nanstd(values)
        shifted[rows, columns] = values[rows, columns]
        return shifted

    survey.edit_layer(layer, shift_values)


@pytest.fixture(scope="module")
def continuous(tmp_path_factory):
    survey = Survey.simulate(tmp_path_factory.mktemp("continuous") / "workspace").use_forest_only()
    isolate_samples(survey, "greenness")
    survey.update_settings(targets={"clay_top": {"column": "clay"}})
    shutil.copy(survey.root / "regions/hills.yaml", survey.root / "regions/valley.yaml")
    survey.materialize("report")
    survey.materialize("report", key="hills__clay_top")
    survey.materialize("report", key="valley__clay")
    return survey


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    survey = Survey.simulate_islands(tmp_path_factory.mktemp("series") / "workspace")
    forest = FOREST | {"means": []}
    survey.update_settings(
        model={"families": {"random_forest": forest}}, map={"dates": [2023, 2024]}
    )
    isolate_samples(survey, "elevation")
    survey.materialize("report")
    return survey


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """Return two states of a workspace. A class is renamed between their current releases."""
    root = tmp_path_factory.mktemp("classes")
    first = Survey.simulate_types(root / "first").use_forest_only()
    isolate_samples(first, "greenness")
    first.materialize("report")
    second = Survey(shutil.copytree(first.root, root / "second"), key=first.key)
    renamed = pl.col("soil_type").str.replace("(?i)cambisol", "Regosol")
    second.write_samples(second.samples.with_columns(renamed))
    second.materialize("report")
    return first, second


def export_release(survey, directory, **options):
    return manage.export(survey.key, directory, survey.workspace, **options)


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def read_fresh_export(survey, tmp_path):
    export_release(survey, tmp_path / "fresh")
    return read_tree(tmp_path / "fresh")


def export_as_first_version(survey, directory):
    """Write what the first released version wrote by default: every band, as stored."""
    export_release(survey, directory, samples=True)
    next(directory.glob("*_samples.csv")).unlink()
    table = next(directory.glob("*_bands.csv"))
    pl.read_csv(table).select("band", "file", "unit", "meaning").write_csv(table, include_bom=True)


def count_isolated_cells(aoa):
    return int(((aoa == 1) & (ndimage.convolve((aoa == 1) * 1, np.ones((3, 3))) == 1)).sum())


def test_di_is_exported_only_with_samples(continuous, tmp_path):
    for samples in (False, True):
        directory = tmp_path / str(samples)
        export_release(continuous, directory, samples=samples)
        assert (directory / "clay_di.tif").exists() == samples
        assert ("di" in pl.read_csv(directory / "clay_bands.csv")["band"]) == samples
        item = json.loads((directory / "clay_item.json").read_bytes())
        assert ("di" in item["assets"]) == samples
    for band in ("di", "aoa"):
        exported = read_band(tmp_path / f"True/clay_{band}.tif")
        np.testing.assert_array_equal(exported, continuous.read_bands()[band])


def test_exported_aoa_has_no_inside_cell_at_isolated_samples(continuous, tmp_path):
    export_release(continuous, tmp_path)
    stored = continuous.read_bands()["aoa"]
    exported = read_band(tmp_path / "clay_aoa.tif")
    assert count_isolated_cells(stored) > 10
    assert not exported[: SHIFTED_ROW_COUNT - 3].any()
    assert (exported <= stored).all()
    assert exported[SHIFTED_ROW_COUNT:].sum() > 0.99 * stored[SHIFTED_ROW_COUNT:].sum()


def test_exported_figures_show_no_isolated_sample_and_the_command_reports_it(continuous, tmp_path):
    def count_enclosed_patches(png):
        """Count the grey patches that the outside colour encloses."""
        pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
        outside = (pixels == (0xD5, 0x5E, 0)).all(axis=2)
        return ndimage.label(ndimage.binary_fill_holes(outside) & (pixels == 0xDD).all(axis=2))[1]

    def read_figures(path):
        return [b64decode(text) for text in re.findall(rb'base64,([^"]+)"', path.read_bytes())]

    result = continuous.run_dsm("export", KEY, str(tmp_path))
    stored = manage.releases(KEY, continuous.workspace)[0]
    assert count_enclosed_patches(Path(stored["path"], "figures/map.png").read_bytes()) > 10
    assert count_enclosed_patches((tmp_path / "clay_map.png").read_bytes()) == 0
    lead, overview, *_ = read_figures(tmp_path / "clay_report.html")
    assert count_enclosed_patches(overview) == 0
    assert lead != read_figures(Path(stored["report"]))[0]
    assert "band di" in result.stderr
    assert all(Path(line).exists() for line in result.stdout.splitlines())


@pytest.mark.parametrize("consolidated", [True, False])
def test_exported_cube_has_no_di_and_no_isolated_cell(series, tmp_path, consolidated):
    export_release(series, tmp_path)
    stored = xarray.open_zarr(series.get_status()["cube"])
    exported = xarray.open_zarr(tmp_path / "soc_monthly.zarr", consolidated=consolidated)
    assert set(stored) - set(exported) == {"di"}
    xarray.testing.assert_identical(exported.prediction, stored.prediction)
    assert sum(map(count_isolated_cells, stored.aoa.values)) > 10
    assert not (exported.aoa.values[:, : SHIFTED_ROW_COUNT - 8] == 1).any()
    np.testing.assert_array_equal(exported.aoa.isnull(), stored.aoa.isnull())


@pytest.mark.parametrize("samples", [False, True])
def test_lineage_traces_every_exported_file(series, classes, tmp_path, samples):
    for survey, release_number in ((series, 1), (classes[1], 2)):
        directory = tmp_path / survey.key
        paths = export_release(survey, directory, samples=samples)
        for path in [*paths, *directory.glob("*.zarr/*/0.0.0"), *directory.glob("*.zarr/.z*")]:
            traced = manage.lineage(path, survey.workspace)["releases"][-1]
            assert (traced["partition"], traced["release"]) == (survey.key, release_number), path


def test_overwrite_removes_an_obsolete_class_and_stale_sidecars(classes, tmp_path):
    first, second = classes
    directory = tmp_path / "out"
    export_as_first_version(first, directory)
    for name in ("class.tif.ovr", "entropy.tif.aux.xml", "probability_cambisol.tif.ovr"):
        (directory / f"soil_type_{name}").write_text("<PAMDataset/>")
    (directory / ".soil_type_di.tif.partial").write_text("interrupted")
    export_release(second, directory, overwrite=True)
    total = sum(map(read_band, directory.glob("*_probability_*.tif")))
    np.testing.assert_allclose(total, 1, atol=1e-5)
    assert read_tree(directory) == read_fresh_export(second, tmp_path)


def test_overwrite_repairs_a_directory_that_is_already_mixed(classes, tmp_path):
    first, second = classes
    directory = tmp_path / "out"
    export_release(first, tmp_path / "old")
    export_release(second, directory)
    shutil.copy(tmp_path / "old/soil_type_probability_cambisol.tif", directory)
    (directory / "soil_type_class.tif.ovr").write_text("older than its raster")
    os.utime(directory / "soil_type_class.tif.ovr", (0, 0))
    with pytest.raises(InputError, match="--overwrite"):
        export_release(second, directory)
    export_release(second, directory, overwrite=True)
    assert read_tree(directory) == read_fresh_export(second, tmp_path)


def test_overwrite_removes_obsolete_chunks_and_keeps_other_files_in_the_cube(series, tmp_path):
    directory = tmp_path / "out"
    cube = directory / "soc_monthly.zarr"
    export_as_first_version(series, directory)
    shutil.copy(cube / "prediction/0.0.0", cube / "prediction/24.0.0")
    (cube / "notes.txt").write_text("notes")
    export_release(series, directory, overwrite=True)
    expected = read_fresh_export(series, tmp_path) | {"soc_monthly.zarr/notes.txt": b"notes"}
    assert read_tree(directory) == expected


def test_default_export_removes_an_earlier_export_with_samples(continuous, tmp_path):
    export_release(continuous, tmp_path / "out", samples=True)
    export_release(continuous, tmp_path / "out", overwrite=True)
    assert read_tree(tmp_path / "out") == read_fresh_export(continuous, tmp_path)


def test_overwrite_keeps_user_files_and_a_partition_with_the_same_prefix(continuous, tmp_path):
    directory = tmp_path / "out"
    manage.export("hills__clay_top", directory, continuous.workspace, samples=True)
    shutil.copy(continuous.get_status()["bands"]["prediction"], directory / "clay_mean_clipped.tif")
    for name in ("clay_notes.txt", "clay_samples.csv", "clay_mean_clipped.tif.ovr"):
        (directory / name).write_text("user data")
    expected = read_tree(directory) | read_fresh_export(continuous, tmp_path)
    export_release(continuous, directory, overwrite=True)
    assert read_tree(directory) == expected


def test_repeated_export_keeps_current_sidecars(continuous, tmp_path):
    export_release(continuous, tmp_path)
    (tmp_path / "clay_mean.tif.aux.xml").write_text("<PAMDataset/>")
    expected = read_tree(tmp_path)
    for overwrite in (False, True):
        export_release(continuous, tmp_path, overwrite=overwrite)
        assert read_tree(tmp_path) == expected


def assert_refused(survey, directory, message, **options):
    expected = read_tree(directory)
    with pytest.raises(InputError, match=message):
        export_release(survey, directory, **options)
    assert read_tree(directory) == expected


@pytest.mark.parametrize("name", ["mean.tif", "report.html", "samples.csv", "map.png", "item.json"])
def test_overwrite_refuses_a_user_file_under_an_exported_name(continuous, tmp_path, name):
    (tmp_path / f"clay_{name}").write_text("user data")
    assert_refused(continuous, tmp_path, "never replaced", samples=True, overwrite=True)


def test_overwrite_refuses_to_remove_an_edited_file(continuous, tmp_path):
    export_release(continuous, tmp_path, samples=True)
    with (tmp_path / "clay_samples.csv").open("a") as table:
        table.write("a row of the user's\n")
    assert_refused(continuous, tmp_path, "clay_samples.csv was edited", overwrite=True)


def test_overwrite_refuses_another_region_with_the_same_target(continuous, tmp_path):
    manage.export("valley__clay", tmp_path, continuous.workspace)
    assert_refused(continuous, tmp_path, "valley", overwrite=True)


def test_overwrite_replaces_the_same_partition_from_another_store(classes, tmp_path):
    first, second = classes
    export_release(second, tmp_path / "out")
    export_release(first, tmp_path / "out", overwrite=True)
    assert read_tree(tmp_path / "out") == read_fresh_export(first, tmp_path)


def test_an_interrupted_export_never_mixes_releases(classes, tmp_path, monkeypatch):
    first, second = classes
    export_release(first, tmp_path / "old", samples=True)
    expected = read_fresh_export(second, tmp_path)
    for method, call_limit in (("unlink", 3), ("replace", 0), ("replace", 4)):
        directory = shutil.copytree(tmp_path / "old", tmp_path / f"{method}{call_limit}")
        calls = []

        def interrupt(path, *args, calls=calls, call_limit=call_limit, method=method, **kwargs):
            if len(calls) == call_limit:
                raise KeyboardInterrupt
            calls.append(path)
            return getattr(os, method)(path, *args) if path.exists() else None

        with monkeypatch.context() as patch:
            patch.setattr(Path, method, interrupt)
            with pytest.raises(KeyboardInterrupt):
                export_release(second, directory, overwrite=True)
        release_keys = set()
        for path in directory.glob("*.tif"):
            with rasterio.open(path) as raster:
                release_keys.add(raster.tags()["DSM_RELEASE"])
        assert len(release_keys) <= 1
        export_release(second, directory, overwrite=True)
        assert read_tree(directory) == expected

"""Time series of covariates and dated maps, on simulated islands."""

import json
import shutil
import tracemalloc
from collections import Counter
from datetime import date

import numpy as np
import polars as pl
import pytest
import rasterio
import shapely
import xarray
from upath import UPath

from dsm_platform import api
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.covariates.vectors import Features, read_features, write_features
from dsm_platform.errors import GuardError, InputError
from dsm_platform.mapping import tiles
from dsm_platform.series.planes import Plane
from dsm_platform_tests.surveys import FOREST, Survey, write_raster

KEY = "hills__soc"
GEOREFERENCE = {"cell": 90.0, "west": 760_000.0, "north": 2_310_000.0, "crs": 32604}


@pytest.fixture(scope="module")
def _mapped_template(tmp_path_factory):
    survey = Survey.simulate_islands(tmp_path_factory.mktemp("islands") / "workspace")
    survey.materialize("report")
    return survey


@pytest.fixture
def mapped(_mapped_template, tmp_path):
    return Survey(shutil.copytree(_mapped_template.root, tmp_path / "copy"), key=KEY)


@pytest.fixture
def islands(tmp_path):
    survey = Survey.simulate_islands(tmp_path / "workspace")
    return survey.update_settings(model={"families": {"random_forest": FOREST | {"means": []}}})


def read_cube(survey):
    return xarray.open_zarr(survey.get_status()["cube"], decode_coords="all").load()


def read_histories(survey):
    survey.materialize("fold_plan")
    run = survey.start_run()
    labelled = read_plan(run.require("fold_plan"))
    return labelled.table, read_samples(run.require("patch_store"))[labelled.cells].history.values


def edit_scenes(survey, since, change):
    for path in (survey.root / "scenes").glob("*.tif"):
        if path.stem[-10:] >= since:
            with rasterio.open(path, "r+") as raster:
                raster.write(change(raster.read()))


def test_the_cube_matches_each_sample_at_its_date_and_the_cogs_aggregate_it(mapped):
    cube = read_cube(mapped)
    bands = mapped.read_bands()
    assert str(cube.time[0].values)[:10] == "2022-01-01"
    assert cube.prediction.shape == (36, 40, 40)
    assert "32604" in cube.spatial_ref.crs_wkt
    predictions = mapped.read_table("test_scores", "predictions.parquet").filter(
        pl.col("date").dt.year() >= 2022
    )
    indexers = {name: xarray.DataArray(predictions[name].to_numpy()) for name in ("x", "y")}
    indexers["time"] = xarray.DataArray(predictions["date"].dt.month_start().to_numpy())
    for name in ("prediction", "lower90", "upper90", "di"):
        np.testing.assert_allclose(cube[name].sel(indexers), predictions[name], atol=1e-3)
    yearly = cube.prediction.groupby("time.year").mean()
    np.testing.assert_allclose(bands["prediction"], cube.prediction.mean("time"), rtol=1e-5)
    np.testing.assert_allclose(bands["prediction_2023"], yearly.sel(year=2023), rtol=1e-5)
    np.testing.assert_allclose(bands["change_2022_2024"], yearly[2] - yearly[0], atol=1e-4)


def test_the_simulated_decline_is_recovered_in_sign_and_rank(mapped):
    status = mapped.get_status()
    assert status["scores"]["cv"]["rmse"] < 0.7 * status["scores"]["baseline_cv"]["rmse"]
    rows = status["change"]["by_transition"]
    assert [row["transition"] for row in rows] == [
        "sugarcane → abandoned",
        "sugarcane → rangeland",
        "pineapple → abandoned",
        "rangeland → rangeland",
    ]
    assert all(row["model_inferred_change"] < 0 for row in rows[:3])
    assert status["revisits"]["cv"]["less_no_change"]["rmse"] < 0
    assert "it was not measured" in mapped.run_dsm("status").stdout


def test_imagery_after_a_samples_date_changes_nothing_in_its_input(islands):
    table, before = read_histories(islands)
    edit_scenes(islands, "2021-06-10", lambda bands: bands // 2)
    changed = ~np.isclose(read_histories(islands)[1], before, 0, 0, equal_nan=True).all(axis=(0, 1))
    assert not changed[(table["date"] <= date(2021, 6, 30)).to_numpy()].any()
    assert changed[(table["date"] > date(2021, 8, 1)).to_numpy()].all()


def test_a_new_month_of_imagery_maps_that_month_alone(mapped):
    mapped.update_settings(map={"dates": [2022, "latest"]}).materialize("report")
    fits = mapped.list_built("fit")
    dated_tiles = mapped.list_built("dated_tile")
    before = read_cube(mapped)
    shutil.copy(max((mapped.root / "scenes").glob("*")), mapped.root / "scenes/SIM_2025-01-09.tif")
    write_raster(
        mapped.root / "rain_2025-01.tif", np.full((3, 3), 90.0), **GEOREFERENCE | {"cell": 1440.0}
    )
    sensors = json.loads((mapped.root / "regions/hills.yaml").read_text())["series"]["rasters"]
    sensors[1]["paths"] = ["../rain*.tif"]
    mapped.update_settings(series={"rasters": sensors})
    assert mapped.get_states()["final_ensemble"] == "current"
    mapped.materialize()
    assert mapped.list_built("fit") == fits
    assert len(mapped.list_built("dated_tile") - dated_tiles) == 1
    assert read_cube(mapped).isel(time=slice(-1)).equals(before)


def test_tiles_and_ranges_of_dates_do_not_change_a_month(mapped):
    before = read_cube(mapped).sel(time=slice("2024-05", "2024-07"))
    mapped.update_settings(map={"tile_px": 16, "dates": ["2024-05", "2024-07"]})
    mapped.update_settings(
        change=dict.fromkeys(("polygons", "before", "after", "climate"))
    ).materialize()
    np.testing.assert_allclose(read_cube(mapped).prediction, before.prediction, atol=1e-4)
    assert "prediction_2024" not in mapped.read_bands()


@pytest.mark.slow
def test_each_scene_is_read_once_and_memory_does_not_grow_with_the_months(islands, monkeypatch):
    islands.update_settings(map={"dates": [2023, 2024]}).materialize("map_tiles")
    reads = Counter()
    peaks = []

    def count_read(plane, opened, window, original=Plane.read):
        reads[plane.path.name, plane.index] += 1
        return original(plane, opened, window)

    monkeypatch.setattr(Plane, "read", count_read)
    for first_year in (2023, 2019):
        for kind in ("dated_tile", "tile", "map_tiles"):
            shutil.rmtree(islands.root / "store" / "artifacts" / kind)
        run = islands.update_settings(map={"dates": [first_year, 2024]}).start_run()
        run.materialize_through("probe")
        reads.clear()
        tracemalloc.start()
        run.materialize("map_tiles")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert set(reads.values()) == {1}
    assert peaks[1] < 1.2 * peaks[0]


def test_the_probe_detects_a_window_offset_by_one_month(islands, monkeypatch):
    islands.materialize("calibration")

    def iterate_shifted_steps(
        archive, grid, rows, cols, steps, original=tiles.iterate_smoothed_steps
    ):
        for step, values in original(archive, grid, rows, cols, [step + 1 for step in steps]):
            yield step - 1, values

    monkeypatch.setattr(tiles, "iterate_smoothed_steps", iterate_shifted_steps)
    with pytest.raises(GuardError, match="would not be the model that was validated"):
        islands.materialize()


def test_samples_and_cells_without_history_are_counted(islands):
    samples = islands.samples
    row = pl.int_range(pl.len())
    dates = pl.when(row == 30).then(pl.lit("2017-05-01")).when(row != 31).then("date")
    islands.write_samples(samples.with_columns(date=dates))
    x, y = samples.select("x", "y").row(32)
    cell = int((GEOREFERENCE["north"] - y) // 90), int((x - GEOREFERENCE["west"]) // 90)

    def flag_cell_as_cloudy(bands):
        bands[1][cell] = 8
        return bands

    edit_scenes(islands, "2000", flag_cell_as_cloudy)
    islands.materialize()
    status = islands.get_status()
    assert status["points"]["rejected"] == {"not_enough_history": 2, "missing_date": 1}
    assert np.isnan(islands.read_bands()["prediction"][cell])
    assert "For lack of history, 1 cells have no date" in status["notes"][0]


def test_each_irregular_polygon_gets_a_state(mapped):
    x, y = mapped.samples.select("x", "y").row(0)
    self_intersecting = shapely.Polygon(
        [(x - 200, y - 200), (x + 200, y + 200), (x + 200, y - 200), (x - 200, y + 200)]
    )
    tiny = shapely.box(x + 10, y + 10, x + 20, y + 20)
    far = shapely.box(0, 0, 500, 500)
    shapes = np.array(
        [self_intersecting, tiny, far, None, shapely.box(x - 900, y - 900, x + 900, y + 900)]
    )
    uses = pl.DataFrame(
        {"use_1980": ["=cane", "=CANE ", "a", "a", None], "use_2020": "b", "state": 1}
    )
    write_features(
        mapped.root / "irregular.gpkg", Features(pl.DataFrame(), shapes, "EPSG:32604"), uses, ""
    )
    mapped.update_settings(change={"polygons": "../irregular.gpkg"})
    artifact = mapped.materialize("change_analysis")
    table = read_features(UPath(artifact.directory / "polygons.gpkg")).attributes
    states = ["analysed", "smaller than a cell", "off the map", "without an area", "analysed"]
    assert table["state"].to_list() == states
    change = mapped.read_bands()["change_2022_2024"][
        int((GEOREFERENCE["north"] - y) // 90), int((x - GEOREFERENCE["west"]) // 90)
    ]
    assert table["model_inferred_change"][1] == pytest.approx(change, abs=1e-4)
    assert (
        artifact.read_bytes("by_transition.csv").decode().splitlines()[1].startswith("'=CANE → b")
    )


def test_land_use_from_two_layers_gives_what_the_columns_give(mapped):
    expected = mapped.get_status()["change"]["by_transition"]
    shutil.copy(mapped.root / "fields.gpkg", mapped.root / "uses.gpkg")
    layers = {
        key: {"path": "../uses.gpkg", "column": column}
        for key, column in (("before", "use_1980"), ("after", "use_2020"))
    }
    artifact = mapped.update_settings(change=layers).materialize("change_analysis")
    assert artifact.summary["by_transition"] == expected


def export_series_table(survey):
    """Replace the scenes with an Earth Engine export, which repeats each point's columns."""
    sites = survey.samples.unique("profile", keep="first", maintain_order=True)
    rows = ((GEOREFERENCE["north"] - sites["y"]) // 90).cast(int)
    cols = ((sites["x"] - GEOREFERENCE["west"]) // 90).cast(int)
    tables = []
    for path in (survey.root / "scenes").glob("*.tif"):
        with rasterio.open(path) as raster:
            ndvi, qa = raster.read()[:, rows, cols]
        tables.append(sites.with_columns(date=pl.lit(path.stem[-10:]), ndvi=ndvi, qa=qa))
    table = pl.concat(tables).with_columns(pl.lit("{}").alias(".geo"))
    table.with_row_index("system:index").write_csv(survey.root / "series.csv")
    file = survey.root / "regions/hills.yaml"
    settings = json.loads(file.read_text())
    sensor = {key: settings["series"]["rasters"][0][key] for key in ("quality", "gain")}
    kept = {key: settings[key] for key in ("points", "targets", "model")}
    file.write_text(json.dumps(kept | {"series": {"table": {"path": "../series.csv", **sensor}}}))
    return survey


@pytest.mark.slow
def test_a_table_without_rasters_gives_the_same_series_and_ends_at_the_scores(islands):
    table, expected = read_histories(islands)
    exported_table, actual = read_histories(export_series_table(islands))
    np.testing.assert_allclose(
        actual[:, :, exported_table["row"].arg_sort()],
        expected[:, :1, table["row"].arg_sort()],
        atol=1e-6,
    )
    islands.update_settings(
        model={"families": {"temporal_transformer": {"epochs": 20, "width": 16}, "svr": {}}}
    )
    status = api.run("hills", islands.workspace)[KEY]
    assert {asset["state"] for asset in status["assets"].values()} == {"current"}
    assert (status["bands"], status["warnings"]) == ({}, [])
    assert status["scores"]["test"]["rmse"] < 0.7 * status["scores"]["baseline_test"]["rmse"]
    assert islands.start_run().require("fold_plan").summary["design"] == "blocks"
    assert not api.check("hills", islands.workspace)["problems"]


def test_an_id_at_two_locations_is_refused(islands):
    export_series_table(islands).write_samples(
        islands.samples.with_columns(profile=pl.lit("SIM0001"))
    )
    with pytest.raises(InputError, match="'sim0001' names samples over 1,000 m apart"):
        islands.materialize()


def test_the_target_is_never_a_variable(islands):
    export_series_table(islands).update_settings(
        series={"table": {"path": "../series.csv", "variables": ["ndvi", "soc"]}}
    )
    with pytest.raises(InputError, match="soc is a target"):
        islands.materialize()


def test_dated_rasters_alone_map_classes_at_the_last_date(islands):
    islands.write_samples(islands.samples.with_columns(soc=pl.col("soc") > 6))
    islands.update_settings(targets={"soc": {"column": "soc", "kind": "classes"}})
    file = islands.root / "regions/hills.yaml"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps({key: settings[key] for key in settings.keys() - {"covariates"}}))
    islands.update_settings(applicability={"weights": "importance"}).materialize()
    assert set(np.unique(islands.read_bands()["prediction"])) == {1, 2}
    assert islands.get_status()["notes"] == ["Mapped for 2024-12."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"map": {"dates": [2017, 2024]}}, "the rasters allow maps from 2018-10 to 2025-01"),
        ({"map": {"dates": [2024, 2022]}}, "the first date, and then the last"),
        ({"map": {"dates": ["2023-03", 2024]}}, "must hold both whole years"),
        ({"change": {"after": "use2020"}}, "Did you mean 'use_2020'"),
        (
            {"change": {"climate": {"rainfall": 100}}},
            "no variable, layer or attribute is 'rainfall'",
        ),
        ({"points": {"date": None}}, "series need the column of sampling dates"),
        ({"series": {"months": 200}}, "No sample has 200 steps of"),
    ],
)
def test_an_invalid_setting_is_reported_before_training(islands, change, message):
    with pytest.raises(InputError, match=message):
        api.run("hills", islands.update_settings(**change).workspace)
    assert not islands.list_built("fit")

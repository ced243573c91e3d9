"""The discovery, reading and smoothing of dated rasters."""

import json
from datetime import date

import numpy as np
import pytest
import rasterio
import xarray
from pyproj import CRS
from statsmodels.nonparametric.smoothers_lowess import lowess

from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import InputError
from dsm_platform.region.loading import load_region
from dsm_platform.series.archive import find_scenes
from dsm_platform.series.calendar import to_epoch_day
from dsm_platform.series.reading import iterate_smoothed_steps
from dsm_platform_tests.surveys import SETTINGS, read_band, write_raster

DAYS = np.arange("2020-01-03", "2020-12-31", 16, dtype="M8[D]")
VALUES = np.random.default_rng(0).integers(1000, 9000, (len(DAYS), 6, 8)).astype(np.int16)
GRID = Grid(CRS(32632).to_wkt(), (30, 0, 540_000, 0, -30, 5_710_000), 6, 8)
STEPS = range(600, 612)  # the months of 2020


def load_archive(directory, *rasters, **series):
    points = SETTINGS["points"] | {"date": "date"}
    content = {
        "points": points,
        "targets": SETTINGS["targets"],
        "series": {"rasters": rasters, **series},
    }
    (directory / "r.yaml").write_text(json.dumps(content))
    region = load_region("r", directory / "r.yaml")
    return find_scenes(region, region.settings.series)


def read_smoothed(archive, grid=GRID, steps=STEPS):
    """Return the (steps, variables, rows, columns) series of every cell of `grid`."""
    rows, cols = np.indices((grid.height, grid.width)).reshape(2, -1)
    arrays = [values for _, values in iterate_smoothed_steps(archive, grid, rows, cols, steps)]
    return np.reshape(arrays, (len(steps), -1, grid.height, grid.width))


def write_scenes(directory, values=VALUES, name="ndvi_{}.tif", days=DAYS, **profile):
    for day, plane in zip(days, values, strict=True):
        write_raster(directory / name.format(day), plane, **profile)
    return name.format("*")


@pytest.fixture
def expected(tmp_path):
    return read_smoothed(load_archive(tmp_path / "plain", write_scenes(tmp_path / "plain")))


@pytest.mark.parametrize(
    ("stack", "settings", "step", "min_missing_count"),
    [
        ("sinop_ndvi", {"valid": [-2000, 10000], "gain": 1e-4}, "30 days", 1289),
        ("istria_lst", {}, "month", 100_000),
    ],
)
def test_smoothing_of_real_stacks_matches_statsmodels(
    reference_data, tmp_path, stack, settings, step, min_missing_count
):
    files = sorted((reference_data / "time_stacks" / stack).glob("*.tif"))
    archive = load_archive(tmp_path, {"paths": f"{files[0].parent}/*.tif", **settings}, step=step)
    days = np.array([to_epoch_day(date.fromisoformat(file.stem[-10:])) for file in files])
    raw = np.array([read_band(file) for file in files])
    low, high = settings.get("valid", (-np.inf, np.inf))
    raw = np.where((raw >= low) & (raw <= high), raw * settings.get("gain", 1), np.nan)
    assert np.isnan(raw).sum() >= min_missing_count
    calendar = archive.smoother.calendar
    steps = range(calendar.get_steps(days[0]), calendar.get_steps(days[-1]) + 1)
    actual = read_smoothed(archive, archive.scenes[0].plane.grid, steps)[:, 0]
    step_ends = calendar.get_first_days(np.array(steps) + 1)
    cells_with_gaps = np.argwhere(np.isnan(raw).any(axis=0) & np.isfinite(raw).any(axis=0))
    comparison_count = 0
    for row, col in np.random.default_rng(0).permutation(cells_with_gaps)[:60]:
        for end, value in zip(step_ends, actual[:, row, col], strict=True):
            is_in_window = (days < end) & (days >= end - 183) & np.isfinite(raw[:, row, col])
            x = days[is_in_window].astype(float)
            y = raw[is_in_window, row, col]
            if len(x) < 3:
                np.testing.assert_allclose(value, y[-1] if len(y) else np.nan, rtol=1e-6)
                continue
            query_day = min(end - 1, x[-1] + (x[-1] - x[1]) / 4)
            (expected_value,) = lowess(y, x, frac=1, it=0, xvals=np.array([query_day]))
            assert value == pytest.approx(expected_value, rel=1e-5, abs=1e-5)
            comparison_count += 1
    assert comparison_count > 400
    np.testing.assert_array_equal(np.isnan(actual).all(axis=0), np.isnan(raw).all(axis=0))


def test_dated_bands_match_dated_files(tmp_path, expected):
    with rasterio.open(write_raster(tmp_path / "ndvi.tif", VALUES), "r+") as raster:
        raster.descriptions = [f"X{day}".replace("-", ".") for day in DAYS]
    np.testing.assert_array_equal(read_smoothed(load_archive(tmp_path, "ndvi.tif")), expected)


@pytest.mark.parametrize("engine_or_zarr_format", ["h5netcdf", "scipy", 2, 3])
def test_cube_with_a_time_axis_matches_dated_files(tmp_path, expected, engine_or_zarr_format):
    x = 540_015 + 30.0 * np.arange(8)
    y = 5_709_985 - 30.0 * np.arange(6)
    ndvi = xarray.DataArray(VALUES, {"time": DAYS, "y": y, "x": x}, attrs={"grid_mapping": "crs"})
    cube = xarray.Dataset({"ndvi": ndvi.sortby("y").T, "crs": ((), 0, CRS(32632).to_cf())})
    if isinstance(engine_or_zarr_format, str):
        name = "cube.nc"
        cube.to_netcdf(tmp_path / name, engine=engine_or_zarr_format)
    else:
        name = "cube.zarr"
        cube.to_zarr(tmp_path / name, zarr_format=engine_or_zarr_format, consolidated=False)
    np.testing.assert_allclose(read_smoothed(load_archive(tmp_path, name)), expected, rtol=1e-6)


def test_sensors_are_masked_and_scaled_separately_before_pooling(tmp_path):
    is_cloudy = np.random.default_rng(1).random(VALUES.shape) < 0.3
    clean = write_scenes(tmp_path / "clean", np.where(is_cloudy, np.nan, VALUES / 1e4))
    write_scenes(tmp_path, VALUES[::2] + 2000, "LC08_{}_SR_B4.tif", DAYS[::2])
    write_scenes(
        tmp_path, 64 + 8 * is_cloudy[::2].astype(np.uint16), "LC08_{}_QA_PIXEL.tif", DAYS[::2]
    )
    write_scenes(
        tmp_path, np.where(is_cloudy, 20_000, 2 * VALUES)[1::2], "LE07_{}_SR_B3.tif", DAYS[1::2]
    )
    landsat_8 = {
        "paths": "LC08*",
        "variables": {"red": "SR_B4"},
        "gain": 1e-4,
        "offset": {"red": -0.2},
        "quality": {"band": "QA_PIXEL", "bits": [1, 3]},
    }
    landsat_7 = {
        "paths": "LE07*",
        "variables": {"red": "SR_B3"},
        "gain": 5e-5,
        "valid": [0, 18_000],
    }
    actual = read_smoothed(load_archive(tmp_path, landsat_8, landsat_7))
    np.testing.assert_allclose(
        actual, read_smoothed(load_archive(tmp_path / "clean", clean)), atol=1e-6
    )


@pytest.mark.parametrize("cell", [10.0, 30.0, 400.0])
def test_linear_gradient_is_preserved_at_any_resolution(tmp_path, cell):
    rows, cols = (np.indices((200, 200)) + 0.5) * cell - 810
    georeference = {"cell": cell, "west": 539_190.0, "north": 5_710_810.0}
    name = write_scenes(tmp_path, [cols + 2 * rows] * 2, days=DAYS[:2], **georeference)
    rows, cols = 30 * (np.indices((6, 8)) + 0.5)
    np.testing.assert_allclose(
        read_smoothed(load_archive(tmp_path, name))[0, 0], cols + 2 * rows, rtol=1e-6
    )


def test_scenes_with_the_same_date_are_averaged(tmp_path, expected):
    write_scenes(tmp_path / "a", VALUES - 100)
    write_scenes(tmp_path / "b", VALUES + 100)
    np.testing.assert_array_equal(read_smoothed(load_archive(tmp_path, "*[ab]/*.tif")), expected)


def test_variables_named_only_by_file_or_directory_are_not_pooled(tmp_path):
    for name in ("evi", "lst"):
        write_scenes(tmp_path / name, name="{}.tif")
        with rasterio.open(write_raster(tmp_path / f"stack_{name}.tif", VALUES), "r+") as raster:
            raster.descriptions = [f"X{day}" for day in DAYS]
    variables = load_archive(tmp_path, "**/*.tif").variables
    assert list(variables) == ["evi", "lst", "stack_evi", "stack_lst"]


def test_missing_month_is_filled_and_long_gap_is_not(tmp_path):
    is_kept = np.isin(DAYS.astype("M8[M]").astype(int) % 12, (0, 2))
    actual = read_smoothed(
        load_archive(tmp_path, write_scenes(tmp_path, VALUES[is_kept], days=DAYS[is_kept]))
    )
    assert np.isfinite(actual[:, 0, 0, 0]).tolist() == [True] * 8 + [False] * 4


def test_unsmoothed_values_are_unchanged_and_composites_are_dated_by_their_end(tmp_path):
    months = np.arange("2020-01", "2021-01", dtype="M8[M]").astype("M8[D]")
    sensor = {"paths": write_scenes(tmp_path, VALUES[:12], days=months), "smooth": False}
    np.testing.assert_array_equal(read_smoothed(load_archive(tmp_path, sensor))[:, 0], VALUES[:12])
    delayed = read_smoothed(load_archive(tmp_path, sensor | {"covers_days": 32}))
    np.testing.assert_array_equal(delayed[3:, 0], VALUES[2:11])


@pytest.mark.parametrize(
    ("extra_file", "settings", "message"),
    [
        ("ndvi_mean.tif", {}, "neither its name nor the description of band 1 contains a date"),
        ("ndvi_2020-01-03_copy.tif", {}, "'ndvi_copy' is observed on one date only"),
        (
            "qa_2020-01-03.tif",
            {"quality": {"band": "qa", "bits": 3}},
            "no qa band has the same date",
        ),
        (None, {"variables": ["nvdi"]}, "ends in 'nvdi'. Did you mean 'ndvi'"),
        (None, {"gain": {"evi": 2}}, "gain: there is no variable 'evi'"),
        (None, {"paths": "*.nc"}, "no file matches"),
    ],
)
def test_invalid_raster_input_error_names_the_cause(tmp_path, extra_file, settings, message):
    write_scenes(tmp_path)
    if extra_file:
        write_raster(tmp_path / extra_file, VALUES[0])
    with pytest.raises(InputError, match=message):
        load_archive(tmp_path, {"paths": "*.tif"} | settings)

"""Quality flags, scaling and CF attributes, in every format that a series is read from."""

import re
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray
import yaml
from pyproj import CRS, Transformer
from upath import UPath

from dsm_platform.covariates.layers import describe_raster
from dsm_platform.errors import InputError
from dsm_platform.region.series import SeriesTable
from dsm_platform.series.planes import list_planes
from dsm_platform.series.table import PointSeries
from dsm_platform_tests.series.test_reading import DAYS, load_archive, read_smoothed
from dsm_platform_tests.surveys import write_raster

NAN = np.nan
UTM = CRS(32632).to_cf()
UTM_PARAMETERS = {key: value for key, value in UTM.items() if key != "crs_wkt"}
RASTER_FORMATS = ["tif", "nc", "zarr"]


def write_cube(path, variables, mapping=UTM, units="m", is_static=False, engine="h5netcdf"):
    """Write each variable's (row of stored values, attributes) on two rows and two dates."""
    width = len(next(iter(variables.values()))[0])
    unit_m = 1 if units == "m" else 1000
    axes = {"x": 540_015 + 30.0 * np.arange(width), "y": 5_709_985 - 30.0 * np.arange(2)}
    cube = xarray.Dataset({"crs": ((), 0, mapping)}, {"time": DAYS[:2].astype("M8[ns]")})
    for axis, centres in axes.items():
        attributes = {"units": units, "standard_name": f"projection_{axis}_coordinate"}
        cube[axis] = (axis, centres / unit_m, attributes)
    for name, (row, attributes) in variables.items():
        attributes = attributes | {"grid_mapping": "crs"}
        cube[name] = (("time", "y", "x"), np.tile(row, (2, 2, 1)), attributes)
    if is_static:
        cube = cube.isel(time=0, drop=True)
    if path.suffix == ".zarr":
        cube.to_zarr(path, zarr_format=2, consolidated=False)
    else:
        cube.to_netcdf(path, engine=engine)
    return UPath(path)


def read_series(directory, file_format, variables, engine="h5netcdf", **settings):
    """Write `variables` in `file_format`, and return the (variables, columns) observations."""
    if file_format == "csv":
        rows = zip(*(row for row, _ in variables.values()), strict=True)
        lines = [",".join(map(str, (index, DAYS[0], *row))) for index, row in enumerate(rows)]
        path = UPath(directory / "series.csv")
        path.write_text("\n".join([",".join(["id", "date", *variables]), *lines]))
        series = PointSeries.from_file(
            path, SeriesTable(path=path.name, **settings), ["id"], ["id"], ()
        )
        return np.array([values[0] for _, values in series.observations_by_id.values()]).T
    if file_format == "tif":
        for name, (row, attributes) in variables.items():
            for day in DAYS[:2]:
                path = directory / f"{name}_{day}.tif"
                write_raster(path, np.tile(row, (2, 1)), nodata=attributes.get("_FillValue"))
                with rasterio.open(path, "r+") as raster:
                    raster.scales = [attributes.get("scale_factor", 1)]
                    raster.offsets = [attributes.get("add_offset", 0)]
    else:
        write_cube(directory / f"cube.{file_format}", variables, engine=engine)
    archive = load_archive(directory, {"paths": f"*.{file_format}", "smooth": False} | settings)
    return read_smoothed(archive, archive.scenes[0].plane.grid, [600])[0, :, 0]


def find_kept(directory, file_format, flags, attributes, **rule):
    variables = {"ndvi": (np.ones(len(flags), "i2"), {}), "qa": (flags, attributes)}
    (observed,) = read_series(directory, file_format, variables, quality={"band": "qa"} | rule)
    return np.isfinite(observed).tolist()


@pytest.mark.parametrize("file_format", [*RASTER_FORMATS, "csv"])
@pytest.mark.parametrize(
    ("flags", "rule"),
    [
        (np.array([2**30, 2**30 + 8], "u4"), {"bits": [3]}),
        (np.array([2**30 + 1, 2**30], "u4"), {"keep": [2**30 + 1]}),
        (np.array([2**31 - 1, 2**31], "u4"), {"bits": [31]}),
        (np.array([2**31 - 1, -5], "i4"), {"bits": [31]}),
        (np.array([-(2**31), 8 - 2**31], "i4"), {"bits": [3]}),
        (np.array([-32768, -32760], "i2"), {"bits": [3]}),
        (np.array([65535, 1], "u2"), {"keep": [65535]}),
    ],
)
def test_every_bit_of_a_flag_is_read(tmp_path, file_format, flags, rule):
    assert find_kept(tmp_path, file_format, flags, {}, **rule) == [True, False]


@pytest.mark.parametrize("file_format", RASTER_FORMATS)
def test_flags_are_not_scaled_and_a_declared_fill_is_masked(tmp_path, file_format):
    attributes = {"scale_factor": 1e-4, "add_offset": -0.2, "_FillValue": 1}
    flags = np.array([64, 72, 1], "u2")
    assert find_kept(tmp_path, file_format, flags, attributes, bits=[3]) == [True, False, False]


@pytest.mark.parametrize("rule", [{"bits": [10]}, {"keep": [0]}])
def test_zero_flag_is_clear_even_if_it_is_nodata(tmp_path, rule):
    flags = np.array([0, 1024], "u2")
    assert find_kept(tmp_path, "tif", flags, {"_FillValue": 0}, **rule) == [True, False]


def test_missing_floating_point_flags_are_masked(tmp_path):
    flags = np.array([0, 8, NAN, -9999, -3.4e38], "f4")
    assert find_kept(tmp_path, "tif", flags, {}, bits=[3]) == [True] + [False] * 4


def test_float32_flags_that_lost_the_bit_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"qa_2020-01-03\.tif.*cannot hold bit 3"):
        find_kept(tmp_path, "tif", np.array([0, 2**30 + 8], "f4"), {}, bits=[3])


def test_documented_landsat_bits_drop_fill_cloud_cirrus_and_shadow(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "series.md").read_text()
    bits = yaml.safe_load(re.search(r"quality: .*QA_PIXEL.*", manual)[0])["quality"]["bits"]
    # Collection 2: clear, fill, dilated cloud, cirrus, cloud, shadow.
    flags = np.array([21824, 1, 21826, 54596, 22280, 23888], "u2")
    assert find_kept(tmp_path, "tif", flags, {}, bits=bits) == [True] + [False] * 5


def test_reprocessed_scene_is_masked_by_the_matching_quality_file(tmp_path):
    for day in DAYS[:2]:
        for processed, value, flag in (("20210101", 9, 8), ("20220101", 1, 0)):
            write_raster(tmp_path / f"{day}_{processed}_red.tif", np.full((6, 8), value, "u2"))
            write_raster(tmp_path / f"{day}_{processed}_qa.tif", np.full((6, 8), flag, "u2"))
    archive = load_archive(tmp_path, {"paths": "*.tif", "quality": {"band": "qa", "bits": 3}})
    np.testing.assert_array_equal(read_smoothed(archive, steps=[600]), 1)


@pytest.mark.parametrize("file_format", RASTER_FORMATS)
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[15, 25], [15, 25]]),
        ({"gain": 0.1, "offset": 5}, [[15, 25], [15, 25]]),
        ({"gain": 1, "offset": 0}, [[100, 200], [100, 200]]),
        ({"gain": 0.5}, [[55, 105], [55, 105]]),
        ({"offset": -1}, [[9, 19], [9, 19]]),
        ({"gain": {"nir": 1}, "offset": {"red": 0}}, [[105, 205], [10, 20]]),
        ({"valid": [50, 100]}, [[15, NAN], [15, NAN]]),
    ],
)
def test_settings_apply_to_stored_values(tmp_path, file_format, settings, expected):
    band = (np.array([100, 200], "i2"), {"scale_factor": 0.1, "add_offset": 5.0})
    observed = read_series(tmp_path, file_format, {"nir": band, "red": band}, **settings)
    np.testing.assert_allclose(observed, expected, rtol=1e-6)


def test_unset_gain_and_gain_of_one_are_hashed_differently(tmp_path):
    write_cube(tmp_path / "cube.nc", {"ndvi": (np.ones(2), {})})
    unset = load_archive(tmp_path, {"paths": "*.nc"})
    one = load_archive(tmp_path, {"paths": "*.nc", "gain": 1})
    assert astuple(unset.scenes[0].conversion) != astuple(one.scenes[0].conversion)


CF_ROW = np.array([-9998, 0, 100, 101], "i2")
CF_CASES = [
    (CF_ROW, {"valid_range": [0, 100]}, [NAN, 0, 100, NAN]),
    (CF_ROW, {"valid_min": 0}, [NAN, 0, 100, 101]),
    (CF_ROW, {"valid_max": 100, "scale_factor": 0.5}, [-4999, 0, 50, NAN]),
    (CF_ROW, {"valid_range": [-0.1, 50.1], "scale_factor": 0.5}, [NAN, 0, 50, NAN]),
    (np.array([0.1, 0.2], "f4"), {"valid_max": 0.1}, [0.1, NAN]),
    (np.array([-9999, -32767], "i2"), {"scale_factor": 0.5, "_FillValue": -32767}, [-4999.5, NAN]),
]


@pytest.mark.parametrize("file_format", ["nc", "zarr"])
@pytest.mark.parametrize(("row", "attributes", "expected"), CF_CASES)
def test_cf_valid_range_masks_a_series(tmp_path, file_format, row, attributes, expected):
    (observed,) = read_series(tmp_path, file_format, {"ndvi": (row, attributes)})
    np.testing.assert_allclose(observed, expected, rtol=1e-6)


@pytest.mark.parametrize(("row", "attributes", "expected"), CF_CASES)
def test_cf_valid_range_masks_a_static_covariate(tmp_path, row, attributes, expected):
    path = write_cube(tmp_path / "static.nc", {"clay": (row, attributes)}, is_static=True)
    (layer,) = describe_raster(path)
    with layer.band.open() as dataset:
        values = layer.band.read(dataset, layer.grid.full_window)
    np.testing.assert_allclose(values[0], expected, rtol=1e-6)


def test_unsigned_netcdf3_bytes_are_decoded(tmp_path):
    attributes = {"_Unsigned": "true", "_FillValue": np.int8(-56), "valid_max": np.int8(-6)}
    variables = {"ndvi": (np.array([1, 200, 250, 251], "u1").view("i1"), attributes)}
    (observed,) = read_series(tmp_path, "nc", variables, engine="scipy")
    np.testing.assert_array_equal(observed, [1, NAN, 250, NAN])


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("units", ["km", "kilometers"])
@pytest.mark.parametrize(
    "mapping",
    [
        UTM,
        UTM_PARAMETERS,
        UTM_PARAMETERS | {"false_easting": 500.0, "projected_crs_name": "unknown"},
        CRS("+proj=utm +zone=32 +datum=WGS84 +units=km").to_cf(),
    ],
    ids=["wkt_in_m", "false_easting_in_m", "false_easting_in_km", "wkt_in_km"],
)
def test_kilometre_axes_are_georeferenced(tmp_path, mapping, units, is_static):
    variables = dict.fromkeys(["clay", "sand"], (np.ones(3), {}))
    path = write_cube(tmp_path / "km.nc", variables, mapping, units, is_static)
    grid = (describe_raster if is_static else list_planes)(path)[0].grid
    centre = grid.get_coordinates(np.array(0.5), np.array(2.5))
    position = Transformer.from_crs(grid.crs, 32632, always_xy=True).transform(*centre)
    np.testing.assert_allclose(position, (540_075, 5_709_985), rtol=0, atol=0.01)

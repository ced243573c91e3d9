import numpy as np
import pytest
from pyproj import CRS, Geod, Transformer
from rasterio.warp import Resampling
from upath import UPath

from dsm_platform.covariates.alignment import warp_band
from dsm_platform.covariates.layers import describe_raster
from dsm_platform.covariates.terrain import derive
from dsm_platform.covariates.terrain.names import FLOW_LAYERS, list_terrain_layers
from dsm_platform.region.inputs import Terrain
from dsm_platform_tests.surveys import read_band, write_raster

NORTH, EAST = (30.0 * (indices - 30) for indices in np.mgrid[60:-1:-1, :61])
INTERIOR = np.s_[2:-2, 2:-2]


def derive_from_file(path, output_directory, **options):
    (dem,) = describe_raster(UPath(path))
    settings = Terrain(dem="dem", **options)
    names = list_terrain_layers(settings)
    for is_flow in {name in FLOW_LAYERS for name in names}:
        group = [name for name in names if (name in FLOW_LAYERS) == is_flow]
        derive.write_terrain_layers(dem.band, dem.grid, settings, group, output_directory)
    return {name: read_band(output_directory / f"{name}.tif") for name in names}


@pytest.fixture
def derive_layers(tmp_path):
    def derive_from_array(z, georeference=(), **options):
        path = write_raster(tmp_path / "z" / "dem.tif", z, *georeference)
        return derive_from_file(path, tmp_path, **options)

    return derive_from_array


@pytest.mark.parametrize(
    ("name", "saga_name", "atol"),
    [
        ("slope", "slope", 1e-6),
        ("profile_curvature", "cprof", 1e-8),
        ("hillshade", "hillshade", 1e-6),
    ],
)
def test_layer_equals_the_saga_reference(reference_data, tmp_path, name, saga_name, atol):
    dem_path = reference_data / "ebergoetzen/covariates/DEMSRT6.tif"
    actual = derive_from_file(dem_path, tmp_path, layers=[name])[name]
    expected = read_band(reference_data / f"ebergoetzen/saga_reference/DEMSRT6_{saga_name}.tif")
    np.testing.assert_allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], atol=atol)


def test_the_lonlat_copy_of_the_dem_gives_the_same_slopes(reference_data, tmp_path):
    dem_path = reference_data / "ebergoetzen/dem_geographic/DEMSRT6_ll.tif"
    derive_from_file(dem_path, tmp_path, layers=["slope"])
    (slope,) = describe_raster(UPath(tmp_path / "slope.tif"))
    (saga,) = describe_raster(
        UPath(reference_data / "ebergoetzen/saga_reference/DEMSRT6_slope.tif")
    )
    with slope.band.open() as dataset:
        actual = warp_band(slope.band, dataset, saga.grid, Resampling.bilinear)[INTERIOR].ravel()
    expected = read_band(saga.band.path)[INTERIOR].ravel()
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.1)


def test_a_plane_has_constant_derivatives_up_to_edges_and_holes(derive_layers):
    z = 0.3 * EAST - 0.4 * NORTH
    z[20:26, 30:41] = np.nan
    actual = derive_layers(z)
    valid = np.isfinite(z)
    expected = {
        "slope": np.arctan(0.5),
        "aspect": 2 * np.pi - np.arctan2(0.3, 0.4),
        "eastness": -0.6,
        "northness": 0.8,
        "ruggedness": np.sqrt(2 * (81 + 144 + 9 + 441)),
    }
    zero_layers = ("profile_curvature", "plan_curvature", "convergence", "tpi", "tpi_3", "tpi_33")
    for name, value in (expected | dict.fromkeys(zero_layers, 0)).items():
        np.testing.assert_allclose(actual[name][valid], value, atol=1e-4, err_msg=name)
    assert actual["undulation"][45, 15] == pytest.approx(300 * 0.7)
    for name, layer in actual.items():
        np.testing.assert_array_equal(np.isfinite(layer), valid, err_msg=name)


@pytest.mark.parametrize(
    ("crs", "georeference"), [(4326, (0.001, 20.0, 70.0)), (3857, (100.0, 2e6, 11e6))]
)
def test_slope_uses_ground_distances_in_lonlat_and_web_mercator(derive_layers, crs, georeference):
    cell, west, north = georeference
    x, y = np.meshgrid(west + cell * (np.arange(61) + 0.5), north - cell * (np.arange(61) + 0.5))
    lon, lat = Transformer.from_crs(CRS(crs), 4326, always_xy=True).transform(x, y)
    distance = Geod(ellps="WGS84").inv(
        lon, lat, np.full_like(lon, lon.min() - 0.2), np.full_like(lat, 69.9)
    )[2]
    slope = derive_layers(0.1 * distance, (*georeference, crs), layers=["slope"])["slope"]
    np.testing.assert_allclose(slope[INTERIOR], np.arctan(0.1), rtol=1e-3)


def test_a_dome_has_known_curvatures_and_a_bowl_their_opposites(derive_layers):
    dome, bowl = (derive_layers(sign * 2e-4 * (EAST**2 + NORTH**2)) for sign in (-1, 1))
    gradient = 4e-4 * 600
    assert dome["plan_curvature"][30, 50] == pytest.approx(1 / 600, rel=1e-3)
    assert dome["profile_curvature"][30, 50] == pytest.approx(
        4e-4 / (1 + gradient**2) ** 1.5, rel=1e-3
    )
    assert dome["tpi"][30, 50] == pytest.approx(2e-4 * 2 * 900 * 10, rel=1e-3)
    assert (dome["convergence"][30, 30], bowl["convergence"][30, 30]) == pytest.approx(
        (100, -100), abs=0.05
    )
    assert bowl["plan_curvature"][30, 50] == pytest.approx(-1 / 600, rel=1e-3)


def test_catchment_grows_down_a_slope_and_gives_known_indices(derive_layers):
    actual = derive_layers(0.1 * NORTH)
    length_m = 30.0 * 11
    slope = np.arctan(0.1)
    assert actual["catchment_area"][10, 30] == pytest.approx(30 * length_m)
    assert actual["twi"][10, 30] == pytest.approx(np.log(length_m / 0.1), rel=1e-4)
    ls_factor = 1.4 * (length_m / 22.13) ** 0.4 * (np.sin(slope) / 0.0896) ** 1.3
    assert actual["ls_factor"][10, 30] == pytest.approx(ls_factor, rel=1e-4)


def test_the_outlet_of_a_dammed_valley_drains_every_cell(derive_layers):
    z = 0.2 * np.abs(EAST) + 0.02 * NORTH
    z[30, 25:36] += 8
    assert derive_layers(z)["catchment_area"][-1, 30] == pytest.approx(61 * 61 * 900, rel=1e-4)


def test_height_is_measured_from_channels_and_depth_from_ridges(derive_layers):
    cross_section = 6.0 * np.abs(np.arange(61) % 20 - 10)
    actual = derive_layers(cross_section + 0.002 * NORTH, channel_cells=60)
    for name, expected in (
        ("channel_distance", cross_section),
        ("valley_depth", 60 - cross_section),
        ("channel_base_level", 0 * cross_section),
    ):
        np.testing.assert_allclose(actual[name][30, 10:51], expected[10:51], atol=1.5, err_msg=name)
    np.testing.assert_allclose(
        actual["relative_slope_position"][30, 10:51], cross_section[10:51] / 60, atol=0.03
    )


def test_tiled_terrain_equals_untiled(derive_layers, monkeypatch):
    z = np.random.default_rng(0).random((61, 61)).cumsum(axis=0)
    untiled = derive_layers(z)
    monkeypatch.setattr(derive, "TILE_PX", 16)
    for name, layer in derive_layers(z).items():
        np.testing.assert_allclose(layer, untiled[name], atol=1e-5, err_msg=name)

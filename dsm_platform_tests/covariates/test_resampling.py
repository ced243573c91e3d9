"""Resampling against analytic fields, and against pyproj with scipy or shapely."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from pyproj import CRS, Transformer
from rasterio.transform import Affine
from rasterio.warp import Resampling
from scipy.ndimage import map_coordinates
from upath import UPath

from dsm_platform.covariates.alignment import align_band, warp_band, write_normalised_difference
from dsm_platform.covariates.grid import Grid, iter_tiles
from dsm_platform.covariates.layers import IndexOrigin
from dsm_platform.covariates.masks import open_map_mask
from dsm_platform.covariates.rasters import Band, create_raster
from dsm_platform.mapping.bedrock import Bedrock
from dsm_platform.viewer.maps import ReleaseMap
from dsm_platform_tests.surveys import read_band

SINUSOIDAL = "+proj=sinu +R=6371007.181"
IOWA = (-93.5, 42.0)


def make_grid(crs, cell, height, width, centre=IOWA, angle=0):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(*centre)
    affine = Affine.translation(x, y) @ Affine.rotation(angle) @ Affine.scale(cell, -cell)
    affine @= Affine.translation(-width / 2, -height / 2)
    return Grid(CRS(crs).to_wkt(), tuple(affine)[:6], height, width)


def write_band(path, grid, values):
    with create_raster(path, grid) as raster:
        raster.write(values.astype(np.float32), 1)
    return Band(UPath(path))


def make_noise(grid):
    return np.random.default_rng(0).normal(size=(grid.height, grid.width)).astype(np.float32)


def locate_cells(source, target, offset=(0.5, 0.5)):
    """Return the source rows and columns of the point at `offset` in each target cell."""
    rows, cols = np.indices((target.height, target.width))
    x, y = target.affine @ (cols + offset[1], rows + offset[0])
    x, y = Transformer.from_crs(target.crs, source.crs, always_xy=True).transform(x, y)
    return np.array(~source.affine @ (x, y))[::-1]


def align_values(tmp_path, source, values, target, categorical=False):
    band = write_band(tmp_path / "source.tif", source, values)
    align_band(band, target, tmp_path / "aligned.tif", categorical)
    return read_band(tmp_path / "aligned.tif")


def compute_overlaps(source, target):
    """Return the (target cells, source pixels) areas of intersection."""
    offsets = ((0, 0), (0, 1), (1, 1), (1, 0))
    corners = np.array([locate_cells(source, target, offset) for offset in offsets])
    footprints = shapely.polygons(corners.reshape(4, 2, -1).transpose(2, 0, 1))
    rows, cols = np.indices((source.height, source.width)).reshape(2, -1)
    pixels = shapely.box(rows, cols, rows + 1, cols + 1)
    i, j = shapely.STRtree(pixels).query(footprints)
    overlaps = np.zeros((len(footprints), len(pixels)))
    overlaps[i, j] = shapely.area(shapely.intersection(footprints[i], pixels[j]))
    return overlaps


@pytest.mark.parametrize(("cell_m", "height", "width"), [(250, 300, 40), (30, 200, 2060)])
def test_bilinear_equals_scipy_on_a_sheared_source(tmp_path, cell_m, height, width):
    source, target = make_grid(SINUSOIDAL, 463, 400, 400), make_grid(32615, cell_m, height, width)
    values = make_noise(source)
    expected = map_coordinates(values, locate_cells(source, target) - 0.5, order=1)
    assert np.abs(align_values(tmp_path, source, values, target) - expected).max() < 1e-3


def test_index_equals_the_ratio_of_scipy_interpolations(tmp_path):
    source, target = make_grid(SINUSOIDAL, 463, 400, 400), make_grid(32615, 250, 300, 40)
    red, nir = 10 + make_noise(source), 20 - make_noise(source)
    bands = write_band(tmp_path / "n.tif", source, nir), write_band(tmp_path / "r.tif", source, red)
    write_normalised_difference(IndexOrigin(*bands), target, tmp_path / "index.tif")
    a, b = (map_coordinates(v, locate_cells(source, target) - 0.5, order=1) for v in (nir, red))
    assert np.abs(read_band(tmp_path / "index.tif") - (a - b) / (a + b)).max() < 1e-4


def test_classes_and_masks_take_the_pixel_at_the_exact_centre(tmp_path):
    source, target = make_grid(4326, 0.01, 300, 600), make_grid(32615, 500, 300, 600)
    values = make_noise(source) > 0
    expected = values[*locate_cells(source, target).astype(int)]
    actual = align_values(tmp_path, source, values, target, categorical=True)
    assert (actual != expected).mean() < 1e-4
    valid = write_band(tmp_path / "valid.tif", target, np.ones(expected.shape))
    with open_map_mask(valid.path, UPath(tmp_path / "source.tif"), target) as read_mask:
        assert (read_mask(target.full_window) != expected).mean() < 1e-4


@pytest.mark.parametrize(("crs", "angle"), [(SINUSOIDAL, 0), (32615, 45), (32615, 10)])
@pytest.mark.parametrize("categorical", [False, True])
def test_mean_and_mode_weigh_pixels_by_exact_overlap(tmp_path, crs, angle, categorical):
    source, target = make_grid(crs, 100, 50, 50, angle=angle), make_grid(32615, 370, 14, 14)
    values = np.round(make_noise(source))
    values[20:30, 10:25] = np.nan
    overlaps = compute_overlaps(source, target) * np.isfinite(values).ravel()
    has_data = overlaps.sum(axis=1) > 1e-6
    overlaps = overlaps[has_data]
    actual = align_values(tmp_path, source, values, target, categorical).ravel()
    if categorical:
        areas = np.array([overlaps @ (values.ravel() == code) for code in range(-5, 6)])
        mode_areas = areas[np.nan_to_num(actual[has_data]).astype(int) + 5, range(len(overlaps))]
        assert (mode_areas < areas.max(axis=0) - 1e-4).mean() == 0
    else:
        expected = overlaps @ np.nan_to_num(values).ravel() / overlaps.sum(axis=1)
        assert np.abs(np.nan_to_num(actual[has_data]) - expected).max() < 1e-3
    np.testing.assert_array_equal(np.isfinite(actual), has_data)


@pytest.mark.parametrize("pixel_height_m", [120, 300])
def test_anisotropic_pixels_are_averaged_on_one_axis_and_interpolated_on_the_other(
    tmp_path, pixel_height_m
):
    crs = CRS(32615).to_wkt()
    source = Grid(crs, (30, 0, 5e5, 0, -pixel_height_m, 46e5), 60, 150)
    target = Grid(crs, (90, 0, 5e5 + 90, 0, -90, 46e5 - 900), 40, 40)
    rows, cols = np.indices((60, 150))
    values = rows + 0.5 + np.array([1, -2, 1])[cols % 3]
    expected = locate_cells(source, target)[0]
    assert np.abs(align_values(tmp_path, source, values, target) - expected).max() < 1e-4


@pytest.mark.parametrize(("west", "lon"), [(-180, 180), (0, 0), (0, -90)])
@pytest.mark.parametrize("cell_m", [20_000, 150_000])
def test_global_source_is_continuous_across_its_seam(tmp_path, west, lon, cell_m):
    source = Grid(CRS(4326).to_wkt(), (0.5, 0, west, 0, -0.5, 90), 360, 720)
    target = make_grid(f"+proj=laea +lon_0={lon} +lat_0=10", cell_m, 15, 15, (lon + 0.05, 10))
    values = np.sin(np.radians(4 * source.get_lonlat(*np.indices((360, 720)))[0]))
    expected = np.sin(np.radians(4 * target.get_lonlat(*np.indices((15, 15)))[0]))
    # Partly covered pixels shift a mean by up to slope / (4 * width) = 0.035 / (4 * 2.7 pixels).
    assert np.abs(align_values(tmp_path, source, values, target) - expected).max() < 4e-3


@pytest.mark.parametrize("method", ["nearest", "bilinear", "average", "mode"])
def test_tiled_warp_equals_untiled(tmp_path, method):
    source = make_grid(SINUSOIDAL, 463, 300, 500)
    target = make_grid(32615, 1000 if method in ("average", "mode") else 300, 90, 110)
    band = write_band(tmp_path / "source.tif", source, np.round(make_noise(source)))
    with band.open() as dataset:
        expected = warp_band(band, dataset, target, Resampling[method])
        for window in iter_tiles(target.full_window, 27):
            actual = warp_band(band, dataset, target.crop_to_window(window), Resampling[method])
            np.testing.assert_allclose(actual, expected[window.toslices()], atol=1e-6)


@pytest.mark.parametrize("tile_px", [14, 5])
def test_fine_bedrock_depths_are_averaged_over_each_cell(tmp_path, tile_px):
    source, target = make_grid(SINUSOIDAL, 100, 60, 130), make_grid(32615, 370, 14, 14)
    depth_cm = 50 + 10 * make_noise(source)
    overlaps = compute_overlaps(source, target)
    expected = (overlaps @ depth_cm.ravel() / overlaps.sum(axis=1) / 100).reshape(14, 14)
    bedrock = Bedrock(write_band(tmp_path / "d.tif", source, depth_cm).path, "", (0, 100), True)
    for window in iter_tiles(target.full_window, tile_px):
        actual = bedrock.compute_soil_fractions(target.crop_to_window(window))
        assert np.abs(actual - expected[window.toslices()]).max() < 1e-5


def test_viewer_reads_full_resolution_across_the_seam_of_a_global_grid(tmp_path):
    grid = Grid(CRS(4326).to_wkt(), (0.1, 0, -30, 0, -0.1, 1), 20, 3600)
    values = make_noise(grid)
    write_band(tmp_path / "aoa.tif", grid, values)
    summary = {"bands": [{"band": "aoa", "file": "aoa.tif"}]}
    artifact = SimpleNamespace(key="map_release/0", directory=UPath(tmp_path), summary=summary)
    viewer_map = ReleaseMap(artifact)
    cols = np.arange(-20, 20)
    x, y = Transformer.from_crs(4326, 3857, always_xy=True).transform(
        -29.95 + 0.1 * cols, np.full(40, 0.95)
    )
    np.testing.assert_array_equal(viewer_map._sample_band("aoa", None, x, y), values[0, cols])

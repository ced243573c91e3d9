"""The resampling of dated rasters, against SciPy and GDAL."""

import numpy as np
import pytest
import rasterio
from pyproj import CRS, Transformer
from rasterio.warp import Resampling, reproject
from scipy.ndimage import map_coordinates

from dsm_platform.covariates.grid import Grid
from dsm_platform.series.reading import Footprint

SINUSOIDAL = CRS("+proj=sinu +R=6371007.181").to_wkt()
UTM = CRS(32632).to_wkt()
LONLAT = CRS(4326).to_wkt()


def resample_values(values, source, grid, chunk_count=1):
    chunks = []
    cells = np.indices((grid.height, grid.width)).reshape(2, -1)
    for rows, cols in np.array_split(cells, chunk_count, axis=1):
        footprint = Footprint.from_cells(grid, source, rows, cols)
        pixel_values = values[footprint.window.toslices()].ravel()[footprint.pixels]
        chunks.append(footprint.compute_mean(pixel_values))
    return np.concatenate(chunks).reshape(grid.height, grid.width)


def locate_cells(source, grid, row_offset=0.5, col_offset=0.5):
    """Return the source rows and columns of one point in each cell, without Grid's methods."""
    rows, cols = np.indices((grid.height, grid.width))
    x, y = grid.affine @ (cols + col_offset, rows + row_offset)
    x, y = Transformer.from_crs(grid.crs, source.crs, always_xy=True).transform(x, y)
    return np.array(~source.affine @ (x, y))[::-1]


def center_grid(source, crs, cell_m, side_px):
    centre = source.affine @ (source.width / 2, source.height / 2)
    x, y = Transformer.from_crs(source.crs, crs, always_xy=True).transform(*centre)
    half_m = cell_m * side_px / 2
    return Grid(crs, (cell_m, 0, x - half_m, 0, -cell_m, y + half_m), side_px, side_px)


@pytest.fixture
def modis_scene(reference_data):
    with rasterio.open(reference_data / "time_stacks/sinop_ndvi/NDVI_2014-07-28.tif") as raster:
        grid = Grid(raster.crs.to_wkt(), tuple(raster.transform)[:6], *raster.shape)
        return raster.read(1).astype(float), grid


def test_coarser_sinusoidal_scene_matches_scipy(modis_scene):
    values, source = modis_scene
    grid = center_grid(source, CRS(32721).to_wkt(), 90, 100)
    expected = map_coordinates(values, locate_cells(source, grid) - 0.5, order=1)
    np.testing.assert_allclose(resample_values(values, source, grid), expected, rtol=1e-6)


@pytest.mark.parametrize("cell_m", [330, 500, 1000])
def test_finer_sinusoidal_scene_approximates_the_area_mean(modis_scene, cell_m):
    values, source = modis_scene
    grid = center_grid(source, CRS(32721).to_wkt(), cell_m, 20)
    offsets = (np.indices((20, 20)).reshape(2, -1).T + 0.5) / 20
    samples = [values[*locate_cells(source, grid, *offset).astype(int)] for offset in offsets]
    expected = np.mean(samples, axis=0)
    error = resample_values(values, source, grid) - expected
    assert np.sqrt(np.mean(error**2)) < 0.05 * expected.std()


@pytest.mark.parametrize(("pixel_m", "shift_m"), [(10, 0), (20, 0), (15, 7.5), (7, 3)])
def test_finer_raster_matches_gdal_average(pixel_m, shift_m):
    grid = Grid(UTM, (30, 0, 540_060, 0, -30, 5_709_940), 6, 8)
    source = Grid(UTM, (pixel_m, 0, 540_000 + shift_m, 0, -pixel_m, 5_710_000 + shift_m), 60, 60)
    values = np.random.default_rng(0).random((60, 60))
    values[values < 0.1] = np.nan
    expected = np.empty((6, 8))
    reproject(
        values,
        expected,
        src_transform=source.affine,
        src_crs=UTM,
        src_nodata=np.nan,
        dst_transform=grid.affine,
        dst_crs=UTM,
        resampling=Resampling.average,
    )
    np.testing.assert_allclose(resample_values(values, source, grid), expected, rtol=1e-5)


def test_global_raster_is_interpolated_across_its_seam():
    source = Grid(LONLAT, (1, 0, 0, 0, -1, 90), 180, 360)
    grid = Grid(LONLAT, (0.2, 0, -1, 0, -0.2, 52), 3, 10)
    values = np.random.default_rng(0).random((180, 360))
    expected = map_coordinates(values, locate_cells(source, grid) - 0.5, order=1, mode="grid-wrap")
    np.testing.assert_allclose(resample_values(values, source, grid), expected, rtol=1e-6)


def test_finer_global_raster_is_averaged_across_its_seam():
    source = Grid(LONLAT, (1, 0, 0, 0, -1, 90), 180, 360)
    grid = Grid(LONLAT, (2, 0, -2, 0, -2, 52), 1, 2)
    values = np.random.default_rng(0).random((180, 360))
    expected = [[values[38:40, -2:].mean(), values[38:40, :2].mean()]]
    np.testing.assert_allclose(resample_values(values, source, grid), expected, rtol=1e-6)


def test_result_does_not_depend_on_the_source_extent():
    full_extent = Grid(LONLAT, (0.1, 0, 0, 0, -0.1, 70), 1400, 200)
    northern = Grid(LONLAT, full_extent.geotransform, 100, 200)
    grid = center_grid(northern, UTM, 12_000, 8)
    values = np.random.default_rng(0).random((1400, 200))
    expected = resample_values(values, full_extent, grid)
    np.testing.assert_array_equal(resample_values(values, northern, grid), expected)


@pytest.mark.parametrize("crs", [UTM, SINUSOIDAL], ids=["utm", "sinusoidal"])
@pytest.mark.parametrize("cell_m", [60, 250, 400, 2000])
def test_result_does_not_depend_on_the_tile_size(crs, cell_m):
    source = Grid(SINUSOIDAL, (231.66, 0, 600_000, 0, -231.66, 5_700_000), 150, 150)
    grid = center_grid(source, crs, cell_m, 8)
    values = np.random.default_rng(0).random((150, 150))
    values[values < 0.2] = np.nan
    expected = resample_values(values, source, grid)
    for chunk_count in (5, 64):
        np.testing.assert_array_equal(resample_values(values, source, grid, chunk_count), expected)

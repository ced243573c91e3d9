"""Rasterised polygons against a point-in-polygon test in the polygons' source CRS."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import shapely
from pyproj import CRS, Geod, Transformer
from shapely import MultiPolygon, Polygon, box
from upath import UPath

from dsm_platform.analysis.zones import Zones
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.polygons import project_polygons
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.stages.summary.areas import Areas
from dsm_platform.stages.summary.config import AreaSource

EARTH_AREA_M2 = 5.10065622e14
USA, CHINA, WORLD = box(-125, 25, -66, 49), box(73, 18, 135, 54), box(-180, -90, 180, 90)


def make_grid(crs, west, north, cell, height=60, width=60):
    return Grid(CRS(crs).to_wkt(), (cell, 0, west, 0, -cell, north), height, width)


GRIDS = {
    "iowa": make_grid(4326, -96, 44, 0.05),
    "iowa_nad27": make_grid(4267, -96, 44, 0.05),
    "iowa_0_360": make_grid(4326, 264, 44, 0.05),
    "iowa_utm": make_grid(32615, 4e5, 48e5, 3000),
    "border_utm": make_grid(32614, 499_000, 5_428_400, 30),
    "kenya_utm": make_grid(32637, 4e5, 1e5, 3000),
    "fiji": make_grid(4326, 174, -11, 0.2),
    "fiji_utm": make_grid(32760, 5e5, 85e5, 12_000),
    "global": make_grid(4326, -180, 90, 2, 90, 180),
    "global_0_360": make_grid(4326, 0, 90, 2, 90, 180),
    "mollweide": make_grid("ESRI:54009", -18e6, 9e6, 3e5, 60, 120),
    "pacific": make_grid(3832, -2e7, 1e7, 4e5, 50, 100),
    "antarctic": make_grid(3031, -305e4, 305e4, 1e5, 61, 61),
    "arctic": make_grid(3413, -3e6, 3e6, 1e5),
    "orthographic": make_grid("+proj=ortho +lat_0=40 +lon_0=-90", -4e6, 4e6, 1.3e5),
}
LAYERS = {
    "countries": (4326, [USA, CHINA, box(-80.1, -20.1, -35.1, 10.1), box(110, -8.1, 141.1, 8.1)]),
    "world": (4326, [WORLD, box(-170.1, -60.1, 170.1, 42.33)]),
    "world_0_360": (4326, [box(0, -90, 360, 90), box(175.5, -19.5, 266.1, 42.33)]),
    "split": (4326, [MultiPolygon([box(177.2, -19.2, 180, -16), box(-180, -19.2, -178, -16)])]),
    "caps": (4326, [box(-180, -90, 180, -70.3), box(-180, 70.3, 180, 90)]),
    "polar": (3031, [box(-2.02e6, -1.52e6, 1.72e6, 2.22e6) - box(-52e4, -42e4, 62e4, 72e4)]),
    "north_polar": (3995, [box(-7e6, -6e6, 5e6, 8e6)]),
    "pacific": (3832, [box(3e6, -2.2e6, 3.6e6, -1.7e6), box(12e6, 4e6, 13e6, 5.2e6)]),
    "mercator": (3857, [box(-20037508.34, -1e7, 20037508.34, 1e7)]),
}


def project_layer(shapes, crs, grid):
    return project_polygons(
        Features(pl.DataFrame(), np.array(shapes), f"EPSG:{crs}"), Path("a.gpkg"), grid
    )


def rasterize_layer(shapes, crs, grid):
    values = np.arange(len(shapes), dtype=float)
    raster = project_layer(shapes, crs, grid).rasterize(grid.full_window, values)
    return np.nan_to_num(raster, nan=-1)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("grid_name", GRIDS)
def test_each_cell_takes_the_polygon_that_contains_its_centre(grid_name, layer):
    grid = GRIDS[grid_name]
    crs, shapes = LAYERS[layer]
    rows, cols = np.indices((grid.height, grid.width)) + 0.5
    x, y = Transformer.from_crs(grid.crs, crs, always_xy=True).transform(
        *(grid.affine @ (cols, rows))
    )
    expected = np.full(x.shape, -1)
    is_checked = np.isfinite(x)
    for index, shape in enumerate(shapes):
        shifts = (-360, 0, 360) if crs == 4326 else (0,)
        copies = shapely.union_all([shapely.affinity.translate(shape, shift) for shift in shifts])
        expected[shapely.intersects_xy(copies, x, y)] = index
        # A centre on an edge may go to either side; a pole is not an edge.
        is_checked &= ~shapely.intersects_xy(
            copies.boundary.buffer(1e-4 if crs == 4326 else 1), x, y
        ) | (np.abs(y) == 90)
    assert (rasterize_layer(shapes, crs, grid) != expected)[is_checked].sum() == 0


@pytest.mark.parametrize("grid_name", ["fiji", "fiji_utm", "global", "iowa"])
def test_an_unsplit_outline_across_the_antimeridian_equals_the_continuous_one(grid_name):
    outline = shapely.Point(179.53, -17.03).buffer(2.5)
    wrapped = shapely.transform(outline, lambda xy: (xy + 180) % 360 - 180)
    np.testing.assert_array_equal(
        rasterize_layer([wrapped, USA], 4326, GRIDS[grid_name]),
        rasterize_layer([outline, USA], 4326, GRIDS[grid_name]),
    )


def test_a_lonlat_ring_around_a_pole_encloses_it():
    lon = np.arange(-180, 180)
    ring = Polygon(np.column_stack([lon, -70 + 3 * np.sin(np.radians(2 * lon))]))
    lat = GRIDS["antarctic"].get_lonlat(*np.indices((61, 61)))[1]
    raster = rasterize_layer([ring], 4326, GRIDS["antarctic"])
    assert (raster[lat < -73] == 0).all()
    assert (raster[lat > -67] == -1).all()


@pytest.mark.parametrize("grid_name", ["iowa", "iowa_utm"])
def test_a_distant_polygon_has_an_area_and_no_cells(grid_name):
    grid = GRIDS[grid_name]
    zones = Zones.from_polygons(project_layer([USA, CHINA, box(-5, -3, 0, 3), None], 4326, grid))
    assert np.unique(zones.find_cells(grid.full_window).polygon_indices).tolist() == [0]
    assert (shapely.area(zones.tree.geometries) > 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize("grid_name", ["iowa", "iowa_utm", "mollweide"])
def test_summary_areas_equal_the_unclipped_geodesic_areas(tmp_path, grid_name):
    shapes = [USA, CHINA, box(-5, -3, 0, 3), WORLD]
    features = Features(pl.DataFrame(), np.array(shapes), "EPSG:4326")
    write_features(tmp_path / "areas.gpkg", features, pl.DataFrame({"name": list("abcd")}), "")
    source = AreaSource(UPath(tmp_path / "areas.gpkg"), layer=None, name_attribute=None)
    areas = Areas.read(source, GRIDS[grid_name])
    geod = Geod(ellps="WGS84")
    expected = [abs(geod.geometry_area_perimeter(s.segmentize(0.01))[0]) for s in shapes[:3]]
    np.testing.assert_allclose(areas.areas_m2, [*expected, EARTH_AREA_M2], rtol=1e-6)


@pytest.mark.parametrize("grid_name", ["iowa", "iowa_utm"])
def test_projected_coordinates_labelled_as_lonlat_cover_no_cell(grid_name):
    shapes = [box(4e5, 46e5, 6e5, 48e5), box(4e5, 46e5, 4e5 + 90, 46e5 + 90), Polygon()]
    assert (rasterize_layer(shapes, 4326, GRIDS[grid_name]) == -1).all()

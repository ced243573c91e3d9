"""Projects polygons from any CRS to a grid's columns and rows.

A projection has a cut, and may fold or diverge far from its centre. Polygons are therefore
clipped in longitude and latitude, to the grid's surroundings, before they are projected.
"""

import numpy as np
import shapely
from pyproj import CRS

from dsm_platform.covariates.geodesy import EARTH_RADIUS_M, get_transformer
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.lonlat_shapes import (
    Shapes,
    clip_periodic,
    convert_to_lonlat,
    densify_shapes,
    get_lonlat_crs,
    repair_shapes,
)

EDGE_TOLERANCE_CELLS = 1e-3
MIN_SEGMENT_M, MAX_SEGMENT_M = 250, 10_000
MARGIN_DEGREES = 2
# Keeps a vertex on a projection's cut on its original side of the map.
CUT_GAP_DEGREES = 1e-10
# EPSG parameters: longitude of the natural origin, projection centre, false origin, and origin.
CENTRAL_MERIDIAN_CODES = ("8802", "8812", "8822", "8833")
OFF_GRID_ROW = -1e6


def project_shapes(shapes: Shapes, crs: str, grid: Grid) -> Shapes:
    """Return valid shapes whose x is the grid's column and whose y is its row.

    Parts far from a projected grid are dropped. A polygon that is entirely far from it becomes a
    one-cell box at `OFF_GRID_ROW`, which distinguishes it from a shape that has no area.
    """
    if not grid.is_geographic and CRS(crs).equals(grid.crs, ignore_axis_order=True):
        return _transform_vertices(repair_shapes(shapes), grid.crs, grid)
    # A chord of length L is about L² / 8R from the arc that it replaces.
    segment_m = np.sqrt(8 * EARTH_RADIUS_M * EDGE_TOLERANCE_CELLS * grid.cell_m)
    segment_m = np.fmin(np.fmax(segment_m, MIN_SEGMENT_M), MAX_SEGMENT_M)
    lonlat = convert_to_lonlat(shapes, crs, segment_m)
    lonlat_crs = get_lonlat_crs(crs)
    regions = _get_clip_regions(grid, lonlat_crs)

    clipped = np.full(len(shapes), None)
    is_unclipped = np.zeros(len(shapes), bool)
    west, south, east, north = shapely.bounds(lonlat).T
    for region in regions:
        shift = 360 * np.ceil((region[0] - east) / 360)
        is_near = (west + shift <= region[2]) & (south <= region[3]) & (north >= region[1])
        is_inside = (west + shift >= region[0]) & (east + shift <= region[2])
        is_inside &= (south >= region[1]) & (north <= region[3]) & (west + shift + 360 > region[2])
        for offset in np.unique(shift[is_inside]):
            selected = is_inside & (shift == offset)
            clipped[selected] = shapely.transform(
                lonlat[selected], lambda xy, x=offset: np.add(xy, (x, 0))
            )
        is_unclipped |= is_inside & (east - west < 180)
        for index in np.flatnonzero(is_near & ~is_inside):
            clipped[index] = shapely.union_all(
                [clipped[index], clip_periodic(lonlat[index], region)]
            )

    projected = np.full(len(shapes), None)
    # Where no clipping is needed, one transformation avoids a datum shift through WGS 84.
    is_direct = is_unclipped & (lonlat_crs != crs)
    dense = densify_shapes(repair_shapes(shapes[is_direct]), crs, segment_m)
    projected[is_direct] = _transform_vertices(dense, crs, grid)
    dense = densify_shapes(clipped[~is_direct], lonlat_crs, segment_m)
    projected[~is_direct] = _transform_vertices(dense, lonlat_crs, grid)

    distant = np.flatnonzero((shapely.area(lonlat) > 0) & ~(shapely.area(projected) > 0))
    projected[distant] = shapely.box(distant, OFF_GRID_ROW, distant + 1, OFF_GRID_ROW + 1)
    return projected


def _get_clip_regions(grid: Grid, lonlat_crs: str) -> list[tuple[float, ...]]:
    """Return lon/lat bounds that cover the grid, in each of which its projection is continuous."""
    rows, cols = np.meshgrid(np.linspace(0, grid.height, 129), np.linspace(0, grid.width, 129))
    x, y = grid.get_coordinates(rows.ravel(), cols.ravel())
    if grid.is_geographic:
        west, east = float(x.min()), float(x.max())
        middle = (west + east) / 2
        return [(min(west, middle - 180), -90, max(east, middle + 180), 90)]

    lon, lat = get_transformer(grid.crs, lonlat_crs).transform(x, y)
    is_finite = np.isfinite(lon + lat)
    lon, lat = np.sort(lon[is_finite] % 360), lat[is_finite]
    # The grid spans the complement of the widest gap between its sampled longitudes.
    gaps = np.diff(lon, append=lon[0] + 360)
    west = lon[(gaps.argmax() + 1) % len(lon)]
    span = 360 - gaps.max()
    # The sampling error is largest at the outline of a world map, where longitudes are undefined.
    margin = MARGIN_DEGREES + max(span, np.ptp(lat)) / (32 if is_finite.all() else 8)
    south, north = max(-90, lat.min() - margin), min(90, lat.max() + margin)
    cut = _get_central_meridian(grid.crs) - 180
    west = cut + (west - margin - cut) % 360
    span = span + 2 * margin
    intervals = [(west, min(west + span, cut + 360)), (cut, west + span - 360)]
    if span > 270:
        intervals = [(cut, cut + 360)]
    return [
        (start + CUT_GAP_DEGREES, south, end - CUT_GAP_DEGREES, north)
        for start, end in intervals
        if end > start
    ]


def _get_central_meridian(crs: str) -> float:
    """Return the longitude, in degrees, that is opposite the cut of a projected `crs`."""
    parsed = CRS(crs).to_2d()
    operation = (parsed.source_crs if parsed.is_bound else parsed).coordinate_operation  # type: ignore[union-attr]
    for parameter in operation.params if operation else ():
        if parameter.code in CENTRAL_MERIDIAN_CODES or parameter.name == "lon_0":
            return float(np.degrees(float(parameter.value) * parameter.unit_conversion_factor))
    return 0.0


def _transform_vertices(shapes: Shapes, crs: str, grid: Grid) -> Shapes:
    """Return `shapes` in columns and rows. Longitudes are not wrapped on a lon/lat grid."""
    keeps_longitude = grid.is_geographic and get_lonlat_crs(crs) == crs
    coordinates, shape_indices = shapely.get_coordinates(shapes, return_index=True)
    x, y = coordinates.T
    if keeps_longitude:
        lon, lat = get_transformer(crs, grid.crs).transform(x, y)
        cols, rows = ~grid.affine @ (lon + 360 * np.round((x - lon) / 360), lat)
    else:
        rows, cols = grid.get_positions(x, y, crs)
    # Rounding closes the gap at the cut where the projection is continuous, as around a pole.
    cells = np.round(np.column_stack([cols, rows]), 9 if keeps_longitude else 5)
    is_finite = np.isfinite(cells).all(axis=1)
    for index in np.unique(shape_indices[~is_finite]):
        # A vertex beyond the projection's horizon collapses onto the nearest one within it.
        valid = np.flatnonzero((shape_indices == index) & is_finite)
        invalid = np.flatnonzero((shape_indices == index) & ~is_finite)
        if len(valid):
            tree = shapely.STRtree(shapely.points(coordinates[valid]))
            cells[invalid] = cells[valid[tree.nearest(shapely.points(coordinates[invalid]))]]
        else:
            cells[invalid] = OFF_GRID_ROW
    return repair_shapes(shapely.set_coordinates(shapes.copy(), cells))

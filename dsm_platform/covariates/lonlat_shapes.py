"""Converts polygons to planar longitude and latitude, where they can be clipped and measured.

An edge is a straight line in the CRS of its file, as a GIS draws it (RFC 7946, section 3.1.1).
"""

from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.geodesy import EARTH_RADIUS_M, LONLAT, get_transformer

type Shapes = np.ndarray[Any, Any]

METRES_PER_DEGREE = np.pi * EARTH_RADIUS_M / 180
AREA_SEGMENT_M = 2_000
MAX_CROSSING_DEGREES = 30
EQUAL_AREA_CRS = "+proj=cea +datum=WGS84"


def repair_shapes(shapes: Shapes | list[shapely.Geometry]) -> Shapes:
    """Return valid shapes that keep every lobe of a self-intersecting ring."""
    repaired = np.array(shapes, object)
    is_invalid = ~shapely.is_valid(repaired)
    repaired[is_invalid] = shapely.make_valid(
        repaired[is_invalid], method="structure", keep_collapsed=False
    )
    return repaired


def get_lonlat_crs(crs: str) -> str:
    """Return the CRS of `convert_to_lonlat`'s output: `crs` if it is in degrees, else WGS 84."""
    return crs if np.isclose(get_unit_m(crs), METRES_PER_DEGREE) else LONLAT


def get_unit_m(crs: str) -> float:
    """Return the length of one coordinate unit, at the equator for an angular unit."""
    parsed = CRS.from_user_input(crs)
    factor = parsed.axis_info[0].unit_conversion_factor
    return factor * EARTH_RADIUS_M if parsed.is_geographic else factor


def densify_shapes(shapes: Shapes, crs: str, segment_m: float) -> Shapes:
    """Return `shapes` with no edge longer than `segment_m`. They must be valid."""
    max_length = segment_m / get_unit_m(crs)
    west, south, east, north = shapely.bounds(shapes).T
    is_large = np.hypot(east - west, north - south) > max_length
    dense = shapes.copy()
    dense[is_large] = shapely.segmentize(shapes[is_large], max_length)
    return dense


def convert_to_lonlat(shapes: Shapes, crs: str, segment_m: float) -> Shapes:
    """Return valid shapes in degrees, split where they cross the antimeridian or enclose a pole.

    Projected edges are first divided into segments of `segment_m`.
    """
    is_projected = get_lonlat_crs(crs) != crs
    lonlat = shapes.copy()
    if is_projected:
        shapes = densify_shapes(repair_shapes(shapes), crs, segment_m)
        lonlat = shapely.transform(
            shapes, get_transformer(crs, LONLAT).transform, interleaved=False
        )
    west, _, east, _ = shapely.bounds(lonlat).T
    for index in np.flatnonzero((east > west + 180) | np.isinf(east)):
        polygons = []
        for polygon in shapely.get_parts(shapely.get_parts(shapes[index])):
            rings = [
                _fill_projected_ring(ring, crs) if is_projected else _fill_lonlat_ring(ring)
                for ring in shapely.get_rings(polygon)
            ]
            if rings:
                polygons.append(shapely.difference(rings[0], shapely.union_all(rings[1:])))
        lonlat[index] = shapely.union_all(polygons)
    return repair_shapes(lonlat)


def clip_periodic(shape: shapely.Geometry, bounds: tuple[float, ...]) -> shapely.Geometry:
    """Return the area of `shape`, repeated every 360 degrees, that is within `bounds`."""
    west, south, east, north = shape.bounds
    if shape.is_empty or south > bounds[3] or north < bounds[1]:
        return shapely.Polygon()
    turns = np.arange(np.ceil((bounds[0] - east) / 360), np.floor((bounds[2] - west) / 360) + 1)
    copies = repair_shapes([shapely.affinity.translate(shape, 360 * turn) for turn in turns])
    # A zero buffer drops the lines and points where a copy only touches the bounds.
    return shapely.buffer(shapely.union_all(shapely.intersection(copies, shapely.box(*bounds))), 0)


def measure_areas_m2(shapes: Shapes, crs: str) -> FloatArray:
    """Return each shape's area on the WGS 84 ellipsoid; 0 for a missing shape."""

    def project_equal_area(lon: FloatArray, lat: FloatArray) -> tuple[FloatArray, FloatArray]:
        project = get_transformer(LONLAT, EQUAL_AREA_CRS).transform
        # Longitude is scaled without PROJ, which would wrap it at 180 degrees.
        return lon * project(1, 0)[0], project(np.zeros_like(lon), lat.clip(-90, 90))[1]

    lonlat = convert_to_lonlat(shapes, crs, AREA_SEGMENT_M)
    dense = densify_shapes(lonlat, LONLAT, AREA_SEGMENT_M)
    projected = shapely.transform(dense, project_equal_area, interleaved=False)
    return np.nan_to_num(shapely.area(projected))


def _fill_projected_ring(ring: shapely.LinearRing, crs: str) -> shapely.Geometry:
    """Return the lon/lat area inside a densified ring in the projected `crs`."""
    lon, lat = get_transformer(crs, LONLAT).transform(*shapely.get_coordinates(ring).T)
    finite = np.flatnonzero(np.isfinite(lon + lat))
    if len(finite) < 4:
        return shapely.Polygon()
    closed = np.r_[finite, finite[0]]
    north_pole = get_transformer(LONLAT, crs).transform(0, 90)
    pole_lat = 90 if shapely.intersects_xy(shapely.Polygon(ring), *north_pole) else -90
    return _fill_ring(np.unwrap(lon[closed], period=360), lat[closed], pole_lat)


def _fill_lonlat_ring(ring: shapely.LinearRing) -> shapely.Geometry:
    """Return the area inside a lon/lat ring that may cross the antimeridian without a split.

    A step from 179.9 to -179.9 is a crossing if it is then about as short as the ring's other
    steps. A box has no other steps in longitude, so it keeps its planar meaning. So does a simple
    ring with a single long edge, such as a band around the globe.
    """
    lon, lat = shapely.get_coordinates(ring).T
    unwrapped = np.unwrap(lon, period=360)
    is_jump = np.abs(np.diff(lon)) > 180
    steps = np.abs(np.diff(unwrapped))
    max_crossing = min(MAX_CROSSING_DEGREES, 2 * steps[~is_jump].max(initial=0))
    is_band = is_jump.sum() % 2 and ring.is_simple
    is_crossing = (steps[is_jump] < max_crossing).all() and not is_band
    return _fill_ring(unwrapped if is_crossing else lon, lat, np.copysign(90, lat.mean()))


def _fill_ring(lon: FloatArray, lat: FloatArray, pole_lat: float) -> shapely.Geometry:
    """Return a ring's area within ±180 degrees. One that circles the globe ends at `pole_lat`."""
    if abs(lon[-1] - lon[0]) > 180:
        lon, lat = np.r_[lon, lon[-1], lon[0]], np.r_[lat, pole_lat, pole_lat]
    # Rounding makes the two ends of such a ring meet exactly after a shift of 360 degrees.
    polygon = shapely.Polygon(np.column_stack([np.round(lon * 2**36) / 2**36, lat]))
    return clip_periodic(repair_shapes([polygon])[0], (-180, -90, 180, 90))

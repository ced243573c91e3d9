"""Coordinate transformations and ground distances that are independent of the projection.

ECEF coordinates are Earth-centred, Earth-fixed coordinates in metres. Their Euclidean distance
orders neighbours as ground distance does, including at the poles and across the antimeridian.
"""

from functools import cache

import numpy as np
from pyproj import Transformer

from dsm_platform.arrays import FloatArray

LONLAT = "EPSG:4326"
EARTH_RADIUS_M = 6_371_008.8


@cache
def get_transformer(source_crs: str, target_crs: str) -> Transformer:
    """Return a cached transformer with (x, y) order, regardless of the declared axis order."""
    return Transformer.from_crs(source_crs, target_crs, always_xy=True)


def convert_lonlat_to_ecef(lon: FloatArray, lat: FloatArray) -> FloatArray:
    """Return the (n, 3) ECEF coordinates, in metres, of points on the WGS 84 ellipsoid."""
    return np.column_stack(
        get_transformer(LONLAT, "EPSG:4978").transform(lon, lat, np.zeros_like(lon))
    )


def convert_chord_to_arc(chord_m: FloatArray) -> FloatArray:
    """Return the great-circle distance, in metres, for a straight-line distance `chord_m`."""
    return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(chord_m / (2 * EARTH_RADIUS_M), 1))


def compute_lonlat_centroid(lon: FloatArray, lat: FloatArray) -> tuple[float, float]:
    """Return the longitude and latitude of the mean of the points' ECEF coordinates."""
    x, y, z = convert_lonlat_to_ecef(lon, lat).mean(axis=0)
    return float(np.degrees(np.arctan2(y, x))), float(np.degrees(np.arctan2(z, np.hypot(x, y))))

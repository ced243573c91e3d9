"""Interprets the CF attributes that neither GDAL nor xarray applies in full."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyproj import CRS

KILOMETRE_UNITS = ("km", "kilometer", "kilometers", "kilometre", "kilometres")
EQUATOR_KM = 40_075


def is_kilometres(units: object) -> bool:
    """Return whether a `units` attribute means kilometres."""
    return str(units).strip().lower() in KILOMETRE_UNITS


def get_axis_factor(units: object, crs: CRS) -> float:
    """Return the factor that converts an axis in `units` to the unit of `crs`."""
    if crs.is_projected and is_kilometres(units):
        return 1000 / crs.axis_info[0].unit_conversion_factor
    return 1.0


def may_have_false_origin_in_km(mapping: Mapping[str, Any]) -> bool:
    """Return whether a grid mapping's false origin is in kilometres, provided its axes are.

    CF gives `false_easting` and `false_northing` in the axes' unit. WKT states its unit, and
    a value above `EQUATOR_KM` can only be in metres.
    """
    if "crs_wkt" in mapping or "spatial_ref" in mapping:
        return False
    largest = max(abs(float(mapping.get(key, 0))) for key in ("false_easting", "false_northing"))
    return 0 < largest < EQUATOR_KM


def find_out_of_range(
    values: np.ndarray[Any, Any], attributes: Mapping[str, Any], scale: float, offset: float
) -> Any:
    """Return the mask of stored `values` outside `valid_range`, `valid_min` and `valid_max`.

    CF gives the limits as stored values. Floating-point limits on packed integers, as in the NCEP
    reanalyses, apply after `scale` and `offset`. Without limits the result is a scalar False.
    """
    limits: list[Any] = [attributes.get("valid_min"), attributes.get("valid_max")]
    if np.size(attributes.get("valid_range", ())) == 2:
        limits = list(attributes["valid_range"])
    out_of_range = np.False_
    for limit, compare, direction in zip(limits, (np.less, np.greater), (-1, 1), strict=True):
        limit = np.squeeze(limit)
        if limit.ndim or limit.dtype.kind not in "iuf":
            continue
        if limit.dtype.kind == "f" and values.dtype.kind in "iu" and (scale, offset) != (1, 0):
            # Packing rounds a value at the limit by up to half of `scale`.
            exceeds_limit = compare(values * scale + offset, limit + direction * abs(scale) / 2)
        elif limit.dtype.kind == "i" and values.dtype.kind == "u" and "_Unsigned" in attributes:
            exceeds_limit = compare(values, limit.astype(values.dtype))
        else:
            exceeds_limit = compare(values, limit.item())
        out_of_range = out_of_range | exceeds_limit
    return out_of_range

"""Estimate a polygon's mean and total from its sums, at one depth or over several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from dsm_platform.analysis.area_sums import AreaSums
from dsm_platform.analysis.error_field import compute_depth_correlations
from dsm_platform.analysis.units import parse_per_area_unit
from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.grid import Grid
from dsm_platform.stages.summary.quantities import Z90, Quantity
from dsm_platform.tuning.transforms import Bounds, clip_to_bounds

M2_PER_HA = 1e4
ESTIMATE_COLUMNS = (
    "hectares",
    "share_unmapped",
    "share_outside_aoa",
    "mean",
    "mean_lower90",
    "mean_upper90",
    "total",
    "total_lower90",
    "total_upper90",
)


def correlate_depths(quantities: Sequence[Quantity]) -> FloatArray:
    """Return the (depths, depths) correlations of standardised residuals within profiles."""
    tables = [
        quantity.residuals.rename({"residual": str(index)})
        for index, quantity in enumerate(quantities)
    ]
    joined = pl.concat(tables, how="align_full").drop("survey", "row")
    return compute_depth_correlations(joined.to_numpy().T)


def get_sum_bounds(quantities: Sequence[Quantity]) -> Bounds:
    """Return the range of a sum of amounts per area: non-negative if every term is.

    A positive floor does not carry over, since bedrock scales an amount towards 0.
    """
    floors = [quantity.bounds[0] for quantity in quantities]
    return 0.0 if all(floor is not None and floor >= 0 for floor in floors) else None, None


def estimate_area(
    quantities: Sequence[Quantity],
    sums: Sequence[AreaSums],
    correlation: FloatArray,
    area_m2: float | None,
    grid: Grid,
) -> dict[str, Any]:
    """Return the `ESTIMATE_COLUMNS` of the sum of `quantities` over an area's mapped part.

    `sums` has one entry for each quantity, and `correlation` is that of their errors. If
    `area_m2` is None, the area is the mapped part.
    """
    totals = np.array([quantity_sums.totals for quantity_sums in sums]).T
    known_m2, soil_m2, outside_m2, amounts, sd_sums, square_sums = totals
    mapped_m2 = known_m2.min()
    unit = parse_per_area_unit(quantities[0].bands.unit)
    area_m2 = mapped_m2 if area_m2 is None else area_m2
    row: dict[str, Any] = dict.fromkeys(ESTIMATE_COLUMNS) | {"hectares": area_m2 / M2_PER_HA}
    if area_m2:
        row["share_unmapped"] = round(max(0.0, 1 - mapped_m2 / area_m2), 4)
        row["share_outside_aoa"] = round(min(1.0, outside_m2.max() / area_m2), 4)
    support_m2 = mapped_m2 if unit else soil_m2[0]
    if not support_m2:
        return row

    variances = []
    for index, quantity in enumerate(quantities):
        coordinates = grid.get_ecef_coordinates(*sums[index].sampled_cells[:, 1:].T)
        variances.append(
            quantity.field.compute_sum_variance(sd_sums[index], square_sums[index], coordinates)
        )
    errors = np.sqrt(variances)
    mean = amounts.sum() / support_m2
    margin = Z90 * np.sqrt(errors @ correlation @ errors) / support_m2
    bounds = get_sum_bounds(quantities) if unit else quantities[0].bounds
    # An unclipped map from an earlier release can have a mean below the floor.
    if bounds[0] is not None:
        bounds = min(bounds[0], mean), bounds[1]
    lower, upper = clip_to_bounds(mean + np.array([-margin, margin]), bounds)
    for suffix, value in (("", mean), ("_lower90", lower), ("_upper90", upper)):
        row[f"mean{suffix}"] = float(value)
        row[f"total{suffix}"] = float(value * mapped_m2 / unit.area_m2) if unit else None
    return row

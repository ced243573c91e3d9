"""Aggregates each profile's horizons to one value: the mean over a depth interval, or a class."""

from itertools import pairwise

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray
from dsm_platform.points.classes import factorize_labels
from dsm_platform.points.depth_functions import DepthFunction, resolve_overlaps
from dsm_platform.points.locations import IS_KEPT
from dsm_platform.points.measurements import select_first_reason
from dsm_platform.region.schema import Depth, Target, get_default_bounds

MIN_COVERED_FRACTION = 0.9
# The temporal transformer paper extends a 15 cm core to 20 cm, with 15% less carbon in the rest.
MIN_EXTENDABLE_FRACTION = 0.75
EXTENSION_RATIO = 0.85
DEPTH_NOT_COVERED = "depth_not_covered"

INVALID_DEPTH_REASON = select_first_reason(
    [
        (pl.col("top").is_null() | pl.col("bottom").is_null(), "missing_depth"),
        (pl.col("bottom") < pl.col("top"), "inverted_horizon"),
        (pl.col("bottom") == pl.col("top"), "empty_horizon"),
    ]
)


def aggregate_horizons(horizons: pl.DataFrame, target: Target, depth: Depth | None) -> pl.DataFrame:
    """Return each profile's first row, with the value over `depth` or a rejection reason.

    `depth` may be None only for classes. The class then applies to the entire profile.
    """
    usable = horizons.filter(IS_KEPT).sort("profile", "top", "bottom", "value")
    if target.kind == "classes":
        values = _find_dominant_classes(usable, depth)
    else:
        assert depth
        values = _compute_profile_means(usable, target, depth)
    # With this minimum, horizons outside the interval count only if none is inside it.
    thickness = _compute_thickness(depth).clip(1e-9)
    profiles = usable.group_by("profile", maintain_order=True).agg(
        (pl.col("weight", "error_sd") * thickness).sum() / thickness.sum(),
        (pl.col("censored") & (thickness > 1e-9)).any(),
    )
    profiles = profiles.with_columns(value=values, measured=True)
    return (
        horizons.drop("value", "weight", "error_sd", "censored", "top", "bottom")
        .unique("profile", keep="first", maintain_order=True)
        .join(profiles, on="profile", how="left", maintain_order="left")
        .with_columns(
            reason=pl.when(pl.col("measured").is_null())
            .then("reason")
            .when(pl.col("value").is_null())
            .then(pl.lit(DEPTH_NOT_COVERED if depth else "conflicting_classes")),
            detail=pl.when(pl.col("measured").is_null()).then("detail"),
        )
        .drop("measured")
    )


def _compute_profile_means(usable: pl.DataFrame, target: Target, depth: Depth) -> pl.Series:
    """Return each profile's mean over `depth`, or null if the interval is not covered.

    A composition's parts are harmonised separately, then closed to 100 again.
    """
    profile_ids, tops, bottoms = usable.select("profile", "top", "bottom").to_numpy().T
    parts = usable["value"].to_numpy().reshape(len(usable), len(target.value_columns)).T
    starts = np.flatnonzero(np.diff(profile_ids, prepend=-1))
    profile_slices = [slice(*bounds) for bounds in pairwise([*starts, len(profile_ids)])]
    means = np.array(
        [
            [
                compute_interval_mean(tops[rows], bottoms[rows], values[rows], target, depth)
                for rows in profile_slices
            ]
            for values in parts
        ]
    )
    if not target.columns:
        return pl.Series(means[0], nan_to_null=True)
    closed = pl.Series(np.ascontiguousarray(100 * (means / means.sum(axis=0)).T))
    return pl.select(pl.when(pl.Series(np.isfinite(means[0]))).then(closed)).to_series()


def _compute_thickness(depth: Depth | None) -> pl.Expr:
    """Return each horizon's thickness inside `depth` in cm, or 1 if `depth` is None."""
    if not depth:
        return pl.ones(pl.len())
    return pl.col("bottom").clip(*depth) - pl.col("top").clip(*depth)


def _find_dominant_classes(usable: pl.DataFrame, depth: Depth | None) -> pl.Series:
    """Return each profile's thickest class inside `depth`, the uppermost on a tie.

    The class is null if the interval is not covered or, without `depth`, if the horizons disagree.
    """
    if depth:
        # Where horizons overlap, the upper one takes precedence.
        previous_bottom = pl.col("bottom").cum_max().shift().over("profile").clip(*depth)
        start = pl.max_horizontal(pl.col("top").clip(*depth), previous_bottom)
        thickness = (pl.col("bottom").clip(*depth) - start).clip(0)
        is_determined = pl.sum("thickness") >= MIN_COVERED_FRACTION * (depth[1] - depth[0]) - 1e-9
    else:
        thickness = _compute_thickness(depth)
        is_determined = pl.n_unique("label") == 1
    rows = usable.with_columns(
        thickness=thickness, label=pl.Series(factorize_labels(usable["value"]))
    )
    rows = rows.with_columns(total=pl.sum("thickness").over("profile", "label"))
    thickest = pl.col("value").filter(pl.col("total") == pl.max("total")).first()
    classes = rows.group_by("profile", maintain_order=True).agg(
        pl.when(is_determined).then(thickest)
    )
    return classes["value"]


def compute_interval_mean(
    tops: FloatArray, bottoms: FloatArray, values: FloatArray, target: Target, depth: Depth
) -> float:
    """Return one profile's mean over `depth`, or NaN if its horizons do not cover the interval."""
    top, bottom = depth
    slices = resolve_overlaps(tops, bottoms, values)
    core_bottom = float(bottoms.max())
    is_short = MIN_EXTENDABLE_FRACTION <= (core_bottom - top) / (bottom - top) < 1
    end = core_bottom if is_short and target.extend_short_cores else bottom
    mean, covered_fraction = DepthFunction.from_steps(*slices).compute_mean(top, end)
    if covered_fraction < MIN_COVERED_FRACTION - 1e-9:
        return np.nan
    if target.harmonise == "spline":
        spline_mean, _ = DepthFunction.fit_spline(*slices, target.smoothing).compute_mean(top, end)
        # The spline overshoots near a sharp boundary, and can leave the target's valid range.
        low, high = (None, None) if target.stock else target.bounds
        _, default_high = get_default_bounds(target)
        if default_high is not None and values.max() <= default_high:
            high = default_high
        is_too_low = spline_mean <= 0 <= values.min() or (low is not None and spline_mean < low)
        is_too_high = high is not None and spline_mean > high
        if not (is_too_low or is_too_high):
            mean = spline_mean
    return mean * (end - top + EXTENSION_RATIO * (bottom - end)) / (bottom - top)


def count_irregular_horizons(horizons: pl.DataFrame) -> dict[str, int]:
    """Count the usable horizons that are duplicates, overlap those above, or lie below a gap."""
    top = pl.col("top")
    previous_bottom = pl.col("bottom").cum_max().shift().over("profile")
    is_duplicate = ~pl.struct("profile", "top", "bottom").is_first_distinct()
    usable = horizons.filter(IS_KEPT).sort("profile", "top", "bottom")
    counts = usable.select(
        repeated=is_duplicate.sum(),
        overlapping=((top < previous_bottom) & ~is_duplicate).sum(),
        below_a_gap=(top > previous_bottom).sum(),
    )
    return counts.row(0, named=True)

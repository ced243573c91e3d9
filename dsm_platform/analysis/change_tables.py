"""The tables of change: by land-use transition, within climate regimes, and within transitions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dsm_platform.analysis.statistics import compare_groups, run_paired_test
from dsm_platform.analysis.trajectories import CHANGE_COLUMN, Changes
from dsm_platform.arrays import BoolArray, FloatArray, StringArray

Rows = list[dict[str, Any]]
MIN_POLYGONS = 2


def assign_bins(
    values: Mapping[str, FloatArray], cuts: Mapping[str, Sequence[float]]
) -> StringArray:
    """Return each polygon's bin, such as 'rain < 80, heat ≥ 25'; empty if a value is missing.

    A variable with no edges in `cuts` is split at its median.
    """
    is_complete = np.all([np.isfinite(values[name]) for name in cuts], axis=0)
    label_columns = []
    for name, configured_edges in cuts.items():
        edges = list(configured_edges) or [float(f"{np.nanmedian(values[name]):.3g}")]
        interior = [f"{name} {low:g} to {high:g}" for low, high in pairwise(edges)]
        labels = np.array([f"{name} < {edges[0]:g}", *interior, f"{name} ≥ {edges[-1]:g}"])
        label_columns.append(labels[np.digitize(values[name], edges)])
    return np.where(is_complete, [", ".join(row) for row in zip(*label_columns, strict=True)], "")


def summarize_by_group(changes: Changes, name: str, groups: StringArray) -> Rows:
    """Return a row for each group, largest loss first (temporal transformer paper, Table 2).

    `groups` has a label for each polygon, and `name` is the column for those labels.
    """
    rows = []
    for group, mask in _build_group_masks(groups).items():
        if mask.sum() >= MIN_POLYGONS or len(mask) == 1:
            change = changes.change[mask]
            row = {name: group} | _describe_group(changes, mask)
            row["increasing"] = int((change > 0).sum())
            row["decreasing"] = int((change < 0).sum())
            for year, means in zip(
                changes.compared_years, changes.compared_means[:, mask], strict=True
            ):
                row[f"mean_{year}"] = float(means.mean())
                row[f"sd_{year}"] = _compute_sd(means)
            rows.append(row | run_paired_test(change))
    return sorted(rows, key=lambda row: row[CHANGE_COLUMN])


def compare_within_groups(
    changes: Changes, outer: tuple[str, StringArray], inner: tuple[str, StringArray]
) -> Rows:
    """Compare the `inner` groups within each `outer` group, with rank tests.

    Each grouping is a column name and a label for each polygon. The rows follow Tables 3 and 4 of
    the temporal transformer paper.
    """
    outer_column, outer_labels = outer
    inner_column, inner_labels = inner
    rows = []
    for outer_group, outer_mask in _build_group_masks(outer_labels).items():
        masks = _build_group_masks(np.where(outer_mask, inner_labels, ""))
        results = compare_groups({group: changes.change[mask] for group, mask in masks.items()})
        for group, tests in results.items():
            labels = {outer_column: outer_group, inner_column: group}
            rows.append(labels | _describe_group(changes, masks[group]) | tests)
    return rows


def _build_group_masks(groups: StringArray) -> dict[str, BoolArray]:
    return {name: groups == name for name in np.unique(groups).tolist() if name}


def _describe_group(changes: Changes, mask: BoolArray) -> dict[str, Any]:
    sd = _compute_sd(changes.change[mask])
    return changes.estimate_mean_change(mask) | {"polygons": int(mask.sum()), "sd": sd}


def _compute_sd(values: FloatArray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None

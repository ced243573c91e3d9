"""Filters on the virtual samples that a fit may train on. Neither reads a held-out label."""

import numpy as np
from scipy.spatial import KDTree

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.validation.buffer import Buffer


def find_cells_near_held_out(
    rows: IntArray,
    cols: IntArray,
    held_out_rows: IntArray,
    held_out_cols: IntArray,
    buffer: Buffer | None,
) -> BoolArray:
    """Return a mask of the cells that contain a held-out sample or lie within its buffer."""
    all_rows = np.r_[rows, held_out_rows]
    all_cols = np.r_[cols, held_out_cols]
    width = int(all_cols.max(initial=0)) + 1
    is_same_cell = np.isin(rows * width + cols, held_out_rows * width + held_out_cols)
    if buffer is None:
        return is_same_cell
    is_held_out = np.arange(len(all_rows)) >= len(rows)
    is_buffered = buffer.find_buffered_samples(all_rows, all_cols, is_held_out)
    return is_same_cell | is_buffered[~is_held_out]


def find_class_consistent_samples(
    virtual_features: FloatArray,
    virtual_labels: FloatArray,
    field_features: FloatArray,
    field_labels: FloatArray,
    field_sites: IntArray,
    quantile: float,
) -> BoolArray:
    """Return a mask of the virtual samples that are near a field sample of the same class.

    The features are (n, channels), standardised. The distance limit is the `quantile` of the
    distances from each field site to the nearest other site of its class.
    """
    distances = np.full(len(virtual_features), np.inf)
    field_distances: list[float] = []
    for label in np.unique(field_labels):
        in_class = field_labels == label
        first_rows = np.unique(field_sites[in_class], return_index=True)[1]
        site_features = field_features[in_class][first_rows]
        tree = KDTree(site_features)
        has_label = virtual_labels == label
        distances[has_label] = tree.query(virtual_features[has_label])[0]
        if len(site_features) > 1:
            field_distances += tree.query(site_features, k=2)[0][:, 1].tolist()
    max_distance = np.quantile(field_distances, quantile) if field_distances else 0
    return distances <= max_distance

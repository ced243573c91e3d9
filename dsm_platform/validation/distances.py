"""Ground distances to the nearest training sample. Coordinates are (n, 3), Earth-centred."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.covariates.geodesy import convert_chord_to_arc


def compute_nearest_distances(
    query_coordinates: FloatArray, sample_coordinates: FloatArray
) -> FloatArray:
    """Return the distance in metres from each query location to the nearest sample."""
    tree = KDTree(sample_coordinates, balanced_tree=False, compact_nodes=False)
    return convert_chord_to_arc(tree.query(query_coordinates)[0])


def compute_neighbour_distances(ecef_coordinates: FloatArray) -> FloatArray:
    """Return the distance in metres from each distinct location to the nearest other one."""
    locations = np.unique(ecef_coordinates, axis=0)
    return convert_chord_to_arc(KDTree(locations).query(locations, k=2)[0][:, 1])


def compute_validation_distances(
    ecef_coordinates: FloatArray, splits: Iterable[tuple[BoolArray, BoolArray]]
) -> FloatArray:
    """Return the distance in metres from each split's held-out rows to its training rows."""
    return np.concatenate(
        [
            compute_nearest_distances(ecef_coordinates[held_out], ecef_coordinates[training])
            for held_out, training in splits
        ]
    )

"""k-fold nearest neighbour distance matching (Linnenbrink et al. 2024).

Among many clusterings of the samples into folds, it selects the one whose distribution of
validation distances is closest to that of the distances from the map's cells to the samples.
"""

from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, wasserstein_distance

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.validation.distances import (
    compute_nearest_distances,
    compute_neighbour_distances,
    compute_validation_distances,
)

CANDIDATE_COUNT = 100
# Ward's clustering is quadratic. Any further sample joins the cluster of its nearest neighbour.
MAX_CLUSTERED_SAMPLES = 4000
MAX_MEASURED_SAMPLES = 10_000
SIGNIFICANCE_LEVEL = 0.05
MAX_MISMATCH_RATIO = 1.1


def assign_matched_folds(
    ecef_coordinates: FloatArray,
    domain: FloatArray,
    fold_count: int,
    seed: int,
    max_fold_fraction: float | None = None,
    compute_cost: Callable[[IntArray], int] = lambda _: 0,
) -> IntArray | None:
    """Return the fold of each location, or None if random folds match the map at least as well.

    `ecef_coordinates` holds the (n, 3) distinct sample locations, and `domain` (m, 3) map cells.
    Among the candidates within `MAX_MISMATCH_RATIO` of the best match, the one that minimizes
    `compute_cost` is selected.
    """
    map_distances_m = compute_nearest_distances(domain, ecef_coordinates)
    clustering_test = ks_2samp(
        compute_neighbour_distances(ecef_coordinates),
        map_distances_m,
        alternative="greater",
        method="asymp",
    )
    if clustering_test.pvalue >= SIGNIFICANCE_LEVEL:
        return None
    max_fold_size = (max_fold_fraction or max(0.5, 1.2 / fold_count)) * len(ecef_coordinates)
    rng = np.random.default_rng(seed)
    is_measured = rng.permutation(len(ecef_coordinates)) < MAX_MEASURED_SAMPLES

    def compute_mismatch(fold: IntArray) -> float:
        splits = [(is_measured & (fold == index), fold != index) for index in range(fold_count)]
        return wasserstein_distance(
            compute_validation_distances(ecef_coordinates, splits), map_distances_m
        )

    projections = _project_on_principal_axis(ecef_coordinates)
    candidates = []
    for clusters in _generate_clusterings(ecef_coordinates, fold_count, rng):
        fold = _merge_clusters(clusters, projections, fold_count)
        sizes = np.bincount(fold, minlength=fold_count)
        if sizes.min() > 0 and sizes.max() <= max_fold_size:
            candidates.append((compute_mismatch(fold), fold.astype(np.int8)))
    if not candidates:
        return None
    candidates.sort(key=itemgetter(0))
    max_mismatch = MAX_MISMATCH_RATIO * candidates[0][0]
    shortlist = (fold.astype(np.int64) for mismatch, fold in candidates if mismatch <= max_mismatch)
    return min(shortlist, key=compute_cost, default=None)


def _project_on_principal_axis(ecef_coordinates: FloatArray) -> FloatArray:
    centred = ecef_coordinates - ecef_coordinates.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return centred @ (axis * np.sign(axis[np.abs(axis).argmax()]))


def _generate_clusterings(
    ecef_coordinates: FloatArray, fold_count: int, rng: np.random.Generator
) -> Iterator[IntArray]:
    """Yield cluster labels, for cluster counts from `fold_count` to nearly the sample count."""
    order = rng.permutation(len(ecef_coordinates))
    subsample = ecef_coordinates[np.sort(order[:MAX_CLUSTERED_SAMPLES])]
    dendrogram = linkage(subsample, "ward")
    nearest_in_subsample = KDTree(subsample).query(ecef_coordinates)[1]
    max_count = max(fold_count, len(ecef_coordinates) - 2)
    counts = np.geomspace(fold_count, max_count, CANDIDATE_COUNT).round().astype(int)
    for count in np.unique(counts):
        if count <= len(subsample):
            yield fcluster(dendrogram, count, "maxclust")[nearest_in_subsample]
        else:
            yield KDTree(ecef_coordinates[order[:count]]).query(ecef_coordinates)[1]


def _merge_clusters(clusters: IntArray, projections: FloatArray, fold_count: int) -> IntArray:
    """Return the fold of each sample.

    A cluster of at least the mean fold size becomes a fold. The others are assigned round-robin
    along the principal axis, so that adjacent clusters are in different folds.
    """
    _, cluster_index, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    order = np.argsort(np.bincount(cluster_index, projections) / sizes, kind="stable")
    is_large = sizes[order] >= len(clusters) / fold_count
    large, small = order[is_large], order[~is_large]
    cluster_folds = np.empty(len(sizes), np.int64)
    cluster_folds[large] = np.arange(len(large))
    cluster_folds[small] = len(large) + np.arange(len(small)) % max(1, fold_count - len(large))
    return cluster_folds[cluster_index]

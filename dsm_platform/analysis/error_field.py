"""The map's error as a random field, and the error of a sum over it (Wadoux and Heuvelink 2023).

A cell's error is its standard deviation times a standardised field: an overall bias, a nugget, and
exponential correlation. A survey seldom identifies the range, on which an area's variance depends,
so the variogram is the likelihood-weighted mean of many candidates.

Only residuals of the same fold are compared. Two neighbours in different folds are each in the
other's training set, so their residuals are far less correlated than errors within one map.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from scipy.stats import pearsonr

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.models.kriging import pool_duplicates
from dsm_platform.validation.distances import compute_neighbour_distances

RANGE_COUNT = 12
MAX_GROUP_LOCATIONS = 600
MAX_LOCATIONS = 5000
MIN_PAIRED_PROFILES = 10
NUGGET_FRACTIONS = (np.arange(25) + 0.5) / 25


@dataclass(frozen=True)
class ErrorField:
    """The bias and the variogram of the standardised error."""

    ranges_m: FloatArray
    sills: FloatArray
    """The partial sill of each range."""
    nugget: float
    bias: float
    """The mean standardised residual."""
    bias_error: float
    """The standard error of `bias`."""

    @classmethod
    def fit(
        cls, ecef_coordinates: FloatArray, residuals: FloatArray, folds: IntArray, cell_m: float
    ) -> Self:
        """Fit the field to out-of-fold `residuals` that are divided by their predicted SDs.

        `ecef_coordinates` is (n, 3), in metres.
        """
        variance = float(residuals.var())
        keys = np.column_stack([ecef_coordinates, folds.astype(float)])
        keys, pooled_values, _ = pool_duplicates(keys, residuals[:, None], np.ones(len(keys)))
        locations = keys[:, :3]
        location_folds = keys[:, 3].astype(int)
        values = pooled_values[:, 0]
        extent_m = float(np.linalg.norm(np.ptp(locations, axis=0)))
        # A range below the sample spacing is indistinguishable from the nugget, and duplicates it.
        spacing_m = float(np.median(compute_neighbour_distances(locations))) if extent_m else 0
        min_range_m = max(cell_m, spacing_m)
        ranges_m = np.geomspace(min_range_m, max(extent_m / 4, 2 * min_range_m), RANGE_COUNT)
        groups: list[IntArray] = []
        for fold in np.unique(location_folds):
            groups.extend(_split_into_groups(locations, np.flatnonzero(location_folds == fold)))
        groups = groups[:: (len(values) - 1) // MAX_LOCATIONS + 1]
        centred = values - values.mean()
        log_likelihoods = [
            _compute_log_likelihoods(locations, centred, groups, range_m) for range_m in ranges_m
        ]
        weights = softmax(np.array(log_likelihoods))
        sills = variance * weights @ (1 - NUGGET_FRACTIONS)
        nugget = variance * (weights @ NUGGET_FRACTIONS).sum()
        bias_error = (variance / len(values)) ** 0.5
        return cls(ranges_m, sills, float(nugget), float(values.mean()), bias_error)

    def compute_covariance(self, distances_m: FloatArray) -> FloatArray:
        """Return the covariance between distinct cells at `distances_m`, excluding the bias."""
        nodes_m = np.r_[0, np.geomspace(self.ranges_m[0] / 4, 12 * self.ranges_m[-1], 200)]
        covariances = np.exp(-nodes_m[:, None] / self.ranges_m) @ self.sills
        return np.interp(distances_m, nodes_m, covariances)

    def compute_sum_variance(
        self, total_sd: float, total_variance: float, sample_ecef: FloatArray
    ) -> float:
        """Return the error variance of a sum over cells.

        `total_sd` and `total_variance` are the sums of the cells' SDs and of their squares.
        `sample_ecef` has the (k, 3) coordinates of cells sampled in proportion to their SDs.
        """
        between = self.compute_covariance(pdist(sample_ecef)).mean() if len(sample_ecef) > 1 else 0
        within = self.nugget + self.sills.sum()
        shared = self.bias**2 + self.bias_error**2
        return float(
            total_variance * within
            + (total_sd**2 - total_variance) * between
            + total_sd**2 * shared
        )


def _split_into_groups(locations: FloatArray, rows: IntArray) -> Iterator[IntArray]:
    """Yield spatially compact groups of `rows`, whose likelihoods are treated as independent."""
    if len(rows) <= MAX_GROUP_LOCATIONS:
        yield rows
        return
    longest_axis = np.ptp(locations[rows], axis=0).argmax()
    for half in np.array_split(rows[np.argsort(locations[rows, longest_axis])], 2):
        yield from _split_into_groups(locations, half)


def _compute_log_likelihoods(
    locations: FloatArray, values: FloatArray, groups: list[IntArray], range_m: float
) -> FloatArray:
    """Return the log-likelihood of each nugget fraction, with the variance profiled out.

    All fractions share one eigendecomposition for each group.
    """
    eigenvalues, rotated_values = [], []
    for rows in groups:
        correlation = np.exp(cdist(locations[rows], locations[rows]) / -range_m)
        group_eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        eigenvalues.append(group_eigenvalues)
        rotated_values.append(values[rows] @ eigenvectors)
    variances = NUGGET_FRACTIONS[:, None] + np.outer(
        1 - NUGGET_FRACTIONS, np.concatenate(eigenvalues)
    )
    scale = (np.concatenate(rotated_values) ** 2 / variances).mean(axis=1)
    return -(variances.shape[1] * np.log(scale + 1e-300) + np.log(variances).sum(axis=1)) / 2


def compute_depth_correlations(residuals: FloatArray) -> FloatArray:
    """Return the (depths, depths) correlation matrix of (depths, profiles) `residuals`.

    NaN marks a missing depth. A correlation is 1 if fewer than `MIN_PAIRED_PROFILES` have both
    depths, and is never below 0. Both rules widen the intervals.
    """
    correlations = np.ones((len(residuals), len(residuals)))
    for first, second in zip(*np.triu_indices_from(correlations, 1), strict=True):
        paired = residuals[[first, second]]
        paired = paired[:, np.isfinite(paired).all(axis=0)]
        if paired.shape[1] >= MIN_PAIRED_PROFILES and paired.std(axis=1).all():
            correlation = max(pearsonr(*paired).statistic, 0)
            correlations[first, second] = correlations[second, first] = correlation
    return correlations

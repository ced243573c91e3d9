"""Ordinary kriging, with an exponential variogram and a nugget.

It is computed as simple kriging about the generalised least-squares mean, which is equivalent.
Rows at one location are pooled, so repeated coordinates cannot make the system singular. The
variogram is fitted by Vecchia's approximate likelihood, whose cost is linear in the rows.

Coordinates are (rows, 3) Earth-centred (ECEF) metres, and values are (rows, outputs). The outputs
share one variogram, so the kriged indicators of classes sum to one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

from dsm_platform.arrays import FloatArray, IntArray

MAX_GLOBAL_LOCATIONS = 3000
LOCAL_NEIGHBOUR_COUNT = 32
VECCHIA_NEIGHBOUR_COUNT = 12
MAX_LIKELIHOOD_TERMS = 1500
MIN_NUGGET = 1e-3
PREDICTIONS_PER_BATCH = 1 << 15


@dataclass(frozen=True)
class Variogram:
    """An exponential variogram with a unit sill, and the mean of the field."""

    mean: FloatArray
    """(outputs,)"""
    range_m: float
    """The distance over which the correlation falls by a factor of e."""
    nugget: float
    """The nugget as a fraction of the sill."""

    @classmethod
    def fit(cls, coordinates: FloatArray, values: FloatArray, weights: FloatArray) -> Self:
        """Return the variogram that maximises the approximate likelihood of `values`."""
        coordinates, values, weights = pool_duplicates(coordinates, values, weights)
        extent_m = float(np.linalg.norm(np.ptp(coordinates, axis=0)))
        if len(coordinates) < 3 or not np.ptp(values, axis=0).any():
            return cls(values.mean(axis=0), extent_m or 1.0, 1.0)
        rng = np.random.default_rng(0)
        order = rng.permutation(len(coordinates))
        coordinates, values, weights = coordinates[order], values[order], weights[order]
        rows = np.sort(rng.permutation(len(coordinates))[:MAX_LIKELIHOOD_TERMS])
        neighbours = _find_preceding_neighbours(coordinates, rows)
        neighbour_values = values[neighbours]

        def evaluate_likelihood(parameters: FloatArray) -> tuple[float, Self]:
            """Return the profile deviance and variogram for a log range and a logit nugget."""
            range_m = extent_m * float(np.exp(parameters[0]))
            nugget = max(float(expit(parameters[1])), MIN_NUGGET)
            noise = nugget / weights
            kriging_weights, explained_variance = _solve_local_systems(
                coordinates[rows], neighbours, coordinates, noise, range_m, 1 - nugget
            )
            variance = 1 - nugget + noise[rows] - explained_variance
            residuals = values[rows] - _apply_weights(kriging_weights, neighbour_values)
            mean_weights = 1 - kriging_weights.sum(1)
            mean = (mean_weights / variance) @ residuals / np.sum(mean_weights**2 / variance)
            sill = np.mean((residuals - np.outer(mean_weights, mean)) ** 2 / variance[:, None])
            return float(np.log(sill) + np.log(variance).mean()), cls(mean, range_m, nugget)

        optimum = minimize(
            lambda parameters: evaluate_likelihood(parameters)[0],
            [-2.5, -0.5],
            method="L-BFGS-B",
            bounds=[(-9, 0.5), (-7, 7)],
            tol=1e-6,
        )
        return evaluate_likelihood(optimum.x)[1]


@dataclass(frozen=True)
class Kriging:
    """A kriging predictor, with one row of data for each distinct location."""

    variogram: Variogram
    coordinates: FloatArray
    values: FloatArray
    weights: FloatArray

    @classmethod
    def from_samples(
        cls, variogram: Variogram, coordinates: FloatArray, values: FloatArray, weights: FloatArray
    ) -> Self:
        """Build a predictor from samples whose `coordinates` may repeat."""
        return cls(variogram, *pool_duplicates(coordinates, values, weights))

    def predict(self, coordinates: FloatArray) -> FloatArray:
        """Return (n, outputs) predictions, which are global up to MAX_GLOBAL_LOCATIONS."""
        if len(self.coordinates) > MAX_GLOBAL_LOCATIONS:
            return self.predict_locally(coordinates)
        origin = self.coordinates[0]
        scale = 1 / self.variogram.range_m
        samples = np.ascontiguousarray((self.coordinates - origin).T * scale, np.float32)
        queries = ((coordinates - origin) * scale).astype(np.float32)
        deviations = _sum_weighted_correlations(queries, samples, self._dual_weights)
        return self.variogram.mean + deviations

    def predict_locally(self, coordinates: FloatArray) -> FloatArray:
        """Return (n, outputs) predictions from only the nearest samples of each location."""
        variogram = self.variogram
        noise = variogram.nugget / self.weights
        neighbour_ranks = np.arange(min(LOCAL_NEIGHBOUR_COUNT, len(self.coordinates))) + 1
        batch_count = len(coordinates) * len(variogram.mean) // PREDICTIONS_PER_BATCH + 1
        predictions = []
        for batch in np.array_split(coordinates, batch_count):
            _, neighbours = self._kd_tree.query(batch, neighbour_ranks)
            kriging_weights, _ = _solve_local_systems(
                batch, neighbours, self.coordinates, noise, variogram.range_m, 1 - variogram.nugget
            )
            deviations = (self.values - variogram.mean)[neighbours]
            predictions.append(variogram.mean + _apply_weights(kriging_weights, deviations))
        return np.concatenate(predictions)

    @cached_property
    def _kd_tree(self) -> KDTree:
        return KDTree(self.coordinates)

    @cached_property
    def _dual_weights(self) -> FloatArray:
        """The (outputs, locations) weights of the correlations in dual kriging."""
        variogram = self.variogram
        partial_sill = 1 - variogram.nugget
        covariance = partial_sill * np.exp(
            cdist(self.coordinates, self.coordinates) / -variogram.range_m
        )
        covariance[np.diag_indices_from(covariance)] += variogram.nugget / self.weights
        factor = cho_factor(covariance.T, overwrite_a=True, check_finite=False)
        solution = cho_solve(factor, self.values - variogram.mean)
        return np.ascontiguousarray(partial_sill * solution.T, np.float32)

    def to_array(self) -> FloatArray:
        """Return a row for the variogram, followed by one row for each location."""
        variogram = self.variogram
        rows = np.column_stack([self.coordinates, self.weights, self.values])
        return np.vstack([[variogram.range_m, variogram.nugget, 0, 0, *variogram.mean], rows])

    @classmethod
    def from_array(cls, array: FloatArray) -> Self:
        """Rebuild a predictor from the output of `to_array`."""
        variogram = Variogram(array[0, 4:], *array[0, :2].tolist())
        rows = array[1:]
        return cls(variogram, rows[:, :3].copy(), rows[:, 4:].copy(), rows[:, 3].copy())


def pool_duplicates(
    coordinates: FloatArray, values: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the distinct `coordinates`, their weighted mean values, and their relative weights.

    Duplicates may be copies of one record, so their weights are averaged, not summed.
    """
    distinct, inverse, counts = np.unique(
        coordinates, axis=0, return_inverse=True, return_counts=True
    )
    total_weights = np.bincount(inverse, weights)
    means = [np.bincount(inverse, weights * column) / total_weights for column in values.T]
    return distinct, np.column_stack(means), total_weights / counts / weights.mean()


def _apply_weights(kriging_weights: FloatArray, neighbour_values: FloatArray) -> FloatArray:
    """Return (cells, outputs) from (cells, neighbours) and (cells, neighbours, outputs)."""
    return np.einsum("cn,cno->co", kriging_weights, neighbour_values)


def _find_preceding_neighbours(coordinates: FloatArray, rows: IntArray) -> IntArray:
    """Return the nearest locations with a lower index than each of `rows`, padded with −1."""
    neighbours = np.full((len(rows), VECCHIA_NEIGHBOUR_COUNT), -1)
    for index, row in enumerate(rows.tolist()):
        count = min(row, VECCHIA_NEIGHBOUR_COUNT)
        if count:
            squared_distances = ((coordinates[:row] - coordinates[row]) ** 2).sum(axis=1)
            neighbours[index, :count] = np.argpartition(squared_distances, count - 1)[:count]
    return neighbours


@njit(cache=True, inline="always", fastmath=True)
def _compute_correlation(a: FloatArray, b: FloatArray, range_m: float) -> float:
    return np.exp(-np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2) / range_m)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _solve_local_systems(
    queries: FloatArray,
    neighbours: IntArray,
    coordinates: FloatArray,
    noise: FloatArray,
    range_m: float,
    partial_sill: float,
) -> tuple[FloatArray, FloatArray]:
    """Return each query's kriging weights on its `neighbours`, and the variance they explain."""
    kriging_weights = np.zeros(neighbours.shape)
    explained_variance = np.zeros(len(neighbours))
    lower = np.empty((neighbours.shape[1] + 1, neighbours.shape[1]))
    for query in range(len(neighbours)):
        rows = neighbours[query]
        count = (rows >= 0).sum()
        for i in range(count + 1):  # Cholesky factorisation, with the query as the last row
            point = queries[query] if i == count else coordinates[rows[i]]
            for j in range(min(i + 1, count)):
                total = partial_sill * _compute_correlation(point, coordinates[rows[j]], range_m)
                for k in range(j):
                    total -= lower[i, k] * lower[j, k]
                lower[i, j] = np.sqrt(total + noise[rows[i]]) if i == j else total / lower[j, j]
        for j in range(count - 1, -1, -1):
            total = lower[count, j]
            explained_variance[query] += total * total
            for k in range(j + 1, count):
                total -= lower[k, j] * kriging_weights[query, k]
            kriging_weights[query, j] = total / lower[j, j]
    return kriging_weights, explained_variance


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sum_weighted_correlations(
    queries: FloatArray, samples: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return (n, outputs) sums of (outputs, samples) `weights` times exp(−distance).

    `queries` is (n, 3) and `samples` is (3, samples), both in units of the variogram's range.
    """
    sums = np.empty((len(queries), len(weights)))
    one = np.float32(1)
    xs, ys, zs = samples[0], samples[1], samples[2]
    correlations = np.empty(len(xs), np.float32)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        for i in range(len(xs)):
            dx, dy, dz = xs[i] - x, ys[i] - y, zs[i] - z
            # exp(−d) as the 16th power of a short series, which unlike np.exp is vectorised.
            t = min(np.sqrt(dx * dx + dy * dy + dz * dz), np.float32(40)) * np.float32(1 / 16)
            tail = np.float32(1 / 6) + t * (
                np.float32(1 / 24) + t * (np.float32(1 / 120) + t * np.float32(1 / 720))
            )
            power = one / (one + t * (one + t * (np.float32(0.5) + t * tail)))
            power *= power
            power *= power
            power *= power
            correlations[i] = power * power
        for output in range(len(weights)):
            output_weights = weights[output]
            total = np.float32(0)
            for i in range(len(xs)):
                total += output_weights[i] * correlations[i]
            sums[query, output] = total
    return sums

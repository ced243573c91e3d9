"""A Gaussian process over features and geographic space jointly.

The correlation of two cells is exp(−a) (1 − s + s exp(−b)), where a is their distance in feature
space, b their geographic distance, and s is `local_share`. Each distance is in units of its range.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from safetensors.numpy import load
from scipy.linalg import solve

from dsm_platform.arrays import FloatArray
from dsm_platform.models.interface import Range
from dsm_platform.models.param_checks import require_positive
from dsm_platform.models.tabular.family import Table, serialise_arrays
from dsm_platform.models.tabular.features import TabularParams
from dsm_platform.models.tabular.importance import MAX_Z_SCORE, get_feature_importances
from dsm_platform.models.tabular.kernel_families import (
    KernelFamily,
    make_squared_distance_function,
    split_into_batches,
)

PROCESS_FILE = "process.safetensors"


@dataclass(frozen=True)
class ProcessParams(TabularParams):
    """The hyperparameters of `gaussian_process`."""

    noise: float = 1.0
    """The ratio of the noise variance to the signal variance."""
    local_share: float = 0.4
    """The fraction of the signal that decays with geographic distance."""
    local_range: float = 0.15
    """The geographic range, relative to the root mean square distance between samples."""

    def __post_init__(self) -> None:
        require_positive(noise=self.noise, local_range=self.local_range)
        if not 0 <= self.local_share <= 1:
            raise ValueError(f"local_share must be in [0, 1], got {self.local_share}")


@dataclass(frozen=True)
class ProcessLearner:
    """The posterior mean of a Gaussian process. Field names are stored tensor names."""

    moments: FloatArray
    """(2, features): means and standard deviations."""
    scales: FloatArray
    """(2, features): the factors from z-scores to ranges, in feature and in geographic space."""
    local_share: FloatArray
    samples: FloatArray
    """(rows, features), unscaled."""
    coefficients: FloatArray
    """(rows + 1, outputs), with the means last."""

    @property
    def size(self) -> int:
        """The number of training rows."""
        return len(self.samples)

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) predictions for (features, n) `features`."""
        batches = self.iterate_correlations(features.T)
        deviations = [correlations @ self.coefficients[:-1] for correlations in batches]
        return np.concatenate(deviations) + self.coefficients[-1]

    def iterate_correlations(self, cells: FloatArray) -> Iterator[FloatArray]:
        """Yield the (batch, rows) correlations of (n, features) `cells` with the samples."""
        compute_feature_squares, compute_spatial_squares = map(
            make_squared_distance_function, self._scale_to_ranges(self.samples)
        )
        (share,) = self.local_share.tolist()
        for batch in split_into_batches(cells, self.size):
            features, coordinates = self._scale_to_ranges(batch)
            spatial_correlations = np.exp(-np.sqrt(compute_spatial_squares(coordinates)))
            feature_correlations = np.exp(-np.sqrt(compute_feature_squares(features)))
            yield feature_correlations * (1 - share + share * spatial_correlations)

    def _scale_to_ranges(self, cells: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the features and the coordinates of `cells`, each in units of its range."""
        z_scores = (cells - self.moments[0]) / self.moments[1]
        is_coordinate = self.scales[1] > 0
        clipped = np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE)
        return clipped * self.scales[0], z_scores[:, is_coordinate] * self.scales[1, is_coordinate]

    def save(self) -> dict[str, bytes]:
        """Return the fields as a safetensors file."""
        return {PROCESS_FILE: serialise_arrays(vars(self))}


class GaussianProcess(KernelFamily):
    """The `gaussian_process` family."""

    params = ProcessParams
    tasks = frozenset({"regression", "classes"})
    own_space = {
        "noise": Range(0.3, 3.0, log=True),
        "local_share": Range(0.1, 0.7),
        "local_range": Range(0.05, 0.4, log=True),
    }

    @override
    def fit_subsample(self, table: Table, params: ProcessParams) -> ProcessLearner:
        features = table.features
        row_count = len(features)
        targets = table.targets.reshape(row_count, -1)
        sds = features.std(axis=0, dtype=np.float64)
        moments = np.array([features.mean(axis=0, dtype=np.float64), np.where(sds > 0, sds, 1)])
        coordinate_sds = sds * np.isin(np.arange(len(sds)), table.coordinate_columns)
        feature_scales = _normalise_scales(get_feature_importances(table))
        spatial_scales = _normalise_scales(coordinate_sds) / params.local_range
        scales = np.array([feature_scales, spatial_scales])
        mean = np.average(targets, axis=0, weights=table.weights)
        local_share = np.array([params.local_share])
        prior = ProcessLearner(moments, scales, local_share, features, mean[None])
        covariance = np.concatenate(list(prior.iterate_correlations(features)), dtype=np.float64)
        covariance[np.diag_indices(row_count)] += params.noise / np.asarray(table.weights)
        solution = solve(covariance.T, targets - mean, overwrite_a=True, assume_a="pos")
        return replace(prior, coefficients=np.vstack([solution, mean]))

    @override
    def load_learner(self, files: Mapping[str, bytes], params: Any) -> ProcessLearner:
        return ProcessLearner(**load(files[PROCESS_FILE]))


def _normalise_scales(scales: FloatArray) -> FloatArray:
    """Rescale `scales` so that scaled z-scores have a root mean square pairwise distance of 1."""
    return scales / (np.sqrt(2 * scales @ scales) or 1)

"""Gradient boosting (Friedman 2001), with one tree per round for all classes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy.special import softmax

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.kernels.trees import Trees
from dsm_platform.models.interface import Range
from dsm_platform.models.param_checks import require_at_least, require_positive
from dsm_platform.models.probabilities import compute_log_priors
from dsm_platform.models.tabular.family import Table
from dsm_platform.models.tabular.least_squares_trees import PresortedFeatures, TreeLimits, grow_tree
from dsm_platform.models.tabular.tree_families import (
    TREES_FILE,
    MaxFeatures,
    TreeFamily,
    TreeLearner,
    TreeParams,
)

LEAF_L2_PENALTY = 1.0
"""The L2 penalty on each leaf's log odds, as in XGBoost."""


@dataclass(frozen=True)
class BoostingParams(TreeParams):
    """The hyperparameters of `gradient_boosting`."""

    n_estimators: int = 200
    learning_rate: float = 0.025
    subsample: float = 0.5
    max_features: MaxFeatures = 0.2
    max_depth: int | None = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, n_estimators=self.n_estimators)
        require_positive(learning_rate=self.learning_rate)
        if not 0 < self.subsample <= 1:
            raise ValueError(f"subsample must be in (0, 1], got {self.subsample}")


class BoostedLearner(TreeLearner):
    """Boosted trees. Several outputs are the log odds of classes."""

    @override
    def transform_outputs(self, means: FloatArray) -> FloatArray:
        return softmax(means, axis=1) if means.shape[1] > 1 else means


class GradientBoosting(TreeFamily[BoostingParams]):
    """The `gradient_boosting` family."""

    params = BoostingParams
    own_space = {
        "learning_rate": Range(0.012, 0.06, log=True),
        "max_depth": Range(3, 8),
        "min_samples_leaf": Range(3, 30, log=True),
        "max_features": Range(0.08, 0.4, log=True),
    }
    class_space = {"max_features": Range(0.04, 0.3, log=True)}
    class_first_trial = {"max_features": 0.1}

    @override
    def learn(
        self, table: Table, params: BoostingParams, seed: int, budget: float, start: Any
    ) -> BoostedLearner:
        return start or BoostedLearner(Trees.concatenate(list(_fit_stages(table, params, seed))))

    @override
    def load_learner(self, files: Mapping[str, bytes], params: BoostingParams) -> BoostedLearner:
        return BoostedLearner(Trees.from_bytes(files[TREES_FILE]))


def _fit_stages(table: Table, params: BoostingParams, seed: int) -> Iterator[Trees]:
    """Yield one tree per round, split on the gradients of all outputs, with Newton-step leaves.

    The loss is the squared error for regression, and the log loss for classes. The usual tree per
    class would multiply the time to fit and to map by the number of classes.
    """
    rng = np.random.default_rng(seed)
    row_count, feature_count = table.features.shape
    if params.max_features == "sqrt":
        max_features = int(feature_count**0.5)
    else:
        max_features = int(params.max_features * feature_count)
    limits = TreeLimits(params.min_samples_leaf, max_features, params.max_depth or row_count)
    features = PresortedFeatures.from_matrix(table.features)
    targets = table.targets.reshape(row_count, -1)
    weights = table.relative_weights
    is_classification = table.is_classification
    l2_penalty = LEAF_L2_PENALTY if is_classification else 0.0
    initial_score = compute_log_priors(targets, weights) if is_classification else np.zeros(1)
    scores = np.tile(initial_score, (row_count, 1))
    weighted_rows = np.flatnonzero(weights).astype(np.uint32)
    subsample_size = max(2, round(params.subsample * len(weighted_rows)))
    for _ in range(params.n_estimators):
        rows = np.sort(rng.permutation(weighted_rows)[:subsample_size])
        predicted = softmax(scores, axis=1) if is_classification else scores
        residuals = targets - predicted
        feature, threshold, right, leaf = grow_tree(features, residuals, weights, rows, limits, rng)
        hessians = predicted * (1 - predicted) if is_classification else np.ones_like(predicted)
        residual_sums = _sum_by_leaf(leaf[rows], weights[rows, None] * residuals[rows])
        hessian_sums = _sum_by_leaf(leaf[rows], weights[rows, None] * hessians[rows])
        steps = residual_sums / (hessian_sums + l2_penalty)
        scores += params.learning_rate * steps[leaf]
        # A forest predicts the mean of its trees, whereas boosting needs their sum.
        leaves = initial_score + params.n_estimators * params.learning_rate * steps
        yield Trees(np.zeros(1, np.int32), feature, threshold, right, leaves)


def _sum_by_leaf(leaf_indices: IntArray, values: FloatArray) -> FloatArray:
    """Return the (leaves, outputs) sums of (rows, outputs) `values`."""
    output_count = values.shape[1]
    bins = leaf_indices[:, None] * output_count + np.arange(output_count)
    return np.bincount(bins.ravel(), values.ravel()).reshape(-1, output_count)

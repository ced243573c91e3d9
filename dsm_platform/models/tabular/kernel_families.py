"""Kernel methods: their base family, and the support vector machines."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from safetensors.numpy import load, save

from dsm_platform.arrays import FloatArray
from dsm_platform.models.interface import Range
from dsm_platform.models.param_checks import require_positive
from dsm_platform.models.tabular.family import JointPredictor, Learner, Table, TabularFamily
from dsm_platform.models.tabular.features import TabularParams

MAX_TRAINING_ROWS = 5000
"""Training is quadratic in the rows, so a larger survey is subsampled to this."""
KERNEL_ENTRIES_PER_BATCH = 1 << 18
KERNEL_FILE = "kernel.safetensors"


def split_into_batches(cells: FloatArray, centre_count: int) -> list[FloatArray]:
    """Split (n, features) `cells` so that each batch's kernel matrix fits in the CPU cache."""
    return np.array_split(cells, len(cells) * centre_count // KERNEL_ENTRIES_PER_BATCH + 1)


def make_squared_distance_function(centres: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Return a function from (n, features) to float32 (n, centres) squared distances.

    It evaluates one matrix product in float64.
    """
    right = np.vstack([-2 * centres.T, np.ones(len(centres)), (centres**2).sum(axis=1)])

    def compute_squared_distances(cells: FloatArray) -> FloatArray:
        left = np.column_stack([cells, (cells**2).sum(axis=1), np.ones(len(cells))])
        return np.abs(left @ right, dtype=np.float32)

    return compute_squared_distances


@dataclass(frozen=True)
class KernelParams(TabularParams):
    """The hyperparameters of `svm`."""

    c: float = 1.0
    gamma: float = 0.7
    """The kernel's gamma before division by the features' total variance."""

    def __post_init__(self) -> None:
        require_positive(c=self.c, gamma=self.gamma)


@dataclass(frozen=True)
class SvrParams(KernelParams):
    """The hyperparameters of `svr`."""

    epsilon: float = 0.2
    """The half-width of the insensitive tube, in standard deviations of the target."""


@dataclass(frozen=True)
class RadialBasisLearner:
    """A weighted sum of Gaussian kernels. Field names are stored tensor names."""

    centres: FloatArray
    """(support vectors, features), already multiplied by the square root of gamma."""
    coefficients: FloatArray
    """(support vectors, outputs)"""
    constants: FloatArray
    """The square root of gamma, followed by each output's intercept."""

    @property
    def size(self) -> int:
        """The number of support vectors."""
        return len(self.centres)

    def predict(self, features: FloatArray) -> FloatArray:
        """Return (n, outputs) by matrix products, which are much faster than libsvm's loop."""
        compute_squared_distances = make_squared_distance_function(self.centres)
        predictions = []
        for batch in split_into_batches(features.T, self.size):
            scaled = batch.astype(np.float64) * self.constants[0]
            predictions.append(np.exp(-compute_squared_distances(scaled)) @ self.coefficients)
        return np.concatenate(predictions) + self.constants[1:]

    def save(self) -> dict[str, bytes]:
        """Return the fields as a safetensors file."""
        return {KERNEL_FILE: save(vars(self))}


class KernelFamily(TabularFamily[Any]):
    """The base class of kernel methods.

    The seed only selects the subsample, so up to MAX_TRAINING_ROWS all seeds fit the same learner.
    """

    @abstractmethod
    def fit_subsample(self, table: Table, params: Any) -> Learner:
        """Fit a learner to at most MAX_TRAINING_ROWS rows. `table.weights` is never None."""

    @override
    def learn(self, table: Table, params: Any, seed: int, budget: float, start: Any) -> Learner:
        if start:
            return start
        order = np.random.default_rng(seed).permutation(len(table.targets))
        rows = np.sort(order[:MAX_TRAINING_ROWS])
        return self.fit_subsample(replace(table, weights=table.relative_weights)[rows], params)

    @override
    def make_joint_predictor(self, learners: Sequence[Any]) -> JointPredictor:
        """Return a predictor that evaluates identical `learners` only once."""
        saved_files = [learner.save() for learner in learners]
        first_indices = [saved_files.index(files) for files in saved_files]

        def predict_distinct(features: FloatArray) -> list[FloatArray]:
            predictions = {index: learners[index].predict(features) for index in set(first_indices)}
            return [predictions[index] for index in first_indices]

        return predict_distinct


class Svm(KernelFamily):
    """The least-squares SVM (Suykens and Vandewalle 1999), which fits all classes in one solve."""

    params: type = KernelParams
    tasks = frozenset({"classes"})
    own_space = {"c": Range(0.2, 5.0, log=True), "gamma": Range(0.15, 3.0, log=True)}

    @override
    def fit_subsample(self, table: Table, params: Any) -> RadialBasisLearner:
        sqrt_gamma = np.sqrt(params.gamma / table.features.var(axis=0, dtype=np.float64).sum())
        scaled = replace(table, features=sqrt_gamma * table.features)
        centres, coefficients, intercepts = self.solve_dual(scaled, params)
        constants = np.r_[sqrt_gamma, intercepts]
        return RadialBasisLearner(*map(np.ascontiguousarray, (centres, coefficients, constants)))

    def solve_dual(self, table: Table, params: Any) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the centres, coefficients and intercepts for a kernel with gamma = 1."""
        from sklearn.kernel_ridge import KernelRidge

        frequencies = np.average(table.targets, axis=0, weights=table.weights)
        ridge = KernelRidge(1 / params.c, kernel="rbf", gamma=1)
        ridge.fit(table.features, table.targets - frequencies, table.weights)
        return table.features, ridge.dual_coef_, frequencies

    @override
    def load_learner(self, files: Mapping[str, bytes], params: Any) -> RadialBasisLearner:
        return RadialBasisLearner(**load(files[KERNEL_FILE]))


class Svr(Svm):
    """The `svr` family: epsilon-insensitive support vector regression."""

    params = SvrParams
    tasks = frozenset({"regression"})
    own_space = {**Svm.own_space, "epsilon": Range(0.1, 0.5, log=True)}

    @override
    def solve_dual(
        self, table: Table, params: SvrParams
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        from sklearn.svm import SVR

        svr = SVR(C=params.c, gamma=1, epsilon=params.epsilon)
        svr.fit(table.features, table.targets, table.weights)
        return svr.support_vectors_, svr.dual_coef_.T, svr.intercept_

"""Ordinary and regression kriging: a trend whose residuals `TabularFamily` krigs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np
from safetensors.numpy import load, save

from dsm_platform.arrays import FloatArray
from dsm_platform.models.interface import Choice, Problem, Space
from dsm_platform.models.tabular.family import Table, TabularFamily
from dsm_platform.models.tabular.features import TabularParams

TREND_FILE = "trend.safetensors"


@dataclass(frozen=True)
class KrigingParams(TabularParams):
    """The hyperparameters of `kriging`."""

    kriging: Literal["residuals"] = "residuals"
    trend: Literal["constant", "linear"] = "constant"
    """`constant` is ordinary kriging, and `linear` is regression kriging on the covariates."""


@dataclass(frozen=True)
class TrendLearner:
    """A linear trend. The field name is a stored tensor name."""

    slopes: FloatArray
    """(features + 1, outputs), with the intercepts last."""

    @property
    def size(self) -> int:
        """The number of non-zero slopes, plus one for the intercept."""
        return 1 + int(np.count_nonzero(self.slopes[:-1]))

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) trend for (features, n) `features`."""
        return features.T @ self.slopes[:-1] + self.slopes[-1]

    def save(self) -> dict[str, bytes]:
        """Return the slopes as a safetensors file."""
        return {TREND_FILE: save(vars(self))}


class KrigingFamily(TabularFamily[KrigingParams]):
    """The `kriging` family."""

    params = KrigingParams
    tasks = frozenset({"regression", "classes"})

    @override
    def space(self, problem: Problem) -> Space:
        return {"trend": Choice(("constant", "linear"))}

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        values: dict[str, Any] = {"trend": "linear"}
        if problem.months:
            values["seasonal"] = True
        return values

    @override
    def learn(
        self, table: Table, params: KrigingParams, seed: int, budget: float, start: Any
    ) -> TrendLearner:
        from sklearn.linear_model import RidgeCV

        targets = table.targets.reshape(len(table.targets), -1)
        slopes = np.zeros((table.features.shape[1] + 1, targets.shape[1]))
        if params.trend == "linear":
            ridge = RidgeCV(np.geomspace(1, 1e4, 9), gcv_mode="svd")
            ridge.fit(table.features.astype(np.float64), targets, table.weights)
            slopes[:-1] = np.atleast_2d(ridge.coef_).T
            slopes[-1] = ridge.intercept_
        return TrendLearner(slopes)

    @override
    def load_learner(self, files: Mapping[str, bytes], params: KrigingParams) -> TrendLearner:
        return TrendLearner(**load(files[TREND_FILE]))

"""The conditional error distribution of each cell, learnt from out-of-fold residuals.

Two quantile forests (Meinshausen 2006) use the prediction, the DI and the covariates. One models
the soil value, and so captures its skew and limits. The other models the residual divided by a
smooth scale, and so follows the prediction to extreme values. Their quantiles are averaged. This
determines only the shape of an interval: its coverage comes from the conformal step.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numba import njit
from scipy.special import ndtr

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.kernels.forests import ForestPredictor
from dsm_platform.kernels.trees import Trees

TREE_COUNT = 40
KNOT_COUNT = 24
MIN_LEAF_ROWS = {"values": 8, "residuals": 25}
MAX_TRAINING_ROWS = 20_000
MAX_CROSS_FIT_GROUPS = 5
# Field estimates are discrete. A value with at least this sample frequency gets a step in the CDF.
MIN_POINT_MASS = 0.02
# The prediction is repeated among the features, so that splits select it even with many covariates.
PREDICTION_COPIES = 3
# The DI is 0 at training cells, so the width would reveal them. It is floored at this quantile of
# the out-of-fold DI, which gives a training cell the same DI as most other cells.
DI_FLOOR_QUANTILE = 0.75
# The largest scale over the smallest. Residuals near zero drive a log-linear fit to any ratio.
MAX_SCALE_RATIO = 25


@dataclass(frozen=True)
class Distributions:
    """The predictive distributions of some cells, in transformed units.

    `centre` and `scale` are (cells,). `values` and `residuals` are (cells, knots): the cumulative
    probabilities at each forest's knots.
    """

    centre: FloatArray
    scale: FloatArray
    values: FloatArray
    residuals: FloatArray


@dataclass(frozen=True)
class Spread:
    """The scale model and the two quantile forests."""

    scaling: FloatArray
    """(2, 3): for the prediction and the DI, the clipping limits and the slope of the log scale."""
    knots: dict[str, FloatArray]
    forests: dict[str, Trees]

    @classmethod
    def fit(
        cls,
        observed: FloatArray,
        centre: FloatArray,
        di: FloatArray,
        channels: FloatArray,
        groups: IntArray,
    ) -> tuple[Self, Distributions]:
        """Return the model, and each row's distribution from forests fitted without its group.

        `observed` and `centre` are (rows,), in transformed units; `channels` is (channels, rows).
        """
        di = np.maximum(di, np.quantile(di, DI_FLOOR_QUANTILE))
        scaling = _fit_scaling(np.abs(observed - centre), np.array([centre, di]))
        scale = _predict_scale(scaling, centre, di)
        features = _stack_features(centre, di, channels)
        targets = {"values": observed, "residuals": (observed - centre) / scale}
        is_sampled = np.random.default_rng(0).permutation(len(observed)) < MAX_TRAINING_ROWS
        groups = np.unique(groups, return_inverse=True)[1] % MAX_CROSS_FIT_GROUPS
        knots, forests, out_of_fold = {}, {}, {}
        for name, target in targets.items():
            min_leaf_rows = MIN_LEAF_ROWS[name]
            knots[name] = _select_knots(target)
            is_below = (target[:, None] <= knots[name]).astype(np.float32)
            forests[name] = _fit_forest(
                features[:, is_sampled], is_below[is_sampled], min_leaf_rows
            )
            out_of_fold[name] = np.empty_like(is_below)
            for group in np.unique(groups):
                held_out = groups == group
                training = is_sampled if held_out.all() else is_sampled & ~held_out
                forest = _fit_forest(features[:, training], is_below[training], min_leaf_rows)
                out_of_fold[name][held_out] = ForestPredictor([forest]).predict(
                    features[:, held_out]
                )[0]
        return cls(scaling, knots, forests), Distributions(centre, scale, **out_of_fold)

    def predict_distributions(
        self, centre: FloatArray, di: FloatArray, channels: FloatArray
    ) -> Distributions:
        """Return the distributions of cells whose transformed prediction is `centre`."""
        di = np.maximum(di, self.scaling[1, 0])
        means = self._combined_forests.predict(_stack_features(centre, di, channels))
        probabilities = dict(zip(self.forests, means, strict=True))
        return Distributions(centre, _predict_scale(self.scaling, centre, di), **probabilities)

    @cached_property
    def _combined_forests(self) -> ForestPredictor:
        return ForestPredictor(list(self.forests.values()))

    def get_offsets(
        self, cells: Distributions, probabilities: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each cell's quantile minus its centre, by the value and the residual forest.

        `probabilities` is (cells,), or (1,) for the same probability in every cell.
        """
        values = _invert_cdf(cells.values, self.knots["values"], probabilities)
        residuals = _invert_cdf(cells.residuals, self.knots["residuals"], probabilities)
        return values - cells.centre, residuals * cells.scale

    def to_arrays(self) -> dict[str, FloatArray | IntArray]:
        """Return the named arrays that `from_arrays` reads."""
        arrays: dict[str, FloatArray | IntArray] = {"scaling": self.scaling}
        for name, forest in self.forests.items():
            arrays |= {f"{name}.{field}": array for field, array in vars(forest).items()}
            arrays[f"{name}.knots"] = self.knots[name]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, FloatArray]) -> Self:
        """Return the model that `to_arrays` serialized as `arrays`."""
        knots, forests = {}, {}
        for name in MIN_LEAF_ROWS:
            forest_arrays = select_by_prefix(arrays, name)
            knots[name] = forest_arrays.pop("knots")
            forests[name] = Trees(**forest_arrays)
        return cls(arrays["scaling"], knots, forests)


def select_by_prefix(arrays: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return the `arrays` that are named `<prefix>.<name>`, keyed by `<name>`."""
    return {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }


def _stack_features(centre: FloatArray, di: FloatArray, channels: FloatArray) -> FloatArray:
    return np.vstack([*[centre] * PREDICTION_COPIES, di, channels], dtype=np.float32)


def _fit_scaling(absolute_residuals: FloatArray, predictors: FloatArray) -> FloatArray:
    """Return `Spread.scaling`, from a ridge-penalized gamma regression on (2, rows) predictors."""
    from sklearn.linear_model import GammaRegressor

    limits = np.quantile(predictors, [0.005, 0.995], axis=1).T
    clipped = np.clip(predictors, limits[:, :1], limits[:, 1:])
    sds = np.where(clipped.std(axis=1) > 0, clipped.std(axis=1), 1)
    standardised = (clipped.T - clipped.mean(axis=1)) / sds
    relative_residuals = absolute_residuals / (absolute_residuals.mean() or 1) + 1e-3
    regressor = GammaRegressor(alpha=10 / len(absolute_residuals))
    slopes = regressor.fit(standardised, relative_residuals).coef_ / sds
    slopes[1] = max(slopes[1], 0)  # extrapolation must not narrow an interval
    log_ratio = np.abs(slopes) @ np.ptp(limits, axis=1)
    max_log_ratio = np.log(MAX_SCALE_RATIO)
    return np.column_stack([limits, slopes * max_log_ratio / max(log_ratio, max_log_ratio)])


def _predict_scale(scaling: FloatArray, *predictors: FloatArray) -> FloatArray:
    terms = (
        slope * (np.clip(predictor, low, high) - low)
        for predictor, (low, high, slope) in zip(predictors, scaling, strict=True)
    )
    return np.exp(sum(terms))


def _select_knots(target: FloatArray) -> FloatArray:
    """Return quantiles of `target`, denser in the tails, and both sides of each point mass."""
    probabilities = np.r_[0, ndtr(np.linspace(-2.5, 2.5, KNOT_COUNT - 2)), 1]
    quantiles = np.quantile(target, probabilities, method="nearest")
    values, counts = np.unique(target, return_counts=True)
    point_masses = values[counts >= max(5, MIN_POINT_MASS * len(target))]
    left_limits = np.nextafter(np.r_[point_masses, values[0]], -np.inf)
    return np.unique(np.concatenate([quantiles, left_limits, point_masses]))


def _fit_forest(features: FloatArray, is_below: FloatArray, min_leaf_rows: int) -> Trees:
    """Return a forest whose leaves hold the fraction of their rows at or below each knot."""
    from sklearn.ensemble import RandomForestRegressor

    min_leaf_rows = max(min_leaf_rows, min_leaf_rows * len(is_below) // 4000)
    forest = RandomForestRegressor(
        TREE_COUNT, min_samples_leaf=min_leaf_rows, max_features=1 / 3, random_state=0
    )
    forest.fit(features.T, is_below)
    return Trees.concatenate([Trees.from_sklearn(tree.tree_) for tree in forest.estimators_])


@njit(cache=True, nogil=True)
def _invert_cdf(cdf: FloatArray, knots: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return each cell's quantile, by linear interpolation in the (cells, knots) `cdf`."""
    quantiles = np.empty(len(cdf))
    for cell in range(len(quantiles)):
        probability = probabilities[min(cell, len(probabilities) - 1)]
        upper = 1
        while upper < len(knots) - 1 and cdf[cell, upper] < probability:
            upper += 1
        low, high = cdf[cell, upper - 1], cdf[cell, upper]
        fraction = min(max((probability - low) / max(high - low, 1e-12), 0.0), 1.0)
        quantiles[cell] = knots[upper - 1] + fraction * (knots[upper] - knots[upper - 1])
    return quantiles

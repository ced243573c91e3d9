"""Prediction intervals of every kind, from one set of calibration residuals.

Each bound estimates one quantile. A cell's quantile curve increases with a signed score, and a
row's score is the one at which its curve reaches its observation. A bound is the curve at a
quantile of those scores, so bounds never cross, though one may lie on either side of the mean.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from safetensors.numpy import load, save
from scipy.special import ndtri

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.tuning.transforms import TRANSFORMS, Bounds, clip_to_bounds
from dsm_platform.uncertainty.conformal import (
    compute_block_weights,
    compute_conformal_quantile,
    compute_cv_plus_quantile,
    require_score_count,
)
from dsm_platform.uncertainty.curves import QuantileCurves
from dsm_platform.uncertainty.kinds import IntervalKind
from dsm_platform.uncertainty.score_quantiles import ScoreQuantiles
from dsm_platform.uncertainty.spread import Distributions, Spread, select_by_prefix

FILE_NAME = "intervals.safetensors"
# Version 1 files, which store no version, were fitted before targets had default bounds.
FORMAT_VERSION = 2
# A bound lies at most this fraction of the observed range beyond that range and the prediction.
MAX_EXTRAPOLATION = 0.5
# CV+ takes order statistics of this many scores, resampled from their quantile function.
CV_PLUS_SCORE_COUNT = 399


@dataclass(frozen=True)
class CellPredictions:
    """The native predictions, DI and covariates of the cells at which intervals are computed."""

    prediction: FloatArray
    di: FloatArray
    channels: FloatArray
    """(channels, cells): the covariates."""
    fold_predictions: FloatArray | None = None
    """(folds, cells): each fold model's prediction, for CV+."""

    def select_part(self, index: int) -> CellPredictions:
        """Return part `index` of a composition, whose predictions have a last axis of parts."""
        selected = replace(self, prediction=self.prediction[:, index])
        if self.fold_predictions is None:
            return selected
        return replace(selected, fold_predictions=self.fold_predictions[..., index])


@dataclass(frozen=True)
class Residuals:
    """The rows that one method calibrates on, as (rows,) arrays in native units."""

    observed: FloatArray
    predicted: FloatArray
    block: IntArray
    fold: IntArray


@dataclass(frozen=True)
class Intervals:
    """A calibrated model that gives prediction intervals of any kind and level."""

    transform: str
    bounds: Bounds
    spread: Spread
    rows: dict[str, tuple[Residuals, Distributions]]
    """The calibration rows of each method, and their distributions."""
    format_version: int = FORMAT_VERSION
    _score_cache: dict[str, FloatArray] = field(default_factory=dict, repr=False)
    _quantile_cache: dict[tuple[str, str, str], ScoreQuantiles] = field(
        default_factory=dict, repr=False
    )

    @classmethod
    def fit(
        cls,
        transform: str,
        bounds: Bounds,
        validated: tuple[Residuals, CellPredictions],
        groups: IntArray,
        calibration: tuple[Residuals, CellPredictions] | None,
    ) -> Self:
        """Fit to the `validated` rows, cross-fitting by `groups`, and the `calibration` set."""
        forward = TRANSFORMS[transform].forward
        rows, cells = validated
        spread, out_of_fold = Spread.fit(
            forward(rows.observed), forward(rows.predicted), cells.di, cells.channels, groups
        )
        rows_by_method = {"cv": (rows, out_of_fold)}
        if cells.fold_predictions is not None:
            fold_predicted = cells.fold_predictions[rows.fold, np.arange(len(rows.fold))]
            rows_by_method["cv_plus"] = (replace(rows, predicted=fold_predicted), out_of_fold)
        if calibration:
            rows, cells = calibration
            centre = forward(rows.predicted)
            distributions = spread.predict_distributions(centre, cells.di, cells.channels)
            rows_by_method["split"] = (rows, distributions)
        return cls(transform, bounds, spread, rows_by_method)

    def predict_bounds(
        self, kinds: Iterable[IntervalKind], cells: CellPredictions
    ) -> dict[IntervalKind, FloatArray]:
        """Return the (2, cells) lower and upper bounds of each of `kinds`, in native units."""
        kinds = set(kinds)
        distributions = None
        if any(kind.width == "varying" for kind in kinds):
            centre = TRANSFORMS[self.transform].forward(cells.prediction)
            distributions = self.spread.predict_distributions(centre, cells.di, cells.channels)
        return {kind: self._compute_bounds(kind, cells, distributions) for kind in kinds}

    def predict_out_of_fold_bounds(self, kind: IntervalKind) -> FloatArray:
        """Return the (2, rows) out-of-fold lower and upper bounds at the validated rows."""
        rows, distributions = self.rows["cv"]
        kind = replace(kind, method="cv") if kind.method == "cv_plus" else kind
        return self._compute_bounds(
            kind, CellPredictions(rows.predicted, np.empty(0), np.empty(0)), distributions
        )

    def _compute_bounds(
        self, kind: IntervalKind, cells: CellPredictions, distributions: Distributions | None
    ) -> FloatArray:
        """Return the (2, cells) lower and upper bounds, in native units."""
        require_score_count(len(self.rows[kind.method][0].observed), kind.level / 100)
        if kind.method == "cv_plus":
            scores = self._compute_cv_plus_scores(kind, cells, distributions)
        else:
            scores = self._compute_bound_scores(kind)[:, None]
        if kind.width == "constant":
            bounds: FloatArray = cells.prediction + scores
        else:
            assert distributions is not None
            transformed = np.array([self._curves.get_values(distributions, row) for row in scores])
            with np.errstate(over="ignore"):  # clipped below
                bounds = TRANSFORMS[self.transform].inverse(transformed)
        return self._clip_bounds(bounds, cells.prediction)

    def _clip_bounds(self, bounds: FloatArray, prediction: FloatArray) -> FloatArray:
        """Clip to the extrapolation limits, the transform's domain and the target's range."""
        observed = self.rows["cv"][0].observed
        margin = MAX_EXTRAPOLATION * np.ptp(observed)
        lower_limit = np.minimum(prediction, observed.min()) - margin
        upper_limit = np.maximum(prediction, observed.max()) + margin
        lower_limit = np.maximum(lower_limit, TRANSFORMS[self.transform].minimum)
        return clip_to_bounds(np.clip(bounds, lower_limit, upper_limit), self.bounds)

    def _compute_bound_scores(self, kind: IntervalKind) -> FloatArray:
        """Return the scores of the lower and the upper bound, for the methods cv and split.

        Under split, the out-of-fold scores balance the tails and the calibration set alone decides
        the width, which keeps the finite-sample guarantee.
        """
        quantiles = self._get_score_quantiles(replace(kind, method="cv"))
        if kind.method == "split":
            magnitudes = np.abs(quantiles.get_z(self._get_scores(kind)))
            z = compute_conformal_quantile(magnitudes, kind.level / 100, self._get_weights(kind))
        else:
            z = ndtri(0.5 + kind.level / 200)
        return quantiles.get_score(np.array([-z, z]))

    def _compute_cv_plus_scores(
        self, kind: IntervalKind, cells: CellPredictions, distributions: Distributions | None
    ) -> FloatArray:
        """Return the (2, cells) scores of the bounds, with each fold's model at the cell."""
        assert cells.fold_predictions is not None
        shifts = cells.fold_predictions - cells.prediction
        if kind.width == "varying":
            assert distributions is not None
            shifts = (
                TRANSFORMS[self.transform].forward(cells.fold_predictions) - distributions.centre
            )
            shifts /= self._curves.get_sd(distributions)
        order = np.argsort(self._get_scores(kind))
        cumulative_weights = np.cumsum(self._get_weights(kind)[order])
        score_count = max(CV_PLUS_SCORE_COUNT, len(order))
        probabilities = np.arange(1, score_count + 1) / (score_count + 1)
        scores = self._get_score_quantiles(kind).get_score(ndtri(probabilities))
        source_rows = order[np.searchsorted(cumulative_weights, probabilities * len(order))]
        folds = self.rows[kind.method][0].fold[source_rows]
        tails = (0.5 - kind.level / 200, 0.5 + kind.level / 200)
        return np.array([compute_cv_plus_quantile(shifts, scores, folds, tail) for tail in tails])

    def _get_score_quantiles(self, kind: IntervalKind) -> ScoreQuantiles:
        key = (kind.method, kind.width, kind.weighting)
        if key not in self._quantile_cache:
            self._quantile_cache[key] = ScoreQuantiles.fit(
                self._get_scores(kind), self._get_weights(kind)
            )
        return self._quantile_cache[key]

    def _get_scores(self, kind: IntervalKind) -> FloatArray:
        """Return the signed score of each row of `kind.method`: at constant width, its residual."""
        rows, distributions = self.rows[kind.method]
        if kind.width == "constant":
            return rows.observed - rows.predicted
        if kind.method not in self._score_cache:
            forward = TRANSFORMS[self.transform].forward
            # CV+ rows have their fold model's prediction, and the distribution of the ensemble's.
            shift = distributions.centre - forward(rows.predicted)
            self._score_cache[kind.method] = self._curves.find_scores(
                distributions, forward(rows.observed), shift
            )
        return self._score_cache[kind.method]

    def _get_weights(self, kind: IntervalKind) -> FloatArray:
        blocks = self.rows[kind.method][0].block
        return compute_block_weights(blocks) if kind.weighting == "block" else np.ones(len(blocks))

    @cached_property
    def _curves(self) -> QuantileCurves:
        rows, distributions = self.rows["cv"]
        forward = TRANSFORMS[self.transform].forward
        has_floor_mass = rows.observed.min() == self.bounds[0]
        return QuantileCurves.fit(
            self.spread, distributions, forward(rows.observed), has_floor_mass
        )

    def save(self, prefix: str = "") -> dict[str, bytes]:
        """Return the contents of the file that `load` reads, by file name."""
        arrays = {f"spread.{name}": array for name, array in self.spread.to_arrays().items()}
        arrays["format_version"] = np.array([self.format_version])
        for method, (rows, distributions) in self.rows.items():
            arrays |= {f"{method}.rows.{name}": array for name, array in vars(rows).items()}
            arrays |= {f"{method}.at.{name}": array for name, array in vars(distributions).items()}
        contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
        return {prefix + FILE_NAME: save(contiguous)}

    @classmethod
    def load(
        cls, read_file: Callable[[str], bytes], transform: str, bounds: Bounds, prefix: str = ""
    ) -> Self:
        """Load the file of `save`, using `read_file` to get it by name."""
        arrays = load(read_file(prefix + FILE_NAME))
        format_version = int(arrays.pop("format_version", [1])[0])
        rows = {
            method: (
                Residuals(**select_by_prefix(arrays, f"{method}.rows")),
                Distributions(**select_by_prefix(arrays, f"{method}.at")),
            )
            for method in {name.partition(".")[0] for name in arrays} - {"spread"}
        }
        spread = Spread.from_arrays(select_by_prefix(arrays, "spread"))
        return cls(transform, bounds, spread, rows, format_version)

"""The base of all tabular families. A subclass defines only how to learn from a matrix."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol, override

import numpy as np
from safetensors.numpy import load, save

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.models.coordinates import LocalFrame
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Cells, Samples
from dsm_platform.models.interface import (
    BlockPredictor,
    Choice,
    Compute,
    Family,
    Model,
    Problem,
    Space,
    Training,
    compute_weighted_moments,
)
from dsm_platform.models.kriging import Kriging
from dsm_platform.models.probabilities import as_probabilities
from dsm_platform.models.tabular.features import (
    TabularParams,
    compute_features,
    fit_kriging,
    krige_out_of_fold,
)

OBLIQUE_AXIS_COUNT = 8
MAX_WINDOW_FEATURES = 300
"""The limit on the number of features that each type of window statistic adds."""
MAX_POSITION_WINDOWS = 2
RESIDUAL_FOLD_COUNT = 4
SPATIAL_FILE = "spatial.safetensors"
JointPredictor = Callable[[FloatArray], Sequence[FloatArray]]
"""Maps (features, n) to the predictions of each of several learners."""


class Learner(Protocol):
    """A fitted predictor on a feature matrix."""

    @property
    def size(self) -> int:
        """The complexity, as in `Model.size`."""

    def predict(self, features: FloatArray) -> FloatArray:
        """Return (n,), (n, 1) or (n, classes) predictions for float32 (features, n)."""

    def save(self) -> dict[str, bytes]:
        """Return the learner's files by name."""


@dataclass(frozen=True)
class Table:
    """The training matrix that `TabularFamily.learn` receives."""

    features: FloatArray
    """(n, features)"""
    targets: FloatArray
    """(n,) standardised values, or (n, classes) indicators."""
    weights: FloatArray | None
    """(n,), or None if all weights are equal."""
    coordinate_columns: range = range(0)
    """The indices of the features that are oblique coordinates."""

    def __getitem__(self, rows: BoolArray | IntArray) -> "Table":
        weights = None if self.weights is None else self.weights[rows]
        return Table(self.features[rows], self.targets[rows], weights, self.coordinate_columns)

    @property
    def relative_weights(self) -> FloatArray:
        """The (n,) weights, scaled to a mean of 1."""
        weights = np.ones(len(self.targets)) if self.weights is None else self.weights
        return weights / weights.mean()

    @property
    def is_classification(self) -> bool:
        """Whether the targets are class indicators."""
        return self.targets.ndim == 2

    @property
    def labels(self) -> IntArray:
        """The (n,) class indices."""
        return self.targets.argmax(axis=1)


@dataclass(frozen=True)
class MultiOutputLearner:
    """One learner for each output of a regression."""

    learners: Sequence[Learner]

    @property
    def size(self) -> int:
        """The sum of the learners' sizes."""
        return sum(learner.size for learner in self.learners)

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) predictions for (features, n) `features`."""
        return np.hstack([_predict_matrix(learner, features) for learner in self.learners])

    def save(self) -> dict[str, bytes]:
        """Return each learner's files, with the output's index as a prefix."""
        return {
            f"{index}.{name}": content
            for index, learner in enumerate(self.learners)
            for name, content in learner.save().items()
        }


@dataclass
class TabularModel(Model):
    """A learner with its feature construction, kriging and target scaling."""

    params: TabularParams
    encoder: Encoder
    frame: LocalFrame
    target_scale: FloatArray | None
    """(2, outputs): the targets' mean and standard deviation. None for classes."""
    kriging: Kriging | None
    learner: Learner

    @property
    @override
    def size(self) -> int:
        return self.learner.size

    @property
    @override
    def halo_px(self) -> int:
        return max([1, *self.params.means, *self.params.slopes, *self.params.positions]) // 2

    @override
    def predict(self, samples: Samples, compute: Compute) -> FloatArray:
        return self.predict_seeds(lambda features: [self.learner.predict(features)], 1, samples)[0]

    def predict_seeds(self, predictor: JointPredictor, seed_count: int, cells: Cells) -> FloatArray:
        """Return (seeds, cells, outputs), where `predictor` evaluates the learners of all seeds.

        The seeds of a configuration share this model's features and kriging.
        """
        features = compute_features(cells, self.encoder, self.frame, self.params)
        kriged_residuals: FloatArray = np.zeros((1, 1))
        if self.kriging and self.params.kriging == "feature":
            kriged_targets = self.kriging.predict(cells.places)
            features = np.vstack([features, kriged_targets.T], dtype=np.float32)
        elif self.kriging:
            kriged_residuals = self.kriging.predict(cells.places)
        columns = np.column_stack(predictor(features))
        predicted = np.stack(np.hsplit(columns, seed_count)) + kriged_residuals
        if self.target_scale is None:
            return as_probabilities(predicted)
        return self.target_scale[0] + self.target_scale[1] * predicted

    @override
    def save(self) -> dict[str, bytes]:
        arrays = {"frame": self.frame.vectors}
        if self.target_scale is not None:
            arrays["target_scale"] = self.target_scale
        if self.kriging:
            arrays["kriging"] = self.kriging.to_array()
        return self.learner.save() | {SPATIAL_FILE: serialise_arrays(arrays)}


class TabularFamily[P: TabularParams](Family[P, TabularModel]):
    """The base class that adds spatial features, their search and mapping to a `Learner`."""

    reads = frozenset({"centre", "window", "coordinates"})
    own_space: ClassVar[Space] = {}
    """The search space of the learner's hyperparameters."""
    class_space: ClassVar[Space] = {}
    """The overrides of `own_space` for classes."""
    class_first_trial: ClassVar[dict[str, Any]] = {}
    """The overrides of the first trial for classes."""

    @abstractmethod
    def learn(self, table: Table, params: P, seed: int, budget: float, start: Any) -> Learner:
        """Fit a learner to `table`. `budget` and `start` are as in `Family.fit`.

        A learner that cannot resume ignores `budget`, and is later passed back as `start`.
        """

    @abstractmethod
    def load_learner(self, files: Mapping[str, bytes], params: P) -> Learner:
        """Return the learner whose `save` returned `files`."""

    @override
    def space(self, problem: Problem) -> Space:
        windows = _select_mean_windows(problem)
        return {
            **self.own_space,
            **(self.class_space if problem.task == "classes" else {}),
            "means": Choice(tuple(dict.fromkeys([windows, windows[:-1], ()]))),
            "oblique": Choice((OBLIQUE_AXIS_COUNT, 0)),
            "kriging": Choice(("none", "feature", "residuals")),
        }

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        values: dict[str, Any] = {
            "means": _select_mean_windows(problem),
            "oblique": OBLIQUE_AXIS_COUNT,
            "kriging": "feature",
        }
        if problem.months:
            values["seasonal"] = True
        if problem.task == "classes":
            values |= self.class_first_trial
            values["slopes"] = _select_widest_windows(problem.windows, 3, problem)
            position_windows = _select_widest_windows(problem.positions, 2, problem)
            values["positions"] = position_windows[-MAX_POSITION_WINDOWS:]
        return values

    @override
    def windows(self, params: P) -> tuple[int, ...]:
        return params.slopes

    @override
    def means(self, params: P) -> tuple[int, ...]:
        return params.means

    @override
    def positions(self, params: P) -> tuple[int, ...]:
        return params.positions

    @override
    def fit(
        self,
        training: Training,
        params: P,
        seed: int,
        compute: Compute,
        budget: float = 1.0,
        start: TabularModel | None = None,
    ) -> TabularModel:
        targets = training.targets
        target_scale = None
        if training.task != "classes":
            target_scale = compute_weighted_moments(targets, training.weights)
            targets = (targets - target_scale[0]) / target_scale[1]
        frame = LocalFrame.fit(training.samples.places)
        features = compute_features(training.samples, training.encoder, frame, params)
        table = Table(
            features.T,
            targets,
            training.weights if np.ptp(training.weights) else None,
            range(len(features) - params.oblique, len(features)),
        )

        def fit_residual_kriging() -> Kriging | None:
            if start:
                return start.kriging
            return fit_kriging(training, self._compute_residuals(table, training, params))

        kriging = None
        if params.kriging == "feature":
            kriging, kriged = training.get_or_compute(
                "kriged", lambda: _make_kriged_feature(training, targets)
            )
            table = replace(table, features=np.hstack([table.features, kriged], dtype=np.float32))
        elif params.kriging == "residuals":
            kriging = training.get_or_compute((type(self), params), fit_residual_kriging)
        start_learner = start.learner if start else None
        learner = self._fit_learner(table, training, params, seed, budget, start_learner)
        return TabularModel(params, training.encoder, frame, target_scale, kriging, learner)

    def _fit_learner(
        self,
        table: Table,
        training: Training,
        params: P,
        seed: int,
        budget: float,
        start: Learner | None,
    ) -> Learner:
        """Call `learn` once for classes, or once for each output of a regression."""
        if training.task == "classes":
            return self.learn(table, params, seed, budget, start)
        starts = [None] * table.targets.shape[1] if start is None else _list_learners(start)
        learners = [
            self.learn(replace(table, targets=column), params, seed, budget, column_start)
            for column, column_start in zip(table.targets.T, starts, strict=True)
        ]
        return MultiOutputLearner(learners) if len(learners) > 1 else learners[0]

    def _compute_residuals(self, table: Table, training: Training, params: P) -> FloatArray:
        """Return out-of-fold residuals by site, because in-sample residuals are far too small."""
        distinct_sites, site_indices = np.unique(training.sites, return_inverse=True)
        site_order = np.random.default_rng(0).permutation(len(distinct_sites))
        folds = site_order[site_indices] % RESIDUAL_FOLD_COUNT
        residuals = table.targets.reshape(len(folds), -1).copy()
        for fold in np.unique(folds):
            held_out = folds == fold
            learner = self._fit_learner(
                table[~held_out], training, params, seed=0, budget=1 / 3, start=None
            )
            residuals[held_out] -= _predict_matrix(learner, table.features[held_out].T)
        return residuals

    @override
    def load(self, files: Mapping[str, bytes], params: P, encoder: Encoder) -> TabularModel:
        arrays = load(files[SPATIAL_FILE])
        kriging = Kriging.from_array(arrays["kriging"]) if "kriging" in arrays else None
        target_scale = arrays.get("target_scale")
        learner_count = 1 if target_scale is None else target_scale.shape[1]
        learners = []
        for index in range(learner_count):
            learner_files = {name.removeprefix(f"{index}."): data for name, data in files.items()}
            learners.append(self.load_learner(learner_files, params))
        learner = MultiOutputLearner(learners) if learner_count > 1 else learners[0]
        frame = LocalFrame(arrays["frame"])
        return TabularModel(params, encoder, frame, target_scale, kriging, learner)

    @override
    def block_predictor(self, models: Sequence[TabularModel], compute: Compute) -> BlockPredictor:
        learners = [learner for model in models for learner in _list_learners(model.learner)]
        return partial(models[0].predict_seeds, self.make_joint_predictor(learners), len(models))

    def make_joint_predictor(self, learners: Sequence[Any]) -> JointPredictor:
        """Return a predictor for all `learners`. An override may share work between them."""
        return lambda features: [learner.predict(features) for learner in learners]


def serialise_arrays(arrays: Mapping[str, Any]) -> bytes:
    """Return `arrays` as safetensors, which requires each to be C-contiguous."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def _list_learners(learner: Learner) -> Sequence[Learner]:
    """Return the learners that `TabularFamily.learn` returned for one model."""
    return learner.learners if isinstance(learner, MultiOutputLearner) else [learner]


def _predict_matrix(learner: Learner, features: FloatArray) -> FloatArray:
    return learner.predict(features).reshape(features.shape[1], -1)


def _select_mean_windows(problem: Problem) -> tuple[int, ...]:
    """Return evenly spaced windows: all on a narrow stack, fewer on a wide one, which is slower."""
    if not problem.means:
        return ()
    count = int(np.clip(MAX_WINDOW_FEATURES // (2 * problem.channels), 1, len(problem.means)))
    midpoints = (np.arange(count) + 0.5) * len(problem.means) / count
    return tuple(problem.means[int(midpoint)] for midpoint in midpoints)


def _select_widest_windows(
    windows: Sequence[int], features_per_channel: int, problem: Problem
) -> tuple[int, ...]:
    """Return as many of the widest of the ascending `windows` as MAX_WINDOW_FEATURES allows."""
    max_count = MAX_WINDOW_FEATURES // (features_per_channel * max(1, problem.channels))
    candidates = tuple(window for window in windows if window > 1)
    return candidates[max(0, len(candidates) - max_count) :]


def _make_kriged_feature(training: Training, targets: FloatArray) -> tuple[Kriging, FloatArray]:
    """Return the kriging of `targets`, and its out-of-fold predictions for the training rows."""
    kriging = fit_kriging(training, targets)
    return kriging, krige_out_of_fold(training, targets, kriging)

"""The model interface. Tuning, intervals and mapping refer to no family by name.

Plug-in families implement these classes, so their names, fields and methods are public.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Block, Samples

Reading = Literal["centre", "window", "series", "coordinates"]
"""A kind of input that a family reads."""
Task = Literal["regression", "classes"]
Precision = Literal["float32", "bfloat16"]
BlockPredictor = Callable[[Block], FloatArray]
"""Maps a block to (models, cells, outputs) predictions."""


@dataclass(frozen=True)
class Choice:
    """The options of a categorical hyperparameter."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
class Range:
    """The inclusive bounds of a hyperparameter, which is an integer if both bounds are."""

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError(
                "Range requires low <= high, and low > 0 if log=True; "
                f"got low={self.low}, high={self.high}, log={self.log}"
            )


Space = Mapping[str, Choice | Range]


@dataclass(frozen=True)
class Problem:
    """The properties of the data that a family's search space may depend on."""

    rows: int
    """The number of rows in the smallest training set."""
    channels: int
    """The number of channels of the stack."""
    windows: tuple[int, ...]
    """The windows whose patches are stored."""
    means: tuple[int, ...]
    """The windows whose means are stored."""
    task: Task = "regression"
    months: int = 0
    """The number of steps in a series window, or 0 without series."""
    positions: tuple[int, ...] = ()
    """The windows for which the centre's relative position is stored."""


@dataclass(frozen=True)
class Compute:
    """The device and the floating-point precision to run on."""

    device: str = "cpu"
    precision: Precision = "float32"


@dataclass(frozen=True)
class Training:
    """The training set of one fit."""

    samples: Samples
    encoder: Encoder
    targets: FloatArray
    """(n, outputs) transformed targets. Classes are one-hot encoded."""
    weights: FloatArray
    sites: IntArray
    splits: Callable[[], Sequence[tuple[BoolArray, BoolArray]]]
    """Returns (held-out, training) masks that hold out each measured row once.

    The distances between the two sets match those of validation.
    """
    task: Task = "regression"
    train_only: int = 0
    """The number of virtual samples, which are the last rows and are not measurements."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def measured(self) -> slice:
        """The rows that are not virtual samples."""
        return slice(len(self.targets) - self.train_only)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for later fits. It must not depend on the seed."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


class Model(ABC):
    """A fitted model. Predictions are (cells, outputs), on the scale of the training targets.

    For classes they are probabilities, including a column for each class absent from training.
    """

    encoder: Encoder

    @property
    @abstractmethod
    def size(self) -> int:
        """The complexity for the one-SE rule, such as the number of parameters or nodes."""

    @property
    def halo_px(self) -> int:
        """The radius around a cell that a prediction reads."""
        return 0

    @abstractmethod
    def predict(self, samples: Samples, compute: Compute) -> FloatArray:
        """Return the (n, outputs) predictions for `samples`."""

    def dropout_passes(self, passes: int) -> "Model":
        """Return a model whose outputs are `passes` Monte Carlo dropout passes.

        It is implemented only if `Family.has_dropout` returns True.
        """
        raise NotImplementedError

    @abstractmethod
    def save(self) -> dict[str, bytes]:
        """Return the model's files by name, in formats that run no code when loaded."""


class Family[P, M: Model](ABC):
    """A type of model. `P` is a dataclass of its hyperparameters, with their defaults."""

    params: type
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    reads: ClassVar[frozenset[Reading]]
    tasks: frozenset[Task] = frozenset({"regression"})
    reduced_precision: ClassVar[bool] = False
    """Whether `Compute.precision` affects its block predictor."""

    @abstractmethod
    def space(self, problem: Problem) -> Space:
        """Return the hyperparameter search space."""

    def first_trial(self, problem: Problem) -> dict[str, Any]:
        """Return the hyperparameters of the first trial that differ from the defaults."""
        return {}

    def windows(self, params: P) -> tuple[int, ...]:
        """Return the windows whose patches `params` requires."""
        return ()

    def has_dropout(self, params: P) -> bool:
        """Return whether models with `params` implement `Model.dropout_passes`."""
        return False

    def means(self, params: P) -> tuple[int, ...]:
        """Return the windows whose means `params` requires."""
        return ()

    def positions(self, params: P) -> tuple[int, ...]:
        """Return the windows in which `params` requires the centre's relative position."""
        return ()

    @abstractmethod
    def fit(
        self,
        training: Training,
        params: P,
        seed: int,
        compute: Compute,
        budget: float = 1.0,
        start: M | None = None,
    ) -> M:
        """Train up to the fraction `budget` of the full schedule, resuming from `start` if set.

        A resumed fit must return the same model as an uninterrupted one.
        """

    @abstractmethod
    def load(self, files: Mapping[str, bytes], params: P, encoder: Encoder) -> M:
        """Return the model whose `Model.save` returned `files`."""

    @abstractmethod
    def block_predictor(self, models: Sequence[M], compute: Compute) -> BlockPredictor:
        """Return the fastest predictor for `models`, which share a configuration and an encoder."""


def compute_weighted_moments(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return (2, columns): each column's weighted mean and sd. A constant column's sd is 1."""
    mean = np.average(values, axis=0, weights=weights)
    variance = np.average((values - mean) ** 2, axis=0, weights=weights)
    return np.stack([mean, np.where(variance > 0, np.sqrt(variance), 1.0)])

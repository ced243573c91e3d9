"""The requests and results that tuning exchanges with the code that runs the fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsm_platform.arrays import FloatArray
from dsm_platform.tuning.configs import Config


@dataclass(frozen=True)
class FitRequest:
    """A request to train one configuration on one fold with one seed."""

    config: Config
    fold: int
    replicate: int
    """The index of the seed."""
    budget: float = 1.0
    resume_from_budget: float | None = None
    """A smaller budget whose checkpoint the fit may resume from. It does not affect the result."""


@dataclass(frozen=True)
class Fit:
    """The artifact key, predictions and size of a trained model."""

    key: str
    predicted: FloatArray
    """(rows, outputs) for every row of the plan, in model space."""
    size: int


@dataclass(frozen=True)
class FailedFit:
    """A fit that raised an exception."""

    cause: str


FitRunner = Callable[[Sequence[FitRequest], str], Sequence[Fit | FailedFit]]
"""Takes the requests and a progress label, and returns one result for each request."""

"""The training hyperparameters that all neural networks share."""

from dataclasses import dataclass
from typing import Any, Literal

from dsm_platform.models.interface import Problem
from dsm_platform.models.param_checks import (
    require_at_least,
    require_dropout_rate,
    require_positive,
)

ROWS_PER_FIT = 30_000
"""The approximate rows × epochs of a default fit, independent of the survey's size."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The hyperparameters of the training loop."""

    epochs: int = 20
    batch_size: int = 64
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    loss: Literal["mse", "huber", "cross_entropy"] = "mse"
    dropout: float = 0.1

    def __post_init__(self) -> None:
        require_at_least(1, batch_size=self.batch_size, epochs=self.epochs)
        require_dropout_rate(dropout=self.dropout)
        require_positive(learning_rate=self.learning_rate)
        require_at_least(0, weight_decay=self.weight_decay)


def compute_default_epochs(problem: Problem) -> int:
    """Return the number of epochs that processes about ROWS_PER_FIT rows, within 8 to 100."""
    return min(max(round(ROWS_PER_FIT / problem.rows), 8), 100)


def make_default_schedule(problem: Problem) -> dict[str, Any]:
    """Return the `Schedule` values whose defaults depend on `problem`."""
    values: dict[str, Any] = {"epochs": compute_default_epochs(problem)}
    if problem.task == "classes":
        values["loss"] = "cross_entropy"
    return values

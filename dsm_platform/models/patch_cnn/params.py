"""The patch network's hyperparameters and search space."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from dsm_platform.models.interface import Choice, Problem, Range, Space
from dsm_platform.models.param_checks import require_at_least
from dsm_platform.models.schedule import Schedule, compute_default_epochs


@dataclass(frozen=True)
class CnnParams(Schedule):
    """The hyperparameters of `patch_cnn`."""

    windows: tuple[int, ...] = (3,)
    """One or two windows, each of which gets a branch."""
    widths: tuple[int, ...] = (32, 32)
    """The number of channels of each convolution block."""
    residual: bool = True
    excitation: bool = False
    pooling: Literal["mean", "flatten"] = "mean"
    fusion: Literal["concat", "scalar_gate", "feature_gate"] = "feature_gate"
    embedding: int = 32
    augment: bool = True
    """Whether training applies random flips and 90° rotations."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.windows)) != len(self.windows) or len(self.windows) not in (1, 2):
            raise ValueError(f"windows must be one or two distinct windows, got {self.windows}")
        if not self.widths:
            raise ValueError("widths must not be empty")
        require_at_least(1, widths=min(self.widths), embedding=self.embedding)


def make_search_space(problem: Problem) -> Space:
    """Return the search space, which has wider blocks and larger batches for more rows."""
    epochs = compute_default_epochs(problem)
    is_large = problem.rows >= 10_000
    widths = ((32, 64), (64, 64), (64, 128)) if is_large else ((16, 16), (32,), (16, 32, 32))
    return {
        "windows": Choice((*combinations(problem.windows, 1), *combinations(problem.windows, 2))),
        "widths": Choice(((32, 32), *widths)),
        "residual": Choice((True, False)),
        "excitation": Choice((False, True)),
        "pooling": Choice(("mean", "flatten")),
        "fusion": Choice(("feature_gate", "scalar_gate", "concat")),
        "dropout": Range(0.0, 0.4),
        "learning_rate": Range(1.5e-3, 1.5e-2, log=True),
        "weight_decay": Range(0.01, 1.0, log=True),
        "loss": Choice(("cross_entropy",) if problem.task == "classes" else ("mse", "huber")),
        "batch_size": Choice((64, 128) if problem.rows >= 1000 else (32, 64)),
        "epochs": Choice((epochs // 2, epochs, epochs * 3 // 2)),
    }

"""An ensemble of small networks that share weights: TabM-mini (Gorishniy et al. 2025).

Each member has a separate input scaling, output layer and loss.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, override

import numpy as np
import torch
from safetensors.numpy import load
from torch import Tensor, nn
from torch.nn import functional

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.models.base_network import BaseNetwork, LossFunction
from dsm_platform.models.interface import Choice, Compute, Problem, Space, compute_weighted_moments
from dsm_platform.models.networks import (
    INFERENCE_BATCH_SIZE,
    TrainedNetwork,
    load_network,
    train_network,
)
from dsm_platform.models.param_checks import require_at_least, require_dropout_rate
from dsm_platform.models.schedule import Schedule, compute_default_epochs, make_default_schedule
from dsm_platform.models.tabular.family import Table, TabularFamily, serialise_arrays
from dsm_platform.models.tabular.features import TabularParams
from dsm_platform.models.tabular.importance import MAX_Z_SCORE, get_feature_importances

EMBEDDING_FILE = "embedding.safetensors"
STEP_CENTRES_SD = (-1, 0, 1)
STEP_HEIGHT = 0.7
STEP_WIDTH_SD = 0.5
MAX_DEFAULT_EPOCHS = 30
"""With more epochs, it overfits a survey of a few hundred samples."""
FOURIER_LENGTH_SCALES_SD = (0.2, 1.3)
"""The range of the distance per radian, in standard deviations of the samples' coordinates."""


@dataclass(frozen=True, kw_only=True)
class TabmParams(TabularParams, Schedule):
    """The hyperparameters of `tabm`."""

    batch_size: int = 256
    learning_rate: float = 5e-3
    dropout: float = 0.3
    input_dropout: float = 0.2
    members: int = 4
    width: int = 96
    features: int = 96
    """The maximum number of features, which are selected by importance."""
    waves: int = 32
    """The number of random Fourier frequencies on the coordinates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, members=self.members, width=self.width, features=self.features)
        require_at_least(0, waves=self.waves)
        require_dropout_rate(input_dropout=self.input_dropout)


@dataclass(frozen=True)
class Embedding:
    """Soft steps of the features, and random Fourier features (Rahimi and Recht 2007) of location.

    A network is slow to learn a threshold from a raw value, or a local anomaly from raw
    coordinates. Field names are stored tensor names.
    """

    moments: FloatArray
    """(2, features): means and standard deviations."""
    kept: IntArray
    """The indices of the selected features."""
    gains: FloatArray
    """The scale factor of each selected feature."""
    placed: IntArray
    """The indices of the features that are oblique coordinates."""
    frequencies: FloatArray
    """(oblique coordinates, waves)"""

    @classmethod
    def fit(cls, table: Table, params: TabmParams, seed: int) -> Self:
        """Select the most important features of `table`, and draw the Fourier frequencies."""
        rng = np.random.default_rng(seed)
        importances = get_feature_importances(table)
        if not importances.any():
            importances = np.ones(len(importances))
        selected = np.argsort(-importances, kind="stable")[: params.features]
        gains = np.sqrt(importances[selected] / importances[selected].mean())
        coordinate_columns = np.array(table.coordinate_columns, int)
        axis_count = len(coordinate_columns)
        frequency_count = params.waves if axis_count else 0
        directions = rng.normal(size=(axis_count, frequency_count))
        scales = rng.uniform(*FOURIER_LENGTH_SCALES_SD, frequency_count) * np.sqrt(axis_count / 2)
        moments = compute_weighted_moments(table.features, table.relative_weights)
        return cls(moments, selected, gains, coordinate_columns, directions / scales)

    @property
    def width(self) -> int:
        """The number of output columns."""
        return (1 + len(STEP_CENTRES_SD)) * len(self.kept) + 2 * self.frequencies.shape[1]

    def __call__(self, rows: FloatArray) -> Tensor:
        """Return the (n, width) embedding of (n, features) `rows`."""
        z_scores = (rows - self.moments[0]) / self.moments[1]
        clipped = np.clip(z_scores[:, self.kept], -MAX_Z_SCORE, MAX_Z_SCORE, dtype=np.float32)
        steps = [
            STEP_HEIGHT * np.tanh((clipped - centre) / STEP_WIDTH_SD) for centre in STEP_CENTRES_SD
        ]
        phases = (z_scores[:, self.placed] @ self.frequencies).astype(np.float32)
        scaled = [columns * self.gains for columns in (clipped, *steps)]
        embedded = np.hstack([*scaled, np.cos(phases), np.sin(phases)], dtype=np.float32)
        return torch.from_numpy(embedded)


class ByteDropout(nn.Dropout):
    """Dropout that draws one random byte per unit, not eight. `p` is rounded down to 256ths."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        words = torch.empty(input.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        random_bytes = words.view(torch.uint8)[: input.numel()].view(input.shape).float()
        threshold = int(256 * self.p)
        return input * random_bytes.ge_(threshold).mul_(256 / (256 - threshold))


class TabmNet(BaseNetwork):
    """The ensemble as one module, whose output is the mean of its members."""

    def __init__(self, input_count: int, params: TabmParams, output_count: int) -> None:
        super().__init__()
        width = params.width
        self.output_count = output_count
        self.input_dropout = ByteDropout(params.input_dropout)
        self.scaling = nn.Parameter(torch.randn(params.members, 1, input_count).sign())
        self.first = nn.Linear(input_count, width)
        self.shared = nn.Sequential(
            nn.ReLU(),
            ByteDropout(params.dropout),
            nn.Linear(width, width),
            nn.ReLU(),
            ByteDropout(params.dropout),
        )
        self.last = nn.Parameter(0.05 * torch.randn(params.members, width, output_count))
        self.bias = nn.Parameter(torch.zeros(output_count))

    def forward_members(self, inputs: Tensor) -> Tensor:
        """Return (members, n, outputs) from (n, inputs)."""
        # Scaling the weights instead of the inputs leaves one matrix product.
        weights = (self.first.weight * self.scaling).flatten(0, 1)
        projected = functional.linear(self.input_dropout(inputs), weights)
        hidden = self.shared(projected.unflatten(1, (len(self.last), -1)) + self.first.bias)
        return hidden.transpose(0, 1) @ self.last + self.bias

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.forward_members(inputs).mean(dim=0)

    @override
    def compute_losses(self, inputs: Tensor, loss_function: LossFunction) -> Tensor:
        member_losses = [loss_function(outputs) for outputs in self.forward_members(inputs)]
        return torch.stack(member_losses).mean(dim=0)


@dataclass(frozen=True)
class TabmLearner:
    """An embedding and the network that was trained on it."""

    embedding: Embedding
    trained: TrainedNetwork

    @property
    def size(self) -> int:
        """The number of network parameters."""
        return self.trained.size

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) predictions for (features, n) `features`."""
        batches = np.array_split(features.T, features.shape[1] // INFERENCE_BATCH_SIZE + 1)
        return self.trained.predict_batches(map(self.embedding, batches), Compute())

    def save(self) -> dict[str, bytes]:
        """Return the files of the network and the embedding."""
        return self.trained.save() | {EMBEDDING_FILE: serialise_arrays(vars(self.embedding))}


class TabM(TabularFamily[TabmParams]):
    """The `tabm` family."""

    params = TabmParams
    tasks = frozenset({"regression", "classes"})

    @override
    def space(self, problem: Problem) -> Space:
        """Return the space without the learning and dropout rates, which barely affect scores."""
        return {
            "oblique": super().space(problem)["oblique"],
            "kriging": Choice(("none", "feature")),
        }

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        return {
            **super().first_trial(problem),
            **make_default_schedule(problem),
            "epochs": min(2 * compute_default_epochs(problem), MAX_DEFAULT_EPOCHS),
            "kriging": "none",
        }

    @override
    def learn(
        self, table: Table, params: TabmParams, seed: int, budget: float, start: Any
    ) -> TabmLearner:
        embedding = start.embedding if start else Embedding.fit(table, params, seed)

        def build_with_inputs(output_count: int) -> tuple[BaseNetwork, Tensor]:
            return TabmNet(embedding.width, params, output_count), embedding(table.features)

        trained = train_network(
            build_with_inputs,
            table.targets.reshape(len(table.targets), -1),
            table.relative_weights,
            is_classification=table.is_classification,
            schedule=params,
            seed=seed,
            compute=Compute(),
            budget=budget,
            start=start.trained if start else None,
        )
        return TabmLearner(embedding, trained)

    @override
    def load_learner(self, files: Mapping[str, bytes], params: TabmParams) -> TabmLearner:
        embedding = Embedding(**load(files[EMBEDDING_FILE]))
        trained = load_network(files, partial(TabmNet, embedding.width, params))
        return TabmLearner(embedding, trained)

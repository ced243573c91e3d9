"""An encoder over the time steps, and a decoder whose single query attends to a window of them.

By default a step attends only to the few before it, and its token encodes the season but not its
index in a window. So overlapping windows share their tokens, in training and on the map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from dsm_platform.models.base_network import BaseNetwork, LossFunction, encode_channels
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.history import EARLIER_STEPS
from dsm_platform.models.inputs import Cells
from dsm_platform.models.param_checks import require_at_least, require_attention_width
from dsm_platform.models.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class TemporalParams(Schedule):
    """The hyperparameters of `temporal_transformer`."""

    width: int = 32
    heads: int = 4
    encoders: int = 1
    reach: int | None = 4
    """The number of steps that a step attends to, itself included. None is full attention."""
    label_steps: int = 3
    """The number of windows that get a sample's label: the last, and those just before it."""
    next_step_weight: float = 0.1
    """The weight of the auxiliary loss on the next step's covariates."""
    noise: float = 0.1
    """The standard deviation of the noise added to the standardised inputs in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, width=self.width, heads=self.heads, encoders=self.encoders)
        if self.reach is not None:
            require_at_least(1, reach=self.reach)
        require_attention_width(self.width, self.heads, even=True)
        if not 1 <= self.label_steps <= EARLIER_STEPS + 1:
            raise ValueError(
                f"label_steps must be in [1, {EARLIER_STEPS + 1}], got {self.label_steps}"
            )
        require_at_least(0, next_step_weight=self.next_step_weight, noise=self.noise)


class TemporalNet(BaseNetwork):
    """The network, on inputs of (n, steps, variables + 2 season terms + static channels)."""

    def __init__(self, encoder: Encoder, output_count: int, params: TemporalParams) -> None:
        super().__init__()
        width = params.width
        self.params = params
        self.output_count = output_count
        self.months = encoder.months
        self.variable_count = len(encoder.series)
        self.attention_span = None
        # A window's first steps are only context, so no decoded token depends on an earlier step.
        self.context_steps = 0
        if params.reach:
            self.attention_span = min(params.reach, self.months // (2 * params.encoders) + 1)
            self.context_steps = params.encoders * (self.attention_span - 1)
        self.embedding = nn.Linear(3 * self.variable_count + 2 + len(encoder.channels), width)
        self.encoders = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, params.heads, 2 * width, 0.0, batch_first=True, norm_first=True
            )
            for _ in range(params.encoders)
        )
        self.query = nn.Linear(width, params.heads)
        self.value = nn.Linear(width, width)
        self.by_lag = nn.Parameter(torch.zeros(params.heads, self.months - self.context_steps))
        self.head = nn.Sequential(
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Dropout(params.dropout),
            nn.Linear(width, output_count),
        )
        self.next_step = nn.Linear(2 * width, self.variable_count)

    @override
    def make_inputs(self, samples: Cells, encoder: Encoder) -> Tensor:
        """Return the steps of the last window, and of the earlier windows that training uses."""
        step_count = self.months + max(1, self.params.label_steps - 1)
        return make_sequence_loader(samples, encoder)(slice(None))[:, -step_count:].clone()

    @override
    def forward(self, steps: Tensor) -> Tensor:
        """Return (n, outputs) for the last window."""
        return self.forward_windows(steps[:, -self.months :])[:, 0]

    def forward_windows(self, steps: Tensor) -> Tensor:
        """Return (n, windows, outputs) for every window of `steps`."""
        return self.head(self._decode_windows(steps)[0])

    @override
    def compute_losses(self, inputs: Tensor, loss_function: LossFunction) -> Tensor:
        noise = self.params.noise * torch.randn_like(inputs)
        noise[..., self.variable_count : self.variable_count + 2] = 0
        decoded, last_tokens = self._decode_windows(inputs + noise)
        predicted = self.head(decoded[:, -self.params.label_steps :])
        # The last window's next step is the month of sampling, which is never read.
        forecasts = self.next_step(torch.cat([decoded, last_tokens], dim=2)[:, :-1])
        next_values = inputs[:, self.months :, : self.variable_count]
        forecast_losses = (forecasts - next_values).square().mean(dim=(1, 2))
        label_losses = torch.stack([loss_function(window) for window in predicted.unbind(dim=1)])
        return label_losses.mean(dim=0) + self.params.next_step_weight * forecast_losses

    def _decode_windows(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's decoder output and last token, both (n, windows, width)."""
        output_shape = (len(steps), steps.shape[1] - self.months + 1, -1)
        if not self.attention_span:
            steps = steps.unfold(1, self.months, 1).transpose(2, 3).flatten(0, 1)
        tokens = self._encode_steps(steps)[:, self.context_steps :]
        lag_count = self.by_lag.shape[1]
        indices = torch.arange(tokens.shape[1], device=steps.device)
        lags = indices[lag_count - 1 :, None] - indices
        is_outside = (lags < 0) | (lags >= lag_count)
        bias = self.by_lag[:, lags.clamp(0, lag_count - 1)].masked_fill(is_outside, -np.inf)
        attention = torch.softmax(self.query(tokens).transpose(1, 2)[:, :, None] + bias, dim=3)
        values = self.value(tokens).unflatten(2, (self.params.heads, -1)).transpose(1, 2)
        decoded = (attention @ values).transpose(1, 2)
        return decoded.reshape(output_shape), tokens[:, lag_count - 1 :].reshape(output_shape)

    def _encode_steps(self, steps: Tensor) -> Tensor:
        """Return the (n, steps, width) tokens."""
        values = steps[..., : self.variable_count]
        seasons = steps[..., self.variable_count : self.variable_count + 2]
        # These products make the phase of a variable's seasonal peak linearly accessible.
        interactions = (values[..., None] * seasons[..., None, :]).flatten(2)
        tokens = self.embedding(torch.cat([steps, interactions], dim=2))
        indices = torch.arange(steps.shape[1], device=steps.device)
        attention_mask = None
        if self.attention_span:
            lags = indices[:, None] - indices
            attention_mask = (lags < 0) | (lags >= self.attention_span)
        else:
            exponents = torch.arange(0, 1, 2 / self.params.width, device=steps.device)
            angles = indices[:, None] * 10_000**-exponents
            tokens = tokens + torch.cat([angles.sin(), angles.cos()], dim=1)
        for layer in self.encoders:
            tokens = layer(tokens, attention_mask)
        return tokens


def make_sequence_loader(cells: Cells, encoder: Encoder) -> Callable[[slice], Tensor]:
    """Return a function from a slice of `cells` to their network inputs for all time steps.

    A missing value encodes as the training mean.
    """
    history = cells.history
    assert history
    series_encoder = Encoder(encoder.series, ())
    series = encode_channels(series_encoder, history.variables, history.values.swapaxes(0, 1))
    shape = (-1, *series.shape[1:])
    static = encode_channels(encoder, cells.layers, cells.centre)[:, None].expand(shape)
    seasons = torch.tensor(history.seasons).transpose(0, 1).expand(shape)

    def load_batch(rows: slice) -> Tensor:
        parts = [part[..., rows].permute(2, 1, 0) for part in (series, seasons, static)]
        return torch.cat(parts, dim=2)

    return load_batch

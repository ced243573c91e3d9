"""The two branches, which read a cell's channels as a sequence, and the head that joins them."""

from dataclasses import dataclass
from typing import Literal, override

import numpy as np
import torch
from torch import Tensor, nn

from dsm_platform.models.base_network import BaseNetwork, encode_channels
from dsm_platform.models.coordinates import LocalFrame, convert_to_lon_lat
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Cells, Samples
from dsm_platform.models.param_checks import require_at_least, require_attention_width
from dsm_platform.models.schedule import Schedule

PositionEncoding = Literal["order", "none", "geographic"]
KERNEL_SIZES = (3, 5, 7, 11)
REGION_FREQUENCY_RANGE = (0.5, 16.0)
"""Radians per standard deviation of the samples' coordinates: from the region to a few fields."""


@dataclass(frozen=True, kw_only=True)
class SequenceParams(Schedule):
    """The hyperparameters of all variants. Defaults are the paper's, except for `frequencies`."""

    width: int = 32
    heads: int = 16
    encoders: int = 5
    filters: int = 16
    """The number of filters in the first convolution. It doubles in each of the other three."""
    frequencies: Literal["region", "paper"] = "region"
    """`paper` initialises all frequencies to 1 on raw degrees, nearly constant across a county."""
    dropout: float = 0.2
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, heads=self.heads, encoders=self.encoders, filters=self.filters)
        require_attention_width(self.width, self.heads, even=True)


class GeoEncoding(nn.Module):
    """A sinusoidal encoding from (n, 2) coordinates to (n, 1, width), with learned frequencies."""

    def __init__(self, params: SequenceParams) -> None:
        super().__init__()
        frequency_count = params.width // 2
        if params.frequencies == "paper":
            initial = np.ones((2, frequency_count))
        else:
            # The axes get opposite orders, or their sum would be equal for (a, b) and (b, a).
            ascending = np.geomspace(*REGION_FREQUENCY_RANGE, frequency_count)
            initial = np.array([ascending, ascending[::-1]])
        self.frequencies = nn.ParameterList(
            torch.tensor(axis_frequencies, dtype=torch.float32) for axis_frequencies in initial
        )

    @override
    def forward(self, coordinates: Tensor) -> Tensor:
        angles = coordinates[:, :, None] * torch.stack(list(self.frequencies))
        return torch.cat([angles.sin(), angles.cos()], dim=2).sum(dim=1, keepdim=True)


class TransformerBranch(nn.Module):
    """A transformer encoder with one token per channel, followed by a linear output layer."""

    def __init__(
        self,
        channel_count: int,
        output_count: int,
        position_encoding: PositionEncoding,
        params: SequenceParams,
    ) -> None:
        super().__init__()
        width = params.width
        self.embedding = nn.Linear(1, width)
        self.geographic = GeoEncoding(params) if position_encoding == "geographic" else None
        order_encoding = torch.zeros(channel_count, width)
        if position_encoding == "order":
            timescales = 10_000 ** (torch.arange(0, width, 2) / width)
            angles = torch.arange(channel_count)[:, None] / timescales
            order_encoding = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
        self.order = nn.Buffer(order_encoding, persistent=False)
        self.encoders = nn.Sequential(
            *(EncoderBlock(params, normalise_input=index > 0) for index in range(params.encoders))
        )
        self.end = nn.Sequential(
            nn.LayerNorm(width), nn.Flatten(), nn.Linear(channel_count * width, output_count)
        )

    @override
    def forward(self, channels: Tensor, coordinates: Tensor) -> Tensor:
        tokens = self.embedding(channels[:, :, None]) + self.order
        if self.geographic is not None:
            tokens = tokens + self.geographic(coordinates)
        return self.end(self.encoders(tokens))


class EncoderBlock(nn.Module):
    """A pre-norm encoder block. The first block's attention reads its input unnormalised."""

    def __init__(self, params: SequenceParams, normalise_input: bool) -> None:
        super().__init__()
        width = params.width
        self.norm = nn.LayerNorm(width) if normalise_input else nn.Identity()
        self.attention = nn.MultiheadAttention(width, params.heads, batch_first=True)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        normalised = self.norm(tokens)
        tokens = tokens + self.attention(normalised, normalised, normalised, need_weights=False)[0]
        return tokens + self.feed(tokens)


def build_cnn_branch(length: int, output_count: int, params: SequenceParams) -> nn.Sequential:
    """Return the CNN of the paper's Table 3, for a sequence of `length` channels.

    A convolution is padded if its kernel is at least as long as the remaining sequence.
    """
    layers: list[nn.Module] = [nn.Unflatten(1, (1, length))]
    depth = 1
    for index, kernel_size in enumerate(KERNEL_SIZES):
        filter_count = params.filters << index
        padding = 0 if length > kernel_size else kernel_size // 2
        layers += [
            nn.Conv1d(depth, filter_count, kernel_size, padding=padding),
            nn.BatchNorm1d(filter_count),
            nn.ReLU(),
        ]
        depth = filter_count
        length += 2 * padding - kernel_size + 1
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(depth * length, 32), nn.ReLU(), nn.Linear(32, output_count)
    )


class SequenceNet(BaseNetwork):
    """One or both branches, on (n, channels + 2): a cell's channels, then its coordinates."""

    def __init__(
        self,
        channel_count: int,
        output_count: int,
        position_encoding: PositionEncoding | None,
        has_cnn: bool,
        params: SequenceParams,
    ) -> None:
        super().__init__()
        self.output_count = output_count
        self.uses_degrees = params.frequencies == "paper"
        self.frame = nn.Buffer(torch.zeros(3, 3, dtype=torch.float64))
        self.transformer = None
        if position_encoding:
            self.transformer = TransformerBranch(
                channel_count, output_count, position_encoding, params
            )
        self.convolutions = None
        if has_cnn:
            self.convolutions = build_cnn_branch(channel_count, output_count, params)
        self.head = nn.Sequential()
        if position_encoding and has_cnn:
            self.head = nn.Sequential(
                nn.Linear(2 * output_count, 64),
                nn.ReLU(),
                nn.Dropout(params.dropout),
                nn.Linear(64, output_count),
            )

    @override
    def fit_buffers(self, samples: Samples) -> None:
        self.frame.copy_(torch.from_numpy(LocalFrame.fit(samples.places).vectors))

    @override
    def make_inputs(self, samples: Cells, encoder: Encoder) -> Tensor:
        if self.uses_degrees:
            coordinates = convert_to_lon_lat(samples.places)
        else:
            coordinates = LocalFrame(self.frame.cpu().numpy()).project_points(samples.places)
        channels = encode_channels(encoder, samples.layers, samples.centre)
        return torch.cat([channels, torch.from_numpy(coordinates).float()]).T.contiguous()

    @override
    def forward(self, rows: Tensor) -> Tensor:
        channels = rows[:, :-2]
        branch_outputs = []
        if self.transformer is not None:
            branch_outputs.append(self.transformer(channels, rows[:, -2:]))
        if self.convolutions is not None:
            branch_outputs.append(self.convolutions(channels))
        return self.head(torch.cat(branch_outputs, dim=1))

"""Convolutions along a cell's channels, then CBAM, a transformer encoder and a classifier."""

from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn

from dsm_platform.models.base_network import BaseNetwork, encode_channels
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Cells
from dsm_platform.models.param_checks import require_at_least, require_attention_width
from dsm_platform.models.schedule import Schedule

# The reduction ratio and the kernel size that Woo et al. (2018) recommend.
CBAM_REDUCTION = 16
CBAM_KERNEL_SIZE = 7


@dataclass(frozen=True, kw_only=True)
class MacnnParams(Schedule):
    """The hyperparameters of `macnn` and its ablations."""

    width: int = 32
    """The width of the second convolution and the encoder, twice that of the first convolution."""
    heads: int = 4
    encoders: int = 1
    hidden: int = 64
    """The number of units in the fully connected layer."""
    learning_rate: float = 3e-3
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, heads=self.heads, encoders=self.encoders, hidden=self.hidden)
        require_at_least(2, width=self.width)
        require_attention_width(self.width, self.heads, even=False)


class Cbam(nn.Module):
    """Channel attention, then spatial attention, on (n, feature maps, positions)."""

    def __init__(self, map_count: int) -> None:
        super().__init__()
        bottleneck = max(4, map_count // CBAM_REDUCTION)
        self.shared = nn.Sequential(
            nn.Linear(map_count, bottleneck), nn.ReLU(), nn.Linear(bottleneck, map_count)
        )
        self.spatial = nn.Conv1d(2, 1, CBAM_KERNEL_SIZE, padding="same")

    @override
    def forward(self, maps: Tensor) -> Tensor:
        # The attention weights are doubled, so that they start near 1 and do not slow learning.
        channel_logits = self.shared(maps.mean(dim=2)) + self.shared(maps.amax(dim=2))
        maps = maps * 2 * torch.sigmoid(channel_logits)[:, :, None]
        pooled = torch.stack([maps.mean(dim=1), maps.amax(dim=1)], dim=1)
        return maps * 2 * torch.sigmoid(self.spatial(pooled))


class SelfAttention(nn.Module):
    """A transformer encoder over positions. A learned embedding identifies their covariates."""

    def __init__(self, position_count: int, params: MacnnParams) -> None:
        super().__init__()
        width = params.width
        self.position = nn.Parameter(0.02 * torch.randn(position_count, width))
        self.encoders = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, params.heads, 2 * width, 0.0, batch_first=True)
                for _ in range(params.encoders)
            )
        )

    @override
    def forward(self, maps: Tensor) -> Tensor:
        return self.encoders(maps.transpose(1, 2) + self.position)


class MacnnNet(BaseNetwork):
    """The network or one of its ablations, on (n, channels)."""

    def __init__(
        self,
        channel_count: int,
        output_count: int,
        has_cbam: bool,
        has_transformer: bool,
        params: MacnnParams,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Unflatten(1, (1, channel_count))]
        depth = 1
        position_count = channel_count
        for width in (params.width // 2, params.width):
            layers += [nn.Conv1d(depth, width, 3, padding="same"), nn.ReLU()]
            depth = width
            if position_count > 1:
                layers.append(nn.MaxPool1d(2, stride=1))
                position_count -= 1
        if has_cbam:
            layers.append(Cbam(depth))
        if has_transformer:
            layers.append(SelfAttention(position_count, params))
        self.output_count = output_count
        self.body = nn.Sequential(*layers, nn.Flatten())
        self.head = nn.Sequential(
            nn.Linear(depth * position_count, params.hidden),
            nn.ReLU(),
            nn.Dropout(params.dropout),
            nn.Linear(params.hidden, output_count),
        )

    @override
    def make_inputs(self, samples: Cells, encoder: Encoder) -> Tensor:
        return encode_channels(encoder, samples.layers, samples.centre).T.contiguous()

    @override
    def forward(self, channels: Tensor) -> Tensor:
        return self.head(self.body(channels))

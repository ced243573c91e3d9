"""The network in its training form, on patches of (n, channels, window, window).

Nothing is padded, convolutions are 1 × 1 once the feature map is one cell, flattening is a
convolution, and excitation follows pooling. So the result is independent of the patch's position
in a tile.
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsm_platform.models.base_network import BaseNetwork, encode_channels
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Samples
from dsm_platform.models.patch_cnn.params import CnnParams


def trim_border(maps: Tensor, border_px: int) -> Tensor:
    """Return (..., height, width) `maps` without `border_px` cells on each side."""
    return maps[..., border_px:-border_px, border_px:-border_px] if border_px else maps


class ConvBlock(nn.Module):
    """An unpadded convolution, batch norm, an optional shortcut, and SiLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel_px: int, residual: bool) -> None:
        super().__init__()
        self.kernel_px = kernel_px
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_px, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.shortcut: nn.Module | None = None
        if residual and in_channels == out_channels:
            self.shortcut = nn.Identity()
        elif residual:
            self.shortcut = nn.Conv2d(in_channels, out_channels, 1, bias=False)

    @override
    def forward(self, maps: Tensor) -> Tensor:
        output = self.norm(self.conv(maps))
        if self.shortcut is not None:
            output = output + self.shortcut(trim_border(maps, self.kernel_px // 2))
        return functional.silu(output)


class Branch(nn.Module):
    """The layers that map one window to an embedding."""

    def __init__(self, channel_count: int, window_px: int, params: CnnParams) -> None:
        super().__init__()
        self.window_px = window_px
        self.left_px = window_px
        """The side of the feature map after the last block."""
        self.conv_blocks = []
        for width in params.widths:
            kernel_px = min(3, self.left_px)
            self.conv_blocks.append(ConvBlock(channel_count, width, kernel_px, params.residual))
            channel_count = width
            self.left_px -= kernel_px - 1
        self.blocks = nn.Sequential(*self.conv_blocks)
        self.flatten = None
        if params.pooling == "flatten" and self.left_px > 1:
            self.flatten = nn.Conv2d(channel_count, channel_count, self.left_px)
        self.excite = None
        if params.excitation:
            bottleneck = max(4, channel_count // 4)
            self.excite = nn.Sequential(
                nn.Linear(channel_count, bottleneck),
                nn.SiLU(),
                nn.Linear(bottleneck, channel_count),
                nn.Sigmoid(),
            )
        self.embedding = nn.Linear(channel_count, params.embedding)

    def extract_features(self, patches: Tensor) -> Tensor:
        """Return the pooled (n, width) feature maps of the central window of `patches`."""
        maps = self.blocks(trim_border(patches, (patches.shape[-1] - self.window_px) // 2))
        if self.flatten is None:
            return maps.mean(dim=(2, 3))
        return functional.linear(maps.flatten(1), self.flatten.weight.flatten(1), self.flatten.bias)

    def embed(self, features: Tensor) -> Tensor:
        """Return (n, embedding) from pooled (n, width) `features`."""
        if self.excite is not None:
            features = features * self.excite(features)
        return self.embedding(features)


class PatchNet(BaseNetwork):
    """One branch per window, the fusion of their embeddings, and an MLP head."""

    def __init__(self, channel_count: int, output_count: int, params: CnnParams) -> None:
        super().__init__()
        self.output_count = output_count
        self.halo_px = max(params.windows) // 2
        self.augment = params.augment
        self.branches = [Branch(channel_count, window, params) for window in params.windows]
        self.registered = nn.ModuleList(self.branches)
        width = params.embedding
        is_gated = len(params.windows) == 2 and params.fusion != "concat"
        gate_count = 1 if params.fusion == "scalar_gate" else width
        self.gate = nn.Linear(4 * width, gate_count) if is_gated else None
        self.head = nn.Sequential(
            nn.Dropout(params.dropout),
            nn.Linear(width if is_gated else width * len(params.windows), width),
            nn.SiLU(),
            nn.Dropout(params.dropout),
            nn.Linear(width, output_count),
        )

    @override
    def make_inputs(self, samples: Samples, encoder: Encoder) -> Tensor:
        channels = encode_channels(encoder, samples.layers, samples.patches(2 * self.halo_px + 1))
        return channels.transpose(0, 1).contiguous()

    @override
    def augment_inputs(self, inputs: Tensor) -> Tensor:
        """Apply one of the square's eight symmetries to the batch, at random."""
        if not self.augment:
            return inputs
        should_transpose, *flips = torch.randint(2, (3,)).tolist()
        if should_transpose:
            inputs = inputs.transpose(2, 3)
        flipped_axes = [axis for axis, flip in zip((2, 3), flips, strict=True) if flip]
        return inputs.flip(flipped_axes).contiguous()

    @override
    def forward(self, patches: Tensor) -> Tensor:
        embeddings = [branch.embed(branch.extract_features(patches)) for branch in self.branches]
        return self.forward_embeddings(embeddings)

    def forward_embeddings(self, embeddings: list[Tensor]) -> Tensor:
        """Return (n, outputs) from each branch's (n, embedding)."""
        if self.gate is None:
            return self.head(embeddings[0] if len(embeddings) == 1 else torch.cat(embeddings, 1))
        a, b = embeddings
        gate = torch.sigmoid(self.gate(torch.cat([a, b, (a - b).abs(), a * b], 1)))
        return self.head(torch.lerp(b, a, gate))

"""Fully convolutional inference for an ensemble of patch networks.

Batch norm and the shortcut are folded into each convolution, tiles are split into square chunks
that fit in the cache, and chunks with no cell to map are skipped.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.models.interface import Compute, Precision
from dsm_platform.models.patch_cnn.network import Branch, ConvBlock, PatchNet, trim_border
from dsm_platform.models.torch_setup import use_deterministic_inference

CHUNK_PX = {"cpu": 128, "cuda": 512}
SHAPE_STEP_PX = 32
"""Chunks are padded to a multiple of this, because oneDNN caches a kernel for every shape."""
DTYPES: dict[Precision, torch.dtype] = {"float32": torch.float32, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Convolution:
    """An unpadded 2D convolution with fixed parameters."""

    weight: Tensor
    bias: Tensor

    def __call__(self, maps: Tensor) -> Tensor:
        """Return the convolution of (n, channels, height, width) `maps`."""
        return functional.conv2d(maps, self.weight, self.bias)


def fold_block(block: ConvBlock) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the one convolution that equals `block` without its SiLU."""
    norm = block.norm
    assert norm.running_var is not None
    assert norm.running_mean is not None
    gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
    weight = block.conv.weight * gain[:, None, None, None]
    centre = block.kernel_px // 2
    if isinstance(block.shortcut, nn.Conv2d):
        weight[:, :, centre, centre] += block.shortcut.weight[:, :, 0, 0]
    elif block.shortcut is not None:
        weight[:, :, centre, centre] += torch.eye(len(weight), device=weight.device)
    return weight, norm.bias - gain * norm.running_mean


class FoldedEnsemble:
    """Patch networks of one configuration, prepared for inference on tiles."""

    def __init__(self, networks: Sequence[PatchNet], compute: Compute) -> None:
        self.device = compute.device
        self.dtype = DTYPES[compute.precision]
        self.halo_px = networks[0].halo_px
        with torch.no_grad():
            self.convolutions = [
                [list(map(self._make_convolution, branch.conv_blocks)) for branch in net.branches]
                for net in networks
            ]
        self.networks = [copy.deepcopy(net).eval().to(self.device, self.dtype) for net in networks]

    def predict(self, channels: Tensor, rows: IntArray, cols: IntArray) -> FloatArray:
        """Return (networks, cells, outputs) from (channels, height + 2 halo, width + 2 halo)."""
        chunk_px = CHUNK_PX[self.device]
        padding_px = 2 * self.halo_px
        output_count = self.networks[0].output_count
        predicted = np.empty((len(self.networks), len(rows), output_count), np.float32)
        chunk_ids = rows // chunk_px * channels.shape[2] + cols // chunk_px
        with use_deterministic_inference():
            for chunk_id in np.unique(chunk_ids):
                cells = np.flatnonzero(chunk_ids == chunk_id)
                top = int(rows[cells].min())
                left = int(cols[cells].min())
                chunk_rows = rows[cells] - top
                chunk_cols = cols[cells] - left
                height = _compute_padded_size(chunk_rows)
                width = _compute_padded_size(chunk_cols)
                maps = self._allocate_maps(len(channels), height + padding_px, width + padding_px)
                chunk = channels[:, top : top + maps.shape[2], left : left + maps.shape[3]]
                maps[0, :, : chunk.shape[1], : chunk.shape[2]] = chunk
                predicted[:, cells] = self._predict_chunk(maps)[:, chunk_rows * width + chunk_cols]
        return predicted

    def _predict_chunk(self, maps: Tensor) -> FloatArray:
        """Return (networks, height × width, outputs)."""
        outputs = []
        for network, by_branch in zip(self.networks, self.convolutions, strict=True):
            embeddings = [
                self._embed_branch(branch, convolutions, maps)
                for branch, convolutions in zip(network.branches, by_branch, strict=True)
            ]
            outputs.append(network.forward_embeddings(embeddings))
        return torch.stack(outputs).float().cpu().numpy()

    def _embed_branch(
        self, branch: Branch, convolutions: list[Convolution], maps: Tensor
    ) -> Tensor:
        """Return (height × width, embedding)."""
        maps = trim_border(maps, self.halo_px - branch.window_px // 2)
        for convolution in convolutions:
            maps = functional.silu(convolution(maps), inplace=True)
        if branch.flatten is not None:
            maps = branch.flatten(maps)
        elif branch.left_px > 1:
            maps = functional.avg_pool2d(maps, (1, branch.left_px), 1)
            maps = functional.avg_pool2d(maps, (branch.left_px, 1), 1)
        return branch.embed(maps[0].permute(1, 2, 0).flatten(0, 1))

    def _make_convolution(self, block: ConvBlock) -> Convolution:
        weight, bias = fold_block(block)
        weight = weight.to(self.device, self.dtype, memory_format=torch.channels_last)
        return Convolution(weight, bias.to(self.device, self.dtype))

    def _allocate_maps(self, channel_count: int, height: int, width: int) -> Tensor:
        """Return zeros of (1, channels, height, width) in channels-last memory order."""
        zeros = torch.zeros((1, height, width, channel_count), device=self.device, dtype=self.dtype)
        return zeros.permute(0, 3, 1, 2)


def _compute_padded_size(indices: IntArray) -> int:
    """Return the smallest multiple of SHAPE_STEP_PX that exceeds all `indices`."""
    return (int(indices.max()) // SHAPE_STEP_PX + 1) * SHAPE_STEP_PX

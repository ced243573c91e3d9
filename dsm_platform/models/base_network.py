"""The PyTorch module interface that the training loop and the network families share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from dsm_platform.arrays import FloatArray
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Samples

MAX_INPUT_SD = 10.0
"""Inputs are clamped to this, so that one outlier cell cannot distort its entire neighbourhood."""
LossFunction = Callable[[Tensor], Tensor]
"""Maps (n, outputs) predictions to (n,) losses against a batch's targets."""


class BaseNetwork(nn.Module):
    """A network that ends in a `head`, which contains its dropout layers.

    The attribute names of submodules, parameters and buffers are stored tensor names.
    """

    head: nn.Module
    output_count: int
    halo_px = 0

    def fit_buffers(self, samples: Samples) -> None:
        """Set any buffers that depend on the training `samples`."""

    def make_inputs(self, samples: Samples, encoder: Encoder) -> Tensor:
        """Return the (n, ...) input tensor for `samples`."""
        raise NotImplementedError

    def augment_inputs(self, inputs: Tensor) -> Tensor:
        """Return a training batch with data augmentation applied."""
        return inputs

    def compute_losses(self, inputs: Tensor, loss_function: LossFunction) -> Tensor:
        """Return the (n,) training losses of a batch."""
        return loss_function(self(self.augment_inputs(inputs)))


def encode_channels(encoder: Encoder, layers: Sequence[str], values: FloatArray) -> Tensor:
    """Return (layers, ...) `values` as a (channels, ...) tensor, clamped to MAX_INPUT_SD."""
    return torch.from_numpy(encoder.encode(layers, values)).clamp_(-MAX_INPUT_SD, MAX_INPUT_SD)

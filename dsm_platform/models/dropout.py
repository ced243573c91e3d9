"""Monte Carlo dropout (Gal and Ghahramani 2016). Layers before the first dropout run only once."""

from typing import override

import torch
from torch import Tensor, nn

BATCH_SIZE = 512


class MonteCarloHead(nn.Module):
    """A network head that returns (n, passes): one output for each dropout pass.

    A pass drops the same units at every cell, so it is one thinned network over the entire map and
    tiles have no seams. Each mask is folded into the weights of the linear layer that follows it.
    """

    def __init__(self, head: nn.Sequential, pass_count: int) -> None:
        super().__init__()
        first_dropout = next(i for i, layer in enumerate(head) if isinstance(layer, nn.Dropout))
        self.shared_layers = head[:first_dropout]
        self.per_pass_layers = nn.ModuleList()
        generator = torch.Generator().manual_seed(0)
        layers = iter(list(head)[first_dropout:])
        for layer in layers:
            if isinstance(layer, nn.Dropout):
                masked = _MaskedLinear(next(layers), layer.p, pass_count, generator)
                self.per_pass_layers.append(masked)
            else:
                self.per_pass_layers.append(layer)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        outputs = []
        for batch in self.shared_layers(inputs).split(BATCH_SIZE):
            for layer in self.per_pass_layers:
                batch = layer(batch)
            outputs.append(batch[..., 0].T)
        return torch.cat(outputs)


class _MaskedLinear(nn.Module):
    """A linear layer with one fixed dropout mask on its inputs for each pass."""

    def __init__(
        self, linear: nn.Module, rate: float, pass_count: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        assert isinstance(linear, nn.Linear)
        keep_mask = torch.rand(pass_count, linear.in_features, 1, generator=generator) >= rate
        self.weights = nn.Parameter(keep_mask * linear.weight.detach().T / (1 - rate))
        self.bias = linear.bias

    @override
    def forward(self, rows: Tensor) -> Tensor:
        """Return (passes, n, outputs) from (n, inputs) or (passes, n, inputs)."""
        if rows.ndim == 2:
            return torch.einsum("ni,pio->pno", rows, self.weights) + self.bias
        return rows @ self.weights + self.bias

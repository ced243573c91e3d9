"""The temporal transformer as a family."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import torch

from dsm_platform.arrays import FloatArray
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Block
from dsm_platform.models.interface import BlockPredictor, Choice, Compute, Problem, Range, Space
from dsm_platform.models.networks import NetworkFamily, NetworkModel
from dsm_platform.models.schedule import compute_default_epochs
from dsm_platform.models.temporal.network import TemporalNet, TemporalParams, make_sequence_loader
from dsm_platform.models.torch_setup import use_deterministic_inference

CELLS_PER_BATCH = {"cpu": 64, "cuda": 8192}
"""On a CPU, the batch is sized so that the attention matrices fit in the cache."""


class TemporalTransformer(NetworkFamily[TemporalParams]):
    """The `temporal_transformer` family."""

    params = TemporalParams
    reads = frozenset({"centre", "series"})
    presets = {
        "paper": {
            "reach": None,
            "batch_size": 1024,
            "learning_rate": 1e-4,
            "epochs": 40,
            "weight_decay": 0.0,
            "noise": 0.0,
            "next_step_weight": 1.0,
        }
    }

    @override
    def space(self, problem: Problem) -> Space:
        epochs = self.first_trial(problem)["epochs"]
        return {
            "width": Choice((16, 32, 48)),
            "encoders": Range(1, 2),
            "reach": Choice((2, 4, 6)),
            "learning_rate": Range(2e-3, 1.5e-2, log=True),
            "weight_decay": Range(0.01, 1.0, log=True),
            "dropout": Range(0.0, 0.3),
            "noise": Range(0.02, 0.4, log=True),
            "epochs": Choice((epochs, 2 * epochs)),
        }

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        # Each sample contributes several windows, so half the default epochs are enough.
        return super().first_trial(problem) | {"epochs": compute_default_epochs(problem) // 2}

    @override
    def has_dropout(self, params: TemporalParams) -> bool:
        return False

    @override
    def select_channels(self, encoder: Encoder) -> Encoder:
        return encoder.drop_summaries()

    @override
    def build(self, encoder: Encoder, output_count: int, params: TemporalParams) -> TemporalNet:
        return TemporalNet(encoder, output_count, params)

    @override
    def block_predictor(self, models: Sequence[NetworkModel], compute: Compute) -> BlockPredictor:
        def predict_all_windows(block: Block) -> FloatArray:
            """Return the raw (models, cells, windows, outputs) network outputs."""
            load_batch = make_sequence_loader(block, models[0].encoder)
            batch_size = CELLS_PER_BATCH[compute.device]
            networks = [model.network.to(compute.device).eval() for model in models]
            outputs = []
            with use_deterministic_inference():
                for start in range(0, len(block), batch_size):
                    batch = load_batch(slice(start, start + batch_size)).to(compute.device)
                    batch_outputs = [network.forward_windows(batch) for network in networks]
                    outputs.append(torch.stack(batch_outputs).cpu())
            return torch.cat(outputs, dim=1).numpy()

        def predict_block(block: Block) -> FloatArray:
            history = block.history
            assert history
            by_window = history.get_or_compute(
                predict_all_windows, lambda: predict_all_windows(block)
            )
            outputs = by_window[:, :, history.window.start]
            return np.stack(
                [
                    model.transform_outputs(output)
                    for model, output in zip(models, outputs, strict=True)
                ]
            )

        return predict_block

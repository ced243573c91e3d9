"""The patch network as a family."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.models.base_network import encode_channels
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Block
from dsm_platform.models.interface import BlockPredictor, Compute, Problem, Space
from dsm_platform.models.networks import NetworkFamily, NetworkModel
from dsm_platform.models.patch_cnn.folded import FoldedEnsemble
from dsm_platform.models.patch_cnn.network import PatchNet
from dsm_platform.models.patch_cnn.params import CnnParams, make_search_space


class PatchCnn(NetworkFamily[CnnParams]):
    """The `patch_cnn` family."""

    params = CnnParams
    reads = frozenset({"window"})
    reduced_precision = True

    @override
    def space(self, problem: Problem) -> Space:
        return make_search_space(problem)

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        extreme_windows = {problem.windows[0], problem.windows[-1]}
        return super().first_trial(problem) | {"windows": tuple(sorted(extreme_windows))}

    @override
    def windows(self, params: CnnParams) -> tuple[int, ...]:
        return params.windows

    @override
    def select_channels(self, encoder: Encoder) -> Encoder:
        return encoder.drop_summaries()

    @override
    def build(self, encoder: Encoder, output_count: int, params: CnnParams) -> PatchNet:
        return PatchNet(len(encoder.channels), output_count, params)

    @override
    def block_predictor(self, models: Sequence[NetworkModel], compute: Compute) -> BlockPredictor:
        ensemble = FoldedEnsemble([model.network for model in models], compute)

        def predict_block(block: Block) -> FloatArray:
            values = block.with_halo(ensemble.halo_px)
            channels = encode_channels(models[0].encoder, block.layers, values)
            outputs = ensemble.predict(channels, block.rows, block.cols)
            return np.stack(
                [
                    model.transform_outputs(output)
                    for model, output in zip(models, outputs, strict=True)
                ]
            )

        return predict_block

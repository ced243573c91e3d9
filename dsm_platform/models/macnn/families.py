"""The paper's three networks as families."""

from typing import ClassVar, override

from dsm_platform.models.encoding import Encoder
from dsm_platform.models.interface import Choice, Problem, Range, Space
from dsm_platform.models.macnn.network import MacnnNet, MacnnParams
from dsm_platform.models.networks import NetworkFamily
from dsm_platform.models.schedule import compute_default_epochs


class Macnn(NetworkFamily[MacnnParams]):
    """The full model: a 1D CNN with CBAM and a transformer encoder."""

    params = MacnnParams
    reads = frozenset({"centre"})
    presets = {"paper": {"width": 256, "heads": 8, "learning_rate": 1e-5, "weight_decay": 0.01}}
    has_cbam: ClassVar[bool] = True
    has_transformer: ClassVar[bool] = True

    @override
    def space(self, problem: Problem) -> Space:
        epochs = compute_default_epochs(problem)
        space: dict[str, Choice | Range] = {
            "width": Choice((16, 32, 64)),
            "learning_rate": Range(1e-3, 1e-2, log=True),
            "weight_decay": Range(0.01, 1.0, log=True),
            "dropout": Range(0.0, 0.4),
            "epochs": Choice((epochs, 2 * epochs)),
        }
        if self.has_transformer:
            space |= {"heads": Choice((2, 4, 8)), "encoders": Range(1, 2)}
        return space

    @override
    def build(self, encoder: Encoder, output_count: int, params: MacnnParams) -> MacnnNet:
        return MacnnNet(
            len(encoder.channels), output_count, self.has_cbam, self.has_transformer, params
        )


class CbamCnn(Macnn):
    """The ablation without the transformer encoder."""

    has_transformer = False


class PlainCnn(CbamCnn):
    """The ablation with neither CBAM nor the transformer encoder."""

    has_cbam = False

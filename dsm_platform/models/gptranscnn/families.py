"""The paper's seven models as families."""

from dataclasses import asdict
from typing import ClassVar, override

from dsm_platform.models.encoding import Encoder
from dsm_platform.models.gptranscnn.network import PositionEncoding, SequenceNet, SequenceParams
from dsm_platform.models.interface import Choice, Problem, Range, Space
from dsm_platform.models.networks import NetworkFamily


class GpTransCnn(NetworkFamily[SequenceParams]):
    """The full model: a transformer with geographic positional encoding, and a 1D CNN."""

    params = SequenceParams
    reads = frozenset({"centre", "coordinates"})
    presets = {
        "paper": {
            name: value
            for name, value in asdict(SequenceParams(frequencies="paper")).items()
            if name not in ("epochs", "loss")
        }
    }
    position_encoding: ClassVar[PositionEncoding | None] = "geographic"
    """The transformer's positional encoding, or None for no transformer."""
    has_cnn: ClassVar[bool] = True

    @override
    def space(self, problem: Problem) -> Space:
        space: dict[str, Choice | Range] = {
            "learning_rate": Range(3e-4, 3e-3, log=True),
            "batch_size": Choice((32, 64)),
            "weight_decay": Choice((0.0, 0.05, 0.5)),
        }
        if self.position_encoding:
            space["width"] = Choice((16, 32, 64))
            space["heads"] = Choice((4, 8, 16))
            space["encoders"] = Range(2, 6)
        if self.has_cnn:
            space["filters"] = Choice((8, 16))
        if self.position_encoding and self.has_cnn:
            space["dropout"] = Range(0.05, 0.35)
        return space

    @override
    def has_dropout(self, params: SequenceParams) -> bool:
        # The only dropout layer is in the head that joins the two branches.
        return bool(self.position_encoding and self.has_cnn and params.dropout)

    @override
    def build(self, encoder: Encoder, output_count: int, params: SequenceParams) -> SequenceNet:
        return SequenceNet(
            len(encoder.channels), output_count, self.position_encoding, self.has_cnn, params
        )


class TransCnn(GpTransCnn):
    """A transformer that encodes the channels' order, and a 1D CNN."""

    position_encoding = "order"


class NpTransCnn(GpTransCnn):
    """A transformer without positional encoding, and a 1D CNN."""

    position_encoding = "none"


class GpTransformer(GpTransCnn):
    """A transformer with geographic positional encoding."""

    has_cnn = False


class Transformer(GpTransformer):
    """A transformer that encodes the channels' order."""

    position_encoding = "order"


class NpTransformer(GpTransformer):
    """A transformer without positional encoding."""

    position_encoding = "none"


class Cnn1d(GpTransCnn):
    """A 1D CNN without a transformer."""

    position_encoding = None

"""The shared preprocessing: scaling and indicators, fitted on training rows and bound by name."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.errors import GuardError, InputError
from dsm_platform.models.history import SUMMARY_STATISTICS, list_summary_names
from dsm_platform.models.inputs import Cells, Samples

CONSTANT_SERIES_SD = 1e30
"""The scale of a series variable that is constant in training. It always encodes as its mean."""


@dataclass(frozen=True)
class Channel:
    """A continuous layer, or the indicator of one `level` of a categorical layer."""

    layer: str
    level: float | None
    mean: float
    sd: float


@dataclass(frozen=True)
class Encoder:
    """The mapping from named layers to a model's input channels."""

    channels: tuple[Channel, ...]
    levels: tuple[tuple[str, tuple[float, ...]], ...]
    """Each categorical layer, with the codes that occur in training."""
    series: tuple[Channel, ...] = ()
    """The scaling of each series variable."""
    months: int = 0

    @classmethod
    def fit(
        cls, samples: Samples, categorical: Collection[str], pruned: Collection[str] = ()
    ) -> Self:
        """Fit an encoder to the layers of `samples` that are not in `pruned`.

        Layers in `categorical` become indicators. Channels that are constant in training are
        dropped, because their weights would be untrained.
        """
        channels = []
        levels = []
        for layer, values in zip(samples.layers, samples.centre.astype(np.float64), strict=True):
            if layer in pruned:
                continue
            columns: dict[float | None, FloatArray] = {None: values}
            if layer in categorical:
                codes = np.unique(values).tolist()
                levels.append((layer, tuple(codes)))
                columns = {code: (values == code).astype(float) for code in codes}
            channels += [
                Channel(layer, level, float(column.mean()), float(column.std(ddof=1)))
                for level, column in columns.items()
                if np.ptp(column) > 0
            ]
        if not channels:
            raise InputError(
                f"No covariate varies between the {len(samples)} training samples. "
                "Add a covariate that does, or samples from other cells."
            )
        history = samples.history
        if history is None:
            return cls(tuple(channels), tuple(levels))
        steps_by_variable = history.values[history.window].astype(np.float64).swapaxes(0, 1)
        series = []
        for name, steps in zip(history.variables, steps_by_variable, strict=True):
            sd = float(np.nanstd(steps)) or CONSTANT_SERIES_SD
            series.append(Channel(name, None, float(np.nanmean(steps)), sd))
        return cls(tuple(channels), tuple(levels), tuple(series), history.months)

    def drop_summaries(self, statistics: Sequence[str] = SUMMARY_STATISTICS) -> Self:
        """Return an encoder without the channels of these series `statistics`."""
        names = list_summary_names((channel.layer for channel in self.series), statistics)
        channels = tuple(channel for channel in self.channels if channel.layer not in names)
        return replace(self, channels=channels)

    @property
    def continuous(self) -> "Encoder":
        """The encoder of only the stack's continuous layers."""
        channels = self.drop_summaries().channels
        return Encoder(tuple(channel for channel in channels if channel.level is None), ())

    def encode(
        self, layers: Sequence[str], values: FloatArray, scale_indicators: bool = False
    ) -> FloatArray:
        """Return centred float32 (channels, ...) from (layers, ...) `values`.

        A missing value encodes as the training mean. A code that does not occur in training sets
        no indicator. Indicators are divided by their sd only if `scale_indicators` is True.
        """
        encoded = np.empty((len(self.channels), *values.shape[1:]), np.float32)
        for channel, output in zip(self.channels, encoded, strict=True):
            source = values[_get_layer_index(channel.layer, layers)]
            raw = source if channel.level is None else source == channel.level
            np.subtract(raw, np.float32(channel.mean), out=output)
            if channel.level is None or scale_indicators:
                output *= np.float32(1 / channel.sd)
            np.copyto(output, 0, where=np.isnan(source))
        return encoded

    def find_unseen_codes(self, cells: Cells) -> BoolArray:
        """Return a mask of the `cells` with a categorical code that does not occur in training."""
        is_unseen = np.zeros(len(cells), bool)
        for layer, codes in self.levels:
            is_unseen |= ~np.isin(cells.centre[_get_layer_index(layer, cells.layers)], codes)
        return is_unseen

    def to_json(self) -> bytes:
        """Serialise the encoder as JSON."""
        content = {
            "channels": [astuple(channel) for channel in self.channels],
            "levels": dict(self.levels),
            "series": [astuple(channel) for channel in self.series],
            "months": self.months,
        }
        return json.dumps(content).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Deserialise the output of `to_json`."""
        content = json.loads(data)
        return cls(
            tuple(Channel(*channel) for channel in content["channels"]),
            tuple((layer, tuple(codes)) for layer, codes in content["levels"].items()),
            tuple(Channel(*channel) for channel in content.get("series", ())),
            content.get("months", 0),
        )


def _get_layer_index(layer: str, layers: Sequence[str]) -> int:
    count = layers.count(layer)
    if count != 1:
        raise GuardError(
            f"The model requires exactly one layer named {layer}, but the stack has {count}."
        )
    return layers.index(layer)

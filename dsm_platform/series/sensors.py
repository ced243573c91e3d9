"""Converts a sensor's stored values to observations: masks first, then gain and offset."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.covariates.rasters import StoredValues
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.points.numbers import FILL_VALUES
from dsm_platform.region.series import Sensor


@dataclass(frozen=True)
class Conversion:
    """The scaling and masking of one variable. Its fields, in order, are hashed into keys."""

    gain: float | None
    """None selects the file's scale."""
    offset: float | None
    """None selects the file's offset."""
    valid: tuple[float, float] | None
    """The inclusive range of valid stored values."""
    bits: tuple[int, ...]
    """The quality bits that reject an observation if any is set."""
    keep: tuple[int, ...]
    """The quality values that accept an observation."""

    @classmethod
    def from_sensor(cls, sensor: Sensor, variable: str, variables: Collection[str]) -> Self:
        """Return the conversion of `variable`, which is one of the sensor's `variables`."""
        gain = _resolve_scaling("gain", sensor.gain, variable, variables)
        offset = _resolve_scaling("offset", sensor.offset, variable, variables)
        bits, keep = (sensor.quality.bits, sensor.quality.keep) if sensor.quality else ((), ())
        return cls(gain, offset, sensor.valid, bits, keep)

    def convert_values(self, stored: StoredValues, accepted: BoolArray | None) -> FloatArray:
        """Return the scaled values, with NaN where missing, outside `valid` or not `accepted`."""
        usable = np.isfinite(stored.values) & ~stored.find_missing()
        if self.valid:
            usable &= (stored.values >= self.valid[0]) & (stored.values <= self.valid[1])
        if accepted is not None:
            usable &= accepted
        gain = stored.scale if self.gain is None else self.gain
        offset = stored.offset if self.offset is None else self.offset
        return np.where(usable, stored.values.astype(float), np.nan) * gain + offset

    def find_accepted(self, flags: StoredValues, file_name: str) -> BoolArray:
        """Return where the quality `flags` are present and pass `bits` or `keep`.

        Flags are never scaled, and an integer such as 65535 is a fill only if it is declared.
        """
        values = flags.values
        fills = set(flags.nodata)
        present = np.broadcast_to(~flags.masked, values.shape)
        if values.dtype.kind == "f":
            present = present & (np.abs(values) < np.float64(2**63))
            fills |= set(FILL_VALUES)
        if self.keep:
            return present & np.isin(values, self.keep)
        # A GeoTIFF's bands share one nodata value, and in a bit field 0 means that no bit is set.
        for fill in fills - {None, 0}:
            present = present & (values != fill)
        values = np.where(present, values, 0)
        if values.dtype == np.float32 and np.spacing(np.abs(values).max()) > 2 ** min(self.bits):
            raise InputError(
                f"{file_name}: the quality band is float32, which cannot hold bit {min(self.bits)} "
                f"of the value {np.abs(values).max():.0f}. Export the band as integers."
            )
        bitmask = sum(1 << bit for bit in set(self.bits))
        return present & (values.astype(np.int64) & bitmask == 0)


def _resolve_scaling(
    key: str, setting: float | dict[str, float] | None, variable: str, variables: Collection[str]
) -> float | None:
    """Return the value for `variable` of the setting `key`: one number, or one per variable."""
    if not isinstance(setting, dict):
        return setting
    for name in setting:
        if name not in variables:
            hint = format_suggestion(name, variables)
            raise InputError(f"series: {key}: there is no variable '{name}'. {hint}")
    return setting.get(variable)

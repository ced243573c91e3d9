"""Match a region's current settings with those of a ledger entry.

Only the values that a user overrode can break a match. A new settings field or a new default
therefore never drops a role scheme or a frozen selection.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsm_platform.store.ledger import Entry

VERSION_1_DEFAULTS: dict[str, Any] = {
    "test": 0.15,
    "calibration": 0,
    "seed": 0,
    "effort": "standard",
    "families": {},
    "metric": "rmse",
    "transform": "none",
    "windows": [3, 9],
    "merge": {},
    "rare": {"rule": "keep", "below": 5, "into": "other"},
    "class_weights": "equal",
    "legacy": {"samples": 2000, "similarity": 0.9},
    "series": {"months": 36, "step": "month", "span_days": 183, "max_gaps": 0.1},
}
"""The defaults of the release whose entries list no `overrides`. They must never change."""


@dataclass(frozen=True)
class RecordedSettings:
    """The settings that a role scheme or a selection was made under."""

    settings: dict[str, Any]
    """Every value, defaults included."""
    overrides: dict[str, Any]
    """The values that differ from their defaults. An enabled section is listed even if empty."""

    @classmethod
    def from_entry(cls, entry: Entry) -> RecordedSettings:
        """Return the settings of a `scheme` or `freeze` entry."""
        settings = entry.facts["settings"]
        if "overrides" in entry.facts:
            return cls(settings, entry.facts["overrides"])
        is_classes = "rare" in settings
        defaults = VERSION_1_DEFAULTS | ({"metric": "log_loss"} if is_classes else {})
        return cls(settings, _remove_defaults(settings, defaults))

    def matches(self, other: RecordedSettings) -> bool:
        """Return whether each side's overrides hold on the other side."""
        return is_subset(self.overrides, other.settings) and is_subset(
            other.overrides, self.settings
        )


def is_subset(part: Any, whole: Any) -> bool:
    """Return whether `whole` has every value of `part`, recursing into mappings."""
    if isinstance(part, Mapping) and isinstance(whole, Mapping):
        return all(key in whole and is_subset(value, whole[key]) for key, value in part.items())
    return bool(part == whole)


def _remove_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    overrides = {}
    for key, value in settings.items():
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping) and default:
            overrides[key] = _remove_defaults(value, default)
        elif value is not None and value != default:
            overrides[key] = value
    return overrides

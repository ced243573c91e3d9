"""Select the class for a kind of target."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from dsm_platform.region.schema import Target
from dsm_platform.targets.base import TargetKind
from dsm_platform.targets.classes import ClassTarget
from dsm_platform.targets.composition import CompositionTarget
from dsm_platform.targets.continuous import ContinuousTarget

TARGET_KINDS: dict[str, type[TargetKind]] = {
    "continuous": ContinuousTarget,
    "classes": ClassTarget,
    "composition": CompositionTarget,
}


def create_target(settings: Target, training_values: pl.Series) -> TargetKind:
    """Return the target for `settings`. It reads training labels, and no test label."""
    return TARGET_KINDS[settings.kind].from_training_values(settings, training_values)


def load_target(content: Mapping[str, Any]) -> TargetKind:
    """Return the target that a fold plan's `target.json` holds."""
    task = content["response"]["task"]
    return TARGET_KINDS["continuous" if task == "regression" else task].from_dict(content)

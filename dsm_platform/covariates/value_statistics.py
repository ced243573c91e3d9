"""Statistics of a layer's values, and the layer kind that they imply."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dsm_platform import limits
from dsm_platform.arrays import FloatArray
from dsm_platform.errors import InputError

MAX_CLASS_CODE = 2**24  # float32 represents every integer up to this exactly
# Resampling by a layer's producer leaves percentages up to this far outside [0, 100].
MAX_PERCENT_OVERSHOOT = 2
MIN_SATURATED_FRACTION = 0.01


@dataclass
class ValueStatistics:
    """Statistics of one layer's non-missing cells, which can be merged across windows."""

    cell_count: int = 0
    minimum: float = np.inf
    maximum: float = -np.inf
    binary_count: int = 0
    """The number of values that are 0 or 1."""
    saturated_count: int = 0
    """The number of values that are at most 0 or at least 100."""
    class_counts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def from_array(cls, name: str, plane: FloatArray, categorical: bool) -> Self:
        """Return the statistics of the array `plane` of layer `name`, ignoring NaN."""
        values = plane[~np.isnan(plane)]
        if not values.size:
            return cls()
        return cls(
            values.size,
            float(values.min()),
            float(values.max()),
            int(np.count_nonzero((values == 0) | (values == 1))),
            int(np.count_nonzero((values <= 0) | (values >= 100))),
            _count_classes(name, values) if categorical else Counter(),
        )

    def merge(self, name: str, other: ValueStatistics) -> None:
        """Merge the statistics of another window of layer `name`, in place."""
        self.cell_count += other.cell_count
        self.minimum = min(self.minimum, other.minimum)
        self.maximum = max(self.maximum, other.maximum)
        self.binary_count += other.binary_count
        self.saturated_count += other.saturated_count
        self.class_counts += other.class_counts
        _check_class_count(name, len(self.class_counts))

    @property
    def kind(self) -> str:
        """The layer kind: categorical, constant, 0/1, percent or continuous."""
        if self.class_counts:
            return "categorical"
        if self.minimum == self.maximum:
            return "constant"
        if self.binary_count == self.cell_count:
            return "0/1"
        # Any layer may lie within [0, 100]. A percentage also spans it, and saturates at a bound.
        spans_range = (
            abs(self.minimum) <= MAX_PERCENT_OVERSHOOT
            and abs(self.maximum - 100) <= MAX_PERCENT_OVERSHOOT
        )
        is_saturated = self.saturated_count >= MIN_SATURATED_FRACTION * self.cell_count
        return "percent" if spans_range and is_saturated else "continuous"


def _count_classes(name: str, values: FloatArray) -> Counter[int]:
    codes, counts = np.unique(values, return_counts=True)
    invalid_codes = codes[(codes != np.round(codes)) | (np.abs(codes) > MAX_CLASS_CODE)]
    if invalid_codes.size:
        raise InputError(
            f"Layer {name} is listed as categorical, but contains {invalid_codes[0]:g}. Class "
            f"codes must be integers up to {MAX_CLASS_CODE:,}: recode the layer, or remove it from "
            "covariates.categorical."
        )
    _check_class_count(name, len(codes))
    return Counter(dict(zip(codes.astype(int).tolist(), counts.tolist(), strict=True)))


def _check_class_count(name: str, class_count: int) -> None:
    remedy = "Group its classes, or remove it from covariates.categorical."
    limits.require_within_limit(
        limits.MAX_LAYER_CLASSES, class_count, f"Layer {name} has at least {{}} classes", remedy
    )

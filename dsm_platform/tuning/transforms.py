"""Target transforms, and their bias-corrected inversion to an estimate of the mean.

Inverting a transform gives a median. Duan's (1983) smearing corrects that with the residuals, here
at several prediction levels, since one factor for the entire range overcorrects at one end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.arrays import FloatArray

Bounds = tuple[float | None, float | None]
ROWS_PER_KNOT = 150
MAX_KNOT_COUNT = 5
# Back-transforming magnifies extrapolation, which is limited to this fraction of the data range.
MAX_EXTRAPOLATION = 0.25


@dataclass(frozen=True)
class Transform:
    """A function from native units to model space, and its inverse."""

    forward: Callable[[FloatArray], FloatArray]
    inverse: Callable[[FloatArray], FloatArray]
    minimum: float = -np.inf
    """The infimum of the domain of `forward`."""


TRANSFORMS = {
    "none": Transform(np.asarray, np.asarray),
    "log": Transform(np.log, np.exp, 0),
    "log1p": Transform(np.log1p, np.expm1, -1),
    "sqrt": Transform(np.sqrt, lambda root: np.maximum(root, 0) ** 2, 0),
}


@dataclass(frozen=True)
class Smearing:
    """The shift to add to a prediction at each of `levels`, so that its inverse is a mean."""

    transform: str
    levels: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()
    limits: tuple[float, ...] = ()

    @classmethod
    def fit(cls, transform: str, observed: FloatArray, predicted: FloatArray) -> Self:
        """Fit to (rows,) native `observed` values and out-of-fold `predicted` in model space."""
        if transform == "none":
            return cls(transform)
        forward, inverse = TRANSFORMS[transform].forward, TRANSFORMS[transform].inverse
        transformed = forward(observed)
        margin = MAX_EXTRAPOLATION * np.ptp(transformed)
        limits = (float(transformed.min() - margin), float(transformed.max() + margin))
        predicted = np.clip(predicted, *limits)
        knot_count = int(np.clip(len(observed) // ROWS_PER_KNOT, 1, MAX_KNOT_COUNT))
        levels = np.unique(np.quantile(predicted, (np.arange(knot_count) + 0.5) / knot_count))
        shifts = []
        for level, basis in zip(levels, np.eye(len(levels)), strict=True):
            weights = np.interp(predicted, levels, basis) + 1e-12
            mean = np.average(inverse(level + transformed - predicted), weights=weights)
            shifts.append(float(forward(np.asarray(mean)) - level))
        return cls(transform, tuple(levels.tolist()), tuple(shifts), limits)

    def inverse_transform(self, predicted: FloatArray) -> FloatArray:
        """Return the mean in native units for `predicted` in model space."""
        if not self.levels:
            return predicted
        clipped = np.clip(predicted, self.limits[0], self.limits[1])
        shifted = clipped + np.interp(clipped, self.levels, self.shifts)
        return TRANSFORMS[self.transform].inverse(shifted)


def clip_to_bounds(values: FloatArray, bounds: Bounds) -> FloatArray:
    """Return `values` clipped to `bounds`, where None means unbounded."""
    return values if bounds == (None, None) else np.clip(values, *bounds)

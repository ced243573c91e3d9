"""Calibrates a family's class probabilities on its out-of-fold predictions.

The method is temperature scaling (Guo et al. 2017) with a probability floor, so that a class with
no votes in a forest has a positive probability. Neither changes the most probable class. A class's
floor is at most its sample frequency; otherwise a rare class would get several times its area.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from dsm_platform.arrays import FloatArray
from dsm_platform.models.probabilities import compute_log_priors

MAX_TRAINING_ROWS = 10_000
POWER_BOUNDS = (0.2, 5.0)
# A higher floor would put the most frequent classes in every prediction set.
FLOOR_BOUNDS = (1e-5, 0.05)


@dataclass(frozen=True)
class TemperatureScaling:
    """The correction of a class target's predicted probabilities."""

    power: float
    """The inverse temperature."""
    floor: tuple[float, ...]
    """The minimum for each class, as a fraction of the row's highest probability."""
    shifts: tuple[float, ...]
    """The bias added to each class's log odds (Alexandari et al. 2020)."""

    @classmethod
    @threadpool_limits.wrap(1, "blas")  # on arrays this small, thread synchronization dominates
    def fit(cls, indicators: FloatArray, predicted: FloatArray, has_prior_shift: bool) -> Self:
        """Fit to (rows, classes) `indicators` and `predicted` by penalized maximum likelihood.

        If `has_prior_shift`, also fit `shifts`, to undo training on other class frequencies.
        """
        frequencies = np.exp(compute_log_priors(indicators, None))
        class_count = predicted.shape[1]
        stride = len(indicators) // MAX_TRAINING_ROWS + 1
        indicators, predicted = indicators[::stride], predicted[::stride]
        relative = _apply_floor(predicted, np.zeros(class_count))

        def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
            """Include a standard normal prior on the log of the power and on each shift."""
            power, floor = np.exp(parameters[:2])
            shifts = parameters[2:] * has_prior_shift
            floored = _apply_floor(predicted, np.minimum(floor, frequencies))
            logits = np.log(floored)
            log_probabilities = log_softmax(power * logits + shifts, axis=1)
            errors = np.exp(log_probabilities) - indicators
            gradient = [
                power * np.vdot(errors, logits) + parameters[0],
                power * np.sum(errors * (1 - relative / floored), where=floor < frequencies),
                *(errors.sum(axis=0) + shifts) * has_prior_shift,
            ]
            penalty = (parameters[0] ** 2 + shifts @ shifts) / 2
            loss = penalty - np.vdot(indicators, log_probabilities)
            return loss / len(logits), np.array(gradient) / len(logits)

        initial = np.r_[0, np.log(0.01), np.zeros(class_count)]
        bounds = [np.log(POWER_BOUNDS), np.log(FLOOR_BOUNDS), *[(None, None)] * class_count]
        solution = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
        ).x
        power, floor = np.exp(solution[:2]).tolist()
        class_floors = np.minimum(floor, frequencies)
        return cls(power, tuple(class_floors.tolist()), tuple(solution[2:].tolist()))

    def inverse_transform(self, predicted: FloatArray) -> FloatArray:
        """Return the calibrated probabilities for (..., classes) `predicted`."""
        logits = np.log(_apply_floor(predicted, np.array(self.floor)))
        return softmax(self.power * logits + np.array(self.shifts), axis=-1)


def _apply_floor(predicted: FloatArray, floor: FloatArray) -> FloatArray:
    """Rescale `predicted` linearly to [`floor`, 1], where 1 is the most probable class.

    Clipping would tie the classes below the floor, and a prediction set would then include all of
    them.
    """
    return floor + (1 - floor) * predicted / predicted.max(axis=-1, keepdims=True)

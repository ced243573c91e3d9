"""Blend weights for the families' predictions: non-negative, and summing to one.

`predicted` is (members, rows, ...) and `observed` is (rows, ...), both in native form.
"""

import numpy as np
from scipy.optimize import nnls

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.tuning.out_of_fold import generate_group_splits

# Each member adds prediction time, so it is kept only if it lowers the RMSE by this fraction.
MIN_RELATIVE_GAIN = 0.002
# A Brier score is mostly noise, which leaves the weights poorly determined. For classes, a ridge
# penalty shrinks them towards equal. It is RIDGE_ROWS / rows, as a fraction of a member's score.
RIDGE_ROWS = 100
MAX_RIDGE = 0.1
# Weights fitted twice to the same rows differ by rounding alone.
WEIGHT_TOLERANCE = 1e-4


def fit_convex_weights(predicted: FloatArray, observed: FloatArray) -> FloatArray:
    """Return the (members,) weights that minimize the squared error, or the Brier score."""
    errors = _compute_penalised_errors(predicted, observed)
    errors = errors / (np.linalg.norm(errors) or 1)
    # With an extra row that penalizes a sum other than 1, the solution is a multiple of the exact.
    system = np.vstack([errors.T, np.ones(len(errors))])
    weights = nnls(system, np.append(np.zeros(errors.shape[1]), 1.0))[0]
    return weights / weights.sum()


def _compute_penalised_errors(predicted: FloatArray, observed: FloatArray) -> FloatArray:
    """Return (members, terms) errors. A blend's loss is the norm of their weighted sum."""
    errors = (predicted - observed).reshape(len(predicted), -1)
    if observed.ndim == 1:
        return errors
    ridge = min(RIDGE_ROWS / len(observed), MAX_RIDGE)
    return np.hstack([errors, np.diag(np.sqrt(ridge) * np.linalg.norm(errors, axis=1))])


def fit_blend_weights(predicted: FloatArray, observed: FloatArray) -> FloatArray:
    """Return convex weights, after backward elimination of the members with a negligible gain."""

    def compute_loss(members: list[int]) -> float:
        weights = fit_convex_weights(predicted[members], observed)
        errors = _compute_penalised_errors(predicted[members], observed)
        return float(np.linalg.norm(weights @ errors))

    selected = list(range(len(predicted)))
    max_loss = (1 + MIN_RELATIVE_GAIN) * compute_loss(selected)
    while len(selected) > 1:
        subsets = ([member for member in selected if member != dropped] for dropped in selected)
        best_subset = min(subsets, key=compute_loss)
        if compute_loss(best_subset) > max_loss:
            break
        selected = best_subset
    weights = np.zeros(len(predicted))
    weights[selected] = fit_convex_weights(predicted[selected], observed)
    return weights


def cross_fit_blend(predicted: FloatArray, observed: FloatArray, groups: IntArray) -> FloatArray:
    """Return the blend's predictions, with each of `groups` using weights fitted without it."""
    blended = np.empty(observed.shape)
    for held_out, training in generate_group_splits(groups):
        weights = fit_convex_weights(predicted[:, training], observed[training])
        blended[held_out] = np.tensordot(weights, predicted[:, held_out], 1)
    return blended


def blend_out_of_fold(
    weights: FloatArray, predicted: FloatArray, observed: FloatArray, groups: IntArray
) -> FloatArray:
    """Return the out-of-fold predictions of the blend that is mapped with `weights`.

    Weights that are optimal for these rows would give an optimistic score, so they are refitted
    without each group. Any others, such as weights frozen on earlier samples, are used unchanged.
    """
    if np.allclose(weights, fit_convex_weights(predicted, observed), rtol=0, atol=WEIGHT_TOLERANCE):
        return cross_fit_blend(predicted, observed, groups)
    return np.tensordot(weights, predicted, 1)

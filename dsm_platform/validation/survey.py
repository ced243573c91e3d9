"""Estimates of a map's accuracy from an independent survey, with standard errors.

Every estimate is a smooth function of weighted means, so its variance follows from each row's
linearised contribution, summed by sampling unit within strata. Units are treated as sampled with
replacement, which is conservative.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray, StringArray
from dsm_platform.errors import InputError


@dataclass(frozen=True)
class SurveyDesign:
    """The weight, stratum and sampling unit of each row of a probability sample."""

    weights: FloatArray
    """The inverse inclusion probability. A row with weight 0 was sampled, but is unusable."""
    strata: StringArray
    units: IntArray
    """The primary sampling unit: a point, or a cluster of points."""

    def estimate_mean(self, values: FloatArray) -> tuple[float, FloatArray]:
        """Return the weighted mean of `values`, and each row's contribution to its error."""
        values = np.where(self.weights > 0, values, 0)
        mean = float(np.average(values, weights=self.weights))
        return mean, self.weights * (values - mean) / self.weights.sum()

    def compute_standard_error(self, contributions: FloatArray) -> float:
        """Return the standard error of an estimate from its (rows,) linearised `contributions`."""
        variance = 0.0
        for stratum in np.unique(self.strata[self.weights > 0]):
            in_stratum = self.strata == stratum
            unit_index = np.unique(self.units[in_stratum], return_inverse=True)[1]
            unit_totals = np.bincount(unit_index, contributions[in_stratum])
            if len(unit_totals) < 2:
                stratum_label = f"Stratum '{stratum}'" if stratum else "The survey"
                raise InputError(
                    f"{stratum_label} has a single sampling unit, so its variance is unknown. "
                    "Merge it with a similar stratum, or add samples."
                )
            variance += len(unit_totals) * unit_totals.var(ddof=1)
        return float(np.sqrt(variance))


def estimate_accuracy(
    design: SurveyDesign,
    observed: FloatArray,
    predicted: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> list[dict[str, Any]]:
    """Return the error metrics, and the coverage and width of the 90% limits `lower`, `upper`."""
    errors = predicted - observed
    mse, mse_terms = design.estimate_mean(errors**2)
    observed_mean = design.estimate_mean(observed)[0]
    variance, variance_terms = design.estimate_mean((observed - observed_mean) ** 2)
    is_covered = (lower <= observed) & (observed <= upper)
    estimates = {
        "rmse": (np.sqrt(mse), mse_terms / (2 * np.sqrt(mse) or 1)),
        "mae": design.estimate_mean(np.abs(errors)),
        "bias": design.estimate_mean(errors),
        "coverage90": design.estimate_mean(is_covered.astype(float)),
        "width90": design.estimate_mean(upper - lower),
    }
    if variance:
        r2_terms = (mse / variance * variance_terms - mse_terms) / variance
        estimates["r2"] = (1 - mse / variance, r2_terms)
    return _tabulate_estimates(design, estimates)


def estimate_class_accuracy(
    design: SurveyDesign, observed: FloatArray, mapped: IntArray, names: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the overall accuracy, and each class's proportion, user's and producer's accuracy.

    The per-class accuracies are ratio estimators (Stehman 2014).
    """
    estimates = {"accuracy": design.estimate_mean((observed == mapped).astype(float))}
    for label, name in enumerate(names):
        is_observed = observed == label
        is_mapped = mapped == label
        correct, correct_terms = design.estimate_mean((is_observed & is_mapped).astype(float))
        estimates[f"share of {name}"] = design.estimate_mean(is_observed.astype(float))
        for accuracy_kind, in_denominator in (("user's", is_mapped), ("producer's", is_observed)):
            fraction, fraction_terms = design.estimate_mean(in_denominator.astype(float))
            if fraction:
                ratio = correct / fraction
                ratio_terms = (correct_terms - ratio * fraction_terms) / fraction
                estimates[f"{accuracy_kind} accuracy of {name}"] = (ratio, ratio_terms)
    return _tabulate_estimates(design, estimates)


def _tabulate_estimates(
    design: SurveyDesign, estimates: dict[str, tuple[Any, FloatArray]]
) -> list[dict[str, Any]]:
    return [
        {
            "metric": name,
            "estimate": float(value),
            "standard_error": design.compute_standard_error(contributions),
        }
        for name, (value, contributions) in estimates.items()
    ]

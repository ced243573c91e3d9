"""Scores of class probabilities against observed classes.

Each is a function of a few means over the rows, so one formula gives a score and its value in every
subset of blocks. Macro scores average over the classes that are observed or mapped, as in
scikit-learn.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.validation.sign_flip import add_confidence_limits, compute_subset_means

CLASS_METRICS = ("accuracy", "kappa", "macro_precision", "macro_recall", "macro_f1", "log_loss")
PER_CLASS_METRICS = ("users_accuracy", "producers_accuracy")
MIN_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class ClassPredictions:
    """The observed class, the mapped class and the log loss of each row."""

    observed: IntArray
    mapped: IntArray
    loss: FloatArray
    class_count: int

    @classmethod
    def from_probabilities(
        cls, indicators: FloatArray, probabilities: FloatArray, mapped: IntArray
    ) -> Self:
        """Build from (rows, classes) one-hot `indicators` and predicted `probabilities`.

        `indicators` may have extra columns, for observed classes that the map does not predict.
        """
        observed_probabilities = get_observed_probabilities(indicators, probabilities)
        loss = -np.log(np.maximum(observed_probabilities, MIN_PROBABILITY))
        return cls(indicators.argmax(axis=1), mapped, loss, indicators.shape[1])

    @property
    def confusion_matrix(self) -> IntArray:
        """The row counts, indexed by (observed class, mapped class)."""
        pair_index = self.observed * self.class_count + self.mapped
        counts = np.bincount(pair_index, minlength=self.class_count**2)
        return counts.reshape(self.class_count, self.class_count)

    def compute_scores(self) -> dict[str, float]:
        """Return the value of each of `CLASS_METRICS`."""
        fractions = self.confusion_matrix / len(self.loss)
        metrics = _compute_metrics(
            fractions.sum(axis=1), fractions.sum(axis=0), fractions.diagonal(), self.loss.mean()
        )
        return {name: float(metrics[name]) for name in CLASS_METRICS}

    def compute_subset_scores(self, blocks: IntArray) -> dict[str, FloatArray]:
        """Return each score, followed by its value in each subset of `blocks`."""
        metrics = self._compute_subset_metrics(blocks)
        return {name: metrics[name] for name in CLASS_METRICS}

    def summarize_by_class(self, blocks: IntArray) -> list[dict[str, Any]]:
        """Return each class's counts, and its user's and producer's accuracy with 95% limits."""
        metrics = self._compute_subset_metrics(blocks)
        counts = self.confusion_matrix
        return [
            {"observed": int(counts[label].sum()), "mapped": int(counts[:, label].sum())}
            | add_confidence_limits({name: metrics[name][label] for name in PER_CLASS_METRICS})
            for label in range(self.class_count)
        ]

    def _compute_subset_metrics(self, blocks: IntArray) -> dict[str, FloatArray]:
        correct_labels = np.where(self.observed == self.mapped, self.mapped, -1)
        indicators = [
            labels == label
            for labels in (self.observed, self.mapped, correct_labels)
            for label in range(self.class_count)
        ]
        means = compute_subset_means([*indicators, self.loss], blocks)
        observed, mapped, correct = means[:-1].reshape(3, self.class_count, -1)
        return _compute_metrics(observed, mapped, correct, means[-1])


def get_observed_probabilities(indicators: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return the (rows,) predicted probability of each row's observed class."""
    return (indicators[:, : probabilities.shape[1]] * probabilities).sum(axis=1)


def _compute_metrics(
    observed: FloatArray, mapped: FloatArray, correct: FloatArray, loss: Any
) -> dict[str, FloatArray]:
    """Return all metrics from the (classes, ...) fractions of rows observed, mapped and correct."""
    with np.errstate(invalid="ignore", divide="ignore"):
        precision = correct / mapped
        recall = correct / observed
        f1 = 2 * correct / (observed + mapped)
        accuracy = correct.sum(axis=0)
        chance_agreement = (observed * mapped).sum(axis=0)
        kappa = (accuracy - chance_agreement) / (1 - chance_agreement)
    class_count = (observed + mapped > 0).sum(axis=0)
    divisor = np.where(class_count > 0, class_count, np.nan)  # NaN for an empty subset of blocks
    return {
        "accuracy": accuracy,
        "kappa": kappa,
        "macro_precision": np.nansum(precision, axis=0) / divisor,
        "macro_recall": np.nansum(recall, axis=0) / divisor,
        "macro_f1": np.nansum(f1, axis=0) / divisor,
        "log_loss": loss,
        "users_accuracy": precision,
        "producers_accuracy": recall,
    }

"""Conformal prediction sets: the classes above a probability threshold (Sadinle et al. 2019).

A set always contains the mapped class, so it is never empty.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.uncertainty.conformal import compute_block_weights, compute_conformal_quantile
from dsm_platform.uncertainty.kinds import IntervalKind
from dsm_platform.validation.class_metrics import get_observed_probabilities

FILE_NAME = "sets.safetensors"


@dataclass(frozen=True)
class PredictionSets:
    """The calibration scores from which prediction sets of any level are computed."""

    rows: dict[str, FloatArray]
    """For each method, (2, rows): each calibration row's score and its block weight."""

    @staticmethod
    def compute_calibration_scores(
        observed: FloatArray, probabilities: FloatArray, mapped: IntArray, blocks: IntArray
    ) -> FloatArray:
        """Return (2, rows): each row's nonconformity score and its block weight.

        A row whose observed class is the mapped one is covered at any threshold, so it scores 0.
        """
        nonconformity = 1 - get_observed_probabilities(observed, probabilities)
        is_correct = observed[np.arange(len(mapped)), mapped] > 0
        return np.array([np.where(is_correct, 0, nonconformity), compute_block_weights(blocks)])

    def compute_min_probability(self, kind: IntervalKind) -> float:
        """Return the probability from which a class is in the prediction set of `kind`."""
        scores, block_weights = self.rows[kind.method]
        weights = block_weights if kind.weighting == "block" else None
        return 1 - compute_conformal_quantile(scores, kind.level / 100, weights)

    def predict_sets(
        self, kind: IntervalKind, probabilities: FloatArray, mapped: IntArray
    ) -> BoolArray:
        """Return a (cells, classes) mask of the classes in each cell's prediction set."""
        is_member = probabilities >= self.compute_min_probability(kind) - 1e-12
        is_member[np.arange(len(mapped)), mapped] = True
        return is_member

    def save(self) -> dict[str, bytes]:
        """Return the contents of the file that `load` reads, by file name."""
        return {FILE_NAME: save(self.rows)}

    @classmethod
    def load(cls, read_file: Callable[[str], bytes]) -> Self:
        """Load the file of `save`, using `read_file` to get it by name."""
        return cls(load(read_file(FILE_NAME)))

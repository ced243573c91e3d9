"""Collinearity among the continuous layers: Pearson correlation, VIF and tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.region.inputs import Pruning

# Keeps the inverse finite if one layer is an exact linear combination of others.
RIDGE = 1e-9


@dataclass(frozen=True)
class Screening:
    """The (layers, layers) correlation matrix of the layers in `names`."""

    names: tuple[str, ...]
    correlation: FloatArray

    @classmethod
    def from_values(cls, names: Sequence[str], values: FloatArray) -> Self:
        """Return the correlations of (layers, rows) `values`, omitting constant layers."""
        is_varying = np.ptp(values, axis=1) > 0
        kept = tuple(name for name, varies in zip(names, is_varying, strict=True) if varies)
        if not kept:
            return cls(kept, np.empty((0, 0)))
        return cls(kept, np.atleast_2d(np.corrcoef(values[is_varying])))

    def compute_vif(self, indices: IntArray) -> FloatArray:
        """Return the variance inflation factors, 1 / (1 − R²), among the layers at `indices`."""
        correlation = self.correlation[np.ix_(indices, indices)]
        return np.diag(np.linalg.inv(correlation + RIDGE * np.eye(len(indices))))

    def select_pruned_layers(self, settings: Pruning) -> list[str]:
        """Return the layers to drop, chosen greedily to meet `max_correlation`, then `max_vif`."""
        kept = np.arange(len(self.names))
        while settings.max_correlation is not None and len(kept) > 1:
            magnitudes = np.abs(self.correlation[np.ix_(kept, kept)]) - np.eye(len(kept))
            if magnitudes.max() <= settings.max_correlation:
                break
            pair = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
            kept = np.delete(kept, max(pair, key=lambda index: magnitudes[index].sum()))
        while (
            settings.max_vif
            and len(kept) > 1
            and (vif := self.compute_vif(kept)).max() > settings.max_vif
        ):
            kept = np.delete(kept, vif.argmax())
        return [name for index, name in enumerate(self.names) if index not in kept]

    def to_rows(self, pruned: Sequence[str]) -> list[dict[str, Any]]:
        """Return a row for each layer, with its VIF and its most correlated layer."""
        off_diagonal = self.correlation - np.eye(len(self.names))
        vifs = self.compute_vif(np.arange(len(self.names)))
        rows = []
        for name, vif, correlations in zip(self.names, vifs, off_diagonal, strict=True):
            strongest = np.abs(correlations).argmax()
            rows.append(
                {
                    "layer": name,
                    "vif": float(vif),
                    "tolerance": float(1 / vif),
                    "most_like": self.names[strongest],
                    "correlation": float(correlations[strongest]),
                    "pruned": name in pruned,
                }
            )
        return rows

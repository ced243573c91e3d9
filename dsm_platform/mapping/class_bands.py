"""The bands of a class map, from the models' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.mapping.band_list import LEGACY_BAND, BandList
from dsm_platform.mapping.bands import Predictor
from dsm_platform.models.inputs import Cells
from dsm_platform.tuning.response import Classes
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.sets import PredictionSets


@dataclass(frozen=True)
class ClassBandCalculator:
    """The calculator of class bands, for map cells and test samples. Classes are legend indices."""

    predictor: Predictor
    applicability: Applicability
    response: Classes
    sets: PredictionSets

    def compute_bands(
        self, band_list: BandList, cells: Cells, outputs: Sequence[FloatArray]
    ) -> dict[str, FloatArray]:
        """Return the (cells,) values of each band in `band_list` except `LEGACY_BAND`."""
        probabilities = self.predictor.final.predict(outputs)
        di = self.applicability.compute_di(cells)
        scores = self.response.weight_probabilities(probabilities)
        predicted_classes = scores.argmax(axis=1)
        scores[np.arange(len(predicted_classes)), predicted_classes] = -1
        bands = {
            "prediction": predicted_classes,
            "runner_up": scores.argmax(axis=1),
            **dict(zip(band_list.probability_bands, probabilities.T, strict=True)),
            "entropy": entr(probabilities).sum(axis=1) / np.log(2),
            **{
                name: self.sets.predict_sets(kind, probabilities, predicted_classes).sum(axis=1)
                for name, (_, kind) in band_list.bounds.items()
            },
            "di": di,
            "aoa": self.applicability.is_inside(cells, di),
        }
        return {name: bands[name].astype(float) for name in band_list.names if name != LEGACY_BAND}


@dataclass(frozen=True)
class LegacyUnitClasses:
    """The classes in each unit of the legacy map."""

    codes: FloatArray
    """The sorted codes of the units that have at least one class."""
    has_class: BoolArray
    """A (units, classes) mask over the classes of the new map."""

    def compute_disagreement(self, codes: FloatArray, predicted_classes: FloatArray) -> FloatArray:
        """Return 1 where a cell's class is not in its unit, else 0; NaN for an unlisted code."""
        unit_indices = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        disagrees = ~self.has_class[unit_indices, predicted_classes.astype(int)]
        return np.where(self.codes[unit_indices] == codes, disagrees, np.nan)


def compute_class_hectares(
    band_list: BandList, bands: dict[str, FloatArray], cell_m2: FloatArray
) -> FloatArray:
    """Return (2, classes) hectares: the area mapped as each class, and its expected area."""
    mapped_m2 = np.bincount(bands["prediction"].astype(int), cell_m2, len(band_list.classes))
    expected_m2 = [bands[name] @ cell_m2 for name in band_list.probability_bands]
    return np.array([mapped_m2, expected_m2]) / 10_000

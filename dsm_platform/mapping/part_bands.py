"""Computes the bands of a composition from the models' outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.mapping.band_list import TEXTURE_BAND, BandList
from dsm_platform.mapping.bands import Predictor
from dsm_platform.mapping.texture import TEXTURE_PARTS, classify_texture
from dsm_platform.models.inputs import Cells
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.intervals import Intervals


@dataclass(frozen=True)
class PartBandCalculator:
    """The calculator of a composition's bands, shared by map cells and test samples."""

    predictor: Predictor
    applicability: Applicability
    intervals: Sequence[Intervals]
    """The calibrated intervals of each part."""

    def compute_bands(
        self, band_list: BandList, cells: Cells, outputs: Sequence[FloatArray]
    ) -> dict[str, FloatArray]:
        """Return the (cells,) values of each band in `band_list`."""
        composition = self.predictor.predict(self.applicability, cells, outputs)
        bands = {
            "di": composition.di,
            "aoa": self.applicability.is_inside(cells, composition.di).astype(np.float32),
        }
        for index, part in enumerate(band_list.parts):
            predicted = composition.select_part(index)
            bounds = band_list.get_part_bounds(part)
            limits = self.intervals[index].predict_bounds(
                (kind for _, kind in bounds.values()), predicted
            )
            bands[part] = predicted.prediction
            for name, (side, kind) in bounds.items():
                bands[name] = limits[kind][int(side == "upper")]
        if TEXTURE_BAND in band_list.names:
            percentages = {part.casefold(): bands[part] for part in band_list.parts}
            class_indices = classify_texture(*(percentages[name] for name in TEXTURE_PARTS))
            bands[TEXTURE_BAND] = class_indices.astype(np.float32)
        return bands

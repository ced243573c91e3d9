"""Computes the bands of a quantity from the models' outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.mapping.band_list import DROPOUT_BAND, BandList
from dsm_platform.models.inputs import Block, Cells
from dsm_platform.tuning.ensemble import Ensemble, Member
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals

SEED_STATISTICS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "ensemble_median": lambda seeds: np.median(seeds, axis=0),
    "ensemble_mean": lambda seeds: seeds.mean(axis=0),
    "ensemble_sd": lambda seeds: seeds.std(axis=0, ddof=min(1, len(seeds) - 1)),
    "ensemble_mad": lambda seeds: np.median(np.abs(seeds - np.median(seeds, axis=0)), axis=0),
    "ensemble_min": lambda seeds: seeds.min(axis=0),
    "ensemble_max": lambda seeds: seeds.max(axis=0),
}


@dataclass(frozen=True)
class Predictor:
    """The final ensemble and, where CV+ needs them, the folds' ensembles."""

    final: Ensemble
    folds: tuple[Ensemble, ...]

    @property
    def members(self) -> list[Member]:
        """The members of all ensembles, in the order of the arrays in `outputs`."""
        return [member for ensemble in (self.final, *self.folds) for member in ensemble.members]

    def predict(
        self, applicability: Applicability, cells: Cells, outputs: Sequence[FloatArray]
    ) -> CellPredictions:
        """Combine the members' (seeds, cells, outputs) arrays into predictions at `cells`."""
        remaining = iter(outputs)
        prediction, *by_fold = (
            ensemble.predict(list(islice(remaining, len(ensemble.members))))
            for ensemble in (self.final, *self.folds)
        )
        channels = applicability.encoder.encode(cells.layers, cells.centre)
        fold_predictions = np.array(by_fold) if by_fold else None
        return CellPredictions(
            prediction, applicability.compute_di(cells), channels, fold_predictions
        )


@dataclass(frozen=True)
class BandCalculator:
    """The calculator of a quantity's bands, shared by map cells and test samples."""

    predictor: Predictor
    applicability: Applicability
    intervals: Intervals
    dropout_spread: Callable[[Block], FloatArray] | None = None

    def compute_bands(
        self, band_list: BandList, cells: Cells, outputs: Sequence[FloatArray]
    ) -> dict[str, FloatArray]:
        """Return the (cells,) values of each band in `band_list`."""
        predicted = self.predictor.predict(self.applicability, cells, outputs)
        limits = self.intervals.predict_bounds(
            (kind for _, kind in band_list.bounds.values()), predicted
        )
        bands = {
            "prediction": predicted.prediction,
            "di": predicted.di,
            "aoa": self.applicability.is_inside(cells, predicted.di).astype(np.float32),
            **{
                name: limits[kind][int(side == "upper")]
                for name, (side, kind) in band_list.bounds.items()
            },
        }
        if self.dropout_spread and isinstance(cells, Block):
            bands[DROPOUT_BAND] = self.dropout_spread(cells)
        statistic_names = [name for name in band_list.names if name in SEED_STATISTICS]
        if statistic_names:
            final = self.predictor.final
            seeds = final.predict_by_seed(outputs[: len(final.members)])
            bands |= {name: SEED_STATISTICS[name](seeds) for name in statistic_names}
        return {name: bands[name] for name in band_list.names}

"""A composition, such as texture: parts that sum to 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, override

import numpy as np
import polars as pl

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.mapping.band_list import BandList
from dsm_platform.mapping.bands import Predictor
from dsm_platform.mapping.part_bands import PartBandCalculator
from dsm_platform.points.statistics import compute_statistics
from dsm_platform.region.schema import Target
from dsm_platform.targets.base import (
    AnyBandMaker,
    Calibration,
    CalibrationRows,
    FileReader,
    KindAssessment,
    ScoredRows,
    TargetKind,
    tabulate_coverage,
)
from dsm_platform.targets.intervals import (
    fit_intervals,
    get_overall_interval_scores,
    save_intervals,
)
from dsm_platform.targets.summaries import CoverageDetails, ScoreDetails, TargetDescription
from dsm_platform.tuning.log_ratios import TOTAL_PERCENT
from dsm_platform.tuning.response import Composition, parse_response
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.coverage import compute_interval_scores
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals
from dsm_platform.validation.metrics import compute_rmse, compute_scores
from dsm_platform.validation.survey import SurveyDesign, estimate_accuracy

PART_BOUNDS = (0, TOTAL_PERCENT)


@dataclass(frozen=True)
class CompositionTarget(TargetKind):
    """Percentages that are modelled as log-ratios. Each part has an interval."""

    response: Composition

    @classmethod
    @override
    def from_training_values(cls, settings: Target, values: pl.Series) -> Self:
        return cls(Composition(tuple(settings.columns), settings.zero_as))

    @classmethod
    @override
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        response = parse_response(content["response"])
        assert isinstance(response, Composition)
        return cls(response)

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return self.response.parts

    @override
    def describe(self, table: pl.DataFrame) -> TargetDescription:
        columns = zip(self.output_names, table["value"].to_numpy().T, strict=True)
        return {"parts": [{"part": part} | compute_statistics(values) for part, values in columns]}

    @staticmethod
    @override
    def get_scatter_panels(
        settings: Target, table: pl.DataFrame, title: str
    ) -> dict[str, tuple[FloatArray, FloatArray]]:
        observed, predicted = (table[name].to_numpy().T for name in ("observed", "prediction"))
        return dict(zip(settings.columns, zip(observed, predicted, strict=True), strict=True))

    @override
    def adapt_bands(
        self, bands: BandList, requested_bands: Sequence[str], has_legacy_map: bool
    ) -> BandList:
        return bands.with_parts(self.output_names)

    @override
    def calibrate(
        self, validated: CalibrationRows, groups: IntArray, held_out: CalibrationRows | None
    ) -> Calibration:
        def select_part(index: int, rows: CalibrationRows) -> tuple[FloatArray, CellPredictions]:
            return rows.values[:, index], rows.predict_cells().select_part(index)

        intervals = {
            f"{index}.": fit_intervals(
                "none", PART_BOUNDS, validated, groups, held_out, partial(select_part, index)
            )
            for index in range(len(self.output_names))
        }
        return save_intervals(intervals)

    @override
    def load_intervals(self, read: FileReader) -> list[Intervals]:
        indices = range(len(self.output_names))
        return [Intervals.load(read, "none", PART_BOUNDS, f"{index}.") for index in indices]

    @override
    def load_band_maker(
        self, predictor: Predictor, applicability: Applicability, read: FileReader
    ) -> PartBandCalculator:
        return PartBandCalculator(predictor, applicability, self.load_intervals(read))

    @override
    def assess(self, rows: ScoredRows, title: str) -> KindAssessment:
        columns = (rows.table[name].to_numpy().T for name in ("observed", "prediction", "baseline"))
        by_part = [
            {"group": part}
            | compute_scores(observed, predicted)
            | {"baseline_rmse": compute_rmse(observed, baseline)}
            for part, observed, predicted, baseline in zip(self.output_names, *columns, strict=True)
        ]
        return KindAssessment(rows.table, {"by_part": by_part})

    @override
    def score_coverage(
        self, maker: AnyBandMaker, bands: BandList, table: pl.DataFrame, details: ScoreDetails
    ) -> tuple[dict[str, Any], CoverageDetails]:
        observed = table["observed"].to_numpy()
        lower, upper = (
            table.select(f"{part}_{side}90" for part in self.output_names).to_numpy()
            for side in ("lower", "upper")
        )

        def score(index: Any) -> dict[str, Any]:
            return compute_interval_scores(
                observed[index].ravel(), lower[index].ravel(), upper[index].ravel(), 90
            )

        coverage = tabulate_coverage(score, {}, table)
        coverage["interval"] = str(bands.interval)
        for index, row in enumerate(details["by_part"]):
            part_scores = score(np.s_[:, index])
            row["coverage90"] = part_scores["coverage"]
            coverage["coverage"].append({"part": row["group"], "n": len(table)} | part_scores)
        return get_overall_interval_scores(coverage), coverage

    @override
    def list_validation_bands(self) -> list[str]:
        suffixes = ("", "_lower90", "_upper90")
        return [part + suffix for part in self.output_names for suffix in suffixes]

    @override
    def estimate_accuracy(
        self, design: SurveyDesign, points: pl.DataFrame, mapped: FloatArray, codes: Sequence[int]
    ) -> list[dict[str, Any]]:
        parts = self.output_names
        columns = zip(
            parts, points["value"].to_numpy().T, np.split(mapped, len(parts)), strict=True
        )
        return [
            row | {"metric": f"{part} {row['metric']}"}
            for part, observed, part_bands in columns
            for row in estimate_accuracy(design, observed, *part_bands)
        ]

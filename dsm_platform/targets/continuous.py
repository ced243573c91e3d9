"""A continuous target, such as a concentration or a stock."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, Self, override

import polars as pl

from dsm_platform.analysis.revisits import score_revisits
from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.mapping.band_list import DEFAULT_BANDS, BandList
from dsm_platform.mapping.bands import BandCalculator, Predictor
from dsm_platform.points.statistics import compute_statistics
from dsm_platform.region.schema import Target, get_default_bounds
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
from dsm_platform.tuning.response import Quantity, parse_response
from dsm_platform.tuning.transforms import Bounds
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.coverage import compute_interval_scores
from dsm_platform.uncertainty.intervals import Intervals
from dsm_platform.uncertainty.kinds import OPTIONS
from dsm_platform.validation.residuals import (
    assign_quintiles,
    compute_morans_i,
    summarize_by_quintile,
)
from dsm_platform.validation.survey import SurveyDesign, estimate_accuracy


@dataclass(frozen=True)
class ContinuousTarget(TargetKind):
    """One number for each sample, mapped with prediction intervals."""

    response: Quantity

    @classmethod
    @override
    def from_training_values(cls, settings: Target, values: pl.Series) -> Self:
        return cls(Quantity(settings.transform, resolve_bounds(settings, values)))

    @classmethod
    @override
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        response = parse_response(content["response"])
        assert isinstance(response, Quantity)
        return cls(response)

    @override
    def describe(self, table: pl.DataFrame) -> TargetDescription:
        return {"target": compute_statistics(table["value"].to_numpy())}

    @staticmethod
    @override
    def get_scatter_panels(
        settings: Target, table: pl.DataFrame, title: str
    ) -> dict[str, tuple[FloatArray, FloatArray]]:
        observed = table["observed"].to_numpy()
        return {
            title: (observed, table["prediction"].to_numpy()),
            "Baseline forest": (observed, table["baseline"].to_numpy()),
        }

    @override
    def calibrate(
        self, validated: CalibrationRows, groups: IntArray, held_out: CalibrationRows | None
    ) -> Calibration:
        intervals = fit_intervals(
            self.response.transform,
            self.response.bounds,
            validated,
            groups,
            held_out,
            lambda rows: (rows.values, rows.predict_cells()),
        )
        return save_intervals({"": intervals})

    @override
    def load_intervals(self, read: FileReader) -> list[Intervals]:
        return [Intervals.load(read, self.response.transform, self.response.bounds)]

    @override
    def load_band_maker(
        self, predictor: Predictor, applicability: Applicability, read: FileReader
    ) -> BandCalculator:
        return BandCalculator(predictor, applicability, self.load_intervals(read)[0])

    @override
    def assess(self, rows: ScoredRows, title: str) -> KindAssessment:
        observed = rows.observed.values
        predicted = rows.table["prediction"].to_numpy()
        details: ScoreDetails = {
            "by_level": summarize_by_quintile(observed, predicted),
            "morans_i": compute_morans_i(observed - predicted, rows.ecef_coordinates),
        }
        if rows.has_series and (revisit_scores := score_revisits(rows.table)):
            details["revisits"] = revisit_scores
        return KindAssessment(rows.table, details)

    @override
    def list_test_bands(self, bands: BandList, maker: AnyBandMaker) -> BandList:
        sides = ("lower", "upper")
        bounds = [f"{side}90_{kind}" for kind in _list_interval_kinds(maker) for side in sides]
        return BandList((*DEFAULT_BANDS, *bounds), bands.interval)

    @override
    def score_coverage(
        self, maker: AnyBandMaker, bands: BandList, table: pl.DataFrame, details: ScoreDetails
    ) -> tuple[dict[str, Any], CoverageDetails]:
        def score(rows: BoolArray | slice, suffix: str = "") -> dict[str, Any]:
            columns = table.select("observed", f"lower90{suffix}", f"upper90{suffix}").to_numpy()
            observed, lower, upper = columns[rows].T
            return compute_interval_scores(observed, lower, upper, 90)

        quintiles = assign_quintiles(table["prediction"].to_numpy())
        subsets = {f"fifth {number}": quintiles == number for number in range(1, 6)}
        coverage = tabulate_coverage(score, subsets, table)
        coverage["interval"] = str(bands.interval)
        coverage["intervals"] = [
            asdict(bands.bounds[f"lower90_{kind}"][1]) | score(slice(None), f"_{kind}")
            for kind in _list_interval_kinds(maker)
        ]
        return get_overall_interval_scores(coverage), coverage

    @override
    def list_validation_bands(self) -> list[str]:
        return ["prediction", "lower90", "upper90"]

    @override
    def estimate_accuracy(
        self, design: SurveyDesign, points: pl.DataFrame, mapped: FloatArray, codes: Sequence[int]
    ) -> list[dict[str, Any]]:
        return estimate_accuracy(design, points["value"].to_numpy(), *mapped)


def resolve_bounds(settings: Target, training_values: pl.Series) -> Bounds:
    """Return the explicit `bounds`, or each default bound that no training value violates."""
    floor, ceiling = get_default_bounds(settings)
    lower, upper = settings.bounds
    if floor is not None and not (training_values < floor).any():
        lower = floor
    if ceiling is not None and not (training_values > ceiling).any():
        upper = ceiling
    return lower, upper


def _list_interval_kinds(maker: AnyBandMaker) -> list[str]:
    """Return each `method_width_weighting` whose method has calibration residuals."""
    assert isinstance(maker, BandCalculator)
    kinds = product(*OPTIONS.values())
    return ["_".join(kind) for kind in kinds if kind[0] in maker.intervals.rows]

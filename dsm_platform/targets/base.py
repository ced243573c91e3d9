"""The interface through which stages handle a target without branching on its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.mapping.band_list import BandList
from dsm_platform.mapping.bands import BandCalculator, Predictor
from dsm_platform.mapping.class_bands import ClassBandCalculator
from dsm_platform.mapping.part_bands import PartBandCalculator
from dsm_platform.points.classes import ClassLegend
from dsm_platform.region.schema import Target
from dsm_platform.targets.summaries import CoverageDetails, ScoreDetails, TargetDescription
from dsm_platform.tuning.response import Response
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.coverage import summarize_coverage
from dsm_platform.uncertainty.intervals import CellPredictions, Intervals
from dsm_platform.validation.survey import SurveyDesign

type AnyBandMaker = BandCalculator | ClassBandCalculator | PartBandCalculator
type FileReader = Callable[[str], bytes]


@dataclass(frozen=True)
class Observed:
    """Labels in native form. For classes, `legend` also lists those that the map lacks."""

    values: FloatArray
    legend: ClassLegend | None = None


@dataclass(frozen=True)
class CalibrationRows:
    """The validated rows, or those of the calibration set."""

    values: FloatArray
    """As the fold plan stores them."""
    prediction: FloatArray
    """In native form, from models that did not train on the row."""
    blocks: IntArray
    folds: IntArray
    predict_cells: Callable[[], CellPredictions]
    """Returns all that an interval needs to know of the rows, which takes longer."""


@dataclass(frozen=True)
class Calibration:
    """The files of fitted intervals or prediction sets."""

    files: dict[str, bytes]
    residual_counts: dict[str, int]
    """For each conformal method."""


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their labels and predictions."""

    table: pl.DataFrame
    """It has `observed`, `prediction`, `baseline` and `block`."""
    observed: Observed
    ecef_coordinates: FloatArray
    """(rows, 3)"""
    has_series: bool


@dataclass(frozen=True)
class KindAssessment:
    """What one kind of target adds to the scores that all kinds have."""

    table: pl.DataFrame
    details: ScoreDetails
    extra_scores: dict[str, Any] = field(default_factory=dict)
    legacy_scores: dict[str, Any] | None = None
    figure: bytes | None = None


class TargetKind(ABC):
    """A target as its fold plan fixed it, from the training rows alone."""

    has_intervals: ClassVar[bool] = True
    """False where uncertainty is expressed as prediction sets."""
    skill_name: ClassVar[str] = "R²"
    response: Response

    @classmethod
    @abstractmethod
    def from_training_values(cls, settings: Target, values: pl.Series) -> Self:
        """Return the target that `settings` define for these training labels."""

    @classmethod
    @abstractmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Return the target that `to_dict` stored."""

    def to_dict(self) -> dict[str, Any]:
        """Return the content of a fold plan's `target.json`."""
        return {"response": self.response.to_dict(), "legend": None}

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the classes or parts. A continuous target has none."""
        return ()

    def get_output_unit(self, unit: str) -> str:
        """Return the unit of the predictions, for labels in `unit`."""
        return unit

    def encode_labels(self, table: pl.DataFrame, is_test: BoolArray) -> pl.DataFrame:
        """Return a fold plan's `table` with a numeric `value`, which is null in test rows."""
        return table

    def decode_labels(self, labels: pl.Series) -> Observed:
        """Return labels as quality control left them, in native form."""
        return Observed(np.array(labels.to_numpy()))

    def get_observed(self, values: FloatArray) -> Observed:
        """Return a fold plan's numeric `values` in native form."""
        return Observed(self.response.to_native_form(values))

    def weight_rows(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the training weight of each row, including that of its class."""
        return weights

    def compute_output_sd(self, training_values: FloatArray) -> float:
        """Return the mean standard deviation of the outputs that models train on."""
        return float(self.response.to_model_space(training_values).std(axis=0).mean()) or 1.0

    @abstractmethod
    def describe(self, table: pl.DataFrame) -> TargetDescription:
        """Return statistics of the labels in `table`, some rows of a fold plan."""

    def get_distribution(
        self, table: pl.DataFrame, description: TargetDescription
    ) -> tuple[FloatArray | dict[str, int], Sequence[str]]:
        """Return the values or class counts to plot for `table`, and the names of any parts."""
        return table["value"].to_numpy(), self.output_names

    @staticmethod
    @abstractmethod
    def get_scatter_panels(
        settings: Target, table: pl.DataFrame, title: str
    ) -> dict[str, tuple[FloatArray, FloatArray]]:
        """Return the observed and predicted values to plot for scored rows, by panel title."""

    def adapt_bands(
        self, bands: BandList, requested_bands: Sequence[str], has_legacy_map: bool
    ) -> BandList:
        """Return this target's bands, from those that a continuous target would have."""
        return bands

    @abstractmethod
    def calibrate(
        self, validated: CalibrationRows, groups: IntArray, held_out: CalibrationRows | None
    ) -> Calibration:
        """Fit intervals or sets. `groups` splits the `validated` rows for cross-fitting."""

    @abstractmethod
    def load_intervals(self, read: FileReader) -> list[Intervals]:
        """Return the calibrated intervals of the target, or of each of its parts."""

    @abstractmethod
    def load_band_maker(
        self, predictor: Predictor, applicability: Applicability, read: FileReader
    ) -> AnyBandMaker:
        """Return the object that turns model outputs into bands."""

    @abstractmethod
    def assess(self, rows: ScoredRows, title: str) -> KindAssessment:
        """Return the breakdowns of the errors that are particular to this kind."""

    def list_test_bands(self, bands: BandList, maker: AnyBandMaker) -> BandList:
        """Return the bands to compute at the test rows."""
        return bands

    @abstractmethod
    def score_coverage(
        self, maker: AnyBandMaker, bands: BandList, table: pl.DataFrame, details: ScoreDetails
    ) -> tuple[dict[str, Any], CoverageDetails]:
        """Return the test rows' overall coverage scores and their breakdown.

        It may add each part's coverage to `details`.
        """

    @abstractmethod
    def list_validation_bands(self) -> list[str]:
        """Return the bands that `estimate_accuracy` reads, in its order."""

    @abstractmethod
    def estimate_accuracy(
        self, design: SurveyDesign, points: pl.DataFrame, mapped: FloatArray, codes: Sequence[int]
    ) -> list[dict[str, Any]]:
        """Return design-based accuracy estimates from an independent survey.

        `points` has `value` and `reason`, `mapped` is (bands, points), and `codes` are those of
        the release's classes, if it has any.
        """


def tabulate_coverage(
    score: Callable[[BoolArray], dict[str, Any]], subsets: dict[str, BoolArray], table: pl.DataFrame
) -> CoverageDetails:
    """Return `score` for all rows of `table` first, then by applicability, subset and block."""
    is_inside = table["aoa"].to_numpy() > 0
    tables = summarize_coverage(score, is_inside, subsets, table["block"].to_numpy())
    return {"coverage": tables["coverage"], "coverage_by_block": tables["coverage_by_block"]}

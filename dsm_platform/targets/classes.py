"""A target of classes, such as soil types."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self, override

import numpy as np
import polars as pl

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.errors import InputError
from dsm_platform.mapping.band_list import SET_SIZE_PREFIX, BandList
from dsm_platform.mapping.bands import Predictor
from dsm_platform.mapping.class_bands import ClassBandCalculator
from dsm_platform.points.classes import ClassLegend
from dsm_platform.region.schema import Target
from dsm_platform.targets.base import (
    AnyBandMaker,
    Calibration,
    CalibrationRows,
    FileReader,
    KindAssessment,
    Observed,
    ScoredRows,
    TargetKind,
    tabulate_coverage,
)
from dsm_platform.targets.summaries import CoverageDetails, ScoreDetails, TargetDescription
from dsm_platform.tuning.response import Classes, parse_response
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform.uncertainty.intervals import Intervals
from dsm_platform.uncertainty.sets import PredictionSets
from dsm_platform.validation.class_metrics import ClassPredictions, get_observed_probabilities
from dsm_platform.validation.roles import TRAIN
from dsm_platform.validation.sign_flip import add_confidence_limits, compute_paired_differences
from dsm_platform.validation.survey import SurveyDesign, estimate_class_accuracy


@dataclass(frozen=True)
class ClassTarget(TargetKind):
    """One label for each sample, mapped with probabilities and prediction sets."""

    response: Classes
    legend: ClassLegend
    has_intervals = False
    skill_name = "Brier skill"

    @classmethod
    @override
    def from_training_values(cls, settings: Target, values: pl.Series) -> Self:
        legend = ClassLegend.from_labels(values.to_list(), settings.rare)
        if len(legend.names) < 2:
            raise InputError(
                f"{settings.column}: every training sample is of the class {legend.names[0]}, and "
                "a map needs two. Check the column, `merge` and `rare`."
            )
        counts = np.bincount(legend.get_indices(values).astype(int))
        weights = legend.compute_weights(settings.class_weights, counts)
        has_virtual_samples = bool(settings.legacy and settings.legacy.samples)
        return cls(Classes(weights, has_virtual_samples or bool(np.ptp(weights))), legend)

    @classmethod
    @override
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        response = parse_response(content["response"])
        assert isinstance(response, Classes)
        return cls(response, ClassLegend.from_dict(content["legend"]))

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"response": self.response.to_dict(), "legend": asdict(self.legend)}

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return self.legend.names

    @override
    def get_output_unit(self, unit: str) -> str:
        return "probability"

    @override
    def encode_labels(self, table: pl.DataFrame, is_test: BoolArray) -> pl.DataFrame:
        indices = np.where(is_test, np.nan, self.legend.get_indices(table["value"].fill_null("")))
        return table.with_columns(label="value", value=pl.Series(indices, nan_to_null=True))

    @override
    def decode_labels(self, labels: pl.Series) -> Observed:
        legend = self.legend.include_unmapped(labels)
        return Observed(legend.encode_one_hot(labels), legend)

    @override
    def get_observed(self, values: FloatArray) -> Observed:
        return Observed(self.response.to_native_form(values), self.legend)

    @override
    def weight_rows(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        return weights * np.array(self.response.weights)[values.astype(int)]

    @override
    def compute_output_sd(self, training_values: FloatArray) -> float:
        return 1.0  # probabilities are compared as they are

    @override
    def describe(self, table: pl.DataFrame) -> TargetDescription:
        legend = self.legend.include_unmapped(table["label"])
        indices = legend.get_indices(table["label"])
        rows = []
        for index, name in enumerate(legend.names):
            samples = table.filter(indices == index)
            rows.append(
                {
                    "class": name,
                    "samples": len(samples),
                    "train": len(samples.filter(role=TRAIN)),
                    "written_as": sorted(set(samples["label"])),
                }
            )
        return {"classes": rows}

    @override
    def get_distribution(
        self, table: pl.DataFrame, description: TargetDescription
    ) -> tuple[dict[str, int], Sequence[str]]:
        return {row["class"]: row["samples"] for row in description["classes"]}, ()

    @staticmethod
    @override
    def get_scatter_panels(
        settings: Target, table: pl.DataFrame, title: str
    ) -> dict[str, tuple[FloatArray, FloatArray]]:
        return {}  # `assess` draws the confusion matrix

    @override
    def adapt_bands(
        self, bands: BandList, requested_bands: Sequence[str], has_legacy_map: bool
    ) -> BandList:
        return bands.with_classes(requested_bands, self.legend.names, has_legacy_map)

    @override
    def calibrate(
        self, validated: CalibrationRows, groups: IntArray, held_out: CalibrationRows | None
    ) -> Calibration:
        def score(rows: CalibrationRows) -> FloatArray:
            observed = self.response.to_native_form(rows.values)
            mapped = self.response.predict_classes(rows.prediction)
            return PredictionSets.compute_calibration_scores(
                observed, rows.prediction, mapped, rows.blocks
            )

        scores = {"cv": score(validated)}
        if held_out:
            scores["split"] = score(held_out)
        counts = {method: rows.shape[1] for method, rows in scores.items()}
        return Calibration(PredictionSets(scores).save(), counts)

    @override
    def load_intervals(self, read: FileReader) -> list[Intervals]:
        return []

    @override
    def load_band_maker(
        self, predictor: Predictor, applicability: Applicability, read: FileReader
    ) -> ClassBandCalculator:
        return ClassBandCalculator(
            predictor, applicability, self.response, PredictionSets.load(read)
        )

    @override
    def assess(self, rows: ScoredRows, title: str) -> KindAssessment:
        from dsm_platform.report.classes import draw_confusion_figure

        legend = rows.observed.legend
        assert legend
        names = np.array(legend.names)
        observed = rows.table["observed"].to_numpy()
        blocks = rows.table["block"].to_numpy()
        predictions = self.response.make_class_predictions(
            observed, rows.table["prediction"].to_numpy()
        )
        baseline = self.response.make_class_predictions(observed, rows.table["baseline"].to_numpy())
        table = rows.table.with_columns(
            observed_class=names[predictions.observed],
            prediction_class=names[predictions.mapped],
            baseline_class=names[baseline.mapped],
        )
        by_class = [
            {"class": name} | row
            for name, row in zip(legend.names, predictions.summarize_by_class(blocks), strict=True)
        ]
        details: ScoreDetails = {
            "by_class": by_class,
            "confusion": predictions.confusion_matrix.tolist(),
        }
        legacy_scores = None
        if "legacy_class" in table.columns and table["legacy_class"].count():
            covered = table.drop_nulls("legacy_class")
            legacy_scores, details["less_legacy"] = _score_legacy_map(covered, legend)
        return KindAssessment(
            table,
            details,
            add_confidence_limits(predictions.compute_subset_scores(blocks)),
            legacy_scores,
            draw_confusion_figure(predictions.confusion_matrix, by_class, title),
        )

    @override
    def score_coverage(
        self, maker: AnyBandMaker, bands: BandList, table: pl.DataFrame, details: ScoreDetails
    ) -> tuple[dict[str, Any], CoverageDetails]:
        assert isinstance(maker, ClassBandCalculator)
        probabilities = table["prediction"].to_numpy()
        mapped = self.response.predict_classes(probabilities)
        members = maker.sets.predict_sets(
            bands.bounds[f"{SET_SIZE_PREFIX}90"][1], probabilities, mapped
        )
        is_covered = get_observed_probabilities(table["observed"].to_numpy(), members.astype(float))

        def score(rows: BoolArray) -> dict[str, Any]:
            size = members[rows].sum(axis=1).mean()
            return {"coverage": float(is_covered[rows].mean()), SET_SIZE_PREFIX: float(size)}

        subsets = {f"mapped {name}": mapped == i for i, name in enumerate(self.legend.names)}
        coverage = tabulate_coverage(score, subsets, table)
        overall = coverage["coverage"][0]
        return {f"{name}90": overall[name] for name in ("coverage", SET_SIZE_PREFIX)}, coverage

    @override
    def list_validation_bands(self) -> list[str]:
        return ["prediction"]

    @override
    def estimate_accuracy(
        self, design: SurveyDesign, points: pl.DataFrame, mapped: FloatArray, codes: Sequence[int]
    ) -> list[dict[str, Any]]:
        labels = points["value"].fill_null(self.legend.names[0])
        legend = self.legend.include_unmapped(labels.filter(points["reason"].is_null()))
        mapped_indices = (mapped[0][:, None] == np.array(codes, np.float32)).argmax(axis=1)
        return estimate_class_accuracy(
            design, legend.get_indices(labels), mapped_indices, legend.names
        )


def _score_legacy_map(
    table: pl.DataFrame, legend: ClassLegend
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the legacy map's scores, and the new map's minus those. It has no probabilities."""
    legend = legend.include_unmapped(table["legacy_class"])
    blocks = table["block"].to_numpy()
    observed, new_classes, legacy_classes = (
        legend.get_indices(table[f"{column}_class"]).astype(int)
        for column in ("observed", "prediction", "legacy")
    )
    new_scores, legacy_scores = (
        ClassPredictions(
            observed, mapped, np.zeros(len(table)), len(legend.names)
        ).compute_subset_scores(blocks)
        for mapped in (new_classes, legacy_classes)
    )
    del new_scores["log_loss"], legacy_scores["log_loss"]
    return {"n": len(table)} | add_confidence_limits(legacy_scores), compute_paired_differences(
        new_scores, legacy_scores
    )

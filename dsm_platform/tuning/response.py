"""The kinds of response variable, and how each is encoded, corrected and scored.

In native form a quantity is (n,), in the target's units. Classes are (n, classes): indicators when
observed, and probabilities when predicted. A composition is (n, parts), in percent. In model space,
which models train and predict in, every kind is (n, outputs).
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, override

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.models.interface import Task
from dsm_platform.tuning.log_ratios import Closure, compute_log_ratios
from dsm_platform.tuning.temperature_scaling import TemperatureScaling
from dsm_platform.tuning.transforms import TRANSFORMS, Bounds, Smearing, clip_to_bounds
from dsm_platform.validation.class_metrics import ClassPredictions
from dsm_platform.validation.metrics import METRICS, compute_scores
from dsm_platform.validation.sign_flip import compute_paired_differences, compute_subset_errors

Correction = Smearing | TemperatureScaling | Closure


class Response(ABC):
    """The conversions and metrics of one kind of target."""

    task: ClassVar[Task]
    correction_type: ClassVar[type[Correction]]
    headline_metrics: ClassVar[tuple[str, ...]]
    """The metrics that a summary table shows."""

    @property
    def primary_metric(self) -> str:
        """The metric by which two maps are compared."""
        return self.headline_metrics[0]

    @property
    def output_count(self) -> int:
        """The number of columns in model space."""
        return 1

    @property
    def baseline_response(self) -> Self:
        """The response that the baseline model uses."""
        return self

    @abstractmethod
    def to_native_form(self, values: FloatArray) -> FloatArray:
        """Return a fold plan's `values` in native form."""

    @abstractmethod
    def to_model_space(self, values: FloatArray) -> FloatArray:
        """Return a fold plan's `values` in model space."""

    @abstractmethod
    def fit_correction(self, observed: FloatArray, outputs: FloatArray) -> Correction:
        """Fit the correction from out-of-fold `outputs` in model space to native `observed`."""

    @abstractmethod
    def inverse_transform(self, correction: Correction, outputs: FloatArray) -> FloatArray:
        """Return `outputs` converted from model space to native form by `correction`."""

    def clip_to_bounds(self, predicted: FloatArray) -> FloatArray:
        """Return the native `predicted` values, limited to the target's range."""
        return predicted

    @abstractmethod
    def compute_score(self, metric: str, observed: FloatArray, predicted: FloatArray) -> float:
        """Return the value of `metric`. Both arrays are in native form."""

    @abstractmethod
    def compute_scores(self, observed: FloatArray, predicted: FloatArray) -> dict[str, float]:
        """Return the row count, `n`, and the value of every applicable metric."""

    @abstractmethod
    def compute_subset_scores(
        self, observed: FloatArray, predicted: FloatArray, blocks: IntArray
    ) -> dict[str, FloatArray]:
        """Return the scores that have intervals, each followed by its values in block subsets."""

    def compare_predictions(
        self, observed: FloatArray, first: FloatArray, second: FloatArray, blocks: IntArray
    ) -> dict[str, Any]:
        """Return the scores of `first` minus those of `second`, each with its 95% interval."""
        first_scores = self.compute_subset_scores(observed, first, blocks)
        second_scores = self.compute_subset_scores(observed, second, blocks)
        return compute_paired_differences(first_scores, second_scores)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable form that `parse_response` reads."""


@dataclass(frozen=True)
class Quantity(Response):
    """A continuous target, with an optional transform and bounds in native units."""

    transform: str = "none"
    bounds: Bounds = (None, None)
    task = "regression"
    correction_type = Smearing
    headline_metrics = ("rmse", "r2", "ccc")

    @override
    def to_native_form(self, values: FloatArray) -> FloatArray:
        return values

    @override
    def to_model_space(self, values: FloatArray) -> FloatArray:
        return TRANSFORMS[self.transform].forward(values)[:, None]

    @override
    def fit_correction(self, observed: FloatArray, outputs: FloatArray) -> Smearing:
        return Smearing.fit(self.transform, observed, outputs[:, 0])

    @override
    def inverse_transform(self, correction: Correction, outputs: FloatArray) -> FloatArray:
        return self.clip_to_bounds(correction.inverse_transform(outputs[..., 0]))

    @override
    def clip_to_bounds(self, predicted: FloatArray) -> FloatArray:
        return clip_to_bounds(predicted, self.bounds)

    @override
    def compute_score(self, metric: str, observed: FloatArray, predicted: FloatArray) -> float:
        return METRICS[metric](observed, predicted)

    @override
    def compute_scores(self, observed: FloatArray, predicted: FloatArray) -> dict[str, float]:
        return compute_scores(observed, predicted)

    @override
    def compute_subset_scores(
        self, observed: FloatArray, predicted: FloatArray, blocks: IntArray
    ) -> dict[str, FloatArray]:
        return compute_subset_errors(observed, predicted, blocks)

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"task": self.task, **asdict(self)}


@dataclass(frozen=True)
class Classes(Response):
    """A categorical target. A fold plan's values are class indices; an unmapped class has none."""

    weights: tuple[float, ...]
    """The weight of each class, both in training and in selecting the class to map."""
    tilted: bool = False
    """Whether the class frequencies in training differ from the survey's (a prior shift)."""
    task = "classes"
    correction_type = TemperatureScaling
    headline_metrics = ("accuracy", "kappa", "macro_f1", "log_loss")

    @property
    @override
    def output_count(self) -> int:
        return len(self.weights)

    @property
    @override
    def primary_metric(self) -> str:
        # Unequal weights deliberately trade overall accuracy for the recall of some classes.
        return "macro_recall" if np.ptp(self.weights) else "accuracy"

    @property
    @override
    def baseline_response(self) -> Self:
        return replace(self, tilted=False)

    @override
    def to_native_form(self, values: FloatArray) -> FloatArray:
        return (values[:, None] == np.arange(self.output_count)).astype(float)

    @override
    def to_model_space(self, values: FloatArray) -> FloatArray:
        return self.to_native_form(values)

    @override
    def fit_correction(self, observed: FloatArray, outputs: FloatArray) -> TemperatureScaling:
        return TemperatureScaling.fit(observed, outputs, self.tilted)

    @override
    def inverse_transform(self, correction: Correction, outputs: FloatArray) -> FloatArray:
        return correction.inverse_transform(outputs)

    def weight_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Return the (..., classes) `probabilities` multiplied by the class weights."""
        return probabilities * np.array(self.weights)

    def predict_classes(self, probabilities: FloatArray) -> IntArray:
        """Return the index of the class with the highest weighted probability in each row."""
        return self.weight_probabilities(probabilities).argmax(axis=1)

    def make_class_predictions(
        self, observed: FloatArray, predicted: FloatArray
    ) -> ClassPredictions:
        """Return the observed class, the mapped class and the log loss of each row."""
        return ClassPredictions.from_probabilities(
            observed, predicted, self.predict_classes(predicted)
        )

    @override
    def compute_score(self, metric: str, observed: FloatArray, predicted: FloatArray) -> float:
        return self.compute_scores(observed, predicted)[metric]

    @override
    def compute_scores(self, observed: FloatArray, predicted: FloatArray) -> dict[str, float]:
        return {
            "n": len(observed),
            **self.make_class_predictions(observed, predicted).compute_scores(),
        }

    @override
    def compute_subset_scores(
        self, observed: FloatArray, predicted: FloatArray, blocks: IntArray
    ) -> dict[str, FloatArray]:
        return self.make_class_predictions(observed, predicted).compute_subset_scores(blocks)

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"task": self.task, **asdict(self)}


@dataclass(frozen=True)
class Composition(Response):
    """A compositional target. Its RMSE is pooled over the parts; other scores are their mean."""

    parts: tuple[str, ...]
    zero_as: float
    task = "regression"
    correction_type = Closure
    headline_metrics = Quantity.headline_metrics

    @property
    @override
    def output_count(self) -> int:
        return len(self.parts) - 1

    @override
    def to_native_form(self, values: FloatArray) -> FloatArray:
        return values

    @override
    def to_model_space(self, values: FloatArray) -> FloatArray:
        return compute_log_ratios(values, self.zero_as)

    @override
    def fit_correction(self, observed: FloatArray, outputs: FloatArray) -> Closure:
        return Closure.fit(observed, outputs)

    @override
    def inverse_transform(self, correction: Correction, outputs: FloatArray) -> FloatArray:
        return correction.inverse_transform(outputs)

    @override
    def compute_score(self, metric: str, observed: FloatArray, predicted: FloatArray) -> float:
        part_scores = np.array(list(map(METRICS[metric], observed.T, predicted.T, strict=True)))
        return float(np.sqrt(np.mean(part_scores**2)) if metric == "rmse" else part_scores.mean())

    @override
    def compute_scores(self, observed: FloatArray, predicted: FloatArray) -> dict[str, float]:
        metrics = (name for name in METRICS if name != "bias")  # the parts' biases sum to zero
        values = {name: self.compute_score(name, observed, predicted) for name in metrics}
        return {"n": len(observed)} | values

    @override
    def compute_subset_scores(
        self, observed: FloatArray, predicted: FloatArray, blocks: IntArray
    ) -> dict[str, FloatArray]:
        return compute_subset_errors(
            observed.ravel(), predicted.ravel(), blocks.repeat(len(self.parts))
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"task": "composition", **asdict(self)}


def parse_response(content: dict[str, Any]) -> Response:
    """Return the response that `Response.to_dict` serialized as `content`."""
    values: Any = {
        key: tuple(value) if isinstance(value, list) else value for key, value in content.items()
    }
    response_types = {"regression": Quantity, "classes": Classes, "composition": Composition}
    response_type = response_types[values.pop("task")]
    return response_type(**values)

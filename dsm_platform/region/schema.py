"""The schema of a region file. The sections that describe the user's files are in `inputs.py`."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dsm_platform.region.classes import Legacy, RareClasses
from dsm_platform.region.explain import Explain
from dsm_platform.region.inputs import Covariates, Points
from dsm_platform.region.remap import Remap
from dsm_platform.region.section import (
    Name,
    Names,
    NonNegative,
    Positive,
    Section,
    allow_shorthand,
    coerce_to_list,
)
from dsm_platform.region.series import Change, DateRange, Series
from dsm_platform.region.summary import Summary

GLOBALSOILMAP_DEPTHS_CM = ((0, 5), (5, 15), (15, 30), (30, 60), (60, 100), (100, 200))
Depth = tuple[NonNegative, Positive]
TransformName = Literal["none", "log", "log1p", "sqrt"]
IntervalMethod = Literal["cv", "split", "cv_plus"]
IntervalWidth = Literal["varying", "constant"]
IntervalWeighting = Literal["point", "block"]
DesignName = Literal["knndm", "blocks", "random", "holdout", "groups"]
RegressionMetric = Literal["rmse", "mae", "r2", "ccc", "rpiq"]
ClassificationMetric = Literal["log_loss", "accuracy", "kappa", "macro_f1", "macro_recall"]
METRICS_BY_KIND = {
    "continuous": get_args(RegressionMetric),
    "classes": get_args(ClassificationMetric),
    "composition": get_args(RegressionMetric),
}
"""The valid metrics for each target kind. The first is the default."""
PART_SEPARATOR = " + "
TARGET_KEYS_BY_KIND = {
    "continuous": {"unit", "transform", "bounds", "factor", "stock", "censored", "error_sd"}
    | {"outliers", "harmonise", "smoothing", "extend_short_cores"},
    "classes": {"merge", "rare", "class_weights", "legacy"},
    "composition": {"columns", "closes_within", "zero_as", "factor", "censored"}
    | {"harmonise", "smoothing"},
}
"""The keys that each target kind accepts, in addition to those that all kinds accept."""
PERCENT_UNIT = re.compile(
    r"((wt|vol|mass|weight|volume)[. -]*)?(%|per ?cent|pct|g ?/ ?100 ?g)"
    r" *\(?(w/w|v/v|m/m|wt|vol|(by )?(mass|weight|volume))?\.?\)?",
    re.IGNORECASE,
)
"""Matches a percentage such as `%`, `wt%` or `% (v/v)`, and not a rate such as `%/yr`."""
RESERVED_BAND_NAMES = ("di", "aoa", "texture_class", "soil_share", "prediction")


class ModelSettings(Section):
    """The settings for the hyperparameter search and the final ensemble."""

    effort: Literal["quick", "standard", "thorough"] = "standard"
    """The preset for the number of configurations and seeds to evaluate."""
    families: dict[str, dict[str, Any]] = {}
    """The model families to search, each with any fixed hyperparameters. Default: `default`."""
    metric: Literal[RegressionMetric, ClassificationMetric] | None = None
    """The metric that the search optimises. Default: rmse in native units; log_loss for classes."""
    trials: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The number of configurations to evaluate in each family. Default: set by `effort`."""
    seeds: Annotated[int, Field(ge=1, le=100)] | None = None
    """The number of seeds in the final ensemble. Default: set by `effort`."""

    @field_validator(
        "families",
        mode="before",
        json_schema_input_type=dict[str, dict[str, Any] | None] | list[str] | str,
    )
    @classmethod
    def _coerce_families(cls, families: Any) -> Any:
        """Expand family names without hyperparameters to `{name: {}}`."""
        if isinstance(families, dict):
            return {name: {} if params is None else params for name, params in families.items()}
        return {str(name): {} for name in coerce_to_list(families)}


def _coerce_depths(value: Any) -> Any:
    """Expand "globalsoilmap", or a single `[top, bottom]`, to a sequence of depth intervals."""
    if isinstance(value, str):
        if value.strip().lower() != "globalsoilmap":
            raise ValueError(
                "must be intervals in cm, such as [[0, 30], [30, 60]], or globalsoilmap, "
                f"not '{value}'"
            )
        return GLOBALSOILMAP_DEPTHS_CM
    if isinstance(value, list) and value and not isinstance(value[0], list):
        return [value]
    return value


class Stock(Section):
    """The settings that convert a concentration to tonnes per hectare over each depth interval."""

    concentration_unit: Literal["g/kg", "%"]
    """The unit of the target's column."""
    bulk_density: str
    """The column of the bulk density of the fine earth, in g/cm³."""
    coarse_fragments: str | None = None
    """The column of the coarse fragment content, by volume. Default: no coarse fragments."""
    coarse_fragments_unit: Literal["%", "fraction"] | None = None
    """The unit of `coarse_fragments`. Default: %, unless no value is above 1."""


class Target(Section):
    """A soil property to map."""

    column: str = ""
    """The column that holds the measurements."""
    kind: Literal["continuous", "classes", "composition"] = "continuous"
    """The kind of target. `classes` maps labels, such as soil types. `composition` maps parts that
    sum to 100."""
    columns: dict[Name, str] = {}
    """For a composition, a mapping from the name of each part to its column."""
    closes_within: Annotated[float, Field(ge=0, lt=100)] = 10
    """The tolerance on the sum of a composition's parts. A row whose sum is within this of 100 is
    rescaled to 100, and any other row is rejected."""
    zero_as: Annotated[float, Field(gt=0, le=10)] = 0.5
    """The minimum value of a part in the log-ratios. Scores use the measured values."""
    unit: str = ""
    """The unit that labels show."""
    transform: TransformName = "none"
    """The transform that models train on. Scores and maps are always in native units."""
    bounds: tuple[float | None, float | None] = (None, None)
    """The valid range. Samples outside it are rejected, and maps are clipped to it.
    Default: maps are clipped at 0, and at 100 for the unit %, unless a training value is beyond."""
    factor: Positive = 1
    """The factor that multiplies the measurements: 1.724 turns organic carbon into organic
    matter."""
    stock: Stock | None = None
    """The settings for mapping a stock, in t/ha, instead of the concentration."""
    censored: Literal["half", "limit", "reject"] = "half"
    """The handling of a censored entry such as <0.1: use half the limit, use the limit, or reject
    the row."""
    weight: str | None = None
    """The column of each row's training weight."""
    error_sd: str | None = None
    """The column of each measurement's standard error. A larger error gives a lower weight."""
    outliers: Literal["keep", "three_sigma"] = "keep"
    """`three_sigma` excludes extreme values from training, including valid ones such as peat."""
    depths: Annotated[
        tuple[Depth, ...],
        BeforeValidator(
            _coerce_depths,
            json_schema_input_type=tuple[Depth, ...] | Depth | Literal["globalsoilmap"],
        ),
    ] = ()
    """The depth intervals in cm, with one map for each, or `globalsoilmap` for the standard six."""
    harmonise: Literal["spline", "weighted_mean"] = "spline"
    """The method that converts horizons to the mean over a depth interval."""
    smoothing: NonNegative = 0.1
    """The spline's lambda. With 0, the spline preserves each horizon's mass exactly."""
    extend_short_cores: bool = False
    """Whether to extend a core that covers at least three quarters of a depth interval. The missing
    part is assigned 85% of the mean above it."""
    merge: dict[str, Names] = {}
    """The classes to merge, keyed by the name of the merged class: `Peat: [Moor, HMoor]`."""
    rare: Annotated[RareClasses, allow_shorthand(RareClasses, "rule")] = RareClasses()
    """The handling of classes that have few training samples."""
    class_weights: Literal["equal", "balanced"] | dict[str, Positive] = "equal"
    """The weight of each class in training, and in the choice of the mapped class."""
    legacy: Annotated[Legacy, allow_shorthand(Legacy, "path")] | None = None
    """A legacy soil map, used as a source of virtual samples and for comparison."""
    model: ModelSettings | None = None
    """The model settings that override those of the region for this target."""

    @property
    def value_columns(self) -> list[str]:
        """The columns that hold the target's values: one, or one for each part."""
        return list(self.columns.values()) or [self.column]

    @property
    def required_columns(self) -> list[str]:
        """All columns that the target needs, including those for weights and stocks."""
        names = [*self.value_columns, self.weight, self.error_sd]
        if self.stock:
            names += [self.stock.bulk_density, self.stock.coarse_fragments]
        return [name for name in names if name]

    @property
    def source_label(self) -> str:
        """The sorted `value_columns` as one string, which is independent of the target's name."""
        return PART_SEPARATOR.join(sorted(self.value_columns))

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        for kind, keys in TARGET_KEYS_BY_KIND.items():
            if invalid_keys := sorted(
                (keys - TARGET_KEYS_BY_KIND[self.kind]) & self.model_fields_set
            ):
                raise ValueError(f"only a target with kind: {kind} has {', '.join(invalid_keys)}")
        if self.kind != "composition" and not self.column:
            raise ValueError("column: is required")
        if self.kind == "composition" and (
            self.column or len(set(self.value_columns)) < max(2, len(self.columns))
        ):
            raise ValueError(
                "a composition needs two or more parts with distinct columns, and no `column`. "
                "Set columns: {sand: SAND, ...}"
            )
        names = [name.casefold() for name in self.columns]
        if len({*names, *RESERVED_BAND_NAMES}) < len(names) + len(RESERVED_BAND_NAMES):
            raise ValueError(
                "columns: each part needs a unique name that is not one of "
                + ", ".join(RESERVED_BAND_NAMES)
            )
        if self.model and self.model.metric not in (None, *METRICS_BY_KIND[self.kind]):
            raise ValueError(
                f"model.metric must be one of {', '.join(METRICS_BY_KIND[self.kind])}, "
                f"not '{self.model.metric}'"
            )
        if self.weight and self.error_sd:
            raise ValueError("set weight or error_sd, not both")
        if self.stock and not self.depths:
            raise ValueError("a stock needs depths, such as [[0, 30]]")
        for top, bottom in self.depths:
            if not top < bottom:
                raise ValueError(f"depths: the top {top:g} must be above the bottom {bottom:g}")
        return self

    @field_validator("bounds")
    @classmethod
    def _validate_bounds(cls, bounds: tuple[float | None, float | None]) -> Any:
        low, high = bounds
        if low is not None and high is not None and not low < high:
            raise ValueError(f"the lower bound {low:g} must be below the upper bound {high:g}")
        return bounds


def get_default_bounds(target: Target) -> tuple[float | None, float | None]:
    """Return the default bounds that the settings of `target` imply, before any data is read.

    Each applies only if no training value violates it. An explicit `bounds` disables both.
    """
    if target.kind != "continuous" or "bounds" in target.model_fields_set:
        return None, None
    is_percentage = not target.stock and PERCENT_UNIT.fullmatch(target.unit.strip())
    return 0.0, 100.0 if is_percentage else None


class Validation(Section):
    """The settings for the test set, the calibration set and cross-validation."""

    design: DesignName = "knndm"
    """The method that splits the samples into folds."""
    folds: Annotated[int, Field(ge=2, le=50)] = 5
    """The number of folds."""
    test: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    """The fraction of the samples in the test set. It is sealed until the selection is frozen."""
    calibration: Annotated[float, Field(ge=0, le=0.4)] = 0
    """The fraction of the samples that is held out to calibrate split conformal intervals."""
    role: str | None = None
    """A column with the values train, test and calibration, used instead of drawing these sets."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The random seed for the roles, the folds, the search and every model."""
    block_m: Positive | None = None
    """The side of a spatial block, in metres. Default: derived from the spacing of the samples."""
    buffer_m: NonNegative | None = None
    """The minimum distance between training and held-out samples, in metres.
    Default: the largest window for the `blocks` design, else 0."""
    domain: str | None = None
    """The path of polygons or a raster of where the map will be used. Default: every valid cell."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """The fraction of the training sites that the `holdout` design validates on."""
    group: str | None = None
    """The column that names each sample's group, such as its region or island."""
    min_group_size: Annotated[int, Field(ge=1)] = 10
    """The minimum size of a group that is held out and scored. Smaller groups only train."""

    @property
    def has_test(self) -> bool:
        """Whether a test set is drawn, or may be assigned by the `role` column."""
        return bool(self.test or self.role)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.design == "groups" and not self.group:
            raise ValueError("the groups design needs `group`: the column that names the groups")
        if self.role and self.model_fields_set & {"test", "calibration"}:
            raise ValueError("`role` assigns the held-out sets, so remove test and calibration")
        return self


class IntervalSettings(Section):
    """The settings for conformal prediction intervals."""

    method: IntervalMethod | None = None
    """The conformal method, which determines the residuals that calibrate the interval.
    Default: split if there is a calibration set, else cv."""
    width: IntervalWidth = "varying"
    """Whether the width varies with the prediction, the dissimilarity index and the covariates."""
    weighting: IntervalWeighting = "point"
    """`block` gives every spatial block the same total weight, regardless of its sample count."""

    def resolve_method(self, has_calibration_set: bool) -> IntervalMethod:
        """Return `method`, or its default if it is not set."""
        return self.method or ("split" if has_calibration_set else "cv")


class ApplicabilitySettings(Section):
    """The settings for the area of applicability."""

    weights: Literal["equal", "importance"] | dict[str, NonNegative] = "equal"
    """The weight of each layer in the dissimilarity index. A layer omitted from a mapping has 1."""


class MapSettings(Section):
    """The area, bands and dates of the map."""

    extent: tuple[float, float, float, float] | None = None
    """The west, south, east and north bounds of the map, in the grid's coordinates."""
    mask: str | None = None
    """The path of polygons to map, or of a raster whose non-zero cells are mapped."""
    bands: Names = ()
    """The bands to write in addition to prediction, lower90, upper90, di and aoa."""
    soil_depth: str | None = None
    """The path of a raster of the depth to bedrock, in cm. Nothing below it is mapped or summed."""
    dates: DateRange | None = None
    """With series, the first and last year or month to map. The last may be `latest`.
    Default: the latest year."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` runs networks in bfloat16 on large grids, if the probe shows a negligible error."""
    tile_px: Annotated[int, Field(ge=16, le=4096)] | None = None
    """The side of a tile, in cells. Default: derived from the size of the map."""

    @model_validator(mode="after")
    def _validate_extent(self) -> Self:
        if self.extent and not self.extent[1] < self.extent[3]:
            raise ValueError(
                "extent must be [west, south, east, north], with south below north, "
                f"not {list(self.extent)}"
            )
        return self


class RegionFile(Section):
    """The samples, covariates, targets and settings of one region."""

    points: Annotated[
        tuple[Points, ...],
        BeforeValidator(coerce_to_list, json_schema_input_type=Points | list[Points]),
        Field(min_length=1),
    ]
    """One survey, or a list of surveys to merge."""
    covariates: Covariates = Covariates(windows=(1,))
    series: Series | None = None
    targets: Annotated[dict[Name, Target], Field(min_length=1)]
    """The soil properties to map, by name."""
    validation: Validation = Validation()
    model: ModelSettings = ModelSettings()
    intervals: IntervalSettings = IntervalSettings()
    applicability: ApplicabilitySettings = ApplicabilitySettings()
    map: MapSettings = MapSettings()
    change: Change = Change()
    summary: Annotated[Summary, allow_shorthand(Summary, "polygons")] | None = None
    explain: Explain = Explain()
    remap: Remap = Remap()

    @property
    def has_grid(self) -> bool:
        """Whether the region has any raster, static or dated."""
        return bool(self.covariates.paths or (self.series and self.series.rasters))

    @property
    def is_mapped(self) -> bool:
        """Whether a map can be predicted. Series from a table exist only at the samples."""
        return not (self.series and self.series.table)

    @model_validator(mode="before")
    @classmethod
    def _set_default_design(cls, raw_settings: Any) -> Any:
        """Default to the `blocks` design if there is no grid, because `knndm` needs a map."""
        if not isinstance(raw_settings, dict) or raw_settings.get("covariates"):
            return raw_settings
        series = raw_settings.get("series")
        validation = raw_settings.get("validation") or {}
        if isinstance(series, dict) and series.get("table") and isinstance(validation, dict):
            return raw_settings | {"validation": {"design": "blocks"} | validation}
        return raw_settings

    @model_validator(mode="after")
    def _validate_series_settings(self) -> Self:
        if not (self.covariates.paths or self.series):
            raise ValueError("covariates.paths: is required, unless there are series")
        has_dated_rasters = self.series and self.series.rasters
        if not has_dated_rasters and (self.map.dates or self.change != Change()):
            raise ValueError("map.dates and change need series.rasters")
        if not self.series:
            return self
        if not all(survey.date for survey in self.points):
            raise ValueError("points.date: series need the column of sampling dates")
        if self.series.table and not all(survey.id for survey in self.points):
            raise ValueError("points.id: series.table needs the column that both tables share")
        if any(target.legacy and target.legacy.samples for target in self.targets.values()):
            raise ValueError("virtual samples have no date, so with series set legacy.samples: 0")
        if self.change.polygons and self.validation.design == "holdout":
            raise ValueError(
                "change.polygons needs several folds for its intervals, and the holdout design "
                "has one. Set another validation.design"
            )
        return self

    @model_validator(mode="after")
    def _validate_surveys_and_targets(self) -> Self:
        names = [survey.label for survey in self.points]
        if len(set(names)) < len(names):
            raise ValueError("points: two surveys have the same name. Give each a unique `name`")
        has_depths = [survey.top is not None for survey in self.points]
        if any(has_depths) and not all(has_depths):
            raise ValueError("points: set top and bottom in every survey, as columns or as numbers")
        valid_metrics = dict.fromkeys(
            metric for target in self.targets.values() for metric in METRICS_BY_KIND[target.kind]
        )
        if self.model.metric not in (None, *valid_metrics):
            raise ValueError(
                f"model.metric must be one of {', '.join(valid_metrics)}, not '{self.model.metric}'"
            )
        for name, target in self.targets.items():
            if all(has_depths) and not target.depths and target.kind != "classes":
                raise ValueError(f"targets.{name}: the rows are horizons, so set depths: [[0, 30]]")
            if not all(has_depths) and len(target.depths) > 1:
                raise ValueError(f"targets.{name}: several depths need points.top and bottom")
        return self

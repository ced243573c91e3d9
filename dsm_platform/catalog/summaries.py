"""The name of each stage, with the type of the summary in its manifests.

The keys of these dictionaries are stored. A stage that does not apply has only `not_applicable`.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict, cast

from dsm_platform.catalog.events import Seal, SelectedMember
from dsm_platform.store.artifacts import Artifact
from dsm_platform.store.manifest import Manifest
from dsm_platform.targets.summaries import CoverageDetails, ScoreDetails, TargetDescription

type Rows = list[dict[str, Any]]
"""A table that is only displayed."""
type Scores = dict[str, Any]
"""A value for each metric. One that is undefined is None."""
type WindowBounds = tuple[int, int, int, int]
"""Column offset, row offset, width and height, in cells."""


class ArtifactKind[Summary](str):
    """The name of a stage, which also carries the type of its summary."""

    __slots__ = ()

    def get_summary(self, stored: Artifact | Manifest) -> Summary:
        """Return the summary of an artifact of this kind."""
        if not stored.key.startswith(f"{self}/"):
            raise TypeError(f"Expected an artifact of kind {self}, got {stored.key}.")
        return cast(Summary, stored.summary)


def extend_summary[Summary: Mapping[str, Any]](
    summary: Summary, *parts: Mapping[str, Any]
) -> Summary:
    """Return `summary` with the keys of `parts`, whose types are base classes of its type."""
    merged = dict(summary)
    for part in parts:
        merged.update(part)
    return cast(Summary, merged)


class EmptySummary(TypedDict):
    """The summary of a stage whose results are all in its files."""


class SourceFile(TypedDict):
    """A source file, with its path relative to the region file."""

    file: str
    sha256: str


class RegionInputsSummary(TypedDict):
    """The files that a run read."""

    sources: list[SourceFile]


class LayerRow(TypedDict):
    """One covariate layer on the map's grid."""

    layer: str
    kind: str
    min: float
    max: float
    cell_m: float
    resampling: str
    missing_cells: int
    cells_lost_to_it_alone: int


class LayerClassRow(TypedDict):
    """One class of a categorical layer."""

    layer: str
    code: int
    label: str
    cells: int


class StackSummary(TypedDict):
    """The grid and its layers. Without rasters, the two tables are empty."""

    not_applicable: NotRequired[str]
    rows: NotRequired[int]
    columns: NotRequired[int]
    cell_m: NotRequired[float]
    valid_cells: NotRequired[int]
    costliest_layer: NotRequired[str | None]
    layers: list[LayerRow]
    classes: list[LayerClassRow]


class SeriesSummary(TypedDict, total=False):
    """The series that the samples have, if any."""

    variables: list[str]
    months: int


class PointsSummary(TypedDict):
    """The outcome of quality control. With horizons, the counts are of profiles."""

    kept: int
    rejected: dict[str, int]
    """The count for each reason."""
    censored: int
    costliest_layer: str | None
    points_lost_to_it: int
    horizons: NotRequired[dict[str, Any]]
    surveys: NotRequired[Rows]


class PatchStoreSummary(SeriesSummary):
    """The layout of a patch store. Windows are widths in cells."""

    cells: int
    windows: list[int]
    means: list[int]
    positions: list[int]
    classes: list[tuple[str, int]]
    """The layer and code of each class whose share is stored with the means."""
    layers: list[str]
    categorical: list[str]


class LegacyMapDescription(TypedDict):
    """The units and classes of a legacy map that the survey cannot use."""

    units: int
    units_without_a_class: list[str]
    classes_without_a_sample: list[str]


class FoldPlanSummary(TargetDescription):
    """The validation design, and statistics of the rows outside the test set."""

    design: str
    block_m: float
    test_block_m: float | None
    buffer_m: float
    roles: dict[str, int]
    folds: Rows
    distances: Rows
    years: list[dict[str, int]]
    screening: Rows
    pruned: list[str]
    legacy: NotRequired[LegacyMapDescription]
    virtual_samples: NotRequired[Rows]


class FailedConfig(TypedDict):
    """A configuration that could not be fitted."""

    family: str
    params: str
    cause: str


class SearchSummary(TypedDict):
    """Every configuration that a search tried, and each family's choice."""

    metric: str
    noise_floor: float | None
    cv: Scores
    baseline_cv: Scores
    families: Rows
    leaderboard: Rows
    failed: list[FailedConfig]


class SelectionSummary(TypedDict):
    """The frozen families, hyperparameters and weights."""

    members: list[SelectedMember]


class Assessment(ScoreDetails, total=False):
    """What cross-validation and the test set both report, besides their scores."""

    judged_by: str
    less_baseline: Scores
    """The model's scores minus the baseline's, with their 95% limits."""
    by_group: Rows
    by_survey: Rows


class EnsembleSummary(Assessment, total=False):
    """The cross-validation of the final ensemble."""

    cv: Scores
    baseline_cv: Scores
    legacy_cv: Scores
    members: Rows


class CalibrationSummary(TypedDict):
    """The calibration residuals' count for each method, and the area of applicability."""

    residuals: dict[str, int]
    di_threshold: float
    di_weights: Rows


class HeldOutSummary(Assessment, CoverageDetails, total=False):
    """The scores on the sealed test set."""

    not_applicable: str
    test: Scores
    baseline_test: Scores
    legacy_test: Scores
    seal: Seal


class ProbedModel(TypedDict):
    """One model's largest difference between the tile path and training."""

    family: str
    seed: int
    error_sd: float


class ProbeSummary(TypedDict):
    """The comparison of the tile path with training, and the precision to map in."""

    agrees: bool
    worst_error_sd: float
    tolerance_sd: float
    cells: int
    bfloat16_error_share_of_rmse: float | None
    precision: Literal["float32", "bfloat16"]
    members: list[ProbedModel]


class AreaSummary(TypedDict):
    """The mapped part of the grid."""

    window: WindowBounds


class TilesSummary(TypedDict):
    """Counts over all the tiles of a map."""

    tiles: int
    cells: int
    share_inside_aoa: float
    cells_of_unseen_classes: int
    precision: str
    bands: list[str]
    dates: NotRequired[str]
    cells_without_history: NotRequired[int]
    cells_lacking_some_dates: NotRequired[int]
    note: NotRequired[str]
    areas: NotRequired[Rows]
    dropout_by_layer: NotRequired[Rows]


class BandRow(TypedDict):
    """One band of a release."""

    band: str
    file: str
    unit: str
    meaning: str


class ReleaseSummary(TypedDict):
    """The files of a release."""

    cells: int
    bands: list[BandRow]
    palettes: dict[str, dict[str, Any]]
    """The fields of a `Palette`, for each band of classes."""
    areas: NotRequired[Rows]
    cube: NotRequired[str]


class ChangeSummary(TypedDict):
    """Model-inferred change, overall and by each grouping that the region file defines."""

    caveat: str
    years: tuple[int, int]
    unit: str
    polygons: dict[str, int]
    """The count for each state."""
    overall: Rows
    by_transition: NotRequired[Rows]
    by_climate: NotRequired[Rows]
    by_regime: NotRequired[Rows]
    within_regimes: NotRequired[Rows]
    within_transitions: NotRequired[Rows]
    note: str
    revisits: NotRequired[dict[str, Any]]


class TotalsSummary(TypedDict):
    """Means and totals over areas."""

    unit: str
    total_unit: str | None
    rows: Rows
    note: str
    errors: Rows


class ExplanationSummary(TypedDict):
    """The ranking of the covariates by one method."""

    measure: str
    models: str
    rows: int
    ranking: Rows


class ExplanationsSummary(TypedDict):
    """Each method's ranking, and the agreement between them."""

    methods: dict[str, ExplanationSummary]
    agreement: Rows


type ReportSummary = dict[str, Any]
"""The number of the `release`, and the text of each opening statement under its heading."""

REGION_INPUTS = ArtifactKind[RegionInputsSummary]("region_inputs")
COVARIATE_STACK = ArtifactKind[StackSummary]("covariate_stack")
LOCATIONS = ArtifactKind[SeriesSummary]("locations")
QC_POINTS = ArtifactKind[PointsSummary]("qc_points")
PATCH_STORE = ArtifactKind[PatchStoreSummary]("patch_store")
ROLE_SCHEME = ArtifactKind[EmptySummary]("role_scheme")
DOMAIN = ArtifactKind[EmptySummary]("domain")
LEGACY_MAP = ArtifactKind[EmptySummary]("legacy_map")
VIRTUAL_STORE = ArtifactKind[PatchStoreSummary]("virtual_store")
FOLD_PLAN = ArtifactKind[FoldPlanSummary]("fold_plan")
TUNED_CONFIGS = ArtifactKind[SearchSummary]("tuned_configs")
FROZEN_SELECTION = ArtifactKind[SelectionSummary]("frozen_selection")
FINAL_ENSEMBLE = ArtifactKind[EnsembleSummary]("final_ensemble")
CALIBRATION = ArtifactKind[CalibrationSummary]("calibration")
TEST_SCORES = ArtifactKind[HeldOutSummary]("test_scores")
PROBE = ArtifactKind[ProbeSummary]("probe")
MAP_AREA = ArtifactKind[AreaSummary]("map_area")
MAP_TILES = ArtifactKind[TilesSummary]("map_tiles")
MAP_RELEASE = ArtifactKind[ReleaseSummary]("map_release")
CHANGE_ANALYSIS = ArtifactKind[ChangeSummary]("change_analysis")
SUMMARY = ArtifactKind[TotalsSummary]("summary")
EXPLANATIONS = ArtifactKind[ExplanationsSummary]("explanations")
REPORT = ArtifactKind[ReportSummary]("report")

SCORED_ASSETS: dict[str, str] = {"cv": FINAL_ENSEMBLE, "test": TEST_SCORES}
"""The asset that holds each set of scores."""
NO_MAP = "The series come from a table, so there are scores but no map."
NO_TEST_SET = "There is no test set: the scores are cross-validated."

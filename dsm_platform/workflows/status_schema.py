"""The structure of a partition's status. Its keys are the contract of `dsm status --json`."""

from typing import Any, Literal, NotRequired, TypedDict

from dsm_platform.catalog.events import Seal, SelectedMember
from dsm_platform.catalog.summaries import Rows, Scores
from dsm_platform.validation.headline import Headline


class AssetStatus(TypedDict):
    """Whether an asset matches the current inputs, and which artifact stands for it."""

    state: Literal["current", "stale", "missing", "damaged", "held", "withdrawn"]
    why: NotRequired[str]
    """The cause of any state other than `current`."""
    seconds: float | None
    path: str | None
    key: NotRequired[str]
    created: NotRequired[str]


class HeadlineScore(Headline):
    """The score that describes the map."""

    metric: str
    value: float | None
    note: str | None


class PartitionStatus(TypedDict):
    """The state of one partition's assets, with its scores and outputs.

    Points and scores are those of the current assets, or else of the release in `bands`. The
    fields from `less_baseline` to `confusion` hold an entry for each of `cv` and `test` that has
    one.
    """

    assets: dict[str, AssetStatus]
    release: int | None
    """The number of the current release."""
    points: dict[str, Any] | None
    headline: HeadlineScore | None
    scores: dict[str, Scores]
    """For `cv` and `test`, and for each with the prefix `baseline_` or `legacy_`."""
    less_baseline: dict[str, Scores]
    less_legacy: dict[str, Scores]
    by_survey: dict[str, Rows]
    by_part: dict[str, Rows]
    by_group: dict[str, Rows]
    revisits: dict[str, Any]
    by_class: dict[str, Rows]
    confusion: dict[str, Any]
    virtual_samples: Rows | None
    families: Rows | None
    failed_families: list[dict[str, str]]
    selection: list[SelectedMember] | None
    test_set: Seal | str | None
    """The record of the test set's opening, or why there is no test set."""
    warnings: list[str]
    bands: dict[str, str]
    """The path of each band of the current release."""
    notes: list[str]
    report: str | None
    areas: NotRequired[Rows]
    legend: NotRequired[dict[str, str]]
    """The name of each class, by its code."""
    cube: NotRequired[str]
    summary: NotRequired[dict[str, Any]]
    change: NotRequired[dict[str, Any]]


type Status = dict[str, PartitionStatus]
"""The status of each partition, by its key."""

"""The parts of stored summaries whose keys depend on the kind of target."""

from typing import Any, TypedDict


class TargetDescription(TypedDict, total=False):
    """Statistics of the labels outside the test set. Each kind has one of the keys."""

    target: dict[str, Any]
    classes: list[dict[str, Any]]
    parts: list[dict[str, Any]]


class ScoreDetails(TypedDict, total=False):
    """Breakdowns of the errors at some scored rows."""

    by_level: list[dict[str, Any]]
    morans_i: Any
    revisits: dict[str, Any]
    by_part: list[dict[str, Any]]
    by_class: list[dict[str, Any]]
    confusion: list[list[int]]
    less_legacy: dict[str, Any]


class CoverageDetails(TypedDict, total=False):
    """The coverage of intervals or prediction sets at the test rows."""

    coverage: list[dict[str, Any]]
    coverage_by_block: list[dict[str, Any]]
    interval: str
    intervals: list[dict[str, Any]]

"""Detect, before any training, every input error that would make a stage fail.

`dsm run`, `dsm check` and runs from the UI all call the same `Stage.validate` hooks.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from dsm_platform.catalog.summaries import (
    COVARIATE_STACK,
    FOLD_PLAN,
    PATCH_STORE,
    QC_POINTS,
    PointsSummary,
    StackSummary,
)
from dsm_platform.engine.run import MissingInputError, Run
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import CorruptionError, ErrorCollector, GuardError
from dsm_platform.execution.executor import Executor
from dsm_platform.mapping.band_list import BandList
from dsm_platform.points.measurements import read_measurements
from dsm_platform.points.roles import read_roles_and_groups
from dsm_platform.points.surveys import Survey
from dsm_platform.region.loading import Partition
from dsm_platform.stages.qc_points import check_points_kept
from dsm_platform.stages.registry import GRAPH
from dsm_platform.tasks.fold_planning import preview_plan
from dsm_platform.validation.roles import ROLES

MAX_LOST_CELL_SHARE = 0.1
"""The share of the valid cells that one layer may exclude without a warning."""


class PartitionPreview(TypedDict):
    """The samples that a run would use for one partition."""

    points: PointsSummary
    roles: dict[str, int] | None
    """The sample count of each role, or None if no fold plan can be made."""


class InputReport(TypedDict):
    """The result of `dsm check`. Its keys are the contract of `--json`."""

    stack: StackSummary | None
    series: list[dict[str, Any]] | None
    partitions: dict[str, PartitionPreview]
    warnings: list[str]
    problems: list[str]
    """The message of each input error."""


def validate_run(run: Run, until: str) -> None:
    """Raise the first input error that a run up to the asset `until` would meet.

    It materializes the assets through `fold_plan`, which are cheap and which the run reuses.
    """
    assets = run.graph.list_assets_through(until)
    cheap_assets = run.graph.list_assets_through(FOLD_PLAN)
    run.resolver.refresh()
    for name in cheap_assets:
        if name in assets:
            run.materialize(name)
    validate_assets(run, assets)


def validate_assets(run: Run, assets: Collection[str]) -> None:
    """Raise the first input error of any of `assets`, building none of them."""
    for name, stage in run.graph.assets.items():
        if name in assets and stage.validate:
            stage.validate(run)


def check_region(sources: Sources, partitions: list[Partition], executor: Executor) -> InputReport:
    """Return every input error of `partitions`, and the samples and layers that a run would use.

    It builds only what a run would reuse, trains nothing, and writes no ledger entry.
    """
    errors = ErrorCollector()
    report: InputReport = {
        "stack": None,
        "series": None,
        "partitions": {},
        "warnings": [],
        "problems": [],
    }
    _check_source_files(sources, partitions, errors)
    _check_surveys(sources, partitions, errors)
    for partition in partitions:
        with errors.collect_errors():
            _check_partition(Run(GRAPH, sources, partition, executor), report, errors)
    if report["stack"]:
        report["warnings"] += _list_stack_warnings(report["stack"])
    report["problems"] = errors.messages
    return report


def _check_partition(run: Run, report: InputReport, errors: ErrorCollector) -> None:
    """Add the partition's counts and warnings to `report`, and its input errors to `errors`."""
    key = run.partition.key
    with errors.collect_errors():
        stack = COVARIATE_STACK.get_summary(run.materialize_through(COVARIATE_STACK))
        report["stack"] = stack if run.region.settings.has_grid else None
        if run.sources.archive:
            report["series"] = run.sources.archive.summarize_variables()
        points = QC_POINTS.get_summary(run.materialize(QC_POINTS))
        report["partitions"][key] = {"points": points, "roles": None}
        points_kept = check_points_kept(points)
        if not points_kept.passed:
            report["warnings"].append(f"{key}: only {points_kept.message}")
        run.materialize(PATCH_STORE)
        # Materializing fold_plan would record the role scheme, so the plan is a dry run.
        plan, _ = preview_plan(run)
        report["partitions"][key]["roles"] = {
            role: int((plan.role == role).sum()) for role in ROLES if role in plan.role
        }
    for name in run.graph.assets:
        with _collect_validation_errors(errors, report["warnings"]):
            validate_assets(run, [name])


@contextmanager
def _collect_validation_errors(errors: ErrorCollector, warnings: list[str]) -> Iterator[None]:
    try:
        with errors.collect_errors():
            yield
    except MissingInputError:
        if not errors.messages:  # otherwise it only follows from an error that is reported
            raise
    except CorruptionError:
        raise
    except GuardError as refusal:  # the seal refuses a new search, which --reopen-test allows
        warnings.append(str(refusal))


def _check_source_files(
    sources: Sources, partitions: list[Partition], errors: ErrorCollector
) -> None:
    """Check each source separately, so that one bad file does not hide another."""
    readers: tuple[Callable[[], object], ...] = (
        lambda: sources.archive,
        lambda: sources.catalogue,
        lambda: sources.series_table,
        lambda: sources.change_files,
        lambda: sources.mask,
        lambda: sources.domain,
        lambda: sources.soil_depth,
        lambda: sources.summary_polygons,
    )
    for read in readers:
        with errors.collect_errors():
            read()
    for partition in partitions:
        with errors.collect_errors():
            sources.get_legacy_files(partition.target_name)
    with errors.collect_errors():
        BandList.from_settings(sources.region.settings)


def _check_surveys(sources: Sources, partitions: list[Partition], errors: ErrorCollector) -> None:
    """Read each survey's columns separately, so that one bad column does not hide another."""
    region = sources.region
    for settings in region.settings.points:
        with errors.collect_errors():
            survey = Survey(region.resolve_existing_path(settings.path, "points.path"), settings)
            for read in (
                survey.require_columns,
                survey.get_coordinates,
                survey.get_dates,
                survey.evaluate_filter,
            ):
                with errors.collect_errors():
                    read()
            for partition in partitions:
                with errors.collect_errors():
                    read_measurements(survey, partition.target)
            read_roles_and_groups(survey, region.settings.validation)


def _list_stack_warnings(stack: StackSummary) -> list[str]:
    valid_count = stack["valid_cells"]
    warnings = [
        f"Layer {row['layer']} alone excludes {lost_count:,} cells from the map, which has "
        f"{valid_count:,}."
        for row in stack["layers"]
        if (lost_count := row["cells_lost_to_it_alone"]) > MAX_LOST_CELL_SHARE * valid_count
    ]
    if constant := [row["layer"] for row in stack["layers"] if row["kind"] == "constant"]:
        warnings.append(
            f"These layers are constant, and no model uses them: {', '.join(constant)}."
        )
    return warnings

"""The commands, as functions. Each returns what its command prints with `--json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath

from dsm_platform.catalog.summaries import REPORT
from dsm_platform.engine.options import RunOptions
from dsm_platform.engine.run import Run
from dsm_platform.errors import InputError
from dsm_platform.execution.executor import Executor
from dsm_platform.region.loading import override_settings
from dsm_platform.region.summary import Summary
from dsm_platform.region.workspace import Workspace
from dsm_platform.stages.summary import summarize_current_release
from dsm_platform.store.artifacts import Artifact
from dsm_platform.workflows.running import open_sources, run_partitions, start_runs
from dsm_platform.workflows.status import get_status, get_summary_with_path
from dsm_platform.workflows.status_schema import Status

if TYPE_CHECKING:
    from dsm_platform.scaffold.init import InitResult
    from dsm_platform.workflows.validate_inputs import InputReport

type PartitionResults = dict[str, dict[str, Any]]
"""A command's result for each partition, by its key."""


def init(
    region: str,
    points: str | Path,
    covariates: str | Path,
    targets: Sequence[str],
    workspace: Workspace | None = None,
    *,
    crs: str | None = None,
) -> InitResult:
    """Write a commented region file from the inputs' content, and return what was inferred.

    Args:
        region: The name of the new region.
        points: The file of samples.
        covariates: The directory of covariate rasters.
        targets: The columns to map.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        crs: The coordinate system of the samples. Default: inferred from the inputs.
    """
    from dsm_platform.scaffold.init import write_region

    return write_region(
        workspace or Workspace.open(), region, Path(points), Path(covariates), targets, crs
    )


def check(
    name: str, workspace: Workspace | None = None, *, workers: int | None = None
) -> InputReport:
    """Return every input error under `problems`, and what a run would keep. It trains nothing.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
    """
    from dsm_platform.workflows.validate_inputs import check_region

    sources, partitions = open_sources(workspace or Workspace.open(), name)
    return check_region(sources, partitions, Executor.from_environment(workers))


def run(
    name: str,
    workspace: Workspace | None = None,
    *,
    until: str = str(REPORT),
    retune: bool = False,
    reopen_test: str | None = None,
    workers: int | None = None,
    device: str | None = None,
) -> Status:
    """Materialize every asset that is not current, and return each partition's status.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        until: The last asset to materialize.
        retune: Whether to search again, although a selection is frozen.
        reopen_test: The reason for a search after the test set has been scored.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
        device: `cpu` or `cuda`. Default: `cuda` if it is available.
    """
    options = RunOptions(retune, reopen_test)
    return _run_in_dagster(workspace or Workspace.open(), name, until, options, workers, device)


def remap(name: str, workspace: Workspace | None = None, *, workers: int | None = None) -> Status:
    """Refit the frozen selections to the current inputs and publish, as a scheduled run does.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
    """
    options = RunOptions(remap=True)
    return _run_in_dagster(workspace or Workspace.open(), name, REPORT, options, workers, None)


def status(name: str | None = None, workspace: Workspace | None = None) -> Status:
    """Return each partition's asset states, scores and output paths. It builds nothing.

    Args:
        name: A region, a target (`<region>__<target>`) or a partition key. Default: all regions.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
    """
    return get_status(workspace or Workspace.open(), name)


def compare(
    name: str,
    designs: Sequence[str],
    workspace: Workspace | None = None,
    *,
    retune: bool = False,
    reopen_test: str | None = None,
    workers: int | None = None,
) -> PartitionResults:
    """Return each design's cross-validated score beside its score on one shared test set.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        designs: The validation designs to compare with the region's.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        retune: Whether to search again, although a selection is frozen.
        reopen_test: The reason for a search after the test set has been scored.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
    """
    from dsm_platform.workflows.compare_designs import compare_designs

    options = RunOptions(retune, reopen_test)
    with start_runs(workspace or Workspace.open(), name, options, workers) as runs:
        return _describe_artifacts(runs, compare_designs(runs, designs))


def explain(
    name: str,
    workspace: Workspace | None = None,
    *,
    designs: Sequence[str] = (),
    workers: int | None = None,
    **settings: Any,
) -> PartitionResults:
    """Return each method's ranking of the covariates, and the agreement between the rankings.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        designs: Validation designs to explain besides the region's.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
        **settings: Overrides of the region file's `explain` section, such as `methods`.
    """
    from dsm_platform.workflows.explain_designs import explain_designs

    with start_runs(workspace or Workspace.open(), name, workers=workers) as runs:
        explain_settings = override_settings(runs[0].region.settings.explain, settings, "explain")
        return _describe_artifacts(runs, explain_designs(runs, designs, explain_settings))


def summarize(
    name: str,
    by: str | Path | None = None,
    workspace: Workspace | None = None,
    *,
    workers: int | None = None,
    **settings: Any,
) -> PartitionResults:
    """Return the current releases' means and totals, for the whole map and for each polygon.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
            Its maps of classes are skipped, unless it has no others.
        by: A file of polygons. Default: the whole map only.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
        **settings: The polygons' `layer`, the attribute that is their `label`, and `total=True`
            to require totals.
    """
    summary_settings = override_settings(Summary(), settings, "summarize")
    polygons_path = UPath(by) if by else None
    if polygons_path and not polygons_path.exists():
        raise InputError(f"There is no file {polygons_path}.")
    with start_runs(workspace or Workspace.open(), name, workers=workers) as all_runs:
        runs = [run for run in all_runs if not run.partition.is_classification] or all_runs
        summaries = [
            summarize_current_release(run, polygons_path, summary_settings) for run in runs
        ]
        return _describe_artifacts(runs, summaries)


def score_grid(
    name: str,
    workspace: Workspace | None = None,
    *,
    against: str = "selection",
    workers: int | None = None,
) -> PartitionResults:
    """Return the test scores of every configuration of the search. It needs a frozen selection.

    Args:
        name: A region, a target (`<region>__<target>`), a partition key or a region file's path.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        against: The model that each is paired with: `selection`, `baseline` or another row's.
        workers: The number of parallel workers. Default: as many as cores and memory allow.
    """
    from dsm_platform.workflows.score_grid import score_grid as score_partition

    with start_runs(workspace or Workspace.open(), name, workers=workers) as runs:
        return {run.partition.key: score_partition(run, against) for run in runs}


def validate(
    name: str, points: str | Path, workspace: Workspace | None = None, **survey: Any
) -> PartitionResults:
    """Return the current releases' accuracy on an independent survey.

    Args:
        name: A region, a target (`<region>__<target>`) or a partition key.
        points: The file of the independent survey.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
        **survey: Its `x`, `y`, `crs` and `column`, which default to the region file's; the columns
            of its `stratum`, `weight` and `cluster`; and `probability_sample=True` for a simple
            random sample.
    """
    from dsm_platform.workflows.validate_release import IndependentSurvey, validate_releases

    request = IndependentSurvey(UPath(points), **survey)
    return validate_releases(workspace or Workspace.open(), name, request)


def _run_in_dagster(
    workspace: Workspace,
    name: str,
    until: str,
    options: RunOptions,
    workers: int | None,
    device: str | None,
) -> Status:
    def launch_runs(runs: list[Run]) -> None:
        # Dagster takes seconds to import, so input errors are reported first.
        from dsm_platform.defs.launch import launch_validated_runs

        launch_validated_runs(workspace, runs, until, workers, device)

    return run_partitions(workspace, name, until, options, workers, device, launch_runs)


def _describe_artifacts(runs: list[Run], artifacts: list[Artifact]) -> PartitionResults:
    return {
        run.partition.key: get_summary_with_path(artifact)
        for run, artifact in zip(runs, artifacts, strict=True)
    }

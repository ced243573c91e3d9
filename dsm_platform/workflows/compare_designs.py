"""Fit a final ensemble under each of several validation designs, and score all on one test set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import polars as pl

from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, FOLD_PLAN, FROZEN_SELECTION, TEST_SCORES
from dsm_platform.engine.run import Run
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.loading import override_settings
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.tasks.selection import find_active_freeze
from dsm_platform.validation.designs import DESIGNS
from dsm_platform.validation.sign_flip import compute_paired_differences
from dsm_platform.workflows.validate_inputs import validate_run


def create_design_runs(run: Run, designs: Sequence[str]) -> dict[str, Run]:
    """Return a run for each design. `run` comes first, because it draws the shared test set."""
    region = run.region
    runs = {str(region.settings.validation.design): run}
    for design in designs:
        if design not in DESIGNS:
            raise InputError(f"There is no design '{design}'. {format_suggestion(design, DESIGNS)}")
        validation = override_settings(
            region.settings.validation, {"design": design}, f"{region.file.name}: validation"
        )
        if design not in runs:
            settings = region.settings.model_copy(update={"validation": validation})
            sources = run.sources.with_region(replace(region, settings=settings))
            options = replace(run.options, variant=design)
            runs[design] = Run(run.graph, sources, run.partition, run.executor, run.device, options)
    return runs


def compare_designs(runs: Sequence[Run], designs: Sequence[str]) -> list[Artifact]:
    """Return a `comparison` artifact for each run. All designs are frozen before any is scored."""
    runs_by_partition = [create_design_runs(run, designs) for run in runs]
    all_runs = [run for design_runs in runs_by_partition for run in design_runs.values()]
    for run in all_runs:
        validate_run(run, TEST_SCORES)
        if not FOLD_PLAN.get_summary(run.require(FOLD_PLAN))["roles"]["test"]:
            raise InputError("Designs are compared on the test set. Set validation.test: 0.15.")
    for asset in (FROZEN_SELECTION, TEST_SCORES):
        for run in all_runs:
            run.materialize_through(asset)
    return [_build_comparison(design_runs) for design_runs in runs_by_partition]


def _build_comparison(runs: dict[str, Run]) -> Artifact:
    inputs = {design: run.require(TEST_SCORES).key for design, run in runs.items()}
    store = next(iter(runs.values())).store
    return store.build_artifact(
        ArtifactSpec("comparison", 1, inputs), partial(_write_comparison, runs)
    )


def _write_comparison(runs: dict[str, Run], writer: ArtifactWriter) -> None:
    from dsm_platform.report.plots import draw_design_comparison_figure

    rows = []
    subset_scores = {}
    for design, run in runs.items():
        response = read_plan(run.require(FOLD_PLAN)).target.response
        metrics = response.headline_metrics
        table = pl.read_parquet(run.require(TEST_SCORES).read_bytes(TEST_PREDICTIONS_FILE))
        columns = (table[name].to_numpy() for name in ("observed", "prediction", "block"))
        subset_scores[design] = response.compute_subset_scores(*columns)
        rows.append(_describe_design(design, run, metrics))
    differences = [
        {"first": first, "second": second}
        | compute_paired_differences(subset_scores[first], subset_scores[second])
        for first, second in combinations(runs, 2)
    ]
    writer.summary = {"metrics": metrics, "designs": rows, "differences": differences}
    writer.write_bytes("figures/designs.png", draw_design_comparison_figure(rows, metrics[0]))


def _describe_design(design: str, run: Run, metrics: Sequence[str]) -> dict[str, Any]:
    """Return the design's cross-validated (`promised_`) and test (`delivered_`) scores."""
    cv_scores = FINAL_ENSEMBLE.get_summary(run.require(FINAL_ENSEMBLE))["cv"]
    test = TEST_SCORES.get_summary(run.require(TEST_SCORES))
    freeze = find_active_freeze(run.resolver)
    return {
        "design": design,
        **{f"promised_{metric}": cv_scores[metric] for metric in metrics},
        **{f"delivered_{metric}": test["test"][metric] for metric in (*metrics, "coverage90")},
        "own_search": freeze is not None and freeze["variant"] == run.options.variant,
        **test["seal"],
    }

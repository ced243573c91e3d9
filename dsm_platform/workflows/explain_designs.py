"""Explain a partition's models by several methods and designs, and compare the rankings."""

from collections.abc import Sequence
from functools import partial

from dsm_platform.catalog.summaries import FINAL_ENSEMBLE
from dsm_platform.engine.run import Run
from dsm_platform.region.explain import Explain
from dsm_platform.stages.explanations import explain_with, require_explainable, write_rankings
from dsm_platform.store.artifacts import Artifact
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.workflows.compare_designs import create_design_runs
from dsm_platform.workflows.validate_inputs import validate_run


def explain_designs(
    runs: Sequence[Run], designs: Sequence[str], settings: Explain
) -> list[Artifact]:
    """Return a `rankings` artifact for each run, with every method under every design."""
    runs_by_partition = [create_design_runs(run, designs) for run in runs]
    all_runs = [run for design_runs in runs_by_partition for run in design_runs.values()]
    for run in all_runs:
        validate_run(run, FINAL_ENSEMBLE)
        require_explainable(run, settings)
    for run in all_runs:
        run.materialize_through(FINAL_ENSEMBLE)
        run.run_blocking_checks(FINAL_ENSEMBLE)
    return [_build_rankings(design_runs, settings) for design_runs in runs_by_partition]


def _build_rankings(runs: dict[str, Run], settings: Explain) -> Artifact:
    parts = {}
    for design, run in runs.items():
        for method in settings.methods:
            name = f"{method}_{design}" if len(runs) > 1 else method
            parts[name] = explain_with(run, settings, method)
    spec = ArtifactSpec("rankings", 1, {name: part.key for name, part in parts.items()})
    store = next(iter(runs.values())).store
    return store.build_artifact(spec, partial(write_rankings, parts))

"""The `final_ensemble` asset: the frozen selection, fitted and cross-validated on current data."""

from dsm_platform.catalog.files import OUT_OF_FOLD_FILE
from dsm_platform.catalog.summaries import (
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    FROZEN_SELECTION,
    EnsembleSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import BlockingCheck, CheckResult, KeyedConfig, QualityCheck
from dsm_platform.region.loading import Partition
from dsm_platform.report.labels import LABELS
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.selection import get_seal_config
from dsm_platform.tuning.effort import resolve_effort
from dsm_platform.validation.metrics import convert_to_loss


def _get_config(resolver: Resolver) -> KeyedConfig[dict[str, int]]:
    effort = resolve_effort(resolver.partition.model)
    seed_counts = {"fold_seeds": effort.fold_seed_count, "final_seeds": effort.final_seed_count}
    return KeyedConfig(seed_counts, seed_counts)


def _build(
    context: BuildContext, seed_counts: dict[str, int], writer: ArtifactWriter
) -> EnsembleSummary:
    from dsm_platform.stages.final_ensemble.build import fit_ensemble

    return fit_ensemble(context, seed_counts["fold_seeds"], seed_counts["final_seeds"], writer)


def _require_frozen_selection(run: Run) -> None:
    from dsm_platform.tasks.seal import require_freeze

    ensemble = run.store.verify_artifact(run.require(FINAL_ENSEMBLE).key)
    seal = get_seal_config(run.resolver)
    require_freeze(run.resolver.ledger_view, seal, ensemble, run.partition.key)


def check_against_baseline(summary: EnsembleSummary) -> CheckResult:
    """Return whether the cross-validated score is at least as good as the baseline's."""
    metric = summary["judged_by"]
    score = summary["cv"][metric]
    baseline = summary["baseline_cv"][metric]
    return CheckResult(
        convert_to_loss(metric, score) <= convert_to_loss(metric, baseline),
        f"{LABELS[metric]} is {score:.4g} in cross-validation, and the baseline's {baseline:.4g}.",
    )


def _draw_scatter(ensemble: Artifact, partition: Partition) -> dict[str, bytes]:
    from dsm_platform.tasks.scoring import draw_scatter

    return draw_scatter(ensemble.read_bytes(OUT_OF_FOLD_FILE), "cv", partition)


STAGE = Stage(
    name=FINAL_ENSEMBLE,
    description="The selection fitted on the current samples under several seeds, with CV scores.",
    version=3,
    deps=(FOLD_PLAN, FROZEN_SELECTION),
    get_config=_get_config,
    build=_build,
    checks=(
        BlockingCheck(
            "selection_frozen_before_test",
            "The ensemble is intact, and descends from a freeze under this test set.",
            _require_frozen_selection,
        ),
        QualityCheck(
            "beats_baseline", "CV skill is no worse than a plain forest's.", check_against_baseline
        ),
    ),
    draw_labelled_figures=_draw_scatter,
    uses_device=True,
)

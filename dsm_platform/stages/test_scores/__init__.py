"""The `test_scores` asset: the mapped ensemble's accuracy and coverage on the sealed test set."""

from math import sqrt

from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    TEST_SCORES,
    HeldOutSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import CheckResult, KeyedConfig, QualityCheck
from dsm_platform.region.loading import Partition
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.configs import BandRequest
from dsm_platform.tasks.selection import SealConfig, get_seal_config

# The errors of one block's samples are correlated, so coverage varies more than a binomial's.
MAX_COVERAGE_DEFICIT_SE = 3


def _get_config(resolver: Resolver) -> KeyedConfig[tuple[BandRequest, SealConfig]]:
    """Return the config. Its key names the region, whose opening the scores record."""
    bands = BandRequest.from_resolver(resolver).without_extra_bands()
    seal = get_seal_config(resolver)
    return KeyedConfig((bands, seal), dump_settings(bands.intervals) | {"region": seal.region})


def _build(
    context: BuildContext, config: tuple[BandRequest, SealConfig], writer: ArtifactWriter
) -> HeldOutSummary:
    from dsm_platform.stages.test_scores.build import score_test_set

    return score_test_set(context, *config, writer)


def check_coverage(summary: HeldOutSummary) -> CheckResult:
    """Return whether the test coverage is within sampling error of 90%, or above it."""
    coverage = summary["test"]["coverage90"]
    row_count = summary["test"]["n"]
    kind = "interval" if "interval" in summary else "set"
    return CheckResult(
        coverage >= 0.9 - MAX_COVERAGE_DEFICIT_SE * sqrt(0.9 * 0.1 / row_count),
        f"The 90% {kind} covers {coverage:.1%} of {row_count:,} test samples.",
    )


def _draw_scatter(scores: Artifact, partition: Partition) -> dict[str, bytes]:
    from dsm_platform.tasks.scoring import draw_scatter

    return draw_scatter(scores.read_bytes(TEST_PREDICTIONS_FILE), "test", partition)


STAGE = Stage(
    name=TEST_SCORES,
    description="Accuracy and coverage on the sealed test set. The ledger records each opening.",
    version=2,
    deps=(FOLD_PLAN, FINAL_ENSEMBLE, CALIBRATION),
    get_config=_get_config,
    build=_build,
    checks=(
        QualityCheck(
            "intervals_cover", "90% intervals or sets cover enough samples.", check_coverage
        ),
    ),
    draw_labelled_figures=_draw_scatter,
)

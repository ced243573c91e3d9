"""An example asset: it counts the samples that pass quality control in each survey."""

from typing import TypedDict

from dsm_platform.catalog.samples import read_points
from dsm_platform.catalog.summaries import QC_POINTS, ArtifactKind
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import CheckResult, KeyedConfig, QualityCheck
from dsm_platform.points.locations import IS_KEPT
from dsm_platform.store.artifacts import ArtifactWriter


class CountSummary(TypedDict):
    samples_per_fold: float


def get_config(resolver: Resolver) -> KeyedConfig[int]:
    fold_count = resolver.settings.validation.folds
    return KeyedConfig(fold_count, settings={"folds": fold_count})


def count_samples(context: BuildContext, fold_count: int, writer: ArtifactWriter) -> CountSummary:
    kept = read_points(context.require(QC_POINTS)).filter(IS_KEPT)
    kept.group_by("survey").len().write_csv(writer.prepare_path("counts.csv"))
    return {"samples_per_fold": len(kept) / fold_count}


def check_fold_size(summary: CountSummary) -> CheckResult:
    size = summary["samples_per_fold"]
    return CheckResult(size >= 50, f"A fold has {size:.0f} samples.")


STAGE = Stage(
    name=ArtifactKind[CountSummary]("sample_counts"),
    description="The samples that each survey keeps.",
    version=1,
    deps=(QC_POINTS,),
    get_config=get_config,
    build=count_samples,
    checks=(QualityCheck("folds_are_large", "A fold has 50 samples.", check_fold_size),),
)

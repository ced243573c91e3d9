"""The `qc_points` asset: one target's value for each survey row, or why the row is rejected."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from dsm_platform.catalog.files import POINTS_FILE
from dsm_platform.catalog.stacks import read_valid_mask_thumbnail
from dsm_platform.catalog.summaries import COVARIATE_STACK, LOCATIONS, QC_POINTS, PointsSummary
from dsm_platform.covariates.grid import Grid
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import CheckResult, KeyedConfig, QualityCheck
from dsm_platform.errors import format_counts
from dsm_platform.region.schema import Depth, Target, get_default_bounds
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import strip_target

if TYPE_CHECKING:
    from dsm_platform.points.surveys import Survey

LATER_SETTINGS = {"model", "unit", "depths", "outliers", "rare", "class_weights", "legacy"}
"""The settings of a target that quality control does not read."""
MIN_KEPT_SHARE = 0.9
NON_CANDIDATE_REASONS = ("outside_grid", "missing_target", "filtered_out")


@dataclass(frozen=True)
class QcConfig:
    """The target and depth to measure in the surveys."""

    target: Target
    depth: Depth | None
    grid: Grid
    get_surveys: Callable[[], list[Survey]] = field(compare=False)


def _get_config(resolver: Resolver) -> KeyedConfig[QcConfig]:
    sources, partition = resolver.sources, resolver.partition
    target = strip_target(partition.target, LATER_SETTINGS)
    config = QcConfig(target, partition.depth, sources.catalogue.grid, lambda: sources.surveys)
    settings = dump_settings(partition.target, exclude=LATER_SETTINGS)
    settings["depth"] = partition.depth
    settings["default_bounds"] = list(get_default_bounds(partition.target))
    return KeyedConfig(config, settings, sources.hash_surveys())


def _build(context: BuildContext, config: QcConfig, writer: ArtifactWriter) -> PointsSummary:
    import polars as pl

    from dsm_platform.catalog.samples import read_points
    from dsm_platform.points.quality import run_quality_control
    from dsm_platform.report.maps import draw_samples_figure

    locations = context.require(LOCATIONS)
    result = run_quality_control(
        config.get_surveys(), config.target, config.depth, read_points(locations)
    )
    result.points.write_parquet(writer.prepare_path(POINTS_FILE))
    if result.horizons is not None:
        result.horizons.write_parquet(writer.prepare_path("horizons.parquet"))
    writer.parts = [locations.key]

    on_grid = result.points.filter(pl.col("cell_row") >= 0)
    outcomes = on_grid["reason"].fill_null("kept")
    masks = {outcome: (outcomes == outcome).to_numpy() for outcome in sorted(set(outcomes))}
    figure = draw_samples_figure(
        config.grid,
        read_valid_mask_thumbnail(context.require(COVARIATE_STACK)),
        on_grid["cell_row"].to_numpy(),
        on_grid["cell_col"].to_numpy(),
        {"Samples on the grid": masks},
    )
    writer.write_bytes("figures/samples.png", figure)
    return cast(PointsSummary, result.summarize())


def check_points_kept(summary: PointsSummary) -> CheckResult:
    """Return whether most rows pass that lie on the grid and have a measurement."""
    lost = {
        reason: count
        for reason, count in summary["rejected"].items()
        if reason not in NON_CANDIDATE_REASONS
    }
    candidate_count = summary["kept"] + sum(lost.values())
    reasons = f" ({format_counts(lost)})" if lost else ""
    return CheckResult(
        summary["kept"] >= MIN_KEPT_SHARE * candidate_count,
        f"{summary['kept']:,} of {candidate_count:,} measured samples on the grid are "
        f"kept{reasons}.",
    )


STAGE = Stage(
    name=QC_POINTS,
    description="One row for each row of the survey: kept, or rejected with its reason.",
    version=2,
    deps=(LOCATIONS,),
    get_config=_get_config,
    build=_build,
    checks=(
        QualityCheck(
            "points_kept", "Most measured samples on the grid pass QC.", check_points_kept
        ),
    ),
)

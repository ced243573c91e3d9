"""The `change_analysis` asset: each polygon's change, compared by land use and climate."""

from dsm_platform.catalog.summaries import CHANGE_ANALYSIS, MAP_RELEASE, ChangeSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.stages.change_analysis.config import ChangeConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import find_period

SKIP_REASON = "It needs a quantity, and change.polygons."


def _get_config(resolver: Resolver) -> KeyedConfig[ChangeConfig]:
    sources = resolver.sources
    partition = resolver.partition
    change = resolver.settings.change
    config = ChangeConfig(
        change,
        sources.change_files,
        sources.hash_datasets(sources.change_files),
        sources.catalogue,
        sources.archive,
        find_period(resolver),
        partition.label,
        partition.unit,
    )
    return KeyedConfig(
        config,
        dump_settings(change, exclude={"polygons": True, "before": {"path"}, "after": {"path"}}),
        sources.hash_datasets(sources.change_files, "change."),
        skip_reason=None if change.polygons and partition.is_continuous else SKIP_REASON,
    )


def _validate(run: Run) -> None:
    if run.region.settings.change.polygons:
        from dsm_platform.stages.change_analysis.polygons import read_polygons

        read_polygons(run.get_context(CHANGE_ANALYSIS), _get_config(run.resolver).config)


def _build(context: BuildContext, config: ChangeConfig, writer: ArtifactWriter) -> ChangeSummary:
    from dsm_platform.stages.change_analysis.build import analyse_change

    writer.compute["device"] = context.device
    return analyse_change(context, config, writer)


STAGE = Stage(
    name=CHANGE_ANALYSIS,
    description="Model-inferred change in each polygon, and by land-use transition and climate.",
    version=2,
    deps=(MAP_RELEASE,),
    get_config=_get_config,
    validate=_validate,
    build=_build,
    uses_device=True,
)

"""The `locations` artifact: every survey row on the grid, once for all of a region's targets."""

from typing import Any

from dsm_platform.catalog.files import POINTS_FILE
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import COVARIATE_STACK, LOCATIONS, SeriesSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.stages.locations.config import LocationsConfig, SeriesConfig
from dsm_platform.store.artifacts import ArtifactWriter


def _get_config(resolver: Resolver) -> KeyedConfig[LocationsConfig]:
    sources = resolver.sources
    surveys = [
        dump_settings(survey, exclude={"path"}) | {"name": survey.label}
        for survey in resolver.settings.points
    ]
    settings: dict[str, Any] = {"surveys": surveys}
    hashes = sources.hash_surveys()
    series_config = None
    if series := resolver.settings.series:
        from dsm_platform.engine.series_keys import describe_sample_series

        hashes["series"], settings["series"] = describe_sample_series(sources)
        targets = resolver.settings.targets.values() if series.table else ()
        target_columns = tuple(column for target in targets for column in target.value_columns)
        series_config = SeriesConfig(series, sources.archive, sources.series_table, target_columns)
    config = LocationsConfig(sources.catalogue, series_config, lambda: sources.surveys)
    return KeyedConfig(config, settings, hashes)


def _build(context: BuildContext, config: LocationsConfig, writer: ArtifactWriter) -> SeriesSummary:
    from dsm_platform.points.locations import locate_samples

    stack = open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue)
    surveys = config.get_surveys()
    points = locate_samples(surveys, stack, context.executor)
    summary: SeriesSummary = {}
    if config.series:
        from dsm_platform.stages.locations.histories import write_histories

        points, summary = write_histories(
            context.executor, config.series, surveys, stack.grid, points, writer
        )
    points.write_parquet(writer.prepare_path(POINTS_FILE))
    return summary


STAGE = Stage(
    name=LOCATIONS,
    description="Each survey row's cell and site, and the series before its date.",
    version=2,
    deps=(COVARIATE_STACK,),
    get_config=_get_config,
    build=_build,
    is_asset=False,
)

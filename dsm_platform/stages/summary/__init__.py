"""The `summary` asset: means and totals over the region file's polygons, or over requested ones."""

from collections.abc import Mapping
from dataclasses import replace

from upath import UPath

from dsm_platform.analysis.units import format_no_total_message, parse_per_area_unit
from dsm_platform.catalog.events import RELEASE
from dsm_platform.catalog.summaries import MAP_RELEASE, NO_MAP, SUMMARY, TotalsSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import InputError
from dsm_platform.region.loading import Partition
from dsm_platform.region.schema import Depth
from dsm_platform.region.summary import Summary
from dsm_platform.stages.summary.config import AreaSource, SummaryConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.manifest import ArtifactSpec

NOT_REQUESTED = "The region file asks for none."
NO_CLASS_TOTALS = "Classes have no mean or total. Their areas are in the release's areas.csv."


def summarize_current_release(run: Run, polygons_path: UPath | None, settings: Summary) -> Artifact:
    """Return the summary of the partition's current release over the polygons at `polygons_path`.

    The release's keys come from the ledger, so its inputs need not be current.
    """
    partition = run.partition
    if partition.is_classification:
        raise InputError(f"{partition.key}: {NO_CLASS_TOTALS}")
    _require_total_unit(partition, settings)
    release = run.resolver.ledger_view.get_current_release(partition.key)
    keyed = _make_config(run.resolver, release.assets, polygons_path, settings)

    def write_summary(writer: ArtifactWriter) -> None:
        writer.summary = dict(_build(run.get_context(SUMMARY), keyed.config, writer))
        run.sources.snapshot.require_unchanged()

    inputs = {str(MAP_RELEASE): release.key} | keyed.extra_inputs
    spec = ArtifactSpec(str(SUMMARY), STAGE.version, inputs, keyed.sources, keyed.settings)
    return run.store.build_artifact(spec, write_summary)


def _get_config(resolver: Resolver) -> KeyedConfig[SummaryConfig]:
    settings = resolver.settings.summary
    if not settings:
        config = SummaryConfig(resolver.partition.target_name, {}, None)
        return KeyedConfig(config, {"wanted": False}, skip_reason=NOT_REQUESTED)
    assets = {
        name: resolver.get_key(name) for name in resolver.graph.list_assets_through(MAP_RELEASE)
    }
    keyed = _make_config(resolver, assets, resolver.sources.summary_polygons, settings)
    if resolver.partition.is_classification:
        return replace(keyed, skip_reason=NO_CLASS_TOTALS)
    return replace(keyed, skip_reason=None if resolver.settings.is_mapped else NO_MAP)


def _make_config(
    resolver: Resolver, assets: Mapping[str, str], polygons_path: UPath | None, settings: Summary
) -> KeyedConfig[SummaryConfig]:
    """Return the config that summarizes the release with the keys `assets`."""
    partition = resolver.partition
    shallower = _find_shallower_releases(resolver)
    releases = {**shallower, partition.depth: assets}
    return KeyedConfig(
        SummaryConfig(partition.target_name, releases, _get_area_source(polygons_path, settings)),
        dump_settings(settings, include={"layer", "label"}),
        resolver.sources.hash_datasets({"polygons": polygons_path}),
        {f"above {index}": keys[MAP_RELEASE] for index, keys in enumerate(shallower.values())},
    )


def _find_shallower_releases(resolver: Resolver) -> dict[Depth | None, Mapping[str, str]]:
    """Return the asset keys of a stock's released depths above the partition's, from the top.

    The search stops at the first gap between depths, and at a depth without a release.
    """
    partition = resolver.partition
    if not parse_per_area_unit(partition.unit):
        return {}
    partitions_by_bottom = {
        other.depth[1]: other
        for other in resolver.sources.region.partitions.values()
        if other.depth and other.target_name == partition.target_name
    }
    releases: dict[Depth | None, Mapping[str, str]] = {}
    while partition.depth and partition.depth[0] in partitions_by_bottom:
        partition = partitions_by_bottom[partition.depth[0]]
        release = resolver.ledger_view.find_last_payload(RELEASE, partition=partition.key)
        if not release:
            break
        releases[partition.depth] = release["assets"]
    return dict(reversed(releases.items()))


def _get_area_source(path: UPath | None, settings: Summary) -> AreaSource | None:
    return AreaSource(path, settings.layer, settings.label) if path else None


def _require_total_unit(partition: Partition, settings: Summary) -> None:
    if settings.total and not parse_per_area_unit(partition.unit):
        raise InputError(f"{partition.key}: {format_no_total_message(partition.unit)}")


def _validate(run: Run) -> None:
    settings = run.region.settings.summary
    if settings and not run.partition.is_classification:
        from dsm_platform.stages.summary.areas import Areas

        _require_total_unit(run.partition, settings)
        source = _get_area_source(run.sources.summary_polygons, settings)
        Areas.read(source, run.sources.catalogue.grid)


def _refresh_ledger(run: Run) -> None:
    """Read the ledger again, since shallower depths may have been released during the run."""
    run.resolver.refresh()


def _build(context: BuildContext, config: SummaryConfig, writer: ArtifactWriter) -> TotalsSummary:
    from dsm_platform.stages.summary.build import summarize_releases

    return summarize_releases(context, config, writer)


STAGE = Stage(
    name=SUMMARY,
    description="Means and totals with their intervals, for each polygon and for the whole map.",
    version=2,
    deps=(MAP_RELEASE,),
    get_config=_get_config,
    validate=_validate,
    prepare=_refresh_ledger,
    build=_build,
)

"""The `map_release` asset: one COG for each band, published if it passes the gates."""

from dataclasses import asdict
from typing import Any

from dsm_platform.catalog.files import TARGET_FILE
from dsm_platform.catalog.summaries import (
    FOLD_PLAN,
    MAP_RELEASE,
    MAP_TILES,
    NO_MAP,
    TEST_SCORES,
    ReleaseSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import ReleaseHeldError
from dsm_platform.mapping.palette import Palette
from dsm_platform.stages.map_release.config import ReleaseConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.configs import BandRequest, TileSize, find_period


def _get_config(resolver: Resolver) -> KeyedConfig[ReleaseConfig]:
    partition = resolver.partition
    settings: dict[str, Any] = {"target": partition.label, "unit": partition.unit}
    palette = None
    if partition.is_classification:
        palette = _get_class_palette(resolver)
        settings["palette"] = asdict(palette)
    config = ReleaseConfig(
        partition.label,
        partition.unit,
        resolver.sources.catalogue.grid,
        BandRequest.from_resolver(resolver),
        palette,
        find_period(resolver),
        partition.is_continuous,
        TileSize.from_resolver(resolver),
    )
    return KeyedConfig(
        config, settings, skip_reason=None if resolver.settings.is_mapped else NO_MAP
    )


def _get_class_palette(resolver: Resolver) -> Palette:
    """Return the codes and colours of the fold plan's classes, as earlier releases have them."""
    from dsm_platform.points.classes import ClassLegend
    from dsm_platform.stages.map_release.class_codes import assign_palette, read_palettes

    store = resolver.sources.store
    if not (fold_plan := store.find_artifact(resolver.get_key(FOLD_PLAN))):
        raise UnresolvedKeyError("fold_plan changed")
    legend = ClassLegend.from_dict(fold_plan.read_json(TARGET_FILE)["legend"])
    releases = resolver.ledger_view.list_releases(resolver.partition.key)
    return assign_palette(legend, read_palettes(store, releases))


def _build(context: BuildContext, config: ReleaseConfig, writer: ArtifactWriter) -> ReleaseSummary:
    from dsm_platform.stages.map_release.build import write_release

    return write_release(context, config, writer)


def _publish(run: Run, release: Artifact) -> None:
    from dsm_platform.stages.map_release.publishing import publish_release

    try:
        publish_release(run)
    except ReleaseHeldError:  # it ends the run, and whoever reviews the release needs its report
        built = run.graph.list_assets_through(MAP_RELEASE)
        for asset in run.graph.assets:
            if asset not in built:
                run.materialize(asset)
        raise


STAGE = Stage(
    name=MAP_RELEASE,
    description="One Cloud-Optimized GeoTIFF for each band, in native units.",
    version=4,
    deps=(MAP_TILES, TEST_SCORES),
    get_config=_get_config,
    build=_build,
    finish=_publish,
)

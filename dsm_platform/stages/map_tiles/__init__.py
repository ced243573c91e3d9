"""The `map_tiles` asset: every band over every tile. Each tile is stored, so a map resumes."""

from dsm_platform.analysis.units import parse_per_area_unit
from dsm_platform.catalog.map_areas import read_tile_cell_counts
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    FINAL_ENSEMBLE,
    MAP_AREA,
    MAP_TILES,
    NO_MAP,
    PROBE,
    TilesSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import BlockingCheck, CheckResult, KeyedConfig, QualityCheck
from dsm_platform.errors import CorruptionError
from dsm_platform.stages.map_tiles.config import SoilDepth, TileDates, TilesConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.manifest import REBUILD_HINT
from dsm_platform.tasks.configs import BandRequest, find_period

MIN_APPLICABLE_SHARE = 0.8


def _get_config(resolver: Resolver) -> KeyedConfig[TilesConfig]:
    sources, partition = resolver.sources, resolver.partition
    settings = dump_settings(resolver.settings.map, include={"bands", "precision"})
    settings |= dump_settings(resolver.settings.intervals)
    hashes = {}
    soil_depth = None
    if sources.soil_depth and partition.depth:
        hashes["soil_depth"] = sources.hash_dataset(sources.soil_depth)
        settings["unit"] = partition.unit
        is_stock = bool(parse_per_area_unit(partition.unit))
        soil_depth = SoilDepth(sources.soil_depth, hashes["soil_depth"], partition.depth, is_stock)
    dates = None
    if period := find_period(resolver):
        from dsm_platform.engine.series_keys import hash_scenes_by_step

        assert sources.archive
        dates = TileDates(sources.archive, period, hash_scenes_by_step(sources, period))
        hashes["series"] = hash_json(dates.scene_hashes)
        settings |= {"dates": period.label, "change": period.change_years}
    config = TilesConfig(
        sources.catalogue,
        BandRequest.from_resolver(resolver),
        resolver.settings.map.precision == "float32",
        soil_depth,
        dates,
    )
    skip_reason = None if resolver.settings.is_mapped else NO_MAP
    return KeyedConfig(config, settings, hashes, skip_reason=skip_reason)


def _validate(run: Run) -> None:
    from dsm_platform.mapping.bedrock import require_centimetres

    if not run.region.settings.is_mapped:
        return
    run.require(MAP_AREA)
    if run.sources.soil_depth and run.partition.depth:
        require_centimetres(run.sources.soil_depth)
    find_period(run.resolver)


def _build(context: BuildContext, config: TilesConfig, writer: ArtifactWriter) -> TilesSummary:
    from dsm_platform.stages.map_tiles.build import build_tiles

    return build_tiles(context, config, writer)


def _require_every_tile(run: Run) -> None:
    map_tiles = run.store.verify_artifact(run.require(MAP_TILES).key)
    tile_summaries = (run.store.get_artifact(key).summary for key in map_tiles.manifest.parts)
    cell_counts = {tuple(tile["window"]): tile["cells"] for tile in tile_summaries}
    for window, expected_count in read_tile_cell_counts(run.require(MAP_AREA)).items():
        cell_count = cell_counts.get(window, 0)
        if cell_count != expected_count:
            raise CorruptionError(
                f"{map_tiles.key}: the tile at row {window[1]}, column {window[0]} has "
                f"{cell_count:,} of its {expected_count:,} cells. {REBUILD_HINT}"
            )


def check_applicability(summary: TilesSummary) -> CheckResult:
    """Return whether most of the map is inside the area of applicability."""
    share = summary["share_inside_aoa"]
    return CheckResult(
        share >= MIN_APPLICABLE_SHARE, f"{share:.1%} of the map is in the area of applicability."
    )


STAGE = Stage(
    name=MAP_TILES,
    description="Every band over every tile.",
    version=3,
    deps=(MAP_AREA, FINAL_ENSEMBLE, CALIBRATION, PROBE),
    get_config=_get_config,
    validate=_validate,
    build=_build,
    checks=(
        BlockingCheck(
            "tiles_complete", "Every cell that is to be mapped is in a tile.", _require_every_tile
        ),
        QualityCheck(
            "map_is_applicable",
            "Most of the map is like the training samples.",
            check_applicability,
        ),
    ),
    uses_device=True,
)

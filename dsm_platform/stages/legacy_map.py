"""The `legacy_map` artifact: an old soil map on the grid, with the classes of each unit."""

from dataclasses import asdict, dataclass

from upath import UPath

from dsm_platform.catalog.files import LEGACY_RASTER_FILE, LEGACY_UNITS_FILE, VALID_MASK_FILE
from dsm_platform.catalog.summaries import COVARIATE_STACK, LEGACY_MAP, EmptySummary
from dsm_platform.covariates.grid import Grid
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import InputError, format_truncated_list
from dsm_platform.region.classes import Legacy
from dsm_platform.store.artifacts import ArtifactWriter


@dataclass(frozen=True)
class LegacyMapConfig:
    """The legacy map's files, and how to read its units."""

    path: UPath
    legend_path: UPath | None
    attribute: Legacy
    """Only its `column` and `layer` are set."""
    merged_classes: dict[str, tuple[str, ...]]
    grid: Grid


def _get_config(resolver: Resolver) -> KeyedConfig[LegacyMapConfig]:
    sources, target = resolver.sources, resolver.partition.target
    assert target.legacy
    files = sources.get_legacy_files(resolver.partition.target_name)
    attribute = Legacy(path="", column=target.legacy.column, layer=target.legacy.layer)
    return KeyedConfig(
        LegacyMapConfig(
            files["path"], files.get("legend"), attribute, target.merge, sources.catalogue.grid
        ),
        dump_settings(target, include={"merge": True, "legacy": {"column", "layer"}}),
        sources.hash_datasets(files, "legacy."),
    )


def _build(context: BuildContext, config: LegacyMapConfig, writer: ArtifactWriter) -> EmptySummary:
    from dsm_platform.covariates.vectors import is_vector
    from dsm_platform.points.legacy_map import (
        count_units,
        read_translation,
        translate_units,
        write_units,
    )

    merged = config.merged_classes
    translation = read_translation(config.legend_path, merged) if config.legend_path else None
    raster_path = writer.prepare_path(LEGACY_RASTER_FILE)
    names = write_units(config.path, config.attribute, config.grid, raster_path)
    valid_mask_path = context.require(COVARIATE_STACK).directory / VALID_MASK_FILE
    counts = count_units(UPath(raster_path), valid_mask_path, config.grid, config.path.name)
    units = translate_units(counts, names, not is_vector(config.path), translation, merged)
    if config.legend_path and not any(unit.shares for unit in units):
        raise InputError(
            f"{config.legend_path.name}: it translates none of the units of {config.path.name}, "
            f"which are called {format_truncated_list([unit.name for unit in units])}."
        )
    writer.write_json(LEGACY_UNITS_FILE, [asdict(unit) for unit in units])
    return {}


STAGE = Stage(
    name=LEGACY_MAP,
    description="An old soil map's units on the grid, and the classes in each.",
    version=2,
    deps=(COVARIATE_STACK,),
    get_config=_get_config,
    build=_build,
    is_asset=False,
)

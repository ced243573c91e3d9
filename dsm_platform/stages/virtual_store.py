"""The `virtual_store` artifact: cells drawn from the legacy map, with their patches."""

from dataclasses import dataclass

from dsm_platform.catalog.files import LEGACY_RASTER_FILE, VALID_MASK_FILE
from dsm_platform.catalog.summaries import (
    COVARIATE_STACK,
    LEGACY_MAP,
    VIRTUAL_STORE,
    PatchStoreSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import PatchConfig


@dataclass(frozen=True)
class VirtualStoreConfig:
    """How many cells to draw, and what to store of each."""

    sample_count: int
    seed: int
    patches: PatchConfig


def _get_config(resolver: Resolver) -> KeyedConfig[VirtualStoreConfig]:
    legacy = resolver.partition.target.legacy
    assert legacy
    patches = PatchConfig.from_resolver(resolver)
    seed = resolver.settings.validation.seed
    settings = {"legacy": {"samples": legacy.samples}, "seed": seed, "windows": [*patches.windows]}
    return KeyedConfig(VirtualStoreConfig(legacy.samples, seed, patches), settings)


def _build(
    context: BuildContext, config: VirtualStoreConfig, writer: ArtifactWriter
) -> PatchStoreSummary:
    from dsm_platform.catalog.legacy_maps import read_map_units
    from dsm_platform.points.legacy_map import draw_cells
    from dsm_platform.tasks.patches import write_patches

    legacy_map = context.require(LEGACY_MAP)
    cells = draw_cells(
        read_map_units(legacy_map),
        legacy_map.directory / LEGACY_RASTER_FILE,
        context.require(COVARIATE_STACK).directory / VALID_MASK_FILE,
        config.patches.catalogue.grid,
        config.sample_count,
        config.seed,
    )
    return write_patches(context, config.patches, cells, writer)[1]


STAGE = Stage(
    name=VIRTUAL_STORE,
    description="Candidate virtual samples. No field sample affects them.",
    version=2,
    deps=(LEGACY_MAP,),
    get_config=_get_config,
    build=_build,
    is_asset=False,
)

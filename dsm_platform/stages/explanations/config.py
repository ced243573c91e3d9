"""The config and key of one method's `explanation` artifact."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, MAP_AREA, MAP_TILES
from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.region.explain import Explain
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.tasks.configs import find_period
from dsm_platform.tasks.selection import SealConfig, get_seal_config

if TYPE_CHECKING:
    from dsm_platform.series.archive import Archive

EXPLANATION_VERSION = 1
COMMON_SETTINGS = {"themes", "models", "rows"}
METHOD_SETTINGS = {"shap": {"background", "map_cells"}, "sage": {"background"}}
"""The settings that a method reads besides `COMMON_SETTINGS`."""
UNSCORED_METHODS = {"shap", "ale"}
"""The methods that explain predictions, and so read no labels."""
NO_HELD_OUT_ROWS = (
    "explain.models: the final ensemble can be scored only on a test set, and there is none. "
    "Set explain.models: folds."
)


@dataclass(frozen=True)
class MapDate:
    """The step at which a map through time is explained."""

    archive: Archive
    step: int


@dataclass(frozen=True)
class MethodConfig:
    """One explanation method, and the spec of its artifact."""

    spec: ArtifactSpec
    method: str
    settings: Explain
    """The fields that `spec` does not hash have their defaults."""
    label: str
    unit: str
    catalogue: Catalogue
    seal: SealConfig
    has_maps: bool
    map_date: MapDate | None


def get_method_config(resolver: Resolver, settings: Explain, method: str) -> MethodConfig:
    """Return the config of `method` under `settings`, which need not be the region file's."""
    partition = resolver.partition
    hashed_fields = COMMON_SETTINGS | METHOD_SETTINGS.get(method, set())
    hashed_settings = dump_settings(settings, include=hashed_fields)
    hashed_settings |= {"method": method, "target": partition.label, "unit": partition.unit}
    inputs = {str(FINAL_ENSEMBLE): resolver.get_key(FINAL_ENSEMBLE)}
    source_hashes = {}
    map_date = None
    has_maps = method == "shap" and settings.map_cells > 0 and resolver.settings.is_mapped
    if has_maps:
        inputs[str(MAP_AREA)] = resolver.get_key(MAP_AREA)
        if period := find_period(resolver):
            assert resolver.sources.archive
            map_date = MapDate(resolver.sources.archive, period.steps[-1])
            source_hashes = resolver.get_config(MAP_TILES).sources
    return MethodConfig(
        ArtifactSpec("explanation", EXPLANATION_VERSION, inputs, source_hashes, hashed_settings),
        method,
        Explain.model_validate(dump_settings(settings, include=hashed_fields)),
        partition.label,
        partition.unit,
        resolver.sources.catalogue,
        get_seal_config(resolver),
        has_maps,
        map_date,
    )

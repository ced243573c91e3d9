"""The `region_inputs` asset: the region's settings and the hash of every source file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dsm_platform.catalog.summaries import REGION_INPUTS, RegionInputsSummary, SourceFile
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.mapping.band_list import BandList
from dsm_platform.store.artifacts import ArtifactWriter


@dataclass(frozen=True)
class RegionInputsConfig:
    """The settings as JSON values, and the files that they name."""

    settings: dict[str, Any]
    list_files: Callable[[], list[SourceFile]] = field(compare=False)


def _get_config(resolver: Resolver) -> KeyedConfig[RegionInputsConfig]:
    sources = resolver.sources

    def list_files() -> list[SourceFile]:
        return [
            {"file": sources.region.format_relative_path(path), "sha256": sha256}
            for path, sha256 in sources.file_hashes.items()
        ]

    settings = dump_settings(resolver.settings, exclude={"remap", "explain"})
    return KeyedConfig(RegionInputsConfig(settings, list_files), settings, sources.hash_all())


def _require_known_bands(run: Run) -> None:
    BandList.from_settings(run.region.settings)


def _build(
    context: BuildContext, config: RegionInputsConfig, writer: ArtifactWriter
) -> RegionInputsSummary:
    writer.write_json("region.json", config.settings)
    return {"sources": config.list_files()}


STAGE = Stage(
    name=REGION_INPUTS,
    description="The region file and the hash of every source file.",
    version=1,
    get_config=_get_config,
    prepare=_require_known_bands,
    build=_build,
)

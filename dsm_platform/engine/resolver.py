"""Resolve the key that each stage should have, from settings, source hashes and the ledger."""

from typing import Any

from dsm_platform.catalog.ledger_view import LedgerView, open_ledger
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.options import DEFAULT_OPTIONS, RunOptions
from dsm_platform.engine.sources import Sources
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.region.loading import Partition
from dsm_platform.region.section import Section
from dsm_platform.store.manifest import ArtifactSpec


class UnresolvedKeyError(Exception):
    """A key depends on a ledger entry or an artifact that does not exist yet."""


class Resolver:
    """The configs and keys of one partition's stages. It builds nothing."""

    def __init__(
        self,
        graph: StageGraph,
        sources: Sources,
        partition: Partition,
        options: RunOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.graph = graph
        self.sources = sources
        self.partition = partition
        self.options = options
        self.settings = sources.region.settings
        self.ledger = open_ledger(sources.store, sources.region.name)
        self.refresh()

    def refresh(self) -> None:
        """Read the ledger again. Between calls the keys are fixed, whatever other runs append."""
        self.ledger_view = LedgerView(self.ledger.read_entries())
        self._configs: dict[str, KeyedConfig[Any]] = {}
        self._specs: dict[str, ArtifactSpec] = {}

    def get_config(self, name: str) -> KeyedConfig[Any]:
        """Return the config of stage `name`."""
        if name not in self._configs:
            self._configs[name] = self.graph.stages[name].get_config(self)
        return self._configs[name]

    def get_spec(self, name: str) -> ArtifactSpec:
        """Return all that decides the artifact of stage `name` under the current settings."""
        if name not in self._specs:
            stage = self.graph.stages[name]
            keyed = self.get_config(name)
            hashed_deps = [dep for dep in stage.deps if dep not in keyed.omitted_deps]
            inputs = {str(dep): self.get_key(dep) for dep in hashed_deps} | keyed.extra_inputs
            self._specs[name] = ArtifactSpec(
                str(name), stage.version, inputs, keyed.sources, keyed.settings
            )
        return self._specs[name]

    def get_key(self, name: str) -> str:
        """Return the expected key of stage `name`: the one that the ledger pins, or its spec's."""
        get_pinned_key = self.graph.stages[name].get_pinned_key
        pinned_key = get_pinned_key(self) if get_pinned_key else None
        return pinned_key or self.get_spec(name).key


def dump_settings(section: Section, **options: Any) -> dict[str, Any]:
    """Return a section of the region file as JSON values. `options` go to `model_dump`."""
    return section.model_dump(mode="json", **options)

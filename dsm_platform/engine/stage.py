"""The definition of a stage: its key, its validation, its build and its checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dsm_platform.catalog.summaries import ArtifactKind
from dsm_platform.engine.context import BuildContext
from dsm_platform.region.loading import Partition
from dsm_platform.store.artifacts import Artifact, ArtifactWriter


@dataclass(frozen=True)
class KeyedConfig[Config]:
    """A stage's config, and the form in which its key hashes that config.

    Every field of `config` must follow from `settings`, `sources` or the key of an input.
    """

    config: Config
    settings: dict[str, Any] = field(default_factory=dict)
    """JSON values."""
    sources: dict[str, str] = field(default_factory=dict)
    """The hash of each source file, by its role."""
    extra_inputs: dict[str, str] = field(default_factory=dict)
    """The keys of input artifacts that are not stages, such as aligned layers."""
    omitted_deps: frozenset[str] = frozenset()
    """The entries of `Stage.deps` that this config does not hash directly."""
    skip_reason: str | None = None
    """Why the stage does not apply. Its artifact then holds only this text."""


@dataclass(frozen=True)
class CheckResult:
    """The outcome of a quality check."""

    passed: bool
    message: str


@dataclass(frozen=True)
class QualityCheck[Summary]:
    """A check of a stage's summary that warns and does not block."""

    name: str
    description: str
    evaluate: Callable[[Summary], CheckResult]

    def run(self, summary: Any) -> CheckResult:
        """Return the result for `summary`. A stage that does not apply passes."""
        if reason := summary.get("not_applicable"):
            return CheckResult(True, reason)
        return self.evaluate(summary)


@dataclass(frozen=True)
class BlockingCheck[Run]:
    """A check that raises. Every downstream asset runs it before it builds."""

    name: str
    description: str
    verify: Callable[[Run], None]


@dataclass(frozen=True, kw_only=True)
class StageDefinition[Resolver, Run, Config, Summary: Mapping[str, Any]]:
    """All that defines one kind of artifact. `engine.run.Stage` binds `Resolver` and `Run`."""

    name: ArtifactKind[Summary]
    description: str
    version: int
    """The code version. Raise it when the same config and inputs would give another artifact."""
    deps: tuple[str, ...] = ()
    """The stages whose keys this one hashes. `build` can read them and their `deps`."""
    after: tuple[str, ...] = ()
    """Further assets that must be current, and pass their checks, before this one builds."""
    get_config: Callable[[Resolver], KeyedConfig[Config]]
    """Reads settings, file headers and hashes, and decodes no raster."""
    build: Callable[[BuildContext, Config, ArtifactWriter], Summary]
    """Writes the artifact's files, and returns its summary."""
    validate: Callable[[Run], None] | None = None
    """Raises, before any training, what would make `build` fail. It writes no ledger entry."""
    checks: tuple[BlockingCheck[Run] | QualityCheck[Summary], ...] = ()
    prepare: Callable[[Run], None] | None = None
    """Runs before the key is resolved, also when the artifact is reused."""
    finish: Callable[[Run, Artifact], None] | None = None
    """Runs once the artifact is stored or reused, unless the stage does not apply."""
    get_pinned_key: Callable[[Resolver], str | None] | None = None
    """Returns the key that the ledger fixes for this stage, which overrides the computed one."""
    draw_labelled_figures: Callable[[Artifact, Partition], dict[str, bytes]] | None = None
    """Returns PNGs that show the target's name or unit, which the artifact's key leaves out."""
    is_asset: bool = True
    """False for an intermediate artifact, which is built when a stage needs it."""
    uses_device: bool = False
    is_low_priority: bool = False
    """If True, the asset gets the lowest Dagster priority, so that it delays no release."""


type AnyStage = StageDefinition[Any, Any, Any, Any]

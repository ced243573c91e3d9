"""Materialize one partition's stages, from inputs that are current and pass their checks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from dsm_platform.catalog.ledger_view import LedgerView
from dsm_platform.engine.context import BuildContext, Decision
from dsm_platform.engine.graph import StageGraph
from dsm_platform.engine.options import DEFAULT_OPTIONS, RunOptions
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.engine.sources import Sources
from dsm_platform.engine.stage import BlockingCheck, StageDefinition
from dsm_platform.errors import GuardError
from dsm_platform.execution.executor import Executor
from dsm_platform.execution.progress import track_operation
from dsm_platform.region.loading import Partition
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.store.ledger import Event
from dsm_platform.store.manifest import LedgerHead


class MissingInputError(GuardError):
    """An upstream asset is stale or has not been built."""


class Run:
    """One run of one partition, on the source files as they were when it started."""

    def __init__(
        self,
        graph: StageGraph,
        sources: Sources,
        partition: Partition,
        executor: Executor,
        device: str = "cpu",
        options: RunOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.graph = graph
        self.sources = sources
        self.partition = partition
        self.executor = executor
        self.device = device
        self.options = options
        self.store = sources.store
        self.region = sources.region
        self.resolver = Resolver(graph, sources, partition, options)
        self._verified_artifacts: dict[str, Artifact] = {}
        self._passed_checks: set[tuple[str, str]] = set()
        sources.hash_all()

    def materialize(self, name: str) -> Artifact:
        """Build or reuse the asset `name`. Every upstream asset must be current."""
        stage = self.graph.stages[name]
        with track_operation(name):
            self.require_upstream(name)
            if stage.prepare:
                stage.prepare(self)
            if self.resolver.get_key(name) != self.resolver.get_spec(name).key:
                return self.require(name)  # the ledger pins an earlier artifact
            artifact = self._build(name)
            if stage.finish and "not_applicable" not in artifact.summary:
                stage.finish(self, artifact)
            return artifact

    def materialize_through(self, name: str) -> Artifact:
        """Materialize every upstream asset, and then return the asset `name`."""
        self.resolver.refresh()
        for ancestor in self.graph.list_upstream_assets(name):
            self.materialize(ancestor)
        return self.materialize(name)

    def require_upstream(self, name: str) -> None:
        """Raise unless every asset upstream of `name` is current and passes its blocking checks."""
        self.sources.snapshot.require_unchanged()
        for ancestor in self.graph.list_upstream_assets(name):
            self.require(ancestor)
            self.run_blocking_checks(ancestor)

    def run_blocking_checks(self, name: str) -> None:
        """Raise unless the artifact of `name` passes each of its blocking checks."""
        for check in self.graph.stages[name].checks:
            if isinstance(check, BlockingCheck):
                self.run_blocking_check(name, check)

    def run_blocking_check(self, name: str, check: BlockingCheck[Run]) -> None:
        """Raise unless the artifact of `name` passes `check`. Dagster's asset check calls this."""
        artifact = self.require(name)
        if (
            "not_applicable" in artifact.summary
            or (check.name, artifact.key) in self._passed_checks
        ):
            return
        check.verify(self)
        self._passed_checks.add((check.name, artifact.key))

    def is_built(self, name: str) -> bool:
        """Return whether the expected artifact of `name` is committed, without verifying it."""
        try:
            return self.store.find_artifact(self.resolver.get_key(name)) is not None
        except UnresolvedKeyError:
            return False

    def require(self, name: str) -> Artifact:
        """Return the verified artifact of `name`. Only an intermediate one is built if missing."""
        remedy = f"Materialize it first, or run `dsm run {self.partition.key}`."
        try:
            key = self.resolver.get_key(name)
        except UnresolvedKeyError as cause:
            raise MissingInputError(f"{name} does not exist yet: {cause}. {remedy}") from None
        if key in self._verified_artifacts:
            return self._verified_artifacts[key]
        if not self.graph.stages[name].is_asset:
            return self._build(name)
        if not self.store.find_artifact(key):
            raise MissingInputError(f"{name} is stale, or was never finished. {remedy}")
        self._verified_artifacts[key] = self.store.verify_artifact(key)
        return self._verified_artifacts[key]

    def get_context(self, name: str) -> BuildContext:
        """Return the context of stage `name`, which can read only what its key hashes."""
        readable = self.graph.get_hashed_stages(name)

        def require_input(input_name: str) -> Artifact:
            if input_name not in readable:
                raise LookupError(f"{name} reads {input_name}, which its key does not hash.")
            return self.require(input_name)

        return BuildContext(
            self.store,
            self.executor,
            self.device,
            self.partition.key,
            require_input,
            lambda: self.resolver.get_key(name),
            lambda: self.sources.snapshot,
            self.record,
        )

    def record(self, decide: Decision) -> LedgerView:
        """Append the event of `decide`, which sees the ledger as it stands at that moment."""

        def decide_on_latest(_: object) -> Event | None:
            self.resolver.refresh()
            return decide(self.resolver.ledger_view)

        self.resolver.ledger.append(decide_on_latest)
        self.resolver.refresh()
        return self.resolver.ledger_view

    def _build(self, name: str) -> Artifact:
        artifact = self.store.build_artifact(
            self.resolver.get_spec(name), partial(self._write, name)
        )
        self._verified_artifacts[artifact.key] = artifact
        return artifact

    def _write(self, name: str, writer: ArtifactWriter) -> None:
        stage = self.graph.stages[name]
        keyed = self.resolver.get_config(name)
        if keyed.skip_reason:
            writer.summary = {"not_applicable": keyed.skip_reason}
        else:
            for dep in stage.deps:  # every input needs a manifest, whether or not it is read
                if dep not in keyed.omitted_deps:
                    self.require(dep)
            writer.summary = dict(stage.build(self.get_context(name), keyed.config, writer))
        self.sources.snapshot.require_unchanged()
        if entries := self.resolver.ledger_view.entries:
            writer.ledger = LedgerHead(
                region=self.region.name, number=entries[-1].number, sha256=entries[-1].sha256
            )


class Stage[Config, Summary: Mapping[str, Any]](StageDefinition[Resolver, Run, Config, Summary]):
    """A stage whose hooks take this engine's `Resolver` and `Run`."""

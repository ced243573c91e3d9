"""What a stage's `build` can reach besides its config."""

from collections.abc import Callable
from dataclasses import dataclass

from dsm_platform.catalog.ledger_view import LedgerView
from dsm_platform.catalog.summaries import ArtifactKind
from dsm_platform.engine.sources import SourceSnapshot
from dsm_platform.execution.executor import Executor
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.ledger import Event

type Decision = Callable[[LedgerView], Event | None]
"""Returns the event to append to the ledger as it stands, or None to append nothing."""


@dataclass(frozen=True)
class BuildContext:
    """The store, the compute resources and the inputs that a stage's key hashes.

    It holds no region settings, so a build cannot read one that its key leaves out.
    """

    store: Store
    executor: Executor
    device: str
    partition_key: str
    """For messages and ledger entries. Partitions share artifacts, so no file may hold it."""
    require: Callable[[str], Artifact]
    """Returns the verified artifact of a stage, and raises for one that the key does not hash."""
    get_output_key: Callable[[], str]
    """Returns the key of the artifact that is being built."""
    get_snapshot: Callable[[], SourceSnapshot]
    """Returns the source files' state, which a task checks before it commits an artifact."""
    record: Callable[[Decision], LedgerView]
    """Appends to the region's ledger, and returns the ledger as it then stands."""

    def get_summary[Summary](self, kind: ArtifactKind[Summary]) -> Summary:
        """Return the typed summary of the input `kind`."""
        return kind.get_summary(self.require(kind))

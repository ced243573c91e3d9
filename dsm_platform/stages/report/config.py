"""The config of `report`."""

from collections.abc import Sequence
from dataclasses import dataclass

from dsm_platform.catalog.ledger_view import Release
from dsm_platform.engine.graph import StageGraph
from dsm_platform.region.loading import Partition
from dsm_platform.region.schema import RegionFile
from dsm_platform.store.ledger import Entry


@dataclass(frozen=True)
class ReportConfig:
    """The settings and ledger entries that a report describes."""

    graph: StageGraph
    """The stages whose checks and figures are shown."""
    region_name: str
    partition: Partition
    settings: RegionFile
    """Without `remap` and `explain`, which the key of `region_inputs` leaves out."""
    release: Release | None
    """None where there are scores but no map."""
    release_history: Sequence[Release]
    """Every release of the partition, oldest first."""
    test_accesses: Sequence[Entry]

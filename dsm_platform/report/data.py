"""The input data of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dsm_platform.region.loading import Partition
from dsm_platform.region.schema import RegionFile
from dsm_platform.report.labels import Rows, format_number


@dataclass(frozen=True)
class ReportData:
    """Everything that the report of one partition shows."""

    partition: Partition
    settings: RegionFile
    summaries: Mapping[str, Mapping[str, Any]]
    """The summary of each asset, by asset name. It is empty if the asset is not applicable."""
    figures: Mapping[str, Mapping[str, bytes]]
    """PNGs by asset name, and then by figure name."""
    hyperparameters: Rows
    artifacts: Rows
    openings: Rows
    software: Mapping[str, str]
    warnings: Sequence[str]
    hold_reason: str | None
    """The failed gates, if the release is held."""
    predecessor: Mapping[str, Any] | None
    """If there is no test set, the `release` number and `test` scores of a release that had one."""

    def format_quantity(self, value: float) -> str:
        """Format `value` with the partition's unit."""
        return f"{format_number(value)} {self.partition.unit}".strip()

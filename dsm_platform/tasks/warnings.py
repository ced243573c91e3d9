"""List what a user should know about a run that did not stop it."""

from collections.abc import Mapping
from typing import Any

from dsm_platform.catalog.summaries import TUNED_CONFIGS
from dsm_platform.engine.graph import StageGraph


def list_failed_families(search: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return each `family` of a `tuned_configs` summary that has no finalist, with its `cause`."""
    succeeded = {row["family"] for row in search.get("families", ())}
    causes: dict[str, str] = {}
    for row in search.get("failed", ()):
        if row["family"] not in succeeded:
            causes.setdefault(row["family"], row["cause"])
    return [{"family": family, "cause": cause} for family, cause in causes.items()]


def list_warnings(graph: StageGraph, summaries: Mapping[str, Any]) -> list[str]:
    """Return the failed quality checks and failed families of the assets in `summaries`."""
    failures = [
        f"The family {row['family']} failed in the search and was left out: "
        f"{row['cause'].rstrip('.')}."
        for row in list_failed_families(summaries.get(TUNED_CONFIGS, {}))
    ]
    return graph.list_failed_quality_checks(summaries) + failures

"""Delete the files that no retained release needs. Manifests stay, for lineage and the audit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from upath import UPath

from dsm_platform.catalog.events import FREEZE, OPENING
from dsm_platform.catalog.ledger_view import Release, get_opened_plan_key, list_regions, read_ledger
from dsm_platform.catalog.stac import write_stac_catalog
from dsm_platform.catalog.summaries import FOLD_PLAN
from dsm_platform.errors import GuardError
from dsm_platform.store import files
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.leases import read_run_liveness

ALWAYS_RETAINED_KINDS = (FOLD_PLAN,)
"""Retained for every release, because the fold plan lists the samples that the release used."""


@dataclass(frozen=True)
class GcPlan:
    """The files that garbage collection would delete."""

    store: Store
    artifacts: list[Artifact]
    unfinished: list[UPath]
    """The directories of build attempts that were never committed."""
    releases: list[str]
    """The partition and number of each release whose maps would be deleted."""
    store_fingerprint: list[int]
    """The counts of keys and ledger entries when the plan was made."""

    def summarize_by_kind(self) -> dict[str, tuple[int, int]]:
        """Return the count and the total size in bytes for each kind of artifact."""
        sizes: dict[str, list[int]] = {}
        for artifact in self.artifacts:
            size = sum(file.bytes for file in artifact.manifest.files.values())
            sizes.setdefault(artifact.manifest.recipe.kind, []).append(size)
        for directory in self.unfinished:
            sizes.setdefault("unfinished", []).append(directory.fs.du(directory.path))
        return {kind: (len(kind_sizes), sum(kind_sizes)) for kind, kind_sizes in sizes.items()}


def create_gc_plan(
    store: Store, required_keys: Iterable[str], retained_release_count: int, min_age: timedelta
) -> GcPlan:
    """Return the plan that deletes every artifact that is not retained.

    Retained, with their inputs, are each partition's current release, its
    `retained_release_count` newest other releases, `required_keys`, and every artifact that is
    younger than `min_age`. `required_keys` is iterated after the store has been listed, so a lazy
    iterable also covers a run that finishes in between.
    """
    _require_idle(store)
    stored = {key: artifact for key in store.list_keys() if (artifact := store.find_artifact(key))}
    cutoff = (datetime.now(UTC) - min_age).isoformat()
    root_keys = [key for key, artifact in stored.items() if artifact.manifest.created > cutoff]
    record_keys: list[str] = []  # retained without their inputs
    all_releases: list[Release] = []
    for region in list_regions(store):
        view = read_ledger(store, region)
        record_keys += [freeze["search"] for freeze in view.list_payloads(FREEZE)]
        record_keys += [get_opened_plan_key(store, entry) for entry in view.list_entries(OPENING)]
        releases = view.list_releases()
        for release in releases:
            record_keys += [release.assets[kind] for kind in ALWAYS_RETAINED_KINDS]
            if _is_retained(release, releases, retained_release_count):
                root_keys += release.assets.values()
                if report_key := view.find_report_key(release):
                    root_keys.append(report_key)
        all_releases += releases
    root_keys += required_keys

    retained_keys = _find_reachable_keys(stored, root_keys, follow_inputs=True)
    retained_keys |= _find_reachable_keys(stored, record_keys, follow_inputs=False)
    garbage = {key: artifact for key, artifact in stored.items() if key not in retained_keys}
    return GcPlan(
        store,
        list(garbage.values()),
        [path for key in store.list_keys() for path in _list_unfinished_attempts(store, key)],
        [
            f"{release.partition} {release.number}"
            for release in all_releases
            if release.key in garbage
        ],
        _get_store_fingerprint(store),
    )


def execute_gc_plan(plan: GcPlan) -> None:
    """Delete `plan.artifacts`, newest first, so that no manifest references a deleted part."""
    store = plan.store
    _require_idle(store)
    if _get_store_fingerprint(store) != plan.store_fingerprint:
        raise GuardError(f"A run has changed {store.url} since the gc plan was made. Run gc again.")
    newest_first = sorted(
        plan.artifacts, key=lambda artifact: artifact.manifest.created, reverse=True
    )
    for artifact in newest_first:
        if store.find_artifact(artifact.key) == artifact:
            store.delete_artifact(artifact)
    for directory in plan.unfinished:
        files.remove_tree(directory)
    write_stac_catalog(store)


def _is_retained(release: Release, releases: Sequence[Release], retained_count: int) -> bool:
    """Return whether `release` is current, or one of its partition's newest other releases."""
    newer_count = sum(
        other.partition == release.partition
        and other.number > release.number
        and other.state != "current"
        for other in releases
    )
    return release.state == "current" or newer_count < retained_count


def _get_store_fingerprint(store: Store) -> list[int]:
    key_count = len(store.list_keys())
    entry_counts = [len(read_ledger(store, region).entries) for region in list_regions(store)]
    return [key_count, *entry_counts]


def _require_idle(store: Store) -> None:
    for run_id, is_alive in read_run_liveness(store).items():
        if is_alive:
            raise GuardError(
                f"Cannot run gc: run {run_id} is in progress and holds a lease on {store.url}. "
                "Try again when it has finished."
            )


def _find_reachable_keys(
    stored: Mapping[str, Artifact], root_keys: Iterable[str], *, follow_inputs: bool
) -> set[str]:
    """Return the stored `root_keys` and, recursively, their parts and optionally their inputs."""
    reachable: set[str] = set()
    pending = list(root_keys)
    while pending:
        key = pending.pop()
        if key in reachable or key not in stored:
            continue
        reachable.add(key)
        pending += stored[key].manifest.parts
        if follow_inputs:
            pending += stored[key].manifest.recipe.inputs.values()
    return reachable


def _list_unfinished_attempts(store: Store, key: str) -> list[UPath]:
    """Return the uncommitted attempts of `key`. A quarantined key's files stay for inspection."""
    artifact = store.find_artifact(key)
    paths = list(store.get_artifact_directory(key).iterdir())
    if any(path.name.startswith("rejected-") for path in paths):
        return []
    committed_attempt = artifact.manifest.attempt if artifact else None
    return [path for path in paths if path.is_dir() and path.name != committed_attempt]

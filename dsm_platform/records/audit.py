"""Rehash every artifact, and verify the ledgers and every reference between artifacts."""

from collections.abc import Iterator
from itertools import batched
from typing import Any

from dsm_platform.catalog.events import FREEZE, OPENING, REOPENING
from dsm_platform.catalog.ledger_view import (
    LedgerView,
    format_test_access,
    list_regions,
    read_ledger,
)
from dsm_platform.catalog.summaries import REGION_INPUTS
from dsm_platform.errors import CorruptionError, InputError
from dsm_platform.execution.executor import Executor
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.hashing import hash_file
from dsm_platform.store.manifest import REBUILD_HINT, Manifest

KEYS_PER_TASK = 200
type ManifestsByKey = dict[str, Manifest | None]
"""None stands for a manifest that exists but cannot be read."""


def audit_workspace(workspace: Workspace, executor: Executor) -> dict[str, Any]:
    """Return the result of `dsm audit --json` for the store of `workspace`.

    Only `damage` lists errors. `test_openings` and `changed_sources` are informational.
    """
    store = Store(workspace.store_url)
    errors: list[str] = []
    # Keys are listed before the ledgers are read, so that no artifact of a concurrent run refers
    # to an entry that the audit has not seen.
    tasks = [(store, keys) for keys in batched(store.list_keys(), KEYS_PER_TASK, strict=False)]
    manifests: ManifestsByKey = {}
    for task_manifests, task_errors in executor.local.map(_rehash_artifacts, tasks, "Rehashing"):
        manifests |= task_manifests
        errors += task_errors

    views: dict[str, LedgerView] = {}
    corrupt_regions = set()
    for region in list_regions(store):
        try:
            views[region] = read_ledger(store, region)
        except CorruptionError as error:
            errors.append(str(error))
            corrupt_regions.add(region)
    for manifest in filter(None, manifests.values()):
        errors += _check_references(store, manifest, manifests)
        if manifest.ledger and manifest.ledger.region not in corrupt_regions:
            errors += _check_ledger_head(
                manifest, views.get(manifest.ledger.region, LedgerView(()))
            )
    for region, view in views.items():
        errors += _check_openings(region, view)
        errors += _check_releases(store, view, manifests)
    return {
        "artifacts": len(manifests),
        "ledger_entries": sum(len(view.entries) for view in views.values()),
        "damage": [message.removesuffix(REBUILD_HINT).strip() for message in errors],
        "test_openings": [row for view in views.values() for row in _list_test_accesses(view)],
        "changed_sources": [
            row
            for region, view in views.items()
            for row in _list_changed_sources(workspace, region, view, manifests)
        ],
    }


def _rehash_artifacts(task: tuple[Store, tuple[str, ...]]) -> tuple[ManifestsByKey, list[str]]:
    """Return the manifests of the task's keys, without their file lists, and the error messages."""
    store, keys = task
    manifests: ManifestsByKey = {}
    errors = []
    for key in keys:
        try:
            artifact = store.find_artifact(key)
            manifest = store.find_manifest(key)
        except CorruptionError as error:
            manifests[key] = None
            errors.append(str(error))
            continue
        if manifest:
            manifests[key] = manifest.model_copy(update={"files": {}})
        if artifact:
            errors += _check_file_hashes(artifact)
    return manifests, errors


def _check_file_hashes(artifact: Artifact) -> Iterator[str]:
    """Yield an error for each missing or changed file. The store's hash cache is not trusted."""
    for name in artifact.manifest.files:
        try:
            artifact.verify_hash(name, hash_file(artifact.directory / name))
        except FileNotFoundError:
            yield f"{artifact.key}: {name} is missing."
        except CorruptionError as error:
            yield str(error)


def _check_references(store: Store, manifest: Manifest, manifests: ManifestsByKey) -> Iterator[str]:
    """Yield an error for each input or part of `manifest` that has no manifest."""
    input_keys = () if "not_applicable" in manifest.summary else manifest.recipe.inputs.values()
    for key in dict.fromkeys([*input_keys, *manifest.parts]):
        if key not in manifests and not store.find_manifest(key):
            yield f"{key}: its manifest is missing, and {manifest.key} was built from it."


def _check_ledger_head(manifest: Manifest, view: LedgerView) -> Iterator[str]:
    """Yield an error if `view` lacks the ledger entry that `manifest` was built under."""
    head = manifest.ledger
    assert head
    subject = (
        f"{manifest.key}: entry {head.number} of the ledger of {head.region}, "
        "under which it was built,"
    )
    if head.number > len(view.entries):
        yield f"{subject} is missing."
    elif view.entries[head.number - 1].sha256 != head.sha256:
        yield f"{subject} has been replaced."


def _check_openings(region: str, view: LedgerView) -> Iterator[str]:
    """Yield an error for each test opening that no freeze of its selection precedes."""
    for entry in view.list_entries(OPENING):
        opening = OPENING.get_payload(entry)
        freezes = view.list_entries(
            FREEZE, subject=opening["subject"], selection=opening["selection"]
        )
        if not any(freeze.number < entry.number for freeze in freezes):
            yield (
                f"{opening['ensemble']}: entry {entry.number} of {region} "
                "tests it before any freeze."
            )


def _check_releases(store: Store, view: LedgerView, manifests: ManifestsByKey) -> Iterator[str]:
    """Yield an error for each asset of a release whose manifest is missing or was replaced."""
    for release in view.list_releases():
        release_name = f"release {release.number} of {release.partition}"
        for key in release.assets.values():
            manifest = manifests[key] if key in manifests else store.find_manifest(key)
            if manifest is None:
                if key not in manifests:  # an unreadable manifest has already been reported
                    yield f"{key}: its manifest is missing, and {release_name} needs it."
                continue
            # A deleted or corrupt artifact may have been rebuilt since, under the same key.
            is_rebuilt = manifest.created > release.entry.time
            if manifest.sha256 != release.payload["manifests"][key] and not is_rebuilt:
                yield f"{key}: its manifest is not the one that {release_name} recorded."


def _list_test_accesses(view: LedgerView) -> Iterator[dict[str, str]]:
    for entry in view.entries:
        if entry.kind == OPENING:
            partition = OPENING.get_payload(entry)["partition"]
        elif entry.kind == REOPENING:
            partition = REOPENING.get_payload(entry)["partition"]
        else:
            continue
        reason = format_test_access(entry)
        yield {"time": entry.time, "partition": partition, "user": entry.user, "why": reason}


def _list_changed_sources(
    workspace: Workspace, region_name: str, view: LedgerView, manifests: ManifestsByKey
) -> Iterator[dict[str, str]]:
    """Yield a row for each source file of a current release that has changed or is missing."""
    try:
        region = workspace.load_region(region_name)
    except InputError:
        file = f"{region_name}.yaml"
        yield {"partition": region_name, "file": file, "now": "missing or unreadable"}
        return
    hashes: dict[str, str | None] = {}
    for release in view.list_releases():
        inputs = manifests.get(release.assets[REGION_INPUTS])
        if release.state != "current" or not inputs:
            continue
        for source in REGION_INPUTS.get_summary(inputs)["sources"]:
            file = source["file"]
            if file not in hashes:
                path = region.resolve_path(file)
                hashes[file] = hash_file(path) if path.exists() else None
            if hashes[file] != source["sha256"]:
                state = "changed" if hashes[file] else "missing"
                yield {"partition": release.partition, "file": file, "now": state}

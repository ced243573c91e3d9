"""Determine whether each of a partition's assets is current, and why not."""

from dataclasses import dataclass

from dsm_platform.catalog.events import HELD
from dsm_platform.catalog.ledger_view import LedgerView, Release, format_failed_gates
from dsm_platform.catalog.summaries import MAP_RELEASE, REPORT
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.errors import CorruptionError, InputError, format_truncated_list
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.workflows.status_schema import AssetStatus

MAX_LISTED_CHANGES = 5


@dataclass(frozen=True)
class AssetStates:
    """The status of each asset, and the artifacts that a partition's status describes."""

    statuses: dict[str, AssetStatus]
    artifacts: dict[str, Artifact]
    """Each asset's current artifact, or else that of the current release."""
    release: Release | None
    released_keys: dict[str, str]
    """The key of each asset of `release`, including its newest report and that report's inputs."""


def get_asset_states(resolver: Resolver) -> AssetStates:
    """Return the state of every asset under the current settings and source files."""
    store, view = resolver.sources.store, resolver.ledger_view
    releases = view.list_releases(resolver.partition.key)
    release = next((candidate for candidate in releases if candidate.state == "current"), None)
    released_keys = _get_released_keys(store, view, release) if release else {}
    statuses: dict[str, AssetStatus] = {}
    artifacts: dict[str, Artifact] = {}
    for name in resolver.graph.assets:
        statuses[name], artifact = _get_asset_status(resolver, name, released_keys.get(name))
        if artifact:
            artifacts[name] = artifact

    map_status = statuses[MAP_RELEASE]
    if (
        resolver.settings.is_mapped
        and map_status["state"] == "current"
        and map_status["key"] != released_keys.get(MAP_RELEASE)
    ):
        _mark_unpublished(map_status, view, resolver.partition.key)
        if map_status["state"] in ("held", "withdrawn"):  # scores must describe the published bands
            artifacts = {
                name: artifact
                for name, key in released_keys.items()
                if (artifact := find_intact_artifact(store, key))
            }
    return AssetStates(statuses, artifacts, release, released_keys)


def find_intact_artifact(store: Store, key: str | None) -> Artifact | None:
    """Return the verified artifact with `key`, or None if it is missing or corrupt."""
    try:
        return store.verify_artifact(key) if key else None
    except CorruptionError:
        return None


def _get_released_keys(store: Store, view: LedgerView, release: Release) -> dict[str, str]:
    report = find_intact_artifact(store, view.find_report_key(release))
    if not report:
        return release.assets
    return report.manifest.recipe.inputs | {str(REPORT): report.key} | release.assets


def _get_asset_status(
    resolver: Resolver, name: str, released_key: str | None
) -> tuple[AssetStatus, Artifact | None]:
    store = resolver.sources.store
    reason = None
    try:
        key = resolver.get_key(name)
        if store.find_artifact(key):
            artifact = store.verify_artifact(key)
            return _describe_artifact(artifact), artifact
    except (UnresolvedKeyError, InputError) as error:
        reason = str(error)
    except CorruptionError as error:
        return {"state": "damaged", "why": str(error), "seconds": None, "path": None}, None
    released = find_intact_artifact(store, released_key)
    if not released:
        reason = reason or "not built"
        return {"state": "missing", "why": reason, "seconds": None, "path": None}, None
    status = _describe_artifact(released)
    status["state"] = "stale"
    status["why"] = reason or _describe_changes(released.manifest.recipe, resolver.get_spec(name))
    return status, released


def _describe_artifact(artifact: Artifact) -> AssetStatus:
    return {
        "state": "current",
        "seconds": artifact.manifest.seconds,
        "path": str(artifact.directory),
        "key": artifact.manifest.key,
        "created": artifact.manifest.created,
    }


def _mark_unpublished(status: AssetStatus, view: LedgerView, partition_key: str) -> None:
    """Set the state and cause of a `map_release` that is up to date but not the current release."""
    release = view.find_release(partition_key, status["key"])
    if release and release.state == "held":
        holds = [
            held for held in view.list_payloads(HELD) if held["assets"][MAP_RELEASE] == release.key
        ]
        status["state"] = "held"
        status["why"] = format_failed_gates(holds[-1]["gates"])
    elif release and release.state == "withdrawn":
        status["state"] = "withdrawn"
        status["why"] = f"release {release.number} was rolled back"
    else:
        status["state"] = "stale"
        status["why"] = "another release is the current one"


def _describe_changes(stored: ArtifactSpec, expected: ArtifactSpec) -> str:
    """Return the most direct cause: source files, else settings, else upstream artifacts."""
    for old, new in (
        (stored.sources, expected.sources),
        (stored.settings, expected.settings),
        (stored.inputs, expected.inputs),
    ):
        # A manifest's tuples come back from JSON as lists, so values are compared by hash.
        changed = [
            name
            for name in sorted({*old, *new})
            if hash_json(old.get(name)) != hash_json(new.get(name))
        ]
        if changed:
            return f"{format_truncated_list(changed, MAX_LISTED_CHANGES)} changed"
    return "the code that builds it changed"

"""Trace a file to the release that it came from, and a source file or sample to its releases."""

import hashlib
from pathlib import PureWindowsPath
from typing import Any

from upath import UPath

from dsm_platform.catalog.events import FREEZE, OPENING, REPORTED
from dsm_platform.catalog.ledger_view import Release, read_ledger
from dsm_platform.catalog.summaries import (
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    FROZEN_SELECTION,
    REGION_INPUTS,
)
from dsm_platform.errors import InputError
from dsm_platform.points.conditions import normalize_text
from dsm_platform.records.release_tags import read_release_key
from dsm_platform.records.releases import (
    get_manifest,
    list_all_releases,
    read_asset_summary,
    read_release_samples,
)
from dsm_platform.region.loading import normalize_name
from dsm_platform.report.tables import encode_csv
from dsm_platform.store.artifacts import Store
from dsm_platform.store.hashing import hash_file

REPORTED_MANIFEST_FIELDS = {"created", "user", "software", "compute"}


def trace_file(store: Store, path: UPath) -> dict[str, Any]:
    """Return the lineage of `path`, identified by its release tag or else by its content."""
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    sha256 = None if path.is_dir() else hash_file(path)
    releases = list_all_releases(store)
    identical_names = {
        release.key: name
        for release in releases
        for file_hash, name in get_file_hashes(store, release, path.suffix == ".csv").items()
        if file_hash == sha256
    }
    tagged_key = read_release_key(path)
    matches = [release for release in releases if release.key == tagged_key]
    if not matches:
        matches = [release for release in releases if release.key in identical_names]
    if not matches:
        raise InputError(f"{path.name} comes from no release in {store.url}.")

    release = matches[-1]
    artifacts: dict[str, Any] = {}
    for key in reversed(release.assets.values()):
        _collect_artifacts(store, key, artifacts)
    view = read_ledger(store, release.region)
    freezes = view.list_entries(FREEZE, selection=release.assets[FROZEN_SELECTION])
    openings = view.list_entries(OPENING, ensemble=release.assets[FINAL_ENSEMBLE])
    return {
        "file": path.name,
        "identical_to": identical_names.get(release.key),
        "releases": [match.label | {"time": match.entry.time} for match in matches],
        "assets": release.assets,
        "selection": read_asset_summary(store, release, FROZEN_SELECTION)["members"],
        "frozen_at": freezes[0].time if freezes else None,
        "test_opened_at": [entry.time for entry in openings],
        "roles": read_asset_summary(store, release, FOLD_PLAN)["roles"],
        "sources": read_asset_summary(store, release, REGION_INPUTS)["sources"],
        "artifacts": artifacts,
    }


def get_file_hashes(store: Store, release: Release, with_samples: bool) -> dict[str, str]:
    """Map the SHA-256 of each file of `release` and of its reports to the file's name.

    `with_samples` adds the exported sample table, which is built from the fold plan.
    """
    reports = read_ledger(store, release.region).list_payloads(REPORTED, release=release.key)
    keys = [*(payload["report"] for payload in reports), release.key]
    names = {
        file.sha256: name
        for manifest in filter(None, map(store.find_manifest, keys))
        for name, file in manifest.files.items()
    }
    if with_samples:
        table = encode_csv(read_release_samples(store, release))
        names[hashlib.sha256(table).hexdigest()] = "the release's sample table"
    return names


def find_releases_by_source(store: Store, path: UPath) -> list[dict[str, Any]]:
    """Return a row for each release that read a file with the content or the name of `path`."""
    sha256 = hash_file(path) if path.is_file() else None
    return [
        release.label | {"file": source["file"], "this_version": source["sha256"] == sha256}
        for release in list_all_releases(store)
        for source in read_asset_summary(store, release, REGION_INPUTS)["sources"]
        if source["sha256"] == sha256 or PureWindowsPath(source["file"]).name == path.name
    ]


def find_releases_by_sample(store: Store, sample_id: str) -> list[dict[str, Any]]:
    """Return a row for each use of the sample `sample_id` in a release, with its role and fold."""
    rows = []
    for release in list_all_releases(store):
        samples = read_release_samples(store, release)
        matches = samples.filter(normalize_text(samples["id"]) == normalize_name(sample_id))
        for row in matches.select("survey", "row", "role", "fold").to_dicts():
            rows.append(release.label | row)
    return rows


def _collect_artifacts(store: Store, key: str, artifacts: dict[str, Any]) -> None:
    """Add a description of `key`, and of each of its ancestors, to `artifacts`."""
    if key in artifacts:
        return
    manifest = get_manifest(store, key)
    artifacts[key] = manifest.model_dump(include=REPORTED_MANIFEST_FIELDS) | {
        "inputs": list(manifest.recipe.inputs.values()),
        "sources": list(manifest.recipe.sources),
        "parts": len(manifest.parts),
        "stored": store.find_artifact(key) is not None,
    }
    for input_key in manifest.recipe.inputs.values():
        _collect_artifacts(store, input_key, artifacts)

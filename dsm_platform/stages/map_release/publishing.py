"""Make a release current, or hold it. One ledger entry does either, so no reader sees half."""

import json
import logging
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any

from dsm_platform.catalog.events import HELD, RELEASE, GateResult
from dsm_platform.catalog.ledger_view import LedgerView, format_failed_gates
from dsm_platform.catalog.stac import write_stac_catalog
from dsm_platform.catalog.summaries import FROZEN_SELECTION, MAP_RELEASE, PATCH_STORE, REGION_INPUTS
from dsm_platform.engine.run import Run
from dsm_platform.errors import ReleaseHeldError
from dsm_platform.stages.map_release.gates import (
    Manifests,
    evaluate_gates,
    has_same_inputs,
    measure_drifts,
)
from dsm_platform.store.artifacts import Store
from dsm_platform.store.ledger import Event

logger = logging.getLogger(__name__)
WEBHOOK_TIMEOUT_S = 10


def publish_release(run: Run) -> None:
    """Record the run's release, and raise if it is held. A withdrawn one stays withdrawn."""
    names = run.graph.list_assets_through(MAP_RELEASE)
    candidate = {name: run.require(name).manifest for name in names}
    key = candidate[MAP_RELEASE].key
    partition = run.partition.key
    failed_gates: list[GateResult] = []
    is_new_entry = False

    def decide_entry(view: LedgerView) -> Event | None:
        nonlocal failed_gates, is_new_entry
        release = view.find_release(partition, key)
        state = release.state if release else None
        failed_gates = []
        is_new_entry = False
        if state in ("current", "withdrawn"):
            return None
        gates = _run_gates(run, view, candidate)
        failed_gates = [gate for gate in gates if not gate["passed"]]
        if failed_gates and state == "held":
            return None
        is_new_entry = True
        return (HELD if failed_gates else RELEASE).make_event(
            {
                "partition": partition,
                "assets": {name: manifest.key for name, manifest in candidate.items()},
                "gates": gates,
                "manifests": {manifest.key: manifest.sha256 for manifest in candidate.values()},
            }
        )

    release = run.record(decide_entry).find_release(partition, key)
    assert release
    write_stac_catalog(run.store)
    if not failed_gates:
        return
    message = (
        f"{partition}: release {release.number} is held, and the previous one stays current. "
        f"{format_failed_gates(failed_gates)}. See `dsm diff {partition}`; if the change is right, "
        f'run `dsm promote {partition} {release.number} --reason "..."`.'
    )
    webhook = run.region.settings.remap.webhook
    if webhook and is_new_entry:
        content = {"text": message, "partition": partition, "release": release.number}
        _post_webhook(webhook, content | {"gates": failed_gates})
    raise ReleaseHeldError(message)


def _run_gates(run: Run, view: LedgerView, candidate: Manifests) -> list[GateResult]:
    """Return the gates against the current release, and a failure for each withdrawn twin."""
    store = run.store
    published = view.find_last_payload(RELEASE, partition=run.partition.key)
    if not published:
        return []
    current = _read_manifests(store, published["assets"])

    def get_drifts() -> dict[str, float]:
        before, after = (
            store.verify_artifact(assets[PATCH_STORE].key) for assets in (current, candidate)
        )
        return measure_drifts(before, after)

    gates = evaluate_gates(current, candidate, run.region.settings.remap.gates, get_drifts)
    # An upgrade rebuilds a withdrawn release under a new key, and must not publish it unattended.
    for release in view.list_releases(run.partition.key):
        if release.state != "withdrawn":
            continue
        keys = {name: release.assets[name] for name in (REGION_INPUTS, FROZEN_SELECTION)}
        if has_same_inputs(_read_manifests(store, keys), candidate):
            message = f"It has the inputs of release {release.number}, which was withdrawn"
            gates.append({"gate": "withdrawn_inputs", "message": message, "passed": False})
    return gates


def _read_manifests(store: Store, keys: Mapping[Any, str]) -> Manifests:
    """Return the manifest for each key, also where the artifact's files have been freed."""
    return {
        name: store.find_manifest(key) or store.get_artifact(key).manifest
        for name, key in keys.items()
    }


def _post_webhook(url: str, content: dict[str, Any]) -> None:
    """POST `content` as JSON. The URL is a secret, so not even a failure logs it."""
    try:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(content).encode(), headers)
        urllib.request.urlopen(request, timeout=WEBHOOK_TIMEOUT_S).close()
    except (OSError, ValueError, HTTPException) as error:
        logger.warning(
            "POST to remap.webhook failed: %s (timeout=%s s).",
            type(error).__name__,
            WEBHOOK_TIMEOUT_S,
        )

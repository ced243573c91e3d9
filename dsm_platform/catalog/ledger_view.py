"""Query a region's ledger for its role schemes, selections, test openings and releases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal

from dsm_platform.catalog.events import (
    HELD,
    OPENING,
    RELEASE,
    REOPENING,
    REPORTED,
    EventKind,
    GateResult,
    LabelIdentity,
    ReleasePayload,
)
from dsm_platform.errors import CorruptionError, InputError
from dsm_platform.region.loading import parse_region_name
from dsm_platform.region.schema import PART_SEPARATOR
from dsm_platform.store.artifacts import Store
from dsm_platform.store.ledger import Entry, Ledger


@dataclass(frozen=True)
class Release:
    """A numbered map of one partition."""

    partition: str
    number: int
    state: Literal["current", "superseded", "held", "withdrawn"]
    entry: Entry
    """The entry that first recorded it."""

    @property
    def region(self) -> str:
        """The name of the partition's region."""
        return parse_region_name(self.partition)

    @property
    def payload(self) -> ReleasePayload:
        """The payload of `entry`."""
        return _get_release_payload(self.entry)

    @property
    def assets(self) -> dict[str, str]:
        """The key of each asset up to `map_release`."""
        return self.payload["assets"]

    @property
    def key(self) -> str:
        """The key of the `map_release` artifact."""
        return self.assets["map_release"]

    @property
    def label(self) -> dict[str, Any]:
        """The columns that identify the release in a table."""
        return {"partition": self.partition, "release": self.number, "state": self.state}


@dataclass(frozen=True)
class LedgerView:
    """A region's ledger entries at one moment, oldest first."""

    entries: Sequence[Entry]

    def list_entries(self, kind: str, **fields: Any) -> list[Entry]:
        """Return the entries of `kind` whose payloads have the values in `fields`."""
        return [
            entry
            for entry in self.entries
            if entry.kind == kind
            and all(entry.facts.get(name) == value for name, value in fields.items())
        ]

    def find_last_entry(self, kind: str, **fields: Any) -> Entry | None:
        """Return the newest of `list_entries(kind, **fields)`."""
        return next(reversed(self.list_entries(kind, **fields)), None)

    def list_payloads[Payload: Mapping[str, Any]](
        self, kind: EventKind[Payload], **fields: Any
    ) -> list[Payload]:
        """Return the payloads of `list_entries(kind, **fields)`."""
        return [kind.get_payload(entry) for entry in self.list_entries(kind, **fields)]

    def find_last_payload[Payload: Mapping[str, Any]](
        self, kind: EventKind[Payload], **fields: Any
    ) -> Payload | None:
        """Return the newest of `list_payloads(kind, **fields)`."""
        return next(reversed(self.list_payloads(kind, **fields)), None)

    def list_releases(self, partition: str | None = None) -> list[Release]:
        """Return the releases of `partition`, or of all partitions, in the order of building."""
        releases: dict[tuple[str, str], Release] = {}
        current_keys: dict[str, str] = {}
        counts = Counter[str]()
        for entry in self.entries:
            if entry.kind not in (RELEASE, HELD):
                continue
            payload = _get_release_payload(entry)
            name = payload["partition"]
            key = payload["assets"]["map_release"]
            if partition not in (None, name):
                continue
            if (name, key) not in releases:
                counts[name] += 1
                releases[name, key] = Release(name, counts[name], "held", entry)
            if entry.kind == HELD:
                releases[name, key] = replace(releases[name, key], state="held")
                continue
            releases[name, key] = replace(releases[name, key], state="superseded")
            current_keys[name] = key
            if withdrawn := payload.get("withdraws"):
                releases[name, withdrawn] = replace(releases[name, withdrawn], state="withdrawn")
        for name, key in current_keys.items():
            releases[name, key] = replace(releases[name, key], state="current")
        return list(releases.values())

    def find_release(self, partition: str, key: str) -> Release | None:
        """Return the release of `partition` whose `map_release` artifact has `key`."""
        releases = self.list_releases(partition)
        return next((release for release in releases if release.key == key), None)

    def get_current_release(self, partition: str) -> Release:
        """Return the current release of `partition`, and raise if it has none."""
        return select_release(self.list_releases(partition), partition)

    def find_report_key(self, release: Release) -> str | None:
        """Return the key of the newest report of `release`."""
        payload = self.find_last_payload(REPORTED, partition=release.partition, release=release.key)
        return payload["report"] if payload else None

    def list_test_accesses(self, labels: LabelIdentity) -> list[Entry]:
        """Return the openings and reopenings of exactly these `labels`."""
        return [
            entry
            for entry in self.entries
            if entry.kind in (OPENING, REOPENING) and entry.facts["subject"] == labels
        ]

    def find_first_test_access(self, labels: LabelIdentity, scope: LabelIdentity) -> Entry | None:
        """Return the first opening of any labels in `scope` since `labels` were last reopened.

        Any role scheme counts: redrawing the test set after seeing its scores is a search too.
        """
        reopening = self.find_last_entry(REOPENING, subject=labels)
        later = LedgerView(self.entries[reopening.number if reopening else 0 :])
        for entry in later.list_entries(OPENING):
            if share_labels(OPENING.get_payload(entry)["subject"], scope):
                return entry
        return None


def open_ledger(store: Store, region_name: str) -> Ledger:
    """Return the ledger of a region, which is empty if nothing has been recorded."""
    return Ledger(store.root / "ledger" / region_name)


def read_ledger(store: Store, region_name: str) -> LedgerView:
    """Return the current entries of a region's ledger."""
    return LedgerView(open_ledger(store, region_name).read_entries())


def list_regions(store: Store) -> list[str]:
    """Return the regions that have a ledger, whether or not their region files still exist."""
    return sorted(path.name for path in store.root.glob("ledger/*") if path.is_dir())


def share_labels(first: LabelIdentity, second: LabelIdentity) -> bool:
    """Return whether two targets read one column at overlapping depths.

    A composition's `column` names each of its parts. A stock shares its concentration's labels,
    and a target without a depth overlaps every depth.
    """
    columns = [set(labels["column"].split(PART_SEPARATOR)) for labels in (first, second)]
    tops, bottoms = zip(*(labels["depth"] or (0, inf) for labels in (first, second)), strict=True)
    return bool(columns[0] & columns[1]) and max(tops) < min(bottoms)


def select_release(releases: list[Release], partition: str, number: int | None = None) -> Release:
    """Return the release with `number` among those of `partition`, by default the current one."""
    if not releases:
        raise InputError(f"{partition} has no release. Run `dsm run {partition}` first.")
    for release in releases:
        if release.number == number or (number is None and release.state == "current"):
            return release
    raise InputError(f"{partition} has releases 1 to {len(releases)}, and no {number}.")


def get_opened_plan_key(store: Store, opening: Entry) -> str:
    """Return the key of the fold plan whose test labels an `opening` entry read."""
    ensemble_key = OPENING.get_payload(opening)["ensemble"]
    if not (ensemble := store.find_manifest(ensemble_key)):
        raise CorruptionError(f"{ensemble_key} has no manifest. Run `dsm audit`.")
    return ensemble.recipe.inputs["fold_plan"]


def format_failed_gates(gates: Sequence[GateResult]) -> str:
    """Return why a release is held, or an empty string if every gate passed."""
    template = "{gate} of {what} is {found:.3g}, and the limit is {limit:g}"
    failed = (gate for gate in gates if not gate["passed"])
    return "; ".join(gate.get("message") or template.format(**gate) for gate in failed)


def format_test_access(entry: Entry) -> str:
    """Return the purpose of an `opening` entry, or the reason of a `reopening` entry."""
    if entry.kind == REOPENING:
        return f"reopened for a new search: {REOPENING.get_payload(entry)['reason']}"
    opening = OPENING.get_payload(entry)
    reasons = [opening["purpose"]]
    if opening["monitoring"]:
        reasons.append("monitoring")
    for earlier in opening.get("earlier_openings", ()):
        reasons.append(f"opened before as {earlier['partition']} on {earlier['time'][:10]}")
    return ", ".join(reasons)


def _get_release_payload(entry: Entry) -> ReleasePayload:
    return (HELD if entry.kind == HELD else RELEASE).get_payload(entry)

"""The kinds of ledger entry, with the type of each one's payload. The keys are stored."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from dsm_platform.store.ledger import Entry, Event


class EventKind[Payload: Mapping[str, Any]](str):
    """The name of a kind of ledger entry, which also carries the type of its payload."""

    __slots__ = ()

    def make_event(self, payload: Payload) -> Event:
        """Return an event of this kind."""
        return Event(str(self), dict(payload))

    def get_payload(self, entry: Entry) -> Payload:
        """Return the payload of an entry of this kind."""
        if entry.kind != self:
            raise TypeError(f"Expected a ledger entry of kind {self}, got {entry.kind}.")
        return cast(Payload, entry.facts)


class LabelIdentity(TypedDict):
    """What a target measures, which identifies its test labels under any target name."""

    column: str
    depth: list[float] | None
    stock: bool


class SelectedMember(TypedDict):
    """One member of a frozen blend."""

    family: str
    params: dict[str, Any]
    weight: float


class EarlierOpening(TypedDict):
    """An opening of the same test labels by another partition."""

    partition: str
    time: str


class Seal(TypedDict):
    """When and why a test set was opened."""

    frozen_at: str
    opened_at: str
    monitoring: bool
    earlier_openings: NotRequired[list[EarlierOpening]]
    reopened_because: list[str]


class GateResult(TypedDict):
    """The outcome of one release gate: a measured loss and its limit, or else a message."""

    gate: str
    what: NotRequired[str]
    found: NotRequired[float]
    limit: NotRequired[float]
    message: NotRequired[str]
    passed: bool


class SchemePayload(TypedDict):
    """The block grid and seed that decide roles."""

    settings: dict[str, Any]
    overrides: NotRequired[dict[str, Any]]
    values: dict[str, Any]
    """The fields of a `RoleScheme`."""
    scheme: str


class FreezePayload(TypedDict):
    """A selection, its search, and the settings that it was made under."""

    partition: str
    subject: LabelIdentity
    test_set: str
    variant: str | None
    settings: dict[str, Any]
    overrides: NotRequired[dict[str, Any]]
    search: str
    selection: str
    members: list[SelectedMember]


class OpeningPayload(TypedDict):
    """A read of test labels, recorded before it happens."""

    subject: LabelIdentity
    test_set: str
    selection: str
    ensemble: str
    purpose: str
    partition: str
    monitoring: bool
    earlier_openings: NotRequired[list[EarlierOpening]]


class ReopeningPayload(TypedDict):
    """The user's reason for a search after an opening."""

    subject: LabelIdentity
    partition: str
    reason: str


class ReleasePayload(TypedDict):
    """The assets behind a map, with its gates or else the user's reason for publishing it."""

    partition: str
    assets: dict[str, str]
    gates: NotRequired[list[GateResult]]
    manifests: NotRequired[dict[str, str | None]]
    """The hash of each asset's manifest, by key."""
    reason: NotRequired[str]
    withdraws: NotRequired[str]
    """The key of the release that a rollback withdrew."""


class ReportPayload(TypedDict):
    """The key of a release's newest report."""

    partition: str
    release: str
    report: str


SCHEME = EventKind[SchemePayload]("scheme")
FREEZE = EventKind[FreezePayload]("freeze")
OPENING = EventKind[OpeningPayload]("opening")
REOPENING = EventKind[ReopeningPayload]("reopening")
RELEASE = EventKind[ReleasePayload]("release")
HELD = EventKind[ReleasePayload]("held")
REPORTED = EventKind[ReportPayload]("report")

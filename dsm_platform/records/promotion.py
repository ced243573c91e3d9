"""Make a release current on the user's request: a rollback or a promotion."""

from collections.abc import Sequence

from dsm_platform.catalog.events import RELEASE, ReleasePayload
from dsm_platform.catalog.ledger_view import (
    LedgerView,
    Release,
    open_ledger,
    read_ledger,
    select_release,
)
from dsm_platform.catalog.stac import write_stac_catalog
from dsm_platform.errors import InputError
from dsm_platform.region.loading import parse_region_name
from dsm_platform.store.artifacts import Store
from dsm_platform.store.ledger import Entry, Event


def set_current_release(store: Store, partition: str, number: int | None, reason: str) -> Release:
    """Make release `number` of `partition` current regardless of its gates, and return it.

    `number` defaults to the newest superseded release before the current one. Selecting an
    earlier release withdraws the current one. The ledger records `reason`.
    """
    region = parse_region_name(partition)

    def make_event(entries: Sequence[Entry]) -> Event | None:
        releases = LedgerView(entries).list_releases(partition)
        current = select_release(releases, partition)
        if number is None:
            selected = _select_predecessor(releases, current)
        else:
            selected = select_release(releases, partition, number)
        if selected == current:
            return None
        if not all(map(store.find_artifact, selected.assets.values())):
            raise InputError(
                f"{partition}: the files of release {selected.number} were deleted by `dsm gc`."
            )
        store.verify_artifact(selected.key)
        payload = ReleasePayload(partition=partition, assets=selected.assets, reason=reason)
        if selected.number < current.number:
            payload["withdraws"] = current.key
        return RELEASE.make_event(payload)

    open_ledger(store, region).append(make_event)
    write_stac_catalog(store)
    return read_ledger(store, region).get_current_release(partition)


def _select_predecessor(releases: Sequence[Release], current: Release) -> Release:
    for release in reversed(releases):
        if release.state == "superseded" and release.number < current.number:
            return release
    raise InputError(f"{current.partition} has no earlier release to roll back to.")

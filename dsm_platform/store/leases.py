"""Expiring leases, which distinguish a dead run from a live one."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from upath import UPath

from dsm_platform.store import files
from dsm_platform.store.artifacts import Store

LEASE_DURATION_S = 120.0
COMMAND_LEASE_PREFIX = "command-"
"""The prefix of the ID of a lease that has no Dagster run."""


@contextmanager
def hold_lease(store: Store, run_id: str, duration_s: float = LEASE_DURATION_S) -> Iterator[None]:
    """Acquire the lease of `run_id`, and renew it in a thread until the block exits."""
    path = _get_lease_directory(store) / f"{run_id}.json"
    holder = {"host": socket.gethostname(), "pid": os.getpid()}
    released = threading.Event()

    def renew_lease() -> None:
        files.write_atomically(
            path, files.encode_json({**holder, "expires": time.time() + duration_s})
        )

    def renew_until_released() -> None:
        while not released.wait(duration_s / 4):
            with suppress(OSError):  # the next renewal may still precede the expiry
                renew_lease()

    renew_lease()
    renewal_thread = threading.Thread(target=renew_until_released, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        path.unlink(missing_ok=True)


def list_dead_runs(store: Store) -> list[str]:
    """Return the IDs of the runs that have a lease but are not alive."""
    return [run_id for run_id, is_alive in read_run_liveness(store).items() if not is_alive]


def read_run_liveness(store: Store) -> dict[str, bool]:
    """Return whether each run that has a lease is alive, keyed by run ID.

    A run is dead if its lease has expired, or if it ran on this host and its process has exited.
    """
    is_alive_by_run = {}
    directory = _get_lease_directory(store)
    store.root.fs.invalidate_cache(directory.path)
    for path in directory.glob("*.json"):
        with suppress(FileNotFoundError):  # released since the directory was listed
            lease = json.loads(path.read_bytes())
            is_on_this_host = lease["host"] == socket.gethostname()
            has_exited = is_on_this_host and not psutil.pid_exists(lease["pid"])
            is_alive_by_run[path.stem] = not has_exited and lease["expires"] >= time.time()
    return is_alive_by_run


def delete_lease(store: Store, run_id: str) -> None:
    """Delete the lease of `run_id`, if it exists."""
    (_get_lease_directory(store) / f"{run_id}.json").unlink(missing_ok=True)


def _get_lease_directory(store: Store) -> UPath:
    return store.root / "leases"

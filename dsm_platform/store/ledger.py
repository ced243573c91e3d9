"""A region's append-only, hash-chained event log, which is the platform's only state."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict
from upath import UPath

from dsm_platform.errors import CorruptionError
from dsm_platform.store import files
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.manifest import FORMAT_VERSION, get_user_name, require_supported_format

RESTORE_HINT = "Restore the ledger from a backup."


@dataclass(frozen=True)
class Event:
    """An event to append: its kind, and its JSON payload in `facts`."""

    kind: str
    facts: dict[str, Any]


class Entry(BaseModel):
    """A stored event. The field names are part of the store format, and are hashed."""

    model_config = ConfigDict(frozen=True)

    format_version: int
    number: int
    """The position in the ledger, starting at 1."""
    kind: str
    facts: dict[str, Any]
    time: str
    user: str
    previous: str | None
    """The `sha256` of the preceding entry."""
    sha256: str = ""

    def compute_hash(self) -> str:
        """Return the SHA-256 of every field except `sha256`."""
        return hash_json(self.model_dump(mode="json", exclude={"sha256"}))


class Ledger:
    """The entries in `directory`, one numbered JSON file each. An entry is read only once."""

    def __init__(self, directory: UPath) -> None:
        self.directory = directory
        self._entries: list[Entry] = []

    def read_entries(self) -> Sequence[Entry]:
        """Return every entry, oldest first. Raise `CorruptionError` if the chain is broken."""
        self.directory.fs.invalidate_cache(self.directory.path)
        file_names = sorted(path.name for path in self.directory.glob("[0-9]*.json"))
        for file_name in file_names[len(self._entries) :]:
            self._entries.append(self._read_next_entry(file_name))
        return tuple(self._entries)

    def append(self, make_event: Callable[[Sequence[Entry]], Event | None]) -> None:
        """Append the event that `make_event` derives from the current entries, unless it is None.

        If a concurrent writer appends first, `make_event` is called again, so any condition that
        it checks holds at the time of the write.
        """
        while True:
            entries = self.read_entries()
            event = make_event(entries)
            if not event:
                return
            entry = Entry(
                format_version=FORMAT_VERSION,
                number=len(entries) + 1,
                kind=event.kind,
                facts=event.facts,
                time=files.get_utc_timestamp(),
                user=get_user_name(),
                previous=entries[-1].sha256 if entries else None,
            )
            hashed_entry = entry.model_copy(update={"sha256": entry.compute_hash()})
            path = self.directory / _format_file_name(entry.number)
            if files.create_exclusively(path, hashed_entry.model_dump_json(indent=1).encode()):
                return

    def _read_next_entry(self, file_name: str) -> Entry:
        """Return the entry in `file_name`, after verifying that it continues the chain."""
        number = len(self._entries) + 1
        if file_name != _format_file_name(number):
            raise CorruptionError(f"{self.directory}: entry {number} is missing. {RESTORE_HINT}")
        path = self.directory / file_name
        try:
            content = json.loads(path.read_bytes())
            require_supported_format(str(path), content["format_version"])
            entry = Entry.model_validate(content)
        except ValueError, KeyError, TypeError:
            raise CorruptionError(f"{path} cannot be read. {RESTORE_HINT}") from None
        previous = self._entries[-1].sha256 if self._entries else None
        if (entry.number, entry.previous, entry.sha256) != (number, previous, entry.compute_hash()):
            raise CorruptionError(f"{path} breaks the ledger's hash chain. {RESTORE_HINT}")
        return entry


def _format_file_name(number: int) -> str:
    return f"{number:08d}.json"

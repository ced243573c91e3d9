"""Exceptions that are shown to the user as a message without a traceback, and their formatting."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_CHOICES = 30


class DsmError(Exception):
    """An error whose message names the cause and the remedy."""

    exit_status = 1


class InputError(DsmError):
    """An error in the user's files or settings."""

    exit_status = 2


class GuardError(DsmError):
    """A step was refused because its result could not be trusted."""


class ReleaseHeldError(GuardError):
    """A release was built, but failed its gates and did not become the current release."""


class CorruptionError(GuardError):
    """A file in the store is missing, or differs from what was written."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or else lists `valid_names`."""
    names_by_casefold = {candidate.casefold(): candidate for candidate in valid_names}
    if matches := get_close_matches(name.casefold(), names_by_casefold, n=1):
        return f"Did you mean '{names_by_casefold[matches[0]]}'?"
    choices = format_truncated_list(list(names_by_casefold.values()), MAX_LISTED_CHOICES)
    return f"Choose from: {choices}."


def format_truncated_list(names: Sequence[str], max_count: int = 8) -> str:
    """Join up to `max_count` of `names` with commas, and append "..." if any are omitted."""
    items = list(names[:max_count])
    if len(names) > max_count:
        items.append("...")
    return ", ".join(items)


def format_counts(counts: Mapping[str, int]) -> str:
    """Format `counts` by label, as in "1,200 kept, 3 duplicate"."""
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


class ErrorCollector:
    """A collector of input errors, which reports them all in one `InputError`."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch an `InputError` raised in the block, and record each line of its message."""
        try:
            yield
        except InputError as error:
            self.add(*str(error).splitlines())

    def add(self, *messages: str) -> None:
        """Record `messages` in order, without duplicates."""
        self.messages = list(dict.fromkeys([*self.messages, *messages]))

    def raise_if_errors(self) -> None:
        """Raise an `InputError` with one line per recorded message, if there are any."""
        if self.messages:
            raise InputError("\n".join(self.messages))

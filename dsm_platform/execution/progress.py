"""Progress notifications from long operations to listeners, such as the terminal or a run's log."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

LOG_EVERY_S = 10
Listener = Callable[[str, int, int], None]
"""A callback that receives a label, the number of completed steps and the total number of steps."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("progress_listeners", default=())


@contextmanager
def listen_to_progress(listener: Listener) -> Iterator[None]:
    """Send progress in the current context to `listener` until the block exits."""
    previous_listeners = _listeners.get()
    _listeners.set((*previous_listeners, listener))
    try:
        yield
    finally:
        _listeners.set(previous_listeners)


def make_log_listener(write: Callable[[str], None]) -> Listener:
    """Return a listener that passes lines such as "label: 3 of 10, about 12 s left" to `write`.

    It writes at most one line every `LOG_EVERY_S` seconds, and none at the start or the end of an
    operation. The time left is extrapolated from the mean duration of the completed steps.
    """
    start_times: dict[str, float] = {}
    last_write_time = monotonic()

    def log_progress(label: str, completed: int, total: int) -> None:
        nonlocal last_write_time
        current_time = monotonic()
        if completed == 0:
            start_times[label] = current_time
        elif completed < total and current_time - last_write_time > LOG_EVERY_S:
            remaining_s = (current_time - start_times[label]) * (total - completed) / completed
            last_write_time = current_time
            write(f"{label}: {completed:,} of {total:,}, about {remaining_s:,.0f} s left")

    return log_progress


def track_progress[T](steps: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield each of `steps`, and notify the listeners at the start and at every step."""
    _notify_listeners(label, 0, total)
    for completed, step in enumerate(steps, start=1):
        _notify_listeners(label, completed, total)
        yield step


@contextmanager
def track_operation(label: str) -> Iterator[None]:
    """Report the block as one step, for an operation that has no steps to count."""
    _notify_listeners(label, 0, 1)
    yield
    _notify_listeners(label, 1, 1)


def _notify_listeners(label: str, completed: int, total: int) -> None:
    for listener in _listeners.get():
        listener(label, completed, total)

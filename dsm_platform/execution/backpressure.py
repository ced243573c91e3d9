"""Limits the number of pending tasks, for both local workers and a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

MAX_PENDING_TASKS_PER_WORKER = 8


def map_with_backpressure[Task](
    submit_task: Callable[[Task], Any], tasks: Iterable[Task], worker_count: int
) -> Iterator[Any]:
    """Yield the result of each of `tasks` in order. `submit_task` must return a future.

    A finished result stays in memory until it is consumed, so the number of pending futures is
    bounded. Those still pending when the consumer stops are cancelled.
    """
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            if len(pending) >= MAX_PENDING_TASKS_PER_WORKER * worker_count:
                yield pending.popleft().result()
            pending.append(submit_task(task))
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()

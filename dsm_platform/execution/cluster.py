"""Runs tasks on a Dask cluster, whose workers read the sources and the store directly."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import uuid4

from threadpoolctl import threadpool_limits

from dsm_platform.errors import DsmError, InputError
from dsm_platform.execution.backpressure import map_with_backpressure

WORKER_STARTUP_TIMEOUT_S = 120
# Seeds and thread counts are process-wide, so a process runs one task at a time.
_TASK_LOCK = threading.Lock()


def map_on_cluster[Task, Result](
    address: str, function: Callable[[Task], Result], tasks: Sequence[Task], needs_gpu: bool
) -> Iterator[Result]:
    """Yield the result of each of `tasks` in order, using the Dask scheduler at `address`.

    Dask reschedules the tasks of a worker that dies.
    """
    client = _get_client(address)
    from distributed import KilledWorker

    try:
        client.wait_for_workers(1, WORKER_STARTUP_TIMEOUT_S)
    except TimeoutError:
        raise DsmError(
            f"The Dask scheduler at {address} has no workers after {WORKER_STARTUP_TIMEOUT_S} s. "
            "Start one with `dask worker`."
        ) from None
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if needs_gpu and not any(worker["resources"].get("GPU") for worker in workers):
        raise InputError("No Dask worker has a GPU. Start the workers with --resources GPU=1.")
    options = {"pure": False, "resources": {"GPU": 1} if needs_gpu else None}

    def submit_task(task: Task) -> Any:
        return client.submit(_OpaqueCall(function, task), key=f"dsm-{uuid4().hex}", **options)

    try:
        yield from map_with_backpressure(submit_task, tasks, len(workers))
    except KilledWorker as error:
        raise DsmError(
            "A task killed every worker that ran it, probably by running out of memory. Finished "
            "work is kept. Give the workers more memory, or lower map.tile_px."
        ) from error


@dataclass(frozen=True)
class _OpaqueCall:
    """A call that hides its argument, so that Dask does not traverse it as a task graph."""

    function: Callable[[Any], Any]
    task: Any

    def __call__(self) -> Any:
        with _TASK_LOCK, threadpool_limits(1):
            return self.function(self.task)


@cache
def _get_client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, set_as_default=False)
    except ImportError:
        raise InputError(
            "DSM_SCHEDULER is set, but Dask is not installed. Install dsm-platform[dask]."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"DSM_SCHEDULER: cannot connect to a Dask scheduler ({error}).") from None

"""The parallel map that all stages use. Each worker is limited to one thread."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import psutil
from loky import BrokenProcessPool, cpu_count, get_reusable_executor
from threadpoolctl import threadpool_limits

from dsm_platform.errors import DsmError, InputError
from dsm_platform.execution.backpressure import map_with_backpressure
from dsm_platform.execution.device import get_scheduler_address
from dsm_platform.execution.progress import track_progress

WORKER_MEMORY_BYTES = 2 << 30
MAX_WORKERS_PER_GPU = 4
WORKER_IDLE_TIMEOUT_S = 300
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    # By default loky restarts a worker that grows by 300 MB, which importing PyTorch exceeds.
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(WORKER_MEMORY_BYTES),
    "GDAL_CACHEMAX": "256",
    # Stops glibc from unmapping each large array, which causes page faults for the next one.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@dataclass(frozen=True)
class Executor:
    """A pool of local processes, or a Dask cluster. A single local worker runs in-process."""

    worker_count: int
    scheduler: str | None = None
    """The address of a Dask scheduler. If it is set, tasks run on its workers."""
    device: str = "cpu"

    @property
    def local(self) -> Executor:
        """An executor without the cluster, for tasks that write to the local filesystem."""
        return Executor(self.worker_count)

    @classmethod
    def from_environment(cls, worker_count: int | None = None, device: str = "cpu") -> Self:
        """Return an executor with `worker_count` workers, else `DSM_WORKERS`.

        If neither is set, it has as many workers as the cores, the memory and the GPU allow.
        """
        scheduler = get_scheduler_address()
        if requested := str(worker_count or os.environ.get("DSM_WORKERS", "")):
            if not requested.isdecimal() or int(requested) < 1:
                raise InputError(f"The number of workers must be 1 or more, not '{requested}'.")
            return cls(int(requested), scheduler, device)
        max_by_memory = max(1, psutil.virtual_memory().total // WORKER_MEMORY_BYTES)
        default_count = min(cpu_count(), max_by_memory)
        if device == "cuda":
            default_count = min(default_count, MAX_WORKERS_PER_GPU)
        return cls(default_count, scheduler, device)

    def map[Task, Result](
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        label: str,
        on_device: bool = False,
    ) -> Iterator[Result]:
        """Return an iterator over `function(task)` for each of `tasks`, in order.

        Progress is reported under `label`. If `on_device` is True and `device` is "cuda", a cluster
        runs the tasks on workers that have a GPU.
        """
        if not tasks:
            return iter(())
        if self.scheduler:
            from dsm_platform.execution.cluster import map_on_cluster

            needs_gpu = on_device and self.device == "cuda"
            results = map_on_cluster(self.scheduler, function, tasks, needs_gpu)
        elif self.worker_count == 1:
            results = _map_in_process(function, tasks)
        else:
            results = self._map_in_pool(function, tasks)
        return track_progress(results, label, len(tasks))

    def _map_in_pool[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        pool = get_reusable_executor(
            self.worker_count,
            timeout=WORKER_IDLE_TIMEOUT_S,
            env=WORKER_ENVIRONMENT,
            initializer=_start_parent_watchdog,
            initargs=(os.getpid(),),
        )
        try:
            yield from map_with_backpressure(
                partial(pool.submit, function), tasks, self.worker_count
            )
        except BrokenProcessPool as error:
            raise DsmError(
                "A worker died, probably by running out of memory. Finished work is kept. Run "
                "again, with fewer workers if the error recurs."
            ) from error


def _map_in_process[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterator[Result]:
    with threadpool_limits(1):
        yield from map(function, tasks)


def _start_parent_watchdog(parent_pid: int) -> None:
    """Start a thread that ends this worker with its parent, so a killed run leaves no orphans."""

    def exit_after_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(0.5)
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()

"""Time a workload against its baseline."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """The durations of one workload with the baseline and with this platform."""

    workload: str
    baseline_s: float
    platform_s: float
    target_speedup: float
    note: str

    @property
    def speedup(self) -> float:
        """The baseline's duration divided by the platform's."""
        return self.baseline_s / self.platform_s


def measure_min_durations(*jobs: Callable[[], object], repeat_count: int = 3) -> list[float]:
    """Return each job's minimum duration in seconds.

    The jobs are interleaved, so that a period of background load slows them equally.
    """
    durations_s = [float("inf")] * len(jobs)
    for _ in range(repeat_count):
        for index, job in enumerate(jobs):
            start_time = time.perf_counter()
            job()
            durations_s[index] = min(durations_s[index], time.perf_counter() - start_time)
    return durations_s

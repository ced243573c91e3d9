import os

import pytest

from dsm_platform.errors import DsmError
from dsm_platform.execution.executor import Executor
from dsm_platform.execution.progress import listen_to_progress


@pytest.mark.parametrize("worker_count", [1, 2])
def test_map_preserves_order_and_reports_progress(worker_count):
    notifications = []
    with listen_to_progress(lambda *notification: notifications.append(notification)):
        assert list(Executor(worker_count).map(abs, range(0, -40, -1), "Work")) == list(range(40))
    assert notifications == [("Work", completed, 40) for completed in range(41)]


def test_dead_worker_raises_dsm_error():
    with pytest.raises(DsmError, match="A worker died"):
        list(Executor(2).map(os._exit, [1], "Work"))

"""The thread pool's division of jobs between cores."""

from threading import Barrier

import pytest
import torch

from actstress.support.devices import CPU
from actstress.support.parallel import Progress, map_parallel


@pytest.fixture
def two_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def test_three_jobs_share_two_cores_at_once(two_threads):
    barrier = Barrier(3, timeout=10)

    def run_job(job):
        barrier.wait()
        return job, torch.get_num_threads()

    assert map_parallel("abc", run_job, CPU, Progress("", 1)) == [("a", 1), ("b", 1), ("c", 1)]
    assert torch.get_num_threads() == 2

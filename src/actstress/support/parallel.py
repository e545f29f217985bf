"""Running jobs in a thread pool, with a shared progress bar."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from math import ceil
from threading import Lock

import torch
from tqdm import tqdm

from actstress.support.runtime import is_notebook

MAX_WORKER_COUNT = 8  # more threads would only contend for the GIL, and use more memory


class Progress:
    """A thread-safe progress bar. Closing it cancels workers at their next `advance`."""

    def __init__(self, label: str, total: float) -> None:
        self._bar = tqdm(
            desc=label,
            total=total,
            bar_format="{l_bar}{bar}| {elapsed}, {remaining} left{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            smoothing=0,
            leave=not is_notebook(),  # there, finished bars would push the report out of view
        )
        self._lock = Lock()
        self._is_closed = False

    def advance(self, amount: float = 1) -> None:
        """Add `amount` to the completed work. Raise `CancelledError` if the bar is closed."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self._bar.update(amount)

    def set_postfix(self, text: str) -> None:
        """Display `text` after the bar, from its next refresh."""
        self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._bar.close()


def split_seeds(seeds: range, max_chunk_size: int, device: torch.device) -> list[range]:
    """Split `seeds` into chunks of near-equal size. The split is independent of the core count."""
    seed_count = len(seeds)
    chunk_count = ceil(seed_count / max(max_chunk_size, 1))
    if device.type == "cpu":  # an even count keeps two cores busy until the last chunk
        chunk_count = min(chunk_count + chunk_count % 2, seed_count)
    return [
        seeds[seed_count * index // chunk_count : seed_count * (index + 1) // chunk_count]
        for index in range(chunk_count)
    ]


def map_parallel[Job, Result](
    jobs: Sequence[Job],
    function: Callable[[Job], Result],
    device: torch.device,
    progress: Progress,
    is_serial: bool = False,
) -> list[Result]:
    """Call `function` on each job, and return the results in the order of `jobs`.

    On the CPU, jobs run concurrently and divide torch's threads between them, since the tensors
    are too small to gain much from intra-op parallelism. On a GPU, or if `is_serial`, they run
    sequentially. `progress` is closed on return and on error.
    """
    thread_count = torch.get_num_threads()
    if is_serial or device.type != "cpu":
        worker_count = 1
    else:
        # A short queue gets one more worker if its last job would otherwise run alone.
        needs_extra_worker = len(jobs) % thread_count == 1 and len(jobs) < 3 * thread_count
        worker_count = min(len(jobs), thread_count + needs_extra_worker, MAX_WORKER_COUNT)
    threads_per_worker = max(1, thread_count // worker_count)
    pool = ThreadPoolExecutor(
        worker_count, initializer=torch.set_num_threads, initargs=(threads_per_worker,)
    )
    try:
        if worker_count == 1:  # stay on the calling thread: OpenMP is far slower from another
            return [function(job) for job in jobs]
        futures = [pool.submit(function, job) for job in jobs]
        for future in as_completed(futures):
            future.result()  # raise as soon as any job fails
        return [future.result() for future in futures]
    finally:
        progress.close()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)

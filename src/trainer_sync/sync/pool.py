"""Reads tasks ahead in worker processes, in order, with a bounded number of runs in memory."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from ..contract import Source
from .options import Options
from .reading import Loaded, Task, load

if TYPE_CHECKING:
    from concurrent.futures import Future

# Below this, starting the workers takes longer than they save.
_WORTH_A_POOL = 200
_worker_sources: list[Source] = []


def worker_count(options: Options, tasks: int) -> int:
    if options.jobs is not None:
        return min(options.jobs, tasks)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8) if tasks >= _WORTH_A_POOL else 1


def _start_worker(openers: Sequence[Callable[[], Source]]) -> None:
    import multiprocessing

    def follow_parent() -> None:
        # A pool's workers outlive a parent that was killed.
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    _worker_sources[:] = [opener() for opener in openers]


def _load_in_worker(task: Task, options: Options) -> Loaded:
    return load(_worker_sources[task.source], task, options)


def load_in_pool(
    openers: Sequence[Callable[[], Source]], tasks: Sequence[Task], options: Options, workers: int
) -> Generator[Loaded]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (openers,))
    waiting = iter(tasks)
    ahead: deque[Future[Loaded]] = deque()
    try:
        while True:
            ahead += (pool.submit(_load_in_worker, task, options) for task in islice(waiting, 2 * workers - len(ahead)))
            if not ahead:
                return
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

"""Reads tasks ahead in worker processes, in order, with a bounded number of runs in memory."""

import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from ..options import Options
from ..pipeline.commands.load import Loaded, load
from ..pipeline.discover import Task
from ..pipeline.discover.locations import Sources

if TYPE_CHECKING:
    from concurrent.futures import Future

# Below this, starting the workers takes longer than they save.
_WORTH_A_POOL = 200
_worker_sources = cache(Sources)


def worker_count(options: Options, tasks: int) -> int:
    if options.jobs is not None:
        return min(options.jobs, tasks)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8) if tasks >= _WORTH_A_POOL else 1


def _start_worker() -> None:
    import multiprocessing

    def follow_parent() -> None:
        # A pool's workers outlive a parent that was killed.
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def _load_in_worker(task: Task, options: Options) -> Loaded:
    return load(task, _worker_sources(options.timeout), options)


def load_in_pool(tasks: Sequence[Task], options: Options, workers: int) -> Generator[Loaded]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    waiting, options = iter(tasks), replace(options, stop=None)
    ahead: deque[Future[Loaded]] = deque()
    try:
        while True:
            ahead += (pool.submit(_load_in_worker, task, options) for task in islice(waiting, 2 * workers - len(ahead)))
            if not ahead:
                return
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

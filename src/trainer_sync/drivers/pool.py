"""Reads tasks ahead in worker processes, in order, with a bounded number of runs in memory."""

import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from ..options import Options
from ..pipeline.commands.load import Loaded, load
from ..pipeline.discover import Task
from ..pipeline.discover.locations import Sources
from ..toolkit.waiting import TURN_SECONDS

if TYPE_CHECKING:
    from concurrent.futures import Future
    from multiprocessing.connection import Connection

# Below this, starting the workers takes longer than they save.
_WORTH_A_POOL = 200
_worker_sources = cache(Sources)
_between_tasks = threading.Lock()
"""Held by a worker while it may be sending a result. The pool would wait for the rest of half a result for ever."""


def worker_count(options: Options, tasks: int) -> int:
    if options.jobs is not None:
        return min(options.jobs, tasks)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8) if tasks >= _WORTH_A_POOL else 1


def _start_worker(lifeline: "Connection") -> None:
    """The worker ends with `lifeline`, whatever it is waiting for. The parent closes that, or dies."""
    import multiprocessing

    def follow_parent() -> None:
        with suppress(OSError):  # on Windows a closed pipe is an error
            lifeline.poll(None)
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive() and not _between_tasks.acquire(timeout=TURN_SECONDS):
            pass
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _between_tasks.acquire()
    threading.Thread(target=follow_parent, daemon=True).start()


def _load_in_worker(task: Task, options: Options) -> Loaded:
    _between_tasks.release()
    try:
        return load(task, _worker_sources(options.timeout), options)
    finally:
        _between_tasks.acquire()


def load_in_pool(tasks: Sequence[Task], options: Options, workers: int) -> Generator[Loaded]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    lifeline, our_end = multiprocessing.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (lifeline,))
    waiting = iter(tasks)
    options = replace(options, stop=None)
    ahead: deque[Future[Loaded]] = deque()
    try:
        while True:
            ahead += (pool.submit(_load_in_worker, task, options) for task in islice(waiting, 2 * workers - len(ahead)))
            if not ahead:
                return
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        our_end.close()
        lifeline.close()

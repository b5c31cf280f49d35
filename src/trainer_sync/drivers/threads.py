"""Writes several runs at once to a destination that gains by it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy

from ..pipeline.assemble import SourceRun
from ..pipeline.commands.destination import Destination
from ..pipeline.commands.load import Context
from ..pipeline.discover.locations import Sources
from ..toolkit.waiting import GRACE_SECONDS, TURN_SECONDS, raise_if_stopped, shutdown, stopping_on

Job = Callable[[Destination, Context], None]


class Writers:
    """Threads, each with an exporter and sources of its own; for a count of 1, the calling thread.

    One fingerprint's runs keep their order.
    """

    def __init__(self, destination: Destination, context: Context, count: int) -> None:
        self._destination = destination
        self._context = context
        self._closing = threading.Event()
        self._changed = threading.Condition()
        self._failure: BaseException | None = None
        self._queues: list[deque[Job]] = []
        """For each thread: the job that it is doing, and at most one more."""
        self._threads: list[threading.Thread] = []
        if count > 1:
            self._queues = [deque() for _ in range(count)]
            self._threads = [
                threading.Thread(target=self._work, args=(destination.for_thread(), jobs), daemon=True)
                for jobs in self._queues
            ]
        for thread in self._threads:
            thread.start()

    def _work(self, destination: Destination, jobs: deque[Job]) -> None:
        context = copy(self._context)
        context.sources = Sources(context.options.timeout)  # a source is not thread-safe
        context.originals = {}
        with stopping_on(self._closing):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: jobs or self._closing.is_set())
                if self._failure or self._closing.is_set():
                    break
                try:
                    jobs[0](destination, context)
                    shutdown.progressed.set()
                except BaseException as error:
                    self._failure = self._failure or error
                with self._changed:
                    jobs.popleft()
                    self._changed.notify_all()
        destination.exporter.close()
        context.sources.close()

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        """In turns, since the caller may itself be a thread that is told to stop, as on a Dask worker."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._failure or is_ready(), TURN_SECONDS):
                raise_if_stopped()
        if self._failure:
            raise self._failure

    def submit(self, run: SourceRun, job: Job) -> None:
        raise_if_stopped()
        if not self._queues:
            job(self._destination, self._context)
            shutdown.progressed.set()
            return
        jobs = self._queues[int(run.manifest.fingerprint[:2], 16) % len(self._queues)]
        self._wait_until(lambda: len(jobs) < 2)
        with self._changed:
            jobs.append(job)
            self._changed.notify_all()

    def drain(self) -> None:
        self._wait_until(lambda: not any(self._queues))

    def close(self) -> None:
        """Drop the jobs that have not begun, and interrupt the others.

        A thread that hangs in a request is left behind. It keeps its run's lock until it notices, or the process ends.
        """
        with self._changed:
            is_idle = not any(self._queues)
            self._closing.set()
            self._changed.notify_all()
        if is_idle:
            for thread in self._threads:
                thread.join()
            return
        end = time.monotonic() + GRACE_SECONDS
        with suppress(KeyboardInterrupt):  # a second one only cuts this short
            for thread in self._threads:
                thread.join(max(end - time.monotonic(), 0))

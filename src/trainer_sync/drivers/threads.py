"""Writes several runs at once to a destination that gains by it."""

import queue
import threading
from collections.abc import Callable

from ..pipeline.assemble import SourceRun
from ..pipeline.commands.destination import Destination
from ..toolkit.waiting import stop_sleeping_on

Job = Callable[[Destination], None]


class Writers:
    """Threads with an exporter each; for a count of 1, the calling thread. One fingerprint's runs keep their order."""

    def __init__(self, destination: Destination, count: int) -> None:
        self._destination, self._closing = destination, threading.Event()
        self._queues: list[queue.Queue[Job | None]] = [queue.Queue(1) for _ in range(count if count > 1 else 0)]
        self._threads = [
            threading.Thread(target=self._work, args=(destination.for_thread(), jobs), daemon=True)
            for jobs in self._queues
        ]
        self._failure: BaseException | None = None
        for thread in self._threads:
            thread.start()

    def _work(self, destination: Destination, jobs: "queue.Queue[Job | None]") -> None:
        stop_sleeping_on(self._closing)
        while job := jobs.get():
            try:
                if self._failure is None:
                    job(destination)
            except BaseException as error:
                self._failure = error
            jobs.task_done()
        destination.exporter.close()

    def submit(self, run: SourceRun, job: Job) -> None:
        if self._failure:
            raise self._failure
        if self._queues:
            self._queues[int(run.manifest.fingerprint[:2], 16) % len(self._queues)].put(job)
        else:
            job(self._destination)

    def drain(self) -> None:
        for jobs in self._queues:
            jobs.join()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Drop the jobs that have not begun, and wait for the others."""
        self._failure = self._failure or KeyboardInterrupt()
        self._closing.set()
        for jobs in self._queues:
            jobs.put(None)
        for thread in self._threads:
            thread.join()

"""Writes several runs at once to a destination that gains by it."""

import queue
import threading
from collections.abc import Callable

from ..contract import Exporter

Job = Callable[[Exporter], None]


class Lanes:
    """Threads with an exporter each. Runs with one fingerprint share a lane, so they keep their order."""

    def __init__(self, opener: Callable[[], Exporter], count: int) -> None:
        self._queues: list[queue.Queue[Job | None]] = [queue.Queue(1) for _ in range(count)]
        self._threads = [
            threading.Thread(target=self._work, args=(opener(), jobs), daemon=True) for jobs in self._queues
        ]
        self._failure: BaseException | None = None
        for thread in self._threads:
            thread.start()

    def _work(self, exporter: Exporter, jobs: "queue.Queue[Job | None]") -> None:
        while job := jobs.get():
            try:
                if self._failure is None:
                    job(exporter)
            except BaseException as error:
                self._failure = error
            jobs.task_done()
        exporter.close()

    def submit(self, fingerprint: str, job: Job) -> None:
        self._raise()
        self._queues[int(fingerprint[:2], 16) % len(self._queues)].put(job)

    def drain(self) -> None:
        for jobs in self._queues:
            jobs.join()
        self._raise()

    def _raise(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Drop the jobs that have not begun, and wait for the others."""
        self._failure = self._failure or KeyboardInterrupt()
        for jobs in self._queues:
            jobs.put(None)
        for thread in self._threads:
            thread.join()

"""Bounded back-off for temporary faults."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from ..errors import TemporaryError, TrainerSyncError, explain
from ..toolkit.http import OUTAGE_SECONDS, Outage
from ..toolkit.waiting import sleep, waiting

T = TypeVar("T")

FIRST_WAIT = 0.25
_TRIES = 6
_OUTAGE_TRIES = 80
# Long enough for a restart behind a proxy, and short enough that a dead server is reported in about 15 seconds.
_SECONDS = 9


def _is_spent(failure: TrainerSyncError, tries: int, seconds: float, timeout: float | None) -> bool:
    """Whether to give up, after this many tries in this many seconds."""
    if timeout:
        return seconds > timeout
    if isinstance(failure, Outage):
        return tries >= _OUTAGE_TRIES or seconds > OUTAGE_SECONDS
    return tries >= _TRIES or (seconds > _SECONDS and tries > 1)


def attempts(
    where: str, timeout: float | None, once: bool = False, progress: Callable[[], int] = int
) -> Iterator[AbstractContextManager[None]]:
    """`for attempt in attempts(...): with attempt: ...` repeats the block until it works.

    The budget starts anew whenever `progress` has risen, so a long write can finish.
    """
    failures: list[TrainerSyncError] = []

    @contextmanager
    def attempt() -> Iterator[None]:
        try:
            with waiting(where):
                yield
        except Exception as error:
            failures.append(explain(error, where))

    began = time.monotonic()
    failed_tries = 0
    best_progress = progress()
    while True:
        yield attempt()
        if not failures:
            return
        failure = failures.pop()
        if progress() > best_progress:
            began = time.monotonic()
            failed_tries = 0
            best_progress = progress()
        pause = FIRST_WAIT * (2 ** min(failed_tries, 5) + random.random())
        failed_tries += 1
        is_spent = _is_spent(failure, failed_tries, time.monotonic() + pause - began, timeout)
        if once or is_spent or not isinstance(failure, TemporaryError):
            raise failure
        with waiting(f"the end of an outage: {failure.cause}" if isinstance(failure, Outage) else where):
            sleep(pause)


def retry(call: Callable[[], T], where: str, timeout: float | None, once: bool = False) -> T:
    with waiting(where):  # so that the time of all attempts counts
        for attempt in attempts(where, timeout, once):
            with attempt:
                result = call()
    return result

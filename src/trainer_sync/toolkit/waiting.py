"""The one way to wait. An interruption ends it in any thread, and a long wait says what it is for.

Those notices are warnings of the `trainer_sync.waiting` logger.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from filelock import BaseFileLock

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("trainer_sync.waiting")
FIRST_SECONDS = 8.0
AGAIN_SECONDS = 30.0
TURN_SECONDS = 0.1
"""A wait that is deaf to interruptions is cut into turns of this length."""
GRACE_SECONDS = 0.4
"""How long an interrupted thread gets to tidy up before it is left behind."""


class _Shutdown:
    """The time between a signal and the end of the command, in which it tidies up but hardly waits."""

    def __init__(self) -> None:
        self.pause_seconds_left = math.inf
        self.progressed = threading.Event()
        """Set at each sign that the tidying gets on: a server's answer, or a run that is done."""

    def begin(self) -> None:
        self.pause_seconds_left = 1.0


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.stop = threading.Event()
        self.was_interrupted = False


shutdown = _Shutdown()
_this_thread = _ThisThread()


@contextmanager
def stopping_on(stop: threading.Event) -> Iterator[None]:
    """Signals reach only the main thread. For the calling thread, setting `stop` takes their place."""
    before = _this_thread.stop
    _this_thread.stop = stop
    _this_thread.was_interrupted = False
    try:
        yield
    finally:
        _this_thread.stop = before


def raise_if_stopped() -> None:
    """Like a signal it raises only once, so that the thread can still give back what it holds."""
    if _this_thread.stop.is_set() and not _this_thread.was_interrupted:
        _this_thread.was_interrupted = True
        raise KeyboardInterrupt


def sleep(seconds: float) -> None:
    """Pause. Raises `KeyboardInterrupt` as soon as the command is interrupted, in whichever thread."""
    if seconds > shutdown.pause_seconds_left:
        raise KeyboardInterrupt
    shutdown.pause_seconds_left -= seconds
    end = time.monotonic() + seconds
    # In turns, since on Windows Ctrl-C does not end the wait for an event.
    while not _this_thread.stop.wait(min(end - time.monotonic(), TURN_SECONDS)):
        if time.monotonic() >= end:
            return
    _this_thread.was_interrupted = True
    raise KeyboardInterrupt


def backoff(first: float, longest: float, factor: float = 2) -> Iterator[float]:
    """Pauses that grow."""
    pause = first
    while True:
        yield min(pause, longest)
        pause = min(pause * factor, longest)


def poll(
    is_done: Callable[[], bool], timeout: float | None, pauses: Iterable[float], progress: Callable[[], int] = int
) -> bool:
    """Ask at once, and again after each pause. False if the timeout or the pauses have run out first.

    The timeout starts anew whenever `progress` has risen.
    """
    began = time.monotonic()
    reached = progress()
    remaining_pauses = iter(pauses)
    while not is_done():
        if progress() > reached:
            began = time.monotonic()
            reached = progress()
        left = math.inf if timeout is None else began + timeout - time.monotonic()
        if left <= 0 or (pause := next(remaining_pauses, None)) is None:
            return False
        sleep(min(pause, left))
    return True


@contextmanager
def holding(lock: "BaseFileLock", timeout: float | None = None) -> Iterator[None]:
    """In place of `with lock`, whose wait only a signal ends. Like that, it raises `filelock.Timeout`."""
    from filelock import Timeout

    def try_to_acquire() -> bool:
        with suppress(Timeout):
            lock.acquire(blocking=False)
        return lock.is_locked

    if not poll(try_to_acquire, timeout, backoff(0.01, 0.05)):
        raise Timeout(lock.lock_file)
    try:
        yield
    finally:
        lock.release()


@dataclass
class _Wait:
    """Something that is being waited for."""

    what: str | Callable[[], str]
    began: float
    due: float


_waits: dict[int, list[_Wait]] = {}
"""For each thread, the outermost first."""
_guard = threading.Lock()
_announcer: threading.Thread | None = None


def call_in_threads(function: Callable[[T], R], things: Sequence[T], threads: int) -> list[R]:
    """The results in order. It waits for every call even after one has failed, unless it is interrupted."""
    from multiprocessing.pool import ThreadPool

    stop = threading.Event()

    def call(item: T) -> R:
        try:
            with stopping_on(stop):
                raise_if_stopped()
                return function(item)
        except KeyboardInterrupt:  # the pool passes on only an `Exception`
            stop.set()
            raise InterruptedError from None

    with ThreadPool(threads) as pool:
        results = pool.map_async(call, things, chunksize=1)
        try:
            while not results.ready():
                results.wait(TURN_SECONDS)
                raise_if_stopped()
        except KeyboardInterrupt:
            stop.set()
            raise
    if stop.is_set():
        raise KeyboardInterrupt
    return results.get()


def _announce_long_waits() -> None:
    global _announcer
    while True:
        threading.Event().wait(FIRST_SECONDS / 16)  # not `sleep`: this holds nobody up
        with _guard:
            if not _waits:
                _announcer = None
                return
            now = time.monotonic()
            # The outermost wait has the clock, and the innermost knows best what it is for.
            due = [(waits[0], waits[-1].what) for waits in _waits.values() if waits[0].due <= now]
        lines = {what() if callable(what) else what: now - outermost.began for outermost, what in due}
        for outermost, _ in due:
            outermost.due = now + AGAIN_SECONDS
        for line, seconds in lines.items():
            log.warning("Waiting for %s (%.0f s so far).", line, seconds)


@contextmanager
def waiting(what: str | Callable[[], str]) -> Iterator[None]:
    """If the block takes long, says "Waiting for WHAT". Give a function for a text that shows progress."""
    global _announcer
    thread = threading.get_ident()
    now = time.monotonic()
    with _guard:
        waits = _waits.setdefault(thread, [])
        waits.append(_Wait(what, now, now + FIRST_SECONDS))
        if _announcer is None:
            _announcer = threading.Thread(target=_announce_long_waits, name="trainer-sync-waiting", daemon=True)
            _announcer.start()
    try:
        yield
    finally:
        with _guard:
            waits.pop()
            if not waits:
                del _waits[thread]

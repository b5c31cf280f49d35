"""Asks before a push copies very much."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from ..pipeline.report import Result
from .text import byte_size, say

ASK_ABOVE_BYTES = 10 * 10**9


def can_ask() -> bool:
    """A job in the background would be stopped by reading its terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return not hasattr(os, "tcgetpgrp") or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not this process's controlling terminal, so it has no jobs
        return True


class Consent:
    """Adds up what the runs are about to copy, and asks once, before the one that would pass the limit."""

    def __init__(self, *, is_given: bool) -> None:
        self._answer = True if is_given else None
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._total = 0
        self._lock = threading.Lock()

    def start_again(self) -> None:
        """A watch must not come to a halt on its third day, over what all its polls add up to."""
        self._sizes = {}
        self._total = 0

    def check(self, result: Result, size: int, pause: Callable[[], AbstractContextManager[None]]) -> None:
        """Raises `KeyboardInterrupt` if the user declines. `pause` keeps the progress off the screen."""
        with self._lock:
            key = result.source, result.name, result.destination
            more = max(size - self._sizes.get(key, 0), 0)  # a retry names the rest again
            self._sizes[key] = self._sizes.get(key, 0) + more
            self._total += more
            if self._answer is None and self._total > ASK_ABOVE_BYTES and can_ask():
                with pause():
                    self._answer = self._ask(result, size)
            if self._answer is False:
                raise KeyboardInterrupt

    def _ask(self, result: Result, size: int) -> bool:
        so_far = f", which makes {byte_size(self._total)} in this push" if self._total > size else ""
        say(f"{result.name} has {byte_size(size)} to copy to {result.destination}{so_far}.")
        say("--dry-run gives the total, --carry none copies only the numbers, and --yes does not ask.")
        print("Copy this and all further runs? [y/N]: ", end="", file=sys.stderr, flush=True)
        # Unbuffered, since a thread that waits inside sys.stdin aborts the interpreter's exit after Ctrl-C.
        return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")

"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from ..pipeline.report import Observer, Result
from ..privacy import printable, scrub
from .consent import Consent
from .text import byte_size, say

if TYPE_CHECKING:
    from rich.progress import Progress

_FEW = 20
"""With more runs than this, a log gets a line every few seconds, and not one for each."""
_SECONDS_BETWEEN_LINES = 5
_LARGE = 10**8
"""A run with this many bytes gets a line, however many runs there are."""


def _announcement(result: Result, size: int) -> str:
    return f"{result.name} -> {result.destination}: about to copy {byte_size(size)}"


class _Lines(Observer):
    def __init__(self, watching: bool, verbose: bool, consent: Consent) -> None:
        self._watching = watching
        self._verbose = verbose
        self._consent = consent
        self._items = 0
        self._settled: set[str] = set()
        self._last_line = time.monotonic()
        self._last_errors: dict[tuple[str, str], str | None] = {}
        """By source and destination. None stands for a poll that went well."""
        self._last_reason: str | None = None

    def began(self, items: int) -> None:
        self._items = items
        self._consent.start_again()

    def about_to_write(self, introduction: str) -> None:
        self._say(f"Writing to {introduction}.")

    def about_to_copy(self, result: Result, size: int) -> None:
        if size >= _LARGE or (size and (self._verbose or (self._items <= _FEW and not self._watching))):
            self._say(_announcement(result, size))
        self._consent.check(result, size, nullcontext)

    def sending(self, result: Result, sent: int, total: int) -> None:
        if sent and self._is_line_due():
            self._say(f"{result.name} -> {result.destination}: {sent:,} of {total:,} points")

    def copying(self, result: Result, copied: int, total: int) -> None:
        if self._is_line_due():
            self._say(f"{result.name} -> {result.destination}: {copied:,} of {total:,} bytes")

    def settled(self, result: Result) -> None:
        where = f"{result.name} -> {result.destination}"
        if not self._watching:
            self._settled.add(result.source)
            if self._verbose or self._items <= _FEW or self._is_line_due():
                self._say(f"[{len(self._settled)}/{max(self._items, len(self._settled))}] {where}: {result.outcome}")
            return
        repeated = self._last_errors.get((result.source, result.destination), "") == result.error
        self._last_errors[result.source, result.destination] = result.error
        if result.error and not repeated:
            self._say(f"{time.strftime('%X')} {where}: will try again. {scrub(result.error)}")
        elif not result.error and (result.outcome != "unchanged" or not repeated):
            self._say(f"{time.strftime('%X')} {where}: {result.outcome}, {result.sent:,} points sent")

    def waiting(self, reason: str) -> None:
        if reason != self._last_reason:
            self._last_reason = reason
            self._say(reason)

    def _is_line_due(self) -> bool:
        return time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        say(line)


class _Bars(Observer):
    def __init__(self, bars: "Progress", consent: Consent) -> None:
        self._bars = bars
        self._consent = consent
        self._items = 0
        self._runs = bars.add_task("Looking for runs", total=None)
        self._points = bars.add_task("", visible=False)

    def began(self, items: int) -> None:
        self._bars.update(self._runs, description="Runs", total=items)
        self._items = items

    def about_to_write(self, introduction: str) -> None:
        say(f"Writing to {introduction}.")

    def about_to_copy(self, result: Result, size: int) -> None:
        if size >= _LARGE or (size and self._items <= _FEW):
            say(_announcement(result, size))
        self._consent.check(result, size, self._paused)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._bars.stop()
        try:
            yield
        finally:
            self._bars.start()

    def item_read(self) -> None:
        self._bars.advance(self._runs)

    def sending(self, result: Result, sent: int, total: int) -> None:
        description = printable(f"{printable(result.name)[-30:]} -> {result.destination.partition(':')[0]}")
        self._bars.update(self._points, description=description, completed=sent, total=total, visible=True)

    def copying(self, result: Result, copied: int, total: int) -> None:
        description = printable(f"{printable(result.name)[-30:]} -> {result.destination.partition(':')[0]}, bytes")
        self._bars.update(self._points, description=description, completed=copied, total=total, visible=True)

    def settled(self, result: Result) -> None:
        self._bars.update(self._points, visible=False)


class _Failures(_Lines):
    """A watch may go on for days, so even a quiet one says when a run fails."""

    def sending(self, result: Result, sent: int, total: int) -> None: ...
    def copying(self, result: Result, copied: int, total: int) -> None: ...
    def waiting(self, reason: str) -> None: ...
    def about_to_write(self, introduction: str) -> None: ...

    def about_to_copy(self, result: Result, size: int) -> None:
        self._consent.check(result, size, nullcontext)

    def settled(self, result: Result) -> None:
        if self._watching and result.error:
            super().settled(result)


@contextmanager
def progress(*, watching: bool, quiet: bool = False, verbose: bool = False, yes: bool = False) -> Iterator[Observer]:
    consent = Consent(is_given=yes)
    if quiet or watching or not sys.stderr.isatty():
        observer_class = _Failures if quiet else _Lines
        yield observer_class(watching, verbose, consent)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        yield _Bars(bars, consent)

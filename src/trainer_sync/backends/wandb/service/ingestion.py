"""The service shows rows, counts and summaries seconds or minutes after accepting them.

A writer waits until its data is shown. A reader looks past the counts, for rows that are not counted yet.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ....errors import PermanentError
from ....model import History, Note
from ....model.manifest import LAST_DIGIT
from ....toolkit import backoff, poll, sleep, waiting
from ....toolkit.overlap import agree
from .. import layout, summaries
from ..runs import Rows, dotted
from .client import Header, RunPath, Service

PATIENCE_SECONDS = 600.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_delays: dict[tuple[str, str], float] = {}
"""How long each server last took, for each kind of thing. Asking sooner would only use up the rate limit."""


class NotShown(PermanentError):
    """The service does not show what it has accepted. Permanent, since a retry would send the data again."""


def matches_sent(sent: History, rows: Rows, axis: str) -> bool:
    """Whether the rows that were read back are the ones that were sent."""
    held = dotted(rows.history)
    _, held_steps = held.curve(axis)
    if not (np.array_equal(held.times_ms, sent.times_ms) and np.array_equal(held_steps, sent.steps.astype(float))):
        return False
    return all(
        name in held.series
        and np.array_equal(held.series[name].rows, indices)
        and agree(name, sent.steps[indices], held.series[name].values, values, [LAST_DIGIT]).all()
        for name, (indices, values) in sent.series.items()
    )


def wait_until_shown(service: Service, noun: str, total: int, count: Callable[[], int]) -> None:
    """`count` asks how many of the `total` are shown. Patience starts anew whenever that rises."""
    patience = service.timeout or PATIENCE_SECONDS
    first = min(_delays.get((service.server, noun), _FIRST_PAUSE), patience)
    waited = first
    shown = 0

    def is_all_shown() -> bool:
        nonlocal shown
        shown = max(shown, count())
        return shown >= total

    def pauses() -> Iterator[float]:
        nonlocal waited
        while True:
            pause = min(2 * waited, _LONGEST_PAUSE)
            waited += pause
            yield pause

    with waiting(lambda: f"{service.server} to show the {noun} that it has accepted, {shown:,} of {total:,} by now"):
        sleep(first)
        if not poll(is_all_shown, patience, pauses(), progress=lambda: shown):
            raise NotShown(
                f"{service.server} accepted {total:,} {noun} but shows {shown:,}, and no more in "
                f"{patience:g} s. Run the same command again later, or with a longer --timeout."
            )
    if waited == first:  # it may have been ready sooner
        waited *= 0.9
    _delays[service.server, noun] = min(max(waited, _FIRST_PAUSE), _LONGEST_PAUSE)


SUMMARY_SECONDS = 20.0
_PAGE = 1000
_BEYOND_ALL_STEPS = 2**53


def rows_from(service: Service, path: RunPath, low: int, high: int = _BEYOND_ALL_STEPS) -> Iterator[dict[str, Any]]:
    """All rows from this step on. The service thins out a wide page, so that only says where they are."""
    if high - low > _PAGE:
        steps = sorted({int(row["_step"]) for row in service.rows(path, low, high, samples=_PAGE) if "_step" in row})
        if not steps:
            return
        if len(steps) > _PAGE // 2:
            middle = steps[len(steps) // 2]
            yield from rows_from(service, path, low, middle)
            yield from rows_from(service, path, middle, high)
            return
        high = min(high, steps[-1] + _PAGE)
    yield from service.rows(path, low, high)


class Latest(NamedTuple):
    header: Header
    uncounted: list[dict[str, Any]]
    """The rows that follow those which the header counts."""
    notes: list[Note]


def latest(service: Service, path: RunPath, header: Header) -> Latest:
    """The run's header, with the rows that the service has but does not count yet."""
    uncounted = list(rows_from(service, path, header.next_step))
    if not uncounted:
        return Latest(header, [], [])
    if layout.description_in(header.config):
        # Rows that a push has sent since the header was read are not those of its manifest.
        is_unchanged = service.header(path).config.get(layout.CONFIG_KEY) == header.config[layout.CONFIG_KEY]
        return Latest(header, uncounted if is_unchanged else [], [])
    if header.node["state"] in ("running", "pending"):  # its summary is not read
        return Latest(header, uncounted, [])
    return _with_last_summary(service, path, header, uncounted)


def _with_last_summary(service: Service, path: RunPath, header: Header, uncounted: list[dict[str, Any]]) -> Latest:
    """A run that has only just ended may have final scores that its summary does not show yet."""
    last = max(map(summaries.step_of, uncounted))

    def has_caught_up() -> bool:
        nonlocal header
        header = service.header(path, artifacts=True)
        return header.next_step > last or summaries.step_of(header.summary) >= last

    with waiting(f"{service.server} to update the summary of {path}"):
        is_current = poll(has_caught_up, min(service.timeout or SUMMARY_SECONDS, SUMMARY_SECONDS), backoff(0.1, 2))
    text = "W&B has not updated the run's summary yet, so final scores may be missing; push again later"
    notes = [] if is_current else Note.loss("summary_lags", text, of="scores")
    return Latest(header, [row for row in uncounted if row["_step"] >= header.next_step], notes)

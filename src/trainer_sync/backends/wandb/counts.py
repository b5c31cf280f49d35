"""Looks past a run's counts and summary, which the service works out some seconds after it takes the rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...model import Note
from ...toolkit import backoff, poll, waiting
from . import layout, summaries
from .service import Header, RunPath, Service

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

    with waiting(f"{service.server} to work out the summary of {path}"):
        is_current = poll(has_caught_up, min(service.timeout or SUMMARY_SECONDS, SUMMARY_SECONDS), backoff(0.1, 2))
    text = "W&B has not worked out the run's last summary yet, so final scores may be missing; push again later"
    notes = [] if is_current else Note.loss("summary_lags", text, of="scores")
    return Latest(header, [row for row in uncounted if row["_step"] >= header.next_step], notes)

"""Makes one history of a folder's event files, which may follow each other or grow side by side."""

from typing import TYPE_CHECKING

import numpy as np

from ...model import Entry, Fate, History, Ints, Note, counted
from ...toolkit.overlap import is_prefix

if TYPE_CHECKING:
    from .reader import EventLog

VOIDED = "voided values"
"""The kind, in the ledger, of what TensorBoard hides after a restart."""
VOIDED_CAUSE = "a restart marker declares them void"


def _is_copy(part: History, whole: History) -> bool:
    """Whether `part` was copied from `whole`, perhaps before that had all its records."""
    return len(part) > 0 and np.array_equal(part.times_ms, whole.times_ms[: len(part)]) and is_prefix(part, whole)


def _without_copies(logs: list["EventLog"]) -> list["EventLog"]:
    originals: dict[int, list[EventLog]] = {}
    copies = set()
    for log in sorted(logs, key=lambda log: -log.history.points):
        alike = originals.setdefault(int(log.history.times_ms[0]) if len(log.history) else 0, [])
        if any(_is_copy(log.history, other.history) for other in alike):
            copies.add(log)
        else:
            alike.append(log)
    return [log for log in logs if log not in copies]


def _without_voided(logs: list["EventLog"]) -> list[History]:
    kept = [np.ones(len(log.history), np.bool_) for log in logs]
    for at, log in enumerate(logs):
        for before, step, time in log.restarts:
            kept[at][:before] &= log.history.steps[:before] < step
            for earlier, flags in zip(logs[:at], kept, strict=False):
                # A file that goes on after the marker has another writer, which has not been restarted.
                if not time or earlier.history.times_ms.max(initial=0) <= time:
                    flags &= earlier.history.steps < step
    return [log.history.take(flags) for log, flags in zip(logs, kept, strict=True)]


def _by_time(history: History) -> History:
    """A converter may write metric by metric. Where a metric's own times fall, the clock is wrong, not the order."""
    times = history.times_ms
    if (np.diff(times) >= 0).all() or any((np.diff(times[rows]) < 0).any() for rows, _ in history.series.values()):
        return history
    return history.reordered(np.argsort(times, kind="stable"))


def attempts_in(logs: list["EventLog"]) -> list[list["EventLog"]]:
    """The files in order, parted where one opens after those before it, and takes a metric back to their steps or 0.

    An evaluation after training is no attempt: it repeats only the last step. Nor is a writer beside another.
    """
    attempts: list[list[EventLog]] = []
    reached: dict[str, int] = {}
    last_ms = 0
    for log in sorted(logs, key=lambda log: log.start_ms or 0):
        curves = {name: steps for name in log.history.series if len(steps := _later_steps(log.history, name))}
        again = {name: steps for name, steps in curves.items() if steps[0] <= reached.get(name, 0)}
        goes_back = any(steps[0] < max(reached[name], steps[-1]) for name, steps in again.items())
        goes_back |= any(name in reached and log.history.curve(name)[0][0] == 0 for name in log.history.series)
        if not attempts or (goes_back and (log.start_ms or 0) >= last_ms):
            attempts.append([])
            reached = {}
        attempts[-1].append(log)
        reached |= {name: int(steps[-1]) for name, steps in curves.items()}
        last_ms = int(log.history.times_ms.max(initial=last_ms))
    return attempts


def _later_steps(history: History, name: str) -> Ints:
    """Each attempt logs at step 0, as Lightning's `hp_metric`."""
    steps = history.curve(name)[0]
    return steps[steps > 0]


def merged(logs: list["EventLog"], notes: list[Note]) -> History:
    """The files' records by time, without copies, and without what a restart has voided."""
    distinct = _without_copies(sorted(logs, key=lambda log: log.start_ms or 0))
    if len(distinct) < len(logs):
        notes += Note.remark(
            "copies",
            f"{counted(len(logs) - len(distinct), 'copy', 'copies')} of an event file left out",
            len(logs) - len(distinct),
        )
    parts = _without_voided(distinct)
    if voided := sum(log.history.points - part.points for log, part in zip(distinct, parts, strict=True)):
        text = f"{counted(voided, 'point')} left out, as in TensorBoard: {VOIDED_CAUSE}"
        entry = Entry(VOIDED, "points before a restart", VOIDED_CAUSE, voided, Fate.NOT_CHOSEN)
        notes.append(Note.of("voided", "remark", text, voided, entry=entry))
    return History.interleave([_by_time(part) for part in parts])

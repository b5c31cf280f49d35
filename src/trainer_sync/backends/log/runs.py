"""Makes runs and evidence of the trainings in a log."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...errors import PermanentError
from ...model import Attempt, Evidence, History, Note, Run, Status
from ...toolkit.conventions import without_repeated_losses
from ...toolkit.readers import unreadable
from .formats import Log, opened
from .training import NO_TIME, Hints, Training

MAX_GLANCE_BYTES = 64 * 2**20
"""With `--no-recover`, a run's log is read only for a note, which is not worth a long wait."""
_DATES_BEGIN_MS = 10**12


def _written_ms(log: Log) -> int:
    return int((log.file.stat().mtime or time.time()) * 1000)


def _is_dated(history: History) -> bool:
    return bool(len(history) and history.times_ms.min() > _DATES_BEGIN_MS)


def _timed(history: History, end_ms: int) -> tuple[History, str]:
    """With wall times that end when the file was last written, and what they rest on."""
    known = np.flatnonzero((history.times_ms != NO_TIME) & (history.times_ms < _DATES_BEGIN_MS))
    since = np.arange(len(history))
    basis = "the file's time alone: they keep the order, and say nothing of durations"
    if len(known) and history.times_ms[known].any():
        elapsed = history.times_ms[known]
        rises = np.diff(elapsed, prepend=0)
        total = np.cumsum(np.where(rises < 0, elapsed, rises))  # each attempt's clock starts at 0
        since = np.interp(since, known, total).astype(np.int64) + since
        basis = "the log's own clock and the file's time"
    return replace(history, times_ms=np.maximum(end_ms - since[-1], 0) + since), basis


def _dated(attempt: Attempt, start_ms: int) -> Attempt:
    history = attempt.history
    times = history.times_ms if _is_dated(history) else np.full(len(history), start_ms)
    return replace(attempt, history=replace(history, times_ms=times))


def as_runs(log: Log, trainings: list[Training], name: str) -> list[Run]:
    if not len(trainings[0].history):
        why = "; ".join(trainings[0].notes) or "it has no row with a metric"
        why = why if log.file.stat().size else "it is empty"
        raise PermanentError(f"{log.file} gives no points: {why}.")
    names = []
    uses = Counter[str | None]()
    for training in trainings:
        uses[training.name] += 1
        own = name if training.name is None else f"{name}/{training.name}"
        names.append(own if uses[training.name] == 1 else f"{own}@{uses[training.name]}")
    runs = list[Run]()
    end_ms = _written_ms(log)
    for number, training in reversed(list(enumerate(trainings, 1))):
        history = training.history
        notes = training.notes
        estimated = not _is_dated(training.history)
        if estimated:
            history, basis = _timed(history, end_ms)
            notes = [*notes, *Note.remark("times_estimated", f"wall times are estimates, from {basis}")]
        tags = {"trainer-sync.times": "estimated" if estimated else "logged"}
        if training.axis:
            tags["trainer-sync.axis"] = training.axis
        if training.lengths:
            tags["trainer.progress"] = f"{history.highest_step}/{training.lengths[-1]}"
        # Only a Trainer's own log shows whether it came to its end.
        tells = training.trainer and (training.lengths or log.format in ("console", "jsonlines", "text"))
        status: Status = "incomplete" if tells and not training.closed else "finished"
        run = Run(
            name=names[number - 1],
            origin=log.file.resolved,
            trainer=training.trainer,
            status=status,
            start_ms=int(history.times_ms.min()),
            end_ms=int(history.times_ms.max()),
            times_estimated=estimated,
            params=training.params,
            earlier_lengths=training.lengths[:-1],
            tags=tags,
            history=history,
            texts=training.texts,
            rounded=training.rounded,
            written_ms=end_ms,
            saved_step=training.saved_step,
            abandoned=tuple(_dated(attempt, int(history.times_ms.min())) for attempt in training.abandoned),
            notes=notes,
        )
        runs.insert(0, run)
        end_ms = int(history.times_ms.min()) - 1
    return runs


def as_evidence(log: Log, trainings: list[Training]) -> list[Evidence]:
    written_ms = _written_ms(log)
    return [
        Evidence(
            label=str(log.file),
            rank=log.rank,
            history=without_repeated_losses(training.history),
            rounded=training.rounded,
            lengths=training.lengths,
            written_ms=written_ms + at,  # of two trainings in a file, the second is the newer
            dated=_is_dated(training.history),
            abandoned=training.abandoned,
            notes=tuple(training.notes),
        )
        for at, training in enumerate(trainings)
        if training.trainer or not len(training.history)
    ]


def evidence_in(logs: Iterable[Log], hints: Hints, recover: bool, notes: list[Note]) -> list[Evidence]:
    """A log that cannot be read costs only its own points."""
    found = []
    for log in (log for log in logs if log.trainer):
        try:
            if not recover and log.file.stat().size > MAX_GLANCE_BYTES:
                notes += Note.loss(
                    "later_points",
                    f"{log.file} is large, so --no-recover does not search it for further points",
                    of="points",
                )
            else:
                found += as_evidence(log, opened(log, hints)(hints))
        except (PermanentError, OSError) as error:
            notes += unreadable(log.file, error)
    return found

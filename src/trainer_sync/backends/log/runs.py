"""Makes runs and evidence of the trainings in a log."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...errors import PermanentError
from ...model import Attempt, Evidence, History, Note, Run, Status
from ...model.run import TIMES_TAG
from ...toolkit.conventions import without_repeated_losses
from ...toolkit.readers import unreadable
from .formats import Log, opened
from .training import FIRST_DATE_MS, NO_TIME, Hints, Training, is_dated

MAX_GLANCE_BYTES = 64 * 2**20
"""With `--no-recover`, a run's log is read only for a note, which is not worth a long wait."""
_TRACEBACK_BYTES = 2**15


def _written_ms(log: Log) -> int:
    return int((log.file.stat().mtime or time.time()) * 1000)


def _with_estimated_times(history: History, end_ms: int) -> tuple[History, str]:
    """The history with wall times that end at `end_ms`, and what the estimate rests on."""
    timed_rows = np.flatnonzero((history.times_ms != NO_TIME) & (history.times_ms < FIRST_DATE_MS))
    offsets_ms = np.arange(len(history))
    basis = "the file's time alone: they keep the order, and say nothing of durations"
    if len(timed_rows) and history.times_ms[timed_rows].any():
        elapsed = history.times_ms[timed_rows]
        rises = np.diff(elapsed, prepend=0)
        total = np.cumsum(np.where(rises < 0, elapsed, rises))  # each attempt's clock starts at 0
        offsets_ms = np.interp(offsets_ms, timed_rows, total).astype(np.int64) + offsets_ms
        basis = "the log's own clock and the file's time"
    return replace(history, times_ms=np.maximum(end_ms - offsets_ms[-1], 0) + offsets_ms), basis


def _dated(attempt: Attempt, start_ms: int) -> Attempt:
    history = attempt.history
    times = history.times_ms if is_dated(history) else np.full(len(history), start_ms)
    return replace(attempt, history=replace(history, times_ms=times))


def _run_names(trainings: list[Training], log_name: str) -> list[str]:
    """A name that comes again gets `@2`, `@3` and so on."""
    names = []
    uses = Counter[str | None]()
    for training in trainings:
        uses[training.name] += 1
        name = log_name if training.name is None else f"{log_name}/{training.name}"
        names.append(name if uses[training.name] == 1 else f"{name}@{uses[training.name]}")
    return names


def _as_run(log: Log, training: Training, name: str, end_ms: int) -> Run:
    history = training.history
    notes = training.notes
    is_estimated = not is_dated(history)
    if is_estimated:
        history, basis = _with_estimated_times(history, end_ms)
        notes = [*notes, *Note.remark("times_estimated", f"wall times are estimates, from {basis}")]
    tags = {TIMES_TAG: "estimated" if is_estimated else "logged"}
    if training.axis:
        tags["trainer-sync.axis"] = training.axis
    if training.lengths:
        tags["trainer.progress"] = f"{history.highest_step}/{training.lengths[-1]}"
    # Only a Trainer's own log shows whether the training came to its end.
    shows_end = training.trainer and (training.lengths or log.format in ("console", "jsonlines", "text"))
    status: Status = "incomplete" if shows_end and not training.closed else "finished"
    start_ms = int(history.times_ms.min())
    return Run(
        name=name,
        origin=log.file.resolved,
        trainer=training.trainer,
        status=status,
        start_ms=start_ms,
        end_ms=int(history.times_ms.max()),
        times_estimated=is_estimated,
        params=training.params,
        earlier_lengths=training.lengths[:-1],
        tags=tags,
        history=history,
        texts=training.texts,
        rounded=training.rounded,
        written_ms=end_ms,
        saved_step=training.saved_step,
        abandoned=tuple(_dated(attempt, start_ms) for attempt in training.abandoned),
        notes=notes,
    )


def _ends_in_a_traceback(log: Log) -> bool:
    """Whether an exception ended the job: no loss is printed after it, and it is none of those at Python's exit."""
    size = log.file.stat().size
    end = log.file.read_range(max(size - _TRACEBACK_BYTES, 0), min(size, _TRACEBACK_BYTES))
    before, marker, after = end.rpartition(b"Traceback (most recent call last):")
    is_at_exit = b"Exception ignored" in before.rstrip().rpartition(b"\n")[2]
    return bool(marker) and not is_at_exit and not re.search(rb"(?im)^\S.*loss\W+\d", after)


def as_runs(log: Log, trainings: list[Training], name: str) -> list[Run]:
    if not len(trainings[0].history):
        why = "; ".join(trainings[0].notes) or "it has no row with a metric"
        why = why if log.file.stat().size else "it is empty"
        raise PermanentError(f"{log.file} gives no points: {why}.")
    # The last training ended when the file was last written, and each other one before the next began.
    runs = list[Run]()
    end_ms = _written_ms(log)
    for training, run_name in zip(reversed(trainings), reversed(_run_names(trainings, name)), strict=True):
        run = _as_run(log, training, run_name, end_ms)
        runs.insert(0, run)
        end_ms = int(run.history.times_ms.min()) - 1
    if log.format in ("printed", "pattern") and _ends_in_a_traceback(log):
        runs[-1] = runs[-1].replace(status="incomplete")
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
            dated=is_dated(training.history),
            abandoned=training.abandoned,
            notes=tuple(training.notes),
        )
        for at, training in enumerate(trainings)
        if training.trainer or not len(training.history)
    ]


def evidence_in(logs: Iterable[Log], hints: Hints, recover: bool, notes: list[Note]) -> list[Evidence]:
    """A log that cannot be read costs only its own points."""
    evidence = []
    for log in logs:
        if not log.trainer:
            continue
        try:
            if not recover and log.file.stat().size > MAX_GLANCE_BYTES:
                notes += Note.loss(
                    "later_points",
                    f"{log.file} is large, so --no-recover does not search it for further points",
                    of="points",
                )
            else:
                evidence += as_evidence(log, opened(log, hints)(hints))
        except (PermanentError, OSError) as error:
            notes += unreadable(log.file, error)
    return evidence

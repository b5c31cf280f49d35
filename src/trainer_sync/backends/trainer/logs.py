"""What else in a run's folder may have points that its state lacks: event files and logs.

A log of another training is noticed by its ends alone, since a push must stay quick.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ...contract import Scope
from ...errors import PermanentError
from ...model import Evidence, Floats, History, Note, Rank, Rounding, Run
from ...patterns import lazy_pattern
from ...storage import Place, as_text
from ...toolkit.conventions import LOSS, as_trainer_history
from ...toolkit.lacking import as_not_chosen
from ..log.names import TABLES

if TYPE_CHECKING:
    from ..tensorboard.reader import EventLog

_AFTERWARDS_MS = 60_000
_SMALL_BYTES = 2**22

_GLANCE_BYTES = 2**16
_SAMPLES = 6
_DECIMAL = lazy_pattern(r"-?\d{1,9}\.(\d{1,20})")
_LOSS_IN_TEXT = lazy_pattern(r"""loss['"]: ?['"]?(-?\d+\.\d+)['",}]""")
_AXIS = lazy_pattern(r"step|epoch|iter", re.IGNORECASE)


def _from_events(files: Sequence[tuple[Place, "EventLog"]]) -> list[Evidence]:
    """The event files as evidence, the oldest first."""
    all_evidence: list[Evidence] = []
    with_points = [(file, log) for file, log in files if len(log.history)]
    for file, log in sorted(with_points, key=lambda pair: pair[1].history.times_ms[0]):
        history = log.history
        label = str(file)
        max_steps = (log.json_text("args") or {}).get("max_steps")
        lengths: tuple[int, ...] = (max_steps,) if isinstance(max_steps, int) and max_steps > 0 else ()
        # evaluate() after train() opens another file, which has neither arguments nor losses.
        if (
            all_evidence
            and max_steps is None
            and LOSS not in history.series
            and history.steps[0] == all_evidence[-1].history.last_step
        ):
            before = all_evidence.pop()
            history = History.join([before.history, history])
            lengths = before.lengths
            label = before.label if len(before.history.ending_rows) == 0 else label
        evidence = Evidence(
            label=label,
            rank=Rank.EVENT_FILE,
            history=as_trainer_history(history),
            rounded=(Rounding(int(history.steps.min()), history.highest_step, "float32"),),
            lengths=lengths,
            arguments=log.json_text("args") or {},
            written_ms=int(history.times_ms[-1]),
            dated=True,
        )
        all_evidence.append(evidence)
    return all_evidence


@dataclass
class FolderLogs:
    """The logs in a run's folder, and the options by which they are read."""

    files: list[Place] = field(default_factory=list)
    recover: bool = True
    logging_steps: int | None = None
    growing: bool = False
    nearby: tuple[Place, ...] = ()
    """The other folders in which its console may lie."""

    def with_options(self, scope: Scope, nearby: tuple[Place, ...]) -> "FolderLogs":
        return FolderLogs(
            self.files, scope.recover, scope.logging_steps, scope.watching, nearby if scope.recover else ()
        )

    def _worth_reading(self, run: Run, ends: list[Evidence]) -> list[Place]:
        """The logs to read whole. Of a finished run's large ones, just the last rows are added to `ends`.

        They may also have abandoned points, which are not worth a long wait.
        """
        if run.status != "finished":
            return self.files
        files = []
        for file in self.files:
            with suppress(OSError, PermanentError):
                size, written = file.stat()
                if size <= _SMALL_BYTES:
                    files.append(file)
                elif end := self._last_rows(file, size, run):
                    ends.append(end)
                elif (written or 0) * 1000 > (run.written_ms or 0) + _AFTERWARDS_MS:  # it may have been resumed
                    files.append(file)
        return files

    def _last_rows(self, file: Place, size: int, run: Run) -> Evidence | None:
        """None unless the log ends at the run's last step."""
        step = run.history.highest_step
        end = self.tail(str(file), size, step, ())
        if not end or end.history.highest_step != step:
            return None
        history = end.history
        written_ms = end.written_ms or 0
        return Evidence(label=str(file), rank=Rank.CONSOLE, history=history, rounded=end.rounded, written_ms=written_ms)

    def tail(self, name: str, size: int, step: int, outside: Sequence[Place]) -> Run | None:
        """The new rows of the named file. None unless it is this run's console, and logs are being recovered."""
        from ..log.formats import sniff
        from ..log.tail import tail
        from ..log.training import Hints

        file = next((file for file in (*self.files, *outside) if str(file) == name), None)
        log = sniff(file, named=False) if file and self.recover else None
        return tail(log, Hints(self.logging_steps, growing=True), size, step) if log and log.trainer else None

    def added_to(self, run: Run, event_files: Sequence[tuple[Place, "EventLog"]]) -> Run:
        """The run, with the folder's event files and logs as its evidence."""
        evidence = _from_events(event_files)
        notes = list(run.notes)
        if files := self._worth_reading(run, evidence):
            from ..log.formats import recognised
            from ..log.runs import evidence_in
            from ..log.training import Hints

            hints = Hints(self.logging_steps, growing=self.growing, runs=[run])
            unreadable: list[Note] = []
            evidence += evidence_in(
                recognised(files, unreadable if self.recover else []), hints, self.recover, unreadable
            )
            notes += unreadable if self.recover else as_not_chosen(unreadable)
        labels = {log.label for log in evidence}
        notes += other_trainings([file for file in self.files if str(file) not in labels], run)
        folders = {str(file.parent): file.parent for file, _ in event_files}
        return run.replace(
            evidence=tuple(replace(log, is_in_folder=True) for log in evidence),
            earlier_origins=tuple(place.resolved for place in (*self.files, *folders.values())),
            notes=notes,
        )

    def evidence_outside(self, files: Sequence[Place], run: Run) -> list[Evidence]:
        from ..log.formats import recognised
        from ..log.runs import evidence_in
        from ..log.training import Hints

        hints = Hints(self.logging_steps, growing=self.growing, runs=[run])
        evidence = evidence_in(recognised(files, []), hints, True, [])
        return [replace(log, is_found_outside=True) for log in evidence if len(log.history)]


def _losses_in_table(text: str) -> list[str]:
    lines = text.splitlines()[:100]
    header, *rows = csv.reader(lines, delimiter=max(",\t;", key=lines[0].count))
    columns = [at for at, name in enumerate(header) if "loss" in name.lower()]
    if not any(map(_AXIS.search, header)):
        return []
    return [row[at].strip() for row in rows for at in columns if at < len(row)]


def _first_losses(file: Place) -> list[str]:
    """A few of the file's losses, as they are written."""
    text = as_text(file.read_range(0, _GLANCE_BYTES))
    if file.name.lower().endswith(TABLES):
        losses = _losses_in_table(text) if text.strip() else []
    else:
        losses = _LOSS_IN_TEXT.findall(text)
        if not losses and (size := file.stat().size) > _GLANCE_BYTES:
            losses = _LOSS_IN_TEXT.findall(as_text(file.read_range(size - _GLANCE_BYTES, _GLANCE_BYTES)))
    return list(filter(_DECIMAL.fullmatch, dict.fromkeys(losses)))[:_SAMPLES]


def _is_among(written: str, losses: Floats) -> bool:
    # The Trainer itself may have rounded to four places.
    places = min(len(written.partition(".")[2]), 4)
    return bool((np.abs(losses - float(written)) <= 0.51 * 10.0**-places).any())


def other_trainings(files: Iterable[Place], run: Run) -> list[Note]:
    """A warning for each of these logs whose losses are mostly not the run's."""
    curves = [series.values for name, series in run.history.series.items() if "loss" in name]
    if not curves:
        return []
    notes: list[Note] = []
    for file in files:
        # The console of a job that has not ended may be that of its resume.
        is_unsure = run.status != "finished" and not file.name.lower().endswith((*TABLES, ".jsonl"))
        if is_unsure or file.name.lower().endswith((".md", ".gz")):
            continue
        with suppress(OSError, PermanentError, csv.Error):  # a push with --files reports it
            written = _first_losses(file)
            losses = np.concatenate([*curves, list(run.scores.values())])
            if len(written) > 1 and 2 * sum(_is_among(loss, losses) for loss in written) < len(written):
                text = f"{file} is left out, since its losses are not this run's. To keep it as a run, push it alone"
                notes.append(Note.of("not_this_run", "warning", text, facts={"file": str(file)}))
    return notes

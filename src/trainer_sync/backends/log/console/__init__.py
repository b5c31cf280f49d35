"""A Trainer's console output. Its rows have no step, so each is read from the bar or counted, or else left out."""

import re
from dataclasses import replace

import numpy as np

from ....errors import PermanentError
from ....model import EPOCH, History, Ints, Note, Text, counted
from ....storage import Place
from ....toolkit.conventions import LOSS, as_trainer_history
from ..attempts import MAX_ATTEMPTS, stitch, trainings_in
from ..training import NO_TIME, Hints, Training, trainer_name
from .counting import count, fill_in
from .rows import Printed, attempts_in, two_places, without_echoes, without_settings
from .scan import Scan
from .step_hints import Known, from_state, with_bars
from .tqdm_steps import Claim, bars_in, claims, from_bars

ROW = re.compile(
    rb"\{'(?:(?:loss|eps)': [^{}\r\n]{0,4000}'(?:learning_rate|lr)|[^{}\r\n]{0,4000}(?:eval\w*|train)_runtime)': "
    rb"[^\r\n]{0,4000}'epoch': "
)
"""A row that only a Trainer prints."""
_LOGGER_FORMATS = {LOSS: ".4f", "train/learning_rate": ".4e"}
"""LLaMA-Factory's logger prints fewer digits than the Trainer."""


def _formats(history: History, short: bool, logged: bool) -> dict[str | None, str]:
    if short:
        return {None: ".4g"}
    formats: dict[str | None, str] = {EPOCH: ".2f"} if two_places(history.curve(EPOCH)[1]) else {}
    for name, form in _LOGGER_FORMATS.items() if logged else ():
        if all(float(format(value, form)) == value for value in history.curve(name)[1].tolist()):
            formats[name] = form
    return formats


class Console:
    """Reading the files is the costly part, and is done once. The steps depend on the hints."""

    def __init__(self, file: Place, stderr: Place | None) -> None:
        self._file = file
        scan = Scan(file)
        bars = Scan(stderr) if stderr and not len(scan.wipes.at) else scan
        self._same_file = bars is scan
        self._bars = bars_in(bars)
        self._draws = scan.draws
        history = scan.rows.history(trainer_name)
        logged = np.isin(history.times_ms, scan.logged)
        if (Printed(history, None).is_loss & ~logged).any():  # the logger only repeats the Trainer
            history = history.take(~logged)
            logged = logged[:0]
        self._formats = _formats(history, scan.short, bool(logged.any()))
        self._rows = without_settings(Printed(history, self._formats.get(None) or self._formats.get(EPOCH)))
        self._texts = scan.texts
        said = f"{counted(scan.damaged, 'row')} left out as cut short or garbled"
        self._notes = Note.loss("rows_left_out", said, scan.damaged, of="points")

    def trainings(self, hints: Hints) -> list[Training]:
        rows = self._rows
        bars = self._bars
        printed_steps = self._rows.history.steps
        if rows.is_loss.any() and (printed_steps[rows.is_loss] >= 0).all():  # as by ms-swift
            whole = self._training(rows, printed_steps, "since they print no step")
            texts = self._texts_in(rows, printed_steps)
            return trainings_in(replace(whole, notes=self._notes + whole.notes), self._file, texts)
        starts = [bar.at for bar in bars if bar.whole] if self._same_file else []
        groups = attempts_in(rows if bars else without_echoes(rows), starts, has_bars=bool(bars or self._draws))
        if len(groups) > MAX_ATTEMPTS:
            raise PermanentError(f"{self._file} starts over more often than the limit of {MAX_ATTEMPTS:,} times.")
        attempts = []
        earlier = Known()
        for group, claimed in zip(groups, claims(groups, bars, self._same_file), strict=True):
            attempt, earlier = self._attempt(group, claimed, earlier, hints)
            attempts.append(attempt)
        return stitch(attempts, self._notes, self._file)

    def _attempt(self, rows: Printed, claimed: list[Claim], earlier: Known, hints: Hints) -> tuple[Training, Known]:
        if paired := from_bars(rows, claimed, self._same_file):
            steps = paired.steps
            first = int((paired.steps >= 0).argmax())
            if first:  # an evaluation at the start of a resume
                steps[:first] = fill_in(rows, steps, int(steps[first]), Known())[:first]
            why = "since the log has no progress bar for them. If the job is still running, push again"
            training = self._training(rows, steps, why, paired.total, paired.elapsed_ms)
            return training, Known().for_next(rows.marks(steps))
        known = next(filter(None, (from_state(rows, run) for run in hints.runs)), Known())
        known = with_bars(known, rows, claimed[0].bar if len(claimed) == 1 else None, self._draws)
        steps, used, why = count(rows, known, earlier, hints.logging_steps)
        return self._training(rows, steps, why, known.last_step), used.for_next(rows.marks(steps))

    def _training(
        self, rows: Printed, steps: Ints, why: str, length: int | None = None, times: "Ints | None" = None
    ) -> Training:
        whole = ~np.isnan(rows.epochs)
        notes = []
        usual = rows.is_usual | ~rows.is_usual.any()
        if lost := int((whole & usual & (steps < 0)).sum()):
            notes += Note.loss("rows_left_out", f"{counted(lost, 'row')} left out, {why}", lost, of="points")
        if lost := int((~usual & (steps < 0) & (rows.epochs > 0)).sum()):
            notes += Note.loss(
                "rows_left_out",
                f"{counted(lost, 'dict')} left out, since no progress bar shows that the Trainer logged them",
                lost,
                of="points",
            )
        history = replace(rows.history, steps=steps, times_ms=np.full(len(rows), NO_TIME) if times is None else times)
        history = as_trainer_history(history.take(whole & (steps >= 0)))
        texts = [text for _, text in self._texts_in(rows, steps)]
        return Training(history, True, (length,) if length else (), self._formats, notes=notes, texts=texts)

    def _texts_in(self, rows: Printed, steps: Ints) -> list[tuple[int, Text]]:
        """Those of the rows that have a step, each with its row's number among these."""
        if not self._texts:
            return []
        kept = ~np.isnan(rows.epochs) & (steps >= 0)
        return [
            (row, Text(step, trainer_name(key), value))
            for row, (at, step) in enumerate(zip(rows.at[kept].tolist(), steps[kept].tolist(), strict=True))
            for key, value in self._texts.get(at, {}).items()
        ]

"""A Trainer's console output. Its rows have no step, so each is read from the bar or counted, or else left out.

`scan` finds the bars and, with `dicts`, the printed rows. `rows` sorts the rows into attempts. `tqdm_steps` reads their
steps from the bar. Where that fails, `counting` counts them, with what `step_hints` has gathered. `epochs` checks the
steps of both against the printed epochs.
"""

from dataclasses import replace

import numpy as np

from ....errors import PermanentError
from ....model import EPOCH, History, Ints, Note, Text, counted
from ....patterns import lazy_pattern
from ....storage import Place
from ....toolkit.conventions import LOSS, as_trainer_history
from ..attempts import MAX_ATTEMPTS, stitch, trainings_in
from ..training import Hints, Training, trainer_name
from .counting import count, fill_in
from .rows import ConsoleRows, attempts_in, has_two_places, without_node_copies, without_settings
from .scan import ConsoleScan
from .step_hints import StepHints, from_state, with_bars
from .tqdm_steps import BarCandidate, bar_candidates, bars_in, from_bars

ROW = lazy_pattern(
    rb"\{'(?:(?:loss|eps)': [^{}\r\n]{0,4000}'(?:learning_rate|lr)|[^{}\r\n]{0,4000}(?:eval\w*|train)_runtime)': "
    rb"[^\r\n]{0,4000}'epoch': "
)
"""A row that only a Trainer prints."""
_LOGGER_FORMATS = {LOSS: ".4f", "train/learning_rate": ".4e"}
"""LLaMA-Factory's logger prints fewer digits than the Trainer."""


def _formats(history: History, has_four_digits: bool, is_from_logger: bool) -> dict[str | None, str]:
    """How the values were printed, as in `Training.formats`."""
    if has_four_digits:
        return {None: ".4g"}
    formats: dict[str | None, str] = {}
    if has_two_places(history.curve(EPOCH)[1]):
        formats[EPOCH] = ".2f"
    if is_from_logger:
        for name, form in _LOGGER_FORMATS.items():
            _, values = history.curve(name)
            if all(float(format(value, form)) == value for value in values.tolist()):
                formats[name] = form
    return formats


class Console:
    """Reading the files is the costly part, and is done once. The steps depend on the hints."""

    def __init__(self, file: Place, stderr: Place | None) -> None:
        self._file = file
        scan = ConsoleScan(file)
        bar_scan = ConsoleScan(stderr) if stderr and not len(scan.clears.offset) else scan
        self._same_file = bar_scan is scan
        self._bars = bars_in(bar_scan)
        self._draws = scan.draws
        rows = ConsoleRows(scan.rows.history(trainer_name), np.asarray(scan.row_offsets))
        is_from_logger = np.isin(rows.offsets, scan.logger_offsets)
        has_trainer_rows = (rows.is_loss & ~is_from_logger).any()
        if has_trainer_rows:  # the logger only repeats the Trainer
            rows = rows.take(~is_from_logger)
        self._formats = _formats(
            rows.history, scan.has_four_digits, bool(is_from_logger.any()) and not has_trainer_rows
        )
        epoch_format = self._formats.get(None) or self._formats.get(EPOCH)
        self._rows = without_settings(replace(rows, epoch_format=epoch_format))
        self._texts = scan.texts
        text = f"{counted(scan.damaged, 'row')} left out as cut short or garbled"
        self._notes = Note.loss("rows_left_out", text, scan.damaged, of="points")

    def trainings(self, hints: Hints) -> list[Training]:
        rows = self._rows
        bars = self._bars
        printed_steps = self._rows.history.steps
        if rows.is_loss.any() and (printed_steps[rows.is_loss] >= 0).all():  # as by ms-swift
            whole = self._training(rows, printed_steps, "since they print no step")
            texts = self._texts_in(rows, printed_steps)
            return trainings_in(replace(whole, notes=self._notes + whole.notes), self._file, texts)
        starts = [bar.offset for bar in bars if bar.has_start] if self._same_file else []
        groups = attempts_in(rows if bars else without_node_copies(rows), starts, has_bars=bool(bars or self._draws))
        if len(groups) > MAX_ATTEMPTS:
            raise PermanentError(f"{self._file} starts over more often than the limit of {MAX_ATTEMPTS:,} times.")
        attempts = []
        earlier = StepHints()
        for group, candidates in zip(groups, bar_candidates(groups, bars, self._same_file), strict=True):
            attempt, earlier = self._attempt(group, candidates, earlier, hints)
            attempts.append(attempt)
        return stitch(attempts, self._notes, self._file)

    def _attempt(
        self, rows: ConsoleRows, candidates: list[BarCandidate], earlier: StepHints, hints: Hints
    ) -> tuple[Training, StepHints]:
        if paired := from_bars(rows, candidates, self._same_file):
            steps = paired.steps
            first = int((paired.steps >= 0).argmax())
            if first:  # an evaluation at the start of a resume
                steps[:first] = fill_in(rows, steps, int(steps[first]), StepHints())[:first]
            why = "since the log has no progress bar for them. If the job is still running, push again"
            training = self._training(rows, steps, why, paired.total, paired.elapsed_ms)
            return training, StepHints().for_next(rows.marks(steps))
        step_hints = next(filter(None, (from_state(rows, run) for run in hints.runs)), StepHints())
        step_hints = with_bars(step_hints, rows, candidates[0].bar if len(candidates) == 1 else None, self._draws)
        steps, used, why = count(rows, step_hints, earlier, hints.logging_steps)
        return self._training(rows, steps, why, step_hints.last_step), used.for_next(rows.marks(steps))

    def _training(
        self, rows: ConsoleRows, steps: Ints, why: str, length: int | None = None, elapsed_ms: "Ints | None" = None
    ) -> Training:
        is_intact = ~np.isnan(rows.epochs)
        notes = []
        is_usual = rows.is_usual | ~rows.is_usual.any()
        if lost := int((is_intact & is_usual & (steps < 0)).sum()):
            notes += Note.loss("rows_left_out", f"{counted(lost, 'row')} left out, {why}", lost, of="points")
        if lost := int((~is_usual & (steps < 0) & (rows.epochs > 0)).sum()):
            notes += Note.loss(
                "rows_left_out",
                f"{counted(lost, 'dict')} left out, since no progress bar shows that the Trainer logged them",
                lost,
                of="points",
            )
        history = replace(rows.history, steps=steps)
        if elapsed_ms is not None:
            history = replace(history, times_ms=elapsed_ms)
        history = as_trainer_history(history.take(is_intact & (steps >= 0)))
        texts = [text for _, text in self._texts_in(rows, steps)]
        return Training(history, True, (length,) if length else (), self._formats, notes=notes, texts=texts)

    def _texts_in(self, rows: ConsoleRows, steps: Ints) -> list[tuple[int, Text]]:
        """The texts of the rows that have a step, each with its row's number among these rows."""
        if not self._texts:
            return []
        kept = ~np.isnan(rows.epochs) & (steps >= 0)
        return [
            (row, Text(step, trainer_name(key), value))
            for row, (offset, step) in enumerate(zip(rows.offsets[kept].tolist(), steps[kept].tolist(), strict=True))
            for key, value in self._texts.get(offset, {}).items()
        ]

"""A saved notebook: the tables that a Trainer has shown in it, and what its cells have printed."""

import html
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from ...errors import PermanentError
from ...model import History, Note, Run, counted
from ...patterns import lazy_pattern
from ...storage import Place, place
from ...toolkit.conventions import LOSS, as_trainer_history, without_repeated_losses
from ...toolkit.lacking import points_lacking
from ...toolkit.overlap import overlap
from .attempts import stitch
from .console.step_hints import speed_slack
from .results_table import TRAINING_LOSS, Logging, Table, is_results, training_of
from .text import document
from .training import Hints, Training

HEADER = re.compile(rb"(?s)(Step|Epoch)(<|\\u003c)/th.{0,80}Training Loss(<|\\u003c)/th")
ReadConsole = Callable[[Place, Hints, bool], list[Training]]
"""Reads a cell's output. The flag is `named`: without it, only a text that is clearly a training's gives anything."""
_BAR = lazy_pattern(r"<progress value='(\d{1,18})' max='(\d{1,18})'")
_BARS_EPOCH = lazy_pattern(r", Epoch (\d{1,9}(?:\.\d\d)?)/([1-9]\d{0,18})\]")
_DIGIT = lazy_pattern(r"\d")
_EVALUATION = lazy_pattern(r"(?m)^[^{\n]*\{'eval_.*")


class _Cell(NamedTuple):
    code: str
    pages: list[str]
    """Its outputs in HTML."""
    printed: str


class _Bar(NamedTuple):
    """As in `[38/45 00:20, Epoch 2.47/3]`."""

    step: int
    length: int
    epoch: str
    epochs: int


def _cells(file: Place) -> list[_Cell]:
    cells = []
    try:
        for cell in from_json(document(file))["cells"]:
            outputs = cell.get("outputs", ())
            code = "".join(cell.get("source", "")) if cell.get("cell_type") == "code" else ""
            pages = ["".join(output.get("data", {}).get("text/html", "")) for output in outputs]
            printed = "".join("".join(output.get("text", "")) for output in outputs)
            cells.append(_Cell(code, pages, printed))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise PermanentError(f"{file} is not a whole notebook: {error}. Save it again from Jupyter.") from error
    return cells


def _bar_in(text: str) -> _Bar | None:
    if not ((bar := _BAR.search(text)) and (label := _BARS_EPOCH.search(text))):
        return None
    return _Bar(int(bar[1]), int(bar[2]), label[1], int(label[2]))


def _steps_per_epoch(epochs: list[int], bar: _Bar | None, given: int | None) -> int | None:
    """`max_steps` may cut the last epoch short, so a bar's length over its number of epochs is not sure by itself."""
    even = bar.length // bar.epochs if bar and bar.length % bar.epochs == 0 else None
    if bar and bar.step == bar.length and bar.epoch == str(bar.epochs):
        return even
    # Where gradient accumulation does not divide an epoch, older Trainers end the first one at 0.99 and call it 0.
    if epochs != list(range(1, len(epochs) + 1)):
        return None
    if bar and "." in bar.epoch and (epoch := float(bar.epoch)):  # it is still running, and one step ahead of its epoch
        least = math.ceil((bar.step - 1) / (epoch + 0.005))
        most = math.floor((bar.step - 1) / (epoch - 0.005))
        return least if least == most else given
    has_stopped_early = bar and even and bar.step == float(bar.epoch) * even
    return even if has_stopped_early else given


def _ends_within_an_epoch(bar: _Bar, last_epoch: int, per_epoch: int | None) -> bool:
    """Such an epoch is rounded down, so the last evaluation takes the line of the one before."""
    if bar.epoch != str(last_epoch) or last_epoch == bar.epochs:
        return False
    return bar.step == bar.length or bool(per_epoch and bar.step > last_epoch * per_epoch + 1)


def _with_steps(table: Table, bar: _Bar | None, hints: Hints) -> Table:
    """The table with the step at which each of its epochs ended, if all of those steps are sure."""
    if table.has_steps or (hints.step_key or "").lower() in ("epoch", "train/epoch"):
        return table
    epochs = table.counts()
    steps = dict[int, int]()
    cut = None
    per_epoch = _steps_per_epoch(epochs, bar, hints.steps_per_epoch)
    if bar and epochs and _ends_within_an_epoch(bar, epochs[-1], per_epoch):
        cut = epochs.pop()
        steps[cut] = bar.step
    if epochs and not (per_epoch and 0 <= min(epochs) <= max(epochs) * per_epoch <= (bar.step if bar else 2**62)):
        return table
    steps |= {epoch: epoch * (per_epoch or 0) for epoch in epochs}
    return replace(table, steps_of_epochs=steps, cut_epoch=cut)


def _in_page(page: str, logging: Logging, hints: Hints, file: Place) -> Iterator[Training]:
    for above, text in pairwise(page.split("<table")):
        lines = [
            [html.unescape(cell).strip() for cell in re.findall(r"<t[hd]>([^<]*)", line)]
            for line in text.split("<tr")[1:]
        ]
        if not (lines and is_results(lines[0])):
            continue
        if lines[0][0] == TRAINING_LOSS:  # `evaluate()` outside a training
            why = "since the notebook does not show of which checkpoint and data `evaluate()` made it"
            message = f"{counted(len(lines) - 1, 'evaluation')} left out, {why}"
            yield Training(History(), notes=Note.loss("evaluations_left_out", message, len(lines) - 1, of="points"))
            continue
        table = _with_steps(Table(lines[0], lines[1:], ".6f", logging), _bar_in(above), hints)
        bar = _BAR.search(above)
        yield replace(training_of(table, hints, file), lengths=(int(bar[2]),) if bar and table.has_steps else ())


@contextmanager
def _as_file(printed: str) -> Iterator[Place]:
    with tempfile.TemporaryDirectory() as folder:
        console = place(folder) / "cell.log"
        console.write(printed.removesuffix("\n").encode(errors="replace") + b"\n")
        yield console


def _fits_its_speed(training: Training) -> bool:
    """Whether the training has as many steps as its closing row implies."""
    runtime, speed = (training.history.curve(f"train/train_{name}")[1] for name in ("runtime", "steps_per_second"))
    if not (len(runtime) and len(speed)):
        return True
    slack = speed_slack(runtime[-1], speed[-1]) + 1
    return bool(abs(runtime[-1] * speed[-1] - training.history.highest_step) <= slack)


def _in_streams(printed: str, logging: Logging, hints: Hints, read_console: ReadConsole, where: str) -> list[Training]:
    if not _DIGIT.search(printed):
        return []
    with _as_file(printed) as console:
        try:
            if logging.steps:
                trainings = read_console(console, replace(hints, logging_steps=logging.steps), False)
                # A cell can be edited after it has run.
                if all(len(training.history) and _fits_its_speed(training) for training in trainings):
                    return trainings
            return read_console(console, hints, False)
        except PermanentError as error:
            message = f"left out: {str(error).replace(str(console), where)}"
            return [Training(History(), notes=Note.loss("rows_left_out", message, of="points"))]


def _with_printed(table: Training, printed: Training) -> Training:
    """A callback may print the rows as well, and then has more of them."""
    from_table = without_repeated_losses(table.history) if LOSS in printed.history.series else table.history
    only_printed = points_lacking(
        [Run(name="", history=from_table)], printed.history, table.rounded + printed.rounded
    ).history
    both = History.join([from_table, only_printed])
    history = as_trainer_history(both.reordered(np.lexsort((both.is_ending, both.steps))))
    notes = [note for note in table.notes if from_table is table.history or note.kind != "last_logged_loss"]
    return replace(table, history=history, formats=table.formats | printed.formats, notes=notes + printed.notes)


def _without_duplicates(tables: list[Training], printed: list[Training]) -> list[Training]:
    """The trainings of one cell. One that is both shown as a table and printed counts once."""
    tables = list(tables)
    others = []
    for training in printed:
        for at, table in enumerate(tables):
            shared = overlap(table.history, training.history, table.rounded + training.rounded)
            if shared.agreed and shared.conflict is None:
                tables[at] = _with_printed(table, training)
                break
        else:
            others.append(training)
    return tables + others


def _joined(by_cell: list[Training], file: Place) -> list[Training]:
    """A Trainer may be resumed in a later cell. Of other loops that is not sure, so each cell's is a run."""
    trainings: list[Training] = []
    with_points = [training for training in by_cell if len(training.history)]
    for can_resume, group in groupby(with_points, lambda training: training.trainer and not training.axis):
        attempts = list(group)
        trainings += stitch(attempts, [], file) if can_resume else attempts
    first, *others = trainings or [Training(History())]
    notes = [note for training in by_cell if not len(training.history) for note in training.notes]
    return [replace(first, notes=list(dict.fromkeys(notes + first.notes))), *others]


def consoles(file: Place) -> Iterator[Place]:
    """What each cell has printed that may show a training. Such a file lasts until the next is asked for."""
    for cell in _cells(file):
        if _DIGIT.search(printed := _EVALUATION.sub("", cell.printed)):
            with _as_file(printed) as console:
                yield console


def read(file: Place, hints: Hints, read_console: ReadConsole) -> list[Training]:
    cells = _cells(file)
    hints = replace(hints, growing=False)
    logging = Logging.set_in("\n".join(cell.code for cell in cells))
    trainings: list[Training] = []
    for number, cell in enumerate(cells, 1):
        tables = [table for page in cell.pages for table in _in_page(page, logging, hints, file)]
        trainings += _without_duplicates(
            tables, _in_streams(cell.printed, logging, hints, read_console, f"cell {number} of {file}")
        )
    if not trainings:  # so the user has named it
        with _as_file("\n".join(cell.printed for cell in cells)) as console:
            trainings = read_console(console, hints, True)
    return _joined(trainings, file)

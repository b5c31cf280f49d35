"""Makes trainings of a table's rows, once each has its curve and its step."""

from dataclasses import replace

import numpy as np

from ....model import Bools, Floats, History, Ints, Note, Text, canonical
from ....storage import Place
from ....toolkit.conventions import as_trainer_history, is_measurement
from ....toolkit.readers import unused_name
from ..attempts import (
    at_steps,
    attempts_in,
    mixed_runs_error,
    out_of_order_rows,
    stitch,
    with_unended_line,
    without_out_of_order_rows,
)
from ..axis import Axis, filled
from ..training import (
    WRAPPER_STEP_KEYS,
    Hints,
    Training,
    are_trainer_keys,
    lines_left_out,
    no_step_note,
    trainer_name,
)
from .columns import Columns
from .sheet import Sheet


def _texts(sheet: Sheet, positions: Ints, is_placed: Bools, is_kept: Bools) -> list[tuple[int, Text]]:
    """The text cells, each with its row's number. One without a row begins the next attempt if its step went back."""
    if not sheet.texts:
        return []
    texts = []
    rows = np.cumsum(is_kept) - 1
    reached = filled(np.where(is_kept, positions, np.nan))
    rows += ~(reached <= positions)
    for at in np.flatnonzero(is_placed).tolist():
        line = int(sheet.lines[at])
        row = int(rows[at])
        step = int(positions[at])
        texts += [(row, Text(step, name, cells[line])) for name, cells in sheet.texts.items() if line in cells]
    return texts


def _refuse_mixed_runs(history: History, file: Place, per_step: int) -> None:
    """Two rows at a step may be a resume. Where that goes on, they are two things that the table does not name."""
    for name, (rows, values) in history.series.items():
        steps = history.steps[rows]
        again = (np.diff(steps) == 0) & (np.diff(canonical(values)) != 0) & (steps[1:] > steps.min())
        if len(np.unique(steps[1:][again])) > 1 and name != "epoch" and not is_measurement(name):
            raise mixed_runs_error(file, int(steps[1:][again][0]) // per_step)


def _rounded_by_swift(history: History) -> dict[str | None, str]:
    is_short = {
        name: np.allclose(series.values, series.values.round(8), 1e-15, 0, True)
        for name, series in history.series.items()
    }
    return {name: ".8f" for name in history.series if is_short[name]}


def _has_values(sheet: Sheet, columns: Columns, counter: str | None) -> Bools:
    # LLaMA-Factory ends with a row that has only its progress.
    idle = {"epoch", "num_input_tokens_seen", counter} if sheet.is_json else set()
    if sheet.name:  # the row may be another run's
        idle.update(columns)
    has_values = np.zeros(len(sheet), np.bool_)
    for name in sheet.numbers.series.keys() - idle:
        has_values[sheet.numbers.series[name].rows] = True
    return has_values


def _unplaced(sheet: Sheet, columns: Columns, axis: Axis, is_placed: Bools) -> list[Note]:
    why = f"since {columns.epoch if axis.is_epoch else columns.step or columns.epoch} is not a whole number"
    if not axis.is_epoch and (~is_placed & ~np.isnan(sheet.column(columns.epoch))).any():
        why += "; --steps-per-epoch N positions those that end an epoch"
    return lines_left_out(sheet.lines[~is_placed].tolist(), why)


def _with_one_epoch_a_step(history: History, name: str) -> History:
    """Drops an epoch that repeats at its step, as it does where each label has a row of its own."""
    steps, epochs = history.curve(name)
    is_new = np.append(True, (steps[1:] != steps[:-1]) | (epochs[1:] != epochs[:-1]))
    return history.pick(dict.fromkeys(history.series) | {name: is_new})


def _with_trainer_names(history: History) -> History:
    renamed: dict[str, str] = {}
    for name in history.series:
        renamed[name] = unused_name(trainer_name(name), set(renamed.values()))
    return as_trainer_history(history.renamed(renamed))


def _with_lengths(attempts: list[Training], rows: History, totals: Floats) -> list[Training]:
    """An attempt's last row says of how many steps it is one. `totals` has that for each of `rows`."""
    has_total = totals > 0
    keys = zip(rows.times_ms[has_total].tolist(), rows.steps[has_total].tolist(), strict=True)
    lengths = dict(zip(keys, totals[has_total].astype(np.int64).tolist(), strict=True))
    with_lengths = []
    for attempt in attempts:
        length = lengths and lengths.get((int(attempt.history.times_ms[-1]), attempt.history.last_step))
        with_lengths.append(replace(attempt, lengths=(length,)) if isinstance(length, int) else attempt)
    return with_lengths


def _as_one_training(history: History, sheet: Sheet, counter: str | None, axis: Axis) -> Training:
    """All rows, before attempts are told apart. A Trainer's keys get the names that its state gives them."""
    has_steps = bool(counter) and not axis.is_epoch
    if not (counter in WRAPPER_STEP_KEYS or (has_steps and are_trainer_keys(history.series))):
        return Training(history, name=sheet.name, axis=axis.name)
    history = _with_trainer_names(history)
    is_from_swift = sheet.is_json and (counter or "").startswith("global_step")
    formats = _rounded_by_swift(history) if is_from_swift else {}
    return Training(history, trainer=True, formats=formats, name=sheet.name, axis=axis.name)


def _at_steps(trainings: list[Training], axis: Axis, unended: Ints) -> list[Training]:
    """The trainings with steps for positions. `unended` has the position of a last line without a line end, if any."""
    trainings = [at_steps(training, axis.per_step) for training in trainings]
    for position in unended.tolist():
        trainings[-1] = with_unended_line(trainings[-1], position // axis.per_step)
    return trainings


def trainings_on(
    sheet: Sheet, columns: Columns, axis: Axis, hints: Hints, file: Place, *, has_labels: bool, is_export: bool
) -> list[Training]:
    """One run's trainings. A tracker's export has no attempts: what it has twice was stored twice."""
    is_placed = (np.abs(axis.positions) < 2**63) & (axis.positions % 1 == 0)
    positions = np.where(is_placed, axis.positions, 0).astype(np.int64)
    totals = sheet.column(columns.total)
    notes = axis.notes + _unplaced(sheet, columns, axis, is_placed)
    counter = columns.epoch if axis.is_epoch else columns.step
    sheet = sheet.without([columns.total, counter if counter != hints.step_key else None])
    sheet = replace(sheet, texts={name: cells for name, cells in sheet.texts.items() if name not in columns})
    is_kept = is_placed & _has_values(sheet, columns, counter)
    if not sheet.is_json and (~is_placed).sum() > is_kept.sum():  # the few that fit would do so by chance
        return stitch([], notes + no_step_note("mend the table, or name the column that counts with --step-key"), file)

    history = replace(sheet.numbers, steps=positions).take(is_kept)
    if not is_export and counter not in WRAPPER_STEP_KEYS:
        is_out_of_order = out_of_order_rows(history, at_end=False)
        history, order_notes = without_out_of_order_rows(history, is_out_of_order, file)
        is_kept[np.flatnonzero(is_kept)[is_out_of_order]] = False
        notes += order_notes
    rows = history
    texts = _texts(sheet, positions, is_placed, is_kept)
    if has_labels and columns.epoch and columns.epoch in history.series:
        history = _with_one_epoch_a_step(history, columns.epoch)
    whole = _as_one_training(history, sheet, counter, axis)
    if whole.trainer:
        texts = [(row, text._replace(name=trainer_name(text.name))) for row, text in texts]
    if is_export:
        trainings = [replace(whole, notes=notes, texts=[text for _, text in texts])]
    else:
        if not whole.trainer:
            _refuse_mixed_runs(history, file, axis.per_step)
        attempts = attempts_in(whole, file, texts)
        trainings = stitch(attempts if axis.is_derived else _with_lengths(attempts, rows, totals[is_kept]), notes, file)
    return _at_steps(trainings, axis, positions[is_kept & (sheet.lines == sheet.unended_line)])

"""Makes trainings of a table's rows, once each has its curve and its step."""

from dataclasses import replace

import numpy as np

from ....model import Bools, Floats, History, Ints, Note, Text, canonical
from ....storage import Place
from ....toolkit.conventions import as_trainer_history, is_measurement
from ....toolkit.readers import unused_name
from ..attempts import at_steps, attempts_in, mixture, stitch, stray_rows, with_unended_line, without_strays
from ..axis import Axis, filled
from ..training import (
    WRAPPERS_STEPS,
    Hints,
    Training,
    are_trainer_keys,
    lines_left_out,
    no_axis,
    trainer_name,
)
from .columns import Columns
from .sheet import Sheet


def _texts(sheet: Sheet, places: Ints, is_placed: Bools, is_kept: Bools) -> list[tuple[int, Text]]:
    """Each with its row's number. One without a row of its own begins the next attempt if its step has gone back."""
    if not sheet.texts:
        return []
    found = []
    rows = np.cumsum(is_kept) - 1
    reached = filled(np.where(is_kept, places, np.nan))
    rows += ~(reached <= places)
    for at in np.flatnonzero(is_placed).tolist():
        line = int(sheet.lines[at])
        row = int(rows[at])
        step = int(places[at])
        found += [(row, Text(step, name, cells[line])) for name, cells in sheet.texts.items() if line in cells]
    return found


def _refuse_mixture(history: History, file: Place, per_step: int) -> None:
    """Two rows at a step may be a resume. Where that goes on, they are two things that the table does not name."""
    for name, (rows, values) in history.series.items():
        steps = history.steps[rows]
        again = (np.diff(steps) == 0) & (np.diff(canonical(values)) != 0) & (steps[1:] > steps.min())
        if len(np.unique(steps[1:][again])) > 1 and name != "epoch" and not is_measurement(name):
            raise mixture(file, int(steps[1:][again][0]) // per_step)


def _rounded_by_swift(history: History) -> dict[str | None, str]:
    is_short = {name: np.allclose(it.values, it.values.round(8), 1e-15, 0, True) for name, it in history.series.items()}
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
    why = f"for want of a whole number as {columns.epoch if axis.is_epoch else columns.step or columns.epoch}"
    if not axis.is_epoch and (~is_placed & ~np.isnan(sheet.column(columns.epoch))).any():
        why += "; --steps-per-epoch N places those that end an epoch"
    return lines_left_out(sheet.lines[~is_placed].tolist(), why)


def _with_one_epoch_a_step(history: History, name: str) -> History:
    """Several rows of the table have made each record."""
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
    found = []
    for attempt in attempts:
        length = lengths and lengths.get((int(attempt.history.times_ms[-1]), attempt.history.last_step))
        found.append(replace(attempt, lengths=(length,)) if isinstance(length, int) else attempt)
    return found


def trainings_on(
    sheet: Sheet, columns: Columns, axis: Axis, hints: Hints, file: Place, *, has_labels: bool, is_export: bool
) -> list[Training]:
    """An export has no attempts: what it has twice, its tracker has stored twice."""
    is_placed = (np.abs(axis.places) < 2**63) & (axis.places % 1 == 0)
    places = np.where(is_placed, axis.places, 0).astype(np.int64)
    totals = sheet.column(columns.total)
    notes = axis.notes + _unplaced(sheet, columns, axis, is_placed)
    counter = columns.epoch if axis.is_epoch else columns.step
    sheet = sheet.without([columns.total, counter if counter != hints.step_key else None])
    sheet = replace(sheet, texts={name: cells for name, cells in sheet.texts.items() if name not in columns})
    is_kept = is_placed & _has_values(sheet, columns, counter)
    if not sheet.is_json and (~is_placed).sum() > is_kept.sum():  # the few that fit would do so by chance
        return stitch([], notes + no_axis("mend the table, or name the column that counts with --step-key"), file)

    history = replace(sheet.numbers, steps=places).take(is_kept)
    if not is_export and counter not in WRAPPERS_STEPS and (is_stray := stray_rows(history, at_end=False)).any():
        history, strays = without_strays(history, is_stray, file)
        is_kept[np.flatnonzero(is_kept)[is_stray]] = False
        notes += strays
    rows = history
    texts = _texts(sheet, places, is_placed, is_kept)
    if has_labels and columns.epoch and columns.epoch in history.series:
        history = _with_one_epoch_a_step(history, columns.epoch)
    has_steps = bool(columns.step) and not axis.is_epoch
    is_trainers = counter in WRAPPERS_STEPS or (has_steps and are_trainer_keys(history.series))
    if is_trainers:
        history = _with_trainer_names(history)
        texts = [(row, text._replace(name=trainer_name(text.name))) for row, text in texts]
    is_swifts = is_trainers and sheet.is_json and (counter or "").startswith("global_step")
    formats = _rounded_by_swift(history) if is_swifts else {}
    whole = Training(history, is_trainers, formats=formats, name=sheet.name, axis=axis.name)
    if is_export:
        trainings = [replace(whole, notes=notes, texts=[text for _, text in texts])]
    else:
        if not is_trainers:
            _refuse_mixture(history, file, axis.per_step)
        attempts = attempts_in(whole, file, texts)
        trainings = stitch(attempts if axis.is_derived else _with_lengths(attempts, rows, totals[is_kept]), notes, file)
    trainings = [at_steps(training, axis.per_step) for training in trainings]
    for place in places[is_kept & (sheet.lines == sheet.unended_line)].tolist():
        trainings[-1] = with_unended_line(trainings[-1], place // axis.per_step)
    return trainings

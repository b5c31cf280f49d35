"""The columns that count a table's rows and date them."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....model import Floats, History, Ints, Series, canonical
from ....patterns import lazy_pattern
from ....toolkit.conventions import is_measurement
from ....toolkit.readers import LAST_MOMENT, unused_name
from ..axis import filled
from ..presets import Preset
from ..training import (
    USUAL_STEP_KEYS,
    epoch_name,
    step_names,
)
from ..vocabulary import STEP_WORDS, counts_batches, is_evaluation, step_word_rank
from .sheet import Sheet

_DATES = ("wall time", "wall_time", "_timestamp", "timestamp")

_FRACTION = lazy_pattern(r"\s*(?P<count>\d{1,18}) ?/ ?(?P<total>\d{1,18})\s*")


class Columns(NamedTuple):
    """The names of the columns that count the rows."""

    step: str | None
    epoch: str | None
    total: str | None = None


def _with_fractions(sheet: Sheet, name: str | None, total: str | None) -> Sheet:
    """A counter may be written `5/30`. The 5 becomes its value, and the 30 that of the column `total`."""
    cells = sheet.texts.get(name or "", {})
    fractions = {line: match for line, cell in cells.items() if (match := _FRACTION.fullmatch(str(cell)))}
    if not (name and fractions):
        return sheet
    rows = np.flatnonzero(np.isin(sheet.lines, list(fractions)))
    matches = [fractions[line] for line in sheet.lines[rows].tolist()]
    series = dict(sheet.numbers.series)
    parts = [Series(rows, np.array([float(match["count"]) for match in matches]))]
    if name in series:
        parts.append(series[name])
    series[name] = Series.merge(parts)
    if total:
        series[total] = Series(rows, np.array([float(match["total"]) for match in matches]))
    return sheet.with_series(series)


def with_counters(sheet: Sheet, preset: Preset, step_key: str | None) -> tuple[Sheet, Columns]:
    columns = sheet.columns
    epoch = epoch_name(columns)
    steps = step_names(columns)
    step = preset.step if preset.step in columns else next(iter(steps), None)
    if step and step != preset.step and step.lower() not in USUAL_STEP_KEYS:
        # A count of something else, unless it is needed to tell an epoch's rows apart.
        is_needed = not epoch or (np.diff(sheet.column(epoch)) == 0).any() or counts_batches(step)
        step = step if is_needed and step_key not in columns else None
    step = step or (step_key if step_key in columns and step_key != epoch else None)
    total = unused_name("total", columns)
    sheet = _with_fractions(_with_fractions(sheet, step, total), epoch, None)
    return sheet, Columns(step if step in sheet.numbers.series or not epoch else None, epoch, total)


def with_second_table_below(sheet: Sheet, columns: Columns) -> Sheet:
    """People put an evaluation's steps and values beside the training's, in the first rows."""
    if not columns.step:
        return sheet
    names = list(sheet.numbers.series)
    steps = sheet.column(columns.step)
    for counter in names:
        is_repeated = counter == f"{columns.step}_2"
        if not (
            is_repeated or (is_evaluation(counter) and step_word_rank(re.split("[_/ ]", counter)[-1]) < len(STEP_WORDS))
        ):
            continue
        rows, own_steps = sheet.numbers.series[counter]
        is_ahead = ~(own_steps < steps[rows]) if not is_repeated else np.True_
        if counter == columns.step or rows[-1] >= len(rows) or not is_ahead.all() or (own_steps == steps[rows]).all():
            continue
        moved = names[names.index(counter) :] if is_repeated else [name for name in names if is_evaluation(name)]
        above = sheet.without(moved)
        below = sheet.numbers.pick(dict.fromkeys(moved))
        below = below.renamed({name: name for name in moved} | {counter: columns.step})
        return replace(
            above, numbers=History.join([above.numbers, replace(below, steps=below.steps + sheet.lines[-1])])
        )
    return sheet


def with_times(sheet: Sheet, preset: Preset) -> Sheet:
    """The sheet with its rows' times, from a column of dates or else from the preset's clock."""
    times = sheet.numbers.times_ms.copy()
    for name in sheet.numbers.series:
        if name.lower() not in _DATES:
            continue
        seconds = sheet.column(name)
        seconds = np.where(seconds > LAST_MOMENT, seconds / 1000, seconds)  # MLflow has milliseconds
        is_date = (seconds > 1e9) & (seconds < LAST_MOMENT)
        if is_date.sum() == len(sheet.numbers.series[name].rows):
            times[is_date] = np.rint(seconds[is_date] * 1000)
            return replace(sheet, numbers=replace(sheet.numbers, times_ms=times)).without([name])
    seconds = sheet.column(preset.clock)
    is_time = (seconds >= 0) & (seconds < LAST_MOMENT)
    times[is_time] = np.rint(seconds[is_time] * 1000)
    return replace(sheet, numbers=replace(sheet.numbers, times_ms=times))


def order_of(sheet: Sheet, columns: Columns) -> Floats:
    """A number for each row that rises with its epoch and its step."""
    steps = sheet.column(columns.step)
    epochs = sheet.column(columns.epoch)
    if columns.step is None:
        return epochs
    steps = np.where(np.isnan(steps) | (steps == -1), 2.0**32 - 1, steps) if columns.epoch else steps
    return steps if columns.epoch is None or (epochs % 1 > 0).any() else np.nan_to_num(filled(epochs)) * 2.0**32 + steps


def result_series(sheet: Sheet, columns: Columns) -> list[Series]:
    return [series for name, series in sheet.numbers.series.items() if name not in columns and not is_measurement(name)]


def count_repeats(sheet: Sheet, columns: Columns, label_of_row: "Ints | None" = None) -> int:
    """How many points have the step of an earlier one with another value, in their column and under their label."""
    order = canonical(order_of(sheet, columns))
    count = 0
    labels = np.zeros(len(sheet), np.int64) if label_of_row is None else label_of_row
    for rows, values in result_series(sheet, columns):
        if len(np.unique(order[rows])) < len(rows):
            by_place = np.lexsort((values, order[rows], labels[rows]))
            is_again = (np.diff(order[rows][by_place]) == 0) & (np.diff(labels[rows][by_place]) == 0)
            count += int((is_again & (np.diff(canonical(values)[by_place]) != 0)).sum())
    return count


def labels_alternate(label_of_row: Ints) -> bool:
    """Whether some label comes back after another, so that the rows are not in one block for each label."""
    return int(np.count_nonzero(np.diff(label_of_row))) >= len(np.unique(label_of_row))

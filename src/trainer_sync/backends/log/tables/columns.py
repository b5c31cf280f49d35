"""The columns that count a table's rows and date them."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....model import Floats, History, Ints, Series, canonical
from ....toolkit.conventions import is_measurement
from ....toolkit.readers import LAST_MOMENT, unused_name
from ..axis import filled
from ..presets import Preset
from ..training import (
    USUAL_STEPS,
    epoch_name,
    step_names,
)
from ..vocabulary import STEP_WORDS, counts_batches, is_evaluation, rank_of
from .sheet import Sheet

_DATES = ("wall time", "wall_time", "_timestamp", "timestamp")

_FRACTION = re.compile(r"\s*(\d{1,18}) ?/ ?(\d{1,18})\s*")


class Columns(NamedTuple):
    """Those that count the rows."""

    step: str | None
    epoch: str | None
    total: str | None = None


def _with_fractions(sheet: Sheet, name: str | None, total: str | None) -> Sheet:
    """A counter may be written `5/30`."""
    cells = sheet.texts.get(name or "", {})
    found = {line: parts for line, cell in cells.items() if (parts := _FRACTION.fullmatch(str(cell)))}
    if not (name and found):
        return sheet
    rows = np.flatnonzero(np.isin(sheet.lines, list(found)))
    counts, totals = (np.array([float(found[line][at]) for line in sheet.lines[rows].tolist()]) for at in (1, 2))
    series = dict(sheet.numbers.series)
    series[name] = Series.merge([Series(rows, counts), *filter(None, [series.get(name)])])
    if total:
        series[total] = Series(rows, totals)
    return sheet.with_series(series)


def with_counters(sheet: Sheet, preset: Preset, step_key: str | None) -> tuple[Sheet, Columns]:
    columns = sheet.columns
    epoch = epoch_name(columns)
    steps = step_names(columns)
    step = preset.step if preset.step in columns else next(iter(steps), None)
    if step and step != preset.step and step.lower() not in USUAL_STEPS:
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
        if not (is_repeated or (is_evaluation(counter) and rank_of(re.split("[_/ ]", counter)[-1]) < len(STEP_WORDS))):
            continue
        rows, own_steps = sheet.numbers.series[counter]
        is_ahead = ~(own_steps < steps[rows]) if not is_repeated else np.True_
        if counter == columns.step or rows[-1] >= len(rows) or not is_ahead.all() or (own_steps == steps[rows]).all():
            continue
        moved = names[names.index(counter) :] if is_repeated else [it for it in names if is_evaluation(it)]
        above = sheet.without(moved)
        below = sheet.numbers.pick(dict.fromkeys(moved))
        below = below.renamed({name: name for name in moved} | {counter: columns.step})
        return replace(
            above, numbers=History.join([above.numbers, replace(below, steps=below.steps + sheet.lines[-1])])
        )
    return sheet


def with_times(sheet: Sheet, preset: Preset) -> Sheet:
    times = sheet.numbers.times_ms.copy()
    for name in (name for name in sheet.numbers.series if name.lower() in _DATES):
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
    steps = sheet.column(columns.step)
    epochs = sheet.column(columns.epoch)
    if columns.step is None:
        return epochs
    steps = np.where(np.isnan(steps) | (steps == -1), 2.0**32 - 1, steps) if columns.epoch else steps
    return steps if columns.epoch is None or (epochs % 1 > 0).any() else np.nan_to_num(filled(epochs)) * 2.0**32 + steps


def results_of(sheet: Sheet, columns: Columns) -> list[Series]:
    return [it for name, it in sheet.numbers.series.items() if name not in columns and not is_measurement(name)]


def count_repeats(sheet: Sheet, columns: Columns, which: "Ints | None" = None) -> int:
    """How many points have the step of an earlier one with another value, in their column and under their label."""
    order = canonical(order_of(sheet, columns))
    count = 0
    labels = np.zeros(len(sheet), np.int64) if which is None else which
    for rows, values in results_of(sheet, columns):
        if len(np.unique(order[rows])) < len(rows):
            by_place = np.lexsort((values, order[rows], labels[rows]))
            is_again = (np.diff(order[rows][by_place]) == 0) & (np.diff(labels[rows][by_place]) == 0)
            count += int((is_again & (np.diff(canonical(values)[by_place]) != 0)).sum())
    return count


def alternate(which: Ints) -> bool:
    return int(np.count_nonzero(np.diff(which))) >= len(np.unique(which))

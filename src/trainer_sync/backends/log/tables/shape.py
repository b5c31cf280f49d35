"""Decides a table's shape: what counts its rows, whose they are, and in which order. Only then does it make curves."""

from dataclasses import replace

import numpy as np

from ....model import Bools, Floats, History, Ints, Note
from ....storage import Place
from ..attempts import stitch
from ..axis import Axis, Counters, axis_of, filled
from ..params import params_from_file
from ..presets import Preset, for_table
from ..text import plain_name
from ..training import (
    WRAPPER_STEP_KEYS,
    Hints,
    Training,
    are_trainer_keys,
    is_dated,
    lines_left_out,
    no_step_note,
)
from ..vocabulary import counts_batches, is_global
from .columns import (
    Columns,
    count_repeats,
    labels_alternate,
    order_of,
    result_series,
    with_counters,
    with_second_table_below,
    with_times,
)
from .curves import trainings_on
from .labels import chart_runs, has_value, labelled, name_columns, runs_in
from .sheet import Sheet


def in_order(sheet: Sheet, columns: Columns, labels: Ints) -> Sheet:
    """People sort tables, and some tools put the newest row first. A resume goes back only now and then."""
    order = order_of(sheet, columns)
    rises = np.diff(order[~np.isnan(order)])
    if (rises >= 0).all():
        return sheet
    is_in_blocks = len(np.unique(labels)) > 1 and not labels_alternate(labels)
    own_rises = np.diff(order[max((series.rows for series in result_series(sheet, columns)), key=len, default=[])])
    if (rises <= 0).all() and not is_in_blocks:
        rows = np.arange(len(sheet))[::-1]
    elif (is_in_blocks or 4 * (own_rises < 0).sum() > len(own_rises) + 3) and not count_repeats(sheet, columns):
        rows = np.argsort(order, kind="stable")
    else:
        return sheet
    return sheet.reordered(rows)


def _steps_that_are_epochs(steps: Floats, epochs: Floats, is_evaluation_row: Bools) -> Bools:
    """MMEngine gives an evaluation the epoch as its step, unless it trains by iterations."""
    has_epoch = is_evaluation_row & (steps == filled(epochs))
    has_step = is_evaluation_row & (steps == filled(np.where(is_evaluation_row, np.nan, steps)))
    is_by_epoch = 2 * has_epoch.sum() >= is_evaluation_row.sum() > has_step.sum()
    return np.asarray(has_epoch & is_by_epoch)


def table_axis(sheet: Sheet, columns: Columns, evaluations: Ints, preset: Preset, hints: Hints) -> Axis:
    steps = sheet.column(columns.step)
    epochs = sheet.column(columns.epoch)
    if preset.evaluations_lack:
        is_epoch = _steps_that_are_epochs(steps, epochs, np.isnan(sheet.column(preset.evaluations_lack)))
        epochs = np.where(is_epoch, steps, epochs)
        steps = np.where(is_epoch, np.nan, steps)
    step = columns.step or ""
    is_whole = step in (preset.step, hints.step_key, *WRAPPER_STEP_KEYS) or is_global(step.rpartition("/")[2])
    if is_whole or (step and are_trainer_keys(sheet.numbers.series)):
        return Axis(steps)
    steps[(steps == -1) & ~np.isnan(epochs)] = np.nan  # sentence-transformers' end of an epoch
    # An evaluation's row may count its own batches.
    training = np.where(evaluations == 0, steps, np.nan)
    if not np.isnan(training).all():
        for kind in np.unique(evaluations[evaluations > 0]).tolist():
            rows = evaluations == kind
            is_behind = steps[rows] < filled(training)[rows]
            if 2 * is_behind.sum() > rows.sum() and not np.isnan(epochs[rows]).any():
                steps[rows] = np.nan
    counters = Counters(steps, epochs, sheet.column(columns.total), evaluations, bool(step) and counts_batches(step))
    return axis_of(counters, preset, hints.steps_per_epoch)


def _of_one_run(
    sheet: Sheet, columns: Columns, names: list[str], preset: Preset, hints: Hints, file: Place
) -> list[Training]:
    sheet, labels, evaluations, has_labels = labelled(sheet, columns, names, preset)
    lines = sheet.lines
    # A tracker lists a run curve by curve, or at least dates each point.
    is_export = bool(names) and bool(not labels_alternate(labels) or is_dated(sheet.numbers))
    if is_export:
        sheet = sheet.reordered(np.lexsort((order_of(sheet, columns), sheet.numbers.times_ms)))
    elif not preset.evaluations_lack:  # else its evaluations' steps may be epochs
        sheet = in_order(sheet, columns, labels)
    axis = table_axis(sheet, columns, evaluations[lines.searchsorted(sheet.lines)], preset, hints)
    return trainings_on(sheet, columns, axis, hints, file, has_labels=has_labels, is_export=is_export)


def trainings_of(sheet: Sheet, file: Place, hints: Hints, notes: list[Note]) -> list[Training]:
    preset = for_table(plain_name(file), {*sheet.columns, *(name.partition("/")[0] for name in sheet.columns)})
    sheet = sheet.without([name for name in sheet.columns if name.partition("/")[0] in preset.no_curves])
    if preset.wrapper:
        sheet = sheet.renamed(lambda name: name.removeprefix(f"{preset.wrapper}/"))
    sheet, columns = with_counters(with_times(sheet, preset), preset, hints.step_key)
    if not (columns.step or columns.epoch):
        why = (
            no_step_note("no row has a step or an epoch. Name the key that counts with --step-key")
            if len(sheet)
            else []
        )
        return stitch([], notes + why, file)
    sheet = with_second_table_below(sheet, columns)
    names = name_columns(sheet, columns)
    if names:
        has_name = np.isin(sheet.lines, [line for name in names for line in sheet.texts[name]])
        notes = notes + lines_left_out(sheet.lines[~has_name].tolist(), "since the metric's name is missing")
        is_point = has_name & has_value(sheet)
        notes += lines_left_out(sheet.lines[has_name & ~is_point].tolist(), "since the value is empty")
        sheet = sheet if is_point.all() else sheet.take(is_point)
    trainings = []
    for part in chart_runs(sheet):
        for run in runs_in(part, columns, names):
            trainings += _of_one_run(run, columns, names, preset, hints, file)
    return _with_notes_and_params(trainings, notes, file, preset)


def _with_notes_and_params(trainings: list[Training], notes: list[Note], file: Place, preset: Preset) -> list[Training]:
    """The trainings that have points. The first one carries the table's notes, and those of the trainings without."""
    notes = [*notes, *(note for training in trainings if not len(training.history) for note in training.notes)]
    first, *others = [training for training in trainings if len(training.history)] or [Training(History())]
    params = params_from_file(file, preset, notes)
    return [replace(training, params=params) for training in (replace(first, notes=notes + first.notes), *others)]

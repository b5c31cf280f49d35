"""The order of a table's rows, and the step of each."""

import numpy as np

from ....model import Bools, Floats, Ints
from ..axis import Axis, Counters, axis_of, filled
from ..presets import Preset
from ..sheet import Sheet
from ..training import (
    WRAPPERS_STEPS,
    Hints,
    are_trainer_keys,
)
from ..vocabulary import counts_batches, is_global
from .columns import Columns, alternate, count_repeats, order_of, results_of


def in_order(sheet: Sheet, columns: Columns, kinds: Ints) -> Sheet:
    """People sort tables, and some tools put the newest row first. A resume goes back only now and then."""
    order = order_of(sheet, columns)
    rises = np.diff(order[~np.isnan(order)])
    if (rises >= 0).all():
        return sheet
    is_in_blocks = len(np.unique(kinds)) > 1 and not alternate(kinds)
    own_rises = np.diff(order[max((it.rows for it in results_of(sheet, columns)), key=len, default=[])])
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
    is_whole = step in (preset.step, hints.step_key, *WRAPPERS_STEPS) or is_global(step.rpartition("/")[2])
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

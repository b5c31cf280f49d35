"""Decides a table's shape: what counts its rows, whose they are, and in which order. Only then does it make curves."""

from dataclasses import replace

import numpy as np

from ....model import History, Note
from ....storage import Place
from ..attempts import stitch
from ..params import params_beside
from ..presets import Preset, for_table
from ..sheet import Sheet
from ..text import plain_name
from ..training import (
    Hints,
    Training,
    lines_left_out,
    no_axis,
)
from .columns import Columns, alternate, order_of, with_counters, with_second_table_below, with_times
from .curves import trainings_on
from .owners import chart_runs, labelled, name_columns, runs_in
from .placing import in_order, table_axis


def _of_one_run(
    sheet: Sheet, columns: Columns, names: list[str], preset: Preset, hints: Hints, file: Place
) -> list[Training]:
    sheet, labels, evaluations, has_labels = labelled(sheet, columns, names, preset)
    lines = sheet.lines
    # A tracker lists a run curve by curve, or at least dates each point.
    is_export = bool(names) and bool(not alternate(labels) or sheet.numbers.times_ms.min() > 1e12)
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
        why = no_axis("no row has a step or an epoch. Name the key that counts with --step-key") if len(sheet) else []
        return stitch([], notes + why, file)
    sheet = with_second_table_below(sheet, columns)
    names = name_columns(sheet, columns)
    if names:
        has_name = np.isin(sheet.lines, [line for name in names for line in sheet.texts[name]])
        notes = notes + lines_left_out(sheet.lines[~has_name].tolist(), "as naming no metric")
        sheet = sheet if has_name.all() else sheet.take(has_name)
    trainings = []
    for part in chart_runs(sheet):
        for run in runs_in(part, columns, names):
            trainings += _of_one_run(run, columns, names, preset, hints, file)
    notes = [*notes, *(note for training in trainings if not len(training.history) for note in training.notes)]
    first, *others = [training for training in trainings if len(training.history)] or [Training(History())]
    params = params_beside(file, preset, notes)
    return [replace(it, params=params) for it in (replace(first, notes=notes + first.notes), *others)]

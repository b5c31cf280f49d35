"""Reads the table that DVCLive keeps for each metric, and makes one history of them."""

import csv
import io
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import History, Ints, Note, Series, Text, counted
from ...storage import Place, as_text
from ...toolkit.curves import Curve
from ...toolkit.readers import LAST_MOMENT, integers_rounded, is_rounded, number, refuse_lfs_pointer

NO_TIME = 0
_MAX_BYTES = 2**30
_FIRST_DATE_MS = 10**12
_BOOLEANS = {"True": 1.0, "False": 0.0}
_NOT_WHOLE = "trackers take only whole steps"
_MISSHAPEN = "a row must be a step and a value, with a tab between them"
_CUT = "the last line has no line end, and may be cut short. If it is whole, add one"


def as_number(value: Any) -> float | None:
    return _BOOLEANS[value] if isinstance(value, str) and value in _BOOLEANS else number(value)


def is_same_value(one: Any, other: Any) -> bool:
    if as_number(one) is None:
        return str(one) == str(other)
    return repr(as_number(one)) == repr(as_number(other))  # NaN equals NaN


@dataclass
class Table:
    """One metric's rows, in the order of the file."""

    name: str
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    times_ms: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    texts: list[Text] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    large_integers: int = 0

    @property
    def curve(self) -> Curve:
        return Curve(np.asarray(self.steps), np.asarray(self.times_ms), np.asarray(self.values))

    def add(self, cells: list[str]) -> None:
        """`timestamp=True` is an option of each call, so a row need not have the header's width."""
        time_ms = number(cells[0]) if len(cells) == 3 else None
        if time_ms and _FIRST_DATE_MS <= time_ms < LAST_MOMENT * 1000:
            cells = cells[1:]
        step = number(cells[0])
        if len(cells) != 2 or step is None:
            self.left_out[_MISSHAPEN] += 1
        elif not step.is_integer() or abs(step) >= 2**53:
            self.left_out[_NOT_WHOLE] += 1
        elif (value := as_number(cells[1])) is None:
            self.texts.append(Text(int(step), self.name, cells[1]))
        else:
            self.steps.append(int(step))
            self.times_ms.append(int(time_ms or NO_TIME))
            self.values.append(value)
            self.large_integers += is_rounded(cells[1], value)

    def notes(self) -> list[Note]:
        notes = integers_rounded(self.large_integers)
        for cause, count in self.left_out.items():
            text = f"{counted(count, 'row')} of {self.name} left out: {cause}"
            notes += Note.loss("rows_left_out", text, count, of="points")
        return notes


def _rows(text: str, file: Place) -> list[list[str]]:
    try:
        return [row for row in csv.reader(io.StringIO(text, newline=""), delimiter="\t") if any(map(str.strip, row))]
    except csv.Error as error:
        raise PermanentError(f"{file} is not a table: {error}.") from error


def read_table(file: Place, name: str, last_value: Any, *, is_growing: bool) -> Table:
    """`last_value` is the one in `metrics.json`. Only that can show a line without its end to be whole."""
    data = file.read(_MAX_BYTES)
    refuse_lfs_pointer(data, file)
    text = as_text(data)
    rows = _rows(text, file)
    table = Table(name)
    is_unended = not text.endswith(("\n", "\r"))
    if not rows or (len(rows) == 1 and is_unended):
        return table
    header = [cell.strip().lower() for cell in rows[0]]
    if header[:-1] not in (["step"], ["timestamp", "step"]):
        raise PermanentError(f"{file} does not begin with `step`, a tab and the metric's name.")
    if is_unended and not (len(rows[-1]) == len(header) and is_same_value(rows[-1][-1], last_value)):
        rows.pop()
        if not is_growing:
            table.left_out[_CUT] += 1
    for row in rows[1:]:
        if row != rows[0]:
            table.add(row)
    return table


def _sort_keys(steps: Ints) -> Ints:
    """For each point: how often the step has fallen, the step, and how many points came just before at that step."""
    change = np.diff(steps, prepend=steps[0])
    positions = np.arange(len(steps))
    first_at_step = np.maximum.accumulate(np.where(change != 0, positions, 0))
    return np.stack([np.cumsum(change < 0), steps, positions - first_at_step])


def history_of(curves: Mapping[str, Curve]) -> History:
    """Points at one step share a record, and each curve keeps its order. A record without a time has `NO_TIME`."""
    curves = {name: curve for name, curve in curves.items() if len(curve.steps)}
    if not curves:
        return History()
    keys = np.concatenate([_sort_keys(curve.steps) for curve in curves.values()], axis=1)
    order = np.lexsort(keys[::-1])
    begins_record = np.append(True, np.diff(keys[:, order]).any(axis=0))
    rows = np.empty(len(order), np.int64)
    rows[order] = np.cumsum(begins_record) - 1
    steps = keys[1, order][begins_record]
    times_ms = np.full(len(steps), NO_TIME)
    series = {}
    for name, curve in curves.items():
        own, rows = np.split(rows, [len(curve.steps)])
        series[name] = Series(own, curve.values)
        times_ms[own] = np.maximum(times_ms[own], curve.times_ms)
    return History(steps, times_ms, series)

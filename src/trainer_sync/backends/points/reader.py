"""Reads the table back, also after pandas or a spreadsheet has sorted, filtered and saved it."""

import csv
import io
import json
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...errors import PermanentError, brief
from ...model import History, Note, Run, Series, listed
from ...model.run import TIMES_TAG
from ...storage import Place
from ...storage.encoding import as_text
from .description import described, with_original_ids
from .detect import COLUMNS, FRAME_COLUMNS, is_frame
from .writer import require_arrow, unmarked

Row = tuple[Any, ...]
"""The cells in the order of `COLUMNS`. An empty one is None or empty text."""
_EMPTY = (None, "")
_NOT_IN_A_FRAME = {"record": "", "estimated_time": "", "trainer_sync": "{}"}
"""The cells that stand in for these columns."""


class _Record(NamedTuple):
    number: int
    step: int
    time_ms: int | None
    epoch: float


def _float(cell: Any) -> float:
    """pandas saves NaN as an empty cell."""
    return math.nan if cell in _EMPTY else float(cell)


def _whole(cell: Any) -> int:
    """pandas saves 10 as 10.0 in a column with an empty cell."""
    number = Decimal(cell)
    if number != int(number) or not -(2**63) <= number < 2**63:
        raise ValueError(f"{cell} is not a whole number of 64 bits")
    return int(number)


def _milliseconds(cell: Any) -> int | None:
    if cell in _EMPTY:
        return None
    moment = cell if isinstance(cell, datetime) else datetime.fromisoformat(cell)
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


@dataclass
class _Points:
    """Those of one run, as they come."""

    fields: dict[str, Any] | None = None
    records: list[_Record] = field(default_factory=list)
    places: dict[Row, int] = field(default_factory=dict)
    """Where in `records` the one with these cells is."""
    curves: "dict[str, tuple[array[int], array[float]]]" = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    has_estimates: bool = False

    def add(self, row: Row) -> None:
        _, metric, step, epoch, time, value, number, estimate, description = row
        if description:
            fields = dict(json.loads(description))
            if self.fields not in (None, fields):
                raise ValueError("a second run has this name, so rename one")
            self.fields = fields
        if step not in _EMPTY:
            cells = number, step, time or estimate
            if (place := self.places.get(cells)) is None:
                place = self.places[cells] = len(self.records)
                self.has_estimates |= not time
                order = 2**63 - 1 if number in _EMPTY else _whole(number)  # a row that somebody has added comes last
                self.records.append(_Record(order, _whole(step), _milliseconds(time or estimate), _float(epoch)))
            curve = self.curves.get(metric or "") or self.curves.setdefault(metric or "", (array("q"), array("d")))
            curve[0].append(place)
            curve[1].append(_float(value))
        elif number not in _EMPTY:
            raise ValueError("its step is empty")
        elif metric or value not in _EMPTY:
            if (metric or "") in self.scores:
                raise ValueError(f"{metric} has a second value without a step")
            self.scores[metric or ""] = _float(value)

    def _history(self, order: list[int], times: list[int]) -> History:
        new_row = np.argsort(np.array(order, np.int64))
        series = {}
        for name, (places, values) in self.curves.items():
            rows = new_row[np.asarray(places)]
            rising = np.argsort(rows)
            if not np.diff(rows[rising]).all():
                raise ValueError(f"{name} has two values in one record")
            series[name] = Series(rows[rising], np.asarray(values)[rising])
        epochs = np.array([self.records[at].epoch for at in order])
        name = (self.fields or {}).get("epoch_key") or "epoch"
        has_epoch = np.flatnonzero(~np.isnan(epochs))
        if len(has_epoch) and not {name, "train/epoch"} & series.keys():  # its own rows were filtered out
            series[name] = Series(has_epoch, epochs[has_epoch])
        steps = np.array([self.records[at].step for at in order], np.int64)
        return History(steps, np.array(times, np.int64), series)

    def as_run(self, label: str, written_ms: int) -> Run:
        order = sorted(range(len(self.records)), key=lambda at: self.records[at][:2])
        records = [self.records[at] for at in order]
        times_ms = [record.time_ms for record in records if record.time_ms is not None]
        latest = max(times_ms, default=written_ms)
        history = self._history(order, [latest if record.time_ms is None else record.time_ms for record in records])
        run = described(self.fields or {}, label, history, np.array([record.number for record in records], np.int64))
        if run.has_logged_times and (len(times_ms) < len(records) or (self.has_estimates and not self.fields)):
            run = run.replace(tags=run.tags | {TIMES_TAG: "mixed" if self.fields else "estimated"})
        if self.fields is None:
            text = "its params, tags and status are left out, since no row with the column trainer_sync is left"
            run = run.replace(status="incomplete", notes=Note.warning("rows_left_out", text))
        return run.replace(scores=self.scores)


def _positions(header: list[str], file: Place, notes: list[Note]) -> list[int]:
    if lacking := [name for name in COLUMNS if name not in header]:
        raise PermanentError(f"{file} lacks the column {listed(lacking)}. Write it again with `show --points`.")
    # The one without a name is pandas' index.
    others = [name for name in header if name not in (*COLUMNS, "", "__index_level_0__")]
    notes += Note.loss(
        "columns_left_out", f"columns that were added are left out: {listed(others)}", len(others), of="columns"
    )
    return [header.index(name) for name in COLUMNS]


def _csv_rows(file: Place, notes: list[Note]) -> Iterator[Row]:
    with file.open() as stream:
        text = as_text(stream.read())
    separator = max(",;\t", key=text[: text.find("\n")].count)
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # a description has all the params
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    header = next(lines, [])
    absent = _NOT_IN_A_FRAME if is_frame(header) else {}
    cells = itemgetter(*_positions([*header, *absent], file, notes))
    for line in filter(any, lines):
        if len(line) != len(header):
            raise ValueError(f"it has {len(line)} cells, and the header {len(header)}")
        run, metric, step, epoch, time, value, number, estimate, description = cells([*line, *absent.values()])
        if separator != ",":  # such a locale has a decimal comma
            epoch = epoch.replace(",", ".")
            value = value.replace(",", ".")
        if "'" in run or "'" in metric or description:
            run, metric, description = map(unmarked, (run, metric, description))
        yield run, metric, step, epoch, time, value, number, estimate, description


def _parquet_rows(file: Place, notes: list[Note]) -> Iterator[Row]:
    require_arrow()
    import pyarrow.parquet

    with file.open() as stream:
        reader = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        absent = _NOT_IN_A_FRAME if is_frame(reader.schema_arrow.names) else {}
        _positions([*reader.schema_arrow.names, *absent], file, notes)
        present = list(FRAME_COLUMNS if absent else COLUMNS)
        for batch in reader.iter_batches(columns=present, use_threads=False):
            for row in zip(*(batch[name].to_pylist() for name in present), strict=True):
                yield (*row, *absent.values())


def read_runs(file: Place) -> list[Run]:
    notes: list[Note] = []
    by_label: dict[str, _Points] = {}
    rows = (_parquet_rows if file.name.lower().endswith(".parquet") else _csv_rows)(file, notes)
    written_ms = int((file.stat().mtime or 0) * 1000)
    done = 0
    try:
        for row in rows:
            (by_label.get(row[0]) or by_label.setdefault(row[0], _Points())).add(row)
            done += 1
    except (ValueError, TypeError, ArithmeticError, csv.Error) as error:
        cause = "a step or a record is not a whole number" if isinstance(error, ArithmeticError) else brief(error)
        raise PermanentError(f"{file}, row {done + 2}: {cause}. Correct it, or write the table again.") from None
    runs = []
    for label, points in by_label.items():
        try:
            run = points.as_run(label or "run", written_ms)
            runs.append((run.replace(origin=file.resolved, notes=[*notes, *run.notes]), points.fields or {}))
        except (ValueError, TypeError) as error:
            raise PermanentError(
                f"{file}, run {label}: {brief(error)}. Correct it, or write the table again."
            ) from None
    return sorted(with_original_ids(runs), key=lambda run: run.depth)

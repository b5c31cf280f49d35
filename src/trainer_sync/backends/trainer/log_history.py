"""Turns `log_history` into arrays."""

import os
import re
import struct
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from typing import IO, Any

import numpy as np
from pydantic_core import from_json

from ...errors import PermanentError
from ...model import MAX_METRICS, Floats, History, Ints, Metric, Note, Series, Text, counted, listed
from ...toolkit.conventions import as_trainer_history
from ...toolkit.readers import integers_rounded, is_rounded, leaves, number, unused_name

BLOCK_BYTES = 2**18
_HISTORY = re.compile(rb'"log_history"\s*:\s*\[(?=(\s*\{))')

_EXACT = 2**53
KeyPath = tuple[str, ...]


def row_blocks(file: IO[bytes], fields: dict[str, Any]) -> Iterator[list[Any]]:
    """Yields `log_history`, then puts the rest into `fields`. Raises `ValueError` for all but a state in plain JSON.

    Where a row begins is only guessed, from how the first one does. The parser proves each guess: text from the start
    of a row is a list of whole rows only if it ends where a row does.
    """
    data = file.read(BLOCK_BYTES)
    if not (found := _HISTORY.search(data)):
        raise ValueError("no history near the beginning")
    head = data[: found.end()]
    opening = found[1]
    data = data[found.end() :]
    while more := file.read(max(BLOCK_BYTES, len(data))):
        data += more
        cut = data.rfind(opening)
        try:
            # Nested as deeply as in the state, for the parser's limit. An empty row stands in for the next one.
            (rows,) = from_json(b"".join((b"[[", memoryview(data)[:cut], b"{}]]")), cache_strings="keys")
        except ValueError:
            continue
        yield rows[:-1]
        data = data[cut:]
    # The mark proves that this list is the state's history, and not a namesake.
    mark = os.urandom(12).hex()
    state = from_json(b"".join((head, f'"{mark}",'.encode(), data)), cache_strings="keys")
    rows = state.pop("log_history", None) if isinstance(state, dict) else None
    if not isinstance(rows, list) or rows[:1] != [mark]:
        raise ValueError("another list than the history")
    fields |= state
    yield rows[1:]


def metric_name(path: KeyPath) -> str:
    return str(Metric.from_trainer_key("/".join(path)))


def _steps(given: list[Any], where: object, notes: list[Note]) -> Ints:
    try:
        return np.asarray(array("q", given))
    except (TypeError, OverflowError):
        pass
    if all(step is None for step in given):
        notes += Note.remark("rows_numbered", "no row has a step, so the rows are numbered from 0")
        return np.arange(len(given))
    steps = [0]
    lacking = 0
    for at, step in enumerate(given):
        if step is None:
            step = steps[-1]
            lacking = lacking + 1
        elif not isinstance(step, int) and (spelled := number(step)) is not None and spelled.is_integer():
            step = int(spelled)
        if not isinstance(step, int) or not -(2**63) <= step < 2**63:
            raise PermanentError(
                f"{where}: row {at + 1} has the step {step!r:.40}, and trackers take only whole 64-bit steps. "
                "Correct or remove that row in a copy of the file."
            )
        steps.append(step)
    if lacking:
        notes += Note.remark(
            "rows_without_step", f"{counted(lacking, 'row')} without a step, put at the step of the row before", lacking
        )
    return np.array(steps[1:], np.int64)


class _Columns:
    def __init__(self, where: object) -> None:
        self._where = where
        self.steps: list[Any] = []
        self.parts: dict[KeyPath, list[Series]] = {}
        self.texts: list[tuple[int, str, Any]] = []
        self.remarks: Counter[str] = Counter()

    def add(self, path: KeyPath, rows: Ints, values: Floats) -> None:
        self.parts.setdefault(path, []).append(Series(rows, values))
        if len(self.parts) > MAX_METRICS:
            raise PermanentError(f"{self._where} has more than the limit of {MAX_METRICS:,} distinct metrics.")

    def add_rows(self, rows: Sequence[Any]) -> None:
        first = len(self.steps)
        try:
            self.steps += map(dict.get, rows, repeat("step"))
        except TypeError:
            at = first + [isinstance(row, dict) for row in rows].index(False)
            raise PermanentError(
                f"{self._where} is not a Trainer state: row {at + 1} of its history is not an object."
            ) from None
        shapes: dict[tuple[str, ...], tuple[list[int], list[dict[str, Any]]]] = {}
        for keys, stretch in groupby(rows, tuple):
            members, alike = shapes.setdefault(keys, ([], []))
            alike += stretch
            members += range(first, first := first + len(alike) - len(members))
        for keys, (members, alike) in shapes.items():
            self._add_alike(keys, np.array(members, np.int64), alike)

    def _add_alike(self, keys: tuple[str, ...], rows: Ints, alike: list[dict[str, Any]]) -> None:
        """Add rows that have the same keys. Nearly always they hold only numbers, and convert in one call."""
        try:
            numbers = struct.pack(f"{len(rows) * len(keys)}d", *chain.from_iterable(map(dict.values, alike)))
        except (struct.error, OverflowError):
            numbers = b""
        table = np.frombuffer(numbers).reshape(len(rows), -1)
        large = np.fmax.reduce(np.abs(table)) >= _EXACT
        for at, key in enumerate(keys):
            if key == "step":
                continue
            if not numbers or large[at]:
                self._add_mixed(key, rows, [row[key] for row in alike])
            else:
                self.add((key,), rows, table[:, at].copy())

    def _add_mixed(self, key: str, rows: Ints, values: list[Any]) -> None:
        found: dict[KeyPath, tuple[list[int], list[float]]] = {}
        for row, whole in zip(rows.tolist(), values, strict=True):
            for path, value in leaves((key,), whole):
                point = value if type(value) is float else number(value)
                if value is None:
                    self.remarks["null value"] += 1
                elif point is None:
                    self.texts.append((row, metric_name(path), value))
                else:
                    self.remarks["large integer"] += is_rounded(value, point)
                    column = found.setdefault(path, ([], []))
                    column[0].append(row)
                    column[1].append(point)
        for path, (at, points) in found.items():
            self.add(path, np.array(at, np.int64), np.array(points, np.float64))


def history_from(blocks: Iterable[Sequence[Any]], where: object, notes: list[Note]) -> tuple[History, list[Text]]:
    """The history of blocks of rows, and the values that make no curve. At first its times are the rows' numbers."""
    columns = _Columns(where)
    for rows in blocks:
        columns.add_rows(rows)
    steps = _steps(columns.steps, where, notes)

    merged = {path: Series.merge(columns.parts.pop(path)) for path in list(columns.parts)}
    series: dict[str, Series] = {}
    clashes = []
    # The older key keeps a contested name, so that names stay as they are while the run grows.
    for path in sorted(merged, key=lambda path: (merged[path].rows[0], len(path))):
        name = unused_name(metric_name(path), series)
        if name != metric_name(path):
            clashes.append(name)
        series[name] = merged[path]
    if clashes:
        notes += Note.remark(
            "keys_renamed",
            f"{counted(len(clashes), 'key')} renamed, since a flattened dict has the name: {listed(clashes)}",
            len(clashes),
        )
    if count := columns.remarks["null value"]:
        notes += Note.remark("nulls", f"{counted(count, 'null value')} left out", count)
    notes += integers_rounded(columns.remarks["large integer"], is_in_file=True)
    history = History(steps, np.arange(len(steps)), series).pick(dict.fromkeys(series))
    texts = [Text(int(steps[row]), *text) for row, *text in sorted(columns.texts, key=lambda entry: entry[0])]
    return as_trainer_history(history), texts

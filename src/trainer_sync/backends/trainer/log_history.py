"""Turns a state's `log_history` into the arrays of a `History`. Start at `history_from`.

A large state is parsed a block of rows at a time. Parsed whole, it takes three times its size in memory.
"""

import os
import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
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

_EXACT_INTEGERS_BELOW = 2**53
KeyPath = tuple[str, ...]


def row_blocks(file: IO[bytes], fields: dict[str, Any]) -> Iterator[list[Any]]:
    """Yields `log_history`, then puts the rest into `fields`. Raises `ValueError` for all but a state in plain JSON.

    Where a row begins is only guessed, from how the first one does. The parser proves each guess: text from the start
    of a row is a list of whole rows only if it ends where a row does.
    """
    data = file.read(BLOCK_BYTES)
    if not (match := _HISTORY.search(data)):
        raise ValueError("no history near the beginning")
    head = data[: match.end()]
    row_opening = match[1]
    data = data[match.end() :]
    while more := file.read(max(BLOCK_BYTES, len(data))):
        data += more
        cut = data.rfind(row_opening)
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


@lru_cache(maxsize=4096)
def metric_name(path: KeyPath) -> str:
    """The metric's name for a row's key, as in `eval/loss` for `eval_loss`. A nested dict gives a longer path."""
    return str(Metric.from_trainer_key("/".join(path)))


def _steps(given: list[Any], where: object, notes: list[Note]) -> Ints:
    """The rows' steps as an array. Nearly always they are all integers, and convert in one call."""
    try:
        return np.asarray(array("q", given))
    except (TypeError, OverflowError):
        pass
    if all(step is None for step in given):
        notes += Note.remark("rows_numbered", "no row has a step, so the rows are numbered from 0")
        return np.arange(len(given))
    steps = [0]
    without_step = 0
    for at, step in enumerate(given):
        if step is None:
            step = steps[-1]
            without_step += 1
        elif not isinstance(step, int) and (as_number := number(step)) is not None and as_number.is_integer():
            step = int(as_number)
        if not isinstance(step, int) or not -(2**63) <= step < 2**63:
            raise PermanentError(
                f"{where}: row {at + 1} has the step {step!r:.40}, and trackers take only whole 64-bit steps. "
                "Correct or remove that row in a copy of the file."
            )
        steps.append(step)
    if without_step:
        notes += Note.remark(
            "rows_without_step",
            f"{counted(without_step, 'row')} without a step, put at the step of the row before",
            without_step,
        )
    return np.array(steps[1:], np.int64)


class _Columns:
    """Gathers rows into a column for each key."""

    def __init__(self, where: object) -> None:
        self._where = where
        self.steps: list[Any] = []
        self.parts: dict[KeyPath, list[Series]] = {}
        self.texts: list[tuple[int, str, Any]] = []
        """The values that are no numbers: row number, metric and value."""
        self.nulls = 0
        self.rounded_integers = 0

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
        by_keys: dict[tuple[str, ...], tuple[list[int], list[dict[str, Any]]]] = {}
        start = first
        for keys, stretch in groupby(rows, tuple):
            row_numbers, alike = by_keys.setdefault(keys, ([], []))
            alike += stretch
            stop = start + len(alike) - len(row_numbers)
            row_numbers += range(start, stop)
            start = stop
        for keys, (row_numbers, alike) in by_keys.items():
            self._add_alike(keys, np.array(row_numbers, np.int64), alike)

    def _add_alike(self, keys: tuple[str, ...], rows: Ints, alike: list[dict[str, Any]]) -> None:
        """Add rows that have the same keys. Nearly always they hold only numbers, and convert in one call."""
        try:
            packed = struct.pack(f"{len(rows) * len(keys)}d", *chain.from_iterable(map(dict.values, alike)))
        except (struct.error, OverflowError):
            packed = b""
        table = np.frombuffer(packed).reshape(len(rows), -1)
        may_be_rounded = np.fmax.reduce(np.abs(table)) >= _EXACT_INTEGERS_BELOW
        for at, key in enumerate(keys):
            if key == "step":
                continue
            if not packed or may_be_rounded[at]:
                self._add_mixed(key, rows, [row[key] for row in alike])
            else:
                self.add((key,), rows, table[:, at].copy())

    def _add_mixed(self, key: str, rows: Ints, values: list[Any]) -> None:
        """Add one key's values one by one, since some may be dicts, text, nulls or very large integers."""
        columns: dict[KeyPath, tuple[list[int], list[float]]] = {}
        for row, cell in zip(rows.tolist(), values, strict=True):
            for path, value in leaves((key,), cell):
                point = value if type(value) is float else number(value)
                if value is None:
                    self.nulls += 1
                elif point is None:
                    self.texts.append((row, metric_name(path), value))
                else:
                    self.rounded_integers += is_rounded(value, point)
                    row_numbers, points = columns.setdefault(path, ([], []))
                    row_numbers.append(row)
                    points.append(point)
        for path, (row_numbers, points) in columns.items():
            self.add(path, np.array(row_numbers, np.int64), np.array(points, np.float64))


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
    if columns.nulls:
        notes += Note.remark("nulls", f"{counted(columns.nulls, 'null value')} left out", columns.nulls)
    notes += integers_rounded(columns.rounded_integers, is_in_file=True)
    history = History(steps, np.arange(len(steps)), series).pick(dict.fromkeys(series))
    texts = [Text(int(steps[row]), *text) for row, *text in sorted(columns.texts, key=lambda entry: entry[0])]
    return as_trainer_history(history), texts

"""The points in a copy's rows: reading them in bulk, and taking some back."""

import sqlite3
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic_core import from_json

from ...contract import History, PermanentError
from ...toolkit import Series, names_by_time, number, sql_name
from .database import Database, Row, parse
from .folder import RunFolder
from .runs import AXIS, times_of
from .writer import encoded, timestamps

IS_ASSET = "(length(log_id) IS 24)"
"""In SQL, of a row that `asset_writer` wrote."""
_KNOWN_COLUMNS = frozenset({"id", "run_id", "run_name", "timestamp", "step", "metrics", "log_id", "space_id"})


def _times_ms(texts: Iterable[str]) -> list[int]:
    return times_of([Row(text, 0, {}, None) for text in texts], [])


def plain_history(database: Database, run_id: str, on_axis: bool) -> History | None:
    """The run's points, if it has only assets of ours and rows of numbers. It keeps no row in memory."""
    query = f"SELECT timestamp, step, metrics, {IS_ASSET} FROM metrics WHERE run_id = ? ORDER BY timestamp, id"
    texts = list[str]()
    steps = array("q")
    blocks: dict[tuple[str, ...], tuple[array[int], array[float]]] = {}
    try:
        for timestamp, step, text, is_asset in database.connection.execute(query, [run_id]):
            values = from_json(text)
            step_of_row = values.pop(AXIS) if on_axis else step
            if not (names := tuple(values)) or (is_asset and all("_type" in value for value in values.values())):
                continue
            rows, numbers = blocks.get(names) or blocks.setdefault(names, (array("q"), array("d")))
            try:
                numbers.fromlist(list(values.values()))
            except TypeError:  # NaN and the infinities are in quotes
                numbers.fromlist(list(map(number, values.values())))  # type: ignore[arg-type]
            rows.append(len(steps))
            steps.append(step_of_row)
            texts.append(timestamp)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return None
    pieces: dict[str, list[Series]] = {}
    for names, (rows, numbers) in blocks.items():
        for name, column in zip(names, np.asarray(numbers).reshape(len(rows), -1).T, strict=True):
            pieces.setdefault(name, []).append(Series(np.asarray(rows), column.copy()))
    series = {name: Series.merge(parts) for name, parts in pieces.items()}
    return History(np.asarray(steps), np.array(_times_ms(texts), np.int64), series)


class Retraction:
    """The changes to a run's rows that take some points out of them."""

    def __init__(self, database: Database, run: RunFolder, points: History, on_axis: bool) -> None:
        self._deleted = list[tuple[int]]()
        self._changed = list[tuple[bytes, int]]()
        self._batches = set[str]()
        names = names_by_time(points)
        unseen = set(names)
        where = f"A row of the run {run.run_id} in {run.database}"
        rows = self._candidates(database, run, points)
        times = _times_ms(timestamp for _, timestamp, *_ in rows)
        for (row_id, _, text, log_id, is_annotated), time in zip(rows, times, strict=True):
            if time not in names:
                continue
            if (rest := _without(text, names[time], where)) is None:
                continue
            unseen.discard(time)
            if is_annotated or rest.keys() - ({AXIS} if on_axis else set()):
                self._changed.append((encoded(rest), row_id))
            else:
                self._deleted.append((row_id,))
                self._batches.add(str(log_id)[:24])
        if unseen:
            raise PermanentError(
                f"Points that the source no longer has are in rows of {run.database} that trainer-sync did not write. "
                "Push with --replace."
            )

    @staticmethod
    def _candidates(database: Database, run: RunFolder, points: History) -> list[Any]:
        """The rows in the points' span of time, and whether each has a value in a column that somebody has added."""
        if not len(points):
            return []
        added = " OR ".join(f"{sql_name(name)} IS NOT NULL" for name in database.metrics - _KNOWN_COLUMNS) or "0"
        query = f"SELECT id, timestamp, metrics, log_id, {added} FROM metrics WHERE run_id = ?"
        # Trackio's own times have microseconds, which are rounded when they are read.
        span = timestamps([points.times_ms.min() - 1, points.times_ms.max() + 1])
        return database.connection.execute(f"{query} AND timestamp BETWEEN ? AND ?", [run.run_id, *span]).fetchall()

    def apply(self, connection: sqlite3.Connection) -> None:
        connection.executemany("DELETE FROM metrics WHERE id = ?", self._deleted)
        connection.executemany("UPDATE metrics SET metrics = ? WHERE id = ?", self._changed)
        # The ledger knows a row of ours by the others of its batch, or by the number 0 if it is alone.
        for batch in self._batches:
            query = "SELECT id FROM metrics WHERE log_id BETWEEN ?1 || '00000000' AND ?1 || '00ffffff' LIMIT 2"
            if len(left := connection.execute(query, [batch]).fetchall()) == 1:
                connection.execute("UPDATE metrics SET log_id = ? WHERE id = ?", (f"{batch}00000000", left[0][0]))


def _without(text: bytes | str, names: frozenset[str], where: str) -> dict[str, Any] | None:
    """A row's values without the points of these metrics, or None if it has none. An image may have such a name too."""
    try:
        values: dict[str, Any] = from_json(text)
    except ValueError:
        values = parse(text, where)
    rest = {
        name: value
        for name, value in values.items()
        if name not in names or (type(value) is not float and number(value) is None)
    }
    return rest if len(rest) < len(values) else None

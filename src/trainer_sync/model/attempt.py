"""The points that a resume has left behind, and the table that keeps them. docs/reference/formats.md describes it."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from .history import History, Record
from .manifest import Rounding

_HEADER = ("attempt", "step", "metric", "value", "time_ms", "precision")
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True, eq=False)
class Attempt:
    """What one attempt at a job logged after the checkpoint that a later one went on from."""

    history: History
    rounded: tuple[Rounding, ...] = ()

    def renamed(self, names: Mapping[str, str]) -> "Attempt":
        rounded = (span._replace(metric=span.metric and names.get(span.metric, span.metric)) for span in self.rounded)
        return Attempt(self.history.renamed(names), tuple(rounded))


NumberedAttempt = tuple[int, Attempt]


def _precision(attempt: Attempt, step: int, name: str) -> str:
    spans = (
        span for span in attempt.rounded if span.metric in (None, name) and span.first_step <= step <= span.last_step
    )
    return " ".join(dict.fromkeys(span.format for span in spans))


def _rows(number: int, attempt: Attempt) -> Iterator[tuple[object, ...]]:
    for record in attempt.history:
        for name, value in record.values.items():
            # A spreadsheet would run a name that begins like a formula.
            cell = f"'{name}" if name.startswith(_FORMULA_MARKS) else name
            yield number, record.step, cell, value, record.time_ms, _precision(attempt, record.step, name)


def attempts_table(attempts: Iterable[NumberedAttempt], earlier: bytes = b"") -> bytes:
    """The table only ever grows at its end, so `earlier` is its beginning."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if not earlier:
        writer.writerow(_HEADER)
    for number, attempt in attempts:
        writer.writerows(_rows(number, attempt))
    return earlier + text.getvalue().encode(errors="backslashreplace")


def _parse_attempt(rows: list[list[str]]) -> Attempt:
    records: list[Record] = []
    values: dict[str, float] = {}
    steps_by_precision: dict[tuple[str, str], list[int]] = {}
    for _, step, cell, value, time, precision in rows:
        name = cell.removeprefix("'")
        is_same_moment = records and (records[-1].step, records[-1].time_ms) == (int(step), int(time))
        if not is_same_moment or name in values:
            values = {}
            records.append(Record(int(step), int(time), values))
        values[name] = float(value)
        for form in precision.split():
            steps_by_precision.setdefault((form, name), []).append(int(step))
    rounded = tuple(Rounding(min(steps), max(steps), form, name) for (form, name), steps in steps_by_precision.items())
    return Attempt(History.from_records(records), rounded)


def _is_point(row: list[str]) -> bool:
    return len(row) == len(_HEADER) and row[0].isdecimal()


def has_only_points(table: bytes) -> bool:
    """False if somebody has added a comment or the like, which reading passes over."""
    rows = csv.reader(io.StringIO(table.decode("utf-8-sig"), newline=""))
    return all(_is_point(row) for row in list(rows)[1:] if row)


def parse_attempts(table: bytes) -> dict[int, Attempt]:
    """The table's attempts by number. Raises ValueError if the table is damaged."""
    try:
        header, *rows = csv.reader(io.StringIO(table.decode("utf-8-sig"), newline=""))
    except csv.Error as error:
        raise ValueError(str(error)) from error
    if tuple(header) != _HEADER:
        raise ValueError("it has other columns")
    rows = sorted(filter(_is_point, rows), key=lambda row: int(row[0]))
    return {number: _parse_attempt(list(its_rows)) for number, its_rows in groupby(rows, lambda row: int(row[0]))}

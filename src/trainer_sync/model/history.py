"""A run's points, held in arrays."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

# Quoted, since numpy.typing is slow to import.
Ints: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.int64]]"
Floats: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.float64]]"
Bools: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.bool_]]"

MAX_METRICS = 100_000


class Record(NamedTuple):
    """What was logged at one moment. A metric that is missing from `values` is not NaN: it has no point here."""

    step: int
    time_ms: int
    values: Mapping[str, float]
    """Every number of the record by name, the epoch included."""
    epoch: float | None = None


class Series(NamedTuple):
    """One metric: the records that have it, in rising order, and its value in each."""

    rows: Ints
    values: Floats

    @classmethod
    def merge(cls, parts: Sequence["Series"]) -> "Series":
        if len(parts) == 1:
            return parts[0]
        rows, values = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(rows, kind="stable")
        return cls(rows[order], values[order])


def canonical(values: Floats) -> Ints:
    """Bits that are equal for values that trackers do not tell apart: the NaNs, the zeros, and clamped infinities."""
    if np.isfinite(values).all():
        return (values + 0.0).view(np.int64)
    with np.errstate(invalid="ignore"):
        plain = np.clip(values, -sys.float_info.max, sys.float_info.max) + 0.0
    plain[np.isnan(plain)] = np.nan
    return plain.view(np.int64)


def within(times: Ints, spans: Iterable[tuple[int, int]]) -> Bools:
    inside = np.zeros(len(times), np.bool_)
    for first, last in spans:
        inside |= (times >= first) & (times <= last)
    return inside


@dataclass(frozen=True, eq=False)
class History:
    """An ordered sequence of records. Iterate over it for `Record`s, or use `curve` for arrays.

    Steps may repeat and go back. The constructor, `from_records`, `curve`, `names`, `points`, `len` and iteration are
    public; the rest serves the engine and the built-in backends.
    """

    steps: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    times_ms: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    series: Mapping[str, Series] = field(default_factory=dict)
    epoch_key: str | None = None
    ending_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The closing rows, and the later rows at their steps."""

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> "History":
        steps = array("q")
        times = array("q")
        columns: dict[str, tuple[array[int], array[float]]] = {}
        for record in records:
            if not record.values:
                continue
            row = len(steps)
            steps.append(record.step)
            times.append(record.time_ms)
            for name, value in record.values.items():
                column = columns.get(name) or columns.setdefault(name, (array("q"), array("d")))
                column[0].append(row)
                column[1].append(value)
        series = {name: Series(np.asarray(rows), np.asarray(values)) for name, (rows, values) in columns.items()}
        return cls(np.asarray(steps), np.asarray(times), series)

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Record]:
        for part in self.chunks(100_000):
            rows: list[dict[str, float]] = [{} for _ in range(len(part))]
            for name, series in part.series.items():
                for row, value in zip(series.rows.tolist(), series.values.tolist(), strict=True):
                    rows[row][name] = value
            for step, time, values in zip(part.steps.tolist(), part.times_ms.tolist(), rows, strict=True):
                yield Record(step, time, values, None if self.epoch_key is None else values.get(self.epoch_key))

    def __repr__(self) -> str:
        return f"<History of {len(self)} records and {len(self.series)} metrics>"

    @property
    def names(self) -> list[str]:
        return list(self.series)

    @property
    def points(self) -> int:
        return sum(len(series.rows) for series in self.series.values())

    def curve(self, name: str) -> tuple[Ints, Floats]:
        """A metric's steps and values; both are empty if the run has no such metric."""
        if name not in self.series:
            return np.empty(0, np.int64), np.empty(0, np.float64)
        rows, values = self.series[name]
        return self.steps[rows], values

    @property
    def epoch_name(self) -> str:
        return self.epoch_key or "epoch"

    def epochs(self) -> Floats:
        """For each record, the epoch that was logged at its step, or NaN. Some trackers keep it only once a step."""
        epochs = np.full(len(self), np.nan)
        if self.epoch_name not in self.series:
            return epochs
        rows, values = self.series[self.epoch_name]
        stretch = np.cumsum(np.diff(self.steps, prepend=self.steps[:1]) != 0)
        latest = rows.searchsorted(np.arange(len(self)), "right") - 1
        # The latest that was logged at this step, else the first that is to come.
        for at in (np.minimum(latest + 1, len(rows) - 1), np.maximum(latest, 0)):
            is_there = stretch[rows[at]] == stretch
            epochs[is_there] = values[at[is_there]]
        return epochs

    @property
    def last_step(self) -> int:
        return int(self.steps[-1]) if len(self) else 0

    @property
    def highest_step(self) -> int:
        """Unlike the last one, it never falls as the history grows, even where metrics have axes of their own."""
        return int(self.steps.max()) if len(self) else 0

    @property
    def is_ending(self) -> Bools:
        flags = np.zeros(len(self), np.bool_)
        flags[self.ending_rows] = True
        return flags

    @property
    def body(self) -> "History":
        """The history without its endings."""
        return self.take(~self.is_ending)

    def take(self, wanted: Bools) -> "History":
        """The records where `wanted` is true."""
        if wanted.all():
            return self
        new_row = np.cumsum(wanted) - 1
        series = {}
        for name, (rows, values) in self.series.items():
            kept = wanted[rows]
            if kept.any():
                series[name] = Series(new_row[rows[kept]], values[kept])
        ending = new_row[self.ending_rows[wanted[self.ending_rows]]]
        return History(self.steps[wanted], self.times_ms[wanted], series, self.epoch_key, ending)

    def pick(self, points: Mapping[str, "Bools | None"]) -> "History":
        """The chosen points of the named metrics (None chooses all), without the records that this leaves empty."""
        used = np.zeros(len(self), np.bool_)
        series = {}
        for name, chosen in points.items():
            whole = self.series[name]
            part = whole if chosen is None or chosen.all() else Series(whole.rows[chosen], whole.values[chosen])
            if len(part.rows):
                series[name] = part
                used[part.rows] = True
        return replace(self, series=series).take(used)

    def renamed(self, names: Mapping[str, str]) -> "History":
        series = {names.get(name, name): points for name, points in self.series.items()}
        return replace(self, series=series, epoch_key=self.epoch_key and names.get(self.epoch_key, self.epoch_key))

    def chunks(self, points: int) -> Iterator["History"]:
        """Consecutive parts of about `points` points. A record is never split."""
        if not self.series:
            return
        sizes = np.zeros(len(self), np.int64)
        for series in self.series.values():
            sizes[series.rows] += 1
        cuts = (np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // points)) + 1).tolist()
        for start, stop in zip([0, *cuts], [*cuts, len(self)], strict=True):
            yield self.between(start, stop)

    def between(self, start: int, stop: int) -> "History":
        if start == 0 and stop >= len(self):
            return self
        series = {}
        for name, (rows, values) in self.series.items():
            low, high = rows.searchsorted((start, stop))
            if high > low:
                series[name] = Series(rows[low:high] - start if start else rows[:high], values[low:high])
        ending = self.ending_rows[(self.ending_rows >= start) & (self.ending_rows < stop)] - start
        return History(self.steps[start:stop], self.times_ms[start:stop], series, self.epoch_key, ending)

    @classmethod
    def join(cls, parts: Iterable["History"]) -> "History":
        """The parts one after another."""
        whole = [part for part in parts if len(part)]
        if len(whole) < 2:
            return whole[0] if whole else cls()
        columns: dict[str, list[Series]] = {}
        endings = []
        offset = 0
        for part in whole:
            for name, (rows, values) in part.series.items():
                columns.setdefault(name, []).append(Series(rows + offset, values))
            endings.append(part.ending_rows + offset)
            offset += len(part)
        return cls(
            np.concatenate([part.steps for part in whole]),
            np.concatenate([part.times_ms for part in whole]),
            {name: Series(*map(np.concatenate, zip(*pieces, strict=True))) for name, pieces in columns.items()},
            whole[0].epoch_key,
            np.concatenate(endings),
        )

    @classmethod
    def interleave(cls, parts: Sequence["History"]) -> "History":
        """The parts merged by time. Each keeps its own order, whatever its clock did."""
        joined = cls.join(parts)
        if sum(1 for part in parts if len(part)) < 2:
            return joined
        order = np.argsort(np.concatenate([np.maximum.accumulate(part.times_ms) for part in parts]), kind="stable")
        return joined.reordered(order)

    def reordered(self, order: Ints) -> "History":
        """The records in this order of their rows. The epoch and the endings are not marked."""
        new_row = np.argsort(order)
        series = {}
        for name, (rows, values) in self.series.items():
            rising = np.argsort(new_row[rows])
            series[name] = Series(new_row[rows][rising], values[rising])
        return History(self.steps[order], self.times_ms[order], series)

    def with_endings(self, endings: "History") -> "History":
        """Each of these records goes after the last one at or before its step, but never before the first."""
        reached = np.maximum.accumulate(self.steps)
        parts = []
        start = 0
        for row in np.argsort(endings.steps, kind="stable").tolist():
            stop = max(int(reached.searchsorted(endings.steps[row], "right")), min(len(self), 1))
            record = endings.between(row, row + 1)
            times = self.times_ms[stop - 1 : stop] if stop else record.times_ms
            parts += [self.between(start, stop), replace(record, times_ms=times, ending_rows=np.arange(1))]
            start = stop
        return replace(History.join([*parts, self.between(start, len(self))]), epoch_key=self.epoch_key)

    def first_epochs(self) -> Bools:
        """Which points of the epoch's series are not a repeat at their step."""
        rows, values = self.series[self.epoch_key or ""]
        steps = self.steps[rows]
        first = np.ones(len(rows), np.bool_)
        if (steps[1:] > steps[:-1]).all():
            return first
        bits = canonical(values)
        ending = self.is_ending[rows]
        # The body is judged without the endings, so that it reads the same when an ending comes or goes.
        body = np.flatnonzero(~ending)
        first[body[1:]] = (np.diff(steps[body]) != 0) | (np.diff(bits[body]) != 0)
        for at in np.flatnonzero(ending):
            first[at] = not ((steps[:at] == steps[at]) & (bits[:at] == bits[at])).any()
        return first

"""The time that each record is stored with. It is decided once, and a retry on any machine finds it in the manifest.

Times rise by at least 1 ms a record, because trackers order points by them, and the manifest marks endings by them.
"""

import zlib
from bisect import bisect_right
from dataclasses import replace

import numpy as np

from ...model import History, Ints, Manifest, Stretch, within

_KNOTS = 32
_STRETCHES = 4
NOTICEABLE_MS = 1000


def _rising(times: Ints, after: int) -> Ints:
    """The nearest times that come after `after` and rise by at least 1 ms a record."""
    ramp = np.arange(len(times))
    return np.maximum.accumulate(np.maximum(times - ramp, after + 1)) + ramp


def in_order(times: Ints) -> Ints:
    """Rising times, with the fewest records moved: one event that is dated a day ahead drags no other along."""
    if not (np.diff(times) < -NOTICEABLE_MS).any():
        return _rising(times, -1)
    tails: list[int] = []
    depths = []
    for time in times.tolist():  # the longest subsequence that never falls
        depth = bisect_right(tails, time)
        depths.append(depth)
        tails[depth : depth + 1] = [time]
    kept = np.zeros(len(times), np.bool_)
    wanted = len(tails) - 1
    for row in reversed(range(len(times))):
        if depths[row] == wanted:
            kept[row] = True
            wanted -= 1
    return _rising(np.where(kept, times, times[kept][0] - int(kept.argmax())), -1)


def _line(knots: tuple[tuple[int, int], ...]) -> Ints:
    rows, times = np.array(knots).T
    return np.asarray(np.interp(np.arange(rows[0], rows[-1] + 1), rows, times - times[0]).astype(np.int64) + times[0])


def _knots(first: int, times: Ints) -> tuple[tuple[int, int], ...]:
    """A few (row, time) pairs, the line through which comes closest to the times."""
    rows = list(range(len(times))) if len(times) <= _KNOTS else [0, len(times) - 1]
    while True:
        knots = tuple((first + row, int(times[row])) for row in sorted(rows))
        errors = np.abs(_line(knots) - times)
        if len(rows) >= _KNOTS or errors.max() <= 1:
            return knots
        rows.append(int(errors.argmax()))


def _decided(source_times: Ints, before: Manifest) -> Ints:
    """The time that an unfinished write gave each row, or -1. The first release stored none, and used the source's."""
    decided = source_times.copy() if before.writing and before.lengths is None else np.full(len(source_times), -1)
    for knots, checksum in before.pending:
        first, start = knots[0]
        last, _ = knots[-1]
        logged = _rising(source_times[first : last + 1], start - 1)
        times = (logged if _checksum(logged) == checksum else _line(knots))[: len(logged)]
        decided[first:] = -1
        decided[first : first + len(times)] = times
    return decided


def _checksum(times: Ints) -> int:
    return zlib.crc32(times.astype("<i8").tobytes())


def _reusable(new: History, held: History, before: Manifest, same_ending: bool) -> int:
    """How many of the first records can keep the times that they have been given here."""
    times = new.times_ms
    is_ending = new.is_ending
    fits = (times >= 0) & (within(times, before.ending_times_ms) == is_ending) & (same_ending | ~is_ending)
    fits &= times <= (before.last_time_ms or 0)
    for name in new.series.keys() & held.series.keys():
        rows = new.series[name].rows
        fits[rows] &= times[rows] > held.times_ms[held.series[name].rows].max()
    _, ours, theirs = np.intersect1d(times, held.times_ms, return_indices=True)
    fits[ours] &= new.steps[ours] == held.steps[theirs]
    return len(new) if fits.all() else int(fits.argmin())


def schedule(
    new: History, source_times: Ints, held: History | None, before: Manifest, *, estimated: bool, same_ending: bool
) -> tuple[History, Manifest]:
    """Give the new records their times, and enter those in the manifest.

    `source_times` has the source's time for each of its rows, and `new.times_ms` says which rows are to be sent.
    """
    rows = new.times_ms
    after = -1 if before.last_time_ms is None else before.last_time_ms
    times = _decided(source_times, before)[rows]
    kept = 0
    if held is not None:
        kept = _reusable(replace(new, times_ms=times), held, before, same_ending)
        after = int(held.times_ms.max(initial=after))
    if kept == len(new):
        return replace(new, times_ms=times), before
    first = int(rows[kept])
    fresh = _rising(source_times[first : rows[-1] + 1], after)
    knots = _knots(first, fresh)
    if estimated:  # another machine has other file times, and so other estimates; it can only repeat the line
        fresh = _line(knots)
    times[kept:] = fresh[rows[kept:] - first]
    ends = new.ending_rows[new.ending_rows >= kept]
    parts = np.split(ends, np.flatnonzero(np.diff(ends) != 1) + 1) if len(ends) else []
    return replace(new, times_ms=times), before.replace(
        pending=(*before.pending, Stretch(knots, _checksum(fresh)))[-_STRETCHES:],
        ending_times_ms=(*before.ending_times_ms, *((int(times[part[0]]), int(times[part[-1]])) for part in parts)),
        last_time_ms=int(times[-1]),
    )


def without_lost_times(before: Manifest, held: History) -> Manifest:
    """If a copy has lost its last records, their times are free again, and the mended ones get their own."""
    last = int(held.times_ms.max(initial=-1))
    if before.writing or before.pending or before.last_time_ms is None or last >= before.last_time_ms:
        return before
    return before.replace(
        last_time_ms=last if len(held) else None,
        ending_times_ms=tuple((first, min(end, last)) for first, end in before.ending_times_ms if first <= last),
        score_times_ms=tuple(time for time in before.score_times_ms if time <= last),
    )

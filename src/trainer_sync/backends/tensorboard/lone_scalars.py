"""Decodes, many at a time, the events that have one scalar each. Most writers make those."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...model import Bools, Floats, Ints
from ...toolkit.readers import LAST_MOMENT
from .framing import bytes_at

# add_scalar reads the clock for each value, so the values of one logging call lie a moment apart.
SAME_MOMENT_MS = 10
WORTH_ARRAYS = 200


class Scalars(NamedTuple):
    steps: Ints
    tags: Ints
    """As numbers."""
    times_ms: Ints
    """-1 where an event has no sound time."""
    values: Floats

    @classmethod
    def of(cls, records: Sequence[bytes], steps: Sequence[int], tags: Sequence[int]) -> "Scalars":
        """Such an event begins with its time, and ends with its value."""
        data = b"".join(records)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        ends = np.cumsum(sizes)
        moments = bytes_at(data, ends - sizes + 1, 8).view("<f8")[:, 0]
        with np.errstate(invalid="ignore", over="ignore"):
            times = np.where((moments > 0) & (moments < LAST_MOMENT), np.rint(moments * 1000), -1).astype(np.int64)
            values = bytes_at(data, ends - 4, 4).view("<f4")[:, 0].astype(np.float64)
        return cls(np.array(steps, np.int64), np.array(tags, np.int64), times, values)

    def part(self, which: slice) -> "Scalars":
        return Scalars._make(column[which] for column in self)

    @property
    def begins_step(self) -> Bools:
        return np.append(True, self.steps[1:] != self.steps[:-1])

    def stretches(self, special_tag: int) -> Iterator[tuple[slice, bool]]:
        """In order, each with whether every step in it is plainly one record: one moment, and no tag twice."""
        begins = self.begins_step
        group = np.cumsum(begins) - 1
        later = self.times_ms - self.times_ms[begins][group]
        is_plain = np.ones(group[-1] + 1, np.bool_)
        is_plain[0] = False  # it may go on with an earlier record
        is_plain[group[(later < 0) | (later > SAME_MOMENT_MS) | (self.times_ms < 0) | (self.tags == special_tag)]] = (
            False
        )
        count = int(self.tags.max()) + 1
        pairs = np.sort(group * count + self.tags)
        is_plain[pairs[1:][pairs[1:] == pairs[:-1]] // count] = False
        flags = is_plain[group]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(flags)) + 1).tolist(), len(flags)]):
            yield slice(start, stop), bool(flags[start])

    def by_tag(self) -> list[Ints]:
        """The positions of each tag, in the order in which the tags first come."""
        order = np.argsort(self.tags, kind="stable")
        return sorted(np.split(order, np.flatnonzero(np.diff(self.tags[order])) + 1), key=lambda at: int(at[0]))

"""Makes one event file of a copy's files, without some points, in the form that a running TensorBoard shows right."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from ...errors import PermanentError
from ...model import History, Ints
from ...storage import Place
from ...toolkit import names_by_time
from ...toolkit.readers import LAST_MOMENT
from .encoding import ASSET_MARK, ERASER_MARK, eraser_record, exact_head, restart_record, version_record
from .framing import DamagedAt, bytes_at, frame, record_bounds, whole_payloads
from .layouts import Layout, Layouts, layout_of
from .own_records import OwnRecords
from .reader import read_event_file

_DOUBLE = struct.Struct("<d").unpack_from


def _time_ms(moment: float) -> int:
    return round(moment * 1000) if 0 < moment < LAST_MOMENT else 0


def _not_ours(where: object) -> PermanentError:
    return PermanentError(
        f"Points that the source no longer has are in {where}, which trainer-sync did not write. "
        "Move that out of the run's folder, or push with --replace."
    )


class _Filter:
    """Gets a copy's records in order, and says what stays of each."""

    def __init__(self, points: History) -> None:
        self.times_ms = points.times_ms
        self._names = names_by_time(points)
        self.unseen = set(self._names)
        """The times at which nothing has been taken out."""
        self.erased_from = {name: int(points.curve(name)[0].min()) for name in points.names}
        self.first_steps: dict[str, int] = {}
        """Of the points that stay."""
        self.lowest_step = min([0, *self.erased_from.values()])
        self._layouts = Layouts()
        self._noted = set[tuple[Layout, frozenset[str] | None]]()

    def kept(self, record: bytes) -> bytes | None:
        """The record itself if all of it stays. Raises `DecodeError` for one that is no event."""
        if layout := self._layouts.find(record):
            return self._kept_scalars(record, layout)
        event = Event.FromString(record)
        self.lowest_step = min(self.lowest_step, event.step)
        if record.endswith(ERASER_MARK):  # a server may not have seen it yet
            for value in event.summary.value:
                self.erased_from[value.tag] = min(event.step, self.erased_from.get(value.tag, event.step))
            return None
        if event.file_version:
            return None
        if record.endswith(ASSET_MARK):
            return record
        if layout := layout_of(record, event):
            self._layouts.learn(record, event)
            return self._kept_scalars(record, layout)
        time = _time_ms(event.wall_time)
        values = event.summary.value
        named = [
            candidate
            for candidate in values
            if candidate.tag in self._names.get(time, ()) and candidate.HasField("simple_value")
        ]
        for value in named:
            values.remove(value)
        if not named:
            return record
        self.unseen.discard(time)
        return event.SerializeToString() if values else None

    def _kept_scalars(self, record: bytes, layout: Layout) -> bytes | None:
        time = _time_ms(_DOUBLE(record, 1)[0])
        names = self._names.get(time)
        if (layout, names) not in self._noted:
            self._noted.add((layout, names))
            step = Event.FromString(record).step
            for tag in set(layout.tags).difference(names or ()):
                self.first_steps.setdefault(tag, step)
        if names is None or names.isdisjoint(layout.tags):
            return record
        self.unseen.discard(time)
        return None if names.issuperset(layout.tags) else layout.without(record, names)


def _records_to_filter(data: bytes, bounds: Ints, times_ms: Ints) -> Ints:
    """The indices of the records that `_Filter` must see.

    The others are scalars of ours at other times, laid out like an earlier record that it does see.
    """
    starts = bounds[:-1] + 12
    ends = bounds[1:] - 4
    sizes = np.diff(bounds)
    with np.errstate(all="ignore"):
        times = np.rint(bytes_at(data, starts + 1, 8).view("<f8")[:, 0] * 1000)
    is_wanted = np.ones(len(starts), np.bool_)
    others = np.flatnonzero(~np.isin(times, times_ms) & (bytes_at(data, starts, 1)[:, 0] == 9))
    others = others[np.argsort(sizes[others], kind="stable")]
    for rows in np.split(others, np.flatnonzero(np.diff(sizes[others])) + 1):
        if len(rows) < 2:
            continue
        first = data[starts[rows[0]] : ends[rows[0]]]
        with suppress(DecodeError):
            if layout := layout_of(first, Event.FromString(first)):
                head = np.frombuffer(exact_head(len(layout.tags)), np.uint8)
                offsets = ends[rows[1:]] - 8 * len(layout.tags) - len(head)
                is_wanted[rows[1:]] = (bytes_at(data, offsets, len(head)) != head).any(axis=1)
    return np.flatnonzero(is_wanted)


def _added_past_damage(rest: bytes, own: OwnRecords) -> Iterator[bytes]:
    """Our own records there are left out: no reader gets to them, so they have been sent again."""
    with suppress(DamagedAt):
        for record in whole_payloads(BytesIO(rest), len(rest), []):
            with suppress(DecodeError):
                if Event.FromString(record).WhichOneof("what") and not own.has(record):
                    yield frame(record)


def _pieces(file: Place, records: _Filter, own: OwnRecords) -> Iterator[bytes]:
    """What stays of a file."""
    with file.open() as stream:
        data = stream.read()
    bounds = record_bounds(data)
    wanted = _records_to_filter(data, bounds, records.times_ms)
    copied = 0
    readable = int(bounds[-1])
    for start, end in zip(bounds[wanted].tolist(), bounds[wanted + 1].tolist(), strict=True):
        record = data[start + 12 : end - 4]
        try:
            kept = records.kept(record)
        except DecodeError:
            readable = start
            break
        if kept is not record:
            yield data[copied:start]
            yield frame(kept) if kept else b""
            copied = end
    yield data[copied:readable]
    yield from _added_past_damage(data[readable:], own)


def rewritten(
    own: Sequence[Place], others: Sequence[Place], points: History, start_ms: int, *, may_restart: bool
) -> list[bytes]:
    """The new file, in pieces. `others` are the event files that somebody has put beside our `own`."""
    names = names_by_time(points) if others else {}
    for file in others:
        if any(
            not names.get(record.time_ms, frozenset()).isdisjoint(record.values)
            for record in read_event_file(file).history
        ):
            raise _not_ours(file)
    opening = [version_record(start_ms)]
    records = _Filter(points)
    ours = OwnRecords()
    ours.has(opening[0][12:-4])  # it learns the run's start from this one
    pieces = [piece for file in own for piece in _pieces(file, records, ours) if piece]
    if records.unseen:
        raise _not_ours(f"a record that was added to {own[-1].parent if own else 'the run'}")
    if not may_restart:
        return opening + pieces
    # The default loader ignores restart markers, and drops a curve only from the step at which it comes again.
    for tag, step in records.erased_from.items():
        if records.first_steps.get(tag, step + 1) > step:
            opening.append(eraser_record(tag, start_ms, step))
    # The Python loader passes over the first marker of a run. The second also takes the erasers out of its sight.
    return opening + [restart_record(start_ms, records.lowest_step)] * 2 + pieces

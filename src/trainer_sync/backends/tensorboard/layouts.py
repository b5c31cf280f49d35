"""Recognises and takes apart our own records of scalars by their bytes, which is many times faster than protobuf."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...model import Ints
from .encoding import exact_head, scalar_body, step_field

_MOST_OF_A_LENGTH = 16


class Layout:
    """The bytes that all records with the same metrics and the same size of step have in common."""

    def __init__(self, tags: Sequence[str], step_size: int) -> None:
        self.tags = tuple(tags)
        self._step_size = step_size
        step = b"\x10" + b"\x80" * (step_size - 1) + b"\0" if step_size else b""
        body, ends = scalar_body(tags)
        self._head_size = 9 + len(step)
        self._shown = (self._head_size + np.array(ends)[:, None] + np.arange(-4, 0)).ravel()
        blank = b"\x09" + bytes(8) + step + body
        mask = np.full(len(blank), 0xFF, np.uint8)
        mask[1:9] = mask[self._shown] = mask[-8 * len(tags) :] = 0
        mask[10 : self._head_size] = 0x80
        self.size = len(blank)
        self._mask = int.from_bytes(mask.tobytes(), "little")
        self._blank = int.from_bytes(blank, "little")

    def fits(self, record: bytes) -> bool:
        """For a record of its size."""
        return int.from_bytes(record, "little") & self._mask == self._blank

    def columns(self, records: bytes) -> tuple[Ints, bytes, bytes]:
        """Of records that lie end to end: the steps, and the packed float32 and float64 values."""
        matrix = np.frombuffer(records, np.uint8).reshape(-1, self.size)
        steps = np.zeros(len(matrix), np.uint64)
        for at in range(self._step_size):
            steps |= (matrix[:, 10 + at] & 0x7F).astype(np.uint64) << np.uint64(7 * at)
        shown = matrix.take(self._shown, axis=1)
        exact = matrix[:, -8 * len(self.tags) :]
        return steps.view(np.int64), shown.tobytes(), exact.tobytes()

    def without(self, record: bytes, names: Collection[str]) -> bytes:
        """The record with only its other metrics, of which it must have one."""
        kept = [at for at, tag in enumerate(self.tags) if tag not in names]
        blank, ends = scalar_body([self.tags[at] for at in kept])
        body = bytearray(blank[: -8 * len(kept)])
        exact = record[-8 * len(self.tags) :]
        for at, end in zip(kept, ends, strict=True):
            start = self._shown[4 * at]
            body[end - 4 : end] = record[start : start + 4]
            body += exact[8 * at : 8 * at + 8]
        return record[: self._head_size] + body


def layout_of(record: bytes, event: Any) -> Layout | None:
    """None, unless the record is byte for byte what `scalar_records` makes."""
    count = len(event.summary.value)
    if not (count and record[: -8 * count].endswith(exact_head(count))):
        return None
    layout = Layout([value.tag for value in event.summary.value], max(len(step_field(event.step)) - 1, 0))
    return layout if layout.size == len(record) and layout.fits(record) else None


class Layouts:
    """Those that a file has had so far. With very many of one length, trying them all would cost more than parsing."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[Layout]] = {}

    def find(self, record: bytes) -> Layout | None:
        for layout in self._by_size.get(len(record), ()):
            if layout.fits(record):
                return layout
        return None

    def learn(self, record: bytes, event: Any) -> None:
        if len(self._by_size.get(len(record), ())) < _MOST_OF_A_LENGTH and (layout := layout_of(record, event)):
            self._by_size.setdefault(len(record), []).append(layout)

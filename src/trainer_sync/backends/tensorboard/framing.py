"""An event file's records: a u64 length, its checksum, the payload, and the payload's checksum."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TypeAlias, TypeVar

import numpy as np
from google_crc32c import value as crc32c

from ...model import Ints
from ...toolkit.readers import Damaged

_HEAD = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
# Reads begin small, so that a file with many damaged places is not read many times over.
_FIRST_BLOCK = 2**14
_BLOCK = 2**20
MAX_RECORD_BYTES = 2**30
_CUT_OFF = "a record that is cut off,"
# How a record begins: the upper half of its length, that length's checksum, and the tag of the event's wall time.
_LIKE_A_HEAD = re.compile(rb"\0(?=\0\0\0....\x09)", re.DOTALL)
Matrix: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.uint8]]"
Number = TypeVar("Number", int, "Ints")


def _masked(crc: Number) -> Number:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _head(length: int) -> bytes:
    return _HEAD.pack(length, _masked(crc32c(struct.pack("<Q", length))))


def frame(payload: bytes) -> bytes:
    return _head(len(payload)) + payload + _CHECKSUM.pack(_masked(crc32c(payload)))


def as_bytes(rows: Matrix) -> list[bytes]:
    records: list[bytes] = rows.view(f"V{rows.shape[1]}")[:, 0].tolist()
    return records


@contextmanager
def frames(payload: bytes, count: int) -> Iterator[tuple[Matrix, Matrix]]:
    """`count` records as the rows of a matrix, and their payloads to fill in. The checksums are set at the end."""
    records = np.tile(np.frombuffer(frame(payload), np.uint8), (count, 1))
    yield records, records[:, 12:-4]
    crcs: Ints = np.fromiter(map(crc32c, as_bytes(records[:, 12:-4])), np.int64, count)
    records[:, -4:].view("<u4")[:, 0] = _masked(crcs)


class DamagedAt(Damaged):
    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(f"{problem} at byte {offset:,}")
        self.offset = offset
        self.is_cut_off = problem == _CUT_OFF


def _split(data: bytes) -> tuple[list[bytes], Ints]:
    """The payloads before the first record that is damaged or not whole, and the bounds of their records."""
    contents: list[bytes] = []
    sizes: dict[bytes, int] = {}
    at = 0
    total = len(data)
    while True:
        head = data[at : at + 12]
        if (size := sizes.get(head)) is None:
            if len(head) < 12 or head != _head(length := _HEAD.unpack(head)[0]) or length > MAX_RECORD_BYTES:
                break
            size = sizes[head] = 16 + length
        if (end := at + size) > total:
            break
        contents.append(data[at + 12 : end - 4])
        at = end
    bounds = np.append(0, np.cumsum(np.fromiter(map(len, contents), np.int64, len(contents)) + 16))
    crcs: Ints = np.fromiter(map(crc32c, contents), np.int64, len(contents))
    is_wrong = bytes_at(data, bounds[1:] - 4, 4).view("<u4")[:, 0] != _masked(crcs)
    whole = int(is_wrong.argmax()) if is_wrong.any() else len(contents)
    return contents[:whole], bounds[: whole + 1]


def _bytes_lacking(data: bytes, offset: int, size: int) -> int:
    """Of the record that `data` begins with, and that `_split` has not taken. It raises if more would not help."""
    length = _HEAD.unpack_from(data)[0] if len(data) >= 12 else 0
    if len(data) >= 12 and (data[:12] != _head(length) or len(data) >= 16 + length):
        raise DamagedAt("a bad checksum", offset)
    if offset + 16 + length > size:
        raise DamagedAt(_CUT_OFF, offset)
    if 16 + length > MAX_RECORD_BYTES:
        raise DamagedAt("a record past the limit of 1 GiB,", offset)
    return 16 + length - len(data)


def payloads(file: IO[bytes], size: int, start: int = 0) -> Iterator[bytes]:
    """Each record's payload, up to the first damage. `size` keeps a false length from being allocated."""
    data = b""
    offset = file.seek(start)
    while offset < size:
        ahead = min(_BLOCK, offset - start + _FIRST_BLOCK, size - offset - len(data))
        if not (more := file.read(max(ahead, _bytes_lacking(data, offset, size)))):
            raise DamagedAt(_CUT_OFF, offset)
        data += more
        whole, bounds = _split(data)
        yield from whole
        data = data[bounds[-1] :]
        offset += int(bounds[-1])


def record_bounds(data: bytes) -> Ints:
    """Where each record before the first damage begins, and where the last ends."""
    return _split(data)[1]


def bytes_at(data: bytes, offsets: Ints, count: int) -> Matrix:
    """A row for each offset. Past the end, the last byte repeats."""
    return np.frombuffer(data, np.uint8).take(offsets[:, None] + np.arange(count), mode="clip")


def _next_head(file: IO[bytes], start: int, size: int) -> int | None:
    while start < size:
        file.seek(start)
        data = file.read(_FIRST_BLOCK + 12)
        for match in _LIKE_A_HEAD.finditer(data, 4):
            head = data[match.start() - 4 : match.start() + 8]
            if head == _head(_HEAD.unpack(head)[0]):
                return start + match.start() - 4
        start += _FIRST_BLOCK
    return None


def whole_payloads(file: IO[bytes], size: int, gaps: list[range]) -> Iterator[bytes]:
    """Like `payloads`, but goes on at the next whole record: a restarted job may append to one that a crash cut short.

    `gaps` gets the bytes that were passed over.
    """
    start: int | None = 0
    while start is not None:
        try:
            yield from payloads(file, size, start)
            return
        except DamagedAt as damage:
            if (start := _next_head(file, damage.offset + 1, size)) is None:
                raise
            gaps.append(range(damage.offset, start))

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
_BLOCK = 2**22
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
    found: list[bytes] = rows.view(f"V{rows.shape[1]}")[:, 0].tolist()
    return found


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


def payloads(file: IO[bytes], size: int, start: int = 0) -> Iterator[bytes]:
    """Each record's payload, up to the first damage. `size` keeps a false length from being allocated."""
    data = b""
    at = 0
    passed = file.seek(start)
    lengths: dict[bytes, int] = {}
    while passed + at < size:
        head = data[at : at + 12]
        length = lengths.get(head)
        if length is None and len(head) == 12:
            length = _HEAD.unpack(head)[0]
            if head != _head(length):
                raise DamagedAt("a bad checksum", passed + at)
            if length < 4096:
                lengths[head] = length
        end = at + 16 + (length or 0)
        if end > len(data):
            if passed + end > size:
                raise DamagedAt(_CUT_OFF, passed + at)
            if end - at > MAX_RECORD_BYTES:
                raise DamagedAt("a record past the limit of 1 GiB,", passed + at)
            more = file.read(max(min(_BLOCK, passed + at - start + _FIRST_BLOCK), end - len(data)))
            if not more:
                raise DamagedAt(_CUT_OFF, passed + at)
            data, at, passed = data[at:] + more, 0, passed + at
            continue
        payload = data[at + 12 : end - 4]
        if _CHECKSUM.unpack_from(data, end - 4)[0] != _masked(crc32c(payload)):
            raise DamagedAt("a bad checksum", passed + at)
        yield payload
        at = end


def record_bounds(data: bytes) -> Ints:
    """Where each record before the first damage begins, and where the last ends. It is faster than `payloads`."""
    bounds = [0]
    crcs = []
    at = 0
    sizes: dict[bytes, int] = {}
    while len(head := data[at : at + 12]) == 12:
        if (size := sizes.get(head)) is None:
            if head != _head(length := _HEAD.unpack(head)[0]) or length > MAX_RECORD_BYTES:
                break
            size = sizes[head] = 16 + length
        if (at := at + size) > len(data):
            break
        bounds.append(at)
        crcs.append(crc32c(data[at - size + 12 : at - 4]))
    found = np.array(bounds, np.int64)
    is_wrong = bytes_at(data, found[1:] - 4, 4).view("<u4")[:, 0] != _masked(np.array(crcs, np.int64))
    return found[: int(is_wrong.argmax()) + 1] if is_wrong.any() else found


def bytes_at(data: bytes, offsets: Ints, count: int) -> Matrix:
    """A row for each offset. Past the end, the last byte repeats."""
    return np.frombuffer(data, np.uint8).take(offsets[:, None] + np.arange(count), mode="clip")


def _next_head(file: IO[bytes], start: int, size: int) -> int | None:
    while start < size:
        file.seek(start)
        data = file.read(_FIRST_BLOCK + 12)
        for found in _LIKE_A_HEAD.finditer(data, 4):
            head = data[found.start() - 4 : found.start() + 8]
            if head == _head(_HEAD.unpack(head)[0]):
                return start + found.start() - 4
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

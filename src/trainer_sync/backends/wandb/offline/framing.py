"""A `.wandb` file's records: a 7-byte header, then 32 KiB blocks of checksummed chunks."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from ....toolkit.readers import Damaged

HEADER = b":W&B\xe1\xbe"
_BLOCK = 32768
_CHUNK = struct.Struct("<IHB")
_WHOLE = 1
_FIRST = 2
_MIDDLE = 3
_LAST = 4
_SEEDS = [zlib.crc32(bytes([kind])) for kind in range(256)]


class CutOff(Damaged):
    """The file ends within a record."""


def framed(records: Iterable[bytes]) -> Iterator[bytes]:
    yield HEADER + b"\0"
    used = len(HEADER) + 1
    for record in records:
        start = 0
        first = True
        last = False
        while not last:
            if _BLOCK - used < _CHUNK.size:
                yield bytes(_BLOCK - used)
                used = 0
            piece = record[start : start + _BLOCK - used - _CHUNK.size]
            last = start + len(piece) == len(record)
            if first and last:
                kind = _WHOLE
            elif first:
                kind = _FIRST
            elif last:
                kind = _LAST
            else:
                kind = _MIDDLE
            yield _CHUNK.pack(zlib.crc32(piece, _SEEDS[kind]), len(piece), kind) + piece
            used += _CHUNK.size + len(piece)
            start += len(piece)
            first = False


def last_bytes(file: IO[bytes], count: int) -> bytes:
    """The end of a file of ours, without the header of a chunk that begins a block there."""
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(size - count - _CHUNK.size, 0))
    end = file.read()
    edge = -start % _BLOCK
    return (end[:edge] + end[edge + _CHUNK.size :])[-count:]


def _fills_block(block: bytes, offset: int = 0) -> bool:
    """Whether whole chunks reach to the end of the block, or to padding of zeros."""
    while offset + _CHUNK.size <= len(block):
        checksum, length, kind = _CHUNK.unpack_from(block, offset)
        piece = block[offset + _CHUNK.size : offset + _CHUNK.size + length]
        if len(piece) < length or not kind or zlib.crc32(piece, _SEEDS[kind]) != checksum:
            return False
        offset += _CHUNK.size + length
    return not any(block[offset:])


def _first_block_start(file: IO[bytes]) -> int:
    """Check the header, and return the byte from which the file's blocks are counted."""
    start = len(HEADER) + 1
    head = file.read(start + _BLOCK)
    if not head:
        raise CutOff("no content")
    if len(head) < start or not head.startswith(HEADER):
        raise Damaged("no W&B header")
    # wandb-core 0.17 counted its blocks from after the header (wandb/wandb#7846).
    # A record's first chunk is empty only at the end of a block, which settles the one case that fits both ways.
    fits_both = head[_BLOCK + 4 :] == bytes([0, 0, _FIRST])
    if _fills_block(head[start:]) and (fits_both or not _fills_block(head[:_BLOCK], start)):
        return start
    return 0


def payloads(file: IO[bytes]) -> Iterator[bytes]:
    """Each record, up to the first damage. No length is ever larger than a block."""
    block_start = _first_block_start(file)
    file.seek(block_start)
    block = file.read(_BLOCK)
    offset = len(HEADER) + 1 - block_start
    pieces: list[bytes] = []
    while block:
        while offset < len(block) and _BLOCK - offset >= _CHUNK.size:
            if offset + _CHUNK.size > len(block):
                raise CutOff(f"a record that is cut off, at byte {block_start + offset:,}")
            checksum, length, kind = _CHUNK.unpack_from(block, offset)
            piece = block[offset + _CHUNK.size : offset + _CHUNK.size + length]
            if len(piece) < length and len(block) < _BLOCK:
                raise CutOff(f"a record that is cut off, at byte {block_start + offset:,}")
            expected = (_MIDDLE, _LAST) if pieces else (_WHOLE, _FIRST)
            if kind not in expected or len(piece) < length or zlib.crc32(piece, _SEEDS[kind]) != checksum:
                raise Damaged(f"a bad checksum at byte {block_start + offset:,}")
            offset += _CHUNK.size + length
            pieces.append(piece)
            if kind in (_WHOLE, _LAST):
                yield b"".join(pieces)
                pieces = []
        block_start += len(block)
        block = file.read(_BLOCK)
        offset = 0
    if pieces:
        raise CutOff(f"a record that is cut off, at byte {block_start:,}")

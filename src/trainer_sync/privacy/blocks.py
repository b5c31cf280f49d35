"""Searches a stream of any length in bounded memory."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from .kinds import Kind
from .search import Span
from .text import secrets_in

BLOCK = 2**20
OVERLAP = 2**14
_MARGIN = 256
_CONTROL = re.compile(rb"[\0-\6\16-\32]")
# These can begin as text, and may have checksums or compressed parts further on.
_BINARY = re.compile(r"\.(pdf|e?ps|ply|vtk|pkl|pickle|joblib|tar)$", re.IGNORECASE)
# A crash leaves zero bytes in a log.
_TEXT = re.compile(r"\.(jsonl?|md|txt|log|out|err|[ct]sv|ya?ml|toml|ini|cfg|conf|env|sh|py|ipynb)$", re.IGNORECASE)
PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d\n|ccopy_reg\n|\}q[\0\1]")
WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def is_text(path: str, beginning: bytes) -> bool:
    """By its name or, as for `slurm.o123` and `Dockerfile`, by its beginning."""
    if _BINARY.search(path) or PICKLE.match(beginning) or beginning.startswith(b"%PDF"):
        return False
    return bool(_TEXT.search(path)) or not _CONTROL.search(beginning)


def _part_with_text(block: bytes) -> Span:
    """From the first to the last 16 printable bytes in a row, as a secret and its name have. Weights have none."""
    codes = np.frombuffer(block, np.uint8, len(block) // 4 * 4)
    words = (codes - np.uint8(32) < 95).view(np.uint32) == 0x01010101
    pairs = words[:-1] & words[1:]
    runs = np.flatnonzero(pairs[:-2] & pairs[2:])
    return (max(4 * int(runs[0]) - _MARGIN, 0), 4 * int(runs[-1]) + _MARGIN) if len(runs) else (0, 0)


def _in_block(block: bytes, kind: Kind, *, is_binary: bool) -> list[Span]:
    first, last = _part_with_text(block) if is_binary and len(block) > 2 * _MARGIN else (0, len(block))
    spans = secrets_in(block[first:last], kind, is_binary=is_binary) if last else []
    return [(first + start, first + end) for start, end in spans]


def secrets_of(file: IO[bytes], kind: Kind, *, is_binary: bool) -> Iterator[Span]:
    """The blocks overlap, so that each secret and its name lie whole in one of them."""
    offset, block = 0, file.read(BLOCK + OVERLAP)
    # In UTF-16, every other byte of ASCII text is that text.
    width, first = (2, int(block[0] == 0xFE)) if block[:2] in WIDE and not is_binary else (1, 0)
    while block:
        more = file.read(BLOCK)
        for start, end in _in_block(block[first::width] if width > 1 else block, kind, is_binary=is_binary):
            # What lies at a block's edge may be cut, and is judged in its neighbour.
            is_inside = (not offset or start * width >= OVERLAP // 8) and (not more or end * width < len(block))
            if is_inside or (end - start) * width > OVERLAP // 2:
                yield offset + start * width, offset + end * width
        offset += max(len(block) - OVERLAP, 0)
        block = more and block[-OVERLAP:] + more

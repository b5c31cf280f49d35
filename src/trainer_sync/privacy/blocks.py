"""Searches a stream of any length in bounded memory."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from ..patterns import lazy_pattern
from .kinds import Kind
from .search import Span
from .text import secrets_in

BLOCK = 2**20
OVERLAP = 2**14
_MARGIN = 256
_CONTROL = lazy_pattern(rb"[\0-\6\16-\32]")
# These can begin as text, and may have checksums or compressed parts further on.
_BINARY = lazy_pattern(r"\.(pdf|e?ps|ply|vtk|pkl|pickle|joblib|tar)$", re.IGNORECASE)
# A crash leaves zero bytes in a log.
_TEXT = lazy_pattern(r"\.(jsonl?|md|txt|log|out|err|[ct]sv|ya?ml|toml|ini|cfg|conf|env|sh|py|ipynb)$", re.IGNORECASE)
PICKLE = lazy_pattern(rb"\x80[\x02-\x05]|\([dl]p\d\n|ccopy_reg\n|\}q[\0\1]")
# In UTF-16 and UTF-32, every second or fourth byte of ASCII text is that text. PowerShell appends it to any file.
_WIDE = {2: re.compile(rb"\0[ -~]\0[ -~]\0[ -~]\0"), 4: re.compile(rb"\0\0\0[ -~]\0\0\0[ -~]\0\0\0")}
_WIDE_MARK = lazy_pattern(rb"(\xff\xfe|(\0\0)?\xfe\xff)(\0{0,3}[\t\n\r\x1b -~]\0){2}")


def is_text(path: str, beginning: bytes) -> bool:
    """By its name or, as for `slurm.o123` and `Dockerfile`, by its beginning."""
    if _BINARY.search(path) or PICKLE.match(beginning) or beginning.startswith(b"%PDF"):
        return False
    return bool(_TEXT.search(path) or _WIDE_MARK.match(beginning)) or not _CONTROL.search(beginning)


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


def strides(block: bytes) -> list[tuple[int, int]]:
    """Each first byte and width with which the block may spell ASCII text."""
    widths = [width for width, text in _WIDE.items() if b"\0" in block and text.search(block)]
    return [(first, width) for width in (1, *widths) for first in range(width)]


def widened(span: Span, first: int, width: int) -> Span:
    """Where a span of `block[first::width]` lies in the block."""
    return first + span[0] * width, first + (span[1] - 1) * width + 1


def secrets_of(file: IO[bytes], kind: Kind, *, is_binary: bool) -> Iterator[Span]:
    """The blocks overlap, so that each secret and its name lie whole in one of them."""
    offset = 0
    block = file.read(BLOCK + OVERLAP)
    while block:
        more = file.read(BLOCK)
        block_strides = [(0, 1)] if is_binary else strides(block)
        for first, width in block_strides:
            for span in _in_block(block[first::width], kind, is_binary=is_binary):
                start, end = widened(span, first, width)
                # What lies at a block's edge may be cut, and is judged in its neighbour.
                is_inside = (not offset or start >= OVERLAP // 8) and (not more or end + width <= len(block))
                if is_inside or end - start > OVERLAP // 2:
                    yield offset + start, offset + end
        offset += max(len(block) - OVERLAP, 0)
        block = block[-OVERLAP:] + more if more else b""

"""A log's content, plain or gzipped, in pieces of bounded size."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence

from ...errors import PermanentError
from ...model import Note
from ...storage import Place, as_utf8
from ...toolkit.readers import refuse_lfs_pointer

MAX_LOG_BYTES = 64 * 2**30
MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
"""For a file that is held in memory whole."""
_BLOCK = 2**20
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")
_PARTS = re.compile(r"[-+]?(\d*)(?:[.,](\d*))?(?:([eE])[-+]?(\d*))?%?")
_FULL_PRECISION = 8
"""With this many places, a column has all of its floats' digits."""


def plain_name(file: Place) -> str:
    return file.name.removesuffix(".gz")


def _too_large(file: Place, limit: int) -> PermanentError:
    return PermanentError(f"{file} is larger than the limit of {limit // 2**20:,} MiB for its format. Split it.")


def _pieces(file: Place, limit: int) -> Iterator[bytes]:
    if file.stat().size > limit:
        raise _too_large(file, limit)
    with file.open() as raw:
        # `read1` hands over all that precedes a cut, which `read` would lose.
        read = gzip.GzipFile(fileobj=raw).read1 if file.name.endswith(".gz") else raw.read
        size = 0
        try:
            while piece := read(_BLOCK):
                if not size:
                    refuse_lfs_pointer(piece, file)
                if (size := size + len(piece)) > limit:
                    raise _too_large(file, limit)
                yield piece
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise PermanentError(f"{file} is not a whole gzip file: {error}. Copy it again.") from error


def pieces(file: Place, limit: int = MAX_LOG_BYTES) -> Iterator[bytes]:
    """The content in UTF-8, cut anywhere."""
    return as_utf8(_pieces(file, limit))


def blocks(file: Place, limit: int = MAX_LOG_BYTES) -> Iterator[bytes]:
    """The content in whole lines. Only the last block can lack its line end."""
    held: list[bytes] = []
    for piece in pieces(file, limit):
        if cut := piece.rfind(b"\n") + 1 or piece.rfind(b"\r") + 1:
            yield b"".join((*held, memoryview(piece)[:cut]))
            held.clear()
        held.append(piece[cut:])
        if sum(map(len, held)) > MAX_LINE_BYTES:
            raise PermanentError(f"{file} has a line longer than the limit of {MAX_LINE_BYTES // 2**20} MiB.")
    if rest := b"".join(held):
        yield rest


def uncoloured(block: bytes) -> bytes:
    return _COLOUR.sub(b"", block) if b"\x1b" in block else block


def document(file: Place) -> str:
    try:
        return b"".join(blocks(file, MAX_DOCUMENT_BYTES)).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PermanentError(f"{file} is damaged, or mixes encodings (line {line}). Save it as UTF-8.") from error


def looks_cut(cell: str, column: Sequence[str]) -> bool:
    """Whether a number is only the beginning of one like the earlier ones of its column."""
    if not (last := _PARTS.fullmatch(cell)):
        return False
    if not cell[-1:].isdigit():
        return not cell.endswith("%")
    earlier = [parts for text in column[-50:] if text and (parts := _PARTS.fullmatch(text))]
    if not earlier:
        return False
    if earlier[-1][3] or last[3]:
        return len(last[4] or "") < len(earlier[-1][4] or "") and (bool(last[3]) or float(last[1] or 0) >= 1)
    places = [len(parts[2] or "") for parts in earlier]
    own = len(last[2] or "")
    if not own:
        return min(places) > 0 or len(last[1]) < min(len(parts[1]) for parts in earlier) or earlier[-1][0].endswith("%")
    is_fixed = len(set(places)) == 1 and (len(places) > 1 or places[0] > 3)
    if min(places) >= _FULL_PRECISION and not (is_fixed and places[0] < 14):
        return own < min(places) - 3
    return is_fixed and own < places[0]


def last_line_left_out() -> list[Note]:
    text = "the last line is left out: it has no line end, and looks cut short. If it is whole, add a line end"
    return Note.loss("last_line_cut", text, of="points")

"""A log's content, plain or gzipped: in pieces of bounded size, whole, or as CSV. Also whether its end is cut.

A last line without a line end may have been cut, by a kill or by reading in mid-write. People also save files so.
"""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ...errors import PermanentError
from ...model import Note
from ...patterns import lazy_pattern
from ...storage import Place, as_utf8
from ...toolkit.readers import refuse_lfs_pointer

MAX_LOG_BYTES = 64 * 2**30
MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 256 * 2**20
"""For a file that is held in memory whole."""
SAMPLE_BYTES = 8 * 2**20
"""How much of a log's beginning is searched for its format and its settings."""
BLANK_CELLS = frozenset({"", "-", "na", "n/a", "#n/a", "null", "none"})
_BLOCK = 2**20
_COLOUR = lazy_pattern(rb"\x1b\[[\d;]*[mK]")
_NUMBER = lazy_pattern(r"[-+]?(?P<integer>\d*)(?:[.,](?P<fraction>\d*))?(?:(?P<e>[eE])[-+]?(?P<exponent>\d*))?%?")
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


def head(file: Place, size: int) -> bytes:
    """The first `size` bytes of the content."""
    content = b""
    for piece in pieces(file):
        content += piece[: size - len(content)]
        if len(content) == size:
            break
    return content


def uncoloured(block: bytes) -> bytes:
    return _COLOUR.sub(b"", block) if b"\x1b" in block else block


def document(file: Place) -> str:
    try:
        return b"".join(blocks(file, MAX_DOCUMENT_BYTES)).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PermanentError(f"{file} is damaged, or mixes encodings (line {line}). Save it as UTF-8.") from error


def csv_rows(text: str, lines_above: int, separator: str, file: Place) -> Iterator[tuple[int, list[str]]]:
    """The line number and the stripped cells of each row after the first `lines_above` lines."""
    lines = islice(io.StringIO(text, newline=None), lines_above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield lines_above + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise PermanentError(f"{file} is not valid CSV near line {lines_above + reader.line_num}: {error}.") from error


class _Spelling(NamedTuple):
    """How a number is written."""

    integer: str
    places: int
    has_exponent: bool
    exponent_digits: int
    is_percent: bool


def _spelling(text: str) -> _Spelling | None:
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    parts = match.groupdict("")
    return _Spelling(parts["integer"], len(parts["fraction"]), bool(parts["e"]), len(parts["exponent"]), "%" in text)


def looks_cut(cell: str, column: Sequence[str]) -> bool:
    """Whether a number is only the beginning of one like the earlier ones of its column."""
    last = _spelling(cell)
    if last is None:
        return False
    if not cell[-1:].isdigit():
        return not last.is_percent
    earlier = [spelling for text in column[-50:] if text and (spelling := _spelling(text))]
    if not earlier:
        return False
    previous = earlier[-1]
    if previous.has_exponent or last.has_exponent:
        may_be_mantissa = last.has_exponent or float(last.integer or 0) >= 1
        return may_be_mantissa and last.exponent_digits < previous.exponent_digits
    places = [spelling.places for spelling in earlier]
    if last.places:
        return _has_too_few_places(last.places, places)
    fewest_digits = min(len(spelling.integer) for spelling in earlier)
    return min(places) > 0 or len(last.integer) < fewest_digits or previous.is_percent


def _has_too_few_places(places: int, earlier: list[int]) -> bool:
    is_fixed = len(set(earlier)) == 1 and (len(earlier) > 1 or earlier[0] > 3)
    if min(earlier) >= _FULL_PRECISION and not (is_fixed and earlier[0] < 14):
        return places < min(earlier) - 3
    return is_fixed and places < earlier[0]


def last_line_left_out() -> list[Note]:
    text = "the last line is left out: it has no line end, and looks cut short. If it is whole, add a line end"
    return Note.loss("last_line_cut", text, of="points")

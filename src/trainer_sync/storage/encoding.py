"""Bytes become text here, for every file that a person or another program may have saved."""

import codecs
import math
from collections.abc import Iterable, Iterator

from ..patterns import lazy_pattern

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# The library needs whole characters, and a log can begin or end in half of one. ASCII would tell it nothing.
_SAMPLE = lazy_pattern(
    rb"""(?sx)
    (?: (?=\0\0\xfe\xff) | \0*+ [\x80-\xbf]{0,3}+ [\0-\x7f]*+ )
    ( (?:.{4}){1,1024}? (?<=[\0-\x7f]{4}) | .{1,4096} (?<=[\0-\x7f]) | )
    """
)


def _encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # With more to score, it finds `loss ✅` less plausible than its misreading. So the first that decodes wins.
    match = from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    return match.encoding if match else "utf_8"


def as_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A file's content, cut anywhere, in UTF-8 without a BOM. What is UTF-8 already is passed on unchecked."""
    pieces = iter(pieces)
    for piece in pieces:
        if not piece.isascii():
            break
        yield piece
    else:
        return
    sample = _SAMPLE.match(piece)
    assert sample
    encoding = _encoding_of(sample[1])
    if encoding == "utf_8":
        yield piece.removeprefix(codecs.BOM_UTF8)
        yield from pieces
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield piece[: sample.start(1)] + decoder.decode(piece[sample.start(1) :]).encode()
    for piece in pieces:
        yield decoder.decode(piece).encode()


def as_text(data: bytes) -> str:
    return b"".join(as_utf8([data])).decode(errors="replace")

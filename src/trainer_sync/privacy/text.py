"""The one rule for what is a secret in a text, and the masking of short texts."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache

from .assignments import NAMED_PLACES, assignments_in
from .environment import credentials, literals_in
from .kinds import Kind
from .logins import LOGIN_PLACES, logins_in, url_logins
from .names import HINT
from .search import Span, merged, next_match
from .shapes import all_shapes, tokens_in

MASK = "***"
_SHORT = 400
_MARGIN = 2048
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]|\\u001b\[[\d;]*[mK]")
_MAY_HOLD_A_SECRET = re.compile(
    rf"(?i:{HINT}|_pat|_sk|wandb|echo |bearer )|[@\x1b]|://| -[-A-Za-z]|[A-Za-z0-9]{{12}}|[A-Z].*\d.*[A-Z]|[\w-]{{32}}"
    r"|[a-z][A-Z].*[a-z][A-Z]|(?:[a-z]\d+[a-z].*){2}"
)
"""Most names and messages have no sign of one, and a small push then never loads the search."""


def secrets_in(data: bytes, kind: Kind, *, is_binary: bool = False) -> list[Span]:
    """Where the credentials are, in rising order."""
    has_colours = not is_binary and (b"\x1b" in data or b"\\u001b[" in data)
    plain = _COLOUR.sub(b"", data) if has_colours else data
    spans = list(literals_in(plain, credentials()))
    for first, last in _suspect_parts(plain, kind):
        part = plain[first:last]
        spans_in_part = [*tokens_in(part, is_binary=is_binary), *logins_in(part)]
        if kind > Kind.DATA:
            spans_in_part += assignments_in(part, kind)
        spans += [(first + start, first + end) for start, end in spans_in_part]
    return _shifted_past_colours(merged(spans), data) if has_colours and spans else merged(spans)


def _suspect_parts(data: bytes, kind: Kind) -> list[Span]:
    """In a long text, one pass for all kinds of evidence finds the few parts that need a pass for each."""
    if len(data) < 16 * _MARGIN:
        return [(0, len(data))]
    patterns = [all_shapes(), LOGIN_PLACES] if kind is Kind.DATA else [all_shapes(), LOGIN_PLACES, NAMED_PLACES]
    pattern = "|".join(patterns)
    parts = []
    at = 0
    while span := next_match(pattern, data, at):
        start, end = span
        parts.append((max(start - _MARGIN, 0), end + 2 * _MARGIN))
        at = end
    return merged(parts)


def _shifted_past_colours(spans: list[Span], data: bytes) -> list[Span]:
    """Where the spans of a text without its colour codes lie in that text."""
    places = [0]
    shifts = [0]
    for code in _COLOUR.finditer(data):
        places.append(code.start() - shifts[-1])
        shifts.append(shifts[-1] + len(code[0]))
    return [
        (start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_right(places, end - 1) - 1])
        for start, end in spans
    ]


def _replaced(text: str, find: Callable[[bytes], list[Span]], mask: Callable[[bytes], bytes]) -> str:
    data = text.encode(errors="surrogatepass")
    parts = []
    at = 0
    for start, end in find(data):
        parts += [data[at:start], mask(data[start:end])]
        at = end
    return (b"".join(parts) + data[at:]).decode(errors="surrogatepass") if parts else text


def _scrubbed(text: str, kind: Kind, credentials_in_use: tuple[bytes, ...] = ()) -> str:
    if len(text) < _SHORT and not (
        _MAY_HOLD_A_SECRET.search(text) or any(credential.decode() in text for credential in credentials_in_use)
    ):
        return text
    return _replaced(text, lambda data: secrets_in(data, kind), lambda _: MASK.encode())


_scrubbed_with_cache = lru_cache(maxsize=4096)(_scrubbed)


def scrub(text: str, kind: Kind = Kind.SETTINGS) -> str:
    """Text without the credentials that it spells out."""
    # The runs of a sweep share most params.
    return _scrubbed_with_cache(text, kind, credentials()) if len(text) < _SHORT else _scrubbed(text, kind)


def scrub_name(name: str) -> str:
    """A metric's, a file's or a param's name without credentials. Different names stay different."""
    if scrub(name, Kind.TEXT) == name:
        return name
    return _replaced(
        name,
        lambda data: secrets_in(data, Kind.TEXT),
        lambda secret: b"masked-" + hashlib.sha256(secret).hexdigest()[:6].encode(),
    )


def scrub_url(url: str) -> str:
    """A URL without its login and secret query values. Its path stays: `token=a/` and `token=b/` are two folders."""
    bare = _replaced(url, lambda data: merged(url_logins(data, 0, len(data))), lambda _: MASK.encode())
    address, mark, query = bare.partition("?")
    return address + scrub(mark + query)


def printable(text: object) -> str:
    """Masked, and with control codes spelled out."""
    if (plain := scrub(str(text), Kind.TEXT)).isprintable():
        return plain
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in plain)

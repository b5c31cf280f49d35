"""The random words in all that is assigned to a name: a fallback, a list, a dict, or a block of YAML."""

import re
from collections.abc import Iterator

from .names import looks_random
from .search import Span, when_used

_LONGEST = 2000
_PIECE = when_used(rb"""\\\r?\n|\\n|(?<=\s)#[^\n]*|[\w+/][\w+/.~-]*=*|[^\w \t]""")
_INDENTED = rb"(?:[ \t]*(?:#[^\n]*)?\r?\n(?: {%d}[ \t]|(?: {%d})- )[^\n#]*)+"


def _block_end(data: bytes, name_start: int, at: int) -> int | None:
    """Where the lines end that YAML nests under the name, if there are any."""
    indent = name_start - data.rfind(b"\n", max(name_start - 200, 0), name_start) - 1
    if not 0 <= indent < 200:
        return None
    block = re.compile(_INDENTED % (indent, indent)).match(data, at, at + _LONGEST)
    return block.end() if block else None


def _words(data: bytes, start: int, block_end: int | None, *, has_commas: bool) -> Iterator[re.Match[bytes]]:
    depth = 0
    for piece in _PIECE.finditer(data, start, block_end or start + _LONGEST):
        if piece[0] in (b"(", b"[", b"{"):
            depth += 1
        elif piece[0] in (b")", b"]", b"}"):
            depth -= 1
        ends = piece[0] in (b"\n", b"\\n", b";", b"&") or (piece[0] == b"," and not has_commas)
        if not block_end and (depth < 0 or (ends and not depth)):
            return
        yield piece


def random_words(data: bytes, name_start: int, start: int, *, has_commas: bool) -> Iterator[Span]:
    """From `start`, which is just behind the sign. With `has_commas`, several names get their values together."""
    block_end = _block_end(data, name_start, start)
    for word in _words(data, start, block_end, has_commas=has_commas):
        before = data[max(word.start() - 8, 0) : word.start()]
        after = data[word.end() : word.end() + 3]
        is_a_value = re.search(rb"""(?:["']|:-)\Z""", before) or (block_end and before.endswith((b" ", b"[")))
        if is_a_value and not re.match(rb"""\\?["']?:""", after) and looks_random(word[0].decode("latin-1")):
            yield word.span()

"""Finds the places in a text that are worth a closer look.

RE2 does that in one pass for any number of patterns, at hundreds of megabytes a second. Python's own engine, which is
far slower but cheap to call, then reads each place.
"""

from functools import cache
from typing import Any, TypeAlias

Span: TypeAlias = tuple[int, int]


@cache
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # each byte is a character, whatever the real encoding is
    options.never_capture = True
    options.longest_match = True
    options.max_mem = 2**26
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


def next_match(pattern: str, data: bytes, start: int) -> Span | None:
    match = _compiled(pattern).search(data, start)
    return (match.start(), match.end()) if match else None


def merged(spans: list[Span]) -> list[Span]:
    """In rising order, and without overlaps."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined

"""Finds the places in a text that are worth a closer look.

RE2 does that in one pass for any number of patterns, at hundreds of megabytes a second. Python's own engine, which is
far slower but cheap to call, then reads each place.
"""

import re
from functools import cache
from typing import Any, AnyStr, TypeAlias, cast

Span: TypeAlias = tuple[int, int]


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(*self._arguments), name)
        setattr(self, name, method)
        return method


def when_used(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """`re.compile`, put off. Most pushes need few of the patterns, and compiling all would slow a small one."""
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))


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

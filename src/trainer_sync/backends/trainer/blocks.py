"""Parses a large state a block of rows at a time. Parsed whole, it takes three times its size in memory."""

import os
import re
from collections.abc import Iterator
from typing import IO, Any

from pydantic_core import from_json

BLOCK_BYTES = 2**18
_HISTORY = re.compile(rb'"log_history"\s*:\s*\[(?=(\s*\{))')


def row_blocks(file: IO[bytes], fields: dict[str, Any]) -> Iterator[list[Any]]:
    """Yields `log_history`, then puts the rest into `fields`. Raises `ValueError` for all but a state in plain JSON.

    Where a row begins is only guessed, from how the first one does. The parser proves each guess: text from the start
    of a row is a list of whole rows only if it ends where a row does.
    """
    data = file.read(BLOCK_BYTES)
    if not (found := _HISTORY.search(data)):
        raise ValueError("no history near the beginning")
    head = data[: found.end()]
    opening = found[1]
    data = data[found.end() :]
    while more := file.read(max(BLOCK_BYTES, len(data))):
        data += more
        cut = data.rfind(opening)
        try:
            # Nested as deeply as in the state, for the parser's limit. An empty row stands in for the next one.
            (rows,) = from_json(b"".join((b"[[", memoryview(data)[:cut], b"{}]]")), cache_strings="keys")
        except ValueError:
            continue
        yield rows[:-1]
        data = data[cut:]
    # The mark proves that this list is the state's history, and not a namesake.
    mark = os.urandom(12).hex()
    state = from_json(b"".join((head, f'"{mark}",'.encode(), data)), cache_strings="keys")
    rows = state.pop("log_history", None) if isinstance(state, dict) else None
    if not isinstance(rows, list) or rows[:1] != [mark]:
        raise ValueError("another list than the history")
    fields |= state
    yield rows[1:]

"""A last line without its end may have been cut, by a kill or by reading in mid-write. People also save files so."""

import re
from collections.abc import Sequence

from ...model import Note

_PARTS = re.compile(r"[-+]?(\d*)(?:[.,](\d*))?(?:([eE])[-+]?(\d*))?%?")
_FULL_PRECISION = 8
"""With this many places, a column has all of its floats' digits."""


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

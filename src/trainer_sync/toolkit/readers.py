"""What the readers of all formats share."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ..errors import PermanentError, explain
from ..model import Note, counted
from ..patterns import lazy_pattern
from ..storage import Listing, Place

LAST_MOMENT = 1e11
"""In seconds since 1970. A wall time past it is not one."""
_NUMBER = lazy_pattern(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


class Damaged(Exception):
    """What follows in a file cannot be trusted. The message says where and why."""


def refuse_lfs_pointer(head: bytes, file: Place) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise PermanentError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def dead_links(listing: Listing, wanted: Callable[[str], bool]) -> list[Note]:
    """A loss for each link that would be a run's log, if it led anywhere."""
    notes: list[Note] = []
    for name, link in listing.dead_links.items():
        if wanted(name):
            notes += Note.loss("link_left_out", f"{link} left out: it is a link that leads nowhere", of="runs")
    return notes


def unreadable(file: Place, error: Exception, of: str = "points") -> list[Note]:
    """The loss of a file that a run does without. `of` is the kind of what it would have given."""
    return Note.loss("file_unreadable", f"left out: {explain(error, str(file))}", of=of)


def leaves(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves((*path, key), inner)
    else:
        yield path, value


def number(value: Any) -> float | None:
    """A logged value as a number, if it is one or spells one."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    try:
        return float(value) if isinstance(value, int | float) else None
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def is_rounded(value: Any, point: float) -> bool:
    """Whether the value is an integer, or spells one, that its point does not hold exactly."""
    if abs(point) < 2**53:
        return False
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d{1,400}\s*", value):
        value = int(value)
    return isinstance(value, int) and value != point


def integers_rounded(count: int, *, is_in_file: bool = False) -> list[Note]:
    """The digits are no loss if they are in a file that `--files` copies."""
    text = f"{counted(count, 'large integer')} rounded to float64"
    if is_in_file:
        return Note.remark("integers_rounded", text, count)
    return Note.loss("integers_rounded", text, count, of="digits")


def unused_name(name: str, taken: Collection[str]) -> str:
    """Keeps two source keys from sharing a curve."""
    number = 1
    free = name
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free

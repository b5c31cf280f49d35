"""A metric's file in `mlruns/`: lines of `time value [step [dataset digest]]`."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from ....patterns import lazy_pattern
from ....storage import is_litter
from ..store import Points

_TIME_DIGITS = 13  # milliseconds, from 2001 to 2286
# What a crash left of one line, and then the whole line that the restarted job appended.
_GLUED = lazy_pattern(r"(.+?)([12]\d{12} \S+ -?\d+(?: \S+ \S+)?)", re.ASCII)
_LONGEST_LINE = 2000


def _point(fields: list[str]) -> tuple[int, int, float] | None:
    """The step, time and value. None for a damaged line."""
    try:
        step = int(fields[2]) if len(fields) > 2 else 0
        time = int(fields[0])
        fits = len(fields) != 4 and max(abs(step), abs(time)) < 2**63
        return (step, time, float(fields[1])) if fits else None
    except (ValueError, IndexError):
        return None


def _glued(fields: list[str]) -> tuple[str, str] | None:
    """What a crash left of one line, and the whole line after it, if this line is two such."""
    line = " ".join(fields)
    match = _GLUED.fullmatch(line) if len(line) < _LONGEST_LINE else None
    return (match[1], match[2]) if match else None


def without(text: str, times_ms: Iterable[int]) -> str:
    """The file without its points at these times, and without a last line that has no end. Other lines stay."""
    gone = set(map(str, times_ms))
    kept = []
    for line in text[: text.rfind("\n") + 1].splitlines(keepends=True):
        fields = line.split()
        is_usual = len(fields) == 3 and len(fields[0]) == _TIME_DIGITS
        if not is_usual and (glued := _glued(fields)):
            _, whole_line = glued
            if whole_line.partition(" ")[0] in gone:
                continue
            if fields[0] in gone:  # only what a crash left of that point goes
                line = f"{whole_line}\n"
                fields = whole_line.split()
        if fields and fields[0] not in gone:
            kept.append(line)
    return "".join(kept)


def sizes_in(folder: str, prefix: str = "") -> dict[str, int]:
    """The size of each metric's file. Every listing of a store asks this of every copy, so it makes no `Path`s."""
    sizes: dict[str, int] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                sizes |= sizes_in(entry.path, f"{prefix}{entry.name}/")
            elif not is_litter(entry.name):
                sizes[prefix + entry.name] = entry.stat().st_size
    return sizes


def parse(text: str) -> tuple[Points, int]:
    """The points, and how many lines were damaged."""
    lines = [line.split() for line in text.splitlines() if line.strip()]
    # A job may give its own times, in microseconds for one. A longer time than its others is two that ran together.
    widths = Counter(len(fields[0]) for fields in lines)
    width = max(widths, key=lambda width: (widths[width], width == _TIME_DIGITS), default=0)
    damaged = 0
    if text.rpartition("\n")[2].strip():  # MLflow ends every line, so one without its end may have lost digits
        del lines[-1:]
        damaged += 1
    good = []
    for fields in lines:
        is_usual = len(fields) == 3 and len(fields[0]) == width
        if not is_usual and (glued := _glued(fields)):
            remnant, whole_line = glued
            if width == _TIME_DIGITS or not remnant.isdecimal():
                fields = whole_line.split()
                damaged += 1
        if point := _point(fields):
            good.append(point)
        else:
            damaged += 1
    return Points.of(good), damaged

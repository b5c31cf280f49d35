"""Several rows in one line: a `print` without a line end, or a restart that went on where a kill had cut a row."""

import re
from itertools import pairwise

_COUNTER = re.compile(
    rb"(?<![a-z])((?:global_)?(?:epoch|episode|step|iter(?:ation)?|batch))[\s:=\[]{0,12}\d", re.IGNORECASE
)
_FIRST_NAME = re.compile(rb"[^a-z]{0,40}([a-z_ ]{0,40})", re.IGNORECASE)
_ANOTHER_ROWS = re.compile(rb"(best|lowest|highest|previous|last|next|at|from|in|per|of)\W{1,3}$", re.IGNORECASE)
_WHOLE_ENDS = tuple(bytes([end]) for end in b" \t,;|)]}")


def _first_name(text: bytes) -> bytes:
    found = _FIRST_NAME.match(text)
    return found[1].strip() if found else b""


def row_starts(line: bytes) -> list[int]:
    """Where each row's counter begins. The later ones repeat the first one's word, and go on as it does."""
    if not (first := _COUNTER.search(line, 0, 2000)) or b"%|" in line:
        return []
    starts = [first.start()]
    name = None
    for found in re.compile(first[1] + rb"[\s:=\[]{0,12}\d").finditer(line, first.end()):
        if name is None:
            name = _first_name(line[first.end() : found.start()])
        before = line[max(found.start() - 16, 0) : found.start()]
        own = _first_name(line[found.end() : found.end() + 80])
        is_in_number = bool(re.search(rb"\d\.?$", before))
        if own and (is_in_number or (own.startswith(name) and not _ANOTHER_ROWS.search(before))):
            starts.append(found.start())
    return starts


def unglued(line: bytes) -> tuple[list[bytes], int]:
    """A line for each whole row, and how many others there were. A date may have run into a row's last number."""
    starts = row_starts(line)
    if len(starts) < 2:
        return [line], 0
    prefix = line[: starts[0]]
    *earlier, last = (line[start:end].removesuffix(prefix) for start, end in pairwise([*starts, len(line)]))
    whole = [] if re.search(rb"\d", prefix) else [row for row in earlier if row.endswith(_WHOLE_ENDS)]
    return [prefix + row for row in (*whole, last)], len(earlier) - len(whole)

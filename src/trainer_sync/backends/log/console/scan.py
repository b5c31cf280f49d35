"""One pass over a console log, for its rows and for what its progress bars show.

To print a row, tqdm clears the training bar, writes the row to stdout, and draws the bar again. Rows can arrive much
later than their clears, or in another file. Nearly all of a log is other draws, and only regular expressions see those.
"""

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....model import Ints
from ....patterns import lazy_pattern
from ....storage import Place
from ....toolkit.readers import leaves, number
from ..text import blocks, uncoloured
from ..training import Rows, whole
from . import dicts

# Whatever is followed by "cursor up" belongs to a nested bar, such as an evaluation's.
_CLEAR = lazy_pattern(rb"\r {20} *+(?=\r)(?!\r*\x1b\[A)")
_DRAW = lazy_pattern(
    rb"\r {0,2}\d{1,3}%\|[^|\r\n]{0,2000}+\| *(\d{1,15})/(\d{1,15}) \[(\d[\d:]{4,11})<"
    rb"[^\]\r\n\x1b]{0,300}+\]?+(?! *+\r*\x1b\[A)"
)
_RANK = lazy_pattern(rb"\[[a-z_]+\d+\]:")
_ROW = lazy_pattern(rb"\{'(loss|eval_\w+|train_runtime)': ")
_LOOKAHEAD = 8192
_STEP_KEYS = ("global_step/max_steps", "global_step", "step")
NO_STEP = -1


class Draw(NamedTuple):
    offset: int
    step: int
    total: int


class BarClears(NamedTuple):
    """For each time that tqdm cleared a bar: the byte offsets of that and of the next draw, and what the draw shows."""

    offset: Ints
    redrawn: Ints
    step: Ints
    total: Ints
    clock: Ints
    """The digits of the time elapsed: 10203 for `1:02:03`."""

    def elapsed_ms(self, chosen: Ints) -> Ints:
        clock = self.clock[chosen]
        return (clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100) * 1000

    def take(self, chosen: Any) -> "BarClears":
        return BarClears(*(column[chosen] for column in self))


def _with_carriage_returns(block: bytes) -> bytes:
    """`torchrun --tee` and editors turn each carriage return into a line end. This turns them back."""
    block = uncoloured(block)
    if b"\r " in block or b"\r100%" in block:
        return block
    return _RANK.sub(b"\r", block).replace(b"\r\n", b"\r").replace(b"\n", b"\r")


def _windows(file: Place) -> Iterator[tuple[int, bytes, int]]:
    """An offset, text from there, and how much of it to search. The rest is for looking ahead, and comes again."""
    offset = 0
    text = b"\r"
    for block in blocks(file):
        text += _with_carriage_returns(block)
        end = max(len(text) - _LOOKAHEAD, 0)
        if (limit := max(text.rfind(b"\r", 0, end), text.rfind(b"\n", max(end - _LOOKAHEAD, 0), end))) > 0:
            yield offset, text, limit
            offset = offset + limit
            text = text[limit:]
    yield offset, text, len(text)


class ConsoleScan:
    def __init__(self, file: Place) -> None:
        self.rows = Rows(file)
        """A row's step is the one that it prints, or `NO_STEP`."""
        self.row_offsets = array("q")
        """The byte offset of each row."""
        self.logger_offsets = array("q")
        """The offsets of the rows that a logger wrote, as wrappers do in addition to the Trainer."""
        self.damaged = 0
        self.texts: dict[int, dict[str, Any]] = {}
        """The lists and text in each row, by the row's offset."""
        self.has_four_digits = False
        """Whether floats are printed as strings of four digits, as by transformers 5."""
        self.starts: list[Draw] = []
        self.draws: list[Draw] = []
        """Some of the draws in a log without clears."""
        self._clears = array("q")
        self._cleared: int | None = None
        self._has_nested_bars = False
        self._clears_twice = False
        for offset, text, limit in _windows(file):
            self._has_nested_bars = self._has_nested_bars or b"\x1b[A" in text
            self._find_clears(offset, text, limit)
            self._find_starts(offset, text, limit)
            self._find_rows(offset, text, limit)
        # Where control codes were stripped, an evaluation's bar cannot be told from the training's.
        stripped = self._clears_twice and not self._has_nested_bars
        self.clears = BarClears(*np.asarray(self._clears[:0] if stripped else self._clears).reshape(-1, 5).T)

    def _find_clears(self, offset: int, text: bytes, limit: int) -> None:
        at = 0
        cleared = self._cleared
        while True:
            if cleared is None:
                clear = _CLEAR.search(text, at)
                if not clear or clear.start() >= limit:
                    break
                cleared = offset + clear.start()
                at = clear.end()
            draw = _DRAW.search(text, at)
            if not draw or draw.start() >= limit:
                break
            start, end = draw.span()
            if (
                not self._has_nested_bars
                and text.find(b"\r    ", at, start) >= 0
                and _CLEAR.search(text, at, start + 1)
            ):
                self._clears_twice = True
            step, total, clock = draw.groups()
            self._clears.fromlist([cleared, offset + start, int(step), int(total), int(clock.replace(b":", b""))])
            cleared = None
            at = end
        self._cleared = cleared

    def _find_starts(self, offset: int, text: bytes, limit: int) -> None:
        at = 0
        while (at := text.find(b"?", at, limit) + 1) > 0:
            if text[at - 7 : at] != b"00:00<?":
                continue
            draw = _DRAW.match(text, text.rfind(b"\r", max(at - 4096, 0), at))
            if draw and draw[1] == b"0":
                self.starts.append(Draw(offset + draw.start(), 0, int(draw[2])))

    def _note_draw(self, offset: int, text: bytes, start: int, end: int) -> None:
        """Keeps the last draw between `start` and `end`."""
        bar = text.rfind(b"%|", start, end)
        if bar < 0:
            return
        line_start = max(text.rfind(b"\r", max(bar - 5, 0), bar), 0)
        if draw := _DRAW.match(text, line_start):
            self.draws.append(Draw(offset + draw.start(), int(draw[1]), int(draw[2])))

    def _find_rows(self, offset: int, text: bytes, limit: int) -> None:
        at = after = 0
        while (start := text.find(b"{", at, limit)) >= 0:
            at = start + 1
            if text[at : at + 1] != b"'":
                continue
            row, at = dicts.parse(text, start)
            # A dict within other data is a copy: `print(trainer.train())`, or a printed `log_history`.
            begins_line = text[start - 1] in b"\r\n"
            if not begins_line and (text[start - 1] in b"[=(" or text[start - 2 : start] == b", "):
                continue
            if row is None and _ROW.match(text, start):
                self.damaged += 1
                self.rows.add(NO_STEP, {})  # the bar was cleared for it as for any other
                self.row_offsets.append(offset + start)
            elif row and "epoch" in row and self._add(row, offset + start):
                if not begins_line and b"INFO" in text[max(start - 200, 0) : start].splitlines()[-1]:
                    self.logger_offsets.append(offset + start)
                if not self._clears:
                    self._note_draw(offset, text, after, start)
                after = at
        if not self._clears:
            self._note_draw(offset, text, after, limit)

    def _add(self, row: dict[str, Any], offset: int) -> bool:
        step = None
        if not row.keys().isdisjoint(_STEP_KEYS):
            printed = [row.pop(key) for key in _STEP_KEYS if key in row]
            step = whole(number(str(printed[0]).partition("/")[0]))
        self.has_four_digits = self.has_four_digits or isinstance(row["epoch"], str)
        try:
            values = dict(zip(row, map(float, row.values()), strict=True))
        except (TypeError, ValueError, OverflowError):
            cells = {"/".join(path): value for key in row for path, value in leaves((key,), row[key])}
            values = {key: point for key, value in cells.items() if (point := number(value)) is not None}
            others = cells.keys() - values.keys() - {"percentage", "elapsed_time", "remaining_time"}
            if texts := {key: value for key, value in cells.items() if key in others and value is not None}:
                self.texts[offset] = texts
        if not 0 <= values.get("epoch", -1) < 1e12:
            return False
        self.rows.add(NO_STEP if step is None else step, values)
        self.row_offsets.append(offset)
        return True

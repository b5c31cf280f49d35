"""One pass over a console, which sorts its lines by their layouts and reads their numbers a column at a time."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from ....model import Bools, Floats, Ints
from ....patterns import lazy_pattern
from ..presets import Preset
from ..text import looks_cut, uncoloured
from ..training import indices_by_label
from .grammar import FIRST_SLOT, MAX_ROW_BYTES, SLOT, Grammar, Layout, Number, under_columns
from .groups import Group, Kind
from .numbers import MARK, Numbers, converted, finite, in_seconds

MAX_KINDS = 10_000
_PART_BYTES = 2**18
"""So that the arrays of a part stay in the processor's cache."""
_BEGINNING_BYTES = 2**10
_REMEMBERED_BYTES = 2**24
_NO_ROW = 0
_GLUED = 1
_SPACES = lazy_pattern(rb"\s+")
_LINE_ENDS = bytes.maketrans(b"\r" + MARK, b"\n ")
_BOX = lazy_pattern(rb"^(?:\|[^|\n]{1,200}\|[^|\n]{1,200}\|[ \t]*\n+)+(?=-)", re.MULTILINE)
_WORTH_PARSING = lazy_pattern(
    rb"[:=|,\s] *(\x01|nan|inf)|\x01[,\s]|val|test|loss|acc|reward|epoch|step|iter|ep\w{0,5}\W?\x01", re.IGNORECASE
)
_COUNTER = lazy_pattern(
    rb"(?<![a-z])((?:global_)?(?:epoch|episode|step|iter(?:ation)?|batch))[\s:=\[]{0,12}\d", re.IGNORECASE
)
_FIRST_NAME = lazy_pattern(rb"[^a-z]{0,40}([a-z_ ]{0,40})", re.IGNORECASE)
_ANOTHER_ROWS = lazy_pattern(rb"(best|lowest|highest|previous|last|next|at|from|in|per|of)\W{1,3}$", re.IGNORECASE)
_WHOLE_ENDS = tuple(bytes([end]) for end in b" \t,;|)]}")


def _first_name(text: bytes) -> bytes:
    match = _FIRST_NAME.match(text)
    return match[1].strip() if match else b""


def row_starts(line: bytes) -> list[int]:
    """Where each row's counter begins in a line. The later ones repeat the first one's word, and go on alike.

    A line has several rows after a `print` without a line end, or where a restart went on in a row that a kill cut.
    """
    if not (first := _COUNTER.search(line, 0, 2000)) or b"%|" in line:
        return []
    starts = [first.start()]
    name = None
    for match in re.compile(first[1] + rb"[\s:=\[]{0,12}\d").finditer(line, first.end()):
        if name is None:
            name = _first_name(line[first.end() : match.start()])
        before = line[max(match.start() - 16, 0) : match.start()]
        own = _first_name(line[match.end() : match.end() + 80])
        is_in_number = bool(re.search(rb"\d\.?$", before))
        if own and (is_in_number or (own.startswith(name) and not _ANOTHER_ROWS.search(before))):
            starts.append(match.start())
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


def _unboxed(box: re.Match[bytes]) -> bytes:
    """Stable-Baselines3's box as one line. A name without a value heads those below it."""
    fields = []
    section = b""
    for name, value in re.findall(rb"\| *([^|\n]*?) *\| *([^|\n]*?) *\|", box[0]):
        if value:
            fields.append(section + name + b": " + value)
        else:
            section = name
    return b" | ".join(fields) + b"\n"


def in_lines(blocks: Iterable[bytes], *, boxed: bool = False) -> Iterator[bytes]:
    """The blocks without colours, in parts of whole lines but for the last. A bar's draws are lines too."""
    held = b""
    for block in blocks:
        block = uncoloured(block)
        if not block.isascii():
            block = block.replace("\u2212".encode(), b"-").replace("\u00a0".encode(), b" ")
        if any(odd in block for odd in (b"\r", b"\b", b"\0", MARK)):
            block = block.replace(b"\r\n", b"\n").translate(_LINE_ENDS, b"\b\0")
        if boxed:
            block = held + block
            end = block.rfind(b"\n-") + 2 if b"\n-" in block[-(2**16) :] else len(block)
            held = block[end:]
            block = _BOX.sub(_unboxed, block[:end]) + b"\n"
        start = 0
        while start < len(block):
            end = block.find(b"\n", start + _PART_BYTES) + 1 or len(block)
            yield block[start:end]
            start = end


def is_cut(line: bytes, before: bytes) -> bool:
    """Whether a line without its end has stopped short of those before it that begin alike."""
    last = Numbers(line[-MAX_ROW_BYTES:] + b"\n")
    earlier = Numbers(before[-(2**18) :] + b"\n")
    template = _SPACES.sub(b"", last.templates[0])
    beginning, _, rest = template.rpartition(MARK)
    slot = beginning.count(MARK)
    column = []
    rests = set()
    for other, first in zip(earlier.templates, earlier.firsts().tolist(), strict=True):
        if MARK in template and (other := _SPACES.sub(b"", other[:MAX_ROW_BYTES])).startswith(beginning + MARK):
            column.append(earlier.text(first + slot, first + slot).decode())
            rests.add(other[len(beginning) + 1 :])
    if rests and rest not in rests and any(other.startswith(rest) for other in rests):
        return True
    if MARK not in template or line[-1:].isspace() or not re.fullmatch(rb"\.?([eE][-+]?)?", rest):
        return False
    return looks_cut((last.text(slot, slot) + rest).decode(), column) and not (rest and rest in rests)


class _Layouts(dict[bytes, int]):
    """Gives a template the number of its layout."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._bytes = 0
        self.by_number: list[Layout | None] = [None, None]
        self._numbers: dict[Layout | None, int] = {None: _NO_ROW}

    def number_of(self, layout: Layout | None) -> int:
        if layout not in self._numbers:
            self._numbers[layout] = len(self.by_number)
            self.by_number.append(layout)
        return self._numbers[layout]

    def __missing__(self, template: bytes) -> int:
        self._bytes += len(template) + 100
        if self._bytes > _REMEMBERED_BYTES:
            self.clear()
            self._bytes = 0
        is_worth = _WORTH_PARSING.search(template, 0, 2000)
        if not is_worth:
            self[template] = _NO_ROW
        elif len(row_starts(template[:MAX_ROW_BYTES].replace(MARK, b"0"))) > 1:
            self[template] = _GLUED
        elif len(template) > MAX_ROW_BYTES:
            self[template] = _GLUED if self.begins_like_a_row(template) else _NO_ROW
        else:
            self[template] = self.number_of(self._grammar.layout(template))
        return self[template]

    def begins_like_a_row(self, template: bytes) -> bool:
        layout = self.by_number[self[template[:_BEGINNING_BYTES]]]
        return bool(layout and layout.counters and layout.names) or self[template[:_BEGINNING_BYTES]] == _GLUED


class PrintedScan:
    def __init__(self, blocks: Iterable[bytes], preset: Preset, *, growing: bool = False) -> None:
        self.unread = 0
        """Results whose number is not sure."""
        self.cut_rows = 0
        """Rows that other output has cut short, or has made too long."""
        self.stepless_scores = 0
        """Lines that match the preset's `stepless_scores`."""
        self.is_cut = False
        """The last line was left out."""
        self.unended_row: int | None = None
        """The last line, if it was read although it has no end."""
        self._layouts = _Layouts(Grammar(preset))
        self._pieces: dict[Kind, list[Group]] = {}
        self._first_units: dict[tuple[str, str], str] = {}
        self._samples: dict[tuple[str, ...], list[str]] = {}
        """How a row's last value was printed, by the row's names. With an empty name after them, the row went on."""
        self._rows = 0
        self._header: str | None = None
        before = b""
        for part in in_lines(blocks, boxed=preset.boxed):
            part = self._without_long_text(part)
            whole, _, unended = (part[:-1], b"", b"") if part.endswith(b"\n") else part.rpartition(b"\n")
            if preset.stepless_scores:
                self.stepless_scores += len(re.findall(preset.stepless_scores.encode(), whole))
            self._read(part if not unended else whole + b"\n")
            before = whole if len(whole) > 2**12 else before[-(2**16) :] + b"\n" + whole
            if unended and not growing:
                self._read_unended(unended, before)
        self.groups = [Group.join(pieces) for pieces in self._pieces.values()]
        self.groups.sort(key=lambda group: int(group.rows[0]))

    def _without_long_text(self, part: bytes) -> bytes:
        """Only a part's last line can be very long. Its numbers would cost time, unless it has rows."""
        start = part.rfind(b"\n", 0, _PART_BYTES + 1) + 1
        if len(part) - start <= 2 * _PART_BYTES:
            return part
        beginning = Numbers(part[start : start + _BEGINNING_BYTES] + b"\n").templates[0]
        return part if self._layouts.begins_like_a_row(beginning) else part[:start] + b"\n"

    def _read_unended(self, line: bytes, before: bytes) -> None:
        rows = self._rows
        if self._layouts[Numbers(line + b"\n").templates[0]] != _NO_ROW:
            self.is_cut = is_cut(line, before)
        if not self.is_cut:
            self._read(line + b"\n")
            self.unended_row = self._rows - 1 if self._rows > rows else None

    def _unglued(self, block: bytes, is_glued: Bools) -> bytes:
        lines = block.split(b"\n")
        for at in np.flatnonzero(is_glued).tolist():
            rows, cut = unglued(lines[at])
            lines[at] = b"\n".join(rows)
            self.cut_rows += cut
        return b"\n".join(lines)

    def _read(self, block: bytes, *, is_unglued: bool = False) -> None:
        numbers = Numbers(block)
        templates = numbers.templates
        layouts = np.fromiter(map(self._layouts.__getitem__, templates), np.int32, len(templates))
        if not layouts.any():
            return
        if (is_glued := layouts == _GLUED).any() and not is_unglued:
            for part in in_lines([self._unglued(block, is_glued)]):
                self._read(part, is_unglued=True)
            return
        self.cut_rows += int(is_glued.sum())
        layouts = self._with_tables(layouts, numbers)
        lines = np.flatnonzero(layouts)
        layouts = layouts[lines]
        firsts = numbers.firsts()[lines]
        rows = self._rows + np.arange(len(lines))
        self._rows += len(lines)
        for chosen in indices_by_label(layouts):
            if layout := self._layouts.by_number[layouts[chosen[0]]]:
                self._add(layout, numbers, firsts[chosen], rows[chosen])

    def _with_tables(self, layouts: np.ndarray, numbers: Numbers) -> np.ndarray:
        """Each line of numbers gets the layout of the header above it."""
        by_number = self._layouts.by_number
        present = np.flatnonzero(np.bincount(layouts)).tolist()
        of_tables = [at for at in present if (layout := by_number[at]) and layout.role in ("columns", "cells")]
        if not of_tables:
            return layouts
        row_layouts: dict[tuple[str | None, int], int] = {}
        for line in np.flatnonzero(np.isin(layouts, of_tables)).tolist():
            number = layouts[line]
            layout = by_number[number]
            assert layout
            if layout.role == "columns":
                self._header = _filled(layout.label, numbers, int(numbers.firsts()[line]))
                layouts[line] = _NO_ROW
                continue
            if (self._header, number) not in row_layouts:
                row = under_columns(self._header, layout) if self._header else None
                row_layouts[self._header, number] = self._layouts.number_of(row)
            layouts[line] = row_layouts[self._header, number]
        return layouts

    def _whole_rows(self, layout: Layout, numbers: Numbers, firsts: Ints) -> Bools:
        """A kill may cut a row, which the scheduler's message or the restart's output then ends."""

        def texts(number: Number, lines: Ints) -> list[str]:
            return [numbers.text(at + number.first, at + number.last).decode() for at in lines.tolist()]

        names = layout.names
        is_whole = np.ones(len(firsts), np.bool_)
        is_suspect = layout.is_glued or (len(firsts) == 1 and (*names, "") in self._samples)
        column = self._samples.get((*names, "")) or self._samples.get(names)
        if is_suspect and column and layout.numbers[-1].first >= 0:
            return np.array([not looks_cut(text, column) for text in texts(layout.numbers[-1], firsts)])
        if not layout.is_glued and names not in self._samples and len(firsts) > 1 and len(self._samples) < MAX_KINDS:
            for count, number in enumerate(layout.numbers[:64], 1):
                if number.first >= 0:
                    self._samples[names if count == len(names) else (*names[:count], "")] = texts(number, firsts[-20:])
        return is_whole

    def _add(self, layout: Layout, numbers: Numbers, firsts: Ints, rows: Ints) -> None:
        """`firsts` has each line's first number. Lines are of another kind where a name has another number in it."""
        if layout.role == "row" and layout.counters:
            is_whole = self._whole_rows(layout, numbers, firsts)
            self.cut_rows += int((~is_whole).sum())
            if not is_whole.any():
                return
            rows = rows[is_whole]
            firsts = firsts[is_whole]
        holes = [ord(hole) - FIRST_SLOT for hole in SLOT.findall("".join((layout.label, *layout.names)))]
        alike: list[Ints] = [np.arange(len(rows))]
        if holes:
            fillings = np.nan_to_num(np.stack([numbers.values(firsts + hole) for hole in holes], axis=1))
            if (fillings != fillings[0]).any():
                alike = indices_by_label(np.unique(fillings, axis=0, return_inverse=True)[1].ravel())
        for chosen in alike:
            self._add_kind(layout, numbers, firsts[chosen], rows[chosen])

    def _add_kind(self, layout: Layout, numbers: Numbers, firsts: Ints, rows: Ints) -> None:
        label, *names = (_filled(text, numbers, int(firsts[0])) for text in (layout.label, *layout.names))
        counters = layout.counters[::-1]
        counts = {counter.word: finite(_column(counter.number, numbers, firsts)) for counter in counters}
        totals = {
            counter.word: finite(_column(counter.total, numbers, firsts)) for counter in counters if counter.total
        }
        values = dict[str, Floats]()
        is_whole = np.ones(len(rows), np.bool_)
        for name, number in zip(names, layout.numbers, strict=True):
            column = _column(number, numbers, firsts)
            unit = "s" if " " in number.unit else number.unit
            if (first_unit := self._first_units.setdefault((label, name), unit)) != unit:
                column = converted(column, unit, first_unit)
            is_number = np.ones(len(rows), np.bool_) if number.first < 0 else ~np.isnan(column)
            if is_number.any():  # else it is a version or an address
                values[_distinct(name, values)] = column
                is_whole &= is_number
        kind = Kind(layout.role, label, layout.split, tuple(sorted(counts)), tuple(values))
        group = Group(kind, rows, counts, totals, values)
        if layout.role == "draw":
            group = group.take(is_whole & (counts["bar"] == totals["bar"]))
        else:
            self.unread += int((~is_whole).sum()) * len(values)
            group = group.take(is_whole)
        most_kinds = MAX_KINDS if counts else MAX_KINDS // 2
        if kind not in self._pieces and len(self._pieces) >= most_kinds:
            if counts:
                self.unread += group.points
        elif len(group):
            self._pieces.setdefault(kind, []).append(group)


def _distinct(name: str, taken: dict[str, Floats]) -> str:
    """`loss_0` may stand twice in a line, which its template does not show."""
    return name if name not in taken else _distinct(f"{name}_2", taken)


def _filled(text: str, numbers: Numbers, first: int) -> str:
    def number(hole: re.Match[str]) -> str:
        at = first + ord(hole[0]) - FIRST_SLOT
        return numbers.text(at, at).decode()

    return SLOT.sub(number, text)


def _column(number: Number, numbers: Numbers, firsts: Ints) -> Floats:
    if number.first < 0:
        return np.full(len(firsts), number.word)
    if len(units := number.unit.split()) > 1:
        return in_seconds([numbers.values(firsts + number.last - back) for back in reversed(range(len(units)))], units)
    if number.first == number.last:
        return numbers.values(firsts + number.first)
    return numbers.joined(firsts + number.first, number.last - number.first + 1)

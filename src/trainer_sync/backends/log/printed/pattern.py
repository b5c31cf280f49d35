"""`--pattern`: the user's regular expressions take the grammar's place."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from ....model import Floats, quoted
from ....privacy import scrub
from ....toolkit.readers import number, unused_name
from ..vocabulary import RESULT, split_of
from .grammar import EPOCH_WORD, MAX_ROW_BYTES
from .groups import Group, Kind
from .numbers import MARK, Numbers, finite
from .scan import is_cut

_COUNTERS = ("step", EPOCH_WORD)
_SPECIAL = (*_COUNTERS, "total", "split", "name", "value")
_SHOWN_CHARACTERS = 300


class PatternScan:
    """The rows that the patterns match. It has the attributes of a `PrintedScan`."""

    def __init__(self, blocks: Iterable[bytes], patterns: Sequence[str], *, growing: bool = False) -> None:
        self.unread = 0
        self.cut_rows = 0
        self.stepless_scores = 0
        self.is_cut = False
        self.unended_row: int | None = None
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._tables: dict[Kind, tuple[array[int], array[float]]] = {}
        self._rows = 0
        earlier: list[str] = []
        for block in blocks:
            *lines, unended = block.decode(errors="replace").split("\n")
            earlier = (earlier + lines)[-1000:]
            for line in lines:
                self._read(line)
            if unended and not growing:
                self._read_unended(unended, earlier)
        self.groups = [_group(kind, *table) for kind, table in self._tables.items()]

    def _read_unended(self, line: str, earlier: list[str]) -> None:
        rows = self._rows
        if any(pattern.search(line, 0, MAX_ROW_BYTES) for pattern in self._patterns):
            self.is_cut = is_cut(line.encode(), "\n".join(earlier).encode())
        if not self.is_cut:
            self._read(line)
            self.unended_row = self._rows - 1 if self._rows > rows else None

    def _read(self, line: str) -> None:
        for pattern in self._patterns:
            for match in pattern.finditer(line, 0, MAX_ROW_BYTES):
                self._add({name: text for name, text in match.groupdict().items() if text})

    def _add(self, cells: dict[str, str]) -> None:
        texts = {name: text for name, text in cells.items() if name not in _SPECIAL}
        if "value" in cells:
            texts[cells.get("name", "value").strip()] = cells["value"]
        values = {name: value for name, text in texts.items() if (value := _number(text)) is not None}
        counts = {word: _number(cells[word]) for word in (*_COUNTERS, "total") if word in cells}
        self.unread += len(texts) if None in counts.values() else len(texts) - len(values)
        if None in counts.values() or not (values or counts):
            return
        split = cells.get("split", "").strip()
        if split and split_of(split) != "train":
            values = {f"{split}/{name}": value for name, value in values.items()}
        kind = Kind("row" if values else "heading", "", "", tuple(counts), tuple(values))
        rows, table = self._tables.setdefault(kind, (array("q"), array("d")))
        rows.append(self._rows)
        table.extend([*(count or 0 for count in counts.values()), *values.values()])
        self._rows += 1


def _number(text: str) -> float | None:
    text = text.strip().removesuffix("%")
    return number(text.replace(",", "") if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text) else text)


def _group(kind: Kind, rows: "array[int]", cells: "array[float]") -> Group:
    columns = list(np.asarray(cells).reshape(len(rows), -1).T.copy())
    counts = {word: finite(column) for word, column in zip(kind.counters, columns, strict=False)}
    totals = {"step": counts.pop("total")} if "total" in counts else {}
    return Group(
        kind, np.asarray(rows), counts, totals, dict(zip(kind.names, columns[len(kind.counters) :], strict=True))
    )


def _commonest_template(templates: list[bytes]) -> bytes | None:
    """Of the lines with several numbers. One that comes again and names a result goes before any other."""
    uses = Counter(template for template in templates if template.count(MARK) > 1 and b"%|" not in template)

    def preference(template: bytes) -> tuple[bool, int]:
        return uses[template] > 1 and bool(RESULT.search(template.decode(errors="replace"))), uses[template]

    return max(uses, key=preference, default=None)


def _pattern_for(texts: list[str], columns: list[Floats]) -> str | None:
    """`texts` stand around the numbers, whose values are `columns`. The step is the first whole number that rises."""
    is_time = [any(re.fullmatch(r"[-:/T]", text) for text in neighbours) for neighbours in pairwise(texts)]
    rises = [not (column % 1).any() and (np.diff(column) > 0).all() for column in columns]
    step_slot = next((slot for slot in range(len(columns)) if rises[slot] and not is_time[slot]), None)
    if step_slot is None:
        return None
    pattern = ""
    names = ["step"]
    for slot, before in enumerate(texts[:-1]):
        pattern += r"\s+".join(map(re.escape, before.split(" ")))
        if slot == step_slot:
            pattern += r"(?P<step>\d+)"
        elif is_time[slot] or (columns[slot] == columns[slot][0]).all():
            pattern += r"[-+.\de]+"
        else:
            words = re.findall(r"[A-Za-z_]+", before) or ["metric"]
            names.append(unused_name(words[-1], [*names, *_SPECIAL]))
            pattern += rf"(?P<{names[-1]}>[-+.\deE]+|nan|inf)"
    return pattern


def suggestion(sample: bytes) -> str | None:
    """A message with one of the commonest lines with numbers, and a pattern that reads it."""
    numbers = Numbers(sample + b"\n")
    templates = [
        re.sub(rb"\s+", b" ", template).strip() if len(template) < _SHOWN_CHARACTERS else b""
        for template in numbers.templates
    ]
    commonest = _commonest_template(templates)
    lines = [at for at, template in enumerate(templates) if template == commonest]
    if commonest is None or len(lines) < 2:
        return None
    texts = commonest.decode(errors="replace").split(MARK.decode())
    firsts = numbers.firsts()[lines]
    pattern = _pattern_for(texts, [finite(numbers.values(firsts + slot)) for slot in range(len(texts) - 1)])
    if pattern is None:
        return None
    line = sample.split(b"\n")[lines[0]].decode(errors="replace").strip()
    return scrub(f"Its lines look like `{line}`. To read those, start from --pattern {quoted(pattern)}")

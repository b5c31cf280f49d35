"""A table's cells, from CSV or JSON lines, before anything is decided about them."""

import math
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ....model import Bools, Floats, History, Ints, Series
from ....toolkit.readers import unused_name
from ..text import uncoloured
from ..training import NO_TIME, Rows
from ..vocabulary import is_split


@lru_cache(maxsize=1024)
def _label(text: str) -> str:
    """`Train` and `train` are one split."""
    text = unicodedata.normalize("NFKC", uncoloured(text.encode(errors="replace")).decode()).strip("\0 ")
    return text.lower() if is_split(text) else text


@dataclass(frozen=True)
class Sheet:
    numbers: History
    """A record for each row, even one without a number. The rows have no steps yet: see `lines`."""
    texts: dict[str, dict[int, Any]]
    """The other cells, by column and line."""
    is_json: bool = False
    unended_line: int | None = None
    name: str | None = None
    """Of its run, if the table says."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def lines(self) -> Ints:
        """Each row's line in the file. `numbers` keeps these where the steps will go."""
        return self.numbers.steps

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys((*self.numbers.series, *self.texts)))

    def column(self, name: str | None) -> Floats:
        """A column's value in each row; NaN where the row has no finite number."""
        column = np.full(len(self), np.nan)
        if series := self.numbers.series.get(name or ""):
            column[series.rows] = np.where(np.isinf(series.values), np.nan, series.values)
        return column

    def labels(self, name: str) -> tuple[list[str], Ints]:
        """A column's distinct cells as text, in their order, and the index of each row's cell among those."""
        texts = self.texts.get(name, {})
        indices: dict[str, int] = {}
        label_of_row = []
        for line, value in zip(self.lines.tolist(), self.column(name).tolist(), strict=True):
            if line in texts:
                label = _label(str(texts[line]))
            elif math.isnan(value):
                label = ""
            else:
                label = f"{value:.15g}"
            label_of_row.append(indices.setdefault(label, len(indices)))
        return list(indices), np.array(label_of_row, np.int64)

    def take(self, chosen: Bools) -> "Sheet":
        lines = self.lines[chosen].tolist()
        texts = {name: {line: cells[line] for line in lines if line in cells} for name, cells in self.texts.items()}
        return replace(
            self, numbers=self.numbers.take(chosen), texts={name: column for name, column in texts.items() if column}
        )

    def reordered(self, order: Ints) -> "Sheet":
        return replace(self, numbers=self.numbers.reordered(order))

    def with_series(self, series: dict[str, Series]) -> "Sheet":
        return replace(self, numbers=replace(self.numbers, series=series))

    def without(self, names: Collection[str | None]) -> "Sheet":
        series = {name: column for name, column in self.numbers.series.items() if name not in names}
        return replace(
            self.with_series(series), texts={name: column for name, column in self.texts.items() if name not in names}
        )

    def renamed(self, rename: Callable[[str], str]) -> "Sheet":
        names: dict[str, str] = {}
        for name in self.columns:
            names[name] = name if rename(name) == name else unused_name(rename(name), {*self.columns, *names.values()})
        return replace(
            self,
            numbers=self.numbers.renamed(names),
            texts={names[name]: column for name, column in self.texts.items()},
        )


class SheetBuilder:
    def __init__(self, where: object) -> None:
        self._rows = Rows(where)
        self._last_line = 0
        self._texts: dict[str, dict[int, Any]] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, line: int, values: dict[str, float], texts: dict[str, Any], elapsed_ms: int = NO_TIME) -> None:
        self._rows.add(line, values, elapsed_ms)
        self._last_line = line
        for name, text in texts.items():
            self._texts.setdefault(name, {})[line] = text

    def sheet(self, *, is_json: bool = False, is_unended: bool = False) -> Sheet:
        return Sheet(self._rows.history(), self._texts, is_json, self._last_line if is_unended else None)

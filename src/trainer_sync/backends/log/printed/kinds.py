"""A log's printed rows, gathered by kind: those of one kind come from one `print`."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ....model import Bools, Floats, Ints


class Kind(NamedTuple):
    role: str
    label: str
    split: str
    counters: tuple[str, ...]
    names: tuple[str, ...]


@dataclass
class Group:
    kind: Kind
    rows: Ints
    """Their numbers among all rows of the log, rising."""
    counts: dict[str, Floats] = field(default_factory=dict)
    totals: dict[str, Floats] = field(default_factory=dict)
    """Like `counts`, by the counter's word."""
    values: dict[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def points(self) -> int:
        return len(self.rows) * len(self.values)

    def take(self, chosen: "Bools | Ints") -> "Group":
        if chosen.dtype == np.bool_ and chosen.all():
            return self
        counts, totals, values = (
            {name: column[chosen] for name, column in columns.items()}
            for columns in (self.counts, self.totals, self.values)
        )
        return replace(self, rows=self.rows[chosen], counts=counts, totals=totals, values=values)

    @classmethod
    def join(cls, parts: list["Group"]) -> "Group":
        """Of one kind. It empties the parts, so that no column is held twice."""
        group = cls(parts[0].kind, np.concatenate([part.rows for part in parts]))
        for word in list(parts[0].counts):
            group.counts[word] = np.concatenate([part.counts.pop(word) for part in parts])
            if any(word in part.totals for part in parts):
                totals = [
                    part.totals.pop(word) if word in part.totals else np.full(len(part), np.nan) for part in parts
                ]
                group.totals[word] = np.concatenate(totals)
        for name in list(parts[0].values):
            group.values[name] = np.concatenate([part.values.pop(name) for part in parts])
        is_sorted = (group.rows[1:] >= group.rows[:-1]).all()
        return group if is_sorted else group.take(np.argsort(group.rows, kind="stable"))

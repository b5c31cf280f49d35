"""A log's printed rows, in one group for each `print`.

`with_splits` parts a group into the training's rows and an evaluation's, where the rows do not say so themselves.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ....model import Bools, Floats, Ints
from ..presets import Preset
from ..vocabulary import is_evaluation, split_of
from .grammar import EPOCH_WORD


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
        """The parts of one kind as one group. The parts are emptied, so that no column is held twice."""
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


def _apart_after_split_lines(group: Group, split: str, next_rows: Ints, reach: Ints) -> list[Group]:
    """The group, or its rows that do not follow a line of that split and those that do."""
    follows = np.isin(group.rows, next_rows if group.counts else reach)
    has_own_split = group.kind.split or any(map(split_of, group.values))
    if group.kind.role != "row" or has_own_split or not follows.any() or (group.counts and follows.all()):
        return [group]
    kind = group.kind._replace(role=f"row after {split}") if group.counts else group.kind._replace(split=split)
    return [group.take(~follows), replace(group.take(follows), kind=kind)]


def _reach(next_rows: Ints, stepless: list[Ints]) -> Ints:
    """`next_rows`, and up to eight rows after each for as long as the rows have no counter."""
    if not stepless:
        return next_rows
    stepless_rows = np.concatenate(stepless)
    reach = next_rows
    following = next_rows
    for _ in range(8):
        following = following[np.isin(following, stepless_rows)] + 1
        reach = np.append(reach, following)
    return reach


def _after_split_lines(groups: list[Group]) -> list[Group]:
    """A line such as `Validation:` speaks for the rows without a counter that follow it at once.

    A row with a counter may be the training's next, so there it only helps to tell two kinds apart.
    """
    announcements = [group for group in groups if group.kind.role in ("split", "heading")]
    rest = [group for group in groups if group.kind.role != "split"]
    stepless = [group.rows for group in rest if group.values and not group.counts]
    for split in ("eval", "test"):
        rows = [group.rows for group in announcements if group.kind.split == split]
        if not rows:
            continue
        next_rows = np.concatenate(rows) + 1
        reach = _reach(next_rows, stepless)
        parts = [part for group in rest for part in _apart_after_split_lines(group, split, next_rows, reach)]
        rest = [part for part in parts if len(part)]
    return rest


def _evaluation_batches(group: Group, after_split_line: Bools) -> Bools:
    """Which rows are an evaluation's, although they are printed as the training's are. They count anew."""
    words = [word for word in group.counts if word != EPOCH_WORD]
    if len(words) != 1 or len(group) < 2 or group.kind.split:
        return np.zeros(len(group), np.bool_)
    steps = group.counts[words[0]]
    totals = group.totals.get(words[0])
    epochs = group.counts.get(EPOCH_WORD)
    if totals is not None and (totals != totals[0]).any():
        is_other = (totals != totals[0]) & ~np.isnan(totals)
        starts = np.flatnonzero(is_other[1:] & ~is_other[:-1]) + 1
        starts = starts[steps[starts] <= steps[starts - 1]]
        is_in_epoch = epochs is None or bool((epochs[starts] == epochs[starts - 1]).all())
        signs = [bool(after_split_line[starts].all()), epochs is not None, len(starts) > 1, not is_other[-1]]
        return np.asarray(is_other & (is_in_epoch and len(starts) > 0 and signs.count(True) > 1))
    is_batch = np.zeros(len(group), np.bool_)
    if totals is None and epochs is not None and after_split_line.any():
        starts = np.flatnonzero(after_split_line[1:] & (steps[1:] <= steps[:-1]) & (epochs[1:] == epochs[:-1])) + 1
        ends = np.append(np.flatnonzero(np.diff(epochs)) + 1, len(group))
        if len(starts) > 1:
            for start in starts.tolist():
                is_batch[start : ends[ends.searchsorted(start, "right")]] = True
    return is_batch


def _with_evaluation_batches_apart(groups: list[Group]) -> list[Group]:
    split_lines = [
        group.rows for group in groups if group.kind.role in ("split", "heading") and is_evaluation(group.kind.split)
    ]
    following = np.concatenate([np.empty(0, np.int64), *split_lines]) + 1
    parted = []
    for group in groups:
        is_batch = _evaluation_batches(group, np.isin(group.rows, following)) if group.kind.role == "row" else None
        if is_batch is None or not is_batch.any():
            parted.append(group)
        else:
            parted += [group.take(~is_batch), replace(group.take(is_batch), kind=group.kind._replace(split="eval"))]
    return parted


def _scores_of(group: Group, preset: Preset) -> Group | None:
    """An evaluation's last batch has its scores, or the running means that are its scores. Their counter is no step."""
    words = [word for word in group.totals if word != EPOCH_WORD]
    if len(words) != 1 or group.kind.role != "row" or not is_evaluation(group.kind.split):
        return None
    last = group.take(group.counts[words[0]] == group.totals[words[0]])
    values = {name: column for name, column in last.values.items() if name.endswith(" (avg)")}
    if preset.scores_end_evaluation and EPOCH_WORD not in group.counts and len(last) == len(group):
        values = last.values
    if not (len(last) and values):
        return None
    counts = {word: column for word, column in last.counts.items() if word == EPOCH_WORD}
    return Group(group.kind._replace(counters=tuple(counts), names=tuple(values)), last.rows, counts, {}, values)


def _with_scores_apart(groups: list[Group], preset: Preset) -> list[Group]:
    parted = []
    for group in groups:
        if scores := _scores_of(group, preset):
            parted += [group.take(~np.isin(group.rows, scores.rows)), scores]
        else:
            parted.append(group)
    return [group for group in parted if len(group)]


def with_splits(groups: list[Group], preset: Preset) -> list[Group]:
    return _after_split_lines(_with_scores_apart(_with_evaluation_batches_apart(groups), preset))

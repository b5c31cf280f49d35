"""Makes curves of the rows that have a place. Two quantities never share one, even under one name."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ....errors import PermanentError
from ....model import MAX_METRICS, Bools, Floats, History, Ints, Series, canonical
from ....toolkit.conventions import is_measurement
from ....toolkit.readers import unused_name
from ..training import NO_TIME
from ..vocabulary import RESULT, is_evaluation, is_schedule, is_split, split_of
from .steps import PlacedGroup

_MOST_KINDS = 64
"""With more kinds of rows for one name, only those with the same label count as one quantity."""


@dataclass(eq=False)
class _Part:
    """One name's points in one kind of rows."""

    placed: PlacedGroup
    rows: Ints
    positions: Floats
    values: Floats

    def take(self, chosen: Bools) -> "_Part":
        return (
            self if chosen.all() else _Part(self.placed, self.rows[chosen], self.positions[chosen], self.values[chosen])
        )

    @cached_property
    def form(self) -> str:
        """How the rows got their position: as a `bar`'s, by `epoch`, by their own `step`, or `after` another row's.

        An epoch's closing line is no point of the curve by batches.
        """
        if self.placed.group.kind.role == "draw":
            return "bar"
        if self.placed.steps is None:
            return "epoch"
        return "after" if self.placed.word is None else "step"

    def meetings(self, other: "_Part") -> tuple[Bools, Bools]:
        """Which points have the place of the other's point next to them, and which also have its value."""
        meets = np.zeros(len(self.rows), np.bool_)
        agrees = np.zeros(len(self.rows), np.bool_)
        following = other.rows.searchsorted(self.rows)
        is_first = np.diff(following, prepend=-1) != 0
        is_last = np.diff(following, append=-1) != 0
        neighbours = (np.maximum(following - 1, 0), is_first), (np.minimum(following, len(other.rows) - 1), is_last)
        for at, is_next_to_it in neighbours:
            here = is_next_to_it & (other.positions[at] == self.positions)
            meets |= here
            agrees |= here & (canonical(other.values[at]) == canonical(self.values))
        return meets, agrees

    def alternates_with(self, other: "_Part") -> bool:
        return int(np.count_nonzero(np.diff(other.rows.searchsorted(self.rows)))) > 1 or (
            len(self.rows) > 1 and int(np.count_nonzero(np.diff(self.rows.searchsorted(other.rows)))) > 1
        )


def _interrupts(part: _Part, training: _Part) -> bool:
    """Whether rows that follow a line such as `Evaluating...` stand between the training's evenly spaced ones."""
    if not part.placed.group.kind.role.startswith("row after") or len(training.rows) < 3:
        return False
    gaps = np.diff(training.positions)
    if (gaps != gaps[0]).any():
        return False
    is_between = (part.positions > training.positions[0]) & (part.positions < training.positions[-1])
    all_gaps = np.diff(np.union1d(training.positions, part.positions[is_between]))
    return bool((all_gaps != all_gaps[0]).any()) if len(all_gaps) else False


def _is_another_quantity(part: _Part, other: _Part) -> bool:
    first = part.placed
    second = other.placed
    short, long = sorted((part, other), key=lambda candidate: len(candidate.rows))
    meets, agrees = short.meetings(long)
    if agrees.all():  # printed twice
        return False
    if {part.form, other.form} - {"step", "after"} and part.form != other.form:
        return True
    if _interrupts(part, other) or _interrupts(other, part):
        return True
    if (meets & ~agrees).any() or (first.is_evaluation != second.is_evaluation and not agrees.any()):
        return True
    return first.group.kind.label != second.group.kind.label and not agrees.any() and short.alternates_with(long)


def _training_first(part: _Part) -> tuple[bool, bool, bool]:
    return part.placed.is_evaluation, part.form != "step", part.placed.group.kind.role != "row"


def _quantities(parts: list[_Part]) -> list[list[_Part]]:
    """One name's parts, by the quantity that they measure. The training's is first, and gets the plain name."""
    quantities: list[list[_Part]] = []
    if len(parts) > _MOST_KINDS:
        by_label: dict[object, list[_Part]] = {}
        for part in parts:
            by_label.setdefault((part.placed.group.kind.label, part.form, part.placed.is_evaluation), []).append(part)
        return list(by_label.values())
    for part in sorted(parts, key=_training_first):
        for quantity in quantities:
            if not any(_is_another_quantity(part, other) for other in quantity):
                quantity.append(part)
                break
        else:
            quantities.append([part])
    return quantities


def _own_words(part: _Part, others: list[_Part]) -> str:
    words = part.placed.group.kind.label.split()
    shared = set(words).intersection(*(other.placed.group.kind.label.split() for other in others))
    following = [*words[1:], ""]
    return " ".join(
        word
        for word, next_word in zip(words, following, strict=False)
        if word not in shared or (next_word.isdigit() and next_word not in shared)
    )


def _name(name: str, part: _Part, first: _Part, others: list[_Part]) -> str:
    """The name, with what tells this quantity from the others of that name."""
    kind = part.placed.group.kind
    rivals = [other for other in others if other.form == part.form]
    if part.form != first.form and not rivals:
        return f"{part.form}/{name}" if part.form != "after" else name
    if kind.role.startswith("row after") and part is not first:
        return f"{kind.role.split()[-1]}/{name}"
    words = _own_words(part, rivals) if rivals else ""
    has_key = any(character.isdigit() for character in words)
    if words and (part is not first or has_key):
        return f"{words}/{name}"
    companion = next((other for other in kind.names if other not in first.placed.group.values), None)
    return f"{name} (with {companion})" if companion and part is not first else name


def _without_repeats(part: _Part) -> tuple[_Part, int]:
    """The part without the points that share a position, and how many those were.

    A step that is logged again may be a resume. Where that goes on, the rows lack a counter or a word for their split.
    """
    same_place = part.positions[1:] == part.positions[:-1]
    if not same_place.any():
        return part, 0
    part = part.take(np.append(True, ~same_place | (np.diff(canonical(part.values)) != 0)))
    again = np.append(False, part.positions[1:] == part.positions[:-1])
    if part.placed.is_evaluation and again.sum() == 1 and again[-1]:  # a final evaluation, perhaps of the best model
        return part.take(~again), 1
    if again.sum() < 2 or (
        part.form == "step" and (part.positions[again] <= 1).all() and again.sum() < 10 < len(again)
    ):
        return part, 0
    is_ambiguous = again | np.append(again[1:], False)
    return part.take(~is_ambiguous), int(is_ambiguous.sum())


def _merged(parts: list[_Part], name: str) -> tuple[_Part, int]:
    part = parts[0]
    if len(parts) > 1:
        rows = np.concatenate([piece.rows for piece in parts])
        order = np.argsort(rows, kind="stable")
        positions = np.concatenate([piece.positions for piece in parts])
        values = np.concatenate([piece.values for piece in parts])
        part = _Part(part.placed, rows[order], positions[order], values[order])
    if is_measurement(name):  # each process has its own
        return part.take(np.append(True, part.positions[1:] != part.positions[:-1])), 0
    return _without_repeats(part)


@dataclass
class Curves:
    history: History = field(default_factory=History)
    """Its steps are the rows' positions."""
    last_row: int = -1
    unplaced: Counter[str] = field(default_factory=Counter)
    crowded: Counter[str] = field(default_factory=Counter)
    """Like `unplaced`, how many values of each name are left out. These share their place."""
    progress: int = 0
    """How many values are left out since their counter is not the training's."""


def _is_no_row(placed: PlacedGroup, is_placed: Bools) -> bool:
    """Settings and remarks have names with numbers too."""
    has_result = any((RESULT.search(name) or is_split(name)) and not is_schedule(name) for name in placed.group.values)
    is_alone = len(placed.group) == 1 and not (placed.group.counts or placed.is_evaluation)
    return not is_placed.any() and (is_alone or not (has_result or (len(placed.group) > 2 and placed.group.counts)))


def _parts_by_name(groups: list[PlacedGroup], curves: Curves) -> dict[str, list[_Part]]:
    by_name: dict[str, list[_Part]] = {}
    for placed in groups:
        group = placed.group
        is_placed = np.zeros(len(group), np.bool_) if placed.positions is None else np.abs(placed.positions) < 2**53
        if placed.is_progress:
            curves.progress += group.points if placed.has_result else 0
        elif not (is_placed.all() or _is_no_row(placed, is_placed)):
            curves.unplaced.update(dict.fromkeys(group.values, int((~is_placed).sum())))
        if placed.positions is None or not is_placed.any():
            continue
        group = group.take(is_placed)
        positions = placed.positions if is_placed.all() else placed.positions[is_placed]
        for name, values in group.values.items():
            if is_evaluation(group.kind.split) and not split_of(name):
                name = f"{group.kind.split}/{name}"
            by_name.setdefault(name, []).append(_Part(placed, group.rows, positions, values))
    return by_name


def curves_of(groups: list[PlacedGroup], where: object) -> Curves:
    curves = Curves()
    named = dict[str, _Part]()
    for name, parts in _parts_by_name(groups, curves).items():
        quantities = _quantities(parts)
        firsts = [quantity[0] for quantity in quantities]
        for quantity in quantities:
            own = _name(name, quantity[0], firsts[0], [first for first in firsts if first is not quantity[0]])
            part, crowded = _merged(quantity, name)
            if crowded:
                curves.crowded[name] += crowded
            if len(part.rows):
                named[unused_name(own, named)] = part
    if len(named) > MAX_METRICS:
        raise PermanentError(f"{where} has more than the limit of {MAX_METRICS:,} distinct metrics.")
    if named:
        curves.history, curves.last_row = _history(named)
    return curves


def _history(named: dict[str, _Part]) -> tuple[History, int]:
    """The curves of one kind share their array of rows."""
    distinct = {id(part.rows): part for part in named.values()}
    size = max(int(part.rows[-1]) for part in distinct.values()) + 1
    is_used = np.zeros(size, np.bool_)
    positions = np.zeros(size, np.int64)
    for part in distinct.values():
        is_used[part.rows] = True
        positions[part.rows] = part.positions
    rows = {key: part.rows for key, part in distinct.items()}
    if not is_used.all():
        numbers = np.cumsum(is_used) - 1
        positions = positions[is_used]
        rows = {key: numbers[old] for key, old in rows.items()}
    series = {name: Series(rows[id(part.rows)], part.values) for name, part in named.items()}
    return History(positions, np.full(len(positions), NO_TIME), series), size - 1

"""Compares a source's points with a held run's by prefix: whether they are one job, and what is still to be sent."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...model import Bools, History, Ints, Rounding, Run, canonical
from ...model.values import LAST_DIGITS
from ...toolkit.conventions import is_measurement
from ...toolkit.overlap import agree, counterparts
from ..assemble.identity import baseline_rows


class Point(NamedTuple):
    step: int
    value: float


@dataclass
class Diff:
    """How a source's points differ from those of a held run."""

    absent: dict[str, Bools] = field(default_factory=dict)
    """For each metric, which of the source's points the destination lacks."""
    scores: dict[str, float] = field(default_factory=dict)
    """The scores that the destination lacks, or has with another value."""
    conflicts: dict[str, int] = field(default_factory=dict)
    """For each metric that disagrees, the first step at which it does."""
    conflicting_points: dict[str, tuple[Point, Point]] = field(default_factory=dict)
    """For each of those metrics, the source's point there and the destination's."""
    agreed: int = 0
    """How many of the source's first records the destination has."""
    behind: dict[str, int] = field(default_factory=dict)
    """For each metric, the first step that the destination lacks, endings aside."""
    ahead: dict[str, int] = field(default_factory=dict)
    """The same for the steps that only the destination has."""
    retimed: dict[str, int] = field(default_factory=dict)
    """For each timing, speed or memory figure, how many points have other values there."""
    superseded: int = 0
    """Points of an ending that the destination has trained past. Sent now, they would put its curves out of order."""
    old_ending: list[int] = field(default_factory=list)
    """The step of each ending point or score that the destination has, and the source does not."""
    settled_epochs: "Bools | None" = None
    """Which of the source's epochs must not go along with another point of their record."""


class Curve:
    """One metric's points as they count in a comparison: an epoch once a step, and the endings apart."""

    def __init__(self, history: History, name: str, is_ending: Bools) -> None:
        self.steps, self.values = history.curve(name)
        self.rows = history.series[name].rows if len(self.steps) else self.steps
        counts = history.first_epochs() if name == history.epoch_key and len(self.steps) else True
        self.body = np.flatnonzero(~is_ending[self.rows] & counts)
        self.ending = np.flatnonzero(is_ending[self.rows] & counts)

    def point(self, at: int) -> Point:
        return Point(int(self.steps[at]), float(self.values[at]))

    def pairs(self, at: Ints) -> list[tuple[int, int]]:
        """The step and the value's bits of the points at these positions."""
        return list(zip(self.steps[at].tolist(), canonical(self.values[at]).tolist(), strict=True))


def _align(ours: Curve, theirs: Curve, *, repeats_count: bool) -> None:
    """If all points of one curve are among the other's, in whatever order, puts those first in the other."""
    points = []
    for curve in (ours, theirs):
        seen: Counter[tuple[int, int]] = Counter()
        numbered: dict[tuple[int, ...], int] = {}
        for at, point in zip(curve.body.tolist(), curve.pairs(curve.body), strict=True):
            numbered.setdefault((*point, seen[point]), at)
            seen[point] += repeats_count
        points.append((numbered, curve))
    (fewer, short), (more, long) = sorted(points, key=lambda pair: len(pair[0]))
    if fewer.keys() <= more.keys():
        short.body = np.array(list(fewer.values()), np.int64)
        long.body = np.array([*map(more.pop, fewer), *more.values()], np.int64)


def curves(source: Run, held: Run, name: str, ours_ending: Bools, theirs_ending: Bools) -> tuple[Curve, Curve]:
    """One metric of both runs, in an order in which they can be compared by prefix."""
    ours = Curve(source.history, name, ours_ending)
    theirs = Curve(held.history, name, theirs_ending)
    if source.unordered:
        _align(ours, theirs, repeats_count=name != source.history.epoch_key)
    return ours, theirs


def _unmatched(name: str, ours: Curve, theirs: Curve, pool: Ints, rounded: list[Rounding]) -> tuple[list[int], Ints]:
    """Pair our ending's points with theirs, in any order. Returns those of each side that are left over."""
    absent = []
    for at in ours.ending.tolist():
        at_same_step = pool[theirs.steps[pool] == ours.steps[at]]
        equal = at_same_step[
            agree(
                name,
                theirs.steps[at_same_step],
                np.full(len(at_same_step), ours.values[at]),
                theirs.values[at_same_step],
                rounded,
            )
        ]
        if len(equal):
            pool = pool[pool != equal[0]]
        else:
            absent.append(at)
    return absent, pool


def has_score(name: str, value: float, held: Run, rounded: list[Rounding]) -> bool:
    """Whether the held run has this final score, as a score or as the last point of a curve."""
    steps, curve = held.history.curve(name)
    steps = steps[-1:]
    curve = curve[-1:]
    if name in held.scores:
        steps = np.array([held.history.highest_step])
        curve = np.array([held.scores[name]])
    close = len(curve) and math.isclose(value, curve[0], rel_tol=LAST_DIGITS)
    return bool(close or agree(name, steps, np.full(len(curve), value), curve, rounded).any())


def _settled_epochs(ours: Curve, theirs: Curve) -> Bools:
    """A log gives a step's epoch before a state adds other metrics at that step, and to fewer digits."""
    settled = counterparts(ours.steps, theirs.steps) >= 0
    if len(theirs.steps) and len(last := np.flatnonzero(settled)[-1:]):
        settled[: last[0]] = True
        other_digits = canonical(ours.values) != canonical(theirs.values[-1:])
        settled |= (ours.steps == theirs.steps[-1]) & other_digits
    return settled


def compare(source: Run, held: Run) -> Diff:
    """Two histories agree when, for every metric, one sequence of (step, value) begins the other."""
    diff = Diff()
    rounded = [*source.rounded, *held.rounded]
    ours_ending = source.history.is_ending
    theirs_ending = held.history.is_ending
    first_unheld = len(source.history)
    last_step = source.history.highest_step
    trained_past = False
    repeated_rows = baseline_rows(source.history) if baseline_rows(held.history) else 0  # the first baseline stays
    diff.scores = _absent_scores(source, held, rounded)
    held_scores = source.scores.keys() - diff.scores.keys()
    for name in dict.fromkeys((*source.history.series, *held.history.series)):
        ours, theirs = curves(source, held, name, ours_ending, theirs_ending)
        if name == source.history.epoch_key:
            diff.settled_epochs = _settled_epochs(ours, theirs)
        shared = min(len(ours.body), len(theirs.body))
        mine = ours.body[:shared]
        other = theirs.body[:shared]
        further = theirs.body[shared:]
        same = agree(name, ours.steps[mine], ours.values[mine], theirs.values[other], rounded)
        if not same.all() and is_measurement(name):
            diff.retimed[name] = int((~same).sum())
            same = np.ones_like(same)
        if len(unequal := np.flatnonzero(~same | (ours.steps[mine] != theirs.steps[other]))):
            points = ours.point(mine[unequal[0]]), theirs.point(other[unequal[0]])
            diff.conflicting_points[name] = points
            diff.conflicts[name] = min(point.step for point in points)
            first_unheld = min(first_unheld, int(ours.rows[mine[unequal[0]]]))
        if len(ours.body) > shared:
            diff.behind[name] = int(ours.steps[ours.body[shared]])
            first_unheld = min(first_unheld, int(ours.rows[ours.body[shared]]))
        absent_ending, spare = _unmatched(name, ours, theirs, np.concatenate([theirs.ending, further]), rounded)
        further = further[np.isin(further, spare)]  # without what is an ending in the source
        if len(further):
            diff.ahead[name] = int(theirs.steps[further[0]])
            trained_past |= bool(theirs.steps[further[-1]] > last_step)
        _enter_absent(diff, name, ours, shared, absent_ending, repeated_rows)
        if len(theirs.ending) and name != source.history.epoch_key:
            old_steps = theirs.steps[spare[theirs_ending[theirs.rows[spare]]]].tolist()
            diff.old_ending += old_steps[:-1] if name in held_scores else old_steps
    copy_only_scores = held.scores.keys() - held.history.series.keys() - held_scores - source.history.series.keys()
    diff.old_ending += [held.history.highest_step] * len(copy_only_scores)
    diff.agreed = int((~ours_ending[:first_unheld]).sum())
    return _without_ending(diff, source.history) if trained_past else diff


def _absent_scores(source: Run, held: Run, rounded: list[Rounding]) -> dict[str, float]:
    return {name: value for name, value in source.scores.items() if not has_score(name, value, held, rounded)}


def _enter_absent(
    diff: Diff, name: str, ours: Curve, shared: int, absent_ending: list[int], repeated_rows: int
) -> None:
    """Marks the points to send: the body after its first `shared`, and the endings that the copy has not passed."""
    last_shared = ours.body[shared - 1] if shared else -1
    to_send = [at for at in absent_ending if at >= last_shared and ours.rows[at] >= repeated_rows]
    diff.superseded += len(absent_ending) - len(to_send)
    if to_send or name in diff.behind:
        absent = np.zeros(len(ours.steps), np.bool_)
        absent[ours.body[shared:]] = True
        absent[to_send] = True
        diff.absent[name] = absent


def _without_ending(diff: Diff, history: History) -> Diff:
    """Leaves out the source's ending, which the destination has trained past."""
    is_ending = history.is_ending
    absent = diff.absent
    # A checkpoint's scores have no epoch, and stay true as training goes on.
    if epochs := history.series.get(history.epoch_key or ""):
        is_ending &= np.isin(np.arange(len(history)), epochs.rows)
    diff.absent = {name: chosen & ~is_ending[history.series[name].rows] for name, chosen in absent.items()}
    diff.superseded += len(diff.scores) + sum(int(absent[name].sum() - diff.absent[name].sum()) for name in absent)
    diff.absent = {name: chosen for name, chosen in diff.absent.items() if chosen.any()}
    diff.scores = {}
    return diff

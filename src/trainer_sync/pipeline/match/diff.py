"""Compares a source's points with a held run's by prefix: whether they are one job, and what is still to be sent."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ...model import Bools, History, Ints, Rounding, Run, canonical
from ...model.values import LAST_DIGITS
from ...toolkit.conventions import is_measurement
from ...toolkit.overlap import agree, counterparts
from ..assemble.identity import baseline_rows


@dataclass
class Diff:
    absent: dict[str, Bools] = field(default_factory=dict)
    """For each metric, which of the source's points the destination lacks."""
    scores: dict[str, float] = field(default_factory=dict)
    """The scores that it lacks, or has with another value."""
    conflicts: dict[str, int] = field(default_factory=dict)
    """For each metric that disagrees, the first step at which it does."""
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

    def pairs(self, at: Ints) -> list[tuple[int, int]]:
        return list(zip(self.steps[at].tolist(), canonical(self.values[at]).tolist(), strict=True))


def _align(ours: Curve, theirs: Curve, *, repeats_count: bool) -> None:
    """If one's points are all among the other's, in whatever order, put those first in the other."""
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
    ours, theirs = Curve(source.history, name, ours_ending), Curve(held.history, name, theirs_ending)
    if source.unordered:
        _align(ours, theirs, repeats_count=name != source.history.epoch_key)
    return ours, theirs


def _unmatched(name: str, ours: Curve, theirs: Curve, pool: Ints, rounded: list[Rounding]) -> tuple[list[int], Ints]:
    """Pair our ending's points with theirs, in any order. Returns those of each side that are left over."""
    lacking = []
    for at in ours.ending.tolist():
        near = pool[theirs.steps[pool] == ours.steps[at]]
        found = near[agree(name, theirs.steps[near], np.full(len(near), ours.values[at]), theirs.values[near], rounded)]
        if len(found):
            pool = pool[pool != found[0]]
        else:
            lacking.append(at)
    return lacking, pool


def has_score(name: str, value: float, held: Run, rounded: list[Rounding]) -> bool:
    steps, curve = held.history.curve(name)
    steps, curve = steps[-1:], curve[-1:]
    if name in held.scores:
        steps, curve = np.array([held.history.highest_step]), np.array([held.scores[name]])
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
    diff, rounded = Diff(), [*source.rounded, *held.rounded]
    ours_ending, theirs_ending = source.history.is_ending, held.history.is_ending
    first_unheld, last_step, trained_past = len(source.history), source.history.highest_step, False
    repeated_rows = baseline_rows(source.history) if baseline_rows(held.history) else 0  # the first baseline stays
    diff.scores = {name: value for name, value in source.scores.items() if not has_score(name, value, held, rounded)}
    for name in dict.fromkeys((*source.history.series, *held.history.series)):
        ours, theirs = curves(source, held, name, ours_ending, theirs_ending)
        if name == source.history.epoch_key:
            diff.settled_epochs = _settled_epochs(ours, theirs)
        shared = min(len(ours.body), len(theirs.body))
        mine, other, further = ours.body[:shared], theirs.body[:shared], theirs.body[shared:]
        same = agree(name, ours.steps[mine], ours.values[mine], theirs.values[other], rounded)
        if not same.all() and is_measurement(name):
            diff.retimed[name], same = int((~same).sum()), np.ones_like(same)
        if len(unequal := np.flatnonzero(~same | (ours.steps[mine] != theirs.steps[other]))):
            diff.conflicts[name] = int(min(ours.steps[mine[unequal[0]]], theirs.steps[other[unequal[0]]]))
            first_unheld = min(first_unheld, int(ours.rows[mine[unequal[0]]]))
        if len(ours.body) > shared:
            diff.behind[name] = int(ours.steps[ours.body[shared]])
            first_unheld = min(first_unheld, int(ours.rows[ours.body[shared]]))
        lacking, spare = _unmatched(name, ours, theirs, np.concatenate([theirs.ending, further]), rounded)
        if len(further := further[np.isin(further, spare)]):  # not what is an ending here
            diff.ahead[name] = int(theirs.steps[further[0]])
            trained_past |= bool(theirs.steps[further[-1]] > last_step)
        passed = [at for at in lacking if (shared and at < mine[-1]) or ours.rows[at] < repeated_rows]
        diff.superseded, lacking = diff.superseded + len(passed), [at for at in lacking if at not in passed]
        if lacking or name in diff.behind:
            diff.absent[name] = np.zeros(len(ours.steps), np.bool_)
            diff.absent[name][ours.body[shared:]] = diff.absent[name][lacking] = True
        if len(theirs.ending) and name != source.history.epoch_key:
            old = theirs.steps[spare[theirs_ending[theirs.rows[spare]]]].tolist()
            diff.old_ending += old[:-1] if name in source.scores.keys() - diff.scores.keys() else old
    unlisted = held.scores.keys() - held.history.series.keys() - (source.scores.keys() - diff.scores.keys())
    diff.old_ending += [held.history.highest_step] * len(unlisted - source.history.series.keys())
    diff.agreed = int((~ours_ending[:first_unheld]).sum())
    return _without_ending(diff, source.history) if trained_past else diff


def _without_ending(diff: Diff, history: History) -> Diff:
    is_ending, lacking = history.is_ending, diff.absent
    # A checkpoint's scores have no epoch, and stay true as training goes on.
    if epochs := history.series.get(history.epoch_key or ""):
        is_ending &= np.isin(np.arange(len(history)), epochs.rows)
    diff.absent = {name: chosen & ~is_ending[history.series[name].rows] for name, chosen in lacking.items()}
    diff.superseded += len(diff.scores) + sum(int(lacking[name].sum() - diff.absent[name].sum()) for name in lacking)
    diff.absent, diff.scores = {name: chosen for name, chosen in diff.absent.items() if chosen.any()}, {}
    return diff

"""The one comparison of a source with what a destination holds. `push` and `verify` both rest on it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..model import Bools, Floats, History, Ints, Run, canonical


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
    behind: bool = False
    """It lacks points from before the ending."""
    ahead: bool = False
    """It has points that the source lacks, old endings aside."""
    superseded: int = 0
    """Points of an ending that the destination has trained past. Sent now, they would put its curves out of order."""
    old_ending: int = 0
    """Points of earlier endings that the destination has, and the source no longer does."""

    @property
    def equal(self) -> bool:
        return not (self.conflicts or self.behind or self.ahead)


class Curve:
    """One metric's points as they count in a comparison: an epoch once a step, and the endings apart."""

    def __init__(self, history: History, name: str, is_ending: Bools) -> None:
        self.steps, self.values = history.curve(name)
        self.bits = canonical(self.values)
        self.rows = history.series[name].rows if len(self.steps) else self.steps
        counts = history.first_epochs() if name == history.epoch_key and len(self.steps) else True
        self.body = np.flatnonzero(~is_ending[self.rows] & counts)
        self.ending = np.flatnonzero(is_ending[self.rows] & counts)

    def pairs(self, at: Ints) -> list[tuple[int, int]]:
        return list(zip(self.steps[at].tolist(), self.bits[at].tolist(), strict=True))


def _same_number(ours: float, theirs: float | None) -> bool:
    pair: Floats = np.array([ours, theirs or 0.0])
    return theirs is not None and len(set(canonical(pair).tolist())) == 1


def compare(source: Run, held: Run) -> Diff:
    """Two histories agree when, for every metric, one sequence of (step, value) is a prefix of the other."""
    diff = Diff()
    ours_ending, theirs_ending = source.history.is_ending, held.history.is_ending
    first_unheld = len(source.history)
    trained_past = False
    for name in dict.fromkeys((*source.history.series, *held.history.series)):
        ours, theirs = Curve(source.history, name, ours_ending), Curve(held.history, name, theirs_ending)
        shared = min(len(ours.body), len(theirs.body))
        mine, other = ours.body[:shared], theirs.body[:shared]
        unequal = np.flatnonzero((ours.steps[mine] != theirs.steps[other]) | (ours.bits[mine] != theirs.bits[other]))
        if len(unequal):
            at = unequal[0]
            diff.conflicts[name] = int(min(ours.steps[mine[at]], theirs.steps[other[at]]))
            first_unheld = min(first_unheld, int(ours.rows[mine[at]]))
        absent = np.zeros(len(ours.steps), np.bool_)
        absent[ours.body[shared:]] = True
        if len(ours.body) > shared:
            diff.behind = True
            first_unheld = min(first_unheld, int(ours.rows[ours.body[shared]]))
        further = theirs.body[shared:]
        if len(further):
            diff.ahead = True
            trained_past |= bool(theirs.steps[further[-1]] > source.history.highest_step)
        if len(ours.ending):
            pool = Counter(theirs.pairs(np.concatenate([theirs.ending, further])))
            for at, pair in zip(ours.ending, ours.pairs(ours.ending), strict=True):
                pool[pair] -= 1
                absent[at] = pool[pair] < 0
        if absent.any():
            diff.absent[name] = absent
        if len(theirs.ending) and name != source.history.epoch_key:
            current = Counter(ours.pairs(ours.ending))
            current_score = name in source.scores and _same_number(source.scores[name], held.scores.get(name))
            diff.old_ending += (Counter(theirs.pairs(theirs.ending)) - current).total() - current_score
    diff.agreed = int((~ours_ending[:first_unheld]).sum())
    for name, value in source.scores.items():
        curve = held.history.curve(name)[1]
        if not _same_number(value, held.scores.get(name, float(curve[-1]) if len(curve) else None)):
            diff.scores[name] = value
    if trained_past:
        diff.superseded, diff.scores = len(diff.scores), {}
        for name, lacking in list(diff.absent.items()):
            late = lacking & ours_ending[source.history.series[name].rows]
            diff.superseded += int(late.sum())
            lacking &= ~late
            if not lacking.any():
                del diff.absent[name]
    return diff


def to_send(history: History, absent: dict[str, Bools], one_epoch_a_step: bool) -> History:
    """The absent points as records, each with its epoch where the destination wants one in every row."""
    epoch = history.epoch_key
    if epoch is not None and epoch in history.series:
        wanted = np.zeros(len(history), np.bool_)
        for name, chosen in absent.items():
            wanted[history.series[name].rows[chosen]] = True
        rows = history.series[epoch].rows
        if not one_epoch_a_step:
            absent = absent | {epoch: wanted[rows]}
        elif epoch in absent:
            absent = absent | {epoch: absent[epoch] & history.first_epochs()}
    return history.pick(absent)

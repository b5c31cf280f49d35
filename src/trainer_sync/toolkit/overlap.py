"""Compares two records of what may be one training, such as a state and a log. Either may have gaps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..model import EPOCH, Bools, Floats, History, Ints, Rounding, canonical
from .conventions import is_measurement

_SCHEDULES = (EPOCH, "epoch", "train/learning_rate", "train/num_input_tokens_seen")
"""Equal in any two jobs with the same settings."""


def agree(name: str, steps: Ints, ours: Floats, theirs: Floats, rounded: Iterable[Rounding]) -> Bools:
    """Which values are the same, to the precision of the coarser one."""
    same: Bools = canonical(ours) == canonical(theirs)
    if same.all():
        return same
    errors: dict[str, Floats] = {}
    with np.errstate(all="ignore"):
        size = np.fmax(np.abs(ours), np.abs(theirs))
        for rounding in rounded:
            if rounding.metric in (None, name):
                inside = (steps >= rounding.first_step) & (steps <= rounding.last_step)
                errors[rounding.format] = np.where(inside, rounding.error(size), errors.get(rounding.format, 0))
        return same | (np.abs(ours - theirs) < sum(errors.values()) * (1 + 1e-6))


def counterparts(steps: Ints, others: Ints) -> Ints:
    """For each step, its index among the others, or -1. The second point at a step goes with the second."""
    shared = min(len(steps), len(others))
    if shared and np.array_equal(steps[:shared], others[:shared]):  # the usual case: one only goes on from the other
        return np.append(np.arange(shared), np.full(len(steps) - shared, -1))
    order = np.argsort(steps, kind="stable")
    other_order = np.argsort(others, kind="stable")
    ours = steps[order]
    theirs = others[other_order]
    at = theirs.searchsorted(ours) + np.arange(len(ours)) - ours.searchsorted(ours)
    has_counterpart = at < theirs.searchsorted(ours, side="right")
    indices = np.full(len(steps), -1)
    indices[order[has_counterpart]] = other_order[at[has_counterpart]]
    return indices


def agreement(name: str, ours: History, theirs: History, rounded: Sequence[Rounding]) -> tuple[Ints, Bools]:
    """The steps at which both have the metric, and whether its values agree there."""
    shorter, longer = sorted((ours.curve(name), theirs.curve(name)), key=lambda curve: len(curve[0]))
    steps, values = shorter
    other_steps, others = longer
    at = counterparts(steps, other_steps)
    shared = at >= 0
    return steps[shared], agree(name, steps[shared], values[shared], others[at[shared]], rounded)


class Overlap(NamedTuple):
    agreed: int
    """How many results both have with the same value."""
    conflict: int | None
    """The first step at which they have other values."""


def overlap(ours: History, theirs: History, rounded: Sequence[Rounding]) -> Overlap:
    agreed = 0
    conflicts = []
    for name in ours.series.keys() & theirs.series.keys():
        if is_measurement(name):
            continue
        steps, same = agreement(name, ours, theirs, rounded)
        conflicts += steps[~same][:1].tolist()
        if name not in _SCHEDULES:
            agreed += int(same.sum())
    return Overlap(agreed, min(conflicts, default=None))


def is_prefix(short: History, long: History) -> bool:
    """Whether `long` begins with the records of `short`. It may have further values in them. Times do not count."""
    if not np.array_equal(short.steps, long.steps[: len(short)]):
        return False
    for name, (rows, values) in short.series.items():
        other = long.series.get(name)
        if other is None or not np.array_equal(rows, other.rows[: len(rows)]):
            return False
        if not np.array_equal(canonical(values), canonical(other.values[: len(rows)])):
            return False
    return True


def same_pace(ours: History, theirs: History) -> bool:
    """Whether an epoch may have as many steps in one as in the other. Epochs can be rounded to two places."""
    bounds = []
    for history in (ours, theirs):
        steps, epochs = history.curve(EPOCH)
        if len(steps) and steps[-1] > 0:
            error = 0.005 + epochs[-1] / 1000
            bounds.append(((epochs[-1] - error) / (steps[-1] + 1), (epochs[-1] + error) / steps[-1]))
    if len(bounds) < 2:
        return True
    (our_lowest, our_highest), (their_lowest, their_highest) = bounds
    return bool(our_lowest <= their_highest and their_lowest <= our_highest)

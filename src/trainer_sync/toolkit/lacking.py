"""Finds the points that a second record of a job, such as its log, has and that the job's runs lack."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..model import EPOCH, Attempt, Bools, Entry, Fate, Floats, History, Ints, Note, Rounding, Run
from .conventions import is_measurement
from .overlap import agree


@dataclass(frozen=True, eq=False)
class Points:
    """The key of an entry for points that a run lacks. Its copy may have them all the same."""

    history: History
    rounded: tuple[Rounding, ...]


def held_in(run: Run, name: str, steps: Ints, values: Floats, rounded: Sequence[Rounding]) -> Bools:
    """Which of these points of a metric the run has, in its curve or as a final score."""
    held = np.zeros(len(steps), np.bool_)
    own_steps, own_values = run.history.curve(name)
    order = np.argsort(own_steps, kind="stable")
    first = own_steps[order].searchsorted(steps)
    end = own_steps[order].searchsorted(steps, "right")
    if name == EPOCH:  # a step has one, to however many digits
        held |= end > first
    for offset in range(int((end - first).max(initial=0))):  # a step may have several values
        at = np.flatnonzero((first + offset < end) & ~held)
        held[at] = agree(name, steps[at], values[at], own_values[order[first[at] + offset]], rounded)
    for score_name in (name, f"final/{name}"):
        if score_name in run.scores:
            score = np.full(len(steps), run.scores[score_name])
            held |= (steps >= run.history.highest_step) & agree(name, steps, values, score, rounded)
    return held


def points_lacking(
    runs: Sequence[Run], other: History, rounded: Sequence[Rounding], *, is_own_log: bool = False
) -> Points:
    """The points of `other` that are in none of the runs.

    A run's own log often has the last evaluation twice, since scripts evaluate after training. That it took another
    time is no loss.
    """
    lacking = {}
    for name in other.series:
        steps, values = other.curve(name)
        held = np.zeros(len(steps), np.bool_)
        for run in runs:
            held |= held_in(run, name, steps, values, [*rounded, *run.rounded])
            if is_own_log and name.startswith("eval/") and is_measurement(name):
                held |= (steps == run.history.highest_step) & np.isin(steps, run.history.curve(name)[0])
        if not held.all():
            lacking[name] = ~held
    return Points(other.pick(lacking), tuple(rounded))


def as_not_chosen(notes: Iterable[Note]) -> list[Note]:
    """For what is dropped from a file whose points the push does not set out to carry."""
    return [
        note if note.entry is None else with_entry(note, replace(note.entry, fate=Fate.NOT_CHOSEN)) for note in notes
    ]


def with_entry(note: Note, entry: Entry | None) -> Note:
    return Note.of(note.kind, note.level, note, note.number, facts=note.facts, entry=entry)


def as_runs(attempts: Iterable[Attempt]) -> list[Run]:
    """For `points_lacking`, to look among abandoned points too."""
    return [Run(name="", history=attempt.history, rounded=attempt.rounded) for attempt in attempts]

"""Sorts a run's evidence into the surviving line, the attempts that a resume has left behind, and other jobs."""

from dataclasses import dataclass, field, replace

from ...model import Attempt, Evidence, History, Run
from ...toolkit.attempts import additions, parting_step
from .evidence import left_at, why_another_job


@dataclass
class Sorted:
    line: list[Evidence] = field(default_factory=list)
    """The best first."""
    unreadable: list[Evidence] = field(default_factory=list)
    """Those in which no row could be given a step."""
    dead_ends: list[Evidence] = field(default_factory=list)
    """Each with only its abandoned points."""
    refused: list[tuple[Evidence, str]] = field(default_factory=list)

    @property
    def abandoned(self) -> list[Attempt]:
        """The oldest first. Where several files have an attempt, its points are those of the best."""
        ranked = sorted(self.dead_ends, key=lambda each: each.rank)
        attempts = [Attempt(_dated(each), each.rounded) for each in ranked]
        parts: dict[int, list[Attempt]] = {}
        for number, attempt in additions({}, attempts):
            parts.setdefault(number, []).append(attempt)
        whole = [
            Attempt(History.join(it.history for it in some), tuple(each for it in some for each in it.rounded))
            for some in parts.values()
        ]
        return sorted(whole, key=lambda attempt: int(attempt.history.times_ms.max()))


def _dated(evidence: Evidence) -> History:
    history = evidence.history
    return history if evidence.dated else replace(history, times_ms=history.steps * 0 + evidence.written_ms)


def _after(evidence: Evidence, step: int) -> Evidence:
    return replace(evidence, history=evidence.history.take(evidence.history.steps > step))


def _newest_first(run: Run) -> list[Evidence]:
    """One that goes on from the last checkpoint is newer than the one that saved it, whatever the files' times."""

    def age(evidence: Evidence) -> tuple[bool, int, int, str]:
        history = evidence.history
        goes_on = len(history) and run.saved_step is not None and history.steps[0] >= run.saved_step > 0
        # Two that run side by side must not overtake each other at every row.
        time = int(history.times_ms[0]) if evidence.dated else evidence.written_ms
        return not goes_on, -time, evidence.rank, evidence.label

    return sorted(run.evidence, key=age)


def _replaced_after(evidence: Evidence, line: list[Evidence], run: Run) -> int | None:
    """The step from which a newer attempt went on, if that has logged other values."""
    for newer in line:
        if (step := parting_step(newer.history, evidence.history, newer.rounded + evidence.rounded)) is not None:
            return min(step - 1, run.history.highest_step)
    return None


def sort_evidence(run: Run) -> Sorted:
    found = Sorted()
    for evidence in _newest_first(run):
        if not len(evidence.history):
            found.unreadable.append(evidence)
            continue
        step = left_at(run, evidence)
        if step is None and (why := why_another_job(run, evidence)):
            found.refused.append((evidence, why))
            continue
        if step is None:
            step = _replaced_after(evidence, found.line, run)
        for age, attempt in enumerate(reversed(evidence.abandoned), 1):
            written_ms = evidence.written_ms - age
            found.dead_ends.append(
                replace(evidence, history=attempt.history, rounded=attempt.rounded, written_ms=written_ms)
            )
        if step is None:
            found.line.append(evidence)
        else:
            found.dead_ends.append(_after(evidence, step))
    found.line.sort(key=lambda each: (each.rank, -each.history.highest_step))
    return found

"""Sorts a run's evidence into the surviving line, the attempts that a resume has left behind, and other jobs."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...model import Attempt, Evidence, History, Run, listed
from ...toolkit.attempts import additions, is_among, opening_rows, parting_step
from .evidence import left_at, other_arguments, shared_points, why_another_job


@dataclass
class SortedEvidence:
    """A run's logs and event files, by what each is to the run."""

    line: list[Evidence] = field(default_factory=list)
    """The evidence of the attempts that have survived, the best first."""
    unreadable: list[Evidence] = field(default_factory=list)
    """The files in which no row could be given a step."""
    dead_ends: list[Evidence] = field(default_factory=list)
    """Each with only its abandoned points."""
    refused: list[tuple[Evidence, str]] = field(default_factory=list)

    @property
    def abandoned(self) -> list[Attempt]:
        """The dead attempts, the oldest first. Where several files have one, its points are those of the best file."""
        ranked = sorted(self.dead_ends, key=lambda evidence: evidence.rank)
        attempts = [Attempt(_dated(evidence), evidence.rounded) for evidence in ranked]
        parts_by_number: dict[int, list[Attempt]] = {}
        for number, attempt in additions({}, attempts):
            parts_by_number.setdefault(number, []).append(attempt)
        whole = []
        for parts in parts_by_number.values():
            rounded = tuple(span for part in parts for span in part.rounded)
            whole.append(Attempt(History.join(part.history for part in parts), rounded))
        return sorted(whole, key=lambda attempt: int(attempt.history.times_ms.max()))


def _dated(evidence: Evidence) -> History:
    history = evidence.history
    return history if evidence.dated else replace(history, times_ms=np.full(len(history), evidence.written_ms))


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


def _is_known_dead(evidence: Evidence, run: Run) -> bool:
    """Whether another file shows that a resume has left this one's last rows behind, as it does of a log's backup."""
    end = _after(evidence, run.history.highest_step)
    others = (other for other in run.evidence if other.abandoned and other.label != evidence.label)
    return any(is_among(_as_attempt(end), other.abandoned) and not _why_a_branch(other, run) for other in others)


def _why_a_branch(evidence: Evidence, run: Run) -> str | None:
    """A console does not say that a resume has changed an argument, but the same attempt's event file does."""
    end = _after(evidence, run.history.highest_step)
    for other in run.evidence:
        names = other_arguments(run, other)
        if names and not shared_points(run, other) and is_among(_as_attempt(end), [_as_attempt(other)]):
            return f"it was trained with other arguments: {listed(names)}"
    return None


def _as_attempt(evidence: Evidence) -> Attempt:
    return Attempt(evidence.history, evidence.rounded)


def _after_the_state(evidence: Evidence, run: Run) -> Evidence:
    """Where it opens with one more evaluation at the state's last step, that must not pass for the state's own."""
    step = evidence.history.steps[0]
    saved = run.history
    if not (opening_rows(evidence.history) and len(saved) and step == saved.highest_step):
        return evidence
    at_that_step = saved.take(saved.steps == step)
    at_that_step = replace(at_that_step, times_ms=np.full(len(at_that_step), evidence.history.times_ms[0]))
    return replace(evidence, history=History.join([at_that_step, evidence.history]))


def sort_evidence(run: Run) -> SortedEvidence:
    result = SortedEvidence()
    compared: list[Evidence] = []
    for whole in _newest_first(run):
        if not len(whole.history):
            result.unreadable.append(whole)
            continue
        evidence = replace(whole, history=whole.history.between(opening_rows(whole.history), len(whole.history)))
        step = left_at(run, evidence)
        if step is None and (why := why_another_job(run, evidence) or _why_a_branch(evidence, run)):
            result.refused.append((whole, why))
            continue
        if step is None and _is_known_dead(evidence, run):
            step = run.history.highest_step
        elif step is None:
            step = _replaced_after(evidence, compared, run)
        for age, attempt in enumerate(reversed(whole.abandoned), 1):
            written_ms = whole.written_ms - age
            result.dead_ends.append(
                replace(whole, history=attempt.history, rounded=attempt.rounded, written_ms=written_ms)
            )
        if step is None:
            compared.append(evidence)
            result.line.append(_after_the_state(whole, run))
        else:
            result.dead_ends.append(whole if whole.history.steps[0] >= step else _after(whole, step))
    result.line.sort(key=lambda evidence: (evidence.rank, -evidence.history.highest_step))
    return result

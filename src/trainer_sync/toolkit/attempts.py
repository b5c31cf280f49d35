"""Compares the points that a resume has left behind with other records of the job."""

from collections.abc import Iterable, Mapping, Sequence

from ..model import Attempt, History, Rounding
from ..model.attempt import NumberedAttempt
from .conventions import LOSS, is_measurement, is_restarted_counter, is_timing
from .lacking import as_runs, points_lacking
from .overlap import agreement, overlap


def parting_step(ours: History, theirs: History, rounded: Sequence[Rounding]) -> int | None:
    """The first step at which two attempts have logged other values. Timings do not count, and counters do."""
    steps: list[int] = []
    for name in ours.series.keys() & theirs.series.keys() - {ours.epoch_key, theirs.epoch_key}:
        if is_measurement(name) and not is_restarted_counter(name):
            continue
        shared, same = agreement(name, ours, theirs, rounded)
        steps += shared[~same][:1].tolist()
    return min(steps, default=None)


def _first_timings_agree(ours: History, theirs: History, rounded: Sequence[Rounding]) -> list[bool]:
    """For each timing of the first evaluation that both have."""
    names = (name for name in ours.series.keys() & theirs.series.keys() if name.startswith("eval/") and is_timing(name))
    return [same for name in names for same in agreement(name, ours, theirs, rounded)[1][:1].tolist()]


def has_other_timings(ours: History, theirs: History, rounded: Sequence[Rounding]) -> bool:
    """A fresh start with the same seed has timings of its own."""
    return not all(_first_timings_agree(ours, theirs, rounded))


def shares_timings(ours: History, theirs: History, rounded: Sequence[Rounding]) -> bool:
    """A resume inherits the timings of the evaluations before its checkpoint. No other job has them."""
    agreements = _first_timings_agree(ours, theirs, rounded)
    return bool(agreements) and all(agreements)


def opening_rows(history: History) -> int:
    """With `eval_on_start`, a resume first evaluates once more at its checkpoint's step, which no state need have."""
    losses = history.series.get(LOSS)
    if losses is None or history.steps[0] <= 0 or history.steps[losses.rows[0]] == history.steps[0]:
        return 0
    return int((history.steps[: losses.rows[0]] == history.steps[0]).sum())


def _is_same(one: Attempt, other: Attempt) -> bool:
    rounded = (*one.rounded, *other.rounded)
    shares_results = overlap(one.history, other.history, rounded).agreed > 0
    return shares_results and parting_step(one.history, other.history, rounded) is None


def _only_in(attempt: Attempt, others: Iterable[Attempt]) -> History:
    return points_lacking(as_runs(others), attempt.history, attempt.rounded).history


def is_among(attempt: Attempt, others: Iterable[Attempt]) -> bool:
    """Whether one of the others is the same attempt, however far each goes."""
    return any(_is_same(attempt, other) for other in others)


def additions(known: Mapping[int, Attempt], attempts: Iterable[Attempt]) -> list[NumberedAttempt]:
    """What the attempts have beyond the known ones, each under the number that it has there, or else the next."""
    numbered = list(known.items())
    added = []
    for attempt in attempts:
        number = _number_for(attempt, numbered)
        new_points = _only_in(attempt, [other for other_number, other in numbered if other_number == number])
        if len(new_points):
            addition = number, Attempt(new_points, attempt.rounded)
            added.append(addition)
            numbered.append(addition)
    return added


def _number_for(attempt: Attempt, numbered: Sequence[NumberedAttempt]) -> int:
    """The number of the first attempt that is the same one or has all its points, or else the next free number."""
    for number, other in numbered:
        if _is_same(attempt, other) or not len(_only_in(attempt, [other])):
            return number
    return max((number for number, _ in numbered), default=0) + 1

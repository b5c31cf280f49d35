"""Steps without a bar to read them from: the n-th loss is at n times `logging_steps`, if the epochs bear that out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ....model import Ints, counted
from .epochs import Marks, fits, paces
from .rows import ConsoleRows
from .scan import NO_STEP
from .step_hints import StepHints

_MOST_INTERVALS = 64
_MOST_STARTS = 4096
_WIDEST_GAP = 10**6
_WITH_STATE = "push the log together with the run's folder"


class Count(NamedTuple):
    steps: Ints
    step_hints: StepHints
    why: str
    """The reason for any row that has no step, and the way out."""


def _rate(marks: Marks) -> tuple[float, float]:
    """Bounds on the share of an epoch that a step takes."""
    at = marks.steps.argmax()
    step = int(marks.steps[at])
    epoch = float(marks.epochs[at])
    error = float(marks.errors[at])
    return max(epoch - error, 0) / (step + 1), (epoch + error) / max(step, 1)


def _intervals(rows: ConsoleRows, last_step: int) -> range:
    """What `logging_steps` can be, given the closing row's step. The first loss may be `logging_first_step`'s."""
    epochs = rows.epochs[rows.is_loss]
    errors = rows.errors[rows.is_loss]
    least, most = _rate(Marks(np.array([last_step]), rows.epochs[[rows.end - 1]], rows.errors[[rows.end - 1]]))
    if len(epochs) < 3 or not least > 0:
        return range(0)
    span = epochs[-1] - epochs[1]
    error = errors[-1] + errors[1]
    gaps = len(epochs) - 2
    intervals = range(max(int((span - error) / most / gaps) - 1, 1), int((span + error) / least / gaps) + 3)
    return intervals if len(intervals) <= _MOST_INTERVALS else range(0)


def _starts(rows: ConsoleRows, interval: int, step_hints: StepHints) -> range | None:
    """How many losses may have been logged before the first row, as before a resume. None if there is no telling."""
    losses = np.flatnonzero(rows.is_loss)
    epochs = rows.epochs[losses]
    errors = rows.errors[losses]
    if step_hints.anchors or step_hints.last_step:
        row, step = max(step_hints.anchors.items()) if step_hints.anchors else (losses[-1], step_hints.last_step or 0)
        start = step // interval - int(losses.searchsorted(row)) - 1
        return range(max(start, 0), start + 1)
    if step_hints.marks:
        least, most = _rate(step_hints.marks)
    else:
        span = epochs[-1] - epochs[0]
        error = errors[-1] + errors[0]
        steps = (len(losses) - 1) * interval
        least = (span - error) / (steps + 1)
        most = (span + error) / max(steps - interval, 0.01)
    if not least > 0:
        return None
    first = (epochs[0] - errors[0]) / most / interval
    last = (epochs[0] + errors[0]) / least / interval
    return range(max(int(first) - 2, 0), int(last) + 1) if last - first < _MOST_STARTS else None


def _countings(rows: ConsoleRows, interval: int, step_hints: StepHints, starts: range) -> Iterator[Ints]:
    """Each way to number the losses that fits all that is known."""
    ramp = np.arange(int(rows.is_loss.sum())) * interval
    for start in (-1, *starts) if interval > 1 else starts:
        losses = np.maximum(ramp + (start + 1) * interval, 1)  # -1 begins with `logging_first_step`'s row
        if (
            step_hints.last_step
            and not step_hints.last_step // interval * interval <= losses[-1] <= step_hints.last_step
        ):
            continue
        steps = np.full(len(rows), NO_STEP)
        steps[rows.is_loss] = losses
        if step_hints.last_step:
            steps[rows.end - 1 :] = step_hints.last_step
        marks = rows.marks(steps).plus(step_hints.marks)
        if all(steps[row] == step for row, step in step_hints.anchors.items()) and fits(marks):
            yield steps


def _ways(rows: ConsoleRows, intervals: Sequence[int], step_hints: StepHints) -> list[tuple[Ints, int]] | None:
    """A list of the one way to count, as steps and interval. Empty if no way fits, and None if several do."""
    ways = []
    for interval in intervals:
        if (starts := _starts(rows, interval, step_hints)) is None:
            return None
        ways += [(steps, interval) for steps in islice(_countings(rows, interval, step_hints, starts), 2)]
    if len(ways) > 1:
        return None
    for steps, interval in ways:
        losses = steps[rows.is_loss]
        epochs = rows.epochs[rows.is_loss]
        # Too few rows for the last step may mean a late start, or rows lost on the way. Only the epochs can tell.
        late = step_hints.last_step and not step_hints.anchors and losses[0] > interval
        if late and rows.errors[rows.is_loss].max() * 4 > (epochs[-1] - epochs[0]) / len(losses):
            return None
        if losses[-1] < step_hints.reached // interval * interval:
            return []
    return ways


def fill_in(rows: ConsoleRows, steps: Ints, interval: int, step_hints: StepHints) -> Ints:
    """Places each evaluation, and the closing row, if only one step between its neighbours has its epoch."""
    steps = steps.copy()
    if (steps >= 0).any() and interval < _WIDEST_GAP:
        _place_by_epochs(rows, steps, interval, step_hints)
    if rows.end:
        steps[rows.end :] = steps[rows.end - 1]
    return steps


def _place_by_epochs(rows: ConsoleRows, steps: Ints, interval: int, step_hints: StepHints) -> None:
    """Writes into `steps`."""
    placed = np.flatnonzero(steps >= 0)
    possible = list(paces(rows.marks(steps).plus(step_hints.marks), interval))
    if not possible:
        return
    for row in np.flatnonzero((steps < 0) & rows.is_usual & ~rows.is_loss).tolist():
        at = int(placed.searchsorted(row))
        low = steps[placed[at - 1]] if at else max(steps[placed[0]] - interval, 0)
        high = steps[placed[at]] if at < len(placed) else low + interval - 1
        near = np.arange(low, high + 1)
        near = near[np.any([pace.allows(near, rows.epochs[row], rows.errors[row]) for pace in possible], axis=0)]
        if len(near) > 1 and rows.is_closing[row]:
            near = near[near == step_hints.length]
        elif len(near) > 1 and step_hints.eval_steps:
            near = near[(near % step_hints.eval_steps == 0) | (near == step_hints.length)]
            if at < len(placed) and rows.is_loss[placed[at]]:  # an evaluation comes after the loss of its step
                near = near[near < high]
        if len(near) == 1:
            steps[row] = near[0]


def _until_damage(rows: ConsoleRows, end: int, step_hints: StepHints, earlier: StepHints, given: int | None) -> Count:
    """A garbled row may have been a loss, so the count ends there."""
    anchors = {row: step for row, step in step_hints.anchors.items() if row < end}
    before = count(
        rows.between(0, end), replace(step_hints, anchors=anchors, last_step=None, reached=0), earlier, given
    )
    why = "since they cannot be counted past a garbled row. Mend that row in a copy of the log"
    steps = np.append(before.steps, np.full(len(rows) - end, NO_STEP))
    return Count(steps, before.step_hints, why if (steps >= 0).any() else before.why)


def _with_evaluations(rows: ConsoleRows, steps: Ints, interval: int, used: StepHints, earlier: StepHints) -> Count:
    """The count of all rows, from the steps of the losses."""
    resumes = earlier.marks and not used.marks and fits(rows.marks(steps).plus(earlier.marks))
    used = replace(earlier if resumes else used, logging_steps=interval)
    why = f"since the printed epoch does not tell at which step they were logged. To place them, {_WITH_STATE}"
    return Count(fill_in(rows, steps, interval, used), used, why)


def count(rows: ConsoleRows, step_hints: StepHints, earlier: StepHints, given: int | None) -> Count:
    """The steps of an attempt's rows. `earlier` is from the attempt before, and `given` is `--logging-steps`."""
    nowhere = np.full(len(rows), NO_STEP)
    damaged = np.isnan(rows.epochs)
    if damaged.any() and rows.is_loss[damaged.argmax() :].any():
        return _until_damage(rows, int(damaged.argmax()), step_hints, earlier, given)
    if not rows.is_loss.any():
        return Count(nowhere, step_hints, "since neither a loss nor a progress bar shows their steps")
    why = f"since the log has no progress bar that shows their steps. Give --logging-steps N, or {_WITH_STATE}"
    derived: Sequence[int] = _intervals(rows, step_hints.last_step) if step_hints.last_step else ()
    for intervals in ([step_hints.logging_steps or 0], derived, [given or earlier.logging_steps or 0]):
        if not any(intervals):
            continue
        used = step_hints
        ways = _ways(rows, intervals, step_hints)
        if ways is None and earlier.marks and not step_hints.marks:  # a resume keeps the pace of the attempt before
            used = replace(earlier, last_step=step_hints.last_step, reached=step_hints.reached)
            ways = _ways(rows, intervals, used) or None
        if ways:
            [(steps, interval)] = ways
            return _with_evaluations(rows, steps, interval, used, earlier)
        if ways is not None:
            every_so_often = "one interval" if intervals is derived else f"a loss every {counted(intervals[0], 'step')}"
            why = (
                f"since their number and their epochs do not fit {every_so_often}: rows are missing, or the interval "
                "is another. Use the job's own output, with its progress bars"
            )
        elif intervals is not derived:
            why = f"since the printed epochs do not tell at which step the log begins. To place them, {_WITH_STATE}"
    return Count(nowhere, step_hints, why)

"""The points of a write: which, in which records, and what the destination will do to them."""

from dataclasses import replace

import numpy as np

from ...contract import Limits
from ...model import Bools, History, Note, Record, Run
from ..match.diff import Diff, compare
from ..notes import remark
from .fitting import fitted_params


def count_points(run: Run, limits: Limits) -> int:
    """How many numbers a destination holds when it has all of the run."""
    history = run.history
    once = limits.one_epoch_a_step and history.epoch_key in history.series
    return history.points - (int((~history.first_epochs()).sum()) if once else 0) + len(run.scores)


def to_send(run: Run, diff: Diff | None, limits: Limits) -> tuple[History, dict[str, float]]:
    """The records and the summary scores that the destination lacks; all, without a diff.

    Until they are scheduled, the records' times are their rows' numbers in the source.
    """
    history = replace(run.history, times_ms=np.arange(len(run.history)))
    epoch = run.history.epoch_key
    absent: dict[str, Bools | None] = dict(diff.absent) if diff else dict.fromkeys(history.series)
    if epoch and epoch in absent and limits.one_epoch_a_step:
        absent[epoch] = history.first_epochs() & (diff.absent[epoch] if diff else True)
    elif diff and epoch and epoch in history.series and not limits.one_epoch_a_step:  # every row gets its epoch
        wanted = np.zeros(len(history), np.bool_)
        for name, chosen in diff.absent.items():
            wanted[history.series[name].rows[chosen]] = True
        along = wanted[history.series[epoch].rows]
        if diff.settled_epochs is not None:
            along = (along & ~diff.settled_epochs) | diff.absent.get(epoch, False)
        absent[epoch] = along
    new = history.pick(absent)
    scores = diff.scores if diff else run.scores
    if limits.summary or not scores:
        return new, scores
    record = History.from_records([Record(history.highest_step, len(history), scores)])
    return History.join([new, replace(record, epoch_key=epoch, ending_rows=np.arange(1))]), {}


def after_write(held: Run, source: Run, limits: Limits) -> Run:
    """What a held run would read back as, once it had what it lacks of the source."""
    diff = compare(source, held)
    history = History.join([held.history, to_send(source, diff, limits)[0]])
    return held.replace(
        history=replace(history, times_ms=np.arange(len(history))),
        scores=held.scores | diff.scores,
        params=held.params | fitted_params(source, limits).values,
        rounded=(*held.rounded, *source.rounded),
    )


def forced_changes(run: Run, limits: Limits) -> list[Note]:
    """What the destination cannot hold, or its viewer does not show."""
    history = run.history
    notes = []
    columns = [series.values for series in history.series.values()] + [np.array(list(run.scores.values()))]
    if not limits.infinities:
        notes += remark("infinities", sum(int(np.isinf(values).sum()) for values in columns))
    if not limits.negative_zero:
        notes += remark("negative_zeros", sum(int((np.signbit(values) & (values == 0)).sum()) for values in columns))
    if not limits.shows_repeated_steps and (np.diff(history.steps) <= 0).any():
        curves = (history.curve(name)[0] for name in history.series.keys() - {history.epoch_key})
        hidden = (int((steps[:-1] >= np.minimum.accumulate(steps[::-1])[::-1][1:]).sum()) for steps in curves)
        notes += remark("hidden_points", sum(hidden))
    return notes

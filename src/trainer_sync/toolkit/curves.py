"""For sources that keep each metric or each value apart, with no rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..model import EPOCH, Floats, History, Ints, Metric, Note, Series
from .conventions import CLOSING_KEYS, LOSS, as_trainer_history

_TRAINER_ROWS = ("train", "eval", "closing", "test")
_TOGETHER_MS = 10_000
RUNTIME = "train/train_runtime"
_TOKENS = "train/num_input_tokens_seen"
_AFTER_EPOCH = frozenset({_TOKENS, RUNTIME, "train/train_tokens_per_second"})
"""The epoch ends a Trainer's row, unless it counts tokens."""
_ONLY_CLOSING = frozenset(f"train/{key}" for key in CLOSING_KEYS) - {RUNTIME}


class Curve(NamedTuple):
    """One metric's points, in any order."""

    steps: Ints
    times_ms: Ints
    values: Floats


def _row_kind(name: str, curve: Curve, trainer: bool) -> object:
    """Equal for metrics that were logged together."""
    if (np.diff(curve.steps) == 0).any():
        return (name,)
    if trainer and (metric := Metric.parse(name)).split:
        return "closing" if metric.split == "train" and metric.name in CLOSING_KEYS else metric.split
    return curve.steps.tobytes(), *(curve.times_ms[[0, -1]] // _TOGETHER_MS).tolist()


def _rows(curves: Mapping[str, Curve]) -> History:
    if len(curves) == 1:  # its steps may repeat
        [(name, curve)] = curves.items()
        return History(curve.steps, curve.times_ms, {name: Series(np.arange(len(curve.steps)), curve.values)})
    steps = np.unique(np.concatenate([curve.steps for curve in curves.values()]))
    times = np.full(len(steps), np.iinfo(np.int64).max)
    series = {}
    for name, curve in curves.items():
        rows = steps.searchsorted(curve.steps)
        series[name] = Series(rows, curve.values)
        times[rows] = np.minimum(times[rows], curve.times_ms)
    return History(steps, times, series)


def from_curves(curves: Mapping[str, Curve], *, trainer: bool = False) -> History:
    """Each curve in the order of its steps. Points that were logged together share a record, and its first time."""
    groups: dict[object, dict[str, Curve]] = {kind: {} for kind in _TRAINER_ROWS}
    for name, (steps, times, values) in curves.items():
        if len(order := np.lexsort((times, steps))):
            curve = Curve(steps[order], times[order], values[order])
            groups.setdefault(_row_kind(name, curve, trainer), {})[name] = curve
    history = History.interleave([_rows(group) for group in groups.values() if group])
    return as_trainer_history(whole_rows(history)) if trainer else history


def _are_one_row(row: set[str], rest: set[str]) -> bool:
    """Whether these are the names in two pieces of one row of a Trainer."""
    both = row | rest
    if not row.isdisjoint(rest) or (LOSS in both and not _ONLY_CLOSING.isdisjoint(both)):
        return False
    if EPOCH in row:
        has_runtime = LOSS in row or not _ONLY_CLOSING.isdisjoint(row)
        return rest <= _AFTER_EPOCH and _TOKENS in both and (has_runtime or RUNTIME not in rest)
    return len({name.partition("/")[0] for name in both - {EPOCH, _TOKENS}}) <= 1


def whole_rows(history: History) -> History:
    """A Trainer's rows, where each value has its own time and a pause has cut some. A row has its first time.

    The names are namespaced. The epoch and the endings are not marked yet.
    """
    repeats = np.flatnonzero(np.diff(history.steps) == 0) + 1
    shares_step = np.zeros(len(history), np.bool_)
    shares_step[repeats] = True
    shares_step[repeats - 1] = True
    names: dict[int, set[str]] = {row: set() for row in np.flatnonzero(shares_step).tolist()}
    for name, (rows, _) in history.series.items():
        for row in rows[shares_step[rows]].tolist():
            names[row].add(name)
    begins = np.ones(len(history), np.bool_)
    for row in repeats.tolist():
        if _are_one_row(names[row - 1], names[row]):
            begins[row] = False
            names[row] |= names[row - 1]
    if begins.all():
        return history
    new_row = np.cumsum(begins) - 1
    series = {name: Series(new_row[rows], values) for name, (rows, values) in history.series.items()}
    return History(history.steps[begins], history.times_ms[begins], series)


def step_scale(millionths: Ints, notes: list[Note]) -> int:
    """The least power of ten that makes whole numbers of steps, which are given in millionths."""
    scale: int = next(10**digits for digits in range(7) if not (millionths % 10 ** (6 - digits)).any())
    if scale > 1:
        notes += Note.remark(
            "steps_scaled", f"some steps are fractions, so all steps of the run are multiplied by {scale:,}"
        )
    return scale

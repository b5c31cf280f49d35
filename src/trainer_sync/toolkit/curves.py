"""For sources that keep each metric apart, with no rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..model import Floats, History, Ints, Metric, Note, Series
from .conventions import CLOSING_KEYS, as_trainer_history

_TRAINER_ROWS = ("train", "eval", "closing", "test")
_TOGETHER_MS = 10_000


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
    times, series = np.full(len(steps), np.iinfo(np.int64).max), {}
    for name, curve in curves.items():
        series[name] = Series(rows := steps.searchsorted(curve.steps), curve.values)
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
    return as_trainer_history(history) if trainer else history


def step_scale(millionths: Ints, notes: list[Note]) -> int:
    """The least power of ten that makes whole numbers of steps, which are given in millionths."""
    scale: int = next(10**digits for digits in range(7) if not (millionths % 10 ** (6 - digits)).any())
    if scale > 1:
        notes += Note.remark(
            "steps_scaled", f"some steps are fractions, so all steps of the run are multiplied by {scale:,}"
        )
    return scale

"""Wall times for a history, which has none of its own."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...model import Floats, History, Ints, Note, canonical, counted
from ...toolkit.overlap import counterparts

Basis = Literal["logged", "mixed", "estimated"]
"""Whether all of the records' times were logged, some, or none."""


class Clock(NamedTuple):
    start_ms: int
    times_ms: Ints
    basis: Basis


def _point_numbers(history: History, events: History, name: str) -> list[Ints]:
    """A number for each point of either, which is the same for the same step and float32 value.

    A step alone does not find a point: a resumed job logs steps again, with other values.
    """
    steps, values = map(np.concatenate, zip(history.curve(name), events.curve(name), strict=True))
    with np.errstate(over="ignore"):
        bits = canonical(values.astype(np.float32).astype(np.float64))
    numbers = np.unique(steps, return_inverse=True)[1] * len(steps) + np.unique(bits, return_inverse=True)[1]
    return np.split(numbers, [len(history.series[name].rows)])


def logged_times(history: History, events: History) -> Floats:
    """When an event file logged each record; NaN for one whose values it does not have."""
    times = np.full(len(history), np.nan)
    contradicted = np.zeros(len(history), np.bool_)
    for name in (history.series.keys() & events.series.keys()) - {history.epoch_key}:
        in_history, in_events = _point_numbers(history, events, name)
        partners = counterparts(in_history, in_events)
        # A point that repeats takes its times in turn, and the last one again if this file has fewer.
        if (unpaired := partners < 0).any():
            last = {number: index for index, number in enumerate(in_events.tolist())}
            partners[unpaired] = [last.get(number, -1) for number in in_history[unpaired].tolist()]
        point_times = np.full(len(in_history), np.nan)
        point_times[partners >= 0] = events.times_ms[events.series[name].rows[partners[partners >= 0]]]
        rows = history.series[name].rows
        contradicted[rows[np.isnan(point_times)]] = True
        times[rows] = np.fmax(times[rows], point_times)
    times[contradicted] = np.nan
    return times


def _evaluation_ms(history: History) -> Floats:
    """Time spent evaluating, up to and including each record."""
    spent = np.zeros(len(history))
    for name, (rows, values) in history.series.items():
        if name.startswith(("eval/", "test/")) and name.endswith(("/runtime", "_runtime")):
            spent[rows] += np.where((values > 0) & (values < 1e7), values, 0) * 1000
    return np.cumsum(spent)


def _interpolate(steps: Floats, known_steps: Floats, known_times: Floats, rate: float) -> Floats:
    """Interpolate, and go on at `rate` beyond the known points."""
    outside = np.minimum(steps - known_steps[0], 0) + np.maximum(steps - known_steps[-1], 0)
    return np.asarray(np.interp(steps, known_steps, known_times) + outside * rate)


def _clock(start: float, times: Floats, basis: Basis) -> Clock:
    times = np.clip(np.nan_to_num(times), 0, 2**47)
    return Clock(int(np.clip(start, 0, times.min())), np.rint(times).astype(np.int64), basis)


def _progress(history: History) -> Floats:
    """For each record, the highest step so far."""
    return np.maximum.accumulate(history.steps).astype(np.float64)


def from_events(history: History, times: Floats, start_ms: int | None, notes: list[Note]) -> Clock:
    """The logged `times`, with estimates where one is NaN. At least one must be a number."""
    is_logged = ~np.isnan(times)
    if not is_logged.all():
        steps = _progress(history) + np.arange(len(history)) / (len(history) * 1000)
        rates = np.diff(times[is_logged]) / np.maximum(np.diff(steps[is_logged]), 1)
        rate = max(float(np.median(rates)), 0) if len(rates) else 0
        times = _interpolate(steps, steps[is_logged], times[is_logged], rate)
        notes += Note.remark(
            "times_estimated",
            f"the times of {counted(int((~is_logged).sum()), 'record')} that the event files lack are estimates",
        )
    return _clock(times[0] if start_ms is None else start_ms, times, "logged" if is_logged.all() else "mixed")


def estimate(history: History, saves: Sequence[tuple[int, float]], end_ms: float, notes: list[Note]) -> Clock:
    """Times from the pace of the checkpoints, or else from the logged runtimes.

    `saves` has each checkpoint's record count and file time; `end_ms` is the file time of the state.
    """
    steps = _progress(history)
    evaluating = _evaluation_ms(history)
    rows, seconds = history.series.get("train/train_runtime", (np.empty(0, np.int64), np.empty(0)))
    is_plausible = (seconds > 0) & (seconds < 1e9)
    rows = rows[is_plausible]
    elapsed = seconds[is_plausible] * 1000
    runtime = float(elapsed[-1] - evaluating[rows[-1]]) if len(rows) else 0

    # One time a step: a checkpoint is saved after every record of its step.
    time_by_step = {steps[count - 1]: time - evaluating[count - 1] for count, time in sorted(saves) if count}
    save_steps = np.array(list(time_by_step))
    save_times = np.array(list(time_by_step.values()))
    rates = np.diff(save_times) / np.diff(save_steps)
    # Copying or cloning a folder resets its file times, which then lie too close together.
    are_true_times = len(rates) and rates.min() > 0 and save_times[-1] - save_times[0] > 1000
    if are_true_times and np.median(rates) * (steps[-1] - min(steps[0], 0)) > runtime / 5:
        basis = "checkpoint times and eval_runtime"
        rate = float(np.median(rates))
        times = _interpolate(steps, save_steps, save_times, rate) + evaluating
        start = times[0] - evaluating[0] - rate * max(steps[0], 0)
    else:
        if len(rows) > 2 and (np.diff(elapsed) >= 0).all():
            basis = "each row's train_runtime and the file's time"
            since_start = np.interp(steps, steps[rows], elapsed - evaluating[rows]) + evaluating
            since_start[rows] = elapsed
        elif runtime > 0:
            basis = "train_runtime, eval_runtime and the file's time"
            since_start = runtime * np.clip(steps / max(steps[rows[-1]], 1), 0, None) + evaluating
        else:
            basis = "the file's time alone: they keep the order, and say nothing of durations"
            since_start = np.arange(len(history)) + evaluating
        start = end_ms - since_start[-1]
        times = start + since_start
    notes += Note.remark("times_estimated", f"wall times are estimates, from {basis}")
    return _clock(start, times, "estimated")

"""`--step-key`: one of a run's metrics takes the place of its steps."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...errors import PermanentError
from ...model import Attempt, Bools, History, Ints, Metric, Note, Run, listed
from ...toolkit.conventions import is_restarted_counter
from ..notes import not_chosen, warning

_EXACT = 2**53


def _metric(run: Run, key: str) -> str:
    spellings = (key, str(Metric.from_trainer_key(key)), str(Metric.from_trainer_key(key.lower())))
    if name := next((name for name in spellings if name in run.history.series), None):
        return name
    raise PermanentError(f"--step-key {key} is not a metric of {run.name}. It has {listed(run.history.series, 12)}.")


def on_axis(run: Run, key: str) -> tuple[Run, list[Note]]:
    """A record without the metric takes its value from another record of the same step, or is left out."""
    moved, notes = _on_axis(run, key)
    attempts = []
    for attempt in run.abandoned:
        with suppress(PermanentError):  # it has not logged the metric
            part = _on_axis(Run(name=run.name, history=attempt.history, rounded=attempt.rounded), key)[0]
            attempts.append(Attempt(part.history, part.rounded))
    return moved.replace(abandoned=tuple(attempts)), notes


def _on_axis(run: Run, key: str) -> tuple[Run, list[Note]]:
    history = run.history
    if key in run.other_axes:
        notes = warning("off_axis", len(run.texts), why="they are lists or text, whose counts are not kept")
        return run.replace(history=run.other_axes[key], texts=[], saved_step=None), not_chosen(notes, of="texts")
    if not len(history):
        return run, []
    name = _metric(run, key)
    _refuse_fractions(run, name, key)
    rows, values = history.series[name]
    nearest, has_value = _nearest_points(history, rows)
    steps = values[nearest].astype(np.int64)
    kept = has_value & ~_is_coarse(run, name)[nearest]
    notes = warning("off_axis", history.take(~has_value).points, why=f"no {name} was logged at their steps")
    notes += warning("off_axis", history.take(has_value & ~kept).points, why=f"their {name} is known only rounded")
    notes = not_chosen(notes, of="points")

    moved = _moved(run, steps, kept)
    why = f"they are lists or text at steps without a {name}"
    notes += not_chosen(warning("off_axis", len(run.texts) - len(moved.texts), why=why), of="texts")
    falls = np.flatnonzero(np.diff(values) < 0)
    if len(falls) and is_restarted_counter(name):
        notes += warning("counter_restarts", metric=name, step=int(history.steps[rows[falls[0]]]))
    return moved, notes


def _refuse_fractions(run: Run, name: str, key: str) -> None:
    steps, values = run.history.curve(name)
    with np.errstate(all="ignore"):
        unfit = np.flatnonzero(~(np.abs(values) <= _EXACT) | (values != np.rint(values)))
    if len(unfit):
        raise PermanentError(
            f"--step-key {key} is {values[unfit[0]]} at step {steps[unfit[0]]:,} of {run.name}, and "
            "trackers take only whole steps. Choose a metric that counts."
        )


def _is_coarse(run: Run, name: str) -> Bools:
    """For each point of the metric, whether it is rounded so far that its last digits are unknown."""
    steps, values = run.history.curve(name)
    is_coarse = np.zeros(len(steps), np.bool_)
    with np.errstate(all="ignore"):
        for span in run.rounded:
            if span.metric in (None, name):
                is_inside = (steps >= span.first_step) & (steps <= span.last_step)
                is_coarse |= is_inside & (span.error(np.abs(values)) > 0.5)
    return is_coarse


def _nearest_points(history: History, rows: Ints) -> tuple[Ints, Bools]:
    """For each record, the nearest point of the metric with these rows, and whether that is at the record's step."""
    stretch = np.cumsum(np.diff(history.steps, prepend=history.steps[0]) != 0)
    before = np.maximum(rows.searchsorted(np.arange(len(history)), side="right") - 1, 0)
    nearest = np.where(stretch[rows[before]] == stretch, before, np.minimum(before + 1, len(rows) - 1))
    return nearest, stretch[rows[nearest]] == stretch


def _moved(run: Run, steps: Ints, kept: Bools) -> Run:
    """The run with only the kept records, and with everything that has a step at its new one."""
    history = run.history
    rounded = []
    for span in run.rounded:
        inside = steps[kept & (history.steps >= span.first_step) & (history.steps <= span.last_step)]
        if len(inside):
            rounded.append(span._replace(first_step=int(inside.min()), last_step=int(inside.max())))
    new_steps = dict(zip(history.steps[kept].tolist(), steps[kept].tolist(), strict=True)) if run.texts else {}
    saved_step = None
    if run.saved_step is not None:
        saved = steps[kept & (history.steps <= run.saved_step)]
        saved_step = int(saved.max()) if len(saved) else None
    return run.replace(
        history=replace(history, steps=steps).take(kept),
        rounded=tuple(rounded),
        texts=[text._replace(step=new_steps[text.step]) for text in run.texts if text.step in new_steps],
        saved_step=saved_step,
    )

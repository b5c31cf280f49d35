"""`--step-key`: one of a run's metrics takes the place of its steps."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...errors import PermanentError
from ...model import Attempt, Metric, Note, Run, listed
from ...toolkit.conventions import is_restarted_counter
from ..notes import not_chosen, warning

_EXACT = 2**53


def _metric(run: Run, key: str) -> str:
    spellings = (key, str(Metric.from_trainer_key(key)), str(Metric.from_trainer_key(key.lower())))
    if name := next((name for name in spellings if name in run.history.series), None):
        return name
    raise PermanentError(f"--step-key {key} is no metric of {run.name}. It has {listed(run.history.series, 12)}.")


def on_axis(run: Run, key: str) -> tuple[Run, list[Note]]:
    """A record without the metric takes its value from another record of the same step, or is left out."""
    moved, notes = _on_axis(run, key)
    attempts = []
    for attempt in run.abandoned:
        with suppress(PermanentError):  # it has not logged the metric
            part = _on_axis(Run(name=run.name, history=attempt.history, rounded=attempt.rounded), key)[0]
            attempts.append(Attempt(part.history, part.rounded))
    return moved.but(abandoned=tuple(attempts)), notes


def _on_axis(run: Run, key: str) -> tuple[Run, list[Note]]:
    history = run.history
    if key in run.other_axes:
        notes = warning("off_axis", len(run.texts), why="they are lists or text, whose counts are not kept")
        return run.but(history=run.other_axes[key], texts=[], saved_step=None), not_chosen(notes, of="texts")
    if not len(history):
        return run, []
    name = _metric(run, key)
    rows, values = history.series[name]
    with np.errstate(all="ignore"):
        if len(odd := np.flatnonzero(~(np.abs(values) <= _EXACT) | (values != np.rint(values)))):
            raise PermanentError(
                f"--step-key {key} is {values[odd[0]]} at step {history.steps[rows[odd[0]]]:,} of {run.name}, and "
                "trackers take only whole steps. Choose a metric that counts."
            )
        coarse = np.zeros(len(rows), np.bool_)
        for each in (each for each in run.rounded if each.metric in (None, name)):
            inside = (history.steps[rows] >= each.first_step) & (history.steps[rows] <= each.last_step)
            coarse |= inside & (each.error(np.abs(values)) > 0.5)
    stretch = np.cumsum(np.diff(history.steps, prepend=history.steps[0]) != 0)
    before = np.maximum(rows.searchsorted(np.arange(len(history)), side="right") - 1, 0)
    nearest = np.where(stretch[rows[before]] == stretch, before, np.minimum(before + 1, len(rows) - 1))
    has_value = stretch[rows[nearest]] == stretch
    steps, kept = values[nearest].astype(np.int64), has_value & ~coarse[nearest]
    notes = warning("off_axis", history.take(~has_value).points, why=f"no {name} was logged at their steps")
    notes += warning("off_axis", history.take(has_value & ~kept).points, why=f"their {name} is known only rounded")

    rounded = []
    for each in run.rounded:
        if len(inside := steps[kept & (history.steps >= each.first_step) & (history.steps <= each.last_step)]):
            rounded.append(each._replace(first_step=int(inside.min()), last_step=int(inside.max())))
    moved = dict(zip(history.steps[kept].tolist(), steps[kept].tolist(), strict=True)) if run.texts else {}
    texts = [text._replace(step=moved[text.step]) for text in run.texts if text.step in moved]
    notes = not_chosen(notes, of="points")
    why = f"they are lists or text at steps without a {name}"
    notes += not_chosen(warning("off_axis", len(run.texts) - len(texts), why=why), of="texts")
    if len(back := np.flatnonzero(np.diff(values) < 0)) and is_restarted_counter(name):
        notes += warning("counter_restarts", metric=name, step=int(history.steps[rows[back[0]]]))
    saved = steps[kept & (history.steps <= run.saved_step)] if run.saved_step is not None else []
    run = run.but(history=replace(history, steps=steps).take(kept), rounded=tuple(rounded), texts=texts)
    return run.but(saved_step=int(max(saved)) if len(saved) else None), notes

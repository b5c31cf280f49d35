"""The Trainer's callback gives DVCLive no step, so the folder counts calls of `log`. This finds the true steps."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import EPOCH, Floats, History, Metric, Record
from ...storage import Place, place
from ...toolkit.conventions import LOSS
from ..trainer.layout import run_in
from ..trainer.lineages import lineages_in

_TOLERANCE = 1e-4
_MOST_NEIGHBOURS = 50


def is_from_callback(history: History, params: Mapping[str, Any]) -> bool:
    """A script may log its arguments and an epoch too, but then at its own steps."""
    calls = np.unique(history.steps)
    if "epoch" not in history.series or not np.array_equal(calls, np.arange(len(calls))):
        return False
    has_speeds = any(name.endswith("samples_per_second") for name in history.series)
    has_runtime = any(name.endswith("runtime") for name in history.series)
    has_arguments = {"logging_steps", "logging_strategy", "output_dir"} <= params.keys()
    return (has_speeds and has_runtime) or (has_arguments and {"loss", "learning_rate"} <= history.series.keys())


def trainer_name(path: str) -> str:
    """The callback has put `/` for the `_` after `train` and `eval`. So its `train/loss` is the closing value."""
    return str(Metric.from_trainer_key(path.replace("train/", "train_").replace("eval/", "eval_")))


def _epochs(history: History) -> Floats:
    """The epoch of each record. An evaluation before `train()` has none, and is at step 0."""
    rows, values = history.series[EPOCH]
    epochs = np.full(len(history), np.nan)
    epochs[: rows[0]] = 0
    epochs[rows] = values
    return epochs


def _steps_at(epochs: Floats, per_epoch: float) -> Floats:
    """The step at each epoch, or NaN if it is not whole. With gradient accumulation the last step may be short."""
    with np.errstate(invalid="ignore"):
        whole = np.floor(epochs + 1e-12)
        steps = whole * math.ceil(per_epoch - _TOLERANCE) + (epochs - whole) * per_epoch
        return np.where(np.abs(steps - np.rint(steps)) < _TOLERANCE, np.rint(steps), np.nan)


def _has_exact_epochs(params: Mapping[str, Any]) -> bool:
    """Releases that had no `eval_strategy` yet may round the epoch to two places."""
    return "eval_strategy" in params


def _by_interval(history: History, params: Mapping[str, Any]) -> "Floats | None":
    """The first loss is at the logging interval, if the second has twice its epoch. A resume begins later."""
    interval = params.get("logging_steps")
    if params.get("logging_strategy") != "steps" or not isinstance(interval, int | float) or interval < 1:
        return None
    if LOSS not in history.series or not _has_exact_epochs(params):
        return None
    epochs = _epochs(history)
    losses = history.series[LOSS].rows
    if params.get("logging_first_step") and interval > 1:
        losses = losses[1:]
    if len(losses) < 2 or not 0 < epochs[losses[0]] < math.inf:
        return None
    steps = _steps_at(epochs, interval / epochs[losses[0]])
    if not np.array_equal(steps[losses], interval * np.arange(1, len(losses) + 1)):
        return None
    return None if np.isnan(steps[history.series[EPOCH].rows]).any() else steps


def _states_near(folder: Place, params: Mapping[str, Any]) -> Iterator[tuple[History, bool]]:
    """Each history, and whether it lies in the job's `output_dir`. The job's folder may have moved since."""
    output_dir = str(params.get("output_dir") or "")
    candidates = [(folder, False), (folder.parent, False)]
    if output_dir and folder.local and "://" not in output_dir:
        candidates.insert(0, (place(folder.local.absolute().parent / output_dir), True))
    with suppress(OSError):
        candidates += [
            (neighbour, False) for neighbour in islice(folder.parent.listing().folders.values(), _MOST_NEIGHBOURS)
        ]
    for candidate, is_named in candidates:
        with suppress(OSError, PermanentError):
            if run_folder := run_in(candidate):
                yield from ((lineage.state.history, is_named) for lineage in lineages_in(run_folder, []))


def _of_equal_rows(history: History, state: History) -> Floats:
    """For each record, the step of the state's row that has the same results. NaN if there is none, or several."""
    shared = history.series.keys() & state.series.keys()

    def content(record: Record) -> frozenset[tuple[str, str]]:
        return frozenset((name, repr(value)) for name, value in record.values.items() if name in shared)

    steps: dict[object, float] = {}
    for record in state:
        if len(row := content(record)) > 1:  # an epoch alone is any job's
            steps[row] = record.step if steps.get(row, record.step) == record.step else math.nan
    return np.array([steps.get(content(record), math.nan) for record in history], np.float64)


def _at_pace_of(state: History, epochs: Floats) -> Floats:
    """The steps of these epochs, if one number of steps per epoch explains the whole state."""
    state_steps, state_epochs = state.curve(EPOCH)
    begun = np.flatnonzero((state_epochs > 0) & np.isfinite(state_epochs))
    if len(begun):
        per_epoch = state_steps[begun[0]] / state_epochs[begun[0]]
        if np.array_equal(_steps_at(state_epochs, per_epoch), state_steps):
            return _steps_at(epochs, per_epoch)
    return np.full(len(epochs), np.nan)


def _goes_on_from(state: History, history: History, steps: Floats, params: Mapping[str, Any]) -> bool:
    """Whether these are the steps at which a resume from the state logs its losses."""
    interval = params.get("logging_steps")
    if not isinstance(interval, int) or interval < 1 or LOSS not in history.series:
        return False
    logged = steps[history.series[LOSS].rows]
    return np.array_equal(logged, interval * (state.highest_step // interval + np.arange(1, len(logged) + 1)))


def _by_state(history: History, state: History, params: Mapping[str, Any], *, is_named: bool) -> "Floats | None":
    epochs = _epochs(history)
    steps = _of_equal_rows(history, state)
    is_placed = ~np.isnan(steps)
    paced = _at_pace_of(state, epochs) if _has_exact_epochs(params) else np.full(len(history), np.nan)
    if not is_placed.any():
        return paced if is_named and _goes_on_from(state, history, paced, params) else None
    if not is_placed[(epochs > 0) & (epochs < epochs[is_placed].max())].all():  # another job, which only began alike
        return None
    steps = np.where(is_placed, steps, paced)
    closing = history.series.get("train/train_loss")
    if closing is not None:  # scripts evaluate after training, and often after saving the state
        is_later = (np.arange(len(history)) > closing.rows[-1]) & (epochs == epochs[closing.rows[-1]])
        steps[is_later & np.isnan(steps)] = steps[closing.rows[-1]]
    return steps


def true_steps(history: History, params: Mapping[str, Any], folder: Place) -> "Floats | None":
    """The step of each record, whose metrics have the Trainer's names. NaN if unsure; None if nothing tells."""
    if (steps := _by_interval(history, params)) is not None:
        return steps
    for state, is_named in _states_near(folder, params):
        if (steps := _by_state(history, state, params, is_named=is_named)) is not None:
            return steps
    return None

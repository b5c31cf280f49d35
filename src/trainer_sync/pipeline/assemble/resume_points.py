"""Where a run's steps begin, where it may have saved, and so from which step a later one may go on. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model import EPOCH, Floats, History, Ints, Run
from ...toolkit.conventions import LOSS

_EPOCHS = (EPOCH, "epoch")
_SAVE_INTERVALS = ("save_steps", "save_interval", "save_every", "checkpoint_every", "every_n_train_steps")
_KEPT_EPOCHS = 100
"""A job is resumed from one of its recent checkpoints."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """The steps of a run, or of several joined. Step 0 does not count: each attempt may log its set-up there."""

    opening: int
    """The first step with any point."""
    first: int
    """The first step of the training curve."""
    last: int
    interval: int | None
    """The steps between the training curve's points, if it has two."""
    is_fresh: bool
    """It begins where a training does."""
    save_intervals: tuple[int, ...]
    """It may have saved at the multiples of these."""
    save_steps: tuple[int, ...]
    """It may also have saved at these steps."""
    epochs: tuple[int, int] | None
    """The first and the last, where the epoch is a counter."""
    is_trainer: bool
    evaluates_on_start: bool
    resumed_at: int = 0
    """The last checkpoint that it is known to have gone on from."""

    def followed_by(self, later: "Stretch", step: int) -> "Stretch":
        return replace(
            later,
            opening=self.opening,
            first=self.first,
            interval=later.interval or self.interval,
            is_fresh=self.is_fresh,
            # A Trainer keeps its checkpoint's save_steps, whatever the new arguments say.
            save_intervals=tuple(dict.fromkeys(self.save_intervals + later.save_intervals)),
            save_steps=(step, *later.save_steps),
            epochs=self.epochs and later.epochs and (self.epochs[0], later.epochs[1]),
            resumed_at=max(step, later.resumed_at),
        )

    def last_save(self, limit: int) -> int:
        """The last step up to this one at which it may have saved, or 0."""
        steps = [step for step in self.save_steps if step <= limit]
        steps += [limit // interval * interval for interval in self.save_intervals]
        if not self.is_trainer:  # others may count from 0, so that the hundredth step is 99
            steps += [(limit + 1) // interval * interval - 1 for interval in self.save_intervals]
        return max([0, *steps])


def _number(params: Mapping[str, Any], name: str) -> float:
    """0 for what is no positive number. A tracker may have made text of it."""
    try:
        number = float(params.get(name, 0))
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if 0 < number < 2**63 else 0


def _is_set(params: Mapping[str, Any], name: str) -> bool:
    return str(params.get(name)).lower() == "true"


def _in_steps(params: Mapping[str, Any], name: str, steps_per_epoch: int) -> int:
    """An interval among the arguments, in steps. Below 1, it is a share of the whole training."""
    number = _number(params, name)
    length = _number(params, "max_steps") or math.ceil(_number(params, "num_train_epochs") * steps_per_epoch)
    return math.ceil(number * length if number < 1 else number)


def _epoch_curve(history: History) -> tuple[Ints, Floats]:
    steps, epochs = history.curve(next((name for name in _EPOCHS if name in history.series), EPOCH))
    is_usable = np.isfinite(epochs) & (steps > 0)
    return steps[is_usable], epochs[is_usable]


def _steps_per_epoch(history: History) -> int:
    """Of a Trainer, whose epoch is a fraction. A whole one is exact, even where the last batch is short."""
    steps, epochs = _epoch_curve(history)
    begun = np.flatnonzero(epochs > 1e-9)
    whole = begun[epochs[begun] == np.rint(epochs[begun])]
    rows = whole if len(whole) else begun
    return round(float(steps[rows[-1]] / epochs[rows[-1]])) if len(rows) else 0


def _save_intervals(run: Run) -> tuple[int, ...]:
    params = run.params
    if not run.trainer:
        intervals = [int(_number(params, name)) for name in _SAVE_INTERVALS]
        return tuple(filter(None, intervals))
    per_epoch = _steps_per_epoch(run.history)
    strategy = str(params.get("save_strategy", "steps")).lower()
    intervals = [per_epoch]
    if strategy.endswith("steps"):
        intervals.append(_in_steps(params, "save_steps", per_epoch))
    elif strategy.endswith("best"):
        intervals.append(_in_steps(params, "eval_steps", per_epoch))
    return tuple(filter(None, intervals))


def _counted_epochs(run: Run) -> tuple[tuple[int, int] | None, tuple[int, ...]]:
    """Where the epoch is a counter, as in Lightning: the first and the last, and the last step of each but that."""
    steps, epochs = _epoch_curve(run.history)
    if run.trainer or not len(steps) or (epochs != np.rint(epochs)).any():
        return None, ()
    ends = steps[:-1][np.diff(epochs) > 0]
    return (int(epochs[0]), int(epochs[-1])), tuple(ends[-_KEPT_EPOCHS:].tolist())


def _training_steps(run: Run) -> Ints:
    """The steps of the Trainer's loss, or else of the longest curve."""
    history = run.history
    names = [LOSS] if run.trainer else [name for name in history.series if name not in _EPOCHS]
    has_steps = history.steps > 0
    counts = {name: np.count_nonzero(has_steps[history.series[name].rows]) for name in names if name in history.series}
    steps = history.curve(max(counts, key=counts.__getitem__, default=LOSS))[0]
    return steps[steps > 0]


def begins_afresh(run: Run) -> bool:
    """A cheap test by its first records, which is sure only where it says yes."""
    series = run.history.series.get(LOSS) or max(
        run.history.series.values(), key=lambda curve: len(curve.rows), default=None
    )
    if series is None or len(series.rows) < 3:
        return False
    first, second, third = run.history.steps[series.rows[:3]].tolist()
    return bool(first <= second - first and second <= 2 * (third - second))


def stretch_of(run: Run) -> Stretch | None:
    """None without a training curve, or if the metrics have axes of their own."""
    steps = run.history.steps[run.history.steps > 0]
    training = _training_steps(run)
    if not len(training) or (not run.trainer and (np.diff(steps) < 0).any()):
        return None
    first = int(training.min())
    last = int(steps.max())
    rises = np.diff(training[:50])
    rises = np.sort(rises[rises > 0])
    interval = int(rises[len(rises) // 2]) if len(rises) else None
    logs_by_steps = run.trainer and str(run.params.get("logging_strategy", "steps")).lower().endswith("steps")
    stated = _in_steps(run.params, "logging_steps", _steps_per_epoch(run.history)) if logs_by_steps else 0
    epochs, ends = _counted_epochs(run)
    return Stretch(
        opening=int(steps.min()),
        first=first,
        last=last,
        interval=interval,
        is_fresh=first <= (interval or stated or 1) or (epochs is not None and not interval and epochs[0] == 0),
        save_intervals=_save_intervals(run),
        save_steps=(*ends, last) if _is_set(run.params, "enable_jit_checkpoint") else ends,
        epochs=epochs,
        is_trainer=run.trainer,
        evaluates_on_start=_is_set(run.params, "eval_on_start"),
    )


def resume_step(earlier: Stretch, later: Stretch) -> int | None:
    """The step at which the earlier one may have saved, if the later one begins at the first logging step after it."""
    if later.is_fresh or later.first <= earlier.first:
        return None
    interval = later.interval or earlier.interval or earlier.first + 1
    lowest = max(later.first - interval, earlier.resumed_at, 1)
    if earlier.epochs and later.epochs and later.epochs[0] == earlier.epochs[1] + 1 and later.opening > earlier.last:
        # The earlier one has logged nothing of the next epoch, so only the later one shows where its last has ended.
        return max(earlier.last, lowest) if later.opening > lowest else None
    limits = [later.opening - 1]
    if later.opening < later.first:  # a resume may evaluate its checkpoint again
        limits.insert(0 if later.evaluates_on_start else 1, later.opening)
    return next((step for step in map(earlier.last_save, limits) if step >= lowest), None)

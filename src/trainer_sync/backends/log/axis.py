"""Turns the counters of a log's rows into steps: read, or derived with certainty. Else the epoch is the axis."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import PermanentError
from ...model import Bools, Floats, Ints, Note
from .presets import Preset

_BATCHES = 2**26
"""On the axis of epochs, a row's position is its epoch times this, plus its batch. So a resume in mid-epoch shows."""


class Counters(NamedTuple):
    """The counters of each row. NaN where a row has none."""

    steps: Floats
    """Of the whole training, or within the epoch."""
    epochs: Floats
    totals: Floats
    """What the step is printed as a part of."""
    kinds: Ints
    """Equal for rows from one `print`."""
    counts_batches: bool = False
    """The counter's name or place says that it starts again in each epoch."""
    may_be_length: bool = False
    """As in `Episode 3, steps 120`."""


@dataclass
class Axis:
    positions: Floats
    """Where each row lies on the axis. NaN where that is not sure."""
    name: str | None = None
    """What stands in for the step."""
    per_step: int = 1
    """A row's step is its position divided by this."""
    is_derived: bool = False
    """The steps are not the counter's own numbers."""
    missing_fact: str | None = None
    """What the log does not show, so that an epoch's batches all have the epoch as their step."""

    @property
    def is_epoch(self) -> bool:
        return self.name == "epoch"

    @property
    def notes(self) -> list[Note]:
        if self.missing_fact:
            text = f"the x axis is the epoch, which its batches share, since the log does not show {self.missing_fact}"
            return Note.warning("batches_by_epoch", f"{text}. --steps-per-epoch N gives them steps")
        return Note.remark("epoch_axis", f"the x axis is the {self.name}, since the log has no step", bool(self.name))


def filled(values: Floats, *, backwards: bool = False) -> Floats:
    """Each NaN becomes the nearest number before it."""
    if backwards:
        return filled(values[::-1])[::-1]
    is_known = ~np.isnan(values)
    if is_known.all() or not is_known.any():
        return values
    return values[np.maximum.accumulate(np.where(is_known, np.arange(len(values)), 0))]


def axis_of(counters: Counters, preset: Preset, steps_per_epoch: int | None) -> Axis:
    steps = counters.steps
    epochs = counters.epochs
    is_counted = ~np.isnan(steps)
    if not is_counted.any():
        return _by_epoch(epochs)
    has_both = is_counted & ~np.isnan(epochs)
    if not has_both.any() or (epochs[has_both] % 1).any():
        return Axis(steps)
    first_epoch = preset.first_epoch
    if first_epoch is None and (steps_per_epoch or _shows_first_epoch(steps[has_both], epochs[has_both])):
        first_epoch = int(min(epochs[has_both].min(), 1))
    if not _restarts(steps[has_both], epochs[has_both], counters, first_epoch):
        if is_counted.all():
            return Axis(steps)
        length = steps_per_epoch or _length_between(steps[has_both], epochs[has_both], first_epoch, preset)
        return Axis(np.where(is_counted, steps, _epoch_end_steps(counters, length, first_epoch)))

    return _axis_of_batches(counters, first_epoch, steps_per_epoch)


def _axis_of_batches(counters: Counters, first_epoch: int | None, steps_per_epoch: int | None) -> Axis:
    """The axis for a counter that starts again in each epoch."""
    steps = counters.steps
    epochs = counters.epochs
    is_counted = ~np.isnan(steps)
    if steps_per_epoch and (most := np.nanmax(steps)) > steps_per_epoch:
        raise PermanentError(
            f"--steps-per-epoch is {steps_per_epoch:,}, but the log counts to {most:,.0f} in an epoch."
        )
    in_epoch = np.where(is_counted, filled(np.where(is_counted, epochs, np.nan)), np.nan)
    counters = counters._replace(epochs=np.where(is_counted, in_epoch, epochs))
    lengths = (
        _epoch_lengths(counters, is_counted) if steps_per_epoch is None else np.full(len(steps), float(steps_per_epoch))
    )
    if lengths is None or first_epoch is None:
        why = "how many batches an epoch has" if lengths is None else "whether its epochs count from 0 or from 1"
        is_shared = (np.diff(in_epoch[is_counted]) == 0).any()
        batches = np.where(is_counted, np.minimum(steps, _BATCHES - 2), _BATCHES - 1)
        positions = np.where(is_counted, in_epoch, _ended_epochs(counters)) * _BATCHES + batches
        return Axis(positions, "epoch", _BATCHES, is_derived=True, missing_fact=why if is_shared else None)
    positions = np.where(
        is_counted, (in_epoch - first_epoch) * lengths + steps, _epoch_end_steps(counters, lengths, first_epoch)
    )
    return Axis(positions, is_derived=True)


def _shows_first_epoch(steps: Floats, epochs: Floats) -> bool:
    """A file that begins in the middle of epoch 1 may have lost an epoch 0."""
    gaps = np.diff(steps[:100])[np.diff(epochs[:100]) == 0]
    return bool(
        epochs.min() < 1 or (epochs.min() == 1 and (not len(gaps) or steps[epochs == 1].min() <= 2 * gaps.max()))
    )


def _by_epoch(epochs: Floats) -> Axis:
    """The epoch as the axis, scaled if it has fractions, since trackers take only whole steps."""
    numbers = epochs[~np.isnan(epochs)]
    if not (numbers % 1).any():
        return Axis(epochs, "epoch" if len(numbers) else None)
    if len(np.unique(np.rint(numbers * 1e3))) == len(np.unique(numbers)):
        return Axis(np.rint(epochs * 1e3), "epoch in thousandths")
    return Axis(np.rint(epochs * 1e6), "epoch in millionths")


def _restarts(steps: Floats, epochs: Floats, counters: Counters, first_epoch: int | None) -> bool:
    """Whether the step starts again in each epoch. A resume is different: it goes back in both counters."""
    is_new = np.diff(epochs) > 0
    if counters.may_be_length and (np.diff(epochs) != 0).all():
        return True
    if is_new.any() and (np.diff(epochs) != 0).all():  # one row an epoch, whose count may be an episode's length
        return bool((np.diff(steps) < np.diff(epochs))[is_new].any())
    if is_new.any():
        return bool(2 * (np.diff(steps)[is_new] <= 0).sum() >= is_new.sum())
    if epochs[0] == first_epoch:  # it makes no difference yet, unless the epoch's length is known
        return bool(counters.counts_batches and not np.isnan(counters.totals).all())
    return counters.counts_batches


def _epoch_lengths(counters: Counters, is_counted: Bools) -> "Floats | None":
    """For each row, the batches of an epoch in its training. The last batch that is printed need not be the last."""
    steps, epochs, totals = (column[is_counted] for column in (counters.steps, counters.epochs, counters.totals))
    rises = np.diff(epochs)
    lasts = steps[:-1][rises > 0]
    gaps = np.diff(steps)[rises == 0]
    if np.isnan(totals).all():
        # Where every batch is printed, the last one is. Two equal epochs show that none was cut short.
        if not len(gaps) or (gaps != 1).any() or len(set(lasts.tolist())) != 1 or steps.max() > lasts[0]:
            return None
        return np.full(len(is_counted), lasts[0] + 1 - min(steps[1:][rises > 0].min(), 1))
    totals = filled(filled(totals), backwards=True)
    if (steps > totals).any() or (np.diff(totals)[rises > 0] != 0).any():
        return None
    # The total may be that of the whole training.
    if len(lasts) and len(gaps) and lasts.max() + 2 * np.abs(gaps).max() < totals[:-1][rises > 0].min() / 2:
        return None
    lengths = np.full(len(is_counted), np.nan)
    # timm counts from 0, and prints the last batch as the total.
    lengths[is_counted] = totals + (steps.min() == 0 and (steps == totals).any())
    return filled(filled(lengths), backwards=True)


def _length_between(steps: Floats, epochs: Floats, first_epoch: int | None, preset: Preset) -> int | None:
    """The steps of an epoch, if only one number puts every row into its epoch."""
    firsts = np.flatnonzero(np.diff(epochs) == 1) + 1
    if preset.logs_within_epochs and len(firsts) and steps[0] <= (np.diff(steps[:2]) if len(steps) > 1 else steps[0]):
        lengths = set((steps[firsts] - steps[0]) / (epochs[firsts] - epochs[0]))
        return int(lengths.pop()) if len(lengths) == 1 else None
    if first_epoch is None or not len(firsts) or epochs.min() < first_epoch:
        return None
    done = epochs - first_epoch
    # Steps that are all multiples of an interval count from 1, unless there is a step 0.
    from_zero = steps.min() == 0 or ((steps + 1) % 10 == 0).all()
    taken = steps + 1 if from_zero else steps
    least = int(np.ceil((taken / (done + 1)).max()))
    most = int(np.floor(((taken[done > 0] - 1) / done[done > 0]).min()))
    if len(firsts) + 1 == len(steps) and (taken == (done + 1) * least).all():  # one row at each epoch's end
        return least
    return least if least == most else None


def _ended_epochs(counters: Counters) -> Floats:
    """For a row with an epoch alone: the one that ended there, as the counted rows number it. NaN in mid-epoch."""
    is_counted = ~np.isnan(counters.steps)
    counted = np.where(is_counted, counters.epochs, np.nan)
    before = filled(counted)
    after = filled(counted, backwards=True)
    reached = filled(counters.steps)
    following = filled(counters.steps, backwards=True)
    is_within = (after == before) & (following > reached)
    ended = np.full(len(is_counted), np.nan)
    for kind in np.unique(counters.kinds[~is_counted]).tolist():
        rows = np.flatnonzero((counters.kinds == kind) & ~is_counted)
        ahead = (counters.epochs[rows] - before[rows])[~np.isnan(before[rows])]
        # A closing line may print `epoch + 1`, and an opening one stands at the end of the epoch before.
        own = counters.epochs[rows] - bool(len(ahead) and (ahead == 1).all())
        is_over = ~(before[rows] > own) & ~((after[rows] <= own) & ~(after[rows] <= before[rows]))
        if not is_within[rows].any():
            ended[rows] = np.where(is_over, own, np.nan)
    return ended


def _epoch_end_steps(counters: Counters, lengths: "Floats | int | None", first_epoch: int | None) -> Floats:
    if lengths is None or first_epoch is None:
        return np.full(len(counters.steps), np.nan)
    ends = (_ended_epochs(counters) - first_epoch + 1) * lengths
    return np.where(ends >= 0, ends, np.nan)

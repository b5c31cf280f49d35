"""The epoch as a check on steps. It is too coarse to be the step, but it shows when rows and steps have slipped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....model import Bools, Floats, Ints

_MOST_PACES = 512
_CHUNK = 2**14
_UNEVENNESS = 0.03


class Marks(NamedTuple):
    """Steps, the epochs that were logged at them, and how far those may be off."""

    steps: Ints
    epochs: Floats
    errors: Floats

    def take(self, wanted: Bools) -> "Marks":
        return self if wanted.all() else Marks(self.steps[wanted], self.epochs[wanted], self.errors[wanted])

    def plus(self, other: "Marks | None") -> "Marks":
        if other is None:
            return self
        steps = np.append(self.steps, other.steps)
        epochs = np.append(self.epochs, other.epochs)
        return Marks(steps, epochs, np.append(self.errors, other.errors))


class Pace(NamedTuple):
    """A way in which the epoch may grow.

    With gradient accumulation an epoch's last step is shorter than the others, so the epoch is not proportional.
    """

    per_epoch: int
    """The steps in an epoch; 0 if the epoch is proportional to the step."""
    least: float
    most: float
    """The share of an epoch that a whole step takes."""

    def allows(self, steps: Ints, epoch: float, error: float) -> Bools:
        done, rest = np.divmod(steps, self.per_epoch) if self.per_epoch else (0, steps)
        return np.asarray((done + rest * self.least <= epoch + error) & (done + rest * self.most >= epoch - error))


def _fit(marks: Marks, per_epoch: int) -> list[Pace]:
    least = 1 / per_epoch if per_epoch else 0
    most = 1 / (per_epoch - 1) if per_epoch > 1 else 1
    for start in range(0, len(marks.steps), _CHUNK):  # most paces fail early, and a long log needs little memory
        steps, epochs, errors = (column[start : start + _CHUNK] for column in marks)
        done, rest = np.divmod(steps, per_epoch) if per_epoch else (np.zeros_like(steps), steps)
        part = epochs - done
        within = rest > 0
        least = ((part - errors)[within] / rest[within]).max(initial=least)
        most = ((part + errors)[within] / rest[within]).min(initial=most)
        if least > most or (np.abs(part) > errors)[~within].any():
            return []
    return [Pace(per_epoch, float(least), float(most))]


def paces(marks: Marks, reach: int = 0) -> Iterator[Pace]:
    """Every pace that gives these epochs, of those that differ within `reach` steps after the last."""
    steps, epochs, errors = marks
    yield from _fit(marks, 0)
    if (late := epochs > errors).any():
        fewest = max(int(np.ceil((steps / (epochs + errors))[late].max())), 1)
        most = int(min(((steps[late] + 1) / (epochs - errors)[late]).min(), steps.max() + reach))
        for per_epoch in range(fewest, most + 1)[:_MOST_PACES]:
            yield from _fit(marks, per_epoch)


def fits(marks: Marks) -> bool:
    return any(paces(marks))


def _is_streamed(marks: Marks, total: int) -> bool:
    """Whether the epochs are those of a dataset without a length: the passes so far, and a share of all steps."""
    steps, epochs, errors = marks
    same_pass = np.diff(np.floor(epochs - errors)) == 0
    slip = np.abs(np.diff(epochs) - np.diff(steps) / total) - errors[1:] - errors[:-1]
    return bool(np.diff(steps)[same_pass].any() and (slip[same_pass] <= 0).all() and fits(marks.take(epochs < 1)))


def _is_uneven(marks: Marks) -> bool:
    """Whether the epochs are those of packed samples, where each epoch has a slightly different length."""
    steps, epochs, errors = marks
    if epochs.max(initial=0) <= 1 or steps.max() == 0:
        return False
    expected = np.diff(steps) * epochs.max() / steps.max()
    rises = np.diff(epochs)
    slack = errors[1:] + errors[:-1] + expected * _UNEVENNESS + np.diff(np.floor(epochs)) * epochs.max() / steps.max()
    first = abs(epochs[0] - steps[0] * epochs.max() / steps.max()) <= errors[0] + epochs[0] * _UNEVENNESS
    return bool(first and (np.abs(rises - expected) <= slack).all() and fits(marks.take(epochs < 1)))


def is_plausible(marks: Marks, total: int) -> bool:
    """Whether any Trainer gives such epochs."""
    return fits(marks) or _is_streamed(marks, total) or _is_uneven(marks)

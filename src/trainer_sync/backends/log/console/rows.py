"""The rows of a console log, before they have steps."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ....model import EPOCH, Bools, Floats, History, Ints, Rounding
from ....toolkit.conventions import LOSS, is_measurement
from .epochs import Marks

CLOSING = "train/train_loss"
_MOST_LEAPS = 20


@dataclass(frozen=True)
class ConsoleRows:
    history: History
    """A damaged row has no values."""
    offsets: Ints
    """Where each row begins in the log, in bytes."""
    epoch_format: str | None = None

    def __len__(self) -> int:
        return len(self.history)

    def take(self, wanted: Bools) -> "ConsoleRows":
        if wanted.all():
            return self
        return ConsoleRows(self.history.take(wanted), self.offsets[wanted], self.epoch_format)

    def between(self, start: int, stop: int) -> "ConsoleRows":
        if stop - start == len(self):
            return self
        return ConsoleRows(self.history.between(start, stop), self.offsets[start:stop], self.epoch_format)

    def column(self, name: str) -> Floats:
        values = np.full(len(self), np.nan)
        if series := self.history.series.get(name):
            values[series.rows] = series.values
        return values

    def has(self, *names: str) -> Bools:
        flags = np.zeros(len(self), np.bool_)
        for name in self.history.series.keys() & names:
            flags[self.history.series[name].rows] = True
        return flags

    @cached_property
    def epochs(self) -> Floats:
        return self.column(EPOCH)

    @cached_property
    def errors(self) -> Floats:
        """How far each printed epoch may be from the true one."""
        return epoch_errors(self.epochs, self.epoch_format)

    @cached_property
    def is_loss(self) -> Bools:
        return self.has(LOSS)

    @cached_property
    def is_closing(self) -> Bools:
        return self.has(CLOSING) & self.has("train/train_runtime") & ~self.is_loss

    @cached_property
    def is_usual(self) -> Bools:
        """The Trainer's own rows. The others come from `Trainer.log`, or are any dict that the script printed."""
        evaluations = (name for name in self.history.series if name.endswith("runtime") or name == "eval/loss")
        return self.is_loss | self.has(*evaluations) | ~self.has(EPOCH)

    @cached_property
    def end(self) -> int:
        """The number of rows up to and with the closing one; 0 without one."""
        return int(self.is_closing.argmax()) + 1 if self.is_closing.any() else 0

    def marks(self, steps: Ints) -> Marks:
        """The steps and epochs of the rows that have a step."""
        return Marks(steps, self.epochs, self.errors).take((steps >= 0) & np.isfinite(self.epochs))

    def identities(self) -> list[int]:
        """A hash of each row, equal for rows that differ only in their timings."""
        hashes = np.zeros(len(self), np.uint64)
        for at, (name, (rows, values)) in enumerate(self.history.series.items()):
            if not is_measurement(name):
                bits = values.view(np.uint64) + np.uint64(at + 1)
                hashes[rows] = (hashes[rows] ^ bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        return list(hashes.tolist())


def epoch_errors(epochs: Floats, form: str | None) -> Floats:
    with np.errstate(all="ignore"):
        error = Rounding(0, 0, form).error(np.abs(epochs)) if form else 0
    return np.asarray(error + np.abs(epochs) * 1e-9 + 1e-12)


def has_two_places(epochs: Floats) -> bool:
    return bool(np.allclose(epochs, epochs.round(2), 1e-12, 0))


def without_node_copies(rows: ConsoleRows) -> ConsoleRows:
    """Each row once. Without bars each node prints every row, and its buffer decides when."""
    seen: set[int] = set()
    kept = np.zeros(len(rows), np.bool_)
    copies = list[int]()
    last = 0
    identities = rows.identities()
    epochs = rows.epochs.tolist()
    for row, identity in enumerate(identities):
        if identity in seen and not math.isnan(epochs[row]):
            if copies and (epochs[row] < epochs[copies[-1]] or rows.is_closing[copies[-1]]):
                copies = []
            if not copies or identities[copies[-1]] != identity:
                copies.append(row)
            continue
        if epochs[row] < epochs[last] or (rows.is_closing[last] and epochs[row] != epochs[last]):
            # A new attempt began with rows that are like an earlier one's.
            for copy in copies:
                if epochs[copy] <= epochs[row] and not rows.is_closing[copy]:
                    kept[copy] = True
        seen.add(identity)
        kept[row] = True
        copies = []
        if rows.is_usual[row]:
            last = row
    return rows.take(kept)


def without_settings(rows: ConsoleRows) -> ConsoleRows:
    """A script's own dict can have an `epoch` of 0. The keys of a true row come again, at a later epoch."""
    later = rows.is_usual | (rows.epochs > 0)
    once = [name for name, series in rows.history.series.items() if not later[series.rows].any()]
    return rows.take(~rows.has(*once) & (later | later.any()))


def _leaps(rows: ConsoleRows) -> list[int]:
    """Where the epoch skips some losses: a kill lost them in the buffer, and the resume went on after them."""
    losses = np.flatnonzero(rows.is_loss)
    epochs = rows.epochs[losses]
    gaps = np.diff(rows.epochs[losses])
    if len(gaps) < 3:
        return []
    usual = np.median(gaps)
    slack = 2 * rows.errors[losses[1:]]
    # A dataset without a length leaps to the next whole epoch when it runs out.
    leaps = (gaps > 1.5 * usual + 2 * slack) & (epochs[1:] % 1 > usual + slack) & (usual > 0)
    return list(losses[1:][leaps]) if leaps.sum() <= _MOST_LEAPS else []


def attempts_in(rows: ConsoleRows, bar_starts: list[int], *, has_bars: bool) -> list[ConsoleRows]:
    """An attempt ends at a new bar, where the epoch falls, and with the evaluations that follow its closing row."""
    leading = np.flatnonzero((rows.is_usual if rows.is_usual.any() else True) & ~np.isnan(rows.epochs))
    epochs = rows.epochs[leading]
    closing = rows.is_closing[leading]
    begins = np.append(False, np.diff(epochs) < -2 * rows.errors[leading][1:])
    for at in np.flatnonzero(closing).tolist():
        goes_on = rows.is_loss[leading[at + 1 :]] | (np.abs(epochs[at + 1 :] - epochs[at]) > 0.005 + epochs[at] / 1000)
        begins[at + 1 + np.flatnonzero(goes_on)[:1]] = True
    cuts = sorted(
        {0, len(rows), *leading[begins[: len(leading)]].tolist(), *rows.offsets.searchsorted(bar_starts).tolist()}
    )
    if not has_bars:
        cuts = sorted({*cuts, *_leaps(rows)})
    parts = (rows.between(start, stop) for start, stop in pairwise(cuts))
    return [
        part
        for part in map(_without_foreign_dicts, parts)
        if len(part) and (part.is_usual.any() or not rows.is_usual.any())
    ]


def _without_foreign_dicts(rows: ConsoleRows) -> ConsoleRows:
    """Without the dicts that cannot be rows of this attempt, such as the next one's settings."""
    reached = np.fmax.accumulate(np.where(rows.is_usual, rows.epochs, 0))
    stray = ~rows.is_usual & (rows.epochs < reached - 2 * rows.errors)
    if rows.end:
        stray[rows.end :] |= (rows.is_closing | ~rows.is_usual)[rows.end :]
    return rows.take(~stray)

"""Steps from the progress bar: a row has the step of the draw that follows its wipe."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....model import Ints
from .epochs import Marks, fits, is_plausible
from .rows import Printed
from .scan import NO_STEP, Scan, Wipes

_MOST_CHAINED = 32


@dataclass
class Bar:
    """One attempt's training bar."""

    wipes: Wipes
    at: int
    whole: bool
    """The log has its first draw, and so all its wipes."""

    @property
    def total(self) -> int:
        return int(self.wipes.total[-1])

    def then(self, later: "Bar") -> "Bar":
        """With the resume that followed. The rows that it repeats may have died in a buffer."""
        kept = self.wipes.take(self.wipes.step < later.wipes.step[0])
        return Bar(
            Wipes(*map(np.concatenate, zip(kept, later.wipes, strict=True))), self.at, self.whole and later.whole
        )


def bars_in(scan: Scan) -> list[Bar]:
    wipes = scan.wipes
    redraws = set(wipes.redrawn[wipes.step == 0].tolist())
    began = np.full(len(wipes.at), -1)
    for start in scan.starts:
        # The first wipe after a new bar's first draw. An evaluation at step 0 draws the same again.
        at = int(wipes.at.searchsorted(start.at))
        # A kill between a wipe and its draw leaves the next attempt's first draw to follow the wipe.
        orphan = start.at in redraws and at > 1 and wipes.step[at - 2] > 0 and began[at - 1] < 0
        if orphan:
            wipes.total[at - 1] = 0
        if at < len(began) and wipes.total[at] == start.total and (orphan or start.at not in redraws):
            began[at] = start.at
    if not wipes.total.all():
        began = began[wipes.total > 0]
        wipes = wipes.take(wipes.total > 0)
    new = (began[1:] >= 0) | (np.diff(wipes.step) < 0) | (np.diff(wipes.total) != 0)
    cuts = [0, *(np.flatnonzero(new) + 1).tolist(), len(began)]
    return [
        Bar(
            wipes.take(slice(start, stop)),
            int(began[start] if began[start] >= 0 else wipes.at[start]),
            began[start] >= 0,
        )
        for start, stop in pairwise(cuts)
        if stop > start
    ]


class Claim(NamedTuple):
    """A bar that may be an attempt's."""

    bar: Bar
    alone: bool
    """No other rows may belong to it."""
    guessed: bool = False
    """It is one of several ways to deal out the bars of another file."""


def claims(attempts: list[Printed], bars: list[Bar], same_file: bool) -> list[list[Claim]]:
    if same_file:
        firsts = [rows.at[rows.is_usual.argmax()] for rows in attempts]
        owners = (np.searchsorted([bar.at for bar in bars], firsts) - 1).tolist()
        return [[Claim(bars[at], owners.count(at) == 1)] if at >= 0 else [] for at in owners]
    if len(bars) == len(attempts):
        return [[Claim(bar, True)] for bar in bars]
    chains = []
    for first, bar in enumerate(bars[:_MOST_CHAINED] if len(bars) > len(attempts) else ()):
        chains.append(bar)
        for later in bars[first + 1 : _MOST_CHAINED]:
            chains.append(chains[-1].then(later))
    return [[Claim(bar, True, True) for bar in chains]] * len(attempts)


def _beside(rows: Printed, wipes: Wipes) -> "Ints | None":
    """Each row's wipe, if the output was unbuffered: the row then stands between its wipe and the next draw."""
    found = wipes.at.searchsorted(rows.at) - 1
    inside = (found >= 0) & (rows.at < wipes.redrawn[found])
    pending = (np.arange(len(rows)) == len(rows) - 1) & (rows.at > wipes.redrawn[-1])
    if not inside.any() or (rows.is_usual & ~inside & ~pending).any() or (np.diff(found[inside]) == 0).any():
        return None
    return np.where(inside, found, -1)


def _in_order(rows: Printed, wipes: Wipes) -> Iterator[Ints]:
    """The k-th row has the k-th wipe. A dict of unusual keys may be a row, or something that the script printed."""
    early = int((wipes.step == 0).sum()) if rows.is_loss[rows.is_usual.argmax()] else 0
    for skipped in dict.fromkeys((0, early)):  # warnings before the first step
        for counts in (np.ones(len(rows), np.bool_), rows.is_usual)[: 1 + (not rows.is_usual.all())]:
            found = np.where(counts, np.cumsum(counts) - 1 + skipped, -1)
            yield np.where(found < len(wipes.at), found, -1)


def _interval(steps: Ints, total: int, gaps: int) -> int:
    """The number of which the steps are one multiple after another, but for some gaps; else 0.

    `logging_first_step` adds step 1, and the last step may come out of turn.
    """
    inner = steps[(steps > 1) & (steps < total) & (np.diff(steps, prepend=0) > 0)]
    if not len(inner):
        return total
    every = int(np.gcd.reduce(inner))
    last = total - 1 if total in steps else inner[-1]
    return every if (last - inner[0]) // every < len(inner) + gaps else 0


def _is_regular(rows: Printed, steps: Ints, bar: Bar) -> bool:
    """Whether losses and evaluations each keep an interval, and the bar goes on to be wiped at those."""
    gaps = int(np.isnan(rows.epochs).sum())
    for kind in (rows.is_loss, rows.is_usual & ~rows.is_loss & ~rows.is_closing & ~np.isnan(rows.epochs)):
        own = steps[kind & (steps > 0)]
        if not (every := _interval(own, bar.total, gaps)):
            return False
        due = np.arange(own.max(initial=0) // every + 1, min(bar.wipes.step[-1] // every, 10**7)) * every
        if len(own) and not np.isin(due, bar.wipes.step).all():
            return False
    return True


def _steps(rows: Printed, wipes: Wipes, found: Ints) -> Ints:
    """The bar of a resumed job shows 0 until its first step is done, so step 0 needs more proof."""
    steps = np.where(found >= 0, wipes.step[found], NO_STEP)
    losses = steps[rows.is_loss & (steps > 0)]
    afresh = len(losses) > 1 and losses[0] <= losses[1] - losses[0]
    return np.where((steps == 0) & ((rows.epochs > 0) | ((rows.errors > 1e-9) & (not afresh))), NO_STEP, steps)


def _is_sharp(marks: Marks) -> bool:
    """Whether the epochs fit, and would show a slip of one step."""
    enough = np.count_nonzero(np.diff(marks.steps)) > 1
    return bool(enough and marks.errors.max() * 4 < marks.epochs.max() / marks.steps.max() and fits(marks))


def _is_orderly(rows: Printed, beside: Ints, bar: Bar) -> bool:
    """A row or two can land beside another's wipe by chance, and a cut can join one to a later draw."""
    marks = rows.marks(steps := _steps(rows, bar.wipes, beside))
    several = np.count_nonzero(np.diff(marks.steps, prepend=0)) > 2
    return bool(several and (_is_sharp(marks) or (_is_regular(rows, steps, bar) and is_plausible(marks, bar.total))))


def _is_sure(rows: Printed, found: Ints, claim: Claim) -> bool:
    """Other code can call `tqdm.write` too, which wipes without a row, and a kill loses the rows in the buffer."""
    bar = claim.bar
    steps = _steps(rows, bar.wipes, found)
    none_spare = bool(found.max() == len(bar.wipes.at) - 1)
    marks = rows.marks(steps)
    losses = steps[rows.is_loss & (found >= 0)]
    if (np.diff(losses) <= 0).any() or (losses < 0).any() or not is_plausible(marks, bar.total):
        return False
    regular = _is_regular(rows, steps, bar)
    sharp = _is_sharp(marks)
    if rows.end and found[-1] >= 0:
        return none_spare and (regular or sharp)
    if claim.guessed or not regular:
        return claim.alone and sharp and (regular or none_spare)
    # One step fits any epoch and any interval, so it is known only if rows and wipes come out even.
    even = none_spare and found[rows.is_usual].min(initial=0) >= 0
    return claim.alone and bool(len(losses) > 2 or sharp or even or (len(losses) == 2 and losses[1] == 2 * losses[0]))


def _pair(rows: Printed, claim: Claim, same_file: bool) -> "Ints | None":
    """For each row up to the closing one, the index of its wipe or -1. None unless the pairing is beyond doubt."""
    rows = rows.between(0, rows.end or len(rows))
    bar = claim.bar
    if (beside := _beside(rows, bar.wipes) if same_file else None) is not None and _is_orderly(rows, beside, bar):
        return beside
    answers = [found for found in _in_order(rows, bar.wipes) if bar.whole and _is_sure(rows, found, claim)]
    if same_file:  # only the last row can be there before its bar is drawn again
        answers = [found for found in answers if (found[rows.is_usual][:-1] >= 0).all()]
    if answers and beside is not None:
        answers.append(beside)
    usual = (bar.wipes.step[found[rows.is_usual]] for found in answers)
    return answers[0] if answers and all(np.array_equal(*pair) for pair in pairwise(usual)) else None


class Paired(NamedTuple):
    steps: Ints
    elapsed_ms: Ints
    total: int


def from_bars(rows: Printed, claimed: list[Claim], same_file: bool) -> Paired | None:
    answers = []
    for claim in claimed:
        if (found := _pair(rows, claim, same_file)) is not None:
            bar = claim.bar
            found = np.append(found, np.full(len(rows) - len(found), found[-1]))  # what follows the closing row
            elapsed = np.where(found >= 0, bar.wipes.elapsed_ms(found), -1)
            answers.append(Paired(_steps(rows, bar.wipes, found), elapsed, bar.total))
    # Of the bars that fit, some may end before the rows do.
    best = max(answers, key=lambda answer: int((answer.steps >= 0).sum()), default=None)
    return best if best and all(((each.steps == best.steps) | (each.steps < 0)).all() for each in answers) else None

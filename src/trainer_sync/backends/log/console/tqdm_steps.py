"""Steps from the progress bar. tqdm clears the bar to print a row, so the row has the step of the next draw.

A pairing is an array with the index of each row's clear, or -1 for a row that has none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....model import Bools, Ints
from ..training import NO_TIME
from .epochs import Marks, fits, is_plausible
from .rows import ConsoleRows
from .scan import NO_STEP, BarClears, ConsoleScan

_MOST_CHAINED = 32


@dataclass
class Bar:
    """One attempt's training bar."""

    clears: BarClears
    offset: int
    has_start: bool
    """The log has its first draw, and so all its clears."""

    @property
    def total(self) -> int:
        return int(self.clears.total[-1])

    def followed_by(self, later: "Bar") -> "Bar":
        """This bar joined with that of its resume. The rows that the resume repeats may have died in a buffer."""
        kept = self.clears.take(self.clears.step < later.clears.step[0])
        return Bar(
            BarClears(*map(np.concatenate, zip(kept, later.clears, strict=True))),
            self.offset,
            self.has_start and later.has_start,
        )


def bars_in(scan: ConsoleScan) -> list[Bar]:
    clears = scan.clears
    redraws = set(clears.redrawn[clears.step == 0].tolist())
    began = np.full(len(clears.offset), -1)
    for start in scan.starts:
        # The first clear after a new bar's first draw. An evaluation at step 0 draws the same again.
        at = int(clears.offset.searchsorted(start.offset))
        # A kill between a clear and its draw leaves the next attempt's first draw to follow the clear.
        orphan = start.offset in redraws and at > 1 and clears.step[at - 2] > 0 and began[at - 1] < 0
        if orphan:
            clears.total[at - 1] = 0
        if at < len(began) and clears.total[at] == start.total and (orphan or start.offset not in redraws):
            began[at] = start.offset
    if not clears.total.all():
        began = began[clears.total > 0]
        clears = clears.take(clears.total > 0)
    new = (began[1:] >= 0) | (np.diff(clears.step) < 0) | (np.diff(clears.total) != 0)
    cuts = [0, *(np.flatnonzero(new) + 1).tolist(), len(began)]
    return [
        Bar(
            clears.take(slice(start, stop)),
            int(began[start] if began[start] >= 0 else clears.offset[start]),
            began[start] >= 0,
        )
        for start, stop in pairwise(cuts)
        if stop > start
    ]


class BarCandidate(NamedTuple):
    """A bar that may be an attempt's."""

    bar: Bar
    is_exclusive: bool
    """No other rows may belong to it."""
    is_guessed: bool = False
    """It is one of several ways to deal out the bars of another file."""


def bar_candidates(attempts: list[ConsoleRows], bars: list[Bar], same_file: bool) -> list[list[BarCandidate]]:
    if same_file:
        firsts = [rows.offsets[rows.is_usual.argmax()] for rows in attempts]
        owners = (np.searchsorted([bar.offset for bar in bars], firsts) - 1).tolist()
        return [[BarCandidate(bars[at], owners.count(at) == 1)] if at >= 0 else [] for at in owners]
    if len(bars) == len(attempts):
        return [[BarCandidate(bar, is_exclusive=True)] for bar in bars]
    if len(bars) < len(attempts):
        return [[] for _ in attempts]
    chains = []
    for first, bar in enumerate(bars[:_MOST_CHAINED]):
        chains.append(bar)
        for later in bars[first + 1 : _MOST_CHAINED]:
            chains.append(chains[-1].followed_by(later))
    return [[BarCandidate(bar, is_exclusive=True, is_guessed=True) for bar in chains]] * len(attempts)


def _by_position(rows: ConsoleRows, clears: BarClears) -> "Ints | None":
    """Each row's clear, if the output was unbuffered: the row then stands between its clear and the next draw."""
    pairing = clears.offset.searchsorted(rows.offsets) - 1
    inside = (pairing >= 0) & (rows.offsets < clears.redrawn[pairing])
    pending = (np.arange(len(rows)) == len(rows) - 1) & (rows.offsets > clears.redrawn[-1])
    if not inside.any() or (rows.is_usual & ~inside & ~pending).any() or (np.diff(pairing[inside]) == 0).any():
        return None
    return np.where(inside, pairing, -1)


def _in_order(rows: ConsoleRows, clears: BarClears) -> Iterator[Ints]:
    """The k-th row has the k-th clear. A dict of unusual keys may be a row, or something that the script printed."""
    early = int((clears.step == 0).sum()) if rows.is_loss[rows.is_usual.argmax()] else 0
    choices: list[Bools] = [np.ones(len(rows), np.bool_)]
    if not rows.is_usual.all():
        choices.append(rows.is_usual)
    for skipped in dict.fromkeys((0, early)):  # warnings before the first step
        for has_clear in choices:
            pairing = np.where(has_clear, np.cumsum(has_clear) - 1 + skipped, -1)
            yield np.where(pairing < len(clears.offset), pairing, -1)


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


def _is_regular(rows: ConsoleRows, steps: Ints, bar: Bar) -> bool:
    """Whether losses and evaluations each keep an interval, and the bar goes on to be cleared at those."""
    gaps = int(np.isnan(rows.epochs).sum())
    for kind in (rows.is_loss, rows.is_usual & ~rows.is_loss & ~rows.is_closing & ~np.isnan(rows.epochs)):
        own = steps[kind & (steps > 0)]
        if not (every := _interval(own, bar.total, gaps)):
            return False
        due = np.arange(own.max(initial=0) // every + 1, min(bar.clears.step[-1] // every, 10**7)) * every
        if len(own) and not np.isin(due, bar.clears.step).all():
            return False
    return True


def _steps(rows: ConsoleRows, clears: BarClears, pairing: Ints) -> Ints:
    """The bar of a resumed job shows 0 until its first step is done, so step 0 needs more proof."""
    steps = np.where(pairing >= 0, clears.step[pairing], NO_STEP)
    losses = steps[rows.is_loss & (steps > 0)]
    afresh = len(losses) > 1 and losses[0] <= losses[1] - losses[0]
    return np.where((steps == 0) & ((rows.epochs > 0) | ((rows.errors > 1e-9) & (not afresh))), NO_STEP, steps)


def _is_sharp(marks: Marks) -> bool:
    """Whether the epochs fit, and would show a slip of one step."""
    enough = np.count_nonzero(np.diff(marks.steps)) > 1
    return bool(enough and marks.errors.max() * 4 < marks.epochs.max() / marks.steps.max() and fits(marks))


def _is_orderly(rows: ConsoleRows, by_position: Ints, bar: Bar) -> bool:
    """A row or two can land next to another's clear by chance, and a cut can join one to a later draw."""
    steps = _steps(rows, bar.clears, by_position)
    marks = rows.marks(steps)
    several = np.count_nonzero(np.diff(marks.steps, prepend=0)) > 2
    return bool(several and (_is_sharp(marks) or (_is_regular(rows, steps, bar) and is_plausible(marks, bar.total))))


def _is_sure(rows: ConsoleRows, pairing: Ints, candidate: BarCandidate) -> bool:
    """Other code can call `tqdm.write` too, which clears without a row, and a kill loses the rows in the buffer."""
    bar = candidate.bar
    steps = _steps(rows, bar.clears, pairing)
    none_spare = bool(pairing.max() == len(bar.clears.offset) - 1)
    marks = rows.marks(steps)
    losses = steps[rows.is_loss & (pairing >= 0)]
    if (np.diff(losses) <= 0).any() or (losses < 0).any() or not is_plausible(marks, bar.total):
        return False
    regular = _is_regular(rows, steps, bar)
    sharp = _is_sharp(marks)
    if rows.end and pairing[-1] >= 0:
        return none_spare and (regular or sharp)
    if candidate.is_guessed or not regular:
        return candidate.is_exclusive and sharp and (regular or none_spare)
    # One step fits any epoch and any interval, so it is sure only if rows and clears come out even.
    even = none_spare and pairing[rows.is_usual].min(initial=0) >= 0
    return candidate.is_exclusive and bool(sharp or even or _show_an_interval(losses))


def _show_an_interval(loss_steps: Ints) -> bool:
    return len(loss_steps) > 2 or (len(loss_steps) == 2 and bool(loss_steps[1] == 2 * loss_steps[0]))


def _pair(rows: ConsoleRows, candidate: BarCandidate, same_file: bool) -> "Ints | None":
    """For each row up to the closing one, the index of its clear or -1. None unless the pairing is beyond doubt."""
    rows = rows.between(0, rows.end or len(rows))
    bar = candidate.bar
    by_position = _by_position(rows, bar.clears) if same_file else None
    if by_position is not None and _is_orderly(rows, by_position, bar):
        return by_position
    if not bar.has_start:
        return None
    answers = [pairing for pairing in _in_order(rows, bar.clears) if _is_sure(rows, pairing, candidate)]
    if same_file:  # only the last row can be there before its bar is drawn again
        answers = [pairing for pairing in answers if (pairing[rows.is_usual][:-1] >= 0).all()]
    if answers and by_position is not None:
        answers.append(by_position)
    usual = (bar.clears.step[pairing[rows.is_usual]] for pairing in answers)
    return answers[0] if answers and all(np.array_equal(*pair) for pair in pairwise(usual)) else None


class Paired(NamedTuple):
    steps: Ints
    elapsed_ms: Ints
    total: int


def from_bars(rows: ConsoleRows, candidates: list[BarCandidate], same_file: bool) -> Paired | None:
    """The steps of an attempt's rows, if the bars that fit agree on them."""
    answers = []
    for candidate in candidates:
        if (pairing := _pair(rows, candidate, same_file)) is not None:
            bar = candidate.bar
            pairing = np.append(pairing, np.full(len(rows) - len(pairing), pairing[-1]))  # what follows the closing row
            elapsed = np.where(pairing >= 0, bar.clears.elapsed_ms(pairing), NO_TIME)
            answers.append(Paired(_steps(rows, bar.clears, pairing), elapsed, bar.total))
    # Of the bars that fit, some may end before the rows do.
    best = max(answers, key=lambda answer: int((answer.steps >= 0).sum()), default=None)
    return (
        best if best and all(((answer.steps == best.steps) | (answer.steps < 0)).all() for answer in answers) else None
    )

"""Finds each printed row's step and epoch: its own, or those of the lines around it where that leaves no doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....model import Bools, Floats, Ints
from ....toolkit.conventions import is_measurement
from ..axis import Axis, Counters, axis_of
from ..presets import Preset
from ..training import Hints
from ..vocabulary import RESULT, counts_batches, is_evaluation, is_global, is_split, rank_of
from .grammar import EPOCH_WORD, UNNAMED
from .groups import Group, with_splits

_FAR = 2.0**32


@dataclass
class Placed:
    group: Group
    word: str | None
    """The counter that is its step."""
    steps: "Floats | None" = None
    epochs: "Floats | None" = None
    totals: "Floats | None" = None
    places: "Floats | None" = None
    is_progress: bool = False
    """Its counter is not the training's, as with an evaluation's batches."""

    @property
    def has_result(self) -> bool:
        return any(RESULT.search(name) or is_split(name) for name in self.group.values)

    @property
    def is_evaluation(self) -> bool:
        names = [name for name in self.group.values if not is_measurement(name)]
        return is_evaluation(self.group.kind.split) or bool(names and is_evaluation(names[0]))


class _Line:
    """One counter of several kinds of rows, in the order of the log."""

    def __init__(self, parts: list[tuple[Ints, Floats]]) -> None:
        self.rows, self.values = parts[0] if parts else (np.empty(0, np.int64), np.empty(0))
        if len(parts) > 1:
            rows, values = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(rows, kind="stable")
            self.rows = rows[order]
            self.values = values[order]

    def __len__(self) -> int:
        return len(self.rows)

    def joined(self, other: "_Line") -> "_Line":
        return _Line([(self.rows, self.values), (other.rows, other.values)])

    def before(self, rows: Ints) -> Floats:
        return self._at(self.rows.searchsorted(rows) - 1)

    def after(self, rows: Ints) -> Floats:
        return self._at(self.rows.searchsorted(rows))

    def _at(self, at: Ints) -> Floats:
        if not len(self):
            return np.full(len(at), np.nan)
        return np.where((at >= 0) & (at < len(self)), self.values[np.clip(at, 0, len(self) - 1)], np.nan)

    def sections(self, rows: Ints) -> tuple[Ints, int]:
        """The number of the stretch with one value that each row follows, from 1; and how many there are."""
        starts = self.rows[np.diff(self.values, prepend=np.nan) != 0]
        return starts.searchsorted(rows), len(starts)


def _whole(counts: Floats) -> Floats:
    is_whole = (counts == np.rint(counts)) & (counts >= 0)
    return counts if is_whole.all() else np.where(is_whole, counts, np.nan)


def _own_counters(group: Group, preferred: str | None) -> Placed:
    """Any further counter is a curve."""
    whole = {
        word: _whole(counts) for word, counts in group.counts.items() if word not in (EPOCH_WORD, "bar", "seconds")
    }
    words = [word for word, counts in whole.items() if 4 * np.isnan(counts).sum() < len(counts)]

    def preference(word: str) -> tuple[bool, bool, int]:
        # With gradient accumulation, several rows may have one step, and each its own iteration.
        repeats = 4 * int((np.diff(group.counts[word]) == 0).sum()) > len(group)
        return word != preferred, repeats, rank_of(word)

    word = min(words, key=preference, default=None)
    others = {
        it: counts for it, counts in group.counts.items() if it not in (word, EPOCH_WORD, UNNAMED, "bar", "seconds")
    }
    if group.values:
        group = replace(
            group, values=group.values | {it: counts for it, counts in others.items() if it not in group.values}
        )
    steps, totals = (whole[word], group.totals.get(word)) if word is not None else (None, None)
    return Placed(group, word, steps, group.counts.get(EPOCH_WORD), totals)


class _Draw(NamedTuple):
    row: int
    epoch: float
    total: float
    is_last: bool
    heading: int


def _draws_of(each: Placed, headings: _Line) -> Iterator[_Draw]:
    group = each.group
    epochs = headings.sections(group.rows)[0] if each.epochs is None else each.epochs
    under = headings.rows.searchsorted(group.rows)
    is_last = np.zeros(len(group), np.bool_)
    if "seconds" in group.counts:  # Keras's
        is_last = (group.counts["seconds"] > 0) | any(name.startswith("val_") for name in group.values)
    return map(
        _Draw, group.rows.tolist(), epochs.tolist(), group.totals["bar"].tolist(), is_last.tolist(), under.tolist()
    )


def _last_draws(draws: list[Placed], headings: _Line) -> list[Placed]:
    """One draw of each full bar is its epoch's value. Another bar in the epoch, such as `evaluate`'s, has no place."""
    by_title: dict[tuple[str, bool], list[Placed]] = {}
    for each in draws:
        by_title.setdefault((each.group.kind.label, each.epochs is None), []).append(each)
    kept = []
    for same in by_title.values():
        firsts: list[_Draw] = []
        others: dict[tuple[float, float], _Draw] = {}
        for draw in sorted(draw for each in same for draw in _draws_of(each, headings)):
            # A second `fit` may begin with the first one's last epoch.
            if not firsts or firsts[-1].epoch != draw.epoch or firsts[-1].heading < draw.heading:
                firsts.append(draw)
            elif firsts[-1].total != draw.total:
                others[draw.epoch, draw.total] = draw
            elif not firsts[-1].is_last:
                firsts[-1] = draw
        for each in same:
            group = each.group.take(np.isin(each.group.rows, [draw.row for draw in firsts]))
            if len(group) and (each.epochs is not None or len(headings)):
                epochs = headings.before(group.rows) if each.epochs is None else group.counts[EPOCH_WORD]
                kept.append(Placed(group, None, epochs=epochs))
            if len(group := each.group.take(np.isin(each.group.rows, [draw.row for draw in others.values()]))):
                kept.append(Placed(group, None))
    return kept


def _main(placed: list[Placed], preset: Preset) -> list[Placed]:
    """The kinds whose counter is the training's step."""
    counted = [each for each in placed if each.steps is not None and each.group.values]
    if any(each.has_result for each in placed if each.group.counts):
        counted = [each for each in counted if each.has_result]
    if any(not each.is_evaluation for each in placed if each.group.counts and each.has_result):
        counted = [each for each in counted if not each.is_evaluation]
    if not counted:
        return []
    best = max(counted, key=lambda each: (each.word == preset.step, len(each.group)))
    return [each for each in counted if each.word == best.word]


def _inherit_epochs(main: list[Placed], headings: _Line, closings: _Line) -> None:
    """A heading stands before its epoch's batches, and a row with the epoch's results after them."""
    for each in main:
        rows = each.group.rows
        if each.epochs is not None:
            continue
        if len(headings):
            each.epochs = headings.before(rows)
            if np.isnan(each.epochs[0]) and headings.values[0] > 0:  # the file begins in mid-epoch
                each.epochs = np.where(np.isnan(each.epochs), headings.values[0] - 1, each.epochs)
        elif len(closings) and closings.rows[0] < rows[0]:
            is_baseline = closings.values[0] == 0 and closings.rows[-1] > rows[-1]
            each.epochs = closings.before(rows) + is_baseline
        elif len(closings):
            after = closings.after(rows)
            each.epochs = np.where(np.isnan(after), closings.values[-1] + 1, after)


def _order(each: Placed, epochs: "Floats | None") -> Floats:
    assert each.steps is not None
    return each.steps if epochs is None else np.nan_to_num(epochs) * _FAR + each.steps


def _check_counter(each: Placed, main: list[Placed], preset: Preset) -> None:
    """A counter is the training's only if it lies between the steps that were printed before and after it."""
    assert each.steps is not None
    rows = each.group.rows
    with_epochs = each.epochs is not None and all(it.epochs is not None for it in main)
    line = _Line([(it.group.rows, _order(it, it.epochs if with_epochs else None)) for it in main])
    own = _order(each, each.epochs if with_epochs else None)
    before = line.before(rows)
    after = line.after(rows)
    fits = ~(own < before - 1) & ~(own > after + 1)
    fits |= (after <= before) & ((own >= before - 1) | (own <= after + 1))  # the counter goes back here
    is_rising = bool((np.diff(own) > 0).all())
    # An evaluation in another process reports late.
    if main and is_rising and each.word == main[0].word and not with_epochs:
        fits |= (own < before) & (2 * own > before)
    totals = {total for it in main if it.totals is not None for total in np.unique(it.totals).tolist()}
    has_own_total = each.totals is not None and bool(totals) and not np.isin(each.totals, list(totals)).any()
    is_in_a_burst = len(rows) > 1 and 2 * (np.diff(line.rows.searchsorted(rows)) == 0).sum() > len(rows)
    is_progress = has_own_total or 2 * fits.sum() <= len(rows) or (is_in_a_burst and each.epochs is not None)
    if main and not is_progress and not (preset.scores_end_evaluation and each.is_evaluation):
        each.steps = np.where(fits, each.steps, np.nan)
        each.epochs = None if each.epochs is None else np.where(fits, each.epochs, np.nan)
        return
    # MMEngine's scores, or an epoch's one row with a count of something else.
    is_summary = each.epochs is not None and bool((np.diff(each.epochs) != 0).all())
    is_summary &= each.totals is None or (preset.scores_end_evaluation and bool((each.steps == each.totals).all()))
    each.is_progress = not is_summary and (has_own_total or is_in_a_burst or not is_rising)
    each.steps, each.totals, each.epochs = None, None, each.epochs if is_summary else None


def _check_epochs(by_epoch: list[Placed], main: list[Placed]) -> None:
    """`epochs: 400, lr: 0.1` has the form of a row. A row's epoch lies between those around it."""
    longest = max(by_epoch, key=lambda each: (each.has_result, len(each.group)), default=None)
    line = _line_of(main, "epochs") or _line_of([longest] if longest else [], "epochs")
    for each in by_epoch:
        is_same_print = longest and len(longest.group) > 1 and each.group.kind.names == longest.group.kind.names
        has_own_count = each.epochs is not None and len(each.group) > 2 and (np.diff(each.epochs) > 0).mean() > 0.5
        if each.epochs is not None and not (is_same_print or has_own_count):  # as another fold's rows have
            before = line.before(each.group.rows)
            after = line.after(each.group.rows)
            is_early = each.epochs < before - 1
            is_late = each.epochs > after + 1
            is_sure = ~(is_early | is_late) | ((after < before) & ~(is_early & is_late))
            each.epochs = np.where(is_sure, each.epochs, np.nan)


def _once_in_each(sections: Ints, count: int) -> "Bools | None":
    """Which rows to keep, unless several share a section. A further one at the very end is a final evaluation."""
    is_first = np.diff(sections, prepend=-1) != 0
    return is_first & (sections > 0) if (is_first | (sections == count) | (sections == 0)).all() else None


def _follows_each(sections: Ints, count: int, line: _Line) -> bool:
    """Whether such a row comes after every counter, and is not one that comes before the next instead."""
    seen = np.unique(sections[sections > 0])
    if len(seen) < max(count - 1, 1) or seen[-1] > len(seen):
        return False
    if sections[0] > 0:  # then the first counter would lack its own
        return bool(line.values[0] <= 1 or seen[-1] == count)
    return bool(seen[-1] == count and count > 1 and line.values[0] > 1)


def _at_multiples(rows: Ints, steps: _Line) -> "Floats | None":
    """Where every step is printed, and an evaluation comes at every n-th: before that step's row, or after it."""
    before = steps.before(rows)
    after = steps.after(rows)
    if len(rows) < 3 or ((after - before) > 1).any():
        return None
    period = after[1] - after[0] if np.isnan(before[0]) else before[1] - before[0]
    if not period > 2:
        return None
    # `(step + 1) % n` after a row looks the same as `step % n` before the next one, but for the first evaluation.
    chosen = after if np.isnan(before[0]) and after[0] == 0 else before
    is_regular = chosen % period == 0
    return np.where(is_regular, chosen, np.nan) if is_regular[1:-1].all() and is_regular.sum() > 2 else None


def _place_as_told(each: Placed, steps: _Line, epochs: _Line, missing_step: str) -> None:
    nearest = _Line.before if missing_step == "previous" else _Line.after
    each.steps = nearest(steps, each.group.rows) if len(steps) else None
    each.epochs = nearest(epochs, each.group.rows) if len(epochs) else None


def _place_stepless(each: Placed, steps: _Line, epochs: _Line, openings: _Line, step_headings: _Line) -> None:
    """`openings` are the lines that surely come before their epoch's end: its heading and its batches."""
    rows = each.group.rows
    for line in (step_headings, steps):
        sections, count = line.sections(rows)
        is_headed = line is step_headings and count > 1 and len(rows) > 1 and sections[0] > 0
        kept = _once_in_each(sections, count)
        if count > 2 and kept is not None and (is_headed or _follows_each(sections, count, line)):
            each.steps = np.where(kept, line.before(rows), np.nan)
            each.epochs = np.where(kept, epochs.before(rows), np.nan) if len(epochs) else None
            return
    if not len(epochs):
        each.steps = _at_multiples(rows, steps)
        return
    sections, count = epochs.sections(rows)
    if (kept := _once_in_each(sections, count)) is None:
        return
    is_opened = bool((openings.before(rows) == epochs.before(rows))[kept].all())
    is_final = count > 1 and len(np.unique(sections[kept])) < 2 and sections[-1] == count
    is_footed = sections[0] == 0 and sections[-1] < count and not len(steps)
    is_regular = _follows_each(sections, count, epochs)
    if is_regular or (is_opened and each.has_result and not (is_final or is_footed)):
        each.epochs = np.where(kept, epochs.before(rows), np.nan)


def _line_of(placed: list[Placed], counter: str) -> _Line:
    columns = [(each.group.rows, getattr(each, counter)) for each in placed if getattr(each, counter) is not None]
    return _Line(
        [(rows[known], it[known]) if not (known := ~np.isnan(it)).all() else (rows, it) for rows, it in columns]
    )


def place(groups: list[Group], preset: Preset, hints: Hints) -> tuple[list[Placed], Axis]:
    """The kinds of rows that have values. `places` is None or NaN where a row has no sure one."""
    groups = with_splits(groups, preset)
    longest = max(groups, key=lambda group: group.points if group.counts else 0, default=None)
    preferred = preset.step or (_own_counters(longest, None).word if longest and len(longest.counts) > 1 else None)
    placed = [_own_counters(group, preferred) for group in groups]
    titles = [each for each in placed if each.group.kind.role == "heading"]
    headings = _line_of(titles, "epochs")
    step_headings = _line_of(titles, "steps")
    if len(headings) > 1 and headings.values[0] > headings.values[1] + 1 and headings.values[1] <= 1:  # a setting
        headings = _Line([(headings.rows[1:], headings.values[1:])])
    draws = _last_draws([each for each in placed if each.group.kind.role == "draw"], headings)
    placed = [each for each in placed if each.group.values and each.group.kind.role != "draw"]
    stepless = [each for each in placed if each.steps is None and each.epochs is None]
    stepless = [each for each in stepless if each.group.kind.role != "remark"]
    by_epoch = [each for each in placed if each.steps is None and each.epochs is not None]

    main = _main(placed, preset)
    _check_epochs(by_epoch, main)
    _inherit_epochs(main, headings, _line_of([each for each in by_epoch if each.has_result], "epochs"))
    for each in placed:
        if each.steps is not None and not any(each is it for it in main):
            _check_counter(each, main, preset)
    placed += draws
    if stepless:
        steps = _line_of(main, "steps")
        openings = _line_of([*main, *draws], "epochs")
        if not any(EPOCH_WORD in each.group.counts for each in main):  # a heading may count from 0 where rows do not
            openings = openings.joined(headings)
        epochs = openings.joined(_line_of(by_epoch, "epochs"))
        for each in stepless:
            if hints.missing_step != "auto" and each.has_result and (len(each.group) > 1 or each.is_evaluation):
                _place_as_told(each, steps, _line_of(main, "epochs") if main else epochs, hints.missing_step)
            else:
                _place_stepless(each, steps, epochs, openings, step_headings)
    axis = _on_axis(placed, main, preset, hints.steps_per_epoch)
    for each in main:  # the counter that is not the axis is a curve
        name, counts = (
            (each.word or "batch", each.steps) if axis.is_epoch else (EPOCH_WORD, each.group.counts.get(EPOCH_WORD))
        )
        if counts is not None:
            each.group = replace(each.group, values=each.group.values | {name: counts})
    return placed, axis


def _on_axis(placed: list[Placed], main: list[Placed], preset: Preset, steps_per_epoch: int | None) -> Axis:
    placed = [each for each in placed if each.steps is not None or each.epochs is not None]
    word = main[0].word or "" if main else "step"
    is_whole = word == preset.step or is_global(word)
    if all(each.steps is not None and (each.epochs is None or is_whole) for each in placed):
        for each in placed:
            each.places = each.steps
        return Axis(np.empty(0))
    size = max(int(each.group.rows[-1]) for each in placed) + 1
    steps, epochs, totals = (np.full(size, np.nan) for _ in range(3))
    kinds = np.full(size, -1)
    for number, each in enumerate(placed):
        kinds[each.group.rows] = number
        for column, own in ((steps, each.steps), (epochs, each.epochs), (totals, each.totals)):
            if own is not None:
                column[each.group.rows] = own
    axis = axis_of(
        Counters(steps, epochs, totals, kinds, counts_batches(word), may_be_length=word == "steps"),
        preset,
        steps_per_epoch,
    )
    for each in placed:
        each.places = axis.places[each.group.rows]
    return axis

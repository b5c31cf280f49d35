"""Finds each printed row's step and epoch: its own, or those of the lines around it where that leaves no doubt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....model import Bools, Floats, Ints
from ....toolkit.conventions import is_measurement
from ..axis import Axis, Counters, axis_of
from ..presets import Preset
from ..training import Hints
from ..vocabulary import RESULT, counts_batches, is_evaluation, is_global, is_split, step_word_rank
from .grammar import EPOCH_WORD, UNNAMED
from .groups import Group, with_splits

_FAR = 2.0**32


@dataclass(eq=False)
class PlacedGroup:
    """A group of rows, and what is known so far of each row's step and epoch."""

    group: Group
    word: str | None
    """The counter that is its step."""
    steps: "Floats | None" = None
    epochs: "Floats | None" = None
    totals: "Floats | None" = None
    positions: "Floats | None" = None
    is_progress: bool = False
    """Its counter is not the training's, as with an evaluation's batches."""

    @property
    def role(self) -> str:
        return self.group.kind.role

    @property
    def has_result(self) -> bool:
        return any(RESULT.search(name) or is_split(name) for name in self.group.values)

    @property
    def is_evaluation(self) -> bool:
        names = [name for name in self.group.values if not is_measurement(name)]
        return is_evaluation(self.group.kind.split) or bool(names and is_evaluation(names[0]))


class _Timeline:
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

    def joined(self, other: "_Timeline") -> "_Timeline":
        return _Timeline([(self.rows, self.values), (other.rows, other.values)])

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


def _own_counters(group: Group, preferred: str | None) -> PlacedGroup:
    """The group with the step and the epoch that its rows print. Any further counter becomes a curve."""
    whole = {
        word: _whole(counts) for word, counts in group.counts.items() if word not in (EPOCH_WORD, "bar", "seconds")
    }
    words = [word for word, counts in whole.items() if 4 * np.isnan(counts).sum() < len(counts)]

    def preference(word: str) -> tuple[bool, bool, int]:
        # With gradient accumulation, several rows may have one step, and each its own iteration.
        repeats = 4 * int((np.diff(group.counts[word]) == 0).sum()) > len(group)
        return word != preferred, repeats, step_word_rank(word)

    word = min(words, key=preference, default=None)
    others = {
        other: counts
        for other, counts in group.counts.items()
        if other not in (word, EPOCH_WORD, UNNAMED, "bar", "seconds")
    }
    if group.values:
        group = replace(
            group,
            values=group.values | {other: counts for other, counts in others.items() if other not in group.values},
        )
    steps, totals = (whole[word], group.totals.get(word)) if word is not None else (None, None)
    return PlacedGroup(group, word, steps, group.counts.get(EPOCH_WORD), totals)


class _Draw(NamedTuple):
    row: int
    epoch: float
    total: float
    is_last: bool
    heading: int


def _draws_of(placed: PlacedGroup, headings: _Timeline) -> Iterator[_Draw]:
    group = placed.group
    epochs = headings.sections(group.rows)[0] if placed.epochs is None else placed.epochs
    under = headings.rows.searchsorted(group.rows)
    is_last = np.zeros(len(group), np.bool_)
    if "seconds" in group.counts:  # Keras's
        is_last = (group.counts["seconds"] > 0) | any(name.startswith("val_") for name in group.values)
    return map(
        _Draw, group.rows.tolist(), epochs.tolist(), group.totals["bar"].tolist(), is_last.tolist(), under.tolist()
    )


def _closing_draws(draws: list[_Draw]) -> tuple[list[int], list[int]]:
    """The rows of the draws that end each epoch's first bar, and of those that end its other bars."""
    first_bars: list[_Draw] = []
    other_bars: dict[tuple[float, float], _Draw] = {}
    for draw in sorted(draws):
        # A second `fit` may begin with the first one's last epoch.
        if not first_bars or first_bars[-1].epoch != draw.epoch or first_bars[-1].heading < draw.heading:
            first_bars.append(draw)
        elif first_bars[-1].total != draw.total:
            other_bars[draw.epoch, draw.total] = draw
        elif not first_bars[-1].is_last:
            first_bars[-1] = draw
    return [draw.row for draw in first_bars], [draw.row for draw in other_bars.values()]


def _last_draws(draws: list[PlacedGroup], headings: _Timeline) -> list[PlacedGroup]:
    """One draw of each full bar is its epoch's value. Another bar in the epoch, such as `evaluate`'s, has no place."""
    by_title: dict[tuple[str, bool], list[PlacedGroup]] = {}
    for placed in draws:
        by_title.setdefault((placed.group.kind.label, placed.epochs is None), []).append(placed)
    kept = []
    for groups in by_title.values():
        epoch_rows, other_rows = _closing_draws([draw for placed in groups for draw in _draws_of(placed, headings)])
        for placed in groups:
            of_epochs = placed.group.take(np.isin(placed.group.rows, epoch_rows))
            if len(of_epochs) and (placed.epochs is not None or len(headings)):
                epochs = headings.before(of_epochs.rows) if placed.epochs is None else of_epochs.counts[EPOCH_WORD]
                kept.append(PlacedGroup(of_epochs, None, epochs=epochs))
            others = placed.group.take(np.isin(placed.group.rows, other_rows))
            if len(others):
                kept.append(PlacedGroup(others, None))
    return kept


def _main(groups: list[PlacedGroup], preset: Preset) -> list[PlacedGroup]:
    """The groups whose counter is the training's step."""
    counted = [placed for placed in groups if placed.steps is not None and placed.group.values]
    if any(placed.has_result for placed in groups if placed.group.counts):
        counted = [placed for placed in counted if placed.has_result]
    if any(not placed.is_evaluation for placed in groups if placed.group.counts and placed.has_result):
        counted = [placed for placed in counted if not placed.is_evaluation]
    if not counted:
        return []
    best = max(counted, key=lambda placed: (placed.word == preset.step, len(placed.group)))
    return [placed for placed in counted if placed.word == best.word]


def _inherit_epochs(main: list[PlacedGroup], headings: _Timeline, closings: _Timeline) -> None:
    """A heading stands before its epoch's batches, and a row with the epoch's results after them."""
    for placed in main:
        rows = placed.group.rows
        if placed.epochs is not None:
            continue
        if len(headings):
            placed.epochs = headings.before(rows)
            if np.isnan(placed.epochs[0]) and headings.values[0] > 0:  # the file begins in mid-epoch
                placed.epochs = np.where(np.isnan(placed.epochs), headings.values[0] - 1, placed.epochs)
        elif len(closings) and closings.rows[0] < rows[0]:
            is_baseline = closings.values[0] == 0 and closings.rows[-1] > rows[-1]
            placed.epochs = closings.before(rows) + is_baseline
        elif len(closings):
            after = closings.after(rows)
            placed.epochs = np.where(np.isnan(after), closings.values[-1] + 1, after)


def _order(placed: PlacedGroup, epochs: "Floats | None") -> Floats:
    assert placed.steps is not None
    return placed.steps if epochs is None else np.nan_to_num(epochs) * _FAR + placed.steps


def _has_own_total(placed: PlacedGroup, main: list[PlacedGroup]) -> bool:
    """Whether the rows count towards a total that the training's rows never have."""
    totals = {total for other in main if other.totals is not None for total in np.unique(other.totals).tolist()}
    return placed.totals is not None and bool(totals) and not np.isin(placed.totals, list(totals)).any()


def _is_summary(placed: PlacedGroup, preset: Preset) -> bool:
    """Whether the rows are MMEngine's scores, or each an epoch's one row with a count of something else."""
    if placed.epochs is None or not (np.diff(placed.epochs) != 0).all():
        return False
    return placed.totals is None or (preset.scores_end_evaluation and bool(np.all(placed.steps == placed.totals)))


class _Fit(NamedTuple):
    """How a group's counter fits the training's steps."""

    is_between: Bools
    """For each row, whether it lies between the steps that were printed before and after it."""
    is_rising: bool
    is_in_bursts: bool
    """Most rows follow each other with no row of the training between them."""


def _fit(placed: PlacedGroup, main: list[PlacedGroup]) -> _Fit:
    rows = placed.group.rows
    with_epochs = placed.epochs is not None and all(other.epochs is not None for other in main)
    timeline = _Timeline([(other.group.rows, _order(other, other.epochs if with_epochs else None)) for other in main])
    own = _order(placed, placed.epochs if with_epochs else None)
    before = timeline.before(rows)
    after = timeline.after(rows)
    is_between = ~(own < before - 1) & ~(own > after + 1)
    is_between |= (after <= before) & ((own >= before - 1) | (own <= after + 1))  # the counter goes back here
    is_rising = bool((np.diff(own) > 0).all())
    # An evaluation in another process reports late.
    if main and is_rising and placed.word == main[0].word and not with_epochs:
        is_between |= (own < before) & (2 * own > before)
    is_in_bursts = len(rows) > 1 and 2 * (np.diff(timeline.rows.searchsorted(rows)) == 0).sum() > len(rows)
    return _Fit(is_between, is_rising, bool(is_in_bursts))


def _check_counter(placed: PlacedGroup, main: list[PlacedGroup], preset: Preset) -> None:
    """Takes a group's steps away, but for those that lie between the training's steps before and after them."""
    assert placed.steps is not None
    fit = _fit(placed, main)
    has_own_total = _has_own_total(placed, main)
    mostly_fits = 2 * fit.is_between.sum() > len(placed.group)
    is_progress = has_own_total or not mostly_fits or (fit.is_in_bursts and placed.epochs is not None)
    if main and not is_progress and not (preset.scores_end_evaluation and placed.is_evaluation):
        placed.steps = np.where(fit.is_between, placed.steps, np.nan)
        if placed.epochs is not None:
            placed.epochs = np.where(fit.is_between, placed.epochs, np.nan)
        return
    if not _is_summary(placed, preset):
        placed.is_progress = has_own_total or fit.is_in_bursts or not fit.is_rising
        placed.epochs = None
    placed.steps = None
    placed.totals = None


def _check_epochs(by_epoch: list[PlacedGroup], main: list[PlacedGroup]) -> None:
    """`epochs: 400, lr: 0.1` has the form of a row. A row's epoch lies between those around it."""
    longest = max(by_epoch, key=lambda placed: (placed.has_result, len(placed.group)), default=None)
    if longest is None:
        return
    timeline = _epochs_of(main) or _epochs_of([longest])
    for placed in by_epoch:
        is_same_print = len(longest.group) > 1 and placed.group.kind.names == longest.group.kind.names
        has_own_count = (
            placed.epochs is not None and len(placed.group) > 2 and (np.diff(placed.epochs) > 0).mean() > 0.5
        )
        if placed.epochs is not None and not (is_same_print or has_own_count):  # as another fold's rows have
            before = timeline.before(placed.group.rows)
            after = timeline.after(placed.group.rows)
            is_early = placed.epochs < before - 1
            is_late = placed.epochs > after + 1
            is_sure = ~(is_early | is_late) | ((after < before) & ~(is_early & is_late))
            placed.epochs = np.where(is_sure, placed.epochs, np.nan)


def _once_in_each(sections: Ints, count: int) -> "Bools | None":
    """Which rows to keep, unless several share a section. A further one at the very end is a final evaluation."""
    is_first = np.diff(sections, prepend=-1) != 0
    return is_first & (sections > 0) if (is_first | (sections == count) | (sections == 0)).all() else None


def _follows_each(sections: Ints, count: int, timeline: _Timeline) -> bool:
    """Whether such a row comes after every counter, and is not one that comes before the next instead."""
    seen = np.unique(sections[sections > 0])
    if len(seen) < max(count - 1, 1) or seen[-1] > len(seen):
        return False
    if sections[0] > 0:  # then the first counter would lack its own
        return bool(timeline.values[0] <= 1 or seen[-1] == count)
    return bool(seen[-1] == count and count > 1 and timeline.values[0] > 1)


def _at_multiples(rows: Ints, steps: _Timeline) -> "Floats | None":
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


def _place_as_told(placed: PlacedGroup, steps: _Timeline, epochs: _Timeline, missing_step: str) -> None:
    nearest = _Timeline.before if missing_step == "previous" else _Timeline.after
    placed.steps = nearest(steps, placed.group.rows) if len(steps) else None
    placed.epochs = nearest(epochs, placed.group.rows) if len(epochs) else None


def _place_stepless(placed: PlacedGroup, landmarks: "_Landmarks") -> None:
    """Gives rows without a counter the step before them, or else the epoch, where their pattern leaves no doubt."""
    rows = placed.group.rows
    epochs = landmarks.epochs
    for timeline in (landmarks.step_headings, landmarks.steps):
        sections, count = timeline.sections(rows)
        is_headed = timeline is landmarks.step_headings and count > 1 and len(rows) > 1 and sections[0] > 0
        kept = _once_in_each(sections, count)
        if count > 2 and kept is not None and (is_headed or _follows_each(sections, count, timeline)):
            placed.steps = np.where(kept, timeline.before(rows), np.nan)
            placed.epochs = np.where(kept, epochs.before(rows), np.nan) if len(epochs) else None
            return
    if len(epochs):
        placed.epochs = _epochs_ended_by(placed, landmarks)
    else:
        placed.steps = _at_multiples(rows, landmarks.steps)


def _epochs_ended_by(placed: PlacedGroup, landmarks: "_Landmarks") -> "Floats | None":
    """The epoch that each row ends, if the rows come once in an epoch."""
    rows = placed.group.rows
    epochs = landmarks.epochs
    sections, count = epochs.sections(rows)
    kept = _once_in_each(sections, count)
    if kept is None:
        return None
    is_opened = bool((landmarks.openings.before(rows) == epochs.before(rows))[kept].all())
    is_final = count > 1 and len(np.unique(sections[kept])) < 2 and sections[-1] == count
    precedes_its_epoch = sections[0] == 0 and sections[-1] < count and not len(landmarks.steps)
    is_regular = _follows_each(sections, count, epochs)
    if is_regular or (is_opened and placed.has_result and not (is_final or precedes_its_epoch)):
        return np.where(kept, epochs.before(rows), np.nan)
    return None


def _timeline(groups: list[PlacedGroup], counter: Callable[[PlacedGroup], "Floats | None"]) -> _Timeline:
    parts = []
    for placed in groups:
        counts = counter(placed)
        if counts is None:
            continue
        has_count = ~np.isnan(counts)
        rows = placed.group.rows
        parts.append((rows, counts) if has_count.all() else (rows[has_count], counts[has_count]))
    return _Timeline(parts)


def _steps_of(groups: list[PlacedGroup]) -> _Timeline:
    return _timeline(groups, lambda placed: placed.steps)


def _epochs_of(groups: list[PlacedGroup]) -> _Timeline:
    return _timeline(groups, lambda placed: placed.epochs)


def _preferred_counter(groups: list[Group], preset: Preset) -> str | None:
    """The preset's step, or else the one that the longest group chooses among several."""
    if preset.step:
        return preset.step
    longest = max(groups, key=lambda group: group.points if group.counts else 0, default=None)
    return _own_counters(longest, None).word if longest and len(longest.counts) > 1 else None


def _epoch_headings(titles: list[PlacedGroup]) -> _Timeline:
    headings = _epochs_of(titles)
    if len(headings) > 1 and headings.values[0] > headings.values[1] + 1 and headings.values[1] <= 1:
        return _Timeline([(headings.rows[1:], headings.values[1:])])  # the first is a setting, such as `Epochs: 30`
    return headings


class _Landmarks(NamedTuple):
    """The counters by which rows without one are placed."""

    steps: _Timeline
    step_headings: _Timeline
    openings: _Timeline
    """The epochs of the lines that surely come before their epoch's end: its heading and its batches."""
    epochs: _Timeline
    """The openings, and the epochs of the rows that have no step."""


def _place_all_stepless(
    stepless: list[PlacedGroup], main: list[PlacedGroup], landmarks: _Landmarks, missing_step: str
) -> None:
    for placed in stepless:
        if missing_step != "auto" and placed.has_result and (len(placed.group) > 1 or placed.is_evaluation):
            _place_as_told(placed, landmarks.steps, _epochs_of(main) if main else landmarks.epochs, missing_step)
        else:
            _place_stepless(placed, landmarks)


def _landmarks(
    main: list[PlacedGroup], draws: list[PlacedGroup], by_epoch: list[PlacedGroup], titles: list[PlacedGroup]
) -> _Landmarks:
    openings = _epochs_of([*main, *draws])
    if not any(EPOCH_WORD in placed.group.counts for placed in main):  # a heading may count from 0 where rows do not
        openings = openings.joined(_epoch_headings(titles))
    return _Landmarks(_steps_of(main), _steps_of(titles), openings, openings.joined(_epochs_of(by_epoch)))


def _add_other_counter(placed: PlacedGroup, axis: Axis) -> None:
    """The counter that is not the axis becomes a curve."""
    if axis.is_epoch:
        name = placed.word or "batch"
        counts = placed.steps
    else:
        name = EPOCH_WORD
        counts = placed.group.counts.get(EPOCH_WORD)
    if counts is not None:
        placed.group = replace(placed.group, values=placed.group.values | {name: counts})


def _place_counted(
    groups: list[PlacedGroup], by_epoch: list[PlacedGroup], headings: _Timeline, preset: Preset
) -> list[PlacedGroup]:
    """Checks the counters of the rows that have some, and returns the groups that count the training's steps."""
    main = _main(groups, preset)
    _check_epochs(by_epoch, main)
    _inherit_epochs(main, headings, _epochs_of([placed for placed in by_epoch if placed.has_result]))
    for placed in groups:
        if placed.steps is not None and placed not in main:
            _check_counter(placed, main, preset)
    return main


def place_rows(scanned: list[Group], preset: Preset, hints: Hints) -> tuple[list[PlacedGroup], Axis]:
    """The groups that have values. `positions` is None or NaN where a row has no sure one."""
    scanned = with_splits(scanned, preset)
    preferred = _preferred_counter(scanned, preset)
    groups = [_own_counters(group, preferred) for group in scanned]
    titles = [placed for placed in groups if placed.role == "heading"]
    headings = _epoch_headings(titles)
    draws = _last_draws([placed for placed in groups if placed.role == "draw"], headings)
    groups = [placed for placed in groups if placed.group.values and placed.role != "draw"]
    without_step = [placed for placed in groups if placed.steps is None]
    by_epoch = [placed for placed in without_step if placed.epochs is not None]
    stepless = [placed for placed in without_step if placed.epochs is None and placed.role != "remark"]

    main = _place_counted(groups, by_epoch, headings, preset)
    if stepless:
        _place_all_stepless(stepless, main, _landmarks(main, draws, by_epoch, titles), hints.missing_step)
    groups += draws
    axis = _on_axis(groups, main, preset, hints.steps_per_epoch)
    for placed in main:
        _add_other_counter(placed, axis)
    return groups, axis


def _on_axis(groups: list[PlacedGroup], main: list[PlacedGroup], preset: Preset, steps_per_epoch: int | None) -> Axis:
    groups = [placed for placed in groups if placed.steps is not None or placed.epochs is not None]
    word = (main[0].word or "") if main else "step"
    is_whole = word == preset.step or is_global(word)
    if all(placed.steps is not None and (placed.epochs is None or is_whole) for placed in groups):
        for placed in groups:
            placed.positions = placed.steps
        return Axis(np.empty(0))
    size = max(int(placed.group.rows[-1]) for placed in groups) + 1
    steps, epochs, totals = (np.full(size, np.nan) for _ in range(3))
    kinds = np.full(size, -1)
    for number, placed in enumerate(groups):
        kinds[placed.group.rows] = number
        for column, own in ((steps, placed.steps), (epochs, placed.epochs), (totals, placed.totals)):
            if own is not None:
                column[placed.group.rows] = own
    axis = axis_of(
        Counters(steps, epochs, totals, kinds, counts_batches(word), may_be_length=word == "steps"),
        preset,
        steps_per_epoch,
    )
    for placed in groups:
        placed.positions = axis.positions[placed.group.rows]
    return axis

"""What a copy has to give back before it can follow its source: a dead attempt's points, or ones to correct. No I/O."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...model import Attempt, Bools, History, Manifest, Record, Run, within
from ...model.run import TIMES_TAG
from ...model.written import Written
from ...toolkit.attempts import has_other_timings, is_among, parting_step
from ...toolkit.conventions import is_measurement
from ...toolkit.lacking import as_runs, held_in, points_lacking
from ...toolkit.overlap import agree, counterparts
from .diff import Diff, compare

Chosen = dict[str, Bools]
"""For some metrics of the copy, which of their points."""


@dataclass
class Revision:
    """The points to take back from a copy, and how it compares with its source without them."""

    points: History
    """The points that leave the copy. The source sends again those that it has."""
    abandoned: tuple[Attempt, ...]
    """What leaves for good, and is kept in the run's table."""
    kept: Run
    """The copy without those points."""
    source: Run
    """The source run, plus the copy's own scores that have to move. The table has them too, in case of a kill."""
    diff: Diff
    """Of `source` and `kept`."""
    is_needed: bool
    """Without the revision the copy is wrong, and not only less exact."""
    abandoned_from: int | None = None
    """The first step of a dead attempt."""
    exact_until: int | None = None
    """Up to this step the copy will have no rounded value."""
    brings_logged_times: bool = False


class Sides(NamedTuple):
    """A source run under the copy's key options, and the copy as read back."""

    source: Run
    held: Run
    manifest: Manifest
    diff: Diff
    read_table: Callable[[], Iterable[Attempt]]
    """The copy's abandoned points. They are read only where two attempts disagree."""


def _tail(run: Run, first_step: int) -> Attempt:
    return Attempt(run.history.take(run.history.steps >= first_step), run.rounded)


def _rows_with(history: History, chosen: Chosen) -> Bools:
    rows = np.zeros(len(history), np.bool_)
    for name, points in chosen.items():
        rows[history.series[name].rows[points]] = True
    return rows


def _after_checkpoint(history: History, saved_step: int) -> Bools:
    """The rows that came after the checkpoint. With `eval_on_start`, a resume evaluates again at its step."""
    repeats = {}
    for name in history.series.keys() - {history.epoch_key}:
        at_its_step = history.curve(name)[0] == saved_step
        repeats[name] = at_its_step & (np.cumsum(at_its_step) > 1)
    rows: Bools = (history.steps > saved_step) | (_rows_with(history, repeats) & ~history.is_ending)
    return rows


def _parting(sides: Sides) -> int | None:
    """The first step at which the copy has something that the source's line has not."""
    source = sides.source
    held = sides.held
    diff = sides.diff
    rounded = [*source.rounded, *held.rounded]
    steps = [parting_step(held.history.body, source.history.body, rounded)]
    for name in diff.conflicts:  # a resume may log at other steps
        own = held.history.body.curve(name)[0]
        there = source.history.curve(name)[0]
        steps += own[(counterparts(own, there) < 0) & (own <= source.history.highest_step)][:1].tolist()
    if source.ends_here and diff.ahead and held.history.highest_step > source.history.highest_step:
        steps.append(source.history.highest_step + 1)
    elif diff.ahead and source.abandoned and source.saved_step is None:  # an exact replay, which has not come as far
        beyond = _tail(held, source.history.highest_step + 1).history
        if len(beyond) and not len(points_lacking(as_runs(source.abandoned), beyond, rounded).history):
            steps.append(source.history.highest_step + 1)
    return min((step for step in steps if step is not None), default=None)


def outdated_from(sides: Sides) -> int | None:
    """If the source ends with an attempt that the copy has left behind: the step at which they part."""
    source = sides.source
    held = sides.held
    step = parting_step(source.history.body, held.history.body, [*source.rounded, *held.rounded])
    if step is None or (source.saved_step is not None and step <= source.saved_step):
        return None
    if is_shown_abandoned(sides):
        return None
    is_older = source.saved_step is not None and (source.written_ms or 0) < (sides.manifest.written_ms or 0)
    return step if is_older or is_in_table(sides, step) else None


def is_in_table(sides: Sides, step: int) -> bool:
    """Whether the copy has abandoned all that the source has from this step on. A later attempt may begin alike."""
    end = _tail(sides.source, step)
    table = list(sides.read_table())
    lacking = points_lacking([sides.held, *as_runs(table)], end.history, end.rounded).history
    return is_among(end, table) and all(map(is_measurement, lacking.series))


def is_shown_abandoned(sides: Sides) -> bool:
    """Whether the source itself has the copy's last points as those of a dead attempt."""
    step = _parting(sides)
    return step is not None and is_among(_tail(sides.held, step), sides.source.abandoned)


def _has_other_timings(sides: Sides, saved_step: int) -> bool:
    if sides.manifest.retimed or not sides.diff.retimed:
        return False
    saved = sides.held.history.take(sides.held.history.steps <= saved_step)
    return has_other_timings(saved, sides.source.history, [*sides.source.rounded, *sides.held.rounded])


def _is_provisional(sides: Sides, step: int) -> bool:
    """Whether a later attempt may take the copy's points back from this step on."""
    source = sides.source
    manifest = sides.manifest
    if (saved_step := manifest.saved_step) is None:
        # Before version 3 no copy said where its checkpoint was, but only a log's values are rounded.
        may_be_saved = (
            manifest.version < 3 and not source.id and not any(span.first_step <= step for span in manifest.rounded)
        )
        return not may_be_saved and is_shown_abandoned(sides)
    history = sides.held.history
    is_after = step > saved_step or (
        step == saved_step and _after_checkpoint(history, step)[history.steps == step].any()
    )
    return bool(is_after and not _has_other_timings(sides, saved_step))


def _dead_attempt(sides: Sides) -> tuple[int | None, Chosen]:
    """The first step and the points of an attempt that the source has left. Metrics that people added stay."""
    history = sides.held.history
    manifest = sides.manifest
    step = _parting(sides)
    steps = [step] if step is not None and _is_provisional(sides, step) else []
    if manifest.abandoned_from is not None:  # a kill came while they were being taken back
        steps.append(manifest.abandoned_from)
    if not steps:
        return None, {}
    step = min(steps)
    rows = _after_checkpoint(history, step if step == manifest.saved_step else step - 1) & (history.steps >= step)
    source_metrics = {
        *sides.source.history.series,
        *(name for attempt in sides.source.abandoned for name in attempt.history.series),
    }
    is_ours = history.times_ms <= (manifest.last_time_ms or 0)
    return step, {
        name: (rows if name in source_metrics else rows & is_ours)[series.rows]
        for name, series in history.series.items()
    }


def _old_scores(sides: Sides) -> Chosen:
    """The copy's scores of a checkpoint or the final model that was evaluated again, with another result."""
    source = sides.source
    history = sides.held.history
    endings = source.history.take(source.history.is_ending)
    if epochs := endings.series.get(endings.epoch_key or ""):  # the Trainer's own rows, which it never changes
        endings = endings.take(~np.isin(np.arange(len(endings)), epochs.rows))
    is_score = within(history.times_ms, [(time, time) for time in sides.manifest.score_times_ms])
    old = {}
    for name in history.series.keys() & {*endings.series, *source.scores}:
        steps, values = history.curve(name)
        rows = history.series[name].rows
        is_scored = np.isin(steps, endings.curve(name)[0]) & history.is_ending[rows]
        if name in source.scores:
            is_scored |= is_score[rows] & (steps == source.history.highest_step)
        old[name] = is_scored & ~held_in(source, name, steps, values, [*source.rounded, *sides.held.rounded])
    return {name: points for name, points in old.items() if points.any()}


def _old_summary(sides: Sides) -> list[Attempt]:
    """As `_old_scores`, for a tracker that keeps final scores apart and overwrites them."""
    source = sides.source
    held = sides.held
    names = [name for name in sides.diff.scores if name in held.scores and name not in held.history.series]
    if held.history.highest_step != source.history.highest_step or all(map(is_measurement, names)):
        return []
    record = Record(
        held.history.highest_step, sides.manifest.last_time_ms or 0, {name: held.scores[name] for name in names}
    )
    return [Attempt(History.from_records([record]))]


def has_worse_times(source: Run, manifest: Manifest) -> bool:
    """Whether the copy has estimates, and the source logged times."""
    written = Written(manifest.written_labels)
    is_estimated = written.has(TIMES_TAG, "estimated") or written.has(TIMES_TAG, "mixed")
    return is_estimated and source.tags.get(TIMES_TAG) == "logged"


def _has_better_times(sides: Sides) -> bool:
    """Whether the copy has logged times that the source can only estimate."""
    theirs = sides.held.tags.get(TIMES_TAG)
    ours = sides.source.tags.get(TIMES_TAG)
    return theirs in ("logged", "mixed") and ours not in ("logged", theirs)


def _exact_until(source: Run) -> int | None:
    if source.saved_step is None:
        return None
    return min([source.saved_step, *(span.first_step - 1 for span in source.rounded if not span.is_last_digit)])


def _first_inexact_step(sides: Sides) -> int | None:
    """The first step for which a checkpoint now has all digits or later timings, and the copy a log's."""
    source = sides.source.history.body
    held = sides.held.history.body
    last = _exact_until(sides.source)
    inexact_from = [span.first_step for span in sides.held.rounded if not span.is_last_digit]
    last_digits = [span for span in (*sides.source.rounded, *sides.held.rounded) if span.is_last_digit]
    if sides.manifest.saved_step is not None:
        inexact_from.append(sides.manifest.saved_step + 1)
    if not inexact_from or last is None:
        return None
    first_steps: list[int] = []
    for name in source.series.keys() & held.series.keys():
        steps, values = held.curve(name)
        own_steps, own_values = source.curve(name)
        at = counterparts(steps, own_steps)
        wanted = (at >= 0) & (steps >= min(inexact_from)) & (steps <= last)
        is_exact = agree(name, steps[wanted], values[wanted], own_values[at[wanted]], last_digits)
        first_steps += steps[wanted][~is_exact][:1].tolist()
    return min(first_steps, default=None)


def _first_late_step(sides: Sides) -> int | None:
    """The first step of a point that has come after later ones, as an early checkpoint's score does."""
    steps = [int(sides.source.history.curve(name)[0][absent].min()) for name, absent in sides.diff.absent.items()]
    is_late = steps and min(steps) < sides.held.history.highest_step and not sides.manifest.pending
    source = sides.source
    is_ending = source.history.is_ending
    are_scores = all(
        is_ending[source.history.series[name].rows[points]].all() for name, points in sides.diff.absent.items()
    )
    return min(steps) if is_late and (source.saved_step is not None or (are_scores and not source.id)) else None


def _can_improve(sides: Sides) -> bool:
    """False where sending records again would cost their order, or their logged times."""
    source = sides.source
    goes_further = not sides.diff.ahead.keys().isdisjoint(source.history.series)
    return not (
        goes_further or _has_better_times(sides) or source.unordered or (np.diff(source.history.steps) < 0).any()
    )


def _improvable_from(sides: Sides) -> int | None:
    """The first step from which the source's points are better than the copy's, which are not wrong."""
    source = sides.source
    if has_worse_times(source, sides.manifest):
        return int(sides.held.history.steps.min(initial=0))
    steps = (_first_inexact_step(sides), _first_late_step(sides))
    return min((step for step in steps if step is not None), default=None)


def _to_send_again(sides: Sides, first_step: int, leaving: Chosen) -> Chosen:
    """The records from this step on that the source has. Others stay, as a deleted checkpoint's scores do."""
    source = sides.source
    history = sides.held.history
    rounded = [*source.rounded, *sides.held.rounded]
    only_here: Chosen = {}
    for name in history.series.keys() - {history.epoch_key}:
        steps, values = history.curve(name)
        late = np.flatnonzero(steps >= first_step)
        is_there = held_in(source, name, steps[late], values[late], rounded)
        if is_measurement(name):
            is_there |= (
                np.isin(steps[late], source.history.curve(name)[0])
                & ~history.is_ending[history.series[name].rows[late]]
            )
        only_here[name] = np.zeros(len(steps), np.bool_)
        only_here[name][late] = ~is_there
        if name in leaving:
            only_here[name] &= ~leaving[name]
    rows = (history.steps >= first_step) & ~_rows_with(history, only_here)
    return {name: rows[series.rows] for name, series in history.series.items()}


def _scores_in_the_way(rest: Sides, first_step: int) -> Chosen:
    """A deleted checkpoint's scores on a curve that gets an earlier point. TensorBoard would hide them."""
    history = rest.held.history
    source = rest.source.history
    in_the_way = {}
    for name in history.series.keys() & rest.diff.absent.keys() - {history.epoch_key}:
        if source.is_ending[source.series[name].rows].all():
            first_absent = max(first_step, source.curve(name)[0][rest.diff.absent[name]].min())
            in_the_way[name] = history.is_ending[history.series[name].rows] & (history.curve(name)[0] > first_absent)
    return in_the_way


def _union(*choices: Chosen) -> Chosen:
    united: Chosen = {}
    for chosen in choices:
        for name, points in chosen.items():
            united[name] = united.get(name, points) | points
    return united


def _without(sides: Sides, leaving: Chosen) -> Sides:
    """The sides as they would be once the copy had lost these points."""
    held = sides.held
    if not any(points.any() for points in leaving.values()):
        return sides
    history = held.history.pick({name: ~leaving[name] if name in leaving else None for name in held.history.series})
    is_score = within(history.times_ms, [(time, time) for time in sides.manifest.score_times_ms])
    scores = {name: value for name, value in held.scores.items() if name not in held.history.series}
    for record in history.take(is_score):
        scores.update(record.values)
    held = held.replace(history=history, scores=scores)
    return sides._replace(held=held, diff=compare(sides.source, held))


def _may_mend(sides: Sides, *, is_damaged: bool) -> bool:
    """Whether a conflict is a hole or a doubled point: in what a log gave, or in a copy that was once whole."""
    saved_step = sides.manifest.saved_step
    return is_damaged or (saved_step is not None and min(sides.diff.conflicts.values()) >= saved_step)


def _scores_to_take_back(sides: Sides, *, improves: bool) -> Chosen:
    """Other timings alone are worth a revision only where that is cheap."""
    scores = _old_scores(sides)
    return scores if improves or not all(map(is_measurement, scores)) else {}


def _rewrite_from(rest: Sides, *, improves: bool) -> int | None:
    """The step from which records are sent again: the first conflict, or the first point that the source has better."""
    steps = list(rest.diff.conflicts.values())
    better_from = _improvable_from(rest) if improves else None
    if better_from is not None:
        steps.append(better_from)
    return min(steps, default=None)


def _points_to_keep(sides: Sides, dead: Chosen) -> History:
    """The dead attempt's points, for the run's table."""
    points = sides.held.history.pick(dead)
    if (np.diff(points.steps) < 0).any():  # they are of several attempts, which the source tells apart with --join
        return points_lacking([sides.source, *as_runs(sides.source.abandoned)], points, sides.held.rounded).history
    return points


def _with_scores_moved(rest: Sides, first_step: int) -> tuple[Sides, History]:
    """Moves the scores that are in the way from the copy to the source, which sends them again. Returns them too."""
    in_the_way = _scores_in_the_way(rest, first_step)
    moved = rest.held.history.pick(in_the_way)
    if not len(moved):
        return rest, moved
    source = rest.source.replace(history=rest.source.history.with_endings(moved))
    return _without(rest._replace(source=source), in_the_way), moved


def _with_records_to_rewrite(sides: Sides, rest: Sides, leaving: Chosen, first_step: int) -> Chosen:
    """`leaving`, and the records that the source sends again. Logged times are given up only to mend a conflict."""
    again = _to_send_again(sides, first_step, leaving)
    if _has_better_times(sides):
        again = {name: points for name, points in again.items() if name in rest.diff.conflicts}
    return _union(leaving, again)


def _for_the_table(sides: Sides, histories: list[History], *, has_new_scores: bool) -> tuple[Attempt, ...]:
    """The attempts that the run's table gains: these points, and the final scores that a tracker will overwrite."""
    attempts = [Attempt(history, sides.held.rounded) for history in histories if len(history)]
    if has_new_scores:
        attempts += _old_summary(sides)
    return tuple(attempts)


def revise(sides: Sides, *, has_new_scores: bool, is_damaged: bool, improves: bool) -> Revision | None:
    """None if the copy needs no revision, or if none makes it a beginning of the source.

    `has_new_scores`: the source that the copy follows has changed its ending, so a difference is nobody's edit.
    `is_damaged`: this is surely the source's copy, so a conflict may be a hole in it.
    `improves`: taking points back is cheap, so it is also done for exact values and logged times.
    """
    first_dead_step, dead = _dead_attempt(sides)
    scores = _scores_to_take_back(sides, improves=improves) if has_new_scores else {}
    leaving = _union(dead, scores)
    rest = _without(sides, leaving)
    is_needed = rest is not sides or bool(rest.diff.conflicts)
    if rest.diff.conflicts and not _may_mend(rest, is_damaged=is_damaged):
        return None
    improves = improves and _can_improve(rest)
    rewrite_from = _rewrite_from(rest, improves=improves)
    if rewrite_from is not None:
        leaving = _with_records_to_rewrite(sides, rest, leaving, rewrite_from)
        rest = _without(sides, leaving)

    points = sides.held.history.pick(leaving)
    abandoned = [_points_to_keep(sides, dead), sides.held.history.pick(scores)]
    if improves and rewrite_from is not None:
        rest, moved = _with_scores_moved(rest, rewrite_from)
        if len(moved):
            points = History.interleave([points, moved])
            abandoned.append(moved)
    attempts = _for_the_table(sides, abandoned, has_new_scores=has_new_scores)
    if rest.diff.conflicts or not (len(points) or attempts or sides.manifest.is_retracting):
        return None
    return Revision(
        points,
        attempts,
        rest.held,
        rest.source,
        rest.diff,
        is_needed,
        abandoned_from=first_dead_step,
        exact_until=_exact_until(sides.source) if improves else None,
        brings_logged_times=improves and has_worse_times(sides.source, sides.manifest),
    )

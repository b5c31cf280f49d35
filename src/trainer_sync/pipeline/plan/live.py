"""What a live run lacks, and what `--live complete` adds to it: which points, under which names and times. No I/O."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...contract import Limits
from ...model import Bools, History, Ints, Note, Record, Run, counted, listed
from ...toolkit.conventions import CLOSING_KEYS
from ..assemble import SourceRun
from ..assemble.keys import select
from ..match.live import Live, Overlap
from ..match.live_names import has_splits_from_reading, respelled, trainer_key
from .names import plain_names
from .times import NOTICEABLE_MS

_NEVER = np.iinfo(np.int64).max


class Additions(NamedTuple):
    new: History
    """Under the live run's names."""
    left_out: int
    """How many points and scores the live run will still lack."""
    notes: list[Note]


def source_only(source: SourceRun, overlap: Overlap) -> Run:
    """The points and scores that a live run lacks. It has names of its own, so only --include and --exclude apply."""
    run = source.whole.replace(history=source.whole.history.pick(overlap.absent), scores=overlap.scores)
    return select(run, source.keys.model_copy(update={"rename": ()}))[0]


def count_values(run: Run) -> int:
    """How many points and final scores the run has."""
    return run.history.points + len(run.scores)


def without_final_values(absent: Run, source: Run) -> History:
    """Some loggers drop the closing values, and none sees what a script evaluates once its run is closed."""
    history = absent.history
    history = history.take(~(history.is_ending & (history.steps == source.history.highest_step)))
    return history.pick({name: None for name in history.series if name.removeprefix("train/") not in CLOSING_KEYS})


def _without_provisional(absent: Run, source: Run) -> Run:
    """Nothing can be taken back from a live run."""
    if source.status == "finished" or source.saved_step is None or source.history.highest_step <= source.saved_step:
        return absent
    return absent.replace(history=absent.history.take(absent.history.steps <= source.saved_step), scores={})


def _unfit_names(names: Collection[str], source: Run, live: Live, limits: Limits) -> list[str]:
    """Those that the live run has no curve for, and whose key the tracker refuses or takes for another metric's."""
    theirs = live.overlap.names
    held = [*live.run.history.series, *live.run.scores]
    owners = {trainer_key(name) if has_splits_from_reading(live.run) else name: "" for name in held}
    # Of `pass@1` and `pass_1`, the one that needs no respelling gets the key, whether or not it is sent now.
    for name in sorted((*source.history.series, *source.scores), key=lambda name: respelled(name, limits) != name):
        if name not in theirs.held:
            owners.setdefault(theirs.of(name), name)
    stored = plain_names(owners, limits)
    fit = {name for key, name in owners.items() if stored[key] == key} | theirs.held.keys()
    return [name for name in names if name not in fit]


def _without_holes(new: History, live: Live) -> History:
    """Only the points after each curve's end."""
    chosen: dict[str, Bools] = {}
    for name in new.series:
        their_steps = live.run.history.curve(live.overlap.names.of(name))[0]
        chosen[name] = new.curve(name)[0] >= their_steps.max(initial=-_NEVER)
    return new.pick(chosen)


def _with_epochs(new: History, source: History) -> History:
    """Where there is a summary, the epoch tells a row of the ending from the final scores."""
    epoch = source.epoch_key
    if not epoch or epoch not in source.series:
        return new
    rows = {name: np.isin(source.series[name].rows, new.times_ms[new.series[name].rows]) for name in new.series}
    along = np.isin(source.series[epoch].rows, new.times_ms[new.ending_rows])
    return source.pick(rows | {epoch: along | rows.get(epoch, False)})


def _at_its_pace(steps: Ints, live: History) -> Ints:
    """When the live run's logger would have come to these steps."""
    live_steps, first = np.unique(live.steps, return_index=True)
    times = np.maximum.accumulate(live.times_ms[first])
    pace = float(np.median(np.diff(times) / np.diff(live_steps))) if len(live_steps) > 1 else 1.0
    beyond = steps - np.clip(steps, live_steps[0], live_steps[-1])
    return np.asarray(np.interp(steps, live_steps, times) + beyond * pace).astype(np.int64)


def _between(times: Ints, after: int, before: int) -> Ints:
    """The nearest times that lie between the two, and rise by 1 ms a record as far as there is room."""
    ramp = np.arange(len(times))
    rising = np.maximum.accumulate(np.maximum(times - ramp, after + 1))
    return np.asarray(np.maximum(np.minimum(rising, before - len(times)) + ramp, after))


def fitting_times(new: History, live: History, now_ms: int, *, are_logged: bool) -> Ints:
    """Each record goes after the live run's at its step and earlier ones, and before those at later steps.

    Logged times stay where they fit. Others follow the live run's pace.
    """
    order = np.argsort(live.steps, kind="stable")
    live_times = np.maximum.accumulate(live.times_ms[order])
    gaps = live.steps[order].searchsorted(new.steps, "right")
    bounds = [0, *live_times.tolist(), _NEVER]
    paced = _at_its_pace(new.steps, live)
    times = new.times_ms.copy()
    by_gap = np.argsort(gaps, kind="stable")
    for rows in np.split(by_gap, np.flatnonzero(np.diff(gaps[by_gap])) + 1):
        after = bounds[gaps[rows[0]]]
        before = bounds[gaps[rows[0]] + 1]
        wanted = times[rows]
        if are_logged and (np.diff([after + 1, *wanted, before - 1]) >= 0).all():
            continue  # to the millisecond, by which a later push tells them from the logger's
        if not (are_logged and wanted.min() > after - NOTICEABLE_MS and wanted.max() - NOTICEABLE_MS < before):
            wanted = paced[rows]
            if wanted.max() > now_ms > after:  # nothing has happened in the future
                wanted = (after + (wanted - after) * ((now_ms - after) / (wanted.max() - after))).astype(np.int64)
        times[rows] = _between(wanted, after, before)
    return times


def _records(absent: Run, source: Run, limits: Limits) -> History:
    """The points, and the scores as one more record. Their times are the source's."""
    history = source.history
    new = absent.history
    if limits.summary:
        new = _with_epochs(new, replace(history, times_ms=np.arange(len(history))))
    new = replace(new, times_ms=history.times_ms[new.times_ms])
    if not absent.scores:
        return new
    scores = History.from_records([Record(history.highest_step, int(history.times_ms.max()), absent.scores)])
    return History.join([new, replace(scores, epoch_key=history.epoch_key, ending_rows=np.arange(1))])


def plan_completion(source: SourceRun, live: Live, limits: Limits, now_ms: int) -> Additions:
    whole = source.whole
    names = live.overlap.names
    # Until they are dated, the records' times are their rows' numbers in the source.
    numbered = whole.replace(history=replace(whole.history, times_ms=np.arange(len(whole.history))))
    everything = source_only(replace(source, whole=numbered), live.overlap)

    saved = _without_provisional(everything, whole)
    provisional = count_values(everything) - count_values(saved)
    text = (
        f"{counted(provisional, 'point')} after the checkpoint at step {whole.saved_step} left out, since a resume "
        "could abandon them and nothing can be taken back from a live run; --live copy makes a run that has them"
    )
    notes = Note.warning("live_provisional", text, provisional)

    unfit = _unfit_names([*saved.history.series, *saved.scores], whole, live, limits)
    text = f"left out, since the tracker refuses their names or has other metrics under them: {listed(unfit)}"
    notes += Note.warning("live_clash", text, len(unfit))
    changed = [name for name in saved.scores if name in names.held]
    text = f"the live run keeps the other values that it has for these final scores: {listed(changed)}"
    notes += Note.warning("live_other_scores", text, len(changed))
    scores = {name: value for name, value in saved.scores.items() if name not in (*unfit, *changed)}
    points = saved.history.pick({name: None for name in saved.history.series if name not in unfit})

    shown = points if limits.shows_repeated_steps else _without_holes(points, live)
    hidden = points.points - shown.points
    text = (
        f"{counted(hidden, 'point')} before or in the middle of the live run's curves left out, since its viewer "
        "would then hide all later ones; --live copy makes a whole run"
    )
    notes += Note.warning("live_holes", text, hidden)

    added = saved.replace(history=shown, scores=scores)
    new = _records(added, whole, limits) if count_values(added) else History()
    if len(new):
        times = fitting_times(new, live.run.history, now_ms, are_logged=not whole.times_estimated)
        new = replace(new, times_ms=times).renamed({name: names.of(name) for name in new.series})
    return Additions(new, count_values(everything) - count_values(added), notes)

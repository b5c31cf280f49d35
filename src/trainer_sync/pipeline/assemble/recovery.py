"""The points that a run's state lacks, each from the best evidence that has it."""

from dataclasses import replace

import numpy as np

from ...model import (
    EPOCH,
    Bools,
    Entry,
    Evidence,
    Fate,
    History,
    Ints,
    Note,
    Rank,
    Rounding,
    Run,
    Series,
    counted,
    listed,
)
from ...model.note import Level
from ...model.run import TIMES_TAG
from ...toolkit.conventions import as_trainer_history
from ...toolkit.lacking import Points, as_not_chosen, points_lacking
from ...toolkit.overlap import counterparts
from ..notes import remark
from .attempts import Sorted, sort_evidence
from .evidence import shared_points


def _left_behind(kind: str, level: Level, text: str, history: History, evidence: Evidence) -> Note:
    """The points that only an event file has are listed by the run's source, which knows the folder's other runs."""
    key = Points(history, evidence.rounded)
    entry = Entry("points", text, count=history.points, fate=Fate.NOT_CHOSEN, key=key)
    is_listed = evidence.rank == Rank.EVENT_FILE
    return Note.of(
        kind, level, text, history.points, facts={"file": evidence.label}, entry=None if is_listed else entry
    )


def _notes_of(evidence: Evidence, run: Run, recover: bool) -> list[Note]:
    """What could not be read in a log matters only where the run may lack it."""
    if run.status == "finished" or (len(evidence.history) and not recover):
        return []
    notes = [note.prefixed(f"{evidence.label}: ") for note in evidence.notes]
    return notes if recover else as_not_chosen(notes)


def _refusals(run: Run, found: Sorted, recover: bool) -> list[Note]:
    used, notes = {each.label for each in (*found.line, *found.dead_ends)}, []
    for evidence, why in found.refused:
        if evidence.is_found_outside:
            continue
        what = f"another training in {evidence.label}" if evidence.label in used else evidence.label
        text = f"{what} is left out, since {why}. To keep it as a run of its own, push it alone"
        goes_further = recover and evidence.history.highest_step > run.history.highest_step
        if evidence.label not in used and (evidence.fills or goes_further):
            notes.append(_left_behind("not_this_run", "warning", text, evidence.history, evidence))
        elif evidence.rank != Rank.EVENT_FILE:
            level: Level = "remark" if shared_points(run, evidence) else "warning"
            notes.append(_left_behind("not_this_run", level, text, evidence.history, evidence))
    return notes


def _without_repeated_evaluation(run: Run, evidence: Evidence) -> History:
    """Scripts evaluate once more after training. Where that gives the run's last results again, it is no new point."""
    history = evidence.history
    wanted = np.ones(len(history), np.bool_)
    # W&B keeps the closing row in its summary, so there the evaluation is no ending.
    is_afterwards = (history.steps == run.history.highest_step) & bool(len(run.history.ending_rows))
    # From the end, since the evaluations before a new one must stay to be paired with the run's.
    for row in np.flatnonzero(history.is_ending | is_afterwards)[::-1].tolist():
        record = history.between(row, row + 1)
        if any(name.startswith("eval/") for name in record.series):
            if len(points_lacking([run], record, evidence.rounded, is_own_log=True).history):
                break
            wanted[row] = False
    return history.take(wanted)


def _further(run: Run, have: History, evidence: Evidence) -> History:
    """What the evidence adds to the history so far, without the metrics that a later state would not go on with."""
    theirs, last = _without_repeated_evaluation(run, evidence), run.history.highest_step if len(run.history) else -1
    wanted: dict[str, Bools] = {}
    used, known = np.zeros(len(theirs), np.bool_), np.zeros(len(theirs), np.bool_)
    for name, (rows, _) in theirs.series.items():
        steps, is_new = theirs.steps[rows], name not in run.history.series
        if is_new and steps.min() < last and not evidence.fills:
            continue
        if name != EPOCH and name not in run.scores:
            wanted[name] = (counterparts(steps, have.curve(name)[0]) < 0) & ((steps >= last) | is_new)
            used[rows[wanted[name]]], known[rows[~wanted[name]]] = True, True
    if EPOCH in theirs.series:  # a step has one epoch, however many files print it and to how many digits
        (rows, epochs), (steps, had) = theirs.series[EPOCH], have.curve(EPOCH)
        settled = dict(zip(steps[steps >= last].tolist(), had[steps >= last].tolist(), strict=True))
        wanted[EPOCH], epochs = (used & ~known)[rows], epochs.copy()
        for at in np.flatnonzero(wanted[EPOCH] & np.isin(theirs.steps[rows], steps)).tolist():
            wanted[EPOCH][at] = theirs.steps[rows[at]] in settled
            epochs[at] = settled.get(int(theirs.steps[rows[at]]), 0)
        theirs = replace(theirs, series={**theirs.series, EPOCH: Series(rows, epochs)})
    return theirs.pick(wanted)


def _times(run: Run, more: History, evidence: Evidence) -> Ints:
    """The file's own, if both have true times. Otherwise the run goes on at its pace."""
    history = run.history
    if evidence.dated and not (run.times_estimated and len(history)):
        return more.times_ms
    if not len(history):
        return np.full(len(more), run.end_ms or evidence.written_ms)
    steps, times = np.maximum.accumulate(history.steps), history.times_ms
    rises = np.diff(steps) > 0
    pace = max(float(np.median(np.diff(times)[rises] / np.diff(steps)[rises])), 0) if rises.any() else 0
    return np.asarray(np.interp(more.steps, steps, times) + np.maximum(more.steps - steps[-1], 0) * pace, np.int64)


def _by_step(history: History, fixed: int) -> History:
    """With the records after the first `fixed` in the order of their steps, and each step's ending last."""
    order = np.append(np.arange(fixed), fixed + np.lexsort((history.is_ending[fixed:], history.steps[fixed:])))
    history = history.reordered(order)
    return as_trainer_history(replace(history, times_ms=np.maximum.accumulate(history.times_ms)))


def _precision(rounded: list[Rounding]) -> str:
    forms = list(dict.fromkeys(each.format for each in rounded if each.metric != EPOCH))
    words = {"g": "{} significant digits", "f": "{} decimal places", "e": "a mantissa of {} places"}
    said = (form if form == "float32" else words[form[-1]].format(form[1:-1]) for form in forms)
    return "rounded to " + " or ".join(said) if forms else "as exact as a state's"


def _roundings(more: History, evidence: Evidence) -> list[Rounding]:
    """The evidence's, for just the points that it gives."""
    first, last = int(more.steps.min()), more.highest_step
    return [
        each._replace(first_step=first, last_step=last)
        for each in evidence.rounded
        if each.metric in (None, *more.series)
    ]


def _not_in_state(run: Run, evidence: Evidence, rounded: list[Rounding]) -> list[Note]:
    """What the evidence has even beyond a run with all its further points."""
    lacking = points_lacking([run], evidence.history, [*rounded, *evidence.rounded], is_own_log=True).history
    if not (points := lacking.points):
        return []
    text = (
        f"{counted(points, 'point')} of {evidence.label} left out, since the state does not log them: "
        f"{listed(lacking.series)}. To keep them, push that file alone"
    )
    return [_left_behind("not_in_state", "remark", text, lacking, evidence)]


def _unrecovered(run: Run, more: History, evidence: Evidence, rounded: list[Rounding]) -> list[Note]:
    if not points_lacking([run], more, rounded, is_own_log=True).history.points:
        return []
    text = (
        f"{evidence.label} has {counted(more.points, 'further point')}, up to step {more.highest_step:,}, "
        "which --no-recover leaves out"
    )
    return [_left_behind("further", "remark", text, more, evidence)]


def _with_further_points(run: Run, history: History, rounded: list[Rounding], used: list[Evidence]) -> Run:
    history = _by_step(history, 0 if any(each.fills for each in used) else len(run.history))
    step, length = history.highest_step, max((*run.lengths[-1:], 0))
    ended = history.is_ending[-1] or step == length or (run.status == "finished" and step == run.history.highest_step)
    tags = {"trainer.progress": f"{step}/{length}"} if run.history.highest_step < step <= length else {}
    if run.tags.get(TIMES_TAG) == "logged" and not all(each.dated for each in used):
        tags[TIMES_TAG] = "mixed"
    return run.but(
        history=history,
        rounded=tuple(rounded),
        status="finished" if ended else "incomplete",
        end_ms=max(run.end_ms or 0, int(history.times_ms.max())),
        written_ms=max([run.written_ms or 0, *(each.written_ms for each in used)]),
        tags=run.tags | tags,
    )


def with_its_ending(run: Run, notes: list[Note]) -> tuple[Run, list[Note]]:
    """For a job that has ended after its newest state. Its last steps may have been recovered by now."""
    if not run.lacks_end:
        return run, notes
    if run.status == "finished":
        return run.but(lacks_end=False), [note for note in notes if note.kind != "state_lacks_end"]
    return run.but(status="finished"), notes


def recover(run: Run, wanted: bool) -> tuple[Run, list[Note]]:
    """The run with its further points and its abandoned attempts if those are wanted, and otherwise a note of them."""
    if not run.evidence:
        return run, []
    found = sort_evidence(run)
    notes = [note for each in (*found.unreadable, *found.line) for note in _notes_of(each, run, wanted)]
    notes += _refusals(run, found, wanted)
    history, rounded, used = run.history, list(run.rounded), []
    for evidence in found.line:
        more = _further(run, history, evidence)
        if not len(more):
            is_named = not (evidence.beside or evidence.fills or evidence.is_found_outside)
            notes += remark("joined", is_named, file=evidence.label)
            continue
        used.append(evidence)
        history = History.join([history, replace(more, times_ms=_times(run, more, evidence))])
        rounded += (roundings := _roundings(more, evidence))
        if wanted:
            precision = _precision(roundings)
            notes += remark("recovered", more.points, file=evidence.label, step=more.highest_step, precision=precision)
        else:
            notes += _unrecovered(run, more, evidence, rounded)
    for evidence in found.line:
        if wanted or evidence.rank != Rank.EVENT_FILE:
            notes += _not_in_state(run.but(history=history), evidence, rounded)
    run = run.but(evidence=())
    if not wanted:
        for evidence in found.dead_ends:
            points = counted(evidence.history.points, "abandoned point")
            text = f"{evidence.label} has {points}, which --no-recover leaves out"
            notes.append(_left_behind("further", "remark", text, evidence.history, evidence))
        return run, notes
    run = run.but(abandoned=(*run.abandoned, *found.abandoned))
    return _with_further_points(run, history, rounded, used) if used else run, notes

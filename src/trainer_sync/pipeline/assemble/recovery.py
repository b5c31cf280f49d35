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
from .attempts import SortedEvidence, sort_evidence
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


def _refusals(run: Run, files: SortedEvidence, recover: bool) -> list[Note]:
    used = {evidence.label for evidence in (*files.line, *files.dead_ends)}
    notes = []
    for evidence, why in files.refused:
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
    theirs = _without_repeated_evaluation(run, evidence)
    last = run.history.highest_step if len(run.history) else -1
    wanted: dict[str, Bools] = {}
    has_new_point = np.zeros(len(theirs), np.bool_)
    has_old_point = np.zeros(len(theirs), np.bool_)
    for name, (rows, _) in theirs.series.items():
        steps = theirs.steps[rows]
        is_new = name not in run.history.series
        if is_new and steps.min() < last and not evidence.fills:
            continue
        if name != EPOCH and name not in run.scores:
            wanted[name] = (counterparts(steps, have.curve(name)[0]) < 0) & ((steps >= last) | is_new)
            has_new_point[rows[wanted[name]]] = True
            has_old_point[rows[~wanted[name]]] = True
    if EPOCH in theirs.series:
        epochs, wanted[EPOCH] = _further_epochs(theirs, has_new_point & ~has_old_point, have, last)
        theirs = replace(theirs, series={**theirs.series, EPOCH: epochs})
    return theirs.pick(wanted)


def _further_epochs(theirs: History, is_new_record: Bools, have: History, last: int) -> tuple[Series, Bools]:
    """The evidence's epochs, and which of them to add.

    A step has one epoch, however many files print it and to how many digits. So the history's own value stays.
    """
    rows, epochs = theirs.series[EPOCH]
    own_steps, own_epochs = have.curve(EPOCH)
    settled = dict(zip(own_steps[own_steps >= last].tolist(), own_epochs[own_steps >= last].tolist(), strict=True))
    wanted = is_new_record[rows]
    epochs = epochs.copy()
    for at in np.flatnonzero(wanted & np.isin(theirs.steps[rows], own_steps)).tolist():
        step = int(theirs.steps[rows[at]])
        wanted[at] = step in settled
        epochs[at] = settled.get(step, 0)
    return Series(rows, epochs), wanted


def _times(run: Run, more: History, evidence: Evidence) -> Ints:
    """The times of the further points: the file's own, if it and the run have true times, or else estimates."""
    history = run.history
    if evidence.dated and not (run.times_estimated and len(history)):
        return more.times_ms
    if not len(history):
        return np.full(len(more), run.end_ms or evidence.written_ms)
    steps = np.maximum.accumulate(history.steps)
    times = history.times_ms
    rises = np.diff(steps) > 0
    pace = max(float(np.median(np.diff(times)[rises] / np.diff(steps)[rises])), 0) if rises.any() else 0
    return np.asarray(np.interp(more.steps, steps, times) + np.maximum(more.steps - steps[-1], 0) * pace, np.int64)


def _by_step(history: History, fixed: int) -> History:
    """With the records after the first `fixed` in the order of their steps, and each step's ending last."""
    order = np.append(np.arange(fixed), fixed + np.lexsort((history.is_ending[fixed:], history.steps[fixed:])))
    history = history.reordered(order)
    return as_trainer_history(replace(history, times_ms=np.maximum.accumulate(history.times_ms)))


def _precision(rounded: list[Rounding]) -> str:
    forms = list(dict.fromkeys(span.format for span in rounded if span.metric != EPOCH))
    words = {"g": "{} significant digits", "f": "{} decimal places", "e": "a mantissa of {} places"}
    descriptions = (form if form == "float32" else words[form[-1]].format(form[1:-1]) for form in forms)
    return "rounded to " + " or ".join(descriptions) if forms else "as exact as a state's"


def _roundings(more: History, evidence: Evidence) -> list[Rounding]:
    """The evidence's roundings, for just the points that it gives."""
    first = int(more.steps.min())
    last = more.highest_step
    return [
        span._replace(first_step=first, last_step=last)
        for span in evidence.rounded
        if span.metric in (None, *more.series)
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
    history = _by_step(history, 0 if any(evidence.fills for evidence in used) else len(run.history))
    step = history.highest_step
    length = max((*run.lengths[-1:], 0))
    ended = history.is_ending[-1] or step == length or (run.status == "finished" and step == run.history.highest_step)
    tags = {"trainer.progress": f"{step}/{length}"} if run.history.highest_step < step <= length else {}
    if run.tags.get(TIMES_TAG) == "logged" and not all(evidence.dated for evidence in used):
        tags[TIMES_TAG] = "mixed"
    return run.replace(
        history=history,
        rounded=tuple(rounded),
        status="finished" if ended else "incomplete",
        end_ms=max(run.end_ms or 0, int(history.times_ms.max())),
        written_ms=max([run.written_ms or 0, *(evidence.written_ms for evidence in used)]),
        tags=run.tags | tags,
    )


def with_its_ending(run: Run, notes: list[Note]) -> tuple[Run, list[Note]]:
    """For a job that has ended after its newest state. Its last steps may have been recovered by now."""
    if not run.lacks_end:
        return run, notes
    if run.status == "finished":
        return run.replace(lacks_end=False), [note for note in notes if note.kind != "state_lacks_end"]
    return run.replace(status="finished"), notes


def recover(run: Run, wanted: bool) -> tuple[Run, list[Note]]:
    """The run with its further points and its abandoned attempts if those are wanted, and otherwise a note of them."""
    if not run.evidence:
        return run, []
    files = sort_evidence(run)
    notes = [note for evidence in (*files.unreadable, *files.line) for note in _notes_of(evidence, run, wanted)]
    notes += _refusals(run, files, wanted)
    history = run.history
    rounded = list(run.rounded)
    used = []
    for evidence in files.line:
        more = _further(run, history, evidence)
        if not len(more):
            is_named = not (evidence.is_in_folder or evidence.fills or evidence.is_found_outside)
            notes += remark("joined", is_named, file=evidence.label)
            continue
        used.append(evidence)
        history = History.join([history, replace(more, times_ms=_times(run, more, evidence))])
        roundings = _roundings(more, evidence)
        rounded += roundings
        if wanted:
            precision = _precision(roundings)
            notes += remark("recovered", more.points, file=evidence.label, step=more.highest_step, precision=precision)
        else:
            notes += _unrecovered(run, more, evidence, rounded)
    for evidence in files.line:
        if wanted or evidence.rank != Rank.EVENT_FILE:
            notes += _not_in_state(run.replace(history=history), evidence, rounded)
    run = run.replace(evidence=())
    if not wanted:
        for evidence in files.dead_ends:
            points = counted(evidence.history.points, "abandoned point")
            text = f"{evidence.label} has {points}, which --no-recover leaves out"
            notes.append(_left_behind("further", "remark", text, evidence.history, evidence))
        return run, notes
    run = run.replace(abandoned=(*run.abandoned, *files.abandoned))
    if used:
        run = _with_further_points(run, history, rounded, used)
    return run, notes

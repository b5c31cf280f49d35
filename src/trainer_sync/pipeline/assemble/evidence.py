"""Whether a log or an event file is of the same attempt at the same training as a run."""

import numpy as np

from ...model import Evidence, Run, listed
from ...toolkit.arguments import fixed_arguments
from ...toolkit.attempts import has_other_timings, parting_step
from ...toolkit.conventions import LOSS, is_measurement
from ...toolkit.overlap import counterparts, overlap, same_pace

COPYING_MS = 5000
"""Copying a folder writes its files in any order, but within a moment."""


def _extra_step(run: Run, evidence: Evidence) -> int | None:
    """A step that the run has passed without logging what the evidence has there."""
    ours = run.history
    theirs = evidence.history.body
    for name in sorted(ours.series.keys() & theirs.series.keys() - {ours.epoch_key}):
        steps = np.unique(theirs.curve(name)[0])
        own_steps = ours.curve(name)[0]
        extra = steps[(counterparts(steps, own_steps) < 0) & (steps < ours.highest_step) & (steps > own_steps.min())]
        if len(extra) and not is_measurement(name) and not evidence.fills:
            return int(extra[0])
    return None


def _continues(run: Run, evidence: Evidence) -> bool:
    """Whether it begins where a resume from the run's state would, and was written after that."""
    ours = run.history.curve(LOSS)[0]
    theirs = evidence.history.curve(LOSS)[0]
    if not evidence.is_in_folder or not len(theirs) or not same_pace(run.history, evidence.history):
        return False
    # Where the run's times are estimates, they end at the time of its state's file.
    began = evidence.history.times_ms[0] if evidence.dated and not run.times_estimated else evidence.written_ms
    if evidence.dated and run.times_estimated:
        began = max(began, run.end_ms or 0)  # a copied state is newer than any event
    if began < (run.end_ms or 0) - COPYING_MS:
        return False
    if not len(ours):
        return bool(evidence.lengths and evidence.lengths == run.lengths)
    spacing = theirs[1] - theirs[0] if len(theirs) > 1 else ours[-1] - (ours[-2] if len(ours) > 1 else 0)
    return bool(run.history.highest_step < theirs[0] <= ours[-1] + spacing)


def other_arguments(run: Run, evidence: Evidence) -> list[str]:
    """The names of the arguments in which the two differ. Only numbers count, since the Trainer respells all else."""
    names = []
    for name, theirs in fixed_arguments(evidence.arguments).items():
        ours = run.arguments.get(name)
        if isinstance(ours, int | float) and isinstance(theirs, int | float) and ours != theirs:
            names.append(name)
    return names


def _has_other_length(run: Run, evidence: Evidence) -> bool:
    return bool(run.lengths and evidence.lengths) and set(run.lengths).isdisjoint(evidence.lengths)


def shared_points(run: Run, evidence: Evidence) -> int:
    return overlap(run.history, evidence.history, run.rounded + evidence.rounded).agreed


def why_another_job(run: Run, evidence: Evidence) -> str | None:
    """Why the evidence is not this run's, if it is not."""
    ours = run.history
    theirs = evidence.history
    shared = overlap(ours, theirs, run.rounded + evidence.rounded)
    step = _extra_step(run, evidence) if shared.conflict is None else shared.conflict
    if step is not None:
        return f"it differs from this run at step {step:,}"
    if not shared.agreed:
        if names := other_arguments(run, evidence):
            return f"it was trained with other arguments: {listed(names)}"
        longer = not (run.lengths and evidence.lengths) or evidence.lengths[-1] >= run.lengths[-1]
        return None if longer and _continues(run, evidence) else "it shares no point with this run"
    if _has_other_length(run, evidence):
        return f"it is of a training for {evidence.lengths[-1]:,} steps, not {run.lengths[-1]:,}"
    ended = len(ours) and ours.is_ending[-1] and ours.last_step not in theirs.steps[theirs.ending_rows]
    if ended and theirs.highest_step > ours.last_step and len(evidence.lengths) < 2:
        return f"it goes on past step {ours.last_step:,}, where this run has ended"
    return None


def _save_steps(run: Run) -> int | None:
    every = run.params.get("save_steps")
    strategy = str(run.params.get("save_strategy", "steps"))
    return int(every) if strategy.lower().endswith("steps") and isinstance(every, int | float) and every >= 1 else None


def _last_save_before(run: Run, step: int) -> int:
    """The last step before this one at which the job may have saved a checkpoint."""
    if every := _save_steps(run):
        return (step - 1) // every * every
    return int(run.history.steps[run.history.steps < step].max(initial=0))


def _has_other_schedule(run: Run, evidence: Evidence) -> bool:
    theirs = evidence.history.pick({name: None for name in evidence.history.series if name.endswith("/learning_rate")})
    return parting_step(run.history, theirs, run.rounded + evidence.rounded) is not None


def _first_difference(run: Run, evidence: Evidence) -> int | None:
    """The first step at which the evidence has another value than the run, or a point that the run has not."""
    steps = (parting_step(run.history, evidence.history, run.rounded + evidence.rounded), _extra_step(run, evidence))
    return min((step for step in steps if step is not None), default=None)


def left_at(run: Run, evidence: Evidence) -> int | None:
    """If the evidence is of an attempt that was killed, and the job has gone on from an earlier step: that step."""
    ours = run.history
    theirs = evidence.history
    rounded = run.rounded + evidence.rounded
    if evidence.fills or len(theirs.ending_rows) or evidence.written_ms > (run.written_ms or 0) + COPYING_MS:
        return None
    parting = _first_difference(run, evidence)
    if parting is None or _has_other_length(run, evidence):
        return None
    step = _last_save_before(run, parting)
    before = theirs.take(theirs.steps <= step)
    if step <= 0 or not same_pace(ours, theirs) or has_other_timings(before, ours, rounded):
        return None
    if not overlap(ours, before, rounded).agreed:
        # It was itself a resume, and was killed before it saved. Only its place and its schedule speak for it.
        is_resume = evidence.is_in_folder and not (_has_other_schedule(run, evidence) or other_arguments(run, evidence))
        return step if is_resume else None
    # A sibling with the same seed parts from the run at any step, and lives to save further checkpoints.
    has_saved_since = _save_steps(run) and _last_save_before(run, theirs.highest_step) > step
    return None if has_saved_since and not evidence.is_in_folder else step


def belongs(run: Run, evidence: Evidence) -> bool:
    """Whether the evidence is of this job, in its surviving line or in an attempt that was abandoned."""
    return why_another_job(run, evidence) is None or left_at(run, evidence) is not None

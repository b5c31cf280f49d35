"""Whether a log or an event file is of the same attempt at the same training as a run."""

import numpy as np

from ...model import Evidence, Run
from ...toolkit.conventions import LOSS, is_measurement
from ...toolkit.overlap import counterparts, overlap, same_pace

COPYING_MS = 5000
"""Copying a folder writes its files in any order, but within a moment."""


def _extra_step(run: Run, evidence: Evidence) -> int | None:
    """A step that the run has passed without logging what the evidence has there."""
    ours, theirs = run.history, evidence.history.body
    for name in sorted(ours.series.keys() & theirs.series.keys() - {ours.epoch_key}):
        steps, known = np.unique(theirs.curve(name)[0]), ours.curve(name)[0]
        extra = steps[(counterparts(steps, known) < 0) & (steps < ours.highest_step) & (steps > known.min())]
        if len(extra) and not is_measurement(name) and not evidence.fills:
            return int(extra[0])
    return None


def _continues(run: Run, evidence: Evidence) -> bool:
    """Whether it begins where a resume from the run's state would, and was written after that."""
    ours, theirs = run.history.curve(LOSS)[0], evidence.history.curve(LOSS)[0]
    if not evidence.beside or not len(theirs) or not same_pace(run.history, evidence.history):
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


def shared_points(run: Run, evidence: Evidence) -> int:
    return overlap(run.history, evidence.history, run.rounded + evidence.rounded).agreed


def why_another_job(run: Run, evidence: Evidence) -> str | None:
    """Why the evidence is not this run's, if it is not."""
    ours, theirs = run.history, evidence.history
    shared = overlap(ours, theirs, run.rounded + evidence.rounded)
    if (step := _extra_step(run, evidence) if shared.conflict is None else shared.conflict) is not None:
        return f"it differs from this run at step {step:,}"
    if not shared.agreed:
        longer = not (run.lengths and evidence.lengths) or evidence.lengths[-1] >= run.lengths[-1]
        return None if longer and _continues(run, evidence) else "it shares no point with this run"
    if run.lengths and evidence.lengths and not set(run.lengths) & set(evidence.lengths):
        return f"it is of a training for {evidence.lengths[-1]:,} steps, not {run.lengths[-1]:,}"
    ended = len(ours) and ours.is_ending[-1] and ours.last_step not in theirs.steps[theirs.ending_rows]
    if ended and theirs.highest_step > ours.last_step and len(evidence.lengths) < 2:
        return f"it goes on past step {ours.last_step:,}, where this run has ended"
    return None

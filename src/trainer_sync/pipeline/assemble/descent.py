"""A job that was resumed into a new folder: whether one run goes on from another, and the one run that they make."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from ...model import Manifest, Run
from ...model.run import TIMES_TAG
from ...toolkit.arguments import fixed_arguments, model_settings
from ...toolkit.lacking import points_lacking
from ...toolkit.overlap import is_prefix
from ..notes import remark
from .evidence import COPYING_MS


def shows_descent(child: Manifest, parent: Manifest) -> bool:
    """With a fixed seed equal rows prove nothing, so it takes inherited timings or a path. The rows must agree too."""
    if child.first_timings and parent.first_timings:
        return child.first_timings == parent.first_timings
    return parent.origin in child.resumed_from or parent.output_dir in child.resumed_from


def was_silent(parent_written_ms: int | None, child_began_ms: int | None) -> bool:
    """Whether the old job has logged nothing since the new one began."""
    return (parent_written_ms or 0) <= (child_began_ms or 0) + COPYING_MS


def last_written_ms(run: Run) -> int:
    """When the run's own files were last written. A log from elsewhere may be the child's too."""
    return max([run.written_ms or 0, *(evidence.written_ms for evidence in run.evidence if evidence.is_in_folder)])


def _settings(run: Run) -> dict[str, object]:
    return fixed_arguments(run.arguments) | model_settings(run.params, run.arguments)


def inherits(child: Run, parent: Run) -> bool:
    """Whether the child has all of the parent's state, and is trained in the same way."""
    ours = _settings(child)
    theirs = _settings(parent)
    if any(repr(ours[name]) != repr(theirs[name]) for name in ours.keys() & theirs.keys()):
        return False
    if child.lengths[-1:] != parent.lengths[-1:] or (child.saved_step or 0) <= (parent.saved_step or 0):
        return False
    return is_prefix(parent.history.body, child.history.body)


def _with_times_of(parent: Run, run: Run) -> Run:
    """The parent's files have the times of the records that the child has inherited."""
    if parent.times_estimated and not run.times_estimated:
        return run
    inherited = parent.history.body.times_ms
    times = run.history.times_ms.copy()
    rows = np.flatnonzero(~run.history.is_ending)[: len(inherited)]
    times[rows] = inherited
    is_whole = parent.tags.get(TIMES_TAG) == "logged" and not run.times_estimated
    if parent.times_estimated:
        basis = "estimated"
    elif is_whole:
        basis = "logged"
    else:
        basis = "mixed"
    return run.replace(
        history=replace(run.history, times_ms=np.maximum.accumulate(times)),
        start_ms=parent.start_ms,
        tags=run.tags | {TIMES_TAG: basis},
        notes=[note for note in run.notes if note.kind != "times_estimated" or not is_whole],
    )


def _with_scores_of(parent: Run, run: Run) -> Run:
    """The run with the scores of the checkpoints that have stayed in the old folder."""
    scores = points_lacking([run], parent.history.take(parent.history.is_ending), ()).history
    return run.replace(history=run.history.with_endings(scores)) if len(scores) else run


def _continued(parent: Run, run: Run) -> Run:
    run = _with_scores_of(parent, _with_times_of(parent, run))
    own_texts = set(map(repr, run.texts))
    return run.replace(
        name=parent.name,
        texts=[text for text in parent.texts if repr(text) not in own_texts] + run.texts,
        evidence=(*parent.evidence, *run.evidence),
        earlier_origins=(*parent.earlier_origins, *filter(None, [parent.origin]), *run.earlier_origins),
        log_folders=tuple(dict.fromkeys((*parent.log_folders, *run.log_folders))),
        uncarried={
            kind: parent.uncarried.get(kind, 0) + run.uncarried.get(kind, 0)
            for kind in parent.uncarried | run.uncarried
        },
        notes=[*(note for note in parent.notes if note.level == "warning"), *run.notes],
    )


def with_ancestors(ancestors: Sequence[Run], run: Run) -> Run:
    """The job under its first folder's name, whenever it is first pushed. The ancestors come oldest first."""
    whole = ancestors[0]
    for child in (*ancestors[1:], run):
        whole = _continued(whole, child)
    *names, last = (PurePath(attempt.origin or attempt.name).name for attempt in (*ancestors, run))
    return whole.replace(notes=whole.notes + remark("resumed_out_of", names=names, last=last))

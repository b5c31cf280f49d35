"""Whether a source run and a held run are one job. docs/reference/matching.md has these rules in prose.

With a fixed seed, different jobs share long stretches of history, so agreement alone proves little.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from ...model import Manifest, Note, Run
from ...toolkit.arguments import LENGTH, fixed_arguments, model_settings
from ..assemble import SourceRun
from ..assemble.descent import was_silent
from ..assemble.identity import history_digest
from ..assemble.keys import select
from ..notes import warning
from .diff import Diff
from .params import as_text, compare_params
from .revision import Revision

RECORDS_THAT_PROVE_IDENTITY = 10
_VALUES_THAT_PROVE_A_RENAME = 3
_SCHEDULE = re.compile(r"(?<![a-z])(epoch|learning_rate|lr|step|progress)(?![a-z])", re.IGNORECASE)
"""The metrics that follow from the arguments, and so are equal in jobs of any seed."""
_MASKED = re.compile(r"<[A-Z_.-]+>|\*\*\*")


@dataclass
class Comparison:
    """A source run beside a held one."""

    run: SourceRun
    manifest: Manifest
    diff: Diff
    stored: Run | None
    """The held run as read back; None if its manifest settled the question."""

    @property
    def lengths(self) -> tuple[int, ...]:
        """The held run's planned lengths. The first release's manifests lack them."""
        return self.manifest.lengths or (self.stored.replace(manifest=None).lengths if self.stored else ())

    def after(self, revision: Revision | None) -> "Comparison":
        """The comparison as it will be once the revision's points are taken back."""
        return replace(self, diff=revision.diff, stored=revision.kept) if revision else self


def begins_with(run: SourceRun, held: Manifest) -> bool:
    """Whether the digests prove that the source has the history which the manifest describes, and perhaps more."""
    if held.records >= run.manifest.records:
        return held.history == run.manifest.history
    return held.history == history_digest(run.whole.history.body.between(0, held.records))


def by_digests(run: SourceRun, held: Manifest) -> Comparison | None:
    """The comparison, if the manifest alone proves that the destination holds a beginning of the source."""
    ours = run.manifest
    history = run.whole.history
    has_ending = ours.ending in (None, held.ending)
    proves_nothing = held.options.step_key or held.writing or held.pending or held.params != ours.params
    has_stale_params = held.kept_params and held.version < 3  # they can now follow the source
    if proves_nothing or has_stale_params or (held.ending and not has_ending) or not begins_with(run, held):
        return None
    diff = Diff(agreed=min(held.records, ours.records))
    if held.history != ours.history or not has_ending:
        is_ending = history.is_ending
        unsent = np.where(is_ending, not has_ending, np.cumsum(~is_ending) > diff.agreed)
        if unsent.any() and not (unsent | is_ending)[unsent.argmax() :].all():  # an ending that training has passed
            return None
        # Key options drop records, so the rows are followed through them by number.
        view = select(run.whole.replace(history=replace(history, times_ms=np.arange(len(history)))), held.options)[0]
        for name, (rows, _) in view.history.series.items():
            if (chosen := unsent[view.history.times_ms[rows]]).any():
                diff.absent[name] = chosen
            if len(later := rows[chosen & ~is_ending[view.history.times_ms[rows]]]):
                diff.behind[name] = int(view.history.steps[later[0]])
        diff.scores = {} if has_ending else view.scores
    return Comparison(run, held, diff, None)


def has_its_stored_points(run: SourceRun) -> bool:
    """Whether a source that is one of our copies has just the steps and values that its manifest describes."""
    stored = run.whole.manifest
    return stored is not None and (stored.history, stored.ending) == (run.manifest.history, run.manifest.ending)


def is_comparable(name: str, ours: object, held: object) -> bool:
    """False if a secret was masked in either value, or the destination has cut the value short."""
    mine = as_text(name, ours)
    theirs = str(held)
    return not (_MASKED.search(mine + theirs) or (len(theirs) >= 250 and mine.startswith(theirs)))


def _changed_arguments(comparison: Comparison, *also: str) -> list[str]:
    """The arguments that both have with other values, of those that no resume changes."""
    run = comparison.run
    held = comparison.manifest
    stored = comparison.stored
    if stored is None or not (run.manifest.arguments and held.arguments):
        return []
    ours = run.whole.arguments or run.whole.params  # a migrated run has only its params
    proven = run.manifest.fixed_arguments == held.fixed_arguments
    compared = ({} if proven else fixed_arguments(ours)) | {name: ours[name] for name in also if name in ours}
    changed = (name for name in compare_params(compared, stored.params)[1] if name not in held.kept_params)
    return [name for name in changed if is_comparable(name, ours[name], stored.params.get(name))]


def _has_another_model(comparison: Comparison) -> bool:
    """Whether the model's settings differ. Between folders, those in its config files count as arguments."""
    run = comparison.run.whole
    stored = comparison.stored
    if stored is None or not run.trainer or run.id:
        return False
    ours = model_settings(run.params, run.arguments)
    held = stored.params | stored.replace(trainer=True).flat_params
    changed = (name for name in compare_params(ours, held)[1] if name not in comparison.manifest.kept_params)
    return any(is_comparable(name, ours[name], held.get(name)) for name in changed)


def _has_ended_sooner(comparison: Comparison) -> bool:
    """Whether the source is a rerun that has stopped early, and not the held run before it was trained on.

    Only timings tell the two apart. Without any, it is a rerun if it has final scores, which would else be left out.
    """
    run = comparison.run
    held = comparison.manifest
    diff = comparison.diff
    is_as_long = (run.manifest.lengths or ())[-1:] == comparison.lengths[-1:]
    if not (is_as_long and run.whole.ends_here and diff.ahead and diff.superseded) or run.whole.id:
        return False
    if run.manifest.first_timings and held.first_timings:
        return run.manifest.first_timings != held.first_timings
    return bool(run.whole.scores)


def _resumed(comparison: Comparison) -> bool:
    """Whether the lengths are equal, or the shorter run was resumed into the longer."""
    ours = comparison.run.manifest.lengths or ()
    theirs = comparison.lengths
    diff = comparison.diff
    if not (ours and theirs) or ours[-1] == theirs[-1]:
        return True
    if ours[-1] in theirs:  # a snapshot from before the resume, unless it has an end of its own
        return not (diff.absent or diff.scores or diff.superseded)
    if comparison.run.whole.manifest:  # a migrated run knows all its lengths
        return theirs[-1] in ours
    return ours[-1] > theirs[-1] and not (diff.ahead and comparison.manifest.status == "finished")


def _other_metrics(comparison: Comparison) -> bool:
    """Whether each has a metric that the other lacks at steps which both cover."""
    ours = comparison.run.under(comparison.manifest.options).history
    theirs = (comparison.stored or comparison.run.chosen).history
    shared = min(ours.highest_step, theirs.highest_step)
    return not comparison.manifest.writing and all(
        any(step <= shared and name not in other.series for name, step in first_missing_steps.items())
        for first_missing_steps, other in ((comparison.diff.behind, theirs), (comparison.diff.ahead, ours))
    )


def _first_difference(comparison: Comparison) -> list[Note]:
    """Of the metrics that part first, a loss says more than a schedule or an epoch."""
    conflicts = comparison.diff.conflicts
    metric = min(conflicts, key=lambda name: (conflicts[name], "loss" not in name, bool(_SCHEDULE.search(name))))
    ours, theirs = comparison.diff.conflicting_points[metric]
    return warning(
        "forked",
        step=conflicts[metric],
        metric=metric,
        ours=ours.value,
        our_step=ours.step,
        theirs=theirs.value,
        their_step=theirs.step,
    )


def why_another_job(comparison: Comparison) -> list[Note]:
    """Why a run from the same folder is another job, if it is."""
    if comparison.diff.conflicts:
        return _first_difference(comparison)
    if changed := _changed_arguments(comparison):
        return warning("forked_by_arguments", names=changed)
    if not _resumed(comparison):
        return warning(
            "forked_by_length", ours=(comparison.run.manifest.lengths or ())[-1], theirs=comparison.lengths[-1]
        )
    if _has_ended_sooner(comparison):
        return warning("forked_by_ending", step=comparison.run.whole.history.highest_step)
    if comparison.run.whole.trainer and not comparison.run.whole.id and _other_metrics(comparison):
        return warning("forked_by_metrics", step=min(*comparison.diff.behind.values(), *comparison.diff.ahead.values()))
    return []


def could_be_copy(run: SourceRun, held: Manifest) -> bool:
    """False if the manifests alone rule out a run from another folder. That spares reading a whole sweep."""
    ours = run.manifest
    mine = ours.fixed_arguments
    theirs = held.fixed_arguments
    return not (
        (ours.lengths and held.lengths and ours.lengths[-1] != held.lengths[-1])
        or (ours.output_dir and held.output_dir and ours.output_dir != held.output_dir)
        or (mine and theirs and mine[0] == theirs[0] and mine != theirs)
        # An interrupted run is what its write was meant to make it, not the part that happened to arrive.
        or (held.writing and not (begins_with(run, held) and held.ending in (None, ours.ending)))
    )


def _is_snapshot(comparison: Comparison) -> bool:
    """Whether one is the other at an earlier moment: it lacks only what came later, and had not ended."""
    held = comparison.manifest
    diff = comparison.diff
    if held.writing:
        return True
    if (diff.behind and (diff.ahead or held.status == "finished")) or (diff.ahead and comparison.run.whole.ends_here):
        return False
    if comparison.stored is None:
        return True
    shared = min(comparison.run.whole.history.highest_step, comparison.stored.history.highest_step)
    contradicted = (diff.absent or diff.scores) and not diff.behind and any(step >= shared for step in diff.old_ending)
    return not contradicted and all(step >= shared for step in (*diff.behind.values(), *diff.ahead.values()))


def _agrees_enough(comparison: Comparison) -> bool:
    """Whether two runs from different folders have so much in common that no further evidence is needed."""
    ours = comparison.run.manifest
    held = comparison.manifest
    diff = comparison.diff
    return (
        not (diff.behind or diff.ahead)
        or held.history == ours.history
        or diff.agreed >= RECORDS_THAT_PROVE_IDENTITY
        or (held.arguments is not None and held.arguments == ours.arguments)
    )


def has_the_same_times(source: Run, stored: Run) -> bool:
    """Whether both have logged their shared points at the same moments. No rerun does that."""
    names = source.history.series.keys() & stored.history.series.keys()
    if not (names and source.has_logged_times and stored.has_logged_times):
        return False
    for name in names:
        our_rows = source.history.series[name].rows
        their_rows = stored.history.series[name].rows
        shared = min(len(our_rows), len(their_rows))
        shift_ms = stored.history.times_ms[their_rows[:shared]] - source.history.times_ms[our_rows[:shared]]
        if ((shift_ms < 0) | (shift_ms > our_rows[:shared])).any():  # a write makes times rise by 1 ms a row
            return False
    return True


def continues_exactly(comparison: Comparison) -> bool:
    """Whether the source goes on from the held run, with its params and timings, and from values that are telling."""
    source = comparison.run.whole
    stored = comparison.stored
    diff = comparison.diff
    if stored is None or diff.ahead or diff.retimed or compare_params(source.params, stored.params)[1]:
        return False
    values = set[float]()
    for name, series in stored.history.series.items():
        if not _SCHEDULE.search(name):
            finite = series.values[np.isfinite(series.values)]
            values.update(finite[finite != np.round(finite)].tolist())
    return len(values) >= _VALUES_THAT_PROVE_A_RENAME


def is_copy(comparison: Comparison) -> bool:
    """Whether a run from another folder is this job, moved or copied."""
    return _agrees_enough(comparison) and is_uncontradicted(comparison)


def is_uncontradicted(comparison: Comparison) -> bool:
    """Whether nothing says that a run from another folder is another job."""
    run = comparison.run
    diff = comparison.diff
    has_id = run.whole.id and not run.whole.manifest
    return (
        not (diff.conflicts or _changed_arguments(comparison, "output_dir", *LENGTH) or _has_another_model(comparison))
        and len({*(run.manifest.lengths or ())[-1:], *comparison.lengths[-1:]}) < 2
        and bool(has_id or _is_snapshot(comparison))
    )


def _is_trained_alike(comparison: Comparison) -> bool:
    """Whether both runs have the same length, arguments and model."""
    lengths = {*(comparison.run.manifest.lengths or ())[-1:], *comparison.lengths[-1:]}
    return len(lengths) < 2 and not (_changed_arguments(comparison, *LENGTH) or _has_another_model(comparison))


def is_heir(comparison: Comparison, *, abandons: bool) -> bool:
    """Whether a run that descends from the held one is that job, resumed into a new folder, and no branch of it."""
    run = comparison.run.whole
    held = comparison.manifest
    diff = comparison.diff
    if held.status == "finished" or diff.conflicts or diff.ahead or not _is_trained_alike(comparison):
        return False
    return not abandons or was_silent(held.written_ms, run.resumed_ms or run.written_ms)


def is_catching_up(comparison: Comparison) -> bool:
    """Whether a resume into a new folder has yet to pass or contradict what the dead attempt logged."""
    run = comparison.run.whole
    held = comparison.manifest
    diff = comparison.diff
    if "finished" in (held.status, run.status) or diff.conflicts or not diff.ahead or not _is_trained_alike(comparison):
        return False
    has_its_checkpoint = held.saved_step is not None and (run.saved_step or 0) >= held.saved_step
    return has_its_checkpoint and was_silent(held.written_ms, run.resumed_ms or run.written_ms)


def is_ancestor(comparison: Comparison) -> bool:
    """Whether the held run went on from this one's last checkpoint, after this one fell silent."""
    run = comparison.run.under(comparison.manifest.options)
    held = comparison.manifest
    if run.status == "finished" or run.saved_step is None or run.saved_step >= (held.saved_step or 0):
        return False
    is_inherited = all(step >= run.saved_step for step in comparison.diff.conflicts.values())
    return is_inherited and (run.written_ms or 0) < (held.written_ms or 0) and _is_trained_alike(comparison)

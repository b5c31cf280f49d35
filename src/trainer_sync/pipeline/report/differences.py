"""What `verify` says of a match."""

from collections import Counter, defaultdict

import numpy as np

from ...contract import Limits
from ...model import KINDS, Note, Outcome, Rounding, Run
from ...options import Options
from ...toolkit.conventions import is_measurement
from ...toolkit.overlap import agree
from ..assemble import SourceRun
from ..match import Match
from ..match.diff import Curve, Diff, curves
from ..match.files import Missing
from ..match.params import compare_params
from ..notes import as_notes, remark, warning
from ..plan.labels import STATUS_TAG
from ..plan.params import stored_params, stored_tags
from ..plan.points import count_points, forced_changes
from .verdicts import LOSSES, unread

_MOST_LINES = 50


def _faults(name: str, ours: Curve, theirs: Curve, rounded: list[Rounding]) -> dict[str, list[str]]:
    """One metric's faults by kind, each with its step."""
    wanted: dict[int, Counter[int]] = defaultdict(Counter)
    held: dict[int, Counter[int]] = defaultdict(Counter)
    for points, curve in ((wanted, ours), (held, theirs)):
        for step, bits in curve.pairs(curve.body):
            points[step][bits] += 1
    faults: dict[str, list[str]] = defaultdict(list)
    last = max(wanted, default=None)
    for step in sorted(wanted.keys() | held.keys()):
        lacking = list((wanted[step] - held[step]).elements())
        for bits in (held[step] - wanted[step]).elements():
            if wanted[step][bits]:
                faults["doubled"].append(str(step))
            elif lacking:
                theirs_value, value = np.array([[bits], [lacking.pop()]]).view(np.float64)
                if not (is_measurement(name) or agree(name, np.array([step]), value, theirs_value, rounded)[0]):
                    faults["different"].append(f"{step} ({theirs_value.item()!r}, not {value.item()!r})")
            elif last is not None and step <= last:
                faults["extra"].append(str(step))
        faults["missing"] += [str(step)] * len(lacking)
    return faults


def _doubled(ours: Curve, theirs: Curve, held: Run, *, once_a_step: bool) -> list[str]:
    """Doubles that agreement lets pass: an epoch, or a point in an ending or after the source's last."""
    # A later ending may well repeat a value of the curve, as evaluate() does after train(); it never repeats a time.
    checked = np.setdiff1d(np.arange(len(theirs.steps)), theirs.body[: len(ours.body)], assume_unique=True)
    times = held.history.times_ms[theirs.rows]
    unique, counts = np.unique(times, return_counts=True)
    steps = set(theirs.steps[checked[np.isin(times[checked], unique[counts > 1])]].tolist())
    further = theirs.body[len(ours.body) :]
    if once_a_step:
        further = checked[~held.history.is_ending[theirs.rows[checked]]]
    if len(further):
        wanted = Counter(ours.pairs(np.append(ours.body, ours.ending)))
        found = Counter(theirs.pairs(np.concatenate([np.union1d(theirs.body, further), theirs.ending])))
        steps |= {pair[0] for pair in theirs.pairs(further) if 0 < wanted[pair] < found[pair]}
    return [str(step) for step in sorted(steps)]


def _point_differences(run: Run, held: Run, diff: Diff, one_epoch_a_step: bool) -> list[Note]:
    ours_ending, theirs_ending, notes = run.history.is_ending, held.history.is_ending, []
    for name in dict.fromkeys((*run.history.series, *run.scores)):
        ours, theirs = curves(run, held, name, ours_ending, theirs_ending)
        faults: dict[str, list[str]] = {}
        if name in diff.conflicts or name in diff.absent:
            faults = _faults(name, ours, theirs, [*run.rounded, *held.rounded])
            if name in diff.absent:
                faults["missing"] += map(str, ours.steps[ours.ending[diff.absent[name][ours.ending]]].tolist())
            if not any(faults.values()):
                notes += warning("points_reordered", metric=name, step=diff.conflicts[name])
        elif len(theirs.steps) > len(ours.body):
            once = one_epoch_a_step and name == held.history.epoch_key and not run.unordered
            faults = {"doubled": _doubled(ours, theirs, held, once_a_step=once)}
        for fault, steps in faults.items():
            notes += warning("points_differ", metric=name, fault=fault, names=steps)
    for name, value in diff.scores.items():
        kind = "score_differs" if name in held.scores else "score_missing"
        notes += warning(kind, metric=name, ours=value, theirs=held.scores.get(name))
    return notes


def _label_differences(run: Run, stored: Run, match: Match, limits: Limits) -> list[Note]:
    tags, said = stored_tags(run, limits)
    if match.kind == "original":  # it has its tags as they were, and none of ours
        tags, said = {name: value for name, value in run.tags.items() if name != STATUS_TAG}, []
    # A run that is followed is `running` in the destination, and an older snapshot says nothing of the run's end.
    is_open = match.kind == "ahead" or {run.status, stored.status} <= {"running", "incomplete"}
    changed = [name for name, value in tags.items() if stored.tags.get(name) != value and match.kind != "ahead"]
    notes = [note for note in said if note.kind in LOSSES] + warning("tags_differ", names=changed)
    for what, differs in (
        ("description", run.description and run.description != stored.description),
        ("status", run.status != stored.status and not is_open),
        ("parent", run.group and run.group != stored.group),
    ):
        notes += warning("label_differs", bool(differs), what=what)
    return notes


def verdict(
    source: SourceRun, match: Match, lacking: Missing, limits: Limits, options: Options
) -> tuple[Outcome, int, list[Note]]:
    """The outcome, how many points the destination should hold, and the notes, differences first."""
    assert match.held and match.stored
    manifest, stored, notes = match.held.manifest, match.stored, list[Note]()
    run = source.under(manifest.options) if manifest and match.kind != "original" else source.chosen
    problems = _point_differences(run, stored, match.diff, limits.one_epoch_a_step and manifest is not None)
    if manifest and match.kind != "original":
        params, notes = stored_params(run, limits)
        missing, changed = compare_params(params, stored.params)
        kept = [name for name in changed if name in manifest.kept_params or match.diff.ahead]
        problems += warning("params_differ", fault="missing", names=list(missing))
        problems += warning("params_differ", fault="different", names=[name for name in changed if name not in kept])
        problems += warning("files_differ", names=list(lacking.files)) + warning("texts_differ", lacking.texts)
        problems += warning("other_job", match.kind == "diverged" and not match.diff.conflicts)
        notes += remark("other_options", manifest.options != source.keys, flags=manifest.options.as_flags())
        notes += warning("params_kept", names=kept) + lacking.notes
        notes += [it.prefixed("forced by the tracker: ") for it in forced_changes(run, limits)]
        notes += as_notes(stored.notes)
        notes += match.notes if match.copy else []
    if match.kind == "original":
        notes += lacking.notes
    # With --all, what the destination could not hold is missing too, and so is what could not be read.
    problems += unread(source.notes) if options.all else []
    lost = LOSSES if options.all else {"assets_differ"}
    problems += [note for note in (*source.notes, *notes) if note.kind in lost]
    notes = [note for note in notes if note.kind not in lost]
    if options.all:
        problems += _label_differences(run, stored, match, limits)
    skipped = ["tags", "description", "status", "parent", *(kind for kind in KINDS if kind not in options.kinds)]
    notes += remark("not_looked_at", not options.all, what=", ".join(skipped))
    problems[_MOST_LINES:] = warning(
        "more_differences", len(problems) - _MOST_LINES, hidden=tuple(problems[_MOST_LINES:])
    )
    return "different" if problems else "identical", count_points(run, limits), problems + notes

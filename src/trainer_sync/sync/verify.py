"""Reads one run back from one destination, and says what differs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ..contract import Exporter
from ..model import Outcome, Run, RunReport, counted, listed
from .destination import Destination, Subject
from .diff import Curve, Diff, compare
from .files import files_to_copy
from .matching import Claim, Matcher
from .options import Options
from .params import compare_params, stored_params
from .plan import count_points, forced_changes
from .retry import persist
from .selection import as_flags, select

_MOST_LINES = 50


def _faults(ours: Curve, theirs: Curve, absent_ending: list[int]) -> dict[str, list[str]]:
    """One metric's faults by kind, each with its step."""
    wanted: dict[int, Counter[int]] = defaultdict(Counter)
    held: dict[int, Counter[int]] = defaultdict(Counter)
    for points, curve in ((wanted, ours), (held, theirs)):
        for step, bits in curve.pairs(curve.body):
            points[step][bits] += 1
    faults: dict[str, list[str]] = defaultdict(list)
    last = max(wanted, default=None)

    def spelled(bits: int) -> str:
        return repr(float(np.int64(bits).view(np.float64)))

    for step in sorted(wanted.keys() | held.keys()):
        lacking = list((wanted[step] - held[step]).elements())
        for bits in (held[step] - wanted[step]).elements():
            if wanted[step][bits]:
                faults["doubled"].append(str(step))
            elif lacking:
                faults["different"].append(f"{step} ({spelled(bits)}, not {spelled(lacking.pop())})")
            elif last is not None and step <= last:
                faults["extra"].append(str(step))
        faults["missing"] += [str(step)] * len(lacking)
    faults["missing"] += map(str, absent_ending)
    return faults


def _doubled_further_on(ours: Curve, theirs: Curve, held: Run) -> list[str]:
    """Doubles that agreement lets pass: in an ending, or after the source's last point."""
    wanted = Counter(ours.pairs(np.arange(len(ours.steps))))
    rest = np.concatenate([theirs.body[len(ours.body) :], theirs.ending])
    counts = Counter(theirs.pairs(np.concatenate([theirs.body[: len(ours.body)], rest])))
    # A later ending may well repeat a value of the curve, as evaluate() does after train(); it never repeats a time.
    moments = Counter(zip(theirs.steps[rest].tolist(), held.history.times_ms[theirs.rows[rest]].tolist(), strict=True))
    further = set(theirs.pairs(theirs.body[len(ours.body) :]))
    steps = {step for (step, _), count in moments.items() if count > 1}
    steps |= {pair[0] for pair in further if 0 < wanted[pair] < counts[pair]}
    return [str(step) for step in sorted(steps)]


def _differences(run: Run, held: Run, diff: Diff) -> Iterator[str]:
    ours_ending, theirs_ending = run.history.is_ending, held.history.is_ending
    for name in dict.fromkeys((*run.history.series, *run.scores)):
        ours, theirs = Curve(run.history, name, ours_ending), Curve(held.history, name, theirs_ending)
        faults: dict[str, list[str]] = {}
        if name in diff.conflicts or name in diff.absent:
            lacks = diff.absent.get(name)
            ending = [] if lacks is None else ours.steps[ours.ending[lacks[ours.ending]]].tolist()
            faults = _faults(ours, theirs, ending)
            if not any(faults.values()):
                yield f"{name}: the points are in another order from step {diff.conflicts[name]} on"
        elif len(theirs.steps) > len(ours.body):
            faults = {"doubled": _doubled_further_on(ours, theirs, held)}
        for kind, steps in faults.items():
            if steps:
                yield f"{name}: {counted(len(steps), f'{kind} point')}, at step {listed(steps)}"
    for name, value in diff.scores.items():
        theirs_score = held.scores.get(name)
        yield f"final score {name}: " + ("missing" if theirs_score is None else f"{theirs_score!r}, not {value!r}")


def verify(subject: Subject, destination: Destination, exporter: Exporter, options: Options, entry: RunReport) -> None:
    project = exporter.project(options.project, subject.run.project)
    destination.open(exporter, project)

    def attempt() -> Outcome:
        identity, run = subject.identity, select(subject.run, options.key_options)
        entry.points, notes = count_points(run, exporter.limits), list(run.notes)
        entry.notes = notes
        catalog = destination.listed(project)
        if original := catalog.original(identity.fingerprint):
            held, stored, kept = original, destination.read(exporter, original), ()
            diff = compare(run, stored)
        else:
            match = Matcher(
                subject.run,
                identity,
                options.key_options,
                lambda held: destination.read(exporter, held),
                destination.claims,
                subject.waiting_origins,
                trust_manifests=False,
            ).match(catalog)
            closest = match.diverged
            if closest and closest.held.id in destination.claims:
                closest = None
            found = match.found or closest
            if found is None or found.stored is None:
                return "missing"
            held, stored, diff, kept = found.held, found.stored, found.diff, found.manifest.kept_params  # type: ignore[assignment]
            if (used := found.manifest.options) != options.key_options:
                notes.append(f"compared under the options that it was pushed with: {as_flags(used)}")
                run = select(subject.run, used)
                entry.points = count_points(run, exporter.limits)
            if match.found:
                destination.claims.setdefault(held.id, Claim(subject.item.label, identity.history, identity.ending))
            if match.twins:
                notes.append(f"the destination has this run twice or more; you may delete {listed(match.twins)}")
        entry.run_id, entry.url = held.id, exporter.url(project, held.id)

        problems = list(_differences(run, stored, diff))
        if not original:
            lacking, changed = compare_params(stored_params(run, exporter.limits, notes), stored.params)
            if excused := [name for name in changed if name in kept or diff.ahead]:
                notes.append(
                    f"{counted(len(excused), 'param')} changed, and the first value is kept: {listed(excused)}"
                )
            for kind, names in (("missing", list(lacking)), ("different", [n for n in changed if n not in excused])):
                if names:
                    problems.append(f"{counted(len(names), f'{kind} param')}: {listed(names)}")
        has_files = options.files and exporter.limits.files
        if has_files and (files := files_to_copy(subject.source, subject.item, exporter.files(held.id), notes)):
            problems.append(f"{counted(len(files), 'file')} missing or of another size: {listed(files)}")
        notes += [f"forced by the tracker: {note}" for note in forced_changes(run, exporter.limits)]
        notes += stored.notes if stored.manifest else []
        if diff.ahead and not diff.conflicts:
            notes.append("the destination goes on further than this source")
        if diff.superseded:
            notes.append(f"{counted(diff.superseded, 'point')} of an ending left out: training has gone on")
        if len(problems) > _MOST_LINES:
            problems[_MOST_LINES:] = [f"and {counted(len(problems) - _MOST_LINES, 'more difference')}"]
        entry.notes = problems + notes
        return "different" if problems else "identical"

    entry.outcome = persist(attempt, exporter.location)

"""Reads one run back from one destination, and says what differs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ..contract import Limits
from ..model import Outcome, Run, counted, listed
from .diff import Curve, Diff, compare
from .files import files_to_copy
from .matching import Candidate
from .params import compare_params, kept_params_note, stored_params
from .plan import count_points, forced_changes
from .retry import persist
from .selection import as_flags, select
from .transfer import Transfer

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


def _param_differences(run: Run, found: Candidate, limits: Limits, notes: list[str]) -> Iterator[str]:
    assert found.stored is not None
    lacking, changed = compare_params(stored_params(run, limits, notes), found.stored.params)
    if kept := [name for name in changed if name in found.manifest.kept_params or found.diff.ahead]:
        notes.append(kept_params_note(kept))
    for kind, names in (("missing", list(lacking)), ("different", [name for name in changed if name not in kept])):
        if names:
            yield f"{counted(len(names), f'{kind} param')}: {listed(names)}"


def _problems(transfer: Transfer, notes: list[str]) -> list[str] | None:
    """What differs, or None if the destination lacks the run."""
    subject, exporter, run = transfer.subject, transfer.exporter, transfer.run
    catalog = transfer.destination.listed(transfer.project)
    if original := transfer.original(catalog):
        transfer.report_run(original.id)
        stored = transfer.read(original)
        return list(_differences(run, stored, compare(run, stored)))
    match = transfer.match(catalog)
    found = match.found or match.diverged
    if found is None or found.stored is None or (not match.found and found.held.id in transfer.destination.claims):
        return None
    if match.found:
        transfer.claim(found.held.id)
    transfer.report_run(found.held.id)
    if (used := found.manifest.options) != transfer.options.key_options:
        notes.append(f"compared under the options that it was pushed with: {as_flags(used)}")
        run = select(subject.run, used)
        transfer.entry.points = count_points(run, exporter.limits)

    problems = [*_differences(run, found.stored, found.diff), *_param_differences(run, found, exporter.limits, notes)]
    if transfer.options.files and exporter.limits.files:
        files = files_to_copy(subject.source, subject.item, exporter.limits, exporter.files(found.held.id), notes)
        problems += [f"{counted(len(files), 'file')} missing or of another size: {listed(files)}"] if files else []
    notes += [f"forced by the tracker: {note}" for note in forced_changes(run, exporter.limits)]
    notes += found.stored.notes + match.notes()
    return problems


def verify(transfer: Transfer) -> None:
    def attempt() -> Outcome:
        notes = list(transfer.run.notes)
        problems = _problems(transfer, notes)
        if problems is None:
            return "missing"
        if len(problems) > _MOST_LINES:
            problems[_MOST_LINES:] = [f"and {counted(len(problems) - _MOST_LINES, 'more difference')}"]
        transfer.entry.notes = problems + notes
        return "different" if problems else "identical"

    transfer.destination.open(transfer.exporter, transfer.project)
    transfer.entry.outcome = persist(attempt, transfer.exporter.location)

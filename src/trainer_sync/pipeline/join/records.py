"""Of the records that one job has left in a tree, one is its run, and the others are parts.

A job may leave a state, event files, a log and a run in each tracker that it reported to, and a push may have put a
copy beside them. The preferred kind is the run. What only a part has is an entry of the ledger.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...contract import HasAssets, Logs
from ...errors import TrainerSyncError, UsageError, explain
from ...model import Entry, Evidence, Fate, KeyOptions, Note, Rank, Run, counted, listed
from ...options import Options
from ...toolkit.lacking import Points
from ..assemble.event_runs import filled, is_filled_by_logs
from ..assemble.identity import describe
from ..assemble.other_records import as_evidence
from ..assemble.recovery import recover
from ..assemble.same_job import Fit, Record, fit_of, only_in, resumed_folder, telling_curves
from ..discover import Task
from ..discover.locations import Sources
from ..discover.paths import folders_above
from ..read import read
from ..read.joined import MEDIA

_KEPT_POINTS = 4_000_000
"""Runs stay in memory up to this size in all. The others are read again."""
_SAMPLES = 6
_TRIES = 3
"""With how many of the likeliest runs a record is compared point by point."""
_NEAR = 100
"""Where it lies says more of a record than any number of equal samples, which a whole sweep may have."""


class _At(NamedTuple):
    """A run, by its task's position among the tasks and its own among that task's runs."""

    task: int
    run: int


class _Rank(NamedTuple):
    """Of a job's records, the least is its run."""

    is_copy: bool
    """A copy yields to its original, of whatever kind: that may have grown since."""
    distance: int
    """A state, then the event files that stand in for one, then all else. So a job is one run from its first point."""
    preference: int
    within_kind: int

    @classmethod
    def of(cls, task: Task, run: Run) -> "_Rank":
        distance = 1 if run.stands_for_folder else 2
        if task.source.startswith("trainer:"):
            distance = 0
        return cls(run.manifest is not None, distance, task.preference or 0, task.item.rank)


class _Samples:
    """A few points of every run. They spare comparing each run of a sweep with each other one."""

    def __init__(self) -> None:
        self.runs: list[_At] = []
        self._points: list[tuple[int, int, float]] = []
        self._by_label: dict[str, list[int]] = {}
        self._by_place: dict[str | None, list[int]] = {}
        self._scripts_logs: list[int] = []
        self._arrays: list[np.ndarray] = []

    def add(self, at: _At, record: Record) -> None:
        number = len(self.runs)
        run = record.run
        self.runs.append(at)
        if record.is_printed and not run.trainer:
            self._scripts_logs.append(number)
        self._by_place.setdefault(record.home, []).append(number)
        for label in _labels(run):
            self._by_label.setdefault(label, []).append(number)
        for steps, values in telling_curves(run, 2):
            for point in np.unique(np.linspace(0, len(steps) - 1, _SAMPLES).astype(int)):
                self._points.append((number, int(steps[point]), float(values[point])))

    def likeness(self, host: Record) -> np.ndarray:
        """For each run that was added: how many of its samples and labels the host has, and whether it is near."""
        run = host.run
        self._arrays = self._arrays or [np.array(column) for column in zip(*self._points, strict=True)]
        scores = np.zeros(len(self.runs))
        for steps, values in telling_curves(run, 8):
            if not self._arrays:
                break
            owners, their_steps, their_values = self._arrays
            order = np.argsort(steps, kind="stable")
            nearest = order[np.minimum(steps[order].searchsorted(their_steps), len(steps) - 1)]
            close = np.isclose(values[nearest], their_values, rtol=1e-3, atol=1e-3, equal_nan=True)
            np.add.at(scores, owners[close & (steps[nearest] == their_steps)], 1)
            # A script may print another counter than it logs, and fewer digits.
            ranked = np.sort(values)
            is_printed = ranked.searchsorted(their_values - 6e-3) < ranked.searchsorted(their_values + 6e-3)
            np.add.at(scores, owners[is_printed & np.isin(owners, self._scripts_logs)], 0.1)
        for label in _labels(run):
            scores[self._by_label.get(label, [])] += 0.5
        if not host.path:
            return scores
        for folder in (*folders_above(host.path), host.path):
            near = self._by_place.get(folder, [])
            scores[near] += np.where(scores[near] > 0, _NEAR, 0)
        return scores


def _labels(run: Run) -> list[str]:
    manifest = describe(run, KeyOptions())
    labels = [manifest.fingerprint, manifest.origin]
    if output_dir := run.params.get("output_dir"):
        labels.append(os.path.normpath(str(output_dir)))
    if folder := resumed_folder(run):
        labels.append(folder)
    return labels


@dataclass
class _Reader:
    tasks: list[Task]
    sources: Sources
    options: Options
    errors: dict[int, TrainerSyncError] = field(default_factory=dict)
    _kept: dict[int, list[Run]] = field(default_factory=dict)
    _points: int = 0

    def runs(self, at: int) -> list[Run]:
        if at in self._kept:
            return self._kept[at]
        task = self.tasks[at]
        try:
            runs = read(self.sources[task.source], task.item, self.options.timeout)
        except Exception as error:
            self.errors[at] = explain(error, task.item.label)
            runs = []
        self._points += sum(run.history.points for run in runs)
        if self._points < _KEPT_POINTS or not runs:
            self._kept[at] = runs
        return runs

    def record(self, at: _At) -> Record | None:
        """None if the item has changed since it was first read."""
        task = self.tasks[at.task]
        runs = self.runs(at.task)
        if at.run >= len(runs):
            return None
        return self.as_record(task, runs[at.run])

    def as_record(self, task: Task, run: Run) -> Record:
        where = task.item.origin or task.store or next(iter(task.item.paths), None)
        return Record(run, where, is_printed=isinstance(self.sources[task.source], Logs))


@dataclass
class _Findings:
    """What comparing the records has shown. All of it is by `_key`, which outlasts a poll."""

    hosts: dict[str, str] = field(default_factory=dict)
    """For each item that makes no run: the item that it is a part of."""
    taken: dict[str, list[Evidence]] = field(default_factory=dict)
    """For a log of several trainings: those that are parts of other runs."""
    point_records: set[str] = field(default_factory=set)
    """The parts that may have points of their run."""
    filling_logs: set[str] = field(default_factory=set)
    """The logs whose params and further curves the run gets."""
    records: set[str] = field(default_factory=set)
    """The parts whose media the run gets."""
    origins: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[Note]] = field(default_factory=dict)
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    undecided: set[str] = field(default_factory=set)
    """Items that have no point yet."""


@dataclass
class RecordJoiner:
    """Remembers its findings from one poll of a watch to the next."""

    sources: Sources
    options: Options
    _compared: object = None
    _findings: _Findings = field(default_factory=_Findings)

    def join(self, tasks: list[Task]) -> list[Task]:
        """The tasks without those that are parts of another task's run."""
        mixed = [task for task in tasks if task.preference is not None]
        if len(mixed) < 2:
            return tasks
        # Growing does not change what a record is of, so a watch looks again only at what is new.
        if not self.options.watch or self._versions(mixed) != self._compared:
            self._findings = self._compare(_Reader(mixed, self.sources, self.options))
            self._compared = self._versions(mixed)
        return self._without_parts(tasks)

    def _versions(self, tasks: list[Task]) -> object:
        undecided = self._findings.undecided
        return [(_key(task), (task.item.version or object()) if _key(task) in undecided else None) for task in tasks]

    def _without_parts(self, tasks: list[Task]) -> list[Task]:
        hosts = self._findings.hosts
        parts: dict[str, list[Task]] = {}
        for task in tasks:
            if _key(task) in hosts:
                parts.setdefault(hosts[_key(task)], []).append(task)
        return [self._with_parts(task, parts.get(_key(task), [])) for task in tasks if _key(task) not in hosts]

    def _with_parts(self, task: Task, parts: list[Task]) -> Task:
        findings = self._findings
        key = _key(task)
        for part in parts:
            task = task.answering_for(part)
            if _key(part) in findings.records:
                task = replace(task.changing_with(part), records=(*task.records, part))
            if _key(part) in findings.point_records:
                task = replace(task.changing_with(part), point_records=(*task.point_records, part))
            if _key(part) in findings.filling_logs:
                task = replace(task.changing_with(part), filling_logs=(*task.filling_logs, part))
        return replace(
            task,
            notes=(*task.notes, *findings.notes.get(key, ())),
            store_entries=(*task.store_entries, *findings.entries.get(key, ())),
            taken=(*task.taken, *findings.taken.get(key, ())),
            parts=tuple(findings.origins.get(key, ())),
        )

    def _compare(self, reader: _Reader) -> _Findings:
        tasks = reader.tasks
        findings = _Findings()
        samples = _Samples()
        ranks: dict[_At, _Rank] = {}
        for number, task in enumerate(tasks):
            runs = reader.runs(number)
            if not any(len(run.history) for run in runs):
                findings.undecided.add(_key(task))
            for position, run in enumerate(runs):
                ranks[_At(number, position)] = _Rank.of(task, run)
                samples.add(_At(number, position), reader.as_record(task, run))

        parts: dict[_At, _At] = {}
        likely = _likely_hosts(reader, samples, ranks)
        for at in sorted(likely, key=ranks.__getitem__):
            if (host := _best_host(reader, at, likely[at], parts)) is not None:
                parts[at] = host
        for number in sorted({at.task for at in parts}):
            self._note_parts(reader, number, parts, findings)
        self._note_unreadable(reader, findings)
        return findings

    def _note_parts(self, reader: _Reader, number: int, parts: dict[_At, _At], findings: _Findings) -> None:
        """Records what becomes of those runs of one task that are parts of other runs."""
        task = reader.tasks[number]
        runs = reader.runs(number)
        own = [_At(number, position) for position in range(len(runs)) if _At(number, position) in parts]
        for at in own:
            host = reader.record(parts[at])
            part = reader.record(at)
            if not (host and part):
                continue
            host_task = reader.tasks[parts[at].task]
            carried = frozenset[str]()
            # A task hands on whole items, and only to its first run.
            if len(runs) == 1 and parts[at].run == 0:
                host = self._completed(host, part, task, findings)
                if not (part.is_printed or part.run.manifest):
                    findings.records.add(_key(task))
                    carried = host_task.kinds & MEDIA
            self._note_what_stays(host, _key(host_task), part, task, carried, findings)
            if len(own) == len(runs):
                findings.hosts[_key(task)] = _key(host_task)
            else:
                evidence = Evidence(label=task.item.label, rank=Rank.TABLE, history=part.run.history)
                findings.taken.setdefault(_key(task), []).append(evidence)

    def _completed(self, host: Record, part: Record, task: Task, findings: _Findings) -> Record:
        """The host with the points and params that it will get from the part."""
        if self.options.recover and _may_add_points(part, host.run):
            findings.point_records.add(_key(task))
            evidence = (*host.run.evidence, as_evidence(part.run, task.item.label))
            recovered, _ = recover(host.run.replace(evidence=evidence), True)
            return host._replace(run=recovered)
        if part.is_printed and is_filled_by_logs(host.run):
            findings.filling_logs.add(_key(task))
            return host._replace(run=filled(host.run, part.run))
        return host

    def _note_what_stays(
        self, host: Record, host_key: str, part: Record, task: Task, carried: frozenset[str], findings: _Findings
    ) -> None:
        """Gives the host the part's origin, and notes and entries for what only the part has."""
        points, others = only_in(host, part, task.item.label)
        findings.notes.setdefault(host_key, []).extend(_part_notes(task.item.label, points))
        if origin := part.run.origin or part.run.id:
            findings.origins.setdefault(host_key, []).append(origin)
        if self.options.lists_everything:
            findings.entries.setdefault(host_key, []).extend([*others, *self._entries_of(task, part.run, carried)])
        elif not (part.is_printed or part.run.manifest):
            findings.notes[host_key] += self._left_in(task, part.run, others)

    def _left_in(self, task: Task, run: Run, others: list[Entry]) -> list[Note]:
        """What a push says of a part's final scores and files, which it does not carry."""
        scores = sum(entry.count for entry in others if entry.kind == "scores")
        try:
            files = list(self.sources[task.source].files(replace(task.item, run=run), []))
        except (TrainerSyncError, OSError):  # `verify` names the cause
            files = []
        label = task.item.label
        advice = "To keep them, push it by name"
        of_scores = f"{label} has {counted(scores, 'final score')} that the run lacks. {advice}"
        of_files = f"{label} has files that are not carried: {listed(files, 3)}. {advice}"
        notes = Note.warning("scores_in_other_record", of_scores, scores)
        return notes + Note.remark("files_in_other_record", of_files, len(files))

    def _entries_of(self, task: Task, run: Run, carried: frozenset[str]) -> Iterator[Entry]:
        """A part's files and its assets of other kinds than the `carried`, and what its own source could not read."""
        source = self.sources[task.source]
        item = replace(task.item, run=run)
        notes = list(run.notes)
        cause = "only another record of the job has it; push that by name to keep it"
        try:
            for path in source.files(item, notes):
                yield Entry("files", f"{item.label}: {path}", cause, fate=Fate.NOT_CHOSEN)
            if isinstance(source, HasAssets):
                inventory = source.assets(item)
                for asset in inventory.assets:
                    if asset.kind not in carried:
                        yield Entry(asset.kind, f"{item.label}: {asset}", cause, fate=Fate.NOT_CHOSEN)
                for entry in inventory.others:
                    yield replace(entry, name=f"{item.label}: {entry.name}")
        except Exception as error:
            cause = f"it cannot be listed: {explain(error, item.label)}"
            yield Entry("unlisted", item.label, cause, fate=Fate.NOT_CHECKED)
        yield from (note.entry for note in notes if note.entry)

    def _note_unreadable(self, reader: _Reader, findings: _Findings) -> None:
        """A file that nobody has named fails no push of the runs beside it. Other items fail when their turn comes."""
        readable = [task for at, task in enumerate(reader.tasks) if at not in reader.errors]
        host = next((_key(task) for task in readable if _key(task) not in findings.hosts), None)
        for at, error in reader.errors.items():
            task = reader.tasks[at]
            is_log = isinstance(self.sources[task.source], Logs)
            if host and task.preference and (is_log or isinstance(error, UsageError)):
                # The steps that a console log lacks may come from the run that it is of.
                fate = Fate.NOT_CHOSEN if is_log and not self.options.recover else Fate.LOST
                findings.hosts[_key(task)] = host
                note = Note.loss("file_unreadable", f"left out: {error}", of="runs", fate=fate)
                findings.notes.setdefault(host, []).extend(note)


def _may_add_points(part: Record, host: Run) -> bool:
    """Whether a tracker's record may have points that a Trainer's state lacks."""
    is_state = host.saved_step is not None and not (host.manifest or host.id)
    has_points = len(part.run.history) > 0
    return is_state and has_points and part.run.trainer and not (part.is_printed or part.run.manifest)


def _key(task: Task) -> str:
    return f"{task.source}\n{task.item.label}\n{task.item.id}"


def _likely_hosts(reader: _Reader, samples: _Samples, ranks: dict[_At, _Rank]) -> dict[_At, list[_At]]:
    """For each run, those of a preferred kind that are most like it."""
    order = {rank: at for at, rank in enumerate(sorted(set(ranks.values())))}
    levels = np.array([order[ranks[at]] for at in samples.runs])
    best = np.zeros((len(levels), _TRIES))
    hosts = np.zeros((len(levels), _TRIES), np.int64)
    for number, at in enumerate(samples.runs):
        if levels[number] == levels.max() or not (host := reader.record(at)):
            continue
        scores = samples.likeness(host)
        better = np.flatnonzero((levels > levels[number]) & (scores > best.min(axis=1)))
        weakest = best[better].argmin(axis=1)
        best[better, weakest] = scores[better]
        hosts[better, weakest] = number
    likely = {}
    for number in np.flatnonzero(best.any(axis=1)).tolist():
        tries = [at for at in np.argsort(-best[number], kind="stable") if best[number, at]]
        likely[samples.runs[number]] = [samples.runs[hosts[number, at]] for at in tries]
    return likely


def _best_host(reader: _Reader, at: _At, candidates: list[_At], parts: dict[_At, _At]) -> _At | None:
    """A candidate that is a part itself stands for its run."""
    part = reader.record(at)
    fits: dict[_At, Fit] = {}
    for candidate in candidates:
        host = reader.record(candidate)
        if part and host and (fit := fit_of(host, part)):
            run = parts.get(candidate, candidate)
            fits[run] = max(fit, fits.get(run, fit))
    if not fits:
        return None
    best = max(fits, key=fits.__getitem__)
    rivals = {run.task for run, fit in fits.items() if fit == fits[best]}
    # A beginning that several jobs share may as well be that of one more.
    return best if len(rivals) == 1 or fits[best].is_own or fits[best].ends_alike else None


def _part_notes(label: str, points: Points) -> list[Note]:
    if not (total := points.history.points):
        text = f"{label} is another record of this run, and makes no second one"
        return [Note.of("other_record", "remark", text, facts={"record": label})]
    text = (
        f"{label} is another record of this run, and has {counted(total, 'point')} that the run lacks, "
        f"of {listed(points.history.series)}. To keep them, push it by name"
    )
    entry = Entry("points", text, count=total, fate=Fate.NOT_CHOSEN, key=points)
    return [Note.of("only_in_other_record", "warning", text, total, entry=entry)]

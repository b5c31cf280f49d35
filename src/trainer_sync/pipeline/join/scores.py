"""Finds the run that each file of benchmark results is of.

Results that are of none make runs of their own, one for each model.
"""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ...contract import HasScores, Logs, Resumes, Scores
from ...errors import PermanentError, TrainerSyncError, explain
from ...model import UNKNOWN, Entry, Evaluation, Note, Run, listed
from ...options import Options
from ..discover import Scored, Task, discover
from ..discover.locations import Location, Sources
from ..read import read

_USUAL_FOLDERS = frozenset({"out", "output", "outputs", "results", "checkpoints", "model", "run", "trainer_output"})
"""Too many jobs are called so for the name to tell which is meant."""
_CHECKPOINT_FOLDERS = ("checkpoints", "checkpoint", "ckpts")


def _slashed(path: str) -> str:
    return path.replace("\\", "/")


def _above(path: str) -> str:
    return _slashed(path).rpartition("/")[0]


def _parts(path: str) -> list[str]:
    return [part for part in posixpath.normpath(_slashed(path)).split("/") if part not in ("", ".", "..", "~")]


def _shared_end(path: str, other: str) -> int:
    """How many of their last parts are the same."""
    pairs = list(zip(reversed(_parts(path)), reversed(_parts(other)), strict=False))
    return next((at for at, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _ends_alike(path: str, other: str) -> bool:
    """Whether one may be the other, as seen from another working directory."""
    return 0 < _shared_end(path, other) == min(len(_parts(path)), len(_parts(other)))


class _Job(NamedTuple):
    """What is kept of a run, since a sweep may not fit in memory."""

    output_dir: str | None = None
    checkpoints: frozenset[int] = frozenset()
    save_steps: int = 0
    last_step: int = -1

    @classmethod
    def of(cls, run: Run) -> "_Job":
        every = run.params.get("save_steps")
        output_dir = run.params.get("output_dir")
        every = int(every) if isinstance(every, int | float) and 1 <= every < 2**63 else 0
        last = max([run.history.highest_step, *run.checkpoints])
        return cls(output_dir if isinstance(output_dir, str) else None, frozenset(run.checkpoints), every, last)

    def has_saved(self, step: int) -> bool:
        is_due = self.save_steps and step % self.save_steps == 0 and step <= self.last_step
        return step in self.checkpoints or step in (0, self.last_step) or bool(is_due)


class _Host(NamedTuple):
    at: int
    """The position of the job's task."""
    task: Task
    """That task, or one of its earlier attempts."""


@dataclass
class _Hosts:
    """The runs that results may join, by their folders."""

    tasks: list[Task]
    sources: Sources
    options: Options
    jobs: dict[str, tuple[object, _Job]]
    """Each with its item's version, so that a watch does not read idle runs at every poll."""

    @cached_property
    def _trainers(self) -> dict[str, _Host]:
        hosts = {}
        for at, task in enumerate(self.tasks):
            if not (task.source and isinstance(self.sources[task.source], Resumes)):
                continue
            for attempt in (task, *(earlier.task for earlier in task.earlier)):
                if attempt.item.origin:
                    hosts[_slashed(attempt.item.origin)] = _Host(at, attempt)
        return hosts

    @cached_property
    def by_folder(self) -> dict[str, _Host]:
        """The Trainers' folders, and those that have just one log."""
        logs: dict[str, list[_Host]] = {}
        for at, task in enumerate(self.tasks):
            if task.source and task.item.origin and isinstance(self.sources[task.source], Logs):
                folder = _above(task.item.origin)
                if folder.endswith(("/log", "/logs")):
                    folder = _above(folder)
                logs.setdefault(folder, []).append(_Host(at, task))
        return {folder: hosts[0] for folder, hosts in logs.items() if len(hosts) == 1} | self._trainers

    def _job(self, folder: str) -> _Job:
        task = self.by_folder[folder].task
        if folder not in self.jobs or self.jobs[folder][0] != task.item.version:
            try:
                runs = read(self.sources[task.source], task.item, self.options.timeout)
            except (TrainerSyncError, OSError):  # it fails again when its own turn comes, and is reported then
                runs = []
            self.jobs[folder] = task.item.version, _Job.of(runs[0]) if runs else _Job()
        return self.jobs[folder][1]

    def containing(self, file: str) -> str | None:
        """The job's folder that the file lies in. A log may lie at the top of a whole project, and has only its own."""
        folder = _above(file)
        if folder in self.by_folder:
            return folder
        while folder and folder not in self._trainers:
            folder = _above(folder)
        return folder or None

    def named(self, evaluation: Evaluation) -> str | None:
        """The folder that the model's path leads to."""
        model = evaluation.model
        for folder in map(_slashed, model.folders[-1:] if model.is_located else model.folders):
            if folder in self._trainers or (folder in self.by_folder and model.step is not None):
                return folder
            is_of_a_log = _above(folder) in self.by_folder and _above(folder) not in self._trainers
            if is_of_a_log and model.step is not None and folder.rpartition("/")[2] in _CHECKPOINT_FOLDERS:
                return _above(folder)
        return None

    def moved(self, path: str, step: int | None, file: str) -> str | None:
        """For a path that leads to no job from here: the one that had it where and when it was trained."""
        home = self.containing(file)
        if home in self._trainers:
            output_dir = self._job(home).output_dir
            is_in_checkpoint = _slashed(file).startswith(f"{home}/checkpoint-{step}/")
            if (output_dir and _ends_alike(path, output_dir)) or (is_in_checkpoint and not output_dir):
                return home
            if _shared_end(path, home) and (is_in_checkpoint or not output_dir):
                return home
        fits = {folder: fit for folder in self._trainers if (fit := self._fit(path, folder))}
        best = [folder for folder, fit in fits.items() if fit == max(fits.values())]
        return best[0] if len(best) == 1 else None

    def _fit(self, path: str, folder: str) -> int:
        shared = _shared_end(path, folder)
        output_dir = self._job(folder).output_dir
        if _ends_alike(path, folder):
            return shared + 1
        if output_dir:
            shared = max(shared, _shared_end(path, output_dir)) if _ends_alike(path, output_dir) else 0
            if _parts(path) == _parts(output_dir):
                return shared + 1
        return 0 if shared == 1 and _parts(path)[-1] in _USUAL_FOLDERS else shared

    def next_to(self, file: str, steps: set[int]) -> str | None:
        """The job beside a file that names none: the one in its name or else the only one, if it saved at its steps."""
        jobs = [folder for folder in self._trainers if _above(folder) == _above(file)]
        name = _slashed(file).rpartition("/")[2]
        stems = (name.rpartition(".")[0], name.rpartition("_")[0], name.rpartition("-")[0])
        named = [folder for folder in jobs if folder.rpartition("/")[2] in stems]
        jobs = named or jobs
        if len(jobs) != 1:
            return None
        job = self._job(jobs[0])
        return jobs[0] if named or all(job.has_saved(step) for step in steps if step <= job.last_step) else None

    def only(self, steps: set[int]) -> str | None:
        """For a file that was named together with just one job."""
        if len(self.by_folder) != 1 or len(self.tasks) != 1:
            return None
        [folder] = self.by_folder
        return folder if min(steps) <= self._job(folder).last_step else None


class _ResultsFile(NamedTuple):
    task: Task
    scores: Scores
    folders: list[str | None]
    """For each evaluation, that of its run."""


def _folders(task: Task, scores: Scores, hosts: _Hosts) -> Iterator[str | None]:
    file = task.item.origin or ""
    moved: dict[object, str | None] = {}
    steps = {evaluation.model.step for evaluation in scores.evaluations if evaluation.model.step is not None}
    by_place = hosts.containing(file)
    if steps and not by_place and any(evaluation.model.path is None for evaluation in scores.evaluations):
        by_place = hosts.next_to(file, steps) or (hosts.only(steps) if _is_named(task) else None)
    for evaluation in scores.evaluations:
        model = evaluation.model
        if model.path is None:
            yield by_place
        elif model.is_published:
            yield None
        elif (folder := hosts.named(evaluation)) or model.is_located:
            yield folder
        else:
            if (key := (model.path, model.step)) not in moved:
                moved[key] = hosts.moved(model.path, model.step, file)
            yield moved[key]


def _is_named(task: Task) -> bool:
    return task.item.label in (task.location, *task.other_locations)


def _drop_rival_paths(files: list[_ResultsFile]) -> None:
    """Two paths that differ are two jobs. Of those that only end like a run's folder, at most one is that run."""
    paths: dict[str, set[str]] = {}
    for file in files:
        for evaluation, folder in zip(file.scores.evaluations, file.folders, strict=True):
            if folder and evaluation.model.path:
                paths.setdefault(folder, set()).add(evaluation.model.path)
    for file in files:
        for at, (evaluation, folder) in enumerate(zip(file.scores.evaluations, file.folders, strict=True)):
            path = evaluation.model.path
            if not (folder and path) or evaluation.model.folders:
                continue
            if _slashed(file.task.item.origin or "").startswith(f"{folder}/"):
                continue
            rivals = (other for other in paths[folder] if not _ends_alike(path, other))
            if any(_shared_end(other, folder) >= _shared_end(path, folder) for other in rivals):
                file.folders[at] = None


def _with_scores(host: Task, task: Task, evaluations: list[Evaluation]) -> Task:
    return replace(host.changing_with(task), scored=(*host.scored, Scored(task, tuple(evaluations))))


def _with_names(alone: dict[str, Task]) -> list[Task]:
    """The runs that have only results. Where two models have one name, the folder of the results tells them apart."""
    uses = Counter(task.item.name for task in alone.values())
    tasks = []
    for origin, task in alone.items():
        name = task.item.name
        if uses[name] > 1:
            folder = origin.partition("\n")[0]
            kind = origin.rpartition("\n")[2]
            has_steps = origin.removesuffix(kind) + "steps" in alone and kind != "steps"
            name += "@final" if has_steps else f"@{_parts(folder or kind)[-1]}"
        tasks.append(replace(task, item=replace(task.item, name=name, label=f"{task.location}: {name}")))
    return tasks


@dataclass
class ScoreJoiner:
    sources: Sources
    options: Options
    _read: dict[str, tuple[object, Scores]] = field(default_factory=dict)
    _jobs: dict[str, tuple[object, _Job]] = field(default_factory=dict)

    def join(self, tasks: list[Task], files: list[Task]) -> list[Task]:
        """The tasks with the scores of the files, and further tasks for the scores that belong to no run."""
        by_origin: dict[str | None, Task] = {}
        for task in files:
            first = by_origin.get(task.item.origin)
            by_origin[task.item.origin] = first.answering_for(task) if first else task
        as_logs = {task.item.origin: task for task in tasks if task.item.origin in by_origin}
        kept = [task for task in tasks if task.item.origin not in by_origin]
        hosts = _Hosts(kept.copy(), self.sources, self.options, self._jobs)
        results, failed = self._read_all(by_origin.values(), as_logs, hosts)
        _drop_rival_paths(results)

        alone: dict[str, Task] = {}
        for file in results:
            task, scores, folders = file
            has_sure_scores = scores.is_sure and scores.evaluations
            if any(folders) or (has_sure_scores and not scores.as_log):
                self._hand_out(file, hosts, kept, alone)
            elif log := as_logs.get(task.item.origin):
                kept.append(log.answering_for(task))
            elif scores.as_log and (has_sure_scores or _is_named(task)):
                kept.append(self._as_log(task, scores.as_log))
            elif _is_named(task):
                self._hand_out(file, hosts, kept, alone)
            elif scores.is_sure:
                failed.append(replace(task, notes=(*task.notes, *scores.notes)))
            else:
                failed.append(task)
        return _with_failures(kept + _with_names(alone), failed, hosts)

    def _read_all(
        self, files: Iterable[Task], as_logs: dict[str | None, Task], hosts: _Hosts
    ) -> tuple[list[_ResultsFile], list[Task]]:
        """The files that could be read, and the tasks of the others."""
        results = []
        failed = []
        for task in files:
            if log := as_logs.get(task.item.origin):
                task = task.answering_for(log)
            try:
                scores = self._scores(task, len(hosts.tasks))
                results.append(_ResultsFile(task, scores, list(_folders(task, scores, hosts))))
            except (TrainerSyncError, OSError) as error:
                failed.append(replace(task, error=explain(error, task.item.label)))
        return results, failed

    def _scores(self, task: Task, runs: int) -> Scores:
        """A watch reads a file again when it has changed, or when a job has come that it may name."""
        item = task.item
        source = self.sources[task.source]
        assert isinstance(source, HasScores)
        if item.version is None or self._read.get(item.label, (None,))[0] != (item.version, runs):
            self._read[item.label] = (item.version, runs), source.scores(item)
        return self._read[item.label][1]

    def _hand_out(self, file: _ResultsFile, hosts: _Hosts, kept: list[Task], alone: dict[str, Task]) -> None:
        task = replace(file.task, notes=(*file.task.notes, *file.scores.notes))
        joining: dict[int, list[Evaluation]] = {}
        own: dict[str, list[Evaluation]] = {}
        for evaluation, folder in zip(file.scores.evaluations, file.folders, strict=True):
            if folder is None:
                own.setdefault(evaluation.run_origin, []).append(evaluation)
                continue
            at, attempt = hosts.by_folder[folder]
            left_at = next((earlier.last_step for earlier in kept[at].earlier if earlier.task is attempt), None)
            if left_at is None or (evaluation.model.step is not None and evaluation.model.step <= left_at):
                joining.setdefault(at, []).append(evaluation)
            else:  # the job went on elsewhere, from an earlier checkpoint
                own.setdefault(evaluation.run_origin, []).append(evaluation)
        for at, evaluations in joining.items():
            kept[at] = _with_scores(kept[at].answering_for(task), task, evaluations)
        for origin, evaluations in own.items():
            if origin not in alone:
                alone[origin] = _run_of(task, evaluations[0])
            alone[origin] = _with_scores(alone[origin].answering_for(task), task, evaluations)

    def _as_log(self, task: Task, spec: str) -> Task:
        [log] = discover([Location.of(spec, self.sources[spec])], self.sources, self.options, frozenset())
        return replace(log, location=task.location, store_entries=()).answering_for(task)


def _run_of(task: Task, evaluation: Evaluation) -> Task:
    item = replace(task.item, name=evaluation.run_name, key=None, origin=evaluation.run_origin, paths=())
    notes: list[Note] = []
    if evaluation.model.is_located:
        job = listed(evaluation.model.folders[-1:])
        text = f"these are results of the job in {job}. To put them on its run, name that folder as a SOURCE too"
        notes = Note.warning("job_not_named", text)
    return replace(task, item=item, notes=tuple(notes), store_entries=(), preference=None, store=None)


def _with_failures(kept: list[Task], failed: list[Task], hosts: _Hosts) -> list[Task]:
    """A file that nobody has named fails no push of the runs beside it. One without an error is a stray file."""
    for task in failed:
        folder = hosts.containing(task.item.origin or "")
        near = (at for at, other in enumerate(kept) if other.location == task.location and not other.error)
        at = hosts.by_folder[folder].at if folder else next(near, None)
        if at is None or (task.error and _is_named(task)):
            message = f"{task.location} holds no runs. If {task.item.label} has scores, name it."
            if task.error or not hosts.options.watch:
                kept.append(replace(task, error=task.error or PermanentError(message)))
        elif task.error:
            notes = Note.loss("file_unreadable", f"left out: {task.error}", of="scores")
            kept[at] = kept[at].changing_with(task).answering_for(replace(task, notes=(*task.notes, *notes)))
        else:
            stray = (Entry(UNKNOWN, task.item.label, "no push carries such a file"),)
            entries = stray if hosts.options.lists_everything else ()
            kept[at] = kept[at].answering_for(replace(task, store_entries=task.store_entries + entries))
    return kept

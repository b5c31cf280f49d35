"""How every command begins: a task is read and assembled."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...contract import Held, Item, Resumes
from ...errors import TrainerSyncError, explain
from ...model import Run, digest
from ...options import Options, Verb
from ..assemble import SourceRun, assemble
from ..assemble.descent import with_ancestors
from ..assemble.other_records import read_with_evidence
from ..discover import Task, matches
from ..discover.locations import Sources
from ..report import Observer


@dataclass
class Loaded:
    """A task with its runs, or with the reason why it has none."""

    task: Task
    runs: list[SourceRun] = field(default_factory=list)
    error: TrainerSyncError | None = None
    passed_over: list[SourceRun] = field(default_factory=list)
    """Those that the options do not choose. They still own their copies."""
    unchanged: list[Held] = field(default_factory=list)
    """If the task was not read, thanks to its stamp: its copy in each destination."""


def _read_job(task: Task, sources: Sources, options: Options) -> list[Run]:
    """The task's runs, with the earlier attempts that are items of their own."""
    runs = read_with_evidence(task, sources, options.timeout)
    earlier = [run for attempt in task.earlier for run in read_with_evidence(attempt.task, sources, options.timeout)]
    if not (earlier and runs):
        return runs
    if isinstance(sources[task.source], Resumes):
        return [with_ancestors(earlier, runs[0]), *runs[1:]]
    from ..assemble.fragments import joined

    return [joined(earlier, runs[0]), *runs[1:]]


def load(task: Task, sources: Sources, options: Options) -> Loaded:
    """Read and assemble."""
    if task.error:
        return Loaded(task, error=task.error)
    try:
        runs = assemble(task, _read_job(task, sources, options), options)
    except Exception as error:
        chosen = not options.match or matches(task.item.name, options.match)
        return Loaded(task, error=explain(error, task.item.label) if chosen else None)
    return Loaded(task, [run for run in runs if run.is_wanted], None, [run for run in runs if not run.is_wanted])


class SourceItems:
    """All the items of a command, whether or not they have had their turn."""

    def __init__(self, tasks: Sequence[Task], sources: Sources) -> None:
        self._tasks = [*tasks, *(earlier.task for task in tasks for earlier in task.earlier)]
        self._sources = sources
        self.by_origin = {
            digest(attempt.item.origin): task
            for task in tasks
            for attempt in (*(earlier.task for earlier in task.earlier), task)
            if attempt.item.origin
        }
        """The folder of an earlier attempt leads to the task that goes on from it."""
        self.fingerprints: dict[str, set[str]] = {}
        """By origin, for the folders that matching has had to read: the fingerprints of their runs."""

    @cached_property
    def ids(self) -> set[tuple[str, str | None]]:
        """Each with the address of its source."""
        return {(self._sources[task.source].address, task.item.id) for task in self._tasks if task.source}

    @property
    def has_projects(self) -> bool:
        return any(task.listed_id for task in self._tasks)

    @cached_property
    def folders(self) -> set[Path]:
        """The paths that they lie at or below."""
        paths = (Path(task.item.origin) for task in self._tasks if task.item.origin)
        return {folder for path in paths for folder in (path, *path.parents)}


@dataclass
class Context:
    """What the runs of one command share."""

    verb: Verb
    sources: Sources
    options: Options
    observer: Observer = field(default_factory=Observer)
    items: SourceItems = field(init=False)
    stopping: threading.Event = field(default_factory=threading.Event)
    has_written: bool = False
    originals: dict[tuple[str, str | None], dict[str | None, Item]] = field(default_factory=dict)
    """By destination and project, the runs that it lists when it is read as a source."""

    def __post_init__(self) -> None:
        self.items = SourceItems((), self.sources)

    def reload(self, task: Task) -> list[SourceRun] | None:
        """Runs are read again, not kept, so that memory stays bounded by one folder. None if that fails."""
        with closing(Sources(self.options.timeout)) as sources:
            loaded = load(task, sources, self.options)
        return None if loaded.error else sorted(loaded.runs + loaded.passed_over, key=lambda run: run.position)

    def reload_run(self, task: Task, position: int) -> SourceRun | None:
        """The task's run at this position, read again. None if that fails, or the run is gone."""
        runs = self.reload(task) or []
        return runs[position] if position < len(runs) else None

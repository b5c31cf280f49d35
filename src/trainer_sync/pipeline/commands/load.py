"""How every command begins: a task is read and assembled."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...contract import Item
from ...errors import TrainerSyncError, explain
from ...model import digest
from ...options import Options, Verb
from ..assemble import SourceRun, assemble
from ..discover import Task, matches
from ..discover.locations import Sources
from ..read import read
from ..report import Observer


@dataclass
class Loaded:
    task: Task
    runs: list[SourceRun] = field(default_factory=list)
    error: TrainerSyncError | None = None
    passed_over: list[SourceRun] = field(default_factory=list)
    """Those that the options do not choose. They still own their copies."""


def load(task: Task, sources: Sources, options: Options) -> Loaded:
    """Read and assemble."""
    if task.error:
        return Loaded(task, error=task.error)
    try:
        runs = assemble(task, read(sources[task.source], task.item, options.timeout), options)
    except Exception as error:
        chosen = not options.match or matches(task.item.name, options.match)
        return Loaded(task, error=explain(error, task.item.label) if chosen else None)
    return Loaded(task, [run for run in runs if run.is_wanted], None, [run for run in runs if not run.is_wanted])


class SourceItems:
    """All the items of a command, whether or not they have had their turn."""

    def __init__(self, tasks: Sequence[Task], sources: Sources) -> None:
        self._tasks, self._sources = tasks, sources
        self.by_origin = {digest(task.item.origin): task for task in tasks if task.item.origin}

    @cached_property
    def ids(self) -> set[tuple[str, str | None]]:
        """Each with the address of its source."""
        return {(self._sources[task.source].address, task.item.id) for task in self._tasks if task.source}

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

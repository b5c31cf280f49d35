"""Stage 1: lists the items of each source, one for each run folder. It reads no history."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from ...contract import Item, Scope
from ...errors import PermanentError, TrainerSyncError, UsageError
from ...model import Entry, Evidence, Note, listed
from ...options import Options
from ..retry import retry
from .locations import Location, Sources


@dataclass(frozen=True, slots=True)
class Task:
    source: str
    item: Item
    notes: tuple[Note, ...] = ()
    """What the listing had to say. It goes with the location's first task."""
    error: TrainerSyncError | None = None
    """Why the location could not be listed. The item then only stands for it."""
    location: str = ""
    """The SOURCE that it was found in, as reports name it."""
    optional: bool = False
    """A log that was only found among run folders. It may join one of their runs, and makes none of its own."""
    joined: tuple[tuple[str | None, Evidence], ...] = ()
    """The trainings in logs elsewhere that belong to this item's runs, each with its log's origin."""
    taken: tuple[Evidence, ...] = ()
    """The trainings in this log that belong to other items' runs."""
    store_entries: tuple[Entry, ...] = ()
    """With `--all`, what the location holds apart from its chosen runs. It goes with one of the location's tasks."""


def matches(name: str, globs: Collection[str]) -> bool:
    # A name such as `acc[0]` should select itself, although it reads as a glob.
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def discover(locations: Sequence[Location], sources: Sources, options: Options, skip: frozenset[Path]) -> list[Task]:
    """The locations that could not be listed, and then what there is to read, parents first."""
    tasks: list[Task] = []
    failures = []
    for location in locations:
        try:
            tasks += retry(partial(_list, location, sources, options, skip), location.shown, options.timeout)
        except TrainerSyncError as error:
            if isinstance(error, UsageError) and not options.watch:
                raise
            failures.append(
                Task("", Item(name=location.shown, label=location.shown), error=error, location=location.shown)
            )
    found = {task.item.id for task in tasks}
    if (unknown := [id for id in options.run if id not in found]) and not (failures or options.watch):
        raise UsageError(f"No run has the id {listed(unknown)}. `trainer-sync show SOURCE --json` lists the ids.")
    return failures + sorted(_with_distinct_names(_by_folder(tasks)), key=lambda task: task.item.depth)


def _list(location: Location, sources: Sources, options: Options, skip: frozenset[Path]) -> list[Task]:
    scope = Scope(
        projects=tuple(options.from_project),
        skip=skip,
        watching=options.watch,
        recover=options.recover,
        logging_steps=options.logging_steps,
        step_key=options.step_key,
    )
    found = location.specs(scope)
    items = [(spec, item) for spec in (*found.beside, *found.specs) for item in sources[spec].discover(scope)]
    if not items and not options.watch:
        said = "".join(f" Note: {note}." for note in scope.notes)
        raise PermanentError(f"{location.shown} {found.if_empty}{said}")
    items = [
        (spec, item)
        for spec, item in items
        if (not options.run or item.id in options.run)
        and (not (options.match and item.named) or matches(item.name, options.match))
    ]
    tasks = [Task(spec, item, location=location.shown, optional=spec in found.beside) for spec, item in items]
    # Where only reading tells whether an item matches, any of them may be the first that is reported.
    noted = [at for at, task in enumerate(tasks) if not task.optional]
    unsure = options.is_choosing or (options.match and not all(item.named for _, item in items))
    for at in noted if unsure else noted[:1]:
        tasks[at] = replace(tasks[at], notes=tuple(scope.notes))
    return tasks


def _by_folder(tasks: list[Task]) -> list[Task]:
    """Locations may overlap, or name several parts of one run folder, as `out/checkpoint-*` does."""
    grouped: dict[object, Task] = {}
    for task in tasks:
        item = task.item
        key = (item.combine or item.label, item.origin, item.id)
        if first := grouped.get(key):
            whole = item.combine(first.item, item) if item.combine else first.item
            notes = tuple(dict.fromkeys(first.notes + task.notes))
            task = replace(first, item=whole, notes=notes, optional=first.optional and task.optional)
        grouped[key] = task
    return list(grouped.values())


def _with_distinct_names(tasks: list[Task]) -> list[Task]:
    """Lengthen names that are equal with the folders above them: `a/output` and `b/output`."""
    names = [task.item.name for task in tasks]
    paths = [() if task.item.named else tuple(re.split(r"[/\\]+", task.item.origin or "")) for task in tasks]
    for at, (name, path) in enumerate(zip(names, paths, strict=True)):
        last = name.rpartition("/")[2]
        if len(path) > 1 and path[-2] == last and not path[-1].startswith(last):  # a log that is named after its folder
            paths[at] = path[:-1]
    while True:
        uses = Counter(name for name, _ in set(zip(names, paths, strict=True)))
        longer = {
            at: f"{path[-depth]}/{names[at]}"
            for at, path in enumerate(paths)
            if uses[names[at]] > 1 and (depth := names[at].count("/") + 2) < len(path)
        }
        if not longer:
            return [replace(task, item=replace(task.item, name=name)) for task, name in zip(tasks, names, strict=True)]
        names = [longer.get(at, name) for at, name in enumerate(names)]

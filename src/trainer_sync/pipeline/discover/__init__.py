"""Stage 1: lists the items of each source, one for each run folder. It reads no history.

`discover`, below, makes a `Task` of each item. On the way there:

- `locations` turns what the user typed into a `Location`. `memory` is the source of runs that a program hands over.
- `trees` walks a bare path, to see which kinds of files and stores it holds.
- `listing` asks the source of each kind for its items.
- `paths` compares resolved paths.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...contract import HasEntities, Item, Scope, SourceStamp
from ...errors import PermanentError, TrainerSyncError, UsageError
from ...model import Entry, Evaluation, Evidence, Fate, Note, digest, listed
from ...options import Options
from ..retry import retry
from .listing import Contents, contents_of, store_entries, unlisted_stores
from .locations import Location, Sources
from .paths import folders_above


class Earlier(NamedTuple):
    """An earlier attempt at a job, which is an item of its own: another folder, or another run of a tracker."""

    task: "Task"
    last_step: int
    """The next attempt went on from here."""


class Scored(NamedTuple):
    """A file of benchmark results, and the evaluations in it that belong to one item's runs."""

    task: "Task"
    evaluations: tuple[Evaluation, ...]


@dataclass(frozen=True, slots=True)
class Task:
    """One item to read, with the other items that the join stage has attached to it."""

    source: str
    """As `NAME:TARGET`. Empty for a location that could not be listed."""
    item: Item
    notes: tuple[Note, ...] = ()
    """The notes of the listing. They go with the location's first task."""
    error: TrainerSyncError | None = None
    """Why the location could not be listed. The item then only stands for it."""
    location: str = ""
    """The SOURCE that it was found in, as reports name it."""
    address: str = ""
    """The source's address, which is the same from any working directory."""
    kinds: frozenset[str] = frozenset()
    """The kinds of assets that the options carry from this source."""
    earlier: tuple[Earlier, ...] = ()
    """The attempts that its run goes on from, the oldest first."""
    point_records: tuple["Task", ...] = ()
    """Other records of its run, which may have further points."""
    filling_logs: tuple["Task", ...] = ()
    """The logs beside its event files, which may have params and further curves."""
    records: tuple["Task", ...] = ()
    """The trackers' records of its run, which may have further media."""
    preference: int | None = None
    """In a tree that may hold one job twice: the rank of its kind. The lowest record of a job is its run."""
    store: str | None = None
    """In such a tree: the resolved database or folder of the tracker that holds it."""
    parts: tuple[str, ...] = ()
    """The origins of the other records of its runs."""
    joined: tuple[tuple[str | None, Evidence], ...] = ()
    """The trainings in logs elsewhere that belong to this item's runs, each with its log's origin."""
    taken: tuple[Evidence, ...] = ()
    """The trainings in this log that belong to other items' runs."""
    scored: tuple[Scored, ...] = ()
    store_entries: tuple[Entry, ...] = ()
    """With `--all`, what the location holds apart from its chosen runs. It goes with one of the location's tasks."""
    other_locations: frozenset[str] = frozenset()
    """Further SOURCEs that have it, or a part of it."""
    stamp: SourceStamp | None = None
    """Set in a push, if the source can tell without reading whether the item has changed."""

    @property
    def is_in_a_tree(self) -> bool:
        """Whether it was found below its SOURCE, and is not that SOURCE itself."""
        return not (self.item.origin and self.address.endswith(self.item.origin))

    @property
    def listed_id(self) -> str | None:
        """The hash of the lasting id of its run, or of the original that its run is a copy of."""
        return digest(self.item.lasting_id) if self.item.lasting_id else self.item.listed_id

    def answering_for(self, other: "Task") -> "Task":
        """This task with the notes, ledger entries and location of another one, which is dropped."""
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        others = self.other_locations | other.other_locations | {other.location}
        return replace(
            self, notes=notes, store_entries=self.store_entries + other.store_entries, other_locations=others
        )

    def changing_with(self, other: "Task") -> "Task":
        """This task with a version that changes whenever either item does."""
        ours = self.item.version
        theirs = other.item.version
        if isinstance(ours, dict) and isinstance(theirs, dict):
            # Lists of files are merged, so that a follower still sees when just one file grows.
            return replace(self, item=replace(self.item, version=theirs | ours))
        return replace(self, item=replace(self.item, version=None if None in (ours, theirs) else (ours, theirs)))


def matches(name: str, globs: Collection[str]) -> bool:
    # A name such as `acc[0]` should select itself, although it reads as a glob.
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def discover(locations: Sequence[Location], sources: Sources, options: Options, skip: frozenset[Path]) -> list[Task]:
    """A task for each location that could not be listed, and then one for each item to read, parents first."""
    listings, failures = _list_all(locations, sources, options, skip)
    tasks = _by_folder([task for contents in listings for task in _tasks(contents, sources, options)])
    if not (failures or options.watch):
        _refuse_unknown_ids(tasks, options)
    tasks = _with_skips(tasks, {path for contents in listings for path in contents.claimed})
    # A record that may turn out to be a part of another run must not lengthen that run's name.
    named = []
    for rank in sorted({task.preference or 0 for task in tasks}):
        named += _with_distinct_names([task for task in tasks if (task.preference or 0) == rank])
    return failures + sorted(named, key=lambda task: task.item.depth)


def _list_all(
    locations: Sequence[Location], sources: Sources, options: Options, skip: frozenset[Path]
) -> tuple[list[Contents], list[Task]]:
    """What each location holds, and a failed task for each one that has no runs or cannot be listed."""
    listings = []
    failures = []
    for location in locations:
        try:
            listings.append(retry(partial(_list, location, sources, options, skip), location.shown, options.timeout))
        except TrainerSyncError as error:
            if isinstance(error, UsageError) and not options.watch:
                raise
            item = Item(name=location.shown, label=location.shown)
            failures.append(Task("", item, error=error, location=location.shown))
    if not options.watch:
        failures += [_without_runs(contents, sources, options) for contents in listings if not contents.has_items]
    return listings, failures


def _refuse_unknown_ids(tasks: list[Task], options: Options) -> None:
    ids = {task.item.id for task in tasks}
    if unknown := [id for id in options.run if id not in ids]:
        raise UsageError(f"No run has the id {listed(unknown)}. `trainer-sync show SOURCE --json` lists the ids.")


def _list(location: Location, sources: Sources, options: Options, skip: frozenset[Path]) -> Contents:
    scope = Scope(
        projects=tuple(options.from_project),
        skip=skip,
        watching=options.watch,
        stamping=options.uses_stamps,
        assets=bool(options.kinds_for(is_tracker=False)),
        recover=options.recover,
        logging_steps=options.logging_steps,
        step_key=options.step_key,
        steps_per_epoch=options.steps_per_epoch,
        missing_step=options.missing_step,
        patterns=tuple(options.pattern),
    )
    contents = contents_of(location, sources, scope)
    has_entities = len(contents.items) == 1 and all(isinstance(sources[spec], HasEntities) for spec in contents.items)
    if not (contents.has_items or options.watch or has_entities):
        raise PermanentError(contents.why_empty())
    return contents


def _without_runs(contents: Contents, sources: Sources, options: Options) -> Task:
    """Stands for a store that may have entities to carry all the same. If so, the driver takes it out."""
    [spec] = contents.items
    shown = contents.location.shown
    entries = []
    if options.lists_everything:
        entries = store_entries(contents, sources)
        entries += [note.entry for note in contents.scope.notes if note.entry]
    return Task(
        spec,
        Item(name=shown, label=shown),
        error=PermanentError(contents.why_empty()),
        location=shown,
        kinds=options.kinds_for(is_tracker=sources[spec].is_tracker),
        store_entries=tuple(entries),
    )


def _is_chosen(item: Item, options: Options) -> bool:
    """Whether `--run` and `--match` choose the item, as far as the listing tells."""
    if options.join:  # any of its fragments chooses a job, so the choice comes after joining
        return True
    if options.run and item.id not in options.run:
        return False
    return not (options.match and item.named) or matches(item.name, options.match)


def _tasks(contents: Contents, sources: Sources, options: Options) -> list[Task]:
    shown = contents.location.shown
    tasks = []
    left_out = []
    kinds = list(dict.fromkeys(spec.partition(":")[0] for spec in contents.with_runs))
    with_runs = set(contents.with_runs)
    stores = contents.stores
    may_repeat_runs = contents.may_repeat_runs
    for spec, items in contents.items.items():
        preference = kinds.index(spec.partition(":")[0]) if may_repeat_runs and spec in with_runs else None
        place = contents.places.get(spec)
        store = place.resolved if place and place.resolved in stores else None
        address = sources[spec].address
        carried = options.kinds_for(is_tracker=sources[spec].is_tracker)
        for item in items:
            if _is_chosen(item, options):
                task = Task(spec, item, location=shown, address=address, kinds=carried)
                tasks.append(replace(task, preference=preference, store=store))
            else:
                left_out.append(item.name)
    if not tasks:
        return []

    notes = (*contents.scope.notes, *unlisted_stores(contents))
    # Where only reading tells whether an item is chosen, any of them may be the first that is reported.
    is_unsure = options.is_choosing or (options.match and not all(task.item.named for task in tasks))
    for at in range(len(tasks) if is_unsure else 1):
        tasks[at] = replace(tasks[at], notes=notes)
    if options.lists_everything and not options.watch:
        entries = store_entries(contents, sources)
        if left_out:
            cause = "the options do not choose them"
            entries.append(Entry("other runs", listed(left_out), cause, len(left_out), Fate.NOT_CHOSEN))
        tasks[0] = replace(tasks[0], store_entries=tuple(entries))
    return tasks


def _with_skips(tasks: list[Task], claimed: set[str]) -> list[Task]:
    """Tells each item which of the paths below its own are others'."""
    below: dict[str, list[str]] = {path: [] for task in tasks for path in task.item.paths}
    for path in claimed:
        for folder in folders_above(path):
            if folder in below:
                below[folder].append(path)
    for at, task in enumerate(tasks):
        paths = task.item.paths
        if skip := frozenset(inner for path in paths for inner in below[path]).difference(paths):
            tasks[at] = replace(task, item=replace(task.item, skip=skip))
    return tasks


def _by_folder(tasks: list[Task]) -> list[Task]:
    """Locations may overlap, or name several parts of one run folder, as `out/checkpoint-*` does."""
    grouped: dict[object, Task] = {}
    for task in tasks:
        item = task.item
        key = (item.combine or item.label, item.origin, item.id)
        if first := grouped.get(key):
            whole = item.combine(first.item, item) if item.combine else first.item
            # It stays a part of another run in its tree, although the user has named it too.
            preference = task.preference if first.preference is None else first.preference
            task = replace(first.answering_for(task), item=whole, preference=preference)
        grouped[key] = task
    return list(grouped.values())


def _named_path(item: Item) -> tuple[str, ...]:
    """The parts of the path that the item is named after. Empty if it has a name of its own."""
    if item.named:
        return ()
    path = tuple(re.split(r"[/\\]+", item.origin or ""))
    last = item.name.rpartition("/")[2]
    is_named_after_folder = len(path) > 1 and path[-2] == last and not path[-1].startswith(last)  # as a log may be
    return path[:-1] if is_named_after_folder else path


def _with_distinct_names(tasks: list[Task]) -> list[Task]:
    """Lengthen names that are equal with the folders above them: `a/output` and `b/output`."""
    names = [task.item.name for task in tasks]
    paths = [_named_path(task.item) for task in tasks]
    while True:
        uses = Counter(name for name, _ in set(zip(names, paths, strict=True)))
        longer = {}
        for at, (name, path) in enumerate(zip(names, paths, strict=True)):
            depth = name.count("/") + 2
            if uses[name] > 1 and depth < len(path):
                longer[at] = f"{path[-depth]}/{name}"
        if not longer:
            return [replace(task, item=replace(task.item, name=name)) for task, name in zip(tasks, names, strict=True)]
        names = [longer.get(at, name) for at, name in enumerate(names)]

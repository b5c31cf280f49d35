"""From sources to runs that are ready to push: listed, chosen, named, and free of secrets."""

import re
import string
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..contract import Item, Scope, Source
from ..errors import PermanentError, TrainerSyncError, UsageError, explain
from ..model import MAX_METRICS, Run, Text, counted, listed
from ..privacy import mask, mask_value, scrub
from .files import download_texts
from .options import Options
from .params import json_safe
from .retry import persist
from .selection import matches
from .timeline import restore


@dataclass(frozen=True, slots=True)
class Task:
    source: int
    """The source's place in the list of sources."""
    item: Item
    notes: tuple[str, ...] = ()
    """What the listing had to say. It goes with the source's first task."""


@dataclass
class Loaded:
    task: Task
    runs: list[Run] = field(default_factory=list)
    error: TrainerSyncError | None = None


def _distinct(tasks: list[Task]) -> list[Task]:
    """Lengthen names that are equal with the folders above them: `a/output` and `b/output`."""
    names = [task.item.name for task in tasks]
    paths = [[] if task.item.named else re.split(r"[/\\]+", task.item.origin or "") for task in tasks]
    while True:
        uses = Counter(names)
        longer = {
            at: f"{path[-depth]}/{names[at]}"
            for at, path in enumerate(paths)
            if uses[names[at]] > 1 and (depth := names[at].count("/") + 2) < len(path)
        }
        if not longer:
            break
        names = [longer.get(at, name) for at, name in enumerate(names)]
    return [
        task if name == task.item.name else replace(task, item=replace(task.item, name=name))
        for task, name in zip(tasks, names, strict=True)
    ]


def _list(source: Source, scope: Scope) -> list[Item]:
    def listing() -> list[Item]:
        del scope.notes[:]
        return list(source.discover(scope))

    return persist(listing, source.location)


def discover(sources: Sequence[Source], options: Options, skip: frozenset[Path]) -> tuple[list[Task], list[Loaded]]:
    """What there is to read, parents first, and the sources that could not be listed."""
    tasks: list[Task] = []
    failures = []
    for number, source in enumerate(sources):
        scope = Scope(projects=options.from_projects, skip=skip, watching=options.watching)
        try:
            items = _list(source, scope)
            if not items and not options.watching:
                said = "".join(f" Note: {note}." for note in scope.notes)
                raise PermanentError(f"{source.location} holds no runs. Check the location.{said}")
        except TrainerSyncError as error:
            if isinstance(error, UsageError) and not options.watching:
                raise
            failures.append(Loaded(Task(number, Item(name=source.location, label=source.location)), error=error))
            continue
        items = [item for item in items if not options.run_ids or item.id in options.run_ids]
        items = [item for item in items if not (options.match and item.named) or _chosen(item.name, item, options)]
        # Where only reading tells whether an item matches, any of them may be the first that is reported.
        noted = 1 if not options.match or all(item.named for item in items) else len(items)
        notes = tuple(scope.notes)
        tasks += [Task(number, item, notes if at < noted else ()) for at, item in enumerate(items)]
    found = {task.item.id for task in tasks}
    if (unknown := [id for id in options.run_ids if id not in found]) and not (failures or options.watching):
        raise UsageError(f"No run has the id {listed(unknown)}. `trainer-sync show SOURCE --json` lists the ids.")
    # Overlapping sources name the same thing twice.
    unique = {(task.item.label, task.item.origin, task.item.id): task for task in reversed(tasks)}
    return sorted(_distinct(list(reversed(unique.values()))), key=lambda task: task.item.depth), failures


def _chosen(name: str, item: Item, options: Options) -> bool:
    return not options.match or matches(name, options.match) or matches(item.name, options.match)


class _Template(string.Formatter):
    """`str.format` with only our fields, so that a template cannot reach into objects."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, str]:
        match = re.fullmatch(r"(name|path|project)|(params|tags)\[(.+)\]", field_name)
        if match is None:
            raise UsageError(
                f"--name has no field {{{field_name}}}. Use {{name}}, {{path}}, {{project}}, {{params[KEY]}} or "
                "{tags[KEY]}."
            )
        if match[1]:
            return kwargs[match[1]], field_name
        if match[3] not in kwargs[match[2]]:
            raise PermanentError(f"--name needs {field_name}, which {kwargs['path']} lacks. Use another field.")
        return kwargs[match[2]][match[3]], field_name


def _name(run: Run, item: Item, template: str | None) -> str:
    if template is None:
        return run.name
    fields = {"name": run.name, "path": item.name, "project": run.project or "", "tags": run.tags}
    try:
        return _Template().format(template, **fields, params=run.params | run.flat_params)
    except (ValueError, TypeError) as error:
        raise UsageError(f"--name {template} is not a valid template: {error}.") from error


def prepare(run: Run, item: Item, options: Options) -> Run:
    """Apply the options that do not depend on the destination."""
    if len(run.history.series) > MAX_METRICS:
        raise PermanentError(f"{item.label} has {len(run.history.series):,} metrics, and the limit is {MAX_METRICS:,}.")
    history, notes = run.history, list(run.notes)
    start = run.start_ms if run.start_ms is not None or not len(history) else int(history.times_ms.min())
    start, end = int(time.time() * 1000) if start is None else start, run.end_ms
    if options.start_ms is not None and run.times_estimated:
        shift = options.start_ms - start
        history, start, end = replace(history, times_ms=history.times_ms + shift), start + shift, end and end + shift
    elif options.start_ms is not None:
        notes.append("--start-time is not used, since the run's files say when it began")
    if run.texts:
        names = listed(dict.fromkeys(text.name for text in run.texts))
        notes.append(f"{counted(len(run.texts), 'list or text value')} cannot be part of a curve: {names}")
    plain = json_safe(run.params)
    params = mask(plain)
    if masked := [name for name, value in plain.items() if value is not None and value != params[name]]:
        notes.append(f"{counted(len(masked), 'param')} masked as secret: {listed(masked)}")
    run = run.but(
        history=history,
        start_ms=start,
        end_ms=end,
        status="running" if options.watching and run.status == "incomplete" and not run.id else run.status,
        params=params,
        arguments=mask(json_safe(run.arguments)),
        tags=mask(json_safe(run.tags | options.tags)),
        texts=[Text(step, name, mask_value(name, value)) for step, name, value in run.texts],
        description=run.description and scrub(json_safe(run.description)),
        notes=notes,
    )
    return run.but(name=json_safe(_name(run, item, options.name)) or "run")


def load(source: Source, task: Task, options: Options) -> Loaded:
    item = task.item
    loaded = Loaded(task)
    try:
        for run in persist(lambda: list(source.read(item)), item.label):
            if not _chosen(run.name, item, options):
                continue
            if run.manifest and run.manifest.version > 1:
                raise PermanentError(f"{item.label} was written by a newer trainer-sync. Upgrade to read it.")
            if run.manifest and run.manifest.writing:
                run.notes.append("the push that wrote this run was interrupted, so it may lack points")
            if run.manifest and run.manifest.texts:
                try:
                    run.texts = download_texts(source, item)
                except Exception as error:
                    run.notes.append(f"its list and text values are left behind: {explain(error, item.label)}")
            run.notes = [*task.notes, *run.notes] if not loaded.runs else run.notes
            loaded.runs.append(prepare(restore(run), item, options))
    except Exception as error:
        if _chosen(item.name, item, options):
            loaded.error = explain(error, item.label)
    return loaded

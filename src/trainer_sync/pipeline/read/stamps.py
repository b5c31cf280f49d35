"""The stamp of a task: a hash of all that decides what a push of it sends. It reads no history."""

import hashlib
import logging
import os
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

from ...contract import HasStamps, SourceStamp
from ...options import Options
from ..discover import Task
from ..discover.locations import Sources

log = logging.getLogger("trainer_sync")

_CHOOSING = ("from_project", "match", "run", "where", "status", "since")
_OF_THE_COMMAND = ("new", "reread", "dry_run", "interval", "stop", "timeout", "jobs", "scheduler", "has_chosen_keys")
_IN_THE_KINDS = ("files", "carry")
_OF_THE_LISTING = ("source", "item", "notes", "location", "address", "kinds", "stamp")
_OF_THE_TREE = ("preference", "store", "store_entries", "other_locations")


@cache
def _our_version() -> list[tuple[str, int]]:
    """The sizes of our source files. All installs from Git between two releases share one version number."""
    return sorted(_source_sizes(str(Path(__file__).parents[2]), ""))


def _source_sizes(folder: str, prefix: str) -> Iterator[tuple[str, int]]:
    """Every push does this, and `Path.rglob` takes several times as long."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield prefix + entry.name, entry.stat().st_size
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _source_sizes(entry.path, f"{prefix}{entry.name}/")


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def command_stamp(options: Options) -> str:
    """An option counts unless it is known not to change a copy."""
    ignored = (*_CHOOSING, *_OF_THE_COMMAND, *_IN_THE_KINDS)
    return _hash(
        [_our_version(), [getattr(options, field.name) for field in fields(options) if field.name not in ignored]]
    )


def _is_one_item(task: Task) -> bool:
    """Not a run that is put together from several: with earlier attempts, other records, logs or benchmark results."""
    return not any(
        getattr(task, field.name) for field in fields(task) if field.name not in (*_OF_THE_LISTING, *_OF_THE_TREE)
    )


def stamped(task: Task, sources: Sources, command: str) -> Task:
    """The task with its stamp, if any. Call this before reading, so that the stamp is never newer than the run."""
    if not (task.source and _is_one_item(task)):
        return task
    source = sources[task.source]
    if not isinstance(source, HasStamps):
        return task
    item = task.item
    try:
        stamp = source.stamp(item, task.kinds)
    except Exception:  # reading the run names the cause
        log.debug("%s has no stamp", item.label, exc_info=True)
        return task
    if stamp is None:
        return task
    where = item.origin or (task.address, item.id)
    state = _hash([command, where, item.project, sorted(task.kinds), sorted(item.skip), stamp.state])
    return replace(task, stamp=SourceStamp(state, stamp.unsure_files))

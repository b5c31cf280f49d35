"""The Python API: the command line's verbs, returning the same report."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from . import registry
from .contract import Exporter, Item
from .errors import UsageError
from .locations import open_source
from .model import KeyOptions, Report, Run
from .sync.engine import Engine, Observer
from .sync.options import Options
from .sync.selection import select

Location: TypeAlias = str | os.PathLike[str]
Sources: TypeAlias = Location | Iterable[Location]
Destination: TypeAlias = str | Callable[[], Exporter]
Destinations: TypeAlias = Destination | Iterable[Destination]


class ReadOptions(TypedDict, total=False):
    from_project: str | Iterable[str]
    match: str | Iterable[str]
    run: str | Iterable[str]
    name: str | None
    include: str | Iterable[str]
    exclude: str | Iterable[str]
    rename: Mapping[str, str]
    jobs: int | None


class VerifyOptions(ReadOptions, total=False):
    project: str | None
    keys: Literal["namespaced", "trainer"]
    files: bool
    scheduler: str | None


class PushOptions(VerifyOptions, total=False):
    tags: Mapping[str, str]
    new: bool
    start_time: datetime | None
    dry_run: bool
    watch: bool
    interval: float
    stop: threading.Event | None


def _several(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | os.PathLike) or callable(value) else tuple(value or ())


def settle_options(given: Mapping[str, Any], allowed: Iterable[str], *, verify: bool = False) -> Options:
    if unknown := sorted(given.keys() - set(allowed)):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    get = given.get
    if get("keys", "namespaced") not in ("namespaced", "trainer"):
        raise UsageError(f"--keys is 'namespaced' or 'trainer', not {get('keys')!r}.")
    if get("jobs") is not None and given["jobs"] < 1:
        raise UsageError("--jobs must be 1 or more.")
    if not get("interval", 1) > 0:
        raise UsageError("--interval must be more than 0 seconds.")
    if get("watch") and get("scheduler"):
        raise UsageError("--watch cannot be combined with --scheduler. Push the backlog first, then watch.")
    renames = tuple((get("rename") or {}).items())
    for old, new in renames:
        if not new or new.count("*") > old.count("*"):
            raise UsageError(f"--rename {old}={new}: the new name is empty, or has more * than the old one.")
    start = get("start_time")
    if start and start.timestamp() < 0:
        raise UsageError("--start-time must not be before 1970.")
    return Options(
        verify=verify,
        dry_run=bool(get("dry_run")),
        project=get("project") or None,
        from_projects=_several(get("from_project")),
        match=_several(get("match")),
        run_ids=_several(get("run")),
        name=get("name"),
        tags={str(name): str(value) for name, value in (get("tags") or {}).items()},
        key_options=KeyOptions(
            keys=get("keys", "namespaced"),
            include=tuple(sorted(set(_several(get("include"))))),
            exclude=tuple(sorted(set(_several(get("exclude"))))),
            rename=renames,
        ),
        new=bool(get("new")),
        start_ms=start and round(start.timestamp() * 1000),
        files=bool(get("files")),
        watching=bool(get("watch")),
        jobs=get("jobs", 1),
    )


def exporter_openers(to: Destinations) -> list[Callable[[], Exporter]]:
    if not (specs := _several(to)):
        raise UsageError(f"No destination is given. Choose from: {', '.join(registry.names('exporter'))}.")
    return [spec if callable(spec) else partial(registry.open_exporter, os.fspath(spec)) for spec in specs]


def _engine(source: Sources, to: Destinations | None, options: Options, observer: Observer | None = None) -> Engine:
    sources = [partial(open_source, location) for location in _several(source)]
    if not sources:
        raise UsageError("No source is given.")
    return Engine(sources, [] if to is None else exporter_openers(to), options, observer)


def _nothing_matches() -> UsageError:
    return UsageError("No run matches. `trainer-sync show SOURCE` lists the names that --match is compared with.")


def execute(
    source: Sources, to: Destinations, given: Mapping[str, Any], *, verify: bool, observer: Observer | None = None
) -> Report:
    options = settle_options(given, (VerifyOptions if verify else PushOptions).__annotations__, verify=verify)
    with closing(_engine(source, to, options, observer)) as engine:
        if options.watching:
            from .sync.watch import watch

            return watch(engine, given.get("interval", 30), given.get("stop") or threading.Event())
        if given.get("scheduler"):
            from .sync.cluster import run_on_cluster

            # The workers have working directories of their own.
            sources = [
                partial(open_source, found.address) if found.folder else opener
                for found, opener in zip(engine.sources, engine.source_openers, strict=True)
            ]
            report = run_on_cluster(engine, sources, given["scheduler"])
        else:
            report = engine.run(*engine.discover())
    if not report.runs and not report.interrupted:
        raise _nothing_matches()
    return report


def _uninterrupted(report: Report) -> Report:
    if report.interrupted:
        raise KeyboardInterrupt
    return report


def push(source: Sources, to: Destinations, **options: Unpack[PushOptions]) -> Report:
    """Copy whatever the destinations lack.

    A run that fails is an entry in the report, so check `report.ok`. Bad usage raises `UsageError`.
    """
    return _uninterrupted(execute(source, to, options, verify=False))


def verify(source: Sources, to: Destinations, **options: Unpack[VerifyOptions]) -> Report:
    """Read the destinations back, and compare every point, param and final score."""
    return _uninterrupted(execute(source, to, options, verify=True))


def read_each(source: Sources, given: Mapping[str, Any]) -> Iterator[tuple[Item, Run | Exception]]:
    """Each run, or the error in its place, with the item that it came from."""
    options = settle_options(given, ReadOptions.__annotations__)
    nothing = True
    with closing(_engine(source, None, options)) as engine:
        tasks, failures = engine.discover()
        with closing(engine.load(tasks)) as results:
            for loaded in (part for parts in (failures, results) for part in parts):
                for run in loaded.runs:
                    nothing = False
                    yield loaded.task.item, select(run, options.key_options)
                if isinstance(loaded.error, UsageError):
                    raise loaded.error
                if loaded.error:
                    nothing = False
                    yield loaded.task.item, loaded.error
    if nothing:
        raise _nothing_matches()


def read(source: Sources, **options: Unpack[ReadOptions]) -> list[Run]:
    """The normalized runs, all in memory. Raises `TrainerSyncError` if one of them cannot be read."""
    runs = []
    for _, result in read_each(source, options):
        if isinstance(result, Exception):
            raise result
        runs.append(result)
    return runs

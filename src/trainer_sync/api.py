"""The Python API: the command line's verbs, returning the same report."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

from . import registry
from .contract import Exporter, Item
from .drivers.batch import Batch
from .errors import UsageError
from .model import Report, Run
from .options import Options, Verb, several
from .pipeline.commands.load import Context
from .pipeline.discover import locations
from .pipeline.report import Observer
from .privacy import reread_credentials
from .settings import for_python

Location: TypeAlias = str | os.PathLike[str]
Sources: TypeAlias = Location | Iterable[Location]
Destination: TypeAlias = str | Callable[[], Exporter]
Destinations: TypeAlias = Destination | Iterable[Destination]


class ReadOptions(TypedDict, total=False):
    """These are for type checkers, which cannot derive keywords from `Options`. A test keeps them in step."""

    from_project: str | Iterable[str]
    match: str | Iterable[str]
    run: str | Iterable[str]
    where: str | Iterable[str]
    status: str | Iterable[str]
    since: datetime | str | None
    name: str | None
    include: str | Iterable[str]
    exclude: str | Iterable[str]
    rename: Mapping[str, str]
    step_key: str | None
    recover: bool
    join: bool
    logging_steps: int | None
    steps_per_epoch: int | None
    missing_step: Literal["auto", "previous", "next"]
    pattern: str | Iterable[str]
    timeout: float | None
    jobs: int | None


class _CompareOptions(ReadOptions, total=False):
    project: str | None
    keys: Literal["namespaced", "trainer"]
    files: bool
    carry: str | Iterable[str]
    all: bool
    no_mask: bool
    live: Literal["auto", "copy", "skip", "complete"]
    scheduler: str | None


class VerifyOptions(_CompareOptions, total=False):
    accept: str | Iterable[str]


class PushOptions(_CompareOptions, total=False):
    tags: Mapping[str, str]
    new: bool
    reread: bool
    replace: bool
    force: bool
    start_time: datetime | None
    dry_run: bool
    watch: bool
    interval: float
    stop: threading.Event | None


class RemoveOptions(TypedDict, total=False):
    project: str | None
    from_project: str | Iterable[str]
    match: str | Iterable[str]
    run: str | Iterable[str]
    where: str | Iterable[str]
    status: str | Iterable[str]
    since: datetime | str | None
    timeout: float | None
    jobs: int | None
    recover: bool
    join: bool
    logging_steps: int | None
    steps_per_epoch: int | None
    missing_step: Literal["auto", "previous", "next"]
    pattern: str | Iterable[str]
    no_mask: bool
    force: bool
    dry_run: bool


def exporter_openers(to: Destinations) -> list[Callable[[], Exporter]]:
    if not (specs := several(to)):
        raise UsageError(f"No destination is given. Choose from: {', '.join(registry.names('exporter'))}.")
    return [spec if callable(spec) else partial(registry.open_exporter, os.fspath(spec)) for spec in specs]


def _prepared(
    source: Sources, to: Destinations | None, options: Options, observer: Observer, verb: Verb
) -> tuple[list[locations.Location], list[Callable[[], Exporter]], Context]:
    if not (typed := several(source)):
        raise UsageError("No source is given.")
    reread_credentials()
    openers, sources = [] if to is None else exporter_openers(to), locations.Sources(options.timeout)
    found = [locations.locate(each, sources) for each in typed]
    return found, openers, Context(verb, sources, options, observer)


def execute(
    source: Sources, to: Destinations, given: Mapping[str, Any], verb: Verb, observer: Observer | None = None
) -> Report:
    options = Options.given(verb, given)
    prepared = _prepared(source, to, options, observer or Observer(), verb)
    if options.watch:
        from .drivers.watch import watch

        return watch(*prepared)
    with closing(Batch(*prepared)) as batch:
        if options.scheduler:
            from .drivers.cluster import run_on_cluster

            report = batch.report(batch.transfer(partial(run_on_cluster, batch, options.scheduler)))
        else:
            report = batch.report(batch.transfer(batch.run))
    if not (report.runs or report.entities or report.interrupted or batch.passed_over.is_quiet(options)):
        raise UsageError(batch.passed_over.why(options))
    return report


def _uninterrupted(report: Report) -> Report:
    if report.interrupted:
        raise KeyboardInterrupt
    return report


def push(source: Sources, to: Destinations | None = None, **options: Unpack[PushOptions]) -> Report:
    """Copy whatever the destinations lack. Without `to`, the settings say where.

    A run that fails is an entry in the report, so check `report.ok`. Bad usage raises `UsageError`.
    """
    return _uninterrupted(execute(*for_python("push", source, to, options)[:3], "push"))


def verify(source: Sources, to: Destinations | None = None, **options: Unpack[VerifyOptions]) -> Report:
    """Read the destinations back, compare all that the same push carries, and say whether the source may go."""
    return _uninterrupted(execute(*for_python("verify", source, to, options)[:3], "verify"))


def remove(source: Sources, to: Destinations | None = None, **options: Unpack[RemoveOptions]) -> Report:
    """Remove our copies of these runs, without asking. A copy that holds anything its source lacks is `kept`."""
    return _uninterrupted(execute(*for_python("remove", source, to, options)[:3], "remove"))


def check(archive: Location) -> Report:
    """Compare a Parquet archive with its own hashes. Each run is `identical`, `different` or `failed`."""
    from .drivers.checking import check_archive

    source = f"parquet:{os.fspath(archive).removeprefix('parquet:')}"
    with closing(Batch(*_prepared(source, None, Options(all=True, no_mask=True), Observer(), "read"))) as batch:
        return check_archive(batch)


class Found(NamedTuple):
    item: Item
    run: Run | Exception


def read_each(source: Sources, given: Mapping[str, Any]) -> Iterator[Found]:
    """Each chosen run, or the error in its place."""
    nothing = True
    batch = Batch(*_prepared(source, None, Options.given("read", given), Observer(), "read"))
    with closing(batch), closing(batch.load(batch.discover())) as items:
        for loaded in items:
            if loaded.runs or loaded.error:
                nothing = False
            for run in loaded.runs:
                yield Found(loaded.task.item, run.chosen.but(notes=run.notes))
            if isinstance(loaded.error, UsageError):
                raise loaded.error
            if loaded.error:
                yield Found(loaded.task.item, loaded.error)
    if nothing:
        raise UsageError(batch.passed_over.why(batch.context.options))


def read(source: Sources, **options: Unpack[ReadOptions]) -> list[Run]:
    """The normalized runs, all in memory. Raises `TrainerSyncError` if one of them cannot be read."""
    runs = []
    for _, result in read_each(source, options):
        if isinstance(result, Exception):
            raise result
        runs.append(result)
    return runs

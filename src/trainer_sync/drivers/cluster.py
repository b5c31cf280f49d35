"""Runs the pipeline on a Dask cluster. Each task is an ordinary push of some of the runs."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from .. import registry
from ..contract import Exporter
from ..errors import UsageError, brief, explain, missing_extra
from ..model import Entry
from ..options import Options, Verb
from ..pipeline.commands.destination import Destination
from ..pipeline.commands.load import Context, Loaded, load
from ..pipeline.discover import Task
from ..pipeline.discover.locations import Sources
from ..pipeline.report import Result
from ..storage import STAGING
from ..toolkit.waiting import stopping_on
from .batch import Batch

# Each task lists the destination once, since it may be the rerun of one that a dead worker left half done.
_RUNS_A_TASK = 1000
_stops: WeakValueDictionary[str, threading.Event] = WeakValueDictionary()
"""On a worker, for each command that has tasks running there. Dask cannot cancel a task that has begun."""
_stops_guard = threading.Lock()


def _stop_event(command: str) -> threading.Event:
    with _stops_guard:
        return _stops.setdefault(command, threading.Event())


def _stop(command: str) -> None:
    _stop_event(command).set()


def _until_stopped(command: str, task: Callable[[], Any]) -> Any:
    # Dask would take the exception for a signal to the worker.
    with suppress(KeyboardInterrupt), stopping_on(_stop_event(command)):
        return task()


def _fingerprints(tasks: list[Task], options: Options, nesting: bool) -> list[list[str]]:
    """For each task, those of the runs that it may create: its own, and the parents made for their groups."""
    with closing(Sources(options.timeout)) as sources:
        return [
            [created.manifest.fingerprint for run in loaded.runs for created in (run, nesting and run.group) if created]
            for loaded in (load(task, sources, options) for task in tasks)
        ]


def _push(
    tasks: list[Task], to: Sequence[Callable[[], Exporter]], options: Options, verb: Verb
) -> tuple[list[Result], dict[str, dict[Entry, None]]]:
    """The results, and the entries for the runs that reading has shown to be unchosen."""
    with closing(Batch((), to, Context(verb, Sources(options.timeout), options))) as batch:
        return batch.run(tasks), batch.store_entries


def _address(opener: Callable[[], Exporter]) -> str:
    return opener().address


def _sharing_fingerprints(tasks: list[Task], fingerprints: list[list[str]]) -> list[list[Task]]:
    """Groups the tasks that share a fingerprint, even through others, since one worker must match them together."""
    leader = list(range(len(tasks)))

    def root(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    first: dict[str, int] = {}
    for at, of_task in enumerate(fingerprints):
        for fingerprint in of_task:
            leader[root(at)] = root(first.setdefault(fingerprint, at))
    groups: dict[int, list[Task]] = {}
    for at, task in enumerate(tasks):
        groups.setdefault(root(at), []).append(task)
    return list(groups.values())


def _batches(groups: list[list[Task]], workers: int) -> list[list[Task]]:
    size = min(_RUNS_A_TASK, -(-sum(map(len, groups)) // (4 * workers)))
    batches: list[list[Task]] = []
    for group in groups:
        if not batches or len(batches[-1]) >= size:
            batches.append([])
        batches[-1] += group
    return batches


def _for_workers(client: Any, destination: Destination, writes: bool) -> Callable[[], Exporter]:
    """The destination's opener for the workers, once it is known that they all reach the same place with it."""
    exporter = destination.exporter
    opener = partial(registry.open_exporter, exporter.address) if exporter.folder else destination.opener
    if other := set(client.run(_address, opener).values()) - {exporter.address}:
        raise UsageError(f"On a worker, {exporter.location} means {other.pop()}. Spell the destination out in --to.")
    if exporter.folder and writes:
        exporter.folder.mkdir(parents=True, exist_ok=True)
        marker = exporter.folder / f"{STAGING}-{os.urandom(6).hex()}"
        marker.touch()
        try:
            seen = client.run(Path.exists, marker)
        finally:
            marker.unlink()
        if blind := [worker for worker, exists in seen.items() if not exists]:
            raise UsageError(
                f"Worker {blind[0]} does not see {exporter.folder}. Use a shared file system or an object store."
            )
    return opener


def _connect(scheduler: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("--scheduler", "dask") from error
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {scheduler}: {brief(error)}. Check the address.") from error
    try:
        client.wait_for_workers(1, timeout=600)
    except TimeoutError as error:
        client.close()
        raise UsageError(f"The scheduler at {scheduler} got no worker in ten minutes. Start one.") from error
    except KeyboardInterrupt:
        client.close()
        raise
    return client


def _with_absolute_source(task: Task, sources: Sources) -> Task:
    """The workers have working directories of their own."""
    source = sources[task.source]
    return replace(task, source=source.address) if source.folder else task


def run_on_cluster(batch: Batch, scheduler: str, tasks: list[Task]) -> list[Result]:
    context = batch.context
    exporters = [destination.exporter for destination in batch.destinations]
    for exporter in exporters:
        if exporter.unshareable:
            raise UsageError(f"{exporter.location} cannot be used with --scheduler: {exporter.unshareable}.")
    options = replace(context.options, jobs=1, stop=None)
    results = batch.run([task for task in tasks if task.error])
    tasks = [_with_absolute_source(task, context.sources) for task in tasks if not task.error]
    with _connect(scheduler) as client:
        from distributed import as_completed

        writes = not (options.dry_run or context.verb == "verify")
        to = [_for_workers(client, destination, writes) for destination in batch.destinations]
        nesting = any(exporter.limits.parents for exporter in exporters)
        workers = sum(client.nthreads().values())
        context.observer.began(len(tasks))
        command = os.urandom(8).hex()
        futures = WeakSet[Any]()

        def submit(function: Callable[..., Any], *arguments: Any) -> Any:
            future = client.submit(partial(_until_stopped, command, partial(function, *arguments)), pure=False)
            futures.add(future)
            return future

        try:
            for _, same_depth in groupby(tasks, lambda task: task.item.depth):
                wave = list(same_depth)
                parts = _batches([[task] for task in wave], workers)
                reads = client.gather([submit(_fingerprints, part, options, nesting) for part in parts])
                fingerprints = list(chain.from_iterable(reads))
                parts = _batches(_sharing_fingerprints(wave, fingerprints), workers)
                pushes = {submit(_push, part, to, options, context.verb): part for part in parts}
                for future in as_completed(pushes, loop=client.loop):
                    results += _collect(batch, future, pushes[future])
        except KeyboardInterrupt:
            batch.interrupted = True
            client.cancel(list(futures))
            client.run(_stop, command, on_error="ignore")
    order = {task.item.label: at for at, task in enumerate(tasks)}
    return sorted(results, key=lambda result: order.get(result.source, -1))


def _collect(batch: Batch, future: Any, tasks: list[Task]) -> list[Result]:
    try:
        pushed: tuple[list[Result], dict[str, dict[Entry, None]]] = future.result()
    except Exception as error:
        rows = (row for task in tasks for row in batch.results_for(Loaded(task, error=explain(error, "a Dask worker"))))
        return [replace(result, was_read=True) for row in rows for result in row]
    results, unchosen = pushed
    for location, entries in unchosen.items():
        batch.store_entries.setdefault(location, {}).update(entries)
    for result in results:
        batch.context.observer.settled(result)
    for _ in tasks:
        batch.context.observer.item_read()
    return results

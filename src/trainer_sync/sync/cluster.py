"""Runs the engine on a Dask cluster. Each task is an ordinary push of some of the runs."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from .. import registry
from ..contract import Exporter, Source
from ..errors import UsageError, brief, explain, missing_extra
from ..model import Report, RunReport
from ..storage import STAGING
from .destination import Destination
from .engine import Engine
from .families import group_fingerprint, parentless_group
from .identity import Identity
from .options import Options
from .reading import Loaded, Task

# Each task lists the destination once, since it may be the rerun of one that a dead worker left half done.
_RUNS_A_TASK = 1000
Sources = Sequence[Callable[[], Source]]
Destinations = Sequence[Callable[[], Exporter]]


def _fingerprints(tasks: list[Task], sources: Sources, options: Options, nesting: bool) -> list[list[str]]:
    """For each task, those of the runs that it may create: its own, and the parents made for their groups."""
    with closing(Engine(sources, (), options)) as engine:
        return [
            [Identity(run).fingerprint for run in loaded.runs]
            + [group_fingerprint(group) for group in map(parentless_group, loaded.runs) if nesting and group]
            for loaded in engine.load(tasks)
        ]


def _push(tasks: list[Task], sources: Sources, destinations: Destinations, options: Options) -> Report:
    with closing(Engine(sources, destinations, options)) as engine:
        return engine.run(tasks)


def _address(opener: Callable[[], Exporter]) -> str:
    return opener().address


def _sharing_fingerprints(tasks: list[Task], fingerprints: list[list[str]]) -> list[list[Task]]:
    leader = list(range(len(tasks)))

    def root(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    first: dict[str, int] = {}
    for at, found in enumerate(fingerprints):
        for fingerprint in found:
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
        if blind := [worker for worker, found in seen.items() if not found]:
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
    return client


def run_on_cluster(engine: Engine, sources: Sources, scheduler: str) -> Report:
    for exporter in (destination.exporter for destination in engine.destinations):
        if exporter.unshareable:
            raise UsageError(f"{exporter.location} cannot be used with --scheduler: {exporter.unshareable}.")
    tasks, failures = engine.discover()
    report = engine.run((), failures)
    options = engine.options.model_copy(update={"jobs": 1})
    with _connect(scheduler) as client:
        from distributed import as_completed

        writes = not (options.dry_run or options.verify)
        destinations = [_for_workers(client, destination, writes) for destination in engine.destinations]
        nesting = writes and any(destination.exporter.limits.parents for destination in engine.destinations)
        workers = sum(client.nthreads().values())
        engine.observer.began(len(tasks))

        def submit(function: Callable[..., Any], batch: list[Task], *arguments: Any) -> Any:
            return client.submit(partial(function, batch, *arguments), pure=False)

        try:
            for _, same_depth in groupby(tasks, lambda task: task.item.depth):
                wave = list(same_depth)
                parts = _batches([[task] for task in wave], workers)
                reads = [submit(_fingerprints, part, sources, options, nesting) for part in parts]
                groups = _sharing_fingerprints(wave, [found for part in client.gather(reads) for found in part])
                pushes = {
                    submit(_push, part, sources, destinations, options): part for part in _batches(groups, workers)
                }
                for future in as_completed(pushes, loop=client.loop):
                    _collect(engine, future, pushes[future], report)
        except KeyboardInterrupt:
            report.interrupted = True
    order = {task.item.label: at for at, task in enumerate(tasks)}

    def position(entry: RunReport) -> int:
        return order.get(entry.source, -1)

    report.runs.sort(key=position)
    return report


def _collect(engine: Engine, future: Any, batch: list[Task], report: Report) -> None:
    try:
        part: Report = future.result()
    except Exception as error:
        for task in batch:
            engine.report_unreadable(Loaded(task, error=explain(error, "a Dask worker")), report)
        report.nothing_read = False
        return
    report.runs += part.runs
    report.nothing_read &= part.nothing_read
    for entry in part.runs:
        engine.observer.settled(entry)
    for _ in batch:
        engine.observer.item_read()

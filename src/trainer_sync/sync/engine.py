"""Runs a push or a verify over many runs and destinations, and builds the report."""

import logging
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from functools import partial

from ..contract import Exporter, Source
from ..errors import TrainerSyncError, UsageError, explain
from ..model import Report, RunReport, digest
from ..privacy import scrub
from .destination import Destination
from .identity import Identity
from .lanes import Lanes
from .matching import NotYet
from .options import Options
from .params import json_safe
from .pool import load_in_pool, worker_count
from .push import Push
from .reading import Loaded, Task, discover, load
from .transfer import Subject, Transfer
from .verify import verify

log = logging.getLogger("trainer_sync")


class Observer:
    """Hears how the work is going. It may be called from several threads."""

    def began(self, items: int) -> None: ...
    def item_read(self) -> None: ...
    def sending(self, entry: RunReport, sent: int, total: int) -> None: ...
    def settled(self, entry: RunReport) -> None: ...
    def waiting(self, reason: str) -> None: ...


class Engine:
    def __init__(
        self,
        sources: Sequence[Callable[[], Source]],
        destinations: Sequence[Callable[[], Exporter]],
        options: Options,
        observer: Observer | None = None,
    ) -> None:
        self.source_openers, self.options = sources, options
        self.sources = [opener() for opener in sources]
        distinct = {found.exporter.address: found for found in map(Destination, destinations)}
        self.destinations = list(distinct.values())
        self.observer = observer or Observer()
        self.running: set[str] = set()
        """The labels of the items whose runs were last pushed as running."""
        self._stopping = threading.Event()
        self._has_written = False
        for source in self.sources:
            for exporter in (destination.exporter for destination in self.destinations):
                same_folder = source.folder and exporter.folder and source.folder.resolve() == exporter.folder.resolve()
                if same_folder or source.address == exporter.address:
                    raise UsageError(f"{exporter.location} is both source and destination. Choose another for --to.")

    def close(self) -> None:
        for source in self.sources:
            source.close()
        for destination in self.destinations:
            destination.exporter.close()

    def discover(self) -> tuple[list[Task], list[Loaded]]:
        folders = (destination.exporter.folder for destination in self.destinations)
        return discover(self.sources, self.options, frozenset(folder.resolve() for folder in folders if folder))

    def new_report(self) -> Report:
        exporters = (destination.exporter for destination in self.destinations)
        views = {exporter.location: exporter.view for exporter in exporters if exporter.view}
        return Report(dry_run=self.options.dry_run, views=views, nothing_read=True)

    def load(self, tasks: Sequence[Task]) -> Generator[Loaded]:
        workers = worker_count(self.options, len(tasks))
        if workers > 1:
            return load_in_pool(self.source_openers, tasks, self.options, workers)
        return (load(self.sources[task.source], task, self.options) for task in tasks)

    def run(self, tasks: Sequence[Task], failures: Sequence[Loaded] = ()) -> Report:
        report = self.new_report()
        self._stopping.clear()
        self.observer.began(len(tasks))
        for destination in self.destinations:
            destination.reset()
        for failure in failures:
            self.report_unreadable(failure, report)
        # Servers gain from overlapping writes long before parsing gains from a pool.
        writers = min(self.options.jobs or 4, len(tasks))
        lanes = {
            destination: Lanes(destination.opener, count)
            for destination in self.destinations
            if (count := min(writers, destination.exporter.limits.writers)) > 1 and not self.options.files
        }
        try:
            origins = frozenset(digest(task.item.origin) for task in tasks if task.item.origin)
            postponed = self._pass(tasks, origins, lanes, report)
            for task, position, destination, entry in postponed:
                self._resume(task, position, destination, entry)
        except KeyboardInterrupt:
            report.interrupted = True
        finally:
            self._stopping.set()
            for lane in lanes.values():
                lane.close()
        for entry in report.runs:
            if entry.outcome == "failed" and entry.error is None:
                progress = "" if self.options.verify else f" after {entry.sent:,} points"
                entry.error = f"Interrupted{progress}. Run the same command again to finish."
        return report

    def _pass(
        self, tasks: Sequence[Task], origins: Collection[str], lanes: dict[Destination, Lanes], report: Report
    ) -> list[tuple[Task, int, Destination, RunReport]]:
        """Take each run to each destination, and return those that have to wait for the others."""
        postponed: list[tuple[Task, int, Destination, RunReport]] = []

        def job(task: Task, at: int, subject: Subject, to: Destination, entry: RunReport, exporter: Exporter) -> None:
            try:
                self._transfer(subject, to, exporter, entry)
            except NotYet:
                postponed.append((task, at, to, entry))

        depth = 0
        with closing(self.load(tasks)) as results:
            for loaded in results:
                task = loaded.task
                if task.item.depth != depth:
                    depth = task.item.depth
                    for lane in lanes.values():
                        lane.drain()
                if any(run.status == "running" for run in loaded.runs):
                    self.running.add(task.item.label)
                elif loaded.runs:
                    self.running.discard(task.item.label)
                for position, run in enumerate(loaded.runs):
                    report.nothing_read = False
                    source = self.sources[task.source]
                    subject = Subject(run, Identity(run), source, task.item, len(loaded.runs) > 1, origins)
                    for destination in self.destinations:
                        entry = self._entry(run.name, task, destination, report)
                        work = partial(job, task, position, subject, destination, entry)
                        if destination in lanes:
                            lanes[destination].submit(subject.identity.fingerprint, work)
                        else:
                            work(destination.exporter)
                if loaded.error:
                    self.report_unreadable(loaded, report)
                self.observer.item_read()
        for lane in lanes.values():
            lane.drain()
        return postponed

    def _resume(self, task: Task, position: int, destination: Destination, entry: RunReport) -> None:
        # Read again, not kept, so that memory stays bounded by one run.
        source = self.sources[task.source]
        loaded = load(source, task, self.options)
        if position < len(loaded.runs):
            run = loaded.runs[position]
            self._transfer(Subject(run, Identity(run), source, task.item), destination, destination.exporter, entry)
        else:
            self._fail(
                entry, loaded.error or TrainerSyncError(f"{entry.source} changed while it was read. Push again.")
            )

    def _entry(self, name: str, task: Task, destination: Destination, report: Report) -> RunReport:
        location = destination.exporter.location
        report.runs.append(RunReport(name=json_safe(name), source=json_safe(task.item.label), destination=location))
        return report.runs[-1]

    def report_unreadable(self, loaded: Loaded, report: Report) -> None:
        assert loaded.error is not None
        if self._ends_the_command(loaded.error) and not self.options.watching:
            raise loaded.error
        for destination in self.destinations:
            entry = self._entry(loaded.task.item.name, loaded.task, destination, report)
            entry.notes = list(loaded.task.notes)
            self._fail(entry, loaded.error)

    def _ends_the_command(self, error: Exception) -> bool:
        """Bad usage does, unless it shows only after a write, which the user must then hear of."""
        return isinstance(error, UsageError) and not self._has_written

    def _fail(self, entry: RunReport, error: Exception) -> None:
        log.debug("%s failed", entry.name, exc_info=error)
        entry.outcome, entry.error = "failed", scrub(json_safe(explain(error, entry.destination)))
        self.observer.settled(entry)

    def _transfer(self, subject: Subject, destination: Destination, exporter: Exporter, entry: RunReport) -> None:
        def on_points(sent: int, total: int) -> None:
            if self._stopping.is_set():
                raise KeyboardInterrupt
            self.observer.sending(entry, sent, total)

        run = subject.run
        try:
            if not (len(run.history) or run.params or run.scores or run.texts or run.has_children):
                entry.outcome, entry.notes = "skipped", [*run.notes, "it has no history, params, scores or children"]
            elif self.options.verify:
                verify(Transfer(subject, destination, exporter, self.options, entry))
            else:
                Push(Transfer(subject, destination, exporter, self.options, entry), on_points)()
        except Exception as error:
            if isinstance(error, NotYet) or self._ends_the_command(error):
                raise
            self._fail(entry, error)
        else:
            self._has_written |= entry.outcome in ("created", "extended", "forked") and not self.options.dry_run
            entry.notes = json_safe(entry.notes)
            self.observer.settled(entry)

"""Takes many runs to many destinations: reads ahead in a pool, and writes in threads where that pays."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial

from ..contract import Exporter
from ..errors import UsageError, explain
from ..model import Report, digest
from ..pipeline.assemble import SourceRun
from ..pipeline.assemble.filters import conditions
from ..pipeline.discover import Task, discover
from ..pipeline.discover.locations import Location
from ..pipeline.flows.destination import Destination
from ..pipeline.flows.live import LiveFlow
from ..pipeline.flows.load import Context, Loaded, load
from ..pipeline.flows.push import Flow
from ..pipeline.flows.undo import Removal, Replacement
from ..pipeline.flows.verify import Verification
from ..pipeline.join_logs import LogJoiner
from ..pipeline.notes import as_notes
from ..pipeline.report import Result
from ..pipeline.report.passed_over import PassedOver
from ..pipeline.report.verdicts import verdicts
from .pool import load_in_pool, worker_count
from .stores import written_folders
from .threads import Writers

log = logging.getLogger("trainer_sync")


def _flow_for(context: Context) -> type[Flow]:
    if context.verifying:
        return Verification
    if context.removing:
        return Removal
    return Replacement if context.options.replace else LiveFlow


class Batch:
    def __init__(self, locations: Sequence[Location], to: Sequence[Callable[[], Exporter]], context: Context) -> None:
        self.locations, self.context, self.interrupted = locations, context, False
        self.passed_over = PassedOver(conditions(context.options))
        self._logs = LogJoiner(context.sources, context.options)
        opened = (Destination(opener, context.options.timeout) for opener in to)
        self.destinations = list({found.exporter.address: found for found in opened}.values())
        exporters = [destination.exporter for destination in self.destinations]
        self._written = written_folders(locations, exporters, context.options)

    def close(self) -> None:
        self.context.sources.close()
        for destination in self.destinations:
            destination.exporter.close()

    def discover(self) -> list[Task]:
        return self._logs.of(discover(self.locations, self.context.sources, self.context.options, self._written))

    def load(self, tasks: Sequence[Task]) -> Generator[Loaded]:
        options = self.context.options
        if (workers := worker_count(options, len(tasks))) > 1:
            items = load_in_pool(tasks, options, workers)
        else:
            items = (load(task, self.context.sources, options) for task in tasks)
        with closing(items):
            for loaded in items:
                for run in loaded.passed_over:
                    self.passed_over.add(run.whole, loaded.task.item.label, run.position)
                yield loaded

    def run(self, tasks: Sequence[Task], among: Sequence[Task] = ()) -> list[Result]:
        """`among` has the sources' other folders, whose copies no other run may take."""
        context, results, depth = self.context, list[Result](), 0
        context.folders = {digest(task.item.origin): task for task in (*among, *tasks) if task.item.origin}
        context.stopping.clear()
        context.observer.began(sum(not task.error for task in tasks))
        # Servers gain from overlapping writes long before parsing gains from a pool. Sources are not thread-safe.
        reads_files = context.options.kinds or context.options.replace or context.removing
        most = 1 if reads_files else min(context.options.jobs or 4, len(tasks))
        for destination in self.destinations:
            destination.reset()
        writers = [Writers(found, min(most, found.exporter.limits.writers)) for found in self.destinations]
        try:
            with closing(self.load(tasks)) as items:
                for loaded in items:
                    for writer in writers if loaded.task.item.depth != depth else ():  # parents first
                        writer.drain()
                    depth, rows = loaded.task.item.depth, self.results_for(loaded)
                    results += (result for row in zip(*rows, strict=True) for result in row)
                    for writer, row in zip(writers, rows, strict=True) if loaded.runs else ():
                        writer.submit(loaded.runs[0], partial(self._deliver, loaded, row))
                    context.observer.item_read()
            for writer in writers:
                writer.drain()
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            context.stopping.set()
            for writer in writers:
                writer.close()
        return results

    def results_for(self, loaded: Loaded) -> list[list[Result]]:
        """For each destination, a result for each of the item's runs, or one that says why it cannot be read."""
        item, rows = loaded.task.item, []
        for where in (destination.exporter.location for destination in self.destinations):
            row = [self._result(run, loaded.task, where) for run in loaded.runs]
            if loaded.error:
                notes = as_notes(loaded.task.notes)
                row.append(failure := Result(item.name, item.label, where, notes, loaded.task.location, was_read=False))
                self._fail(failure, loaded.error)
                self.context.observer.settled(failure)
            rows.append(row)
        return rows

    @staticmethod
    def _result(run: SourceRun, task: Task, where: str) -> Result:
        running = run.whole.status == "running"
        return Result(run.whole.name, task.item.label, where, list(run.notes), task.location, running=running)

    def _push(self, run: SourceRun, destination: Destination, result: Result) -> Flow | None:
        """Returns the flow, if it went by the project's listing."""
        flow = _flow_for(self.context)(run, destination, self.context, result)
        flow.deliver()
        return flow

    def _deliver(self, loaded: Loaded, results: Sequence[Result], destination: Destination) -> None:
        for run, result in zip(loaded.runs, results, strict=True):
            try:
                flow = self._push(run, destination, result)
                is_whole = run is loaded.runs[-1] and not (loaded.passed_over or any(each.error for each in results))
                if flow and is_whole and not self.context.removing:
                    flow.close_abandoned()
            except Exception as error:
                self._fail(result, error)
            self.context.observer.settled(result)

    def _fail(self, result: Result, error: Exception) -> None:
        # Bad usage ends the command, unless it shows only after a write, which the user must then hear of.
        may_pass = self.context.options.watch and not result.was_read
        if isinstance(error, UsageError) and not (self.context.has_written or may_pass):
            raise error
        log.debug("%s failed", result.name, exc_info=error)
        result.outcome, result.error = "failed", str(explain(error, result.destination))

    def report(self, results: Sequence[Result]) -> Report:
        exporters = (destination.exporter for destination in self.destinations)
        return Report(
            dry_run=self.context.options.dry_run,
            runs=[result.entry() for result in results],
            verdicts=verdicts(results, self.context.options) if self.context.verifying else [],
            views={exporter.location: exporter.view for exporter in exporters if exporter.view},
            removing=self.context.removing,
            interrupted=self.interrupted,
            nothing_read=not any(result.was_read for result in results),
        )

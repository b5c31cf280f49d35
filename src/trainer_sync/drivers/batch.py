"""Takes many runs to many destinations: reads ahead in a pool, and writes in threads where that pays."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from .. import __version__
from ..contract import CreatesTogether, Exporter, HasScores, ListsStore
from ..errors import UsageError, explain
from ..model import Entry, Fate, Report, Verdict
from ..pipeline.assemble import SourceRun
from ..pipeline.assemble.filters import conditions
from ..pipeline.commands.curves_first import CurvesFirst
from ..pipeline.commands.destination import Destination
from ..pipeline.commands.load import Context, Loaded, SourceItems, load
from ..pipeline.commands.mirror import find_renamed_projects, name_deleted_runs
from ..pipeline.commands.push import close_abandoned, push
from ..pipeline.commands.stamps import claim, is_chosen, unchanged_copy, unchanged_result
from ..pipeline.commands.transfer import Transfer
from ..pipeline.discover import Task, discover
from ..pipeline.discover.locations import Location
from ..pipeline.join.folders import FolderJoiner
from ..pipeline.join.logs import LogJoiner
from ..pipeline.read.links import links_as_written
from ..pipeline.read.stamps import command_stamp, stamped
from ..pipeline.report import Result
from ..pipeline.report.entries import absent
from ..pipeline.report.no_match_hint import NoMatchHint
from ..pipeline.report.verdicts import verdict
from ..toolkit.waiting import raise_if_stopped
from .entities import Entities
from .fragment_hint import FragmentHint, mention_fragment_copies
from .pool import load_in_pool, worker_count
from .self_sync_guard import copies_inside, written_folders
from .threads import Writers

if TYPE_CHECKING:
    from ..pipeline.join.fragments import FragmentJoiner
    from ..pipeline.join.records import RecordJoiner
    from ..pipeline.join.scores import ScoreJoiner

log = logging.getLogger("trainer_sync")
_WORTH_GROUPING = 20
"""Fewer runs gain next to nothing by being created together, and appear one by one."""


class Batch:
    """One command over many runs: `discover` finds them, `run` takes each to every destination, `report` sums up."""

    def __init__(self, locations: Sequence[Location], to: Sequence[Callable[[], Exporter]], context: Context) -> None:
        self.locations = locations
        self.context = context
        self.interrupted = False
        self.no_match_hint = NoMatchHint(conditions(context.options))
        self._hint = FragmentHint(context.sources)
        self._logs = LogJoiner(context.sources, context.options)
        self._folders = FolderJoiner(context.sources, context.options)
        opened = (Destination(opener, context.options.timeout) for opener in to)
        self.destinations = list({destination.exporter.identity: destination for destination in opened}.values())
        exporters = [destination.exporter for destination in self.destinations]
        self._written = written_folders(locations, exporters, context.options)
        self.store_entries: dict[str, dict[Entry, None]] = {}
        """For each location, what it holds apart from its chosen runs."""
        self.entities = Entities(self.destinations, context)
        self._curves_first = CurvesFirst()
        self._asked_for: dict[str, str] = {}
        self._shares_runs: dict[str, set[str]] = {}
        """For each location, the others under which some of its runs are reported."""

    @cached_property
    def _records(self) -> "RecordJoiner":
        from ..pipeline.join.records import RecordJoiner

        return RecordJoiner(self.context.sources, self.context.options)

    @property
    def _gives_verdicts(self) -> bool:
        return self.context.verb == "verify" and self.context.options.lists_everything

    @cached_property
    def _fragments(self) -> "FragmentJoiner":
        from ..pipeline.join.fragments import FragmentJoiner

        return FragmentJoiner(self.context.sources, self.context.options)

    @cached_property
    def _scores(self) -> "ScoreJoiner":
        from ..pipeline.join.scores import ScoreJoiner

        return ScoreJoiner(self.context.sources, self.context.options)

    def close(self) -> None:
        self.context.sources.close()
        for destination in self.destinations:
            destination.exporter.close()
            if self.context.verb != "verify" and not self.context.options.dry_run:
                destination.locks.tidy(destination.exporter.folder)

    def discover(self) -> list[Task]:
        sources = self.context.sources
        listed = discover(self.locations, sources, self.context.options, self._written)
        runless = self.entities.take_runless(listed)
        tasks = list[Task]()
        score_files = list[Task]()
        for task in listed:
            if any(task is other for other in runless):
                continue
            if task.error:
                tasks.append(replace(task, source="", store_entries=()))
            elif task.source and isinstance(sources[task.source], HasScores):
                score_files.append(task)
            else:
                tasks.append(task)
        tasks = self._join(tasks, score_files)
        self.entities.add_stores(tasks)
        for task in (*tasks, *runless):
            self.store_entries.setdefault(task.location, {}).update(dict.fromkeys(task.store_entries))
            for other in task.other_locations:
                self._shares_runs.setdefault(other, set()).add(task.location)
            if task.source and isinstance(source := sources[task.source], ListsStore) and source.asked_for:
                self._asked_for[task.location] = source.asked_for
        return tasks

    def _join(self, tasks: list[Task], score_files: list[Task]) -> list[Task]:
        """Makes one task of those that are parts of one run."""
        tasks = self._logs.join(tasks)
        if any(task.preference is not None for task in tasks):
            tasks = self._records.join(tasks)
        tasks = self._folders.join(tasks)
        if self.context.options.join:
            tasks = self._fragments.join(tasks)
        if score_files:
            tasks = self._scores.join(tasks, score_files)
        return tasks

    def load(self, tasks: Sequence[Task]) -> Generator[Loaded]:
        options = self.context.options
        if (workers := worker_count(options, len(tasks))) > 1:
            items = load_in_pool(tasks, options, workers)
        else:
            items = (load(task, self.context.sources, options) for task in tasks)
        with closing(items):
            for loaded in items:
                for run in loaded.passed_over:
                    self.no_match_hint.add(run.whole, loaded.task.item.label, run.position)
                self.count_unchosen(loaded)
                if not options.join and self.context.verb in ("push", "verify"):
                    self._hint.add(loaded)
                yield loaded

    def _load_changed(self, tasks: Sequence[Task]) -> Generator[Loaded]:
        """`load`, but a push does not read what the stamps show to be unchanged."""
        if self.context.verb != "push" or not self.context.options.uses_stamps:
            yield from self.load(tasks)
            return
        command = command_stamp(self.context.options)
        looked_at = [self._by_stamp(task, command) for task in tasks]
        with closing(self.load([loaded.task for loaded in looked_at if not loaded.unchanged])) as items:
            for loaded in looked_at:
                yield loaded if loaded.unchanged else next(items)

    def _by_stamp(self, task: Task, command: str) -> Loaded:
        raise_if_stopped()
        task = stamped(task, self.context.sources, command)
        copies = []
        for destination in self.destinations:
            if not (held := unchanged_copy(task, destination, self.context)):
                return Loaded(task)
            copies.append(held)
        for destination, held in zip(self.destinations, copies, strict=True):
            claim(task, held, destination)
        return Loaded(task, unchanged=copies)

    def _results_of_unchanged(self, loaded: Loaded) -> list[list[Result]]:
        options = self.context.options
        manifest = loaded.unchanged[0].manifest
        assert manifest
        if manifest.stamp and manifest.stamp.may_be_fragment:
            self._hint.add_unread(partial(load, loaded.task, self.context.sources, options))
        if not is_chosen(manifest, options):
            self.no_match_hint.add_unread(manifest, loaded.task.item.label)
            return [[] for _ in self.destinations]
        rows = []
        for destination, held in zip(self.destinations, loaded.unchanged, strict=True):
            result = unchanged_result(loaded.task, held, destination, options)
            rows.append([result])
            if held.manifest:
                result.links = links_as_written(held.manifest, [chain[0] for chain in held.manifest.links])
            self.context.observer.settled(result)
        return rows

    def count_unchosen(self, loaded: Loaded) -> None:
        """An item that cannot be read and whose name does not match has neither runs nor an error."""
        if not self._gives_verdicts:
            return
        label = loaded.task.item.label
        count = len(loaded.passed_over)
        if count or (self.context.options.match and not (loaded.runs or loaded.error)):
            entry = Entry("other runs", label, "the options do not choose them", count or 1, Fate.NOT_CHOSEN)
            self.store_entries.setdefault(loaded.task.location, {})[entry] = None

    def run(self, tasks: Sequence[Task], among: Sequence[Task] = ()) -> list[Result]:
        """Carries out the command for each task. `among` has the sources' other folders, whose copies are taken."""
        context = self.context
        context.items = SourceItems([*among, *tasks], context.sources)
        if context.verb == "remove":  # a child keeps its parent
            tasks = sorted(tasks, key=lambda task: -task.item.depth)
        context.stopping.clear()
        self._curves_first = CurvesFirst()
        context.observer.began(sum(not task.error for task in tasks))
        for destination in self.destinations:
            destination.reset()
        results = list[Result]()
        writers = self._start_writers(len(tasks))
        try:
            for destination in self.destinations:
                find_renamed_projects([*among, *tasks], destination, context.options)
            self._load_and_submit(tasks, writers, results)
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            context.stopping.set()
            for writer in writers:
                writer.close()
        if context.verb == "remove":
            self._settle_shared_copies(results)
        elif self.locations and not self.interrupted:  # a cluster's worker has only some of the runs
            for destination in self.destinations:
                name_deleted_runs(results, destination, context)
        return [result for result in results if not result.is_implied]

    def _start_writers(self, task_count: int) -> list[Writers]:
        """Servers gain from overlapping writes long before parsing gains from a pool. Removals go one at a time."""
        context = self.context
        removes = context.options.replace or context.verb == "remove"
        most = 1 if removes else min(context.options.jobs or 4, task_count)
        return [
            Writers(destination, context, min(most, destination.exporter.limits.writers))
            for destination in self.destinations
        ]

    def _load_and_submit(self, tasks: Sequence[Task], writers: list[Writers], results: list[Result]) -> None:
        """Hands each task's runs to the writers. `results` grows as it goes, so that an interruption keeps them."""
        depth = 0
        with closing(self._load_changed(tasks)) as items:
            for loaded in self._created_in_groups(items, len(tasks)):
                if loaded.task.item.depth != depth:  # one generation at a time
                    for writer in writers:
                        writer.drain()
                depth = loaded.task.item.depth
                by_destination = self.results_for(loaded)
                for results_of_run in zip(*by_destination, strict=True):
                    results.extend(results_of_run)
                if loaded.runs:
                    for writer, its_results in zip(writers, by_destination, strict=True):
                        writer.submit(loaded.runs[0], partial(self._deliver, loaded, its_results))
                self.context.observer.item_read()
        for writer in writers:
            writer.drain()

    def _created_in_groups(self, items: Iterator[Loaded], count: int) -> Iterator[Loaded]:
        """The items. In the first destination that can, new runs among them have by then been created together."""
        options = self.context.options
        if self.context.verb != "push" or options.dry_run or options.replace or options.watch:
            return items
        for destination in self.destinations:
            exporter = destination.exporter
            if count >= _WORTH_GROUPING and isinstance(exporter, CreatesTogether) and exporter.limits.writers == 1:
                from .grouping import Grouping

                return Grouping(destination, partial(self._trial_transfer, destination)).created_ahead(items)
        return items

    def _trial_transfer(self, destination: Destination, loaded: Loaded) -> Transfer:
        [run] = loaded.runs
        result = self._result(run, loaded.task, destination)
        return self._transfer_of(run, loaded, destination, self.context, result)

    def _transfer_of(
        self, run: SourceRun, loaded: Loaded, destination: Destination, context: Context, result: Result
    ) -> Transfer:
        transfer = Transfer.of(run, destination, context, result)
        if len(loaded.runs) == 1 and not loaded.passed_over:
            transfer.stamped_run = run
            transfer.may_be_fragment = self._hint.has(loaded.task.item.label)
        return transfer

    def _settle_shared_copies(self, results: Sequence[Result]) -> None:
        """Two folders may have one copy. What the first lacks of it, the second has turned out to have."""
        removed = {
            (destination.exporter.location, run_id)
            for destination in self.destinations
            for run_id in destination.removed
        }
        for result in results:
            if result.outcome == "kept" and (result.destination, result.run_id) in removed:
                result.outcome = "removed"
                result.url = None
                result.notes = [note for note in result.notes if note.kind != "surplus"]

    def results_for(self, loaded: Loaded) -> list[list[Result]]:
        """For each destination, a result for each of the item's runs, or one that says why it cannot be read."""
        if loaded.unchanged:
            return self._results_of_unchanged(loaded)
        item = loaded.task.item
        rows = []
        for destination in self.destinations:
            where = destination.exporter.location
            row = [self._result(run, loaded.task, destination) for run in loaded.runs]
            if loaded.error:
                notes = list(loaded.task.notes)
                failure = Result(item.name, item.label, where, notes, loaded.task.location, was_read=False)
                row.append(failure)
                self._fail(failure, loaded.error)
                self.context.observer.settled(failure)
            rows.append(row)
        return rows

    def _result(self, run: SourceRun, task: Task, destination: Destination) -> Result:
        whole = run.whole
        result = Result(whole.name, task.item.label, destination.exporter.location, list(run.notes), task.location)
        result.running = whole.status == "running"
        result.linked_ids = self.entities.named_by(run, destination)
        return result

    def transfer(self, run_all: Callable[[list[Task]], list[Result]]) -> list[Result]:
        """The whole command: the projects, the runs, and then all else, which may link to them."""
        tasks = self.discover()
        results = list[Result]()
        try:
            self.entities.before_runs()
            results = run_all(tasks)
            if not self.interrupted:
                self.entities.after_runs(results)
        except KeyboardInterrupt:
            self.interrupted = True
        return results

    def carry_out(self, transfer: Transfer, *, is_last: bool) -> None:
        """The command, for one run. `is_last` says that all other runs of its folder have arrived."""
        if self.context.verb == "verify":
            from ..pipeline.commands.verify import verify

            verify(transfer)
        elif self.context.verb == "remove":
            from ..pipeline.commands.remove import remove

            remove(transfer)
        elif self.context.options.replace:
            from ..pipeline.commands.replace import replace

            self._curves_first.carry_out(replace, transfer)
        else:
            self._curves_first.carry_out(push, transfer)
        if self.context.options.join:
            mention_fragment_copies(transfer)
        if is_last and self.context.verb not in ("verify", "remove"):
            close_abandoned(transfer)

    def _deliver(self, loaded: Loaded, results: Sequence[Result], destination: Destination, context: Context) -> None:
        """Carries out the command for each run of one task, in one destination. `context` is the calling thread's."""
        for run, result in zip(loaded.runs, results, strict=True):
            is_last = run is loaded.runs[-1] and not (loaded.passed_over or any(other.error for other in results))
            try:
                result.source_id = loaded.task.item.id
                result.fingerprint = run.manifest.fingerprint
                self.carry_out(self._transfer_of(run, loaded, destination, context, result), is_last=is_last)
            except Exception as error:
                self._note_writes(context)
                self._fail(result, error)
            self._note_writes(context)
            result.count_entries()
            is_quiet = result.outcome == "unchanged" and all(note.level == "remark" for note in result.notes)
            result.is_implied = is_quiet and run.whole.is_abandoned and results[0].outcome == "forked"
            if not result.is_implied:
                self.context.observer.settled(result)

    def _note_writes(self, context: Context) -> None:
        if context.has_written:
            self.context.has_written = True

    def _fail(self, result: Result, error: Exception) -> None:
        # Bad usage ends the command, unless it shows only after a write, which the user must then hear of.
        may_pass = self.context.options.watch and not result.was_read
        if isinstance(error, UsageError) and not (self.context.has_written or may_pass):
            raise error
        log.debug("%s failed", result.name, exc_info=error)
        result.outcome = "failed"
        result.error = str(explain(error, result.destination))

    def report(self, results: Sequence[Result]) -> Report:
        self._hint.tell(results)
        routes: dict[tuple[str, str], list[Result]] = {}
        for result in results:
            routes.setdefault((result.location, result.destination), []).append(result)
        for (location, destination), its_results in routes.items():
            notes = absent(self.entities.unmoved(self.store_entries.get(location, ()), destination))
            its_results[0].notes += [note.prefixed(f"in {location}, of no run: ") for note in notes]
        exporters = [destination.exporter for destination in self.destinations]
        gives_verdicts = self._gives_verdicts and not self.interrupted
        entities = self.entities.reports()
        is_quiet = not results and self.no_match_hint.is_quiet(self.context.options)
        return Report(
            entities=entities,
            trainer_sync=__version__,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            dry_run=self.context.options.dry_run,
            runs=[result.entry() for result in results],
            verdicts=list(self._verdicts(routes, exporters)) if gives_verdicts else [],
            views={exporter.location: exporter.view for exporter in exporters if exporter.view},
            removing=self.context.verb == "remove",
            interrupted=self.interrupted,
            nothing_read=not (is_quiet or entities or any(result.was_read for result in results)),
        )

    def _verdicts(self, routes: dict[tuple[str, str], list[Result]], exporters: list[Exporter]) -> Iterator[Verdict]:
        for location in {location.shown: location for location in self.locations}.values():
            # What an overlapping location lacks may be this one's too.
            names = sorted({location.shown, *self._shares_runs.get(location.shown, ())})
            for exporter in exporters:
                results = [result for name in names for result in routes.get((name, exporter.location), [])]
                entries = [entry for name in names for entry in self.store_entries.get(name, ())]
                entries = self.entities.unmoved(entries, exporter.location)
                entries += [entry for name in names for entry in self.entities.entries(name, exporter.location)]
                entries += copies_inside(location, exporter)
                for result in results:
                    entries += result.entries
                    if result.outcome == "failed":
                        entries.append(Entry("runs", result.name, fate=Fate.NOT_CHECKED))
                if not (results or entries):
                    entries.append(Entry("other runs", location.shown, fate=Fate.NOT_CHOSEN))
                asked_for = self._asked_for.get(location.shown)
                yield verdict(location.shown, exporter.location, len(results), entries, self.context.options, asked_for)

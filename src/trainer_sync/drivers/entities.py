"""Takes what the sources hold apart from their runs to each destination that has a place for it."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..contract import HasEntities, HoldsEntities, Scope
from ..errors import TrainerSyncError
from ..model import EXPERIMENTS, EntityReport, Entry, Fate, digest
from ..pipeline.assemble import SourceRun
from ..pipeline.commands.contents import chooses_runs, is_same_store, moves
from ..pipeline.commands.destination import Destination
from ..pipeline.commands.load import Context
from ..pipeline.discover import Task
from ..pipeline.read.links import ids_in, texts_of
from ..pipeline.report import Result
from ..pipeline.retry import retry

if TYPE_CHECKING:  # most sources have no entities, so the code that moves them is imported where it is needed
    from ..pipeline.commands.entities.pairs import Route
    from ..pipeline.report.entities import EntityResult

log = logging.getLogger("trainer_sync")


class _Store(NamedTuple):
    """A source that has entities."""

    spec: str
    location: str
    carried: frozenset[str]
    """The kinds of assets that the options carry from it."""
    tasks: dict[str, Task]
    """Its runs, by label."""


class Entities:
    """The entities of one command. A `Batch` calls `before_runs` and `after_runs`, and then asks for the reports."""

    def __init__(self, destinations: Sequence[Destination], context: Context) -> None:
        self._destinations = [
            destination for destination in destinations if isinstance(destination.exporter, HoldsEntities)
        ]
        self._context = context
        self._stores: dict[str, _Store] = {}
        self._results: dict[tuple[str, str, str], EntityResult] = {}
        """By source, destination and kind."""
        self._absent: dict[tuple[str, Destination], set[str]] = {}
        """By source and destination: the projects that are left for the runs to make."""

    def _source(self, spec: str) -> HasEntities | None:
        is_wanted = spec and self._destinations and self._context.verb in ("push", "verify")
        source = self._context.sources[spec] if is_wanted else None
        return source if isinstance(source, HasEntities) else None

    @property
    def _scope(self) -> Scope:
        return Scope(projects=tuple(self._context.options.from_project))

    def _address(self, store: _Store) -> str:
        return digest(self._context.sources[store.spec].address)

    def _kinds(self, store: _Store, destination: Destination) -> list[str]:
        source = self._context.sources[store.spec]
        options = self._context.options
        assert isinstance(source, HasEntities)
        if options.watch or "artifacts" not in store.carried:
            return []
        return [
            kind for kind in source.entity_kinds() if moves(kind, source, destination.exporter, options, store.carried)
        ]

    def add_stores(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if self._source(task.source):
                store = self._stores.setdefault(task.source, _Store(task.source, task.location, task.kinds, {}))
                store.tasks[task.item.label] = task

    def take_runless(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks of stores without runs that are no error, since something else of them can go somewhere."""
        runless = [task for task in tasks if task.error and self._has_any(task)]
        self.add_stores(runless)
        return runless

    def _has_any(self, task: Task) -> bool:
        if not (source := self._source(task.source)) or chooses_runs(self._context.options):
            return False
        store = _Store(task.source, task.location, task.kinds, {})
        kinds = {kind for destination in self._destinations for kind in self._kinds(store, destination)}
        return any(next(iter(source.entities(kind, self._scope)), None) for kind in kinds - {EXPERIMENTS})

    def named_by(self, run: SourceRun, destination: Destination) -> set[str]:
        """The ids in its params, tags and description that the destination may have others for."""
        source = self._source(run.task.source)
        options = self._context.options
        if not source or destination not in self._destinations or options.watch:
            return set()
        text = "\n".join(texts_of(run.whole).values())
        if not ids_in(text) or is_same_store(self._context.sources[run.task.source], destination.exporter):
            return set()
        try:
            return source.links_in(text)
        except Exception:
            log.debug("The links of %s cannot be told", run.task.item.label, exc_info=True)
            return ids_in(text)

    def before_runs(self) -> None:
        """Makes and renames the projects. Whatever fails here is tried again afterwards."""
        if self._context.verb != "push" or self._context.options.dry_run:
            return
        for store in self._stores.values():
            for destination in self._destinations:
                if self._context.options.scheduler and destination.exporter.unshareable:
                    continue  # the command is about to be refused
                try:
                    self._prepare_projects(store, destination)
                except Exception as error:
                    log.debug("The experiments of %s failed", store.location, exc_info=error)

    def _prepare_projects(self, store: _Store, destination: Destination) -> None:
        from ..pipeline.commands.entities.pairs import Route
        from ..pipeline.commands.entities.projects import prepare_projects

        source = self._source(store.spec)
        if not source or EXPERIMENTS not in self._kinds(store, destination):
            return
        route = Route(destination, self._context, self._address(store))
        projects = list(source.entities(EXPERIMENTS, self._scope))
        tasks = [task for task in store.tasks.values() if not task.error]
        result = self._result(store, destination, EXPERIMENTS)
        try:
            self._absent[store.spec, destination] = prepare_projects(route, projects, tasks, result)
        finally:
            result.begin_again()

    def after_runs(self, results: Sequence[Result]) -> None:
        if not results and chooses_runs(self._context.options):  # the command ends by saying that none is chosen
            return
        for store in self._stores.values():
            for destination in self._destinations:
                where = destination.exporter.location
                its_runs = [
                    result for result in results if result.destination == where and result.source in store.tasks
                ]
                self._after_runs(store, destination, its_runs)

    def _after_runs(self, store: _Store, destination: Destination, runs: Sequence[Result]) -> None:
        from ..pipeline.commands.entities.projects import project_losses
        from .relinking import relink, verify_links

        options = self._context.options
        failure = None
        try:
            ask = partial(self._kinds, store, destination)
            kinds = retry(ask, destination.exporter.location, options.timeout, destination.down.is_set())
        except TrainerSyncError as error:
            kinds = []
            failure = error
        if not (kinds or failure or any(run.links for run in runs)):
            return
        route = self._route(store, destination, runs)
        if failure:
            self._fail(route, self._result(store, destination, EXPERIMENTS), failure)
        for kind in kinds:
            self._transfer(store, route, kind)
        if entries := project_losses(route):
            self._result(store, destination, EXPERIMENTS).add(entries)
        if not route.exporter.relinks:
            return
        if self._context.verb == "verify":
            verify_links(route, runs)
        elif not options.dry_run:
            relink(route, runs, lambda run: store.tasks[run.source])

    def _route(self, store: _Store, destination: Destination, runs: Sequence[Result]) -> "Route":
        from ..pipeline.commands.entities.pairs import Route

        route = Route(destination, self._context, self._address(store))
        route.new_projects = self._absent.get((store.spec, destination), set())
        source = self._source(store.spec)
        assert source
        for run in runs:
            old_id, project = source.known_as(store.tasks[run.source].item)
            if project and run.project:
                route.projects.setdefault(project, run.project)
                route.projects_of_runs.setdefault(project, set()).add(run.project)
            if run.run_id or run.outcome == "created":  # in a dry run, that has no id
                route.links.add(old_id, run.run_id if run.run_id and route.exporter.relinks else old_id)
            elif run.outcome == "failed":
                route.links.add_failure(old_id, f"the run {run.name}")
        return route

    def _result(self, store: _Store, destination: Destination, kind: str) -> "EntityResult":
        from ..pipeline.report.entities import EntityResult

        where = destination.exporter.location
        return self._results.setdefault((store.spec, where, kind), EntityResult(kind, store.location, where))

    def _transfer(self, store: _Store, route: "Route", kind: str) -> None:
        from ..pipeline.commands.entities.mirror import mirror_kind

        source = self._source(store.spec)
        result = self._result(store, route.destination, kind)
        assert source

        def transfer() -> None:
            result.begin_again()
            mirror_kind(route, source.entities(kind, self._scope), result)

        try:
            route.retry(transfer)
        except TrainerSyncError as error:
            self._fail(route, result, error)

    def _fail(self, route: "Route", result: "EntityResult", error: TrainerSyncError) -> None:
        log.debug("The %s of %s failed", result.kind, result.location, exc_info=error)
        result.fail(str(error))
        route.links.is_incomplete = True
        if self._context.verb == "verify":
            result.add([Entry(result.kind, result.location, fate=Fate.NOT_CHECKED)])

    def unmoved(self, entries: Iterable[Entry], destination: str) -> list[Entry]:
        """The entries that belong to no run, without those of the kinds that have moved as entities."""
        return [
            entry
            for entry in entries
            if entry.fate is Fate.NOT_CHECKED or (entry.store, destination, entry.kind) not in self._results
        ]

    def entries(self, location: str, destination: str) -> list[Entry]:
        results = (
            result
            for result in self._results.values()
            if (result.location, result.destination) == (location, destination)
        )
        return [entry for result in results for entry in result.entries]

    def reports(self) -> list[EntityReport]:
        has_ledger = self._context.verb == "verify"
        reports = (result.entry(has_ledger=has_ledger) for result in self._results.values())
        return [report for report in reports if report.outcomes or report.notes]

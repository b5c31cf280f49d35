"""One destination during one push: its listings, its locks, and which held runs are spoken for."""

import threading
from collections.abc import Callable
from contextlib import nullcontext

from ..contract import Exporter, Held
from ..errors import TrainerSyncError
from ..model import Manifest, Run
from .catalog import Catalog
from .locks import Turns
from .matching import Claim
from .retry import persist


class Destination:
    def __init__(self, opener: Callable[[], Exporter]) -> None:
        self.opener = opener
        self.exporter = opener()
        """For the calling thread. Other threads get their own from `opener`."""
        self.turns = Turns(self.exporter.address)
        self._guard = threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Forget everything, for a new push."""
        self._catalogs: dict[str | None, Catalog | TrainerSyncError] = {}
        self._checked = False
        self.claims: dict[str, Claim] = {}
        self.planned: dict[str, Run | None] = {}
        """Runs that a dry run would have written."""
        self.down = False
        """The last run used up its retries, so the next ones get one try until something works."""

    def open(self, exporter: Exporter, project: str | None) -> None:
        """List the project, once. If that fails, every run fails at once for the same reason."""
        project = self._shelf(project)
        with self._guard:
            if project not in self._catalogs:
                try:
                    persist(lambda: self._list(exporter, project), exporter.location, once=self.down)
                except TrainerSyncError as error:
                    self._catalogs[project], self.down = error, True
            if isinstance(failure := self._catalogs[project], TrainerSyncError):
                raise failure.with_traceback(None)

    def _shelf(self, project: str | None) -> str | None:
        return project if self.exporter.limits.projects else None

    def _list(self, exporter: Exporter, project: str | None) -> None:
        self._hear_others()
        catalog = self._catalogs[project] = Catalog(exporter.find(project))
        catalog.stale |= self.turns.unfinished

    def _hear_others(self) -> None:
        self.suspect(*self.turns.written_by_others())

    def suspect(self, *fingerprints: str) -> None:
        """Have these runs looked up again before they are next used."""
        with self._guard:
            for catalog in self._catalogs.values():
                if isinstance(catalog, Catalog):
                    catalog.stale.update(fingerprints)

    def listed(self, project: str | None) -> Catalog:
        catalog = self._catalogs[self._shelf(project)]
        assert isinstance(catalog, Catalog)
        return catalog

    def current(self, exporter: Exporter, project: str | None, fingerprint: str) -> Catalog:
        """A listing that is up to date for a fingerprint whose lock is held."""
        with self._guard:
            self._hear_others()
            if fingerprint in self.listed(project).stale:
                self._list(exporter, self._shelf(project))
                self.listed(project).stale.discard(fingerprint)
            return self.listed(project)

    def create(self, exporter: Exporter, run: Run, manifest: Manifest) -> str:
        # A project's first run may make the project and the store, which not every store lets two writers do at once.
        with self.turns.lock("project") if self.listed(run.project).empty else nullcontext():
            return exporter.create(run, manifest)

    def record(self, project: str | None, held: Held) -> None:
        with self._guard:
            self.listed(project).add(held)

    def check(self, exporter: Exporter) -> None:
        with self._guard:
            if not self._checked:
                exporter.check()
                self._checked = True

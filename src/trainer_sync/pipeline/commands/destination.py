"""One destination during one command: its listings and locks, and which source run owns which held run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from typing import NamedTuple

from ...contract import Exporter, HasTimeout, Held, Locking, Wanted
from ...errors import PermanentError, TemporaryError, TrainerSyncError, UsageError
from ..apply.locks import LockFiles
from ..discover import Task
from ..match import Owner
from ..match.catalog import Catalog
from ..match.live_search import LiveMemory
from ..plan import Plan
from ..retry import retry


class GroupWrite(NamedTuple):
    """A run's part in the write of a group of new runs."""

    plan: Plan
    held: Held | None
    """None if the write failed. It may still have been committed."""


def _lock_name(fingerprint: str) -> str:
    return fingerprint[:2]


class Destination:
    def __init__(self, opener: Callable[[], Exporter], timeout: float | None) -> None:
        self.opener = opener
        self._timeout = timeout
        self._guard = threading.RLock()
        self.exporter = exporter = self._open()
        lock_folder = exporter.lock_folder if isinstance(exporter, Locking) else None
        self.locks = LockFiles(exporter.address, lock_folder, timeout)
        self._leases: dict[tuple[str | None, str], Callable[[], None] | None] = {}
        """The runs that this thread has locked, by project and fingerprint, each with the check of its lease."""
        self.live_memory = LiveMemory()
        """It outlasts a poll."""
        self.projects: dict[tuple[str, str, str | None], str | None] = {}
        """Where runs with a live project go, by origin, fingerprint and that project. It too outlasts a poll."""
        self.renamed: dict[tuple[str, str | None], str | None] = {}
        """By a source's address and project: the project of another name that has its copies, if one has."""
        self.moved: dict[str, str] = {}
        """By the hash of a run's lasting id: the project that has its copy, if that is not the usual one."""
        self._introduced: set[str | None] = set()
        self.reset()

    def _open(self) -> Exporter:
        exporter = self.opener()
        if isinstance(exporter, HasTimeout):
            exporter.timeout = self._timeout
        return exporter

    def reset(self) -> None:
        """Forgets the listings and owners, for a new command."""
        self._catalogs: dict[str | None, Catalog | TrainerSyncError] = {}
        self._checked = threading.Event()
        self.owners: dict[str, Owner] = {}
        self.group_writes: dict[str, GroupWrite] = {}
        """By the manifest's key, until the run's own push has taken it."""
        self.removed: set[str] = set()
        """The runs that this command has removed, or would in a dry run."""
        self.down = threading.Event()
        """The last run used up its retries, so the next ones get one try until something works."""

    def for_thread(self) -> "Destination":
        """A twin for another thread, which shares all but the exporter and its leases."""
        twin = copy(self)
        twin.exporter = self._open()
        twin._leases = {}
        return twin

    def check(self) -> None:
        """Has the exporter check its store, once, before the first write."""
        with self._guard:
            if not self._checked.is_set():
                self.exporter.check()
                self._checked.set()

    def former_project(self, task: Task) -> str | None:
        """Where the task's copy or those of its project are, if that is no longer the project's name."""
        moved = task.listed_id and self.moved.get(task.listed_id)
        return moved or self.renamed.get((task.address, task.item.project))

    def is_new_to(self, project: str | None) -> bool:
        return project not in self._introduced

    def introduction(self, project: str | None) -> str | None:
        """What to tell the user before the first write to a project. None after the first call, even in a watch."""
        with self._guard:
            if project in self._introduced:
                return None
            self._introduced.add(project)
            return self.exporter.introduction(project)

    def catalog(self, project: str | None) -> Catalog:
        """The project, listed once. If that fails, every run fails at once for the same reason."""
        project = project if self.exporter.limits.projects else None
        with self._guard:
            if project not in self._catalogs:
                try:
                    retry(lambda: self._list(project), self.exporter.location, self._timeout, self.down.is_set())
                except TrainerSyncError as error:
                    self._catalogs[project] = error
                    self.down.set()
            if isinstance(catalog := self._catalogs[project], TrainerSyncError):
                raise catalog.with_traceback(None)
            return catalog

    def catalog_if_open(self, project: str | None) -> Catalog | None:
        """The catalog of a project that may be another team's. None if that is closed to us."""
        with self._guard:
            if project not in self._catalogs:
                with suppress(PermanentError, UsageError):
                    retry(lambda: self._list(project), self.exporter.location, self._timeout, self.down.is_set())
            catalog = self._catalogs.get(project)
            return catalog if isinstance(catalog, Catalog) else None

    def _list(self, project: str | None) -> None:
        with self._listing():
            self._catalogs[project] = Catalog(self.exporter.find(project), self.removed)

    @contextmanager
    def _listing(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise TemporaryError(f"A file of {self.exporter.location} went while it was being listed.") from error

    def look_up(self, wanted: Wanted) -> bool:
        """Ask for just this run, as it is now. False if the exporter cannot."""
        with self._listing():
            current = self.exporter.lookup(wanted) if isinstance(self.exporter, Locking) else None
        if current is not None:
            self.catalog(wanted.project).replace(wanted.candidates, list(current))
        return current is not None

    def refresh(self, wanted: Wanted) -> None:
        """Bring the catalog up to date for a run that is locked."""
        if not self.look_up(wanted):
            with self._guard:
                self._list(wanted.project if self.exporter.limits.projects else None)

    @contextmanager
    def locked(self, wanted: Wanted) -> Iterator[None]:
        """Keep other writers from the run. `--replace` holds the lock while its push takes it again."""
        key = (wanted.project, wanted.fingerprint)
        exporter = self.exporter
        with ExitStack() as stack:
            if not any(fingerprint == wanted.fingerprint for _, fingerprint in self._leases):
                stack.enter_context(self.locks.lock(_lock_name(wanted.fingerprint)))
            if key not in self._leases:
                check = None
                if isinstance(exporter, Locking) and not exporter.lock_folder:
                    check = stack.enter_context(exporter.lock(wanted, self.locks.holder))
                self._leases[key] = check
                stack.callback(self._leases.pop, key)
            yield

    def lock_free_runs(self, fingerprints: Sequence[str], locks: ExitStack) -> set[str]:
        """Locks the runs that are free, and returns their fingerprints. Waiting could deadlock two pushes."""
        taken = set()
        for name in sorted(set(map(_lock_name, fingerprints))):
            if self.locks.lock_if_free(name, locks):
                taken.add(name)
        return {fingerprint for fingerprint in fingerprints if _lock_name(fingerprint) in taken}

    def check_leases(self) -> None:
        """Raise if a lock of this thread is lost."""
        for check in filter(None, self._leases.values()):
            check()

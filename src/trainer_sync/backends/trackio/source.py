"""The `trackio:` source."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...contract import (
    UNKNOWN,
    Entry,
    Fate,
    HasStamps,
    Inventory,
    Item,
    ListsStore,
    Note,
    PermanentError,
    Run,
    Scope,
    Source,
    SourceStamp,
    UsageError,
)
from ...toolkit import listed, place, stamp_of, stamp_of_folder, unclaimed
from . import inbox, ledger
from .assets import inventory
from .database import Database, RawRun
from .detect import holds_runs
from .folder import Folder, RunFolder, file_name
from .runs import LoggedValues, lost_rows, run_from

_PROJECT_FOLDERS = ("media", "artifacts", "traces")
"""Each has a sub-folder for every project."""


class _Key(NamedTuple):
    project: str
    run_id: str
    fragments: tuple[Path, ...]


class _Listed(NamedTuple):
    name: str
    rows: int
    fragments: dict[Path, None]
    source_id: str | None = None


class TrackioSource(ListsStore, HasStamps, Source):
    def __init__(self, target: str | None) -> None:
        # A bare path arrives here as it was typed, and may look like a project's name.
        is_folder = target and "://" not in target and Path(target).is_dir() and holds_runs(place(target).listing())
        self._folder = Folder(f"{target}/" if is_folder else target)
        self.location = f"trackio:{target}" if target else "trackio"
        self.folder = self._folder.path

    @property
    def address(self) -> str:
        return self._folder.address

    def discover(self, scope: Scope) -> Iterator[Item]:
        root = self._folder.root
        if not root.is_dir():
            raise UsageError(f"{root}: no such folder. Set TRACKIO_DIR, or name the folder, as in trackio:./runs.")
        projects: dict[str, dict[str, _Listed]] = {file.stem: {} for file in sorted(root.glob("*.db"))}
        for fragment in inbox.fragments(root):
            try:
                for entry in inbox.entries(fragment):
                    runs = projects.setdefault(entry["project"], {})
                    runs.setdefault(entry["run_id"], _Listed(entry["run"], 0, {})).fragments[fragment] = None
            except PermanentError as error:
                yield Item(name=fragment.name, label=str(fragment), key=error)
        wanted = [self._folder.project] if self._folder.project else list(projects)
        wanted = [name if name in wanted else file_name(name) for name in scope.projects] or wanted
        if unknown := [name for name in wanted if name not in projects]:
            raise UsageError(f"{root} has no project '{unknown[0]}'. It has: {listed(projects, 20) or 'none'}.")
        for project in wanted:
            yield from self._items(project, projects[project], scope)

    def _items(self, project: str, runs: dict[str, _Listed], scope: Scope) -> Iterator[Item]:
        file = self._folder.database(project)
        try:
            headers = Database.read(file, Database.headers) if file.exists() else []
            for header in headers:
                fragments = runs[header.id].fragments if header.id in runs else {}
                runs[header.id] = _Listed(header.name, header.rows, fragments, header.source_id)
        except (PermanentError, PermissionError) as error:
            yield Item(name=file.name, label=str(file), key=error)
            return
        of_project = self._paths(project)
        for run_id, (name, rows, fragments, source_id) in runs.items():
            version: tuple[object, ...] = (name, rows, len(fragments))
            if scope.watching and scope.assets:
                version += self._version_of_assets(RunFolder(self._folder.root, project, run_id), name)
            paths = (*of_project, *(place(fragment).resolved for fragment in fragments))
            yield Item(
                name=name,
                label=f"trackio:{file}#{run_id}",
                key=_Key(project, run_id, tuple(fragments)),
                id=run_id,
                lasting_id=source_id,
                project=project,
                version=version,
                paths=paths,
            )

    def _database_files(self, project: str) -> list[Path]:
        """With Trackio's lock, and SQLite's side files, whose rows are read with the database's."""
        file = self._folder.database(project)
        return [file, file.with_suffix(".lock"), *(Path(f"{file}-{side}") for side in ("wal", "shm", "journal"))]

    def _folders(self, project: str) -> list[Path]:
        return [self._folder.root / top / project for top in _PROJECT_FOLDERS]

    def _paths(self, project: str) -> list[str]:
        """In a tree, no other source need look at these. `store_entries` lists what no run has of them."""
        return [place(path).resolved for path in (*self._database_files(project), *self._folders(project))]

    def _version_of_assets(self, run: RunFolder, name: str) -> tuple[object, ...]:
        def counts(database: Database) -> list[int]:
            return [database.count(run.run_id, table) for table in ("system_metrics", "run_artifact_links")]

        consoles = [chunk.stat().st_size for chunks in run.consoles(name).values() for chunk in chunks]
        rows = Database.read(run.database, counts) if run.database.exists() else []
        return (*rows, *consoles, *run.files.sizes().items(), *run.files.times().values())

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        if not isinstance(item.key, _Key) or item.key.fragments:
            return None
        run = self._run(item)
        state = [Database.read(run.database, lambda database: database.stamp(run.run_id))]
        if kinds:
            consoles = [place(chunk) for chunks in run.consoles(item.name).values() for chunk in chunks]
            state += [stamp_of(consoles), stamp_of_folder(run.files)]
        return None if None in state else SourceStamp(state)

    def _raw_run(self, item: Item) -> RawRun:
        if isinstance(item.key, Exception):
            raise item.key
        project, run_id, fragments = item.key
        # The inbox is read first: whatever the dashboard takes out of it meanwhile is then in the database.
        entries = (entry for fragment in fragments for entry in inbox.entries(fragment))
        waiting = [entry for entry in entries if (entry["project"], entry["run_id"]) == (project, run_id)]
        file = self._folder.database(project)
        raw_run = RawRun(None, {}, [], [], [], [])
        if file.exists():
            raw_run = Database.read(file, lambda database: database.raw_run(run_id))
        return inbox.imported(raw_run, waiting)

    def read(self, item: Item) -> Iterable[Run]:
        raw_run = self._raw_run(item)
        if not raw_run.rows:
            return [Run(name=item.name)]
        logged = LoggedValues(raw_run, item.label)
        run = run_from(raw_run, logged, item.key.project)
        # The manifest counts the assets of a run of ours.
        contents = Inventory() if run.manifest else inventory(raw_run, logged, self._run(item))
        return [run.replace(uncarried=contents.counts, notes=run.notes + lost_rows(raw_run, logged))]

    def _run(self, item: Item) -> RunFolder:
        return RunFolder(self._folder.root, item.key.project, item.key.run_id)

    def assets(self, item: Item) -> Inventory:
        raw_run = self._raw_run(item)
        run = self._run(item)
        contents = inventory(raw_run, LoggedValues(raw_run, item.label), run)
        if raw_run.config and not raw_run.rows:
            contents.others.append(
                Entry("params", item.name, "Trackio lists no run without a row", len(raw_run.config))
            )
        if run.database.exists():
            contents.others += Database.read(run.database, lambda database: ledger.unread_of_run(database, run))
        return contents

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        root = self._folder.root
        named_project = self._folder.project
        chosen = {*scope.projects, *map(file_name, scope.projects)}
        accounted = inbox.fragments(root)
        run_ids: dict[str, set[str]] = (
            {named_project: set()} if named_project else {file.stem: set() for file in root.glob("*.db")}
        )
        for item in self.discover(Scope()):
            if not isinstance(item.key, _Key):  # what is damaged fails when it is read
                continue
            run_ids.setdefault(item.key.project, set()).add(item.key.run_id)
            if not chosen or item.key.project in chosen:
                with suppress(PermanentError):
                    raw_run = self._raw_run(item)
                    accounted += ledger.files_of_run(raw_run, LoggedValues(raw_run, item.label), self._run(item))
        for project in sorted(run_ids):
            file = self._folder.database(project)
            accounted += self._database_files(project)
            if chosen and project not in chosen:
                yield Entry("projects", project, "--from-project leaves it out", fate=Fate.NOT_CHOSEN)
                accounted += self._folders(project)
            elif file.exists():
                yield from self._project_entries(file, run_ids[project])
        of_others = set(claimed).difference(*map(self._paths, run_ids))
        not_stray = {*of_others, *map(str, scope.skip), *(place(path).resolved for path in accounted)}
        if not named_project:
            yield from unclaimed(place(root), not_stray)
            return
        for top in _PROJECT_FOLDERS:
            yield from unclaimed(place(root / top / named_project), not_stray, f"{top}/{named_project}/")

    def _project_entries(self, file: Path, run_ids: set[str]) -> list[Entry]:
        try:
            return Database.read(file, lambda database: ledger.unread_of_project(database, file.name, run_ids))
        except PermanentError as error:
            return [Entry(UNKNOWN, file.name, str(error), fate=Fate.NOT_CHECKED)]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._run(item).files.sizes()

    def stamps(self, item: Item) -> Mapping[str, float]:
        return self._run(item).files.times()

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return (self._run(item).files / path).fetch(folder)

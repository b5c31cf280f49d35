"""The `neptune:` source."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ...contract import Entry, Fate, Inventory, Item, ListsStore, Note, PermanentError, Run, Scope, Source, UsageError
from ...toolkit import Place, counted, existing, listed, missing_extra, place, unclaimed
from . import export
from .assets import RunContents
from .detect import has_parts
from .export import Parts, Table
from .runs import NeptuneRun, name_of, source_id

_PARENT = "sys/forking/parent"


class _Key(NamedTuple):
    project: str
    files: list[Place]
    family: dict[str, Any]
    failed: list[str]


def _family(table: Table, runs: dict[str, Table], parents: set[str | None]) -> dict[str, Any]:
    """The run's place among forks, as fields of a `Run`."""
    ancestry = [table.run_id]
    while (parent := runs[ancestry[-1]].values.get(_PARENT)) in runs and parent not in ancestry:
        ancestry.append(parent)
    family: dict[str, Any] = {"has_children": table.run_id in parents, "depth": len(ancestry) - 1}
    if len(ancestry) > 1:
        family |= {"parent": source_id(table.project, ancestry[1]), "group": name_of(runs[ancestry[1]])}
    return family


def _files_folder(project: Place) -> Place:
    project = place(project.resolved)
    return project.parent.parent / "files" / project.name


def _never_exported(project: Place, items: list[Item], *, is_whole_export: bool) -> Iterator[Entry]:
    """The failed downloads of runs that the export lacks. Reading a run reports its own."""
    exported = {(item.key.project, item.id) for item in items}
    projects = {name for name, _ in exported}
    for (name, run_id), paths in export.failed_downloads(place(project.resolved)).items():
        if (name, run_id) not in exported and (is_whole_export or name in projects):
            yield Entry("attributes", f"{name}/{run_id}", "neptune-exporter failed to download the run", len(paths))


class NeptuneSource(ListsStore, Source):
    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("neptune needs the folder that neptune-exporter wrote, as in neptune:exports.")
        if find_spec("pyarrow") is None:
            raise missing_extra("A Neptune export", "neptune")
        self._target = target
        self._root = place(target)
        self.location = f"neptune:{self._root}"
        self.folder = self._root.local
        self._last: tuple[str, RunContents] | None = None

    @property
    def address(self) -> str:
        return f"neptune:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        root = existing(self._target)
        project_names = set[str]()
        if root.is_dir() and (root / "model_data").is_dir():
            text = f"{root / 'model_data'} left out: it holds registered models, not runs"
            scope.notes += Note.loss("models_left_out", text, of="models")
        for project in export.projects_in(root) if root.is_dir() else [root.parent]:
            runs = [parts for parts in export.runs_in(project) if root.is_dir() or root.name.startswith(parts.name)]
            yield from self._items(project, runs, scope, project_names)
        if unknown := [name for name in scope.projects if name not in project_names]:
            names = listed(sorted(name for name in project_names if "/" in name), 20)
            raise UsageError(f"{self.location} has no project '{unknown[0]}'. It has: {names}.")

    def _items(self, project: Place, runs: list[Parts], scope: Scope, project_names: set[str]) -> Iterator[Item]:
        """The items of one project's folder. The names by which it can be chosen are added to `project_names`."""
        readable: list[tuple[Parts, Table]] = []
        damaged = []
        for parts in runs:
            try:
                if parts.problem:
                    raise PermanentError(parts.problem)
                readable.append((parts, export.read_table(parts.files, only_system=True)))
            except PermanentError as error:
                damaged.append(Item(name=parts.name, label=str(project / parts.name), key=error))
        names = {name for _, table in readable for name in (table.project, table.project.rpartition("/")[2])}
        project_names |= names
        if scope.projects and not names & set(scope.projects):
            return
        yield from damaged
        kept = [(parts, table) for parts, table in readable if not table.values.get("sys/trashed")]
        if trashed := len(readable) - len(kept):
            text = f"{counted(trashed, 'trashed run')} of {readable[0][1].project} left out"
            scope.notes += Note.loss("trashed_runs", text, trashed, of="deleted runs", fate=Fate.NOT_CHOSEN)
        tables = {table.run_id: table for _, table in kept}
        failed = export.failed_downloads(place(project.resolved))
        parents = {table.values.get(_PARENT) for table in tables.values()}
        for parts, table in kept:
            family = _family(table, tables, parents)
            yield Item(
                name=name_of(table),
                label=f"neptune:{project}#{table.run_id}",
                key=_Key(table.project, parts.files, family, failed.get((table.project, table.run_id), [])),
                id=table.run_id,
                depth=family["depth"],
                version=tuple(file.stat() for file in parts.files) if scope.watching else None,
            )

    def read(self, item: Item) -> Iterable[Run]:
        if isinstance(item.key, Exception):
            raise item.key
        key: _Key = item.key
        table = export.read_table(key.files)
        neptune_run = NeptuneRun(table)
        run = neptune_run.run().replace(**key.family)
        if parent := table.values.get(_PARENT):
            where = "that run" if run.parent else "that run, which is not in the export"
            step = table.values.get("sys/forking/step", 0)
            run.notes += Note.remark(
                "source_fork", f"a fork of {run.group or parent}: its points up to step {step:.15g} are in {where}"
            )
        if key.failed:
            text = f"neptune-exporter failed to download attributes, which may be missing: {listed(key.failed)}"
            run.notes += Note.loss("export_incomplete", text, len(key.failed), of="attributes")
        contents = self._contents(item, neptune_run)
        counts = Counter(contents.inventory.counts) + Counter(files=len(contents.files))
        return [run.replace(uncarried=dict(counts))]

    def _contents(self, item: Item, neptune_run: NeptuneRun | None = None) -> RunContents:
        """The last run's are kept, since each of its files is asked for in turn."""
        if neptune_run is None:
            label, contents = self._last or (None, None)
            if contents and label == item.label:
                return contents
            neptune_run = NeptuneRun(export.read_table(item.key.files))
        contents = RunContents(neptune_run, _files_folder(item.key.files[0].parent))
        self._last = item.label, contents
        return contents

    def assets(self, item: Item) -> Inventory:
        inventory = self._contents(item).inventory
        columns = [entry for file in item.key.files for entry in export.unread_columns(file)]
        return Inventory(list(inventory.assets), inventory.others + columns)

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        root = existing(self._target)
        if not root.is_dir():
            return
        accounted_for = {*claimed, *map(str, scope.skip), (root / export.ERRORS).resolved}
        if (root / "model_data").is_dir():  # `discover` records that they are left out
            accounted_for |= {(root / "model_data").resolved, (root / "model_files").resolved}
        items = [item for item in self.discover(Scope(projects=scope.projects)) if isinstance(item.key, _Key)]
        for item in items:
            with suppress(PermanentError):  # reading the run reports it
                contents = self._contents(item)
                accounted_for.update(file.resolved for file in (*contents.files.values(), *contents.media))
        chosen = {item.key.files[0].parent.resolved for item in items}
        projects = [project for project in export.projects_in(root) if has_parts(project.listing())]
        for project in projects:
            accounted_for.update(file.resolved for parts in export.runs_in(project) for file in parts.files)
            files = _files_folder(project)
            if scope.projects and project.resolved not in chosen:
                yield Entry("projects", project.name, "--from-project leaves it out", fate=Fate.NOT_CHOSEN)
            else:  # it lies outside the root, if that is `data` or one project's folder
                yield from unclaimed(files, accounted_for, f"files/{files.name}/")
            accounted_for.add(files.resolved)
        yield from unclaimed(root, accounted_for)
        if projects:
            is_whole_export = not scope.projects and not has_parts(root.listing())
            yield from _never_exported(projects[0], items, is_whole_export=is_whole_export)

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return {path: file.stat().size for path, file in self._contents(item).files.items()}

    def stamps(self, item: Item) -> Mapping[str, float]:
        times = {path: file.stat().mtime for path, file in self._contents(item).files.items()}
        return {path: time for path, time in times.items() if time is not None}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return self._contents(item).files[path].fetch(folder)

    def close(self) -> None:
        self._last = None

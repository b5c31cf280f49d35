"""The `neptune:` source."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ...contract import HasAssets, Inventory, Item, Note, PermanentError, Run, Scope, Source, UsageError
from ...toolkit import Place, counted, existing, listed, missing_extra, place
from . import export
from .assets import Holdings
from .export import Parts, Table
from .runs import Reading, name_of, source_id

_PARENT = "sys/forking/parent"


class _Key(NamedTuple):
    files: list[Place]
    family: dict[str, Any]
    failed: list[str]


def _family(table: Table, runs: dict[str, Table], parents: set[str | None]) -> dict[str, Any]:
    """The run's place among forks, as fields of a `Run`."""
    line = [table.run_id]
    while (above := runs[line[-1]].values.get(_PARENT)) in runs and above not in line:
        line.append(above)
    family: dict[str, Any] = {"has_children": table.run_id in parents, "depth": len(line) - 1}
    if len(line) > 1:
        family |= {"parent": source_id(table.project, line[1]), "group": name_of(runs[line[1]])}
    return family


class NeptuneSource(HasAssets, Source):
    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("neptune needs the folder that neptune-exporter wrote, as in neptune:exports.")
        if find_spec("pyarrow") is None:
            raise missing_extra("A Neptune export", "neptune")
        self._target, self._root = target, place(target)
        self.location, self.folder = f"neptune:{self._root}", self._root.local
        self._last: tuple[str, Holdings] | None = None

    @property
    def address(self) -> str:
        return f"neptune:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        root, known = existing(self._target), set[str]()
        if root.is_dir() and (root / "model_data").is_dir():
            scope.notes += Note.warning(
                "models_left_out", f"{root / 'model_data'} left out: it holds registered models, not runs"
            )
        for project in export.projects_in(root) if root.is_dir() else [root.parent]:
            runs = [parts for parts in export.runs_in(project) if root.is_dir() or root.name.startswith(parts.name)]
            yield from self._items(project, runs, scope, known)
        if unknown := [name for name in scope.projects if name not in known]:
            names = listed(sorted(name for name in known if "/" in name), 20)
            raise UsageError(f"{self.location} has no project '{unknown[0]}'. It has: {names}.")

    def _items(self, project: Place, runs: list[Parts], scope: Scope, known: set[str]) -> Iterator[Item]:
        found: list[tuple[Parts, Table]] = []
        damaged = []
        for parts in runs:
            try:
                if parts.problem:
                    raise PermanentError(parts.problem)
                found.append((parts, export.read_table(parts.files, only_system=True)))
            except PermanentError as error:
                damaged.append(Item(name=parts.name, label=str(project / parts.name), key=error))
        names = {name for _, table in found for name in (table.project, table.project.rpartition("/")[2])}
        known |= names
        if scope.projects and not names & set(scope.projects):
            return
        yield from damaged
        kept = [(parts, table) for parts, table in found if not table.values.get("sys/trashed")]
        if trashed := len(found) - len(kept):
            scope.notes += Note.warning(
                "trashed_runs", f"{counted(trashed, 'trashed run')} of {found[0][1].project} left out", trashed
            )
        tables, failed = {table.run_id: table for _, table in kept}, export.failed_downloads(place(project.resolved))
        parents = {table.values.get(_PARENT) for table in tables.values()}
        for parts, table in kept:
            family = _family(table, tables, parents)
            yield Item(
                name=name_of(table),
                label=f"neptune:{project}#{table.run_id}",
                key=_Key(parts.files, family, failed.get(table[:2], [])),
                id=table.run_id,
                depth=family["depth"],
                version=tuple(file.stat() for file in parts.files) if scope.watching else None,
            )

    def read(self, item: Item) -> Iterable[Run]:
        if isinstance(item.key, Exception):
            raise item.key
        key: _Key = item.key
        table = export.read_table(key.files)
        run = (reading := Reading(table)).run().but(**key.family)
        if parent := table.values.get(_PARENT):
            where = "that run" if run.parent else "that run, which is not in the export"
            step = table.values.get("sys/forking/step", 0)
            run.notes += Note.remark(
                "source_fork", f"a fork of {run.group or parent}: its points up to step {step:.15g} are in {where}"
            )
        if key.failed:
            run.notes += Note.warning(
                "export_incomplete",
                f"neptune-exporter failed to download attributes, which may be missing: {listed(key.failed)}",
            )
        holdings = self._holdings(item, reading)
        counts = Counter(holdings.inventory.counts) + Counter(
            files=len(holdings.files) + len(holdings.inventory.unreadable)
        )
        return [run.but(uncarried=dict(counts))]

    def _holdings(self, item: Item, reading: Reading | None = None) -> Holdings:
        """The last run's are kept, since each of its files is asked for in turn."""
        last = self._last
        if reading or not last or last[0] != item.label:
            project = place(item.key.files[0].parent.resolved)
            reading = reading or Reading(export.read_table(item.key.files))
            last = self._last = item.label, Holdings(reading, project.parent.parent / "files" / project.name)
        return last[1]

    def assets(self, item: Item) -> Inventory:
        found = self._holdings(item).inventory
        lost = [f"{path}: neptune-exporter failed to download it" for path in item.key.failed]
        return Inventory(list(found.assets), dict(found.unsupported), found.unreadable + lost)

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return {path: file.stat().size for path, file in self._holdings(item).files.items()}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return self._holdings(item).files[path].fetch(folder)

    def close(self) -> None:
        self._last = None

"""The `tensorboard:` source."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...contract import HasStamps, Item, ListsStore, Scope, Source, SourceStamp
from ...errors import PermanentError
from ...model import Entry, Inventory, Note, Run
from ...storage import Place, existing, place
from ...toolkit import description, stamp_of, unclaimed
from ..trainer.before_state import as_its_folders_run, files_of_the_job
from .copies import MARKER_KEYS
from .folders import LogFolder, log_folders
from .run_files import run_files
from .runs import read_assets, read_run, split


def _described(folder: LogFolder) -> dict[str, Any]:
    """What a copy of ours says of itself."""
    try:
        return description.read(folder.marker) if folder.marker else {}
    except (PermanentError, OSError):  # reading the run reports it
        return {}


def _version(folder: LogFolder, scope: Scope) -> int:
    files = [*folder.logs, *filter(None, [folder.settings])]
    if scope.assets:
        files += _files(folder, {str(path) for path in scope.skip}).values()
    return hash(tuple((str(file), file.stat()) for file in files))


def _files(folder: LogFolder, skip: Collection[str]) -> dict[str, Place]:
    if not folder.has_files:
        return {}
    return (folder.place / "files").files() if folder.marker else run_files(folder, skip).files


class TensorBoardSource(ListsStore, HasStamps, Source):
    has_projects = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "tensorboard"
        root = place(self._target)
        self.location = f"tensorboard:{root}"
        self.folder = root.local

    @property
    def address(self) -> str:
        return f"tensorboard:{place(self._target).resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for folder in log_folders(existing(self._target), scope):
            origin = folder.place.resolved
            described = _described(folder)
            yield Item(
                name=folder.name,
                label=str(folder.place),
                key=folder,
                id=folder.name,
                origin=origin,
                named=False,
                project=described.get("project"),
                depth=int(described.get("depth", 0)),
                version=_version(folder, scope) if scope.watching else None,
                paths=(folder.files[0][1].resolved if folder.is_one_file else origin,),
            )

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        folder: LogFolder = item.key
        files = _files(folder, item.skip) if kinds or folder.marker else {}
        read = [*folder.logs, *filter(None, [folder.settings]), *files_of_the_job(folder.place)]
        stamp = stamp_of([*read, *files.values()])
        return None if stamp is None else SourceStamp([list(files), stamp])

    def read(self, item: Item) -> Iterable[Run]:
        folder: LogFolder = item.key
        folder.name = item.name
        return [as_its_folders_run(read_run(folder), folder.place)]

    def attempts(self, item: Item) -> list[Item]:
        """For `--join`."""
        return [replace(item, key=folder) for folder in split(item.key)]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        folder: LogFolder = item.key
        if folder.marker:
            return (folder.place / "files").sizes()
        return {path: file.stat().size for path, file in _files(folder, item.skip).items()}

    def stamps(self, item: Item) -> Mapping[str, float]:
        times = {path: file.stat().mtime for path, file in _files(item.key, item.skip).items()}
        return {path: time for path, time in times.items() if time is not None}

    def assets(self, item: Item) -> Inventory:
        folder: LogFolder = item.key
        inventory = read_assets(folder)
        if folder.has_files:
            inventory.others += run_files(folder, item.skip).others
        if folder.marker:
            inventory.others += description.unknown_keys(
                description.read(folder.marker), folder.marker.name, MARKER_KEYS
            )
        return inventory

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        if root.is_file():
            return ()
        of_runs = {folder.place.resolved for folder in log_folders(root, Scope(skip=scope.skip))}
        if root.resolved in of_runs:
            return ()
        return unclaimed(root, {*claimed, *of_runs, *map(str, scope.skip)})

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: LogFolder = item.key
        return ((run.place / "files" if run.marker else run.place) / path).fetch(folder)

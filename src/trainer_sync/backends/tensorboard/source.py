"""The `tensorboard:` source."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...contract import HasAssets, Item, Scope, Source
from ...errors import PermanentError
from ...model import Inventory, Note, Run
from ...storage import existing, place
from ...toolkit import description
from .folders import LogFolder, log_folders
from .plugin_files import files_beside
from .runs import read_assets, read_run


def _depth(folder: LogFolder) -> int:
    try:
        return int(description.read(folder.marker)["depth"]) if folder.marker else 0
    except (PermanentError, OSError):  # reading the run reports it
        return 0


class TensorBoardSource(HasAssets, Source):
    def __init__(self, target: str | None) -> None:
        self._target = target or "tensorboard"
        root = place(self._target)
        self.location, self.folder = f"tensorboard:{root}", root.local

    @property
    def address(self) -> str:
        return f"tensorboard:{place(self._target).resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for folder in log_folders(existing(self._target), scope):
            files = [file for _, file in folder.files] + folder.below + [folder.marker, folder.settings]
            yield Item(
                name=folder.name,
                label=str(folder.place),
                key=folder,
                id=folder.name,
                origin=folder.place.resolved,
                named=False,
                depth=_depth(folder),
                version=hash(tuple(file.stat() for file in files if file)) if scope.watching else None,
            )

    def read(self, item: Item) -> Iterable[Run]:
        folder: LogFolder = item.key
        folder.name = item.name
        return [read_run(folder)]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        folder: LogFolder = item.key
        return (folder.place / "files").sizes() if folder.marker else files_beside(folder).shown

    def assets(self, item: Item) -> Inventory:
        found, beside = read_assets(item.key), files_beside(item.key)
        found.unsupported |= {"other files": beside.others} if beside.others else {}
        found.unreadable += beside.missing
        return found

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: LogFolder = item.key
        return ((run.place / "files" if run.marker else run.place) / path).fetch(folder)

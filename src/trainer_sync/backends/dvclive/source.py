"""The `dvclive:` source."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from ...contract import Item, ListsStore, Scope, Source
from ...model import Entry, Note, Run
from ...registry import is_store
from ...storage import existing, place
from ...storage.versions import version_of
from ...toolkit.leftovers import unclaimed
from .detect import PARAMS, SUMMARY, is_own_folder, is_shared_plots
from .runs import Folder, read_run


def _item(folder: Folder, parts: tuple[str, ...], scope: Scope) -> Item:
    home = folder.place
    own = [home / name for name in ("plots", SUMMARY, PARAMS)] if folder.is_shared else [home]
    version = None
    if scope.watching:
        others = [home / path for path, size in folder.other_files().items() if size >= 0]
        version = version_of([*folder.records().values(), *others])
    name = "/".join(parts)
    if home.name == "dvclive":  # nearly all are called so
        name = "/".join(parts[:-1]) or home.parent.name
    return Item(
        name=name or home.name,
        label=str(home),
        key=folder,
        origin=home.resolved,
        named=False,
        version=version,
        paths=tuple(path.resolved for path in own),
    )


class DvcLiveSource(ListsStore, Source):
    has_projects = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "dvclive"
        self._root = place(self._target)
        self.location = str(self._root)
        self.folder = self._root.local

    @property
    def address(self) -> str:
        return f"dvclive:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for parts, folder, listing in existing(self._target).walk(scope.skip, scope.notes):
            if is_own_folder(folder, listing):
                yield _item(Folder(folder, is_shared=False, is_growing=scope.watching), parts, scope)
            elif is_shared_plots(folder, listing):
                yield _item(Folder(folder.parent, is_shared=True, is_growing=scope.watching), parts[:-1], scope)
            if is_store(folder, listing):
                listing.folders.clear()

    def read(self, item: Item) -> Iterable[Run]:
        run = read_run(item.key, item.name)
        return [run] if run else []

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        folder: Folder = item.key
        return folder.other_files()

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        folder: Folder = item.key
        paths = [path for path, size in folder.other_files().items() if size >= 0]
        return {path: time for path in paths if (time := (folder.place / path).stat().mtime) is not None}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: Folder = item.key
        return (run.place / path).fetch(folder)

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        return () if root.resolved in claimed else unclaimed(root, claimed)

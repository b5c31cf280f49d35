"""The `wandb-offline:` source."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ....contract import HasStamps, Item, ListsStore, Scope, Source, SourceStamp
from ....errors import PermanentError
from ....model import Entry, Fate, Inventory, Note, Run, sha256
from ....storage import existing, place
from ....toolkit.stamps import stamp_of, stamp_of_folder
from .. import layout
from ..runs import RunInfo
from .assets import FolderRun, Records
from .files import has_own_folder, run_paths, strays_of, strays_outside_runs
from .reader import RunFiles, find_runs


class OfflineSource(Source, ListsStore, HasStamps):
    def __init__(self, target: str | None) -> None:
        self._target = target or os.environ.get("WANDB_DIR") or "."
        root = place(self._target)
        self.location = f"wandb-offline:{root}"
        self._resolved = root.resolved
        self._last: Records | None = None

    @property
    def address(self) -> str:
        return f"wandb-offline:{self._resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for run in find_runs(existing(self._target), scope):
            info = run.info
            if scope.projects and info.project not in scope.projects:
                continue
            depth = 0
            with suppress(PermanentError):  # reading the run reports it
                depth = layout.depth_in(info.config)
            yield Item(
                name=info.name or info.id,
                label=str(run.files[0].parent),
                key=RunFiles(RunInfo(info.id), run.files),
                id=info.id,
                project=info.project,
                named=False,
                depth=depth,
                version=hash(run.stats()) if scope.watching else None,
                paths=run_paths(run),
            )

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        run: RunFiles = item.key
        folders = [file.parent if has_own_folder(file, run.info.id) else file.parent / "files" for file in run.files]
        state = [stamp_of(run.files), *map(stamp_of_folder, folders)]
        return None if None in state else SourceStamp(state)

    def read(self, item: Item) -> Iterable[Run]:
        run: RunFiles = item.key
        return [run.read()]

    def _records(self, item: Item) -> Records:
        """A run's files and assets are asked for in turn, and both follow from its records."""
        records = self._last
        if records is None or not records.is_of(item.key):
            records = self._last = Records(item.key)
        return records

    def assets(self, item: Item) -> Inventory:
        run = FolderRun(self._records(item))
        inventory = run.inventory()
        inventory.others += run.files_left_behind(inventory.assets)
        inventory.others += strays_of(item.key, item.skip | run.artifact_files())
        return inventory

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        root = existing(self._target)
        if root.is_file():
            return
        accounted_for = {*claimed, *map(str, scope.skip)}
        runs = list(find_runs(root, Scope(skip=scope.skip)))
        for run in runs:
            accounted_for.update(run_paths(run))
            if scope.projects and run.info.project not in scope.projects:
                cause = "--from-project leaves its project out"
                yield Entry("runs", str(run.files[0].parent), cause, fate=Fate.NOT_CHOSEN)
        strays = list(strays_outside_runs(root, accounted_for))
        # The SDK keeps an artifact's files outside the run's folder, and only the records say which those are.
        if any("artifacts/" in entry.name for entry in strays):
            for run in runs:
                with suppress(PermanentError):  # reading the run reports it
                    accounted_for |= FolderRun(Records(run)).artifact_files()
            strays = list(strays_outside_runs(root, accounted_for))
        yield from strays

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        run: RunFiles = item.key
        sizes = run.sizes()
        for path, content in self._records(item).details(sizes).items():
            if isinstance(content, bytes):
                sizes[path] = len(content)
            else:
                sizes[path] = content.stat().size if content.is_file() else -1
        return sizes

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        run: RunFiles = item.key
        stamps: dict[str, float | str] = dict(run.times())
        for path, content in self._records(item).details(run.sizes()).items():
            if isinstance(content, bytes):
                stamps[path] = sha256(content)
            elif content.is_file() and (time := content.stat().mtime) is not None:
                stamps[path] = time
        return stamps

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: RunFiles = item.key
        file = run.file(path)
        if file.is_file():
            return file.fetch(folder)
        content = self._records(item).details(run.sizes()).get(path, file)
        if isinstance(content, bytes):
            (folder / "download").write_bytes(content)
            return folder / "download"
        return content.fetch(folder)

"""The `wandb-offline:` source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...contract import HasAssets, Item, Scope, Source
from ...errors import PermanentError
from ...model import Inventory, Note, Run
from ...storage import existing, place
from . import layout
from .assets.folders import FolderRun
from .offline_reader import RunFiles, find_runs
from .runs import Facts


class OfflineSource(Source, HasAssets):
    def __init__(self, target: str | None) -> None:
        self._target = target or os.environ.get("WANDB_DIR") or "."
        root = place(self._target)
        self.location, self._resolved = f"wandb-offline:{root}", root.resolved

    @property
    def address(self) -> str:
        return f"wandb-offline:{self._resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for run in find_runs(existing(self._target), scope):
            facts = run.facts
            if scope.projects and facts.project not in scope.projects:
                continue
            depth = 0
            with suppress(PermanentError):  # reading the run reports it
                depth = layout.depth_in(facts.config)
            yield Item(
                name=facts.name or facts.id,
                label=str(run.files[0].parent),
                key=RunFiles(Facts(facts.id), run.files),
                id=facts.id,
                named=False,
                depth=depth,
                version=hash(tuple(file.stat() for file in run.files)) if scope.watching else None,
            )

    def read(self, item: Item) -> Iterable[Run]:
        run: RunFiles = item.key
        return [run.read()]

    def assets(self, item: Item) -> Inventory:
        return FolderRun(item.key).inventory()

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        run: RunFiles = item.key
        return run.sizes()

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: RunFiles = item.key
        return run.file(path).fetch(folder)

"""The `wandb:` source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...contract import Item, Scope, Source
from ...errors import UsageError
from ...model import Run, digest
from . import layout
from .online import read_run
from .service import Service


class WandbSource(Source):
    def __init__(self, target: str | None) -> None:
        parts = (target or "").split("/")
        if len(parts) > 3:
            raise UsageError(f"wandb:{target} is not of the form wandb:[ENTITY/]PROJECT or wandb:ENTITY/PROJECT/ID.")
        self._entity, self._project, self._id = (*([""] * (len(parts) == 1)), *parts, "")[:3]
        self.location = f"wandb:{target}" if target else "wandb"
        self._service = Service()

    def _item(self, path: str, header: dict[str, Any], scope: Scope) -> Item:
        stored = layout.description_in(header["config"])
        state = [header[name] for name in ("state", "lines", "heartbeat", "summary", "config", "labels")]
        return Item(
            name=header["name"],
            label=f"wandb:{path}/{header['id']}",
            key=f"{path}/{header['id']}",
            id=header["id"],
            depth=stored["depth"] if stored else 0,
            version=digest(state) if scope.watching else None,
        )

    def discover(self, scope: Scope) -> Iterator[Item]:
        entity = self._entity or self._service.default_entity
        if self._id:
            path = f"{entity}/{self._project}"
            yield self._item(path, self._service.call("header", path=f"{path}/{self._id}"), scope)
            return
        named = self._project or (None if self._entity or scope.projects else os.environ.get("WANDB_PROJECT"))
        for project in [named] if named else scope.projects or self._service.call("projects", entity=entity):
            path = f"{entity}/{project}"
            yield from [self._item(path, header, scope) for header in self._service.stream("runs", path=path)]

    def read(self, item: Item) -> Iterable[Run]:
        return [read_run(self._service, item.key)[0]]

    def files(self, item: Item, notes: list[str]) -> Mapping[str, int]:
        files: dict[str, int] = self._service.call("files", path=item.key)
        return {path: size for path, size in files.items() if layout.is_users_file(path)}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return Path(self._service.call("download", path=item.key, name=path, folder=str(folder)))

    def close(self) -> None:
        self._service.close()

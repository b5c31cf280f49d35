"""The `wandb:` source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...contract import HasAssets, HasTimeout, Item, Scope, Source
from ...errors import PermanentError, UsageError
from ...model import Inventory, Note, Run, digest
from . import layout
from .assets import queries
from .assets.hosted import HostedRun
from .online import read_rows
from .runs import run_from
from .service import Header, RunPath, Service

_CHANGING = ("state", "historyLineCount", "heartbeatAt", "summaryMetrics", "config", "tags")


class WandbSource(Source, HasAssets, HasTimeout):
    def __init__(self, target: str | None) -> None:
        parts = (target or "").split("/")
        if len(parts) > 3:
            raise UsageError(f"wandb:{target} is not of the form wandb:[ENTITY/]PROJECT or wandb:ENTITY/PROJECT/ID.")
        self._entity, self._project, self._id = (*([""] * (len(parts) == 1)), *parts, "")[:3]
        self.location = f"wandb:{target}" if target else "wandb"
        self._projects: dict[tuple[str, str], tuple[str | None, int]] = {}

    @cached_property
    def _service(self) -> Service:
        return Service(self.timeout)

    def _item(self, path: RunPath, header: Header, scope: Scope) -> Item:
        depth = 0
        with suppress(PermanentError):  # reading the run reports it
            depth = layout.depth_in(header.config)
        state = [header.node[name] for name in _CHANGING]
        version = digest(state) if scope.watching else None
        return Item(name=header.name, label=f"wandb:{path}", key=path, id=header.id, depth=depth, version=version)

    def discover(self, scope: Scope) -> Iterator[Item]:
        entity = self._service.entity(self._entity)
        if self._id:
            yield self._item(path := RunPath(entity, self._project, self._id), self._service.header(path), scope)
            return
        named = self._project or (None if self._entity or scope.projects else os.environ.get("WANDB_PROJECT"))
        for project in [named] if named else scope.projects or self._service.projects(entity):
            for header in self._service.runs(entity, project):
                yield self._item(RunPath(entity, project, header.id), header, scope)

    def read(self, item: Item) -> Iterable[Run]:
        self._service.default_entity()  # in a worker process, this is the first contact
        facts, rows = read_rows(self._service, item.key, self._service.header(item.key, artifacts=True))
        facts.summary_pending = facts.status == "running"
        return [run_from(facts, rows)]

    def assets(self, item: Item) -> Inventory:
        if (home := (item.key.entity, item.key.project)) not in self._projects:
            self._projects[home] = queries.about_project(self._service, *home)
        return HostedRun(self._service, item.key).inventory(self._projects[home])

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return {path: size for path, size in self._service.files(item.key).items() if layout.is_users_file(path)}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return self._service.download(item.key, path, folder)

    def close(self) -> None:
        if "_service" in vars(self):
            self._service.close()

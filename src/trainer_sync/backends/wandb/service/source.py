"""The `wandb:` source."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ....contract import HasStamps, Item, ListsStore, Scope, Source, SourceStamp
from ....errors import PermanentError, UsageError
from ....model import Entry, Inventory, Note, Run, digest, sha256
from .. import details, layout
from ..runs import run_from
from .assets import HostedRun
from .client import Header, OnService, RunPath
from .project import ASKED_FOR, Project
from .reader import Reading, read_source_run

_CHANGING = ("state", "historyLineCount", "heartbeatAt", "summaryMetrics", "config", "tags")
_SETTLED = timedelta(days=1)
"""The service lists a run as ended before it returns all of its rows and files."""


def _has_settled(header: Header) -> bool:
    if header.node["state"] not in ("finished", "failed", "crashed", "killed") or not header.node["heartbeatAt"]:
        return False
    return datetime.now(UTC) - datetime.fromisoformat(header.node["heartbeatAt"]).replace(tzinfo=UTC) > _SETTLED


class WandbSource(OnService, Source, ListsStore, HasStamps):
    asked_for = ASKED_FOR

    def __init__(self, target: str | None) -> None:
        parts = (target or "").split("/")
        if len(parts) > 3:
            raise UsageError(f"wandb:{target} is not of the form wandb:[ENTITY/]PROJECT or wandb:ENTITY/PROJECT/ID.")
        if len(parts) == 1:  # a project alone
            parts.insert(0, "")
        self._entity = parts[0]
        self._project = parts[1]
        self._id = parts[2] if len(parts) == 3 else ""
        self.location = f"wandb:{target}" if target else "wandb"
        self._descriptions: dict[tuple[str, str], str | None] = {}
        self._lists_assets = False
        self._last_read: Reading | None = None
        """Listing a run's assets takes its rows too, and each query counts against a rate limit."""
        self._listed: tuple[RunPath, HostedRun] | None = None
        self._settled: dict[RunPath, str] = {}
        """A hash of what the listing has said of each run that has long ended."""

    def _item(self, path: RunPath, header: Header, scope: Scope) -> Item:
        depth = 0
        with suppress(PermanentError):  # reading the run reports it
            depth = layout.depth_in(header.config)
        state = [header.node[name] for name in _CHANGING]
        version = digest(state) if scope.watching else None
        if scope.stamping and _has_settled(header):
            self._settled[path] = digest(header.node)
        label = f"wandb:{path}"
        return Item(
            name=header.name,
            label=label,
            key=path,
            id=header.id,
            # People choose ids, and use one in several projects.
            lasting_id=f"{header.id} {header.node['createdAt']}",
            project=path.project,
            depth=depth,
            version=version,
        )

    def _projects(self, entity: str, scope: Scope) -> Iterable[str]:
        named = self._project or (None if self._entity or scope.projects else self._settings.project)
        if named:
            return [named]
        return scope.projects or self._service.projects(entity)

    def discover(self, scope: Scope) -> Iterator[Item]:
        self._lists_assets = scope.assets
        self._forget_last_run()
        entity = self._service.entity(self._entity)
        if self._id:
            path = RunPath(entity, self._project, self._id)
            yield self._item(path, self._service.header(path), scope)
            return
        for project in self._projects(entity, scope):
            for header in self._service.runs(entity, project):
                yield self._item(RunPath(entity, project, header.id), header, scope)

    def read(self, item: Item) -> Iterable[Run]:
        self._service.default_entity()  # in a worker process, this is the first contact
        self._forget_last_run()
        reading = read_source_run(self._service, item.key, keep_media=self._lists_assets)
        if self._lists_assets:
            self._last_read = reading
        info = replace(reading.info, summary_pending=reading.info.status == "running")
        return [run_from(info, reading.rows)]

    def _forget_last_run(self) -> None:
        self._last_read = None
        self._listed = None

    def _just_read(self, path: RunPath) -> Reading | None:
        return self._last_read if self._last_read and self._last_read.path == path else None

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        if item.key not in self._settled:
            return None
        if not kinds:
            return SourceStamp(self._settled[item.key])
        files = HostedRun(self._service, item.key).stamp()
        return files._replace(state=[self._settled[item.key], files.state, self._description(item.key)])

    def assets(self, item: Item) -> Inventory:
        reading = self._just_read(item.key) or read_source_run(self._service, item.key, keep_media=True)
        return self._last_listed(item.key).inventory(reading, self._description(item.key))

    def _description(self, path: RunPath) -> str | None:
        home = (path.entity, path.project)
        if home not in self._descriptions:
            try:
                self._descriptions[home] = Project(self._service, *home).description()
            except PermanentError:  # `store_entries` records that
                self._descriptions[home] = None
        return self._descriptions[home]

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        if self._id:  # the rest of its project is no part of this source
            return
        entity = self._service.entity(self._entity)
        for project in self._projects(entity, scope):
            yield from Project(self._service, entity, project).entries()

    def _list(self, path: RunPath) -> HostedRun:
        reading = self._just_read(path)
        run = HostedRun(self._service, path, reading.header if reading else None)
        self._listed = path, run
        return run

    def _last_listed(self, path: RunPath) -> HostedRun:
        """What `files` has just seen."""
        if self._listed:
            listed_path, run = self._listed
            if listed_path == path:
                return run
        return self._list(path)

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        run = self._list(item.key)
        return {
            path: len(content) if isinstance(content, bytes) else run.files[content]
            for path, content in run.offered.items()
        }

    def stamps(self, item: Item) -> Mapping[str, str]:
        run = self._last_listed(item.key)
        stamps = {
            path: sha256(content) if isinstance(content, bytes) else run.md5(content)
            for path, content in run.offered.items()
        }
        return {path: stamp for path, stamp in stamps.items() if stamp}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        content: str | bytes = path
        if path.startswith(details.FOLDER):
            content = self._last_listed(item.key).offered.get(path, path)
        if isinstance(content, str):
            return self._service.download(item.key, content, folder)
        (folder / "download").write_bytes(content)
        return folder / "download"

"""Writes runs to the W&B service, under ids that follow from their identity."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ....contract import (
    Completes,
    Exporter,
    Follows,
    Held,
    ListsCopies,
    Locking,
    Removes,
    Renames,
    ShowsAssets,
    Wanted,
)
from ....errors import PermanentError, TemporaryError, UsageError
from ....model import Asset, Content, Entry, History, Manifest, Run
from .. import layout
from ..assets.base import Fitted
from ..assets.writer import AssetWriter
from ..login import Settings
from ..runs import naming_of, run_from
from . import heartbeat, lease
from .assets import HostedRun, HostedTarget
from .client import Header, NoProject, OnService, RunPath
from .completion import LiveRun, complete
from .connection import Delayed, Deleted, still_rate_limited
from .ingestion import wait_until_shown
from .reader import as_ms, read_rows
from .write import Position, Write

_missing_projects: set[tuple[str, str | None]] = set()
"""The projects that their last listing did not find, by destination."""


def _held(header: Header, *, is_followed: bool = False) -> Held:
    """The run as the engine lists it. A follower has read its rows back, so to it a lower count only lags."""
    try:
        config = header.config
        stored = layout.description_in(config)
    except PermanentError as error:
        return layout.damaged(header.id, header.name, error)
    if stored is None:
        return layout.live(header.id, header.name, as_ms(header.node["createdAt"]), config)
    # `wandb sync` reports success whatever became of the rows, and another count means that somebody else wrote.
    lines = header.expected_lines if is_followed else header.lines
    needs_reading = "folders" in stored or layout.row_count(stored) not in (None, lines)
    return layout.held(header.id, header.name, stored, may_be_damaged=needs_reading)


class WandbExporter(OnService, Exporter, Follows, Locking, ShowsAssets, Removes, Renames, ListsCopies, Completes):
    limits = replace(layout.LIMITS, batch_points=20_000, writers=4, keeps_superseded=True)

    def __new__(cls, target: str | None) -> Any:
        try:
            settings = Settings()
        except PermanentError:  # the first request raises it again, and so fails no other destination
            return super().__new__(cls)
        if not settings.is_offline:
            return super().__new__(cls)
        from ..offline.mode import OfflineModeExporter

        return OfflineModeExporter(settings, *_split(target))

    def __init__(self, target: str | None) -> None:
        self._entity, self._project = _split(target)
        self.location = f"wandb:{target}" if target else "wandb"
        self._holder = os.urandom(6).hex()
        self._projects: dict[str, str] = {}
        """By id, the project in which this exporter has last seen or made a run."""
        self._write: Write | None = None
        self._asset_writer: AssetWriter | None = None
        self._locked: list[Held] | None = None
        self._listed_states: dict[str, object] = {}
        """By id, each run's state when its entries were listed."""
        # What the last lookup saw, and so what a plan rests on.
        self._headers: dict[str, Header | None] = {}
        self._fetched_at: dict[str, float] = {}
        self._manifests: dict[str, Manifest | None] = {}
        self._next_positions: dict[str, Position] = {}
        self._live: dict[str, LiveRun] = {}
        self._superseded: set[str] = set()
        """The old copies that stay. No push writes to them again, so a job's preemptions need not cost queries."""
        # What failed writes have learnt, for the next try.
        self._contended_ids: dict[str, set[str]] = {}
        self._deleted: set[str] = set()
        self._accepted: dict[str, range] = {}

    def project(self, chosen: str | None, inherited: str | None) -> str:
        default = None
        with suppress(PermanentError):  # `find` reports it
            default = self._settings.project
        return layout.project_name(chosen, self._project, inherited, default)

    def owners_project(self, run: Run, project: str | None) -> str | None:
        """ENTITY/PROJECT for a run that names its own entity, unless the destination or the settings name one."""
        if not run.entity or self._entity or self._settings.entity:
            return None
        is_default = run.entity.lower() == (self._service.default_entity() or "").lower()
        return None if is_default else f"{run.entity}/{project}"

    def _entity_and_project(self, project: str | None) -> tuple[str, str]:
        """The entity and the bare name of a project, which may come from `owners_project`."""
        entity, name = _split(project)
        return self._service.entity(entity or self._entity), str(name)

    def introduction(self, project: str | None) -> str:
        service = self._service
        which = "the new project" if (self.location, project) in _missing_projects else "the project"
        account = service.account().username or "a service account"
        return f"{which} {'/'.join(self._entity_and_project(project))} on {service.server}, as {account}"

    def _project_of(self, run_id: str) -> str:
        return str(run_id.project) if isinstance(run_id, layout.ListedId) else self._projects[run_id]

    def _path(self, run_id: str, project: str | None = None) -> RunPath:
        return RunPath(*self._entity_and_project(project or self._project_of(run_id)), run_id)

    def find(self, project: str | None) -> Iterator[Held]:
        _missing_projects.discard((self.location, project))
        try:
            for header in self._service.runs(*self._entity_and_project(project)):
                self._projects[header.id] = str(project)
                yield layout.in_project(_held(header), project)
        except NoProject:
            _missing_projects.add((self.location, project))

    def _fetch_headers(self, project: str, run_id: str, other: str | None = None) -> Header | None:
        headers = self._service.headers(self._path(run_id, project), other or run_id)
        self._projects |= {name: project for name, header in headers.items() if header}
        self._headers |= headers
        self._fetched_at |= dict.fromkeys(headers, time.monotonic())
        return headers[run_id]

    def _is_fresh(self, run_id: str) -> bool:
        return time.monotonic() < self._fetched_at.get(run_id, -math.inf) + lease.FRESH_SECONDS

    def _look_up(self, wanted: Wanted) -> list[Held]:
        """Asks by id for the runs of this folder, listed or not. A run from elsewhere is checked if it is written."""
        project = str(wanted.project)
        self._headers = {}
        self._fetched_at = {}
        self._next_positions = {}
        own_ids = {held.id for held in wanted.candidates if held.manifest and held.manifest.key == wanted.key}
        own_ids |= self._contended_ids.get(f"{project}/{wanted.fingerprint}", set())
        _, project_name = self._entity_and_project(project)
        numbered = partial(layout.run_id, project_name, wanted.key)
        self._note_superseded(wanted.candidates)
        ids = (run_id for run_id in map(numbered, count()) if run_id not in self._superseded)
        for run_id in ids:
            next_id = next(ids)
            self._fetch_headers(project, run_id, next_id)
            if not (self._headers.get(next_id) or next_id in own_ids or next_id in self._deleted):
                break
        for run_id in sorted(own_ids - self._headers.keys() - self._superseded):
            self._fetch_headers(project, run_id)
        runs = [held for held in wanted.candidates if held.id not in self._headers]
        runs += [layout.in_project(_held(header), project) for header in self._headers.values() if header]
        self._manifests = {held.id: held.manifest for held in runs}
        self._note_superseded(runs)
        return runs

    def _note_superseded(self, runs: Iterable[Held]) -> None:
        self._superseded.update(held.id for held in runs if held.manifest and held.manifest.superseded == "kept")

    def lookup(self, wanted: Wanted) -> Iterable[Held]:
        return self._look_up(wanted) if self._locked is None else self._locked

    def held(self, run_id: str, project: str | None) -> Held | None:
        header = self._headers.get(run_id) if self._is_fresh(run_id) else self._fetch_headers(str(project), run_id)
        return layout.in_project(_held(header, is_followed=True), project) if header else None

    def _leases(self) -> dict[str, dict[str, Any]]:
        return {
            name: lease.lease_in(header) for name, header in self._headers.items() if header and self._manifests[name]
        }

    @contextmanager
    def lock(self, wanted: Wanted, holder: str) -> Iterator[Callable[[], None] | None]:
        """Waits for other writers. The lease itself is taken with the first write."""
        self._holder = holder

        def is_free() -> bool:
            self._locked = self._look_up(wanted)
            return not any(lease.is_held_by_other(run_lease, holder) for run_lease in self._leases().values())

        try:
            name = f"this run in {self.location}"
            if not (is_free() or lease.wait_for_rival(name, self.timeout, is_free)):
                raise lease.contended(name)
            for run_id, run_lease in self._leases().items():
                self._await_rows(run_id, self._accepted.get(run_id) or lease.awaited_steps(run_lease))
            yield None
        finally:
            self._locked = None
            self._live = {}
            self._manifests = {}

    def _await_rows(self, run_id: str, steps: range) -> None:
        """Rows that an unfinished write had accepted are waited for, or they would be taken for missing."""
        self._accepted.pop(run_id, None)
        if steps:
            path = self._path(run_id)
            self._fetched_at = {}
            wait_until_shown(
                self._service, "rows", len(steps), lambda: self._service.header(path).next_step - steps.start
            )

    def read(self, run_id: str) -> Run:
        path = self._path(run_id)
        is_locked = self._locked is not None
        header = self._headers[run_id] if is_locked and self._is_fresh(run_id) else None
        if header is None:
            header = self._service.header(path)
        info, rows = read_rows(self._service, path, header)
        if is_locked:
            self._next_positions[run_id] = Position(rows.count, rows.next_step)
        run = run_from(info, rows)
        if is_locked and run.manifest is None:
            self._live[run_id] = LiveRun(header, rows.count, info.start_ms or 0, naming_of(info, rows))
        return run

    def complete(self, run_id: str, history: History) -> None:
        complete(self._service, self._path(run_id), self._live[run_id], history)

    def projects(self) -> list[str]:
        return self._service.projects(self._service.entity(self._entity))

    def other_entries(self, run_id: str) -> list[Entry]:
        run = HostedRun(self._service, self._path(run_id))
        self._listed_states[run_id] = run.state
        return run.other_entries()

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        """W&B deletes a run only as a whole, and comparing a copy can take minutes. So it is looked at once more."""
        path = self._path(run_id)
        run = HostedRun(self._service, path)
        is_as_listed = (run_id, run.state) in self._listed_states.items()
        if not is_as_listed or set(filter(layout.is_users_file, run.files)).difference(files):
            raise TemporaryError(f"Somebody is changing {path}. Run the same command again.")
        self.remove(run_id)

    def remove(self, run_id: str) -> None:
        path = self._path(run_id)
        heartbeat.stop(self._service.login, path)
        project = self._project_of(run_id)
        if header := self._fetch_headers(project, run_id):
            self._service.delete(header)
            wait_until_shown(self._service, "deletions", 1, lambda: not self._fetch_headers(project, run_id))
        self._deleted.add(run_id)
        self._manifests.pop(run_id, None)
        if self._locked is not None:
            self._locked = [held for held in self._locked if held.id != run_id]

    def _begin(self, project: str, run_id: str, run: Run, manifest: Manifest, expected: Manifest | None) -> None:
        """Take the run, if it is still as the plan expects. Without `expected`, that is: if it does not exist."""
        path = self._path(run_id, project)
        run = run.replace(project=path.project)
        for _ in range(10):
            header = self._headers[run_id] if self._is_fresh(run_id) else self._fetch_headers(project, run_id)
            del self._fetched_at[run_id]
            if not self._is_as_planned(header, expected):
                self._contended_ids.setdefault(f"{project}/{manifest.fingerprint}", set()).add(run_id)
                raise lease.contended(path)
            start = self._next_positions.get(run_id) or _next_position(header)
            self._write = Write(self._service, path, self._holder, run, manifest, header, start)
            with suppress(Delayed):
                return self._write.begin()
        raise still_rate_limited(self._service.server)

    def _is_as_planned(self, header: Header | None, expected: Manifest | None) -> bool:
        if header is None or expected is None:
            return not (header or expected)
        manifest = _held(header).manifest
        if not manifest or manifest.dumps() != expected.dumps():
            return False
        return not lease.is_held_by_other(lease.lease_in(header), self._holder)

    def create(self, run: Run, manifest: Manifest) -> str:
        # Forks share a key, and the id of a deleted run cannot be used again.
        _, project_name = self._entity_and_project(run.project)
        for number in count():
            run_id = layout.run_id(project_name, manifest.key, number)
            if run_id not in self._manifests and run_id not in self._deleted | self._superseded:
                try:
                    self._begin(str(run.project), run_id, run, manifest, None)
                    break
                except Deleted:
                    self._deleted.add(run_id)
        self._projects[run_id] = str(run.project)
        return layout.ListedId.of(run_id, run.project)

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        if manifest.writing:
            expected = self._manifests.get(run_id) or _held(self._service.header(self._path(run_id))).manifest
            self._begin(self._project_of(run_id), run_id, run, manifest, expected)
        else:
            self._writing.finish(manifest)
            written = Held(run_id, self._writing.name, manifest, f"wandb:{run_id}")
            self._write = None
            self._next_positions = {}
            if self._locked is None:
                self._manifests = {}
            else:  # a fresh copy may follow under the same lock, and must know which ids are taken
                self._manifests[run_id] = manifest
                self._locked = [*(held for held in self._locked if held.id != run_id), written]

    def rename(self, run_id: str, name: str) -> None:
        self._writing.rename(name)

    @property
    def _writing(self) -> Write:
        assert self._write is not None
        return self._write

    def append(self, run_id: str, history: History) -> None:
        self._writing.append(history)

    def confirm(self, run_id: str, sent: History) -> None:
        self._writing.confirm(sent)

    def url(self, project: str | None, run_id: str) -> str:
        entity, project = self._entity_and_project(project)
        return f"{self._service.login.app}/{quote(f'{entity}/{project}/runs/{run_id}')}"

    def files(self, run_id: str) -> Mapping[str, int]:
        held = self._write.files() if self._write else self._service.files(self._path(run_id))
        return {path: size for path, size in held.items() if layout.is_users_file(path)}

    def upload(self, run_id: str, path: str, local: Path) -> None:
        self._writing.upload_file(path, local)

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return self._service.download(self._path(run_id), path, folder)

    def assets(self, run_id: str) -> list[Asset]:
        path = self._path(run_id)
        info, rows = read_rows(self._service, path, self._service.header(path), keep_media=True)
        if write := self._write:  # the late rows of a write that was killed are about to be overwritten
            rows.media = [media for media in rows.media if media.step < write.accepted.stop]
        self._asset_writer = AssetWriter(HostedRun(self._service, path), info, rows)
        return self._asset_writer.assets()

    def fit(self, asset: Asset, content: Content) -> Fitted | None:
        assert self._asset_writer is not None
        return self._asset_writer.fit(asset, content)

    def add(self, run_id: str, assets: Sequence[Fitted]) -> None:
        assert self._asset_writer is not None
        self._asset_writer.add(HostedTarget(self._writing), assets)

    def close(self) -> None:
        if write := self._write:
            self._write = None
            self._accepted[write.path.name] = write.accepted
            write.abandon()
        super().close()


def _next_position(header: Header | None) -> Position:
    """Where the next row goes. The description's count is the surer one, since the service's may lag."""
    if header is None:
        return Position(0, 0)
    described = layout.row_count(layout.description_in(header.config) or {}) or 0
    return Position(max(header.lines, described), max(header.next_step, described))


def _split(target: str | None) -> tuple[str | None, str | None]:
    entity, _, project = (target or "").rpartition("/")
    if "/" in entity:
        raise UsageError(f"wandb:{target} is not of the form wandb:[ENTITY/]PROJECT.")
    return entity or None, project or None

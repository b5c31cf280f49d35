"""The runs in an offline destination, kept up to date without reading a folder twice."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ....contract import Held, Scope, Wanted
from ....errors import PermanentError
from ....storage import STAGING, Place
from .. import layout
from ..runs import RunInfo
from .framing import last_bytes
from .growth import FIXED_FOLDERS
from .reader import RunFiles, find_runs, newest_description, read_head


def is_whole(run: RunFiles, stored: dict[str, Any]) -> bool:
    """Whether the copy has all the folders that its description counts, each ending in an exit record."""

    def ends_well(file: Path | None) -> bool:
        assert file is not None
        with file.open("rb") as stream:
            return b"exit" in last_bytes(stream, 24)

    return len(run.files) == stored.get("folders") and all(ends_well(file.local) for file in run.files)


def _held(run: RunFiles) -> Held:
    info = run.info
    try:
        # If the SDK has resumed a copy, the newest folder is not ours.
        stored = layout.description_in(info.config) or newest_description(run.files[:-1])
    except PermanentError as error:
        return layout.damaged(info.id, info.name, error)
    if stored is None:
        return layout.live(info.id, info.name, info.start_ms, info.config)
    return layout.held(info.id, info.name or stored["name"], stored, may_be_damaged=not is_whole(run, stored))


class _IndexedRun(NamedTuple):
    project: str | None
    entity: str | None
    held: Held


class FolderIndex:
    def __init__(self, wandb: Place, takes_entity: Callable[[str | None], bool]) -> None:
        self._wandb = wandb
        self._takes_entity = takes_entity
        self.other_entities: set[str | None] = set()
        """The entities, other than this destination's, that have runs in the listed projects."""
        self.runs: dict[str, RunFiles] = {}
        self._live_runs: dict[tuple[str | None, str], RunFiles] = {}
        """By project and id. Our own copies have random ids, which no two projects share."""
        self._names: set[str] | None = None
        self._ids: dict[str, list[str]] = {}
        """The runs in each folder that has appeared since the first listing."""
        self._new_runs: dict[str, dict[str, _IndexedRun]] = {}
        """Those runs, by fingerprint and id."""

    def _listed_names(self) -> set[str]:
        try:
            return set(os.listdir(str(self._wandb.local)))  # noqa: PTH208, as making each Path costs more
        except FileNotFoundError:
            return set()

    def find(self, project: str | None) -> Iterator[Held]:
        if self._names is None:
            self._names = self._listed_names()
        for run in find_runs(self._wandb, Scope()):
            info = run.info
            if info.project != project:
                continue
            if self._takes_entity(info.entity):
                self.runs[info.id] = RunFiles(RunInfo(info.id), run.files)
                held = _held(run)
                if held.manifest is None:
                    self._live_runs[project, info.id] = self.runs[info.id]
                    held = layout.in_project(held, project)
                yield held
            else:
                self.other_entities.add(info.entity)

    def files_of(self, run_id: str) -> RunFiles:
        if isinstance(run_id, layout.ListedId) and (run_id.project, run_id) in self._live_runs:
            return self._live_runs[run_id.project, run_id]
        return self.runs[run_id]

    def held(self, run_id: str) -> Held | None:
        folders = sorted(name for name in self._listed_names() if name.endswith(f"-{run_id}"))
        files = [self._wandb / name / f"run-{run_id}.wandb" for name in folders]
        self.runs[run_id] = RunFiles(RunInfo(run_id), files)
        current = self._read(run_id)
        return current.held if current else None

    def _read(self, run_id: str) -> _IndexedRun | None:
        """The run as the top of its newest file describes it now."""
        run = self.files_of(run_id)
        run.files = [file for file in run.files if file.is_file()]
        if not run.files:
            return None
        info = read_head(run.files[-1])
        return _IndexedRun(info.project, info.entity, _held(RunFiles(info, run.files)))

    def _add_folder(self, name: str) -> None:
        folder = self._wandb / name
        if name.startswith(STAGING) or folder.is_link() or not folder.is_dir():
            return
        for arrived in find_runs(folder, Scope()):
            run_id = arrived.info.id
            self._ids.setdefault(name, []).append(run_id)
            run = self.runs.setdefault(run_id, RunFiles(RunInfo(run_id)))
            listed_files = {str(file) for file in run.files}
            run.files += [file for file in arrived.files if str(file) not in listed_files]
            run.files.sort(key=lambda file: file.parent.name.removeprefix("offline-"))

    def _catch_up(self) -> None:
        names = self._listed_names()
        before = self._names or set()
        for name in names - before:
            self._add_folder(name)
        for run_id in {run_id for name in names ^ before for run_id in self._ids.get(name, ())}:
            current = self._read(run_id)
            if current and current.held.manifest:
                self._new_runs.setdefault(current.held.manifest.fingerprint, {})[run_id] = current
            else:
                for arrivals in self._new_runs.values():
                    arrivals.pop(run_id, None)
        self._names = names

    def lookup(self, wanted: Wanted) -> list[Held]:
        self._catch_up()
        held_by_id: dict[str, Held | None] = {}
        for candidate in wanted.candidates:
            if candidate.id not in self.runs:
                held_by_id[candidate.id] = self.held(candidate.id)
            elif current := self._read(candidate.id):
                held_by_id[candidate.id] = replace(current.held, id=candidate.id)
        for run_id, arrival in self._new_runs.get(wanted.fingerprint, {}).items():
            if arrival.project != wanted.project or not self._takes_entity(arrival.entity) or run_id in held_by_id:
                continue
            # Only a run with many folders changes without gaining one.
            current = self._read(run_id) if len(self.runs[run_id].files) >= FIXED_FOLDERS else arrival
            held_by_id[run_id] = current.held if current else None
        return [held for held in held_by_id.values() if held]

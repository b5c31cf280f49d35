"""The runs in an offline destination, kept up to date without reading a folder twice."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ....contract import Held, Scope, Wanted
from ....errors import PermanentError
from ....storage import STAGING, Place
from .. import layout
from ..runs import Facts
from .framing import last_bytes
from .growth import FIXED_FOLDERS
from .reader import RunFiles, find_runs, newest_description, opening


def is_whole(run: RunFiles, stored: dict[str, Any]) -> bool:
    def ends_well(file: Path | None) -> bool:
        assert file is not None
        with file.open("rb") as stream:
            return b"exit" in last_bytes(stream, 24)

    return len(run.files) == stored.get("folders") and all(ends_well(file.local) for file in run.files)


def _held(run: RunFiles) -> Held:
    facts = run.facts
    try:
        # If the SDK has resumed a copy, the newest folder is not ours.
        stored = layout.description_in(facts.config) or newest_description(run.files[:-1])
    except PermanentError as error:
        return layout.damaged(facts.id, facts.name, error)
    if stored is None:
        return layout.live(facts.id, facts.name, facts.start_ms, facts.config)
    return layout.held(facts.id, facts.name or stored["name"], stored, doubtful=not is_whole(run, stored))


class _Arrival(NamedTuple):
    project: str | None
    entity: str | None
    held: Held


class FolderIndex:
    def __init__(self, wandb: Place, takes_entity: Callable[[str | None], bool]) -> None:
        self._wandb = wandb
        self._takes_entity = takes_entity
        self.other_entities: set[str | None] = set()
        """Those for which the listed projects have further runs."""
        self.runs: dict[str, RunFiles] = {}
        self._names: set[str] | None = None
        self._ids: dict[str, list[str]] = {}
        """The runs in each folder that has appeared since the first listing."""
        self._arrivals: dict[str, dict[str, _Arrival]] = {}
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
            facts = run.facts
            if facts.project != project:
                continue
            if self._takes_entity(facts.entity):
                self.runs[facts.id] = RunFiles(Facts(facts.id), run.files)
                yield _held(run)
            else:
                self.other_entities.add(facts.entity)

    def held(self, run_id: str) -> Held | None:
        folders = sorted(name for name in self._listed_names() if name.endswith(f"-{run_id}"))
        files = [self._wandb / name / f"run-{run_id}.wandb" for name in folders]
        self.runs[run_id] = RunFiles(Facts(run_id), files)
        now = self._read(run_id)
        return now.held if now else None

    def _read(self, run_id: str) -> _Arrival | None:
        """The run as the top of its newest file describes it now."""
        run = self.runs[run_id]
        run.files = [file for file in run.files if file.is_file()]
        if not run.files:
            return None
        facts = opening(run.files[-1])
        return _Arrival(facts.project, facts.entity, _held(RunFiles(facts, run.files)))

    def _add_folder(self, name: str) -> None:
        folder = self._wandb / name
        if name.startswith(STAGING) or folder.is_link() or not folder.is_dir():
            return
        for found in find_runs(folder, Scope()):
            run_id = found.facts.id
            self._ids.setdefault(name, []).append(run_id)
            run = self.runs.setdefault(run_id, RunFiles(Facts(run_id)))
            known = {str(file) for file in run.files}
            run.files += [file for file in found.files if str(file) not in known]
            run.files.sort(key=lambda file: file.parent.name.removeprefix("offline-"))

    def _catch_up(self) -> None:
        names = self._listed_names()
        before = self._names or set()
        for name in names - before:
            self._add_folder(name)
        for run_id in {run_id for name in names ^ before for run_id in self._ids.get(name, ())}:
            now = self._read(run_id)
            if now and now.held.manifest:
                self._arrivals.setdefault(now.held.manifest.fingerprint, {})[run_id] = now
            else:
                for arrivals in self._arrivals.values():
                    arrivals.pop(run_id, None)
        self._names = names

    def lookup(self, wanted: Wanted) -> list[Held]:
        self._catch_up()
        found: dict[str, Held | None] = {}
        for candidate in wanted.candidates:
            if candidate.id not in self.runs:
                found[candidate.id] = self.held(candidate.id)
            elif now := self._read(candidate.id):
                found[candidate.id] = now.held
        for run_id, arrival in self._arrivals.get(wanted.fingerprint, {}).items():
            if arrival.project != wanted.project or not self._takes_entity(arrival.entity) or run_id in found:
                continue
            # Only a run with many folders changes without gaining one.
            now = self._read(run_id) if len(self.runs[run_id].files) >= FIXED_FOLDERS else arrival
            found[run_id] = now.held if now else None
        return [held for held in found.values() if held]

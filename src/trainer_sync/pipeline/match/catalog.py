"""What one project of a destination holds: listed once, then kept up to date with this push's own plans."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from ...contract import Held
from ...model import Manifest, Run, digest
from ...toolkit.conventions import is_measurement
from ..assemble import SourceRun
from ..discover import Task

_PLANNED_ID = "(not made) "


class Catalog:
    def __init__(self, listing: Iterable[Held], removed: Collection[str] = ()) -> None:
        """`removed` are runs that this command has removed, or would. A listing that lags must not bring them back."""
        self._removed = removed
        self._runs: dict[str, Held] = {}
        self._ids: dict[str, dict[str, None]] = defaultdict(dict)
        """Run ids by fingerprint, by origin, by stamp, and by the fingerprint that the run's own id gives."""
        self.live: dict[str, Held] = {}
        """The runs that trainer-sync did not make."""
        self.damaged: dict[str, Held] = {}
        self.planned: dict[str, list[tuple[Task, int]]] = {}
        """In a dry run: the source runs that would have been written to each run."""
        self.replace((), listing)

    def add(self, held: Held) -> None:
        self._runs[held.id] = held
        if held.source_id:
            self._ids[f"original {digest(held.source_id)}"][held.id] = None
        if held.manifest:
            self._ids[held.manifest.fingerprint][held.id] = None
            self._ids[held.manifest.origin][held.id] = None
            if held.manifest.stamp:
                self._ids[held.manifest.stamp.source][held.id] = None
            for origin in held.manifest.former_origins:
                self._ids[origin][held.id] = None
        elif held.problem:
            self.damaged[held.id] = held
        else:
            self.live[held.id] = held

    def replace(self, outdated: Iterable[Held], current: Iterable[Held]) -> None:
        """Enters the result of a look-up. What a dry run has planned stays as it is."""
        for held in outdated:
            if held.id not in self.planned:
                self._runs.pop(held.id, None)
        for held in current:
            if held.id not in self.planned and held.id not in self._removed:
                self.add(held)

    def forget(self, held: Held) -> None:
        self._runs.pop(held.id, None)

    def add_planned(self, held: Held | None, name: str, manifest: Manifest, source: SourceRun) -> Held:
        """Enter a write that a dry run leaves out, so that the runs after it are matched as a push would match them."""
        held = Held(held.id, held.name, manifest) if held else Held(_PLANNED_ID + os.urandom(8).hex(), name, manifest)
        self.planned.setdefault(held.id, []).append((source.task, source.position))
        self.add(held)
        return held

    def get(self, run_id: str) -> Held | None:
        return self._runs.get(run_id)

    def run_id(self, held: Held) -> str | None:
        """The run's id in the destination. None for a run that only a dry run has planned."""
        return None if held.id.startswith(_PLANNED_ID) else held.id

    @property
    def copies(self) -> dict[str, Manifest]:
        """The runs that trainer-sync made, by id."""
        return {held.id: held.manifest for held in list(self._runs.values()) if held.manifest}

    @property
    def empty(self) -> bool:
        return not self._runs

    def _indexed_by(self, key: str) -> list[Held]:
        return [held for run_id in list(self._ids.get(key, ())) if (held := self._runs.get(run_id))]

    def original(self, fingerprint: str) -> Held | None:
        """The run whose own id gave this fingerprint."""
        return next(iter(self._indexed_by(f"original {fingerprint}")), None)

    def with_fingerprint(self, fingerprint: str) -> list[Held]:
        return [
            held for held in self._indexed_by(fingerprint) if held.manifest and held.manifest.fingerprint == fingerprint
        ]

    def with_origin(self, origin: str) -> list[Held]:
        return [held for held in self._indexed_by(origin) if held.manifest and held.manifest.origin == origin]

    def with_stamp(self, stamp: str) -> Held | None:
        """The one copy that has this stamp of its source. None if several have it."""
        copies = [
            held
            for held in self._indexed_by(stamp)
            if held.manifest and held.manifest.stamp and held.manifest.stamp.source == stamp
        ]
        return copies[0] if len(copies) == 1 else None

    def candidates(self, run: SourceRun) -> list[Held]:
        """The held runs that could be this run's copy."""
        origin = run.manifest.origin
        by_id = {held.id: held for held in self.with_fingerprint(run.manifest.fingerprint)}
        former_fingerprints = set(map(digest, run.whole.former_ids))
        for held in self.with_origin(origin):
            assert held.manifest
            if held.manifest.fingerprint in former_fingerprints:
                by_id[held.id] = held
            elif _is_fingerprint_unreliable(run.whole, held.manifest):
                by_id.setdefault(held.id, held)
        for earlier_origin in run.earlier_origins:
            for held in self._indexed_by(earlier_origin):
                if held.manifest:
                    by_id[held.id] = held
        for held in self._indexed_by(origin):
            if held.manifest and origin in held.manifest.former_origins:
                by_id[held.id] = held
        return list(by_id.values())

    def seems_to_hold(self, run: SourceRun) -> bool:
        """Whether some manifest says that its run has exactly this run's history."""
        manifests = (held.manifest for held in self.with_fingerprint(run.manifest.fingerprint))
        return any(
            manifest and manifest.history == run.manifest.history and not manifest.writing for manifest in manifests
        )

    def running(self, run: SourceRun) -> list[Held]:
        """The copies from the same folder, under the same key options, whose manifests say `running`."""
        copies = []
        for held in self.with_origin(run.manifest.origin):
            manifest = held.manifest
            if manifest and manifest.status == "running" and manifest.options == run.keys and not manifest.is_newer:
                copies.append(held)
        return copies

    def needs_group(self, run: SourceRun, group: SourceRun) -> bool:
        """Whether the group's parent is unfinished, or missing for a new run. A deleted one is not made again."""
        parents = [held.manifest for held in self.with_fingerprint(group.manifest.fingerprint)]
        return (
            all(manifest and manifest.writing for manifest in parents)
            if parents
            else not self.with_origin(run.manifest.origin)
        )

    def parent_of(self, run: SourceRun, *, is_new: bool) -> str | None:
        """The id that the run's parent has here."""
        if run.whole.parent:
            return self.id_of_parent(run.whole.parent)
        return self._first_with([run.group.manifest.fingerprint]) if run.group and is_new else None

    def id_of_parent(self, parent: str) -> str | None:
        """The id here of the run that `Run.parent` names."""
        return self._first_with([digest(parent), parent])

    def _first_with(self, fingerprints: list[str]) -> str | None:
        """The id of the first original or copy that has one of the fingerprints."""
        for fingerprint in fingerprints:
            for held in (self.original(fingerprint), *self.with_fingerprint(fingerprint)):
                if held:
                    return held.id
        return None


def _is_fingerprint_unreliable(run: Run, copy: Manifest) -> bool:
    """Where the first record is missing, rounded or holds a timing, its hash says little, and the folder counts."""
    if run.id:
        return False
    if run.rounded or copy.rounded or not copy.last_time_ms:
        return True
    first = run.history.between(0, 1)
    return not len(first) or any(map(is_measurement, first.series))

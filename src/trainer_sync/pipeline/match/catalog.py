"""What one project of a destination holds: listed once, then kept up to date with this push's own plans."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from ...contract import Held
from ...model import Manifest, digest
from ...toolkit.conventions import is_measurement
from ..assemble import SourceRun
from ..discover import Task

_PLANNED_ID = "(not made) "


class Catalog:
    def __init__(self, listing: Iterable[Held], removed: Collection[str] = ()) -> None:
        """`removed` are runs that this command has removed, or would. A listing that lags must not bring them back."""
        self._gone = removed
        self._runs: dict[str, Held] = {}
        self._ids: dict[str, dict[str, None]] = defaultdict(dict)
        """By fingerprint, by origin, and by the fingerprint that the run's own id gives."""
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
            self._ids[held.manifest.fingerprint][held.id] = self._ids[held.manifest.origin][held.id] = None
            if held.manifest.stamp:
                self._ids[held.manifest.stamp.source][held.id] = None
            for origin in held.manifest.former_origins:
                self._ids[origin][held.id] = None
        else:
            (self.damaged if held.problem else self.live)[held.id] = held

    def replace(self, listed: Iterable[Held], found: Iterable[Held]) -> None:
        for held in (held for held in listed if held.id not in self.planned):
            self._runs.pop(held.id, None)
        for held in (held for held in found if held.id not in self.planned and held.id not in self._gone):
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
        return None if held.id.startswith(_PLANNED_ID) else held.id

    @property
    def copies(self) -> dict[str, Manifest]:
        """The runs that trainer-sync made, by id."""
        return {held.id: held.manifest for held in list(self._runs.values()) if held.manifest}

    @property
    def empty(self) -> bool:
        return not self._runs

    def _under(self, key: str) -> list[Held]:
        return [held for id in list(self._ids.get(key, ())) if (held := self._runs.get(id))]

    def original(self, fingerprint: str) -> Held | None:
        """The run whose own id gave this fingerprint."""
        return next(iter(self._under(f"original {fingerprint}")), None)

    def with_fingerprint(self, fingerprint: str) -> list[Held]:
        return [held for held in self._under(fingerprint) if held.manifest and held.manifest.fingerprint == fingerprint]

    def with_origin(self, origin: str) -> list[Held]:
        return [held for held in self._under(origin) if held.manifest and held.manifest.origin == origin]

    def with_stamp(self, stamp: str) -> Held | None:
        """None if several have it."""
        stamped = ((held, held.manifest.stamp) for held in self._under(stamp) if held.manifest)
        found = [held for held, its in stamped if its and its.source == stamp]
        return found[0] if len(found) == 1 else None

    def candidates(self, run: SourceRun) -> list[Held]:
        """The runs that this one could be."""
        found = {held.id: held for held in self.with_fingerprint(run.manifest.fingerprint)}
        former = set(map(digest, run.whole.former_ids))
        for held in self.with_origin(run.manifest.origin):
            if held.manifest and held.manifest.fingerprint in former:
                found[held.id] = held
            # Where the first record is missing, rounded or holds a timing, its hash says little, and the folder counts.
            first = run.whole.history.between(0, 1)
            loose = not len(first) or run.whole.rounded or any(map(is_measurement, first.series))
            if (
                held.manifest
                and not run.whole.id
                and (loose or held.manifest.rounded or not held.manifest.last_time_ms)
            ):
                found.setdefault(held.id, held)
        found |= {held.id: held for origin in run.earlier_origins for held in self._under(origin) if held.manifest}
        found |= {
            held.id: held
            for held in self._under(run.manifest.origin)
            if held.manifest and run.manifest.origin in held.manifest.former_origins
        }
        return list(found.values())

    def seems_to_hold(self, run: SourceRun) -> bool:
        manifests = (held.manifest for held in self.with_fingerprint(run.manifest.fingerprint))
        return any(it and it.history == run.manifest.history and not it.writing for it in manifests)

    def running(self, run: SourceRun) -> list[Held]:
        """The runs from the same folder that claim to be followed."""
        runs = ((held, held.manifest) for held in self.with_origin(run.manifest.origin))
        return [
            held for held, it in runs if it and (it.status, it.options, it.is_newer) == ("running", run.keys, False)
        ]

    def needs_group(self, run: SourceRun, group: SourceRun) -> bool:
        """Whether the group's parent is unfinished, or missing for a new run. A deleted one is not made again."""
        parents = [held.manifest for held in self.with_fingerprint(group.manifest.fingerprint)]
        return all(it and it.writing for it in parents) if parents else not self.with_origin(run.manifest.origin)

    def parent_of(self, run: SourceRun, *, is_new: bool) -> str | None:
        """The id that the run's parent has here."""
        if run.whole.parent:
            return self.id_of_parent(run.whole.parent)
        return self._first_with([run.group.manifest.fingerprint]) if run.group and is_new else None

    def id_of_parent(self, parent: str) -> str | None:
        """`parent` is as in `Run`."""
        return self._first_with([digest(parent), parent])

    def _first_with(self, fingerprints: list[str]) -> str | None:
        found = (held for each in fingerprints for held in (self.original(each), *self.with_fingerprint(each)))
        return next((held.id for held in found if held), None)

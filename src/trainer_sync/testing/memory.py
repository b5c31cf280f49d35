"""A destination that lives in this process, and fails on request."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ..contract import (
    Downloads,
    Entry,
    Exporter,
    Follows,
    Held,
    History,
    ListsCopies,
    Locking,
    Manifest,
    Record,
    Removes,
    Renames,
    Retracts,
    Run,
    TemporaryError,
    Wanted,
)

_numbers = count()


@dataclass
class _Stored:
    run: Run
    records: list[Record] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    others: list[Entry] = field(default_factory=list)


@dataclass
class MemoryTracker:
    """The data behind any number of `MemoryExporter`s."""

    runs: dict[str, _Stored] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)
    _faults: dict[int, tuple[BaseException, bool]] = field(default_factory=dict)
    _name: str = field(default_factory=lambda: f"memory:{os.urandom(6).hex()}")

    def exporter(self) -> "MemoryExporter":
        return MemoryExporter(self)

    def fail(self, *, after: int = 0, error: BaseException | None = None, applied: bool = False) -> None:
        """Make the call that comes after `after` more calls raise. With `applied`, it takes effect first."""
        self._faults[len(self.calls) + after] = (error or TemporaryError("An injected fault."), applied)

    def heal(self) -> None:
        self._faults.clear()

    @contextmanager
    def _call(self, name: str) -> Iterator[None]:
        error, applied = self._faults.pop(len(self.calls), (None, True))
        self.calls.append(name)
        if error and not applied:
            raise error
        yield
        if error:
            raise error


class MemoryExporter(Downloads, Follows, ListsCopies, Locking, Removes, Exporter):
    def __init__(self, target: MemoryTracker | str | None) -> None:
        self.tracker = target if isinstance(target, MemoryTracker) else MemoryTracker()
        self.location = self.tracker._name

    def find(self, project: str | None) -> list[Held]:
        with self.tracker._call("find"):
            runs = self.tracker.runs.items()
            return [Held(id, held.run.name, held.run.manifest) for id, held in runs if held.run.project == project]

    def lookup(self, wanted: Wanted) -> list[Held] | None:
        runs = ((id, held.run) for id, held in self.tracker.runs.items() if held.run.project == wanted.project)
        candidate_ids = {held.id for held in wanted.candidates}
        return [
            Held(id, run.name, run.manifest)
            for id, run in runs
            if id in candidate_ids or (run.manifest and run.manifest.fingerprint == wanted.fingerprint)
        ]

    def held(self, run_id: str, project: str | None) -> Held | None:
        with self.tracker._call("held"):
            held = self.tracker.runs.get(run_id)
            return Held(run_id, held.run.name, held.run.manifest) if held else None

    def read(self, run_id: str) -> Run:
        with self.tracker._call("read"):
            held = self.tracker.runs[run_id]
            return held.run.replace(
                history=History.from_records(sorted(held.records, key=lambda record: record.time_ms))
            )

    def create(self, run: Run, manifest: Manifest) -> str:
        with self.tracker._call("create"):
            run_id = f"run-{next(_numbers)}"
            self.tracker.runs[run_id] = _Stored(run.replace(history=History(), texts=[], notes=[], manifest=manifest))
            return run_id

    def append(self, run_id: str, history: History) -> None:
        with self.tracker._call("append"):
            self.tracker.runs[run_id].records += history

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        with self.tracker._call("update"):
            held = self.tracker.runs[run_id]
            added = {name: getattr(held.run, name) | getattr(run, name) for name in ("params", "tags", "scores")}
            added |= {name: getattr(run, name) or getattr(held.run, name) for name in ("description", "parent")}
            held.run = held.run.replace(manifest=manifest, status=run.status, end_ms=run.end_ms, **added)

    def files(self, run_id: str) -> dict[str, int]:
        return {path: len(content) for path, content in self.tracker.runs[run_id].files.items()}

    def upload(self, run_id: str, path: str, local: Path) -> None:
        with self.tracker._call("upload"):
            self.tracker.runs[run_id].files[path] = local.read_bytes()

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        (folder / "download").write_bytes(self.tracker.runs[run_id].files[path])
        return folder / "download"

    def other_entries(self, run_id: str) -> list[Entry]:
        return self.tracker.runs[run_id].others

    def remove(self, run_id: str) -> None:
        with self.tracker._call("remove"):
            del self.tracker.runs[run_id]

    def projects(self) -> set[str | None]:
        return {held.run.project for held in self.tracker.runs.values()}


class RetractingExporter(Renames, Retracts, MemoryExporter):
    """One that also takes points back in place, and renames."""

    def retract(self, run_id: str, points: History) -> None:
        with self.tracker._call("retract"):
            held = self.tracker.runs[run_id]
            gone = {(name, record.time_ms) for record in points for name in record.values}
            records = (
                record._replace(
                    values={name: value for name, value in record.values.items() if (name, record.time_ms) not in gone}
                )
                for record in held.records
            )
            held.records = [record for record in records if record.values]

    def rename(self, run_id: str, name: str) -> None:
        with self.tracker._call("rename"):
            self.tracker.runs[run_id].run.name = name

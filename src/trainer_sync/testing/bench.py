"""What the conformance tests work with: a source folder, a destination, and ways to make a write fail."""

import json
import math
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from .. import registry
from ..api import push, read, verify
from ..contract import Downloads, Exporter, Retracts, Run, ShowsAssets
from ..errors import TrainerSyncError
from ..model import Identity, RunReport
from ..pipeline.read import restore
from ..pipeline.read.contents import read_index
from ..pipeline.read.copy import CopyContents
from .assets import attach, every_kind

Rows = list[dict[str, Any]]
Points = list[tuple[int, str]]


class Killed(BaseException):
    """Stands for the death of the process: nothing in the engine handles it."""


def rows_up_to(last: int, *, bend: int | None = None) -> Rows:
    return [
        {
            "step": step,
            "epoch": step / 8,
            "loss": 1 / (step + 2) + (bend is not None and step >= bend),
            "lr": step * 1e-5,
        }
        for step in range(1, last + 1)
    ]


def _as_logged(row: dict[str, Any]) -> dict[str, Any]:
    """As LLaMA-Factory's `trainer_log.jsonl` has it."""
    return {"current_steps": row["step"], "total_steps": 100, "loss": row["loss"], "epoch": row["epoch"]}


def expected(rows: Rows, key: str) -> Points:
    return [(row["step"], repr(float(row[key]))) for row in rows if key in row]


def points_of(run: Run, name: str) -> Points:
    steps, values = run.history.curve(name)
    # Where a tracker has no infinity, its largest number stands for it.
    spelled = (repr(value if abs(value) < 1.7e308 else value * math.inf) for value in values.tolist())
    return list(zip(steps.tolist(), spelled, strict=True))


class Bench:
    def __init__(self, destination: str | Callable[[], Exporter], folder: Path) -> None:
        self.opener = partial(registry.open_exporter, destination) if isinstance(destination, str) else destination
        self.destination = destination
        self.folder = folder

    def needs(self, *abilities: type) -> None:
        with closing(self.opener()) as exporter:
            for ability in abilities:
                if not isinstance(exporter, ability):
                    pytest.skip(f"the exporter does not derive from {ability.__name__}")

    def needs_files(self) -> None:
        with closing(self.opener()) as exporter:
            if not (exporter.limits.files and isinstance(exporter, Downloads)):
                pytest.skip("the destination holds no files, or cannot give them back")

    def edit(self, *, tags: dict[str, str] | None = None, files: dict[str, bytes] | None = None) -> None:
        """Change the only run as a person would: its manifest does not hear of it."""
        with closing(self.opener()) as exporter:
            project = exporter.project(None, None)
            [held] = exporter.find(project)
            assert held.manifest
            stored = exporter.read(held.id)
            run = Run(name=held.name, project=project, status=stored.status, end_ms=stored.end_ms, tags=tags or {})
            exporter.update(held.id, run, held.manifest.replace(writing=True))
            exporter.confirm(held.id, run.history)
            for path, content in (files or {}).items():
                local = self.folder.parent / "edited"
                local.write_bytes(content)
                exporter.upload(held.id, path, local)
            exporter.update(held.id, run, held.manifest)

    def retract(self, names: Collection[str], first_step: int) -> None:
        """Take back the only run's points of these metrics from a step on, with the calls that the engine makes."""
        with closing(self.opener()) as exporter:
            assert isinstance(exporter, Retracts)
            project = exporter.project(None, None)
            [held] = exporter.find(project)
            assert held.manifest
            stored = exporter.read(held.id)
            run = Run(name=held.name, project=project, status=stored.status, end_ms=stored.end_ms)
            manifest = held.manifest.replace(history=None)
            exporter.update(held.id, run, manifest.replace(writing=True))
            exporter.retract(
                held.id, stored.history.pick({name: stored.history.curve(name)[0] >= first_step for name in names})
            )
            exporter.update(held.id, run, manifest.replace(writing=True))
            exporter.confirm(held.id, run.history)
            exporter.update(held.id, run, manifest)

    def file(self, path: str) -> bytes:
        """The content of a file of the only run."""
        with closing(self.opener()) as exporter, tempfile.TemporaryDirectory() as folder:
            assert isinstance(exporter, Downloads)
            [held] = exporter.find(exporter.project(None, None))
            return exporter.download(held.id, path, Path(folder)).read_bytes()

    def with_assets(self, last_step: int) -> str:
        """A source with a run that has assets of every kind. Skips the test if the destination can hold none."""
        self.needs_files()
        self.save(rows_up_to(last_step))
        board = self.folder.parent / "board"
        [entry] = push(self.folder, f"tensorboard:{board}").runs
        attach(board / str(entry.run_id) / "files", every_kind(last_step))
        return f"tensorboard:{board}"

    def only(self, run_id: str) -> dict[str, Any]:
        """The options that keep other projects of a shared server out, when the destination is the source."""
        with closing(self.opener()) as exporter:
            project = self.held()[run_id].project or exporter.project(None, None)
        return {"from_project": project} if project else {}

    def natives(self) -> tuple[list[Identity], list[Identity]]:
        """What the only run holds in native forms, and what its index says that it holds."""
        [run_id] = self.held()
        with closing(self.opener()) as exporter:
            if not isinstance(exporter, ShowsAssets):
                return [], []
            list(exporter.find(exporter.project(None, None)))  # the engine too lists before it names a run
            index = read_index(partial(exporter.download, run_id), exporter.files(run_id))
            in_native_form = [asset.identity for asset in exporter.assets(run_id)]
            return in_native_form, [line.shown for line in index.values() if line.shown]

    def look(self) -> None:
        """Use the destination in every way that must not change it."""
        self.push(dry_run=True)
        verify(self.folder, self.opener)
        if isinstance(self.destination, str) and self.destination.partition(":")[0] in registry.names("source"):
            with suppress(TrainerSyncError):  # an empty store has nothing to read
                read(self.destination)

    def save(self, rows: Rows, **side_files: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, content in {"trainer_state": {"log_history": rows, "max_steps": 100}, **side_files}.items():
            (self.folder / f"{name}.json").write_bytes(json.dumps(content).encode())

    def log(self, name: str, rows: Rows) -> None:
        """A log of one attempt, beside the state."""
        (self.folder / f"{name}.jsonl").write_text("".join(json.dumps(_as_logged(row)) + "\n" for row in rows))

    def present_run(self) -> Run:
        """The only run that no fresh copy has superseded."""
        [run] = [run for run in self.held().values() if run.manifest and not run.manifest.superseded]
        return run

    def abandoned(self, name: str) -> Points:
        """A metric's points in the present run's table of abandoned attempts."""
        with closing(self.opener()) as exporter:
            listing = exporter.find(exporter.project(None, None))
            [held] = [held for held in listing if held.manifest and not held.manifest.superseded]
            attempts = CopyContents(exporter, held.id).abandoned[1].values()
        return [point for attempt in attempts for point in points_of(Run(name="", history=attempt.history), name)]

    def push(self, meddle: Callable[[Exporter], None] = lambda _: None, **options: Any) -> RunReport:
        def opener() -> Exporter:
            exporter = self.opener()
            meddle(exporter)
            return exporter

        [entry] = push(self.folder, opener, **options).runs
        return entry

    def pushed(self, outcome: str, meddle: Callable[[Exporter], None] = lambda _: None) -> RunReport:
        entry = self.push(meddle)
        assert (entry.outcome, entry.error) == (outcome, None)
        return entry

    def held(self) -> dict[str, Run]:
        """Every run, as a new exporter reads it."""
        with closing(self.opener()) as exporter:
            listing = list(exporter.find(exporter.project(None, None)))
            return {held.id: restore(exporter.read(held.id)) for held in listing}

    def only_run(self) -> Run:
        runs = list(self.held().values())
        assert len(runs) == 1
        return runs[0]


def content_of(store: Path | None) -> dict[Path, bytes | None]:
    paths = [store, *store.rglob("*")] if store and store.exists() else []
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def interrupt(exporter: Exporter, method: str, nth: int, error: BaseException) -> None:
    """Let the nth call of a method take effect, and then raise."""
    original = getattr(exporter, method)
    calls = 0
    exporter.limits = replace(exporter.limits, batch_points=12)

    def interrupted(*arguments: Any) -> Any:
        nonlocal calls
        result = original(*arguments)
        calls += 1
        if calls == nth:
            raise error
        return result

    setattr(exporter, method, interrupted)

"""The `aim:` source."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from ...contract import Entry, Fate, Inventory, Item, ListsStore, PermanentError, Run, Scope, Source, UsageError
from ...toolkit import existing, listed, missing_extra, place, read_sqlite
from . import ledger, tree
from .assets import inventory
from .detect import METADATA
from .runs import AimRun

_RUNS = """
SELECT run.id, hash, run.name, run.description, run.is_archived, run.created_at, experiment.name
FROM run LEFT JOIN experiment ON experiment.id = experiment_id ORDER BY run.id
"""


def _described(connection: sqlite3.Connection) -> dict[str, Run]:
    """By hash, what the repository's table says of each run."""
    tags: dict[int, dict[str, str]] = {}
    for row, name in connection.execute("SELECT run_id, name FROM run_tag JOIN tag ON tag.id = tag_id ORDER BY name"):
        tags.setdefault(row, {})[name] = ""
    notes: dict[int, list[str]] = {}
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'note'").fetchone():
        for row, content in connection.execute("SELECT run_id, content FROM note ORDER BY id"):
            notes.setdefault(row, []).append(content)
    return {
        run_hash: Run(
            name=run_hash if name in (None, "", f"Run: {run_hash}") else name,
            project=None if experiment == "default" else experiment,
            start_ms=created and round(datetime.fromisoformat(created).replace(tzinfo=UTC).timestamp() * 1000),
            description="\n\n".join(filter(None, (description, *notes.get(row, ())))) or None,
            tags=tags.get(row, {}) | ({"aim.archived": "true"} if archived else {}),
        )
        for row, run_hash, name, description, archived, created, experiment in connection.execute(_RUNS)
    }


def _repository(path: Path) -> Path:
    """The `.aim` folder, from itself, the folder above it, or its database."""
    if path.name == METADATA:
        return path.parent
    return path / ".aim" if (path / ".aim").is_dir() else path


class AimSource(ListsStore, Source):
    def __init__(self, target: str | None) -> None:
        if find_spec("rocksdict") is None:
            raise missing_extra("An Aim repository", "aim")
        self._target = target or "."
        if (path := place(self._target).local) is None:
            raise UsageError("An Aim repository must be on a disk. Copy its .aim folder there, and name the copy.")
        self._root = _repository(path)
        self.location = f"aim:{self._target}"
        self.folder = self._root

    @property
    def address(self) -> str:
        return f"aim:{self._root.resolve()}"

    def _chunks(self, kind: str) -> Path:
        return self._root / kind / "chunks"

    def discover(self, scope: Scope) -> Iterator[Item]:
        existing(self._target)
        if not (self._root / "VERSION").is_file():
            raise UsageError(f"{self._target} is no Aim repository. Name the folder that has .aim in it.")
        if not (layout := (self._root / "VERSION").read_text(errors="replace").strip()).startswith("1."):
            raise PermanentError(f"{self._root} has the unknown format {layout[:20]!r}. Only Aim 3's can be read.")
        runs = read_sqlite(self._root / METADATA, _described)
        for folder in sorted(self._chunks("meta").glob("*/")):
            runs.setdefault(folder.name, Run(name=folder.name))
        experiments = {run.project or "default" for run in runs.values()}
        if unknown := [name for name in scope.projects if name not in experiments]:
            raise UsageError(
                f"{self.location} has no experiment '{unknown[0]}'. It has: {listed(sorted(experiments), 20)}."
            )
        for run_hash, run in runs.items():
            if not scope.projects or (run.project or "default") in scope.projects:
                version = (run.model_dump_json(exclude={"history"}), self._sizes(run_hash)) if scope.watching else None
                label = f"aim:{self._root}#{run_hash}"
                yield Item(
                    name=run.name, label=label, key=run.replace(id=f"aim:{run_hash}"), id=run_hash, version=version
                )

    def _sizes(self, run_hash: str) -> tuple[tuple[str, int], ...]:
        folders = (place(self._chunks(kind) / run_hash) for kind in ("meta", "seqs"))
        return tuple(entry for folder in folders for entry in folder.sizes().items())

    def _aim_run(self, item: Item) -> AimRun:
        run_hash = str(item.id)
        with tree.opened(self._chunks("meta") / run_hash) as meta:
            facts = meta.nested("meta", "chunks", run_hash)
        with tree.opened(self._chunks("seqs") / run_hash) if facts.get("traces") else nullcontext() as series:
            return AimRun(run_hash, facts, series, item.label)

    def read(self, item: Item) -> Iterable[Run]:
        aim_run = self._aim_run(item)
        run = aim_run.run(item.key)
        return [run.replace(uncarried=inventory(aim_run, self._chunks("seqs") / str(item.id), measured=False).counts)]

    def assets(self, item: Item) -> Inventory:
        aim_run = self._aim_run(item)
        contents = inventory(aim_run, self._chunks("seqs") / str(item.id), measured=True)
        contents.others += ledger.unread_of_run(self._root, str(item.id), aim_run)
        return contents

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        items = list(self.discover(Scope()))
        for item in items:
            if scope.projects and (item.key.project or "default") not in scope.projects:
                yield Entry("runs", item.name, "--from-project leaves it out", fate=Fate.NOT_CHOSEN)
        hashes = [str(item.id) for item in items]
        yield from ledger.unread_of_repository(self._root, hashes, {*claimed, *map(str, scope.skip)})

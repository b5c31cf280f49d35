"""`--to plainsql:runs.db` keeps runs in two SQLite tables, and `plainsql:runs.db` reads them back."""

import json
import math
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from trainer_sync.contract import (
    Entry,
    Exporter,
    Held,
    History,
    Item,
    Limits,
    ListsStore,
    Manifest,
    Record,
    Run,
    Scope,
    Source,
    TemporaryError,
)
from trainer_sync.toolkit import unclaimed_tables

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (id PRIMARY KEY, name, project, start_ms, end_ms, status, params, tags, manifest);
CREATE TABLE IF NOT EXISTS points (run_id, time_ms, step, metric, value);
CREATE INDEX IF NOT EXISTS points_by_run ON points (run_id, time_ms);
"""
COLUMNS = {
    "runs": ("id", "name", "project", "start_ms", "end_ms", "status", "params", "tags", "manifest"),
    "points": ("run_id", "time_ms", "step", "metric", "value"),
}


class PlainSqlExporter(Exporter):
    limits = Limits(one_epoch_a_step=True)

    def __init__(self, target: str | None) -> None:
        self.location = f"plainsql:{target or 'runs.db'}"
        self.folder = self.path = Path(target or "runs.db").absolute()

    @property
    def address(self) -> str:
        return f"plainsql:{self.path.resolve()}"

    @contextmanager
    def transaction(self, mode: str = "rwc") -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode={mode}", uri=True)) as database, database:
                database.row_factory = sqlite3.Row
                yield database
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise TemporaryError(f"{self.location} is locked. Close the program that has it open.") from error
            raise

    def listing(self) -> list[sqlite3.Row]:
        if not self.path.exists():  # a dry run and a source create nothing, not even a table
            return []
        with self.transaction("rw") as database:
            made = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone()
            return database.execute("SELECT id, name, project, manifest FROM runs").fetchall() if made else []

    def find(self, project: str | None) -> list[Held]:
        rows = [row for row in self.listing() if row["project"] == project]
        return [Held(row["id"], row["name"], Manifest.loads(row["manifest"])) for row in rows]

    def read(self, run_id: str) -> Run:
        with self.transaction("rw") as database:
            run = database.execute("SELECT * FROM runs WHERE id = ?", [run_id]).fetchone()
            points = database.execute("SELECT * FROM points WHERE run_id = ? ORDER BY time_ms", [run_id]).fetchall()
        # SQLite stores NaN as NULL.
        records = (
            Record(step, time_ms, {p["metric"]: math.nan if p["value"] is None else p["value"] for p in same_time})
            for (step, time_ms), same_time in groupby(points, lambda point: (point["step"], point["time_ms"]))
        )
        return Run(
            **{field: run[field] for field in ("name", "project", "start_ms", "end_ms", "status")},
            params=json.loads(run["params"]),
            tags=json.loads(run["tags"]),
            manifest=Manifest.loads(run["manifest"]),
            history=History.from_records(records),
        )

    def create(self, run: Run, manifest: Manifest) -> str:
        run_id = uuid.uuid4().hex
        row = [run_id, run.name, run.project, run.start_ms, run.end_ms, run.status]
        row += [json.dumps(run.params), json.dumps(run.tags), manifest.dumps()]
        with self.transaction() as database:
            database.executescript(SCHEMA)
            database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return run_id

    def append(self, run_id: str, history: History) -> None:
        points = ((run_id, r.time_ms, r.step, metric, value) for r in history for metric, value in r.values.items())
        with self.transaction() as database:
            database.executemany("INSERT INTO points VALUES (?, ?, ?, ?, ?)", points)

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        with self.transaction() as database:
            held = database.execute("SELECT params, tags FROM runs WHERE id = ?", [run_id]).fetchone()
            params, tags = json.loads(held["params"]) | run.params, json.loads(held["tags"]) | run.tags
            database.execute(
                "UPDATE runs SET end_ms = ?, status = ?, params = ?, tags = ?, manifest = ? WHERE id = ?",
                [run.end_ms, run.status, json.dumps(params), json.dumps(tags), manifest.dumps(), run_id],
            )


class PlainSqlSource(ListsStore, Source):
    def __init__(self, target: str | None) -> None:
        self.store = PlainSqlExporter(target)
        self.location, self.folder = self.store.location, self.store.folder

    def discover(self, scope: Scope) -> list[Item]:
        rows = [row for row in self.store.listing() if not scope.projects or row["project"] in scope.projects]
        return [Item(name=row["name"], label=f"{self.location}#{row['id']}", key=row["id"]) for row in rows]

    def read(self, item: Item) -> list[Run]:
        return [self.store.read(item.key)]

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> list[Entry]:
        with self.store.transaction("rw") as database:
            return list(unclaimed_tables(database, COLUMNS, self.location))

"""One project's SQLite file, in any schema that Trackio has had. It goes by the columns, not by the version."""

import json
import sqlite3
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...contract import Entry, PermanentError
from ...toolkit import brief, digest, read_sqlite, sql_name

T = TypeVar("T")
NOT_CARRIED = "no push carries them"
_LINKS_AND_LEFTOVERS = ("run_artifact_links", "external_run_artifact_links", "alerts", "traces")
_OUTPUTS = """
SELECT name, version, type, description, metadata, manifest,
    (SELECT json_group_array(alias) FROM artifact_aliases WHERE artifact_version_id = versions.id)
FROM artifact_versions AS versions JOIN artifacts ON artifacts.id = artifact_id
WHERE versions.id IN (SELECT artifact_version_id FROM run_artifact_links WHERE run_id = ? AND direction = 'output')
"""


class Row(NamedTuple):
    """One call of `trackio.log`."""

    timestamp: str
    step: Any
    values: dict[str, Any]
    log_id: str | None


class Header(NamedTuple):
    """What a listing shows of a run."""

    id: str
    """The run's name, where the schema has no ids."""
    name: str
    rows: int
    source_id: str
    config: bytes | str | None


class Tally(NamedTuple):
    """A run's rows among those up to an id."""

    rows: int = 0
    last_id: int = 0


class Artifact(NamedTuple):
    """A version that a run has logged. The last three fields are JSON."""

    name: str
    version: int
    type: str
    description: str | None
    metadata: bytes | str | None
    manifest: bytes | str
    aliases: str


class RawRun(NamedTuple):
    """All that a project has of one run."""

    name: str | None
    config: dict[str, Any]
    rows: list[Row]
    system: list[Row]
    artifacts: list[Artifact]
    others: list[Entry]
    """What Trackio is known to keep of a run, and no push carries."""


def source_id(name: str, timestamp: str, log_id: str | None) -> str:
    """A run is known by its first row, since Trackio gives an old file's runs random ids when it upgrades it."""
    return f"trackio:{log_id or digest([name, timestamp])}"


def parse(text: bytes | str | None, where: str) -> dict[str, Any]:
    try:
        values = json.loads(text or "{}")
        if isinstance(values, dict):
            return values
        raise ValueError("it is no JSON object")
    except (ValueError, TypeError) as error:
        raise PermanentError(f"{where} is damaged: {brief(error)}. Restore the file, or delete the run.") from error


class Database:
    def __init__(self, connection: sqlite3.Connection, file: Path) -> None:
        self.connection = connection
        self._execute = connection.execute
        self._file = file
        self.columns = cache(self._columns)
        self.metrics = self.columns("metrics")
        self.version: int = self._execute("PRAGMA user_version").fetchone()[0]
        tables = self._execute("SELECT 1 FROM sqlite_master").fetchone()
        if tables and not self.metrics >= {"id", "timestamp", "run_name", "step", "metrics"}:
            raise PermanentError(
                f"{file} is not a Trackio database of a known kind: its metrics table is missing or has other "
                "columns. If a newer Trackio wrote it, upgrade trainer-sync."
            )
        self.key = "run_id" if "run_id" in self.metrics else "run_name"

    @classmethod
    def read(cls, file: Path, read: Callable[["Database"], T]) -> T:
        return read_sqlite(file, lambda connection: read(cls(connection, file)))

    def _columns(self, table: str) -> set[str]:
        return {name for (name,) in self._execute("SELECT name FROM pragma_table_info(?)", [table])}

    def _select(self, table: str, what: str, run_id: str, rest: str = "") -> list[Any]:
        if self.key not in (columns := self.columns(table)):
            return []
        what = what if "log_id" in columns else what.replace("log_id", "NULL")
        return self._execute(f"SELECT {what} FROM {table} WHERE {self.key} = ? {rest}", [run_id]).fetchall()

    def headers(self) -> list[Header]:
        """Like Trackio, it lists only runs that have a row."""
        if not self.metrics:
            return []
        counts = self._execute(f"SELECT {self.key}, count(*) FROM metrics GROUP BY 1 ORDER BY min(id)").fetchall()
        return [header for run_id, rows in counts if (header := self.header(run_id, rows))]

    def header(self, run_id: str, rows: int) -> Header | None:
        """None if the run has no row."""
        configs = self._select("configs", "config", run_id)
        first_rows = self._select("metrics", "run_name, timestamp, log_id", run_id, "ORDER BY timestamp, id LIMIT 1")
        if not first_rows:
            return None
        name, timestamp, log_id = first_rows[0]
        return Header(run_id, name, rows, source_id(name, timestamp, log_id), configs[0][0] if configs else None)

    def tally(self, run_id: str, before: Tally) -> Tally:
        """Counts only the rows that have come since. The `+` keeps SQLite from walking the run's index instead."""
        column = "+run_id" if before.last_id else "run_id"
        query = f"SELECT count(*) FROM metrics WHERE id > ? AND id <= ? AND {column} = ?"
        last_id = self._execute("SELECT coalesce(max(id), 0) FROM metrics").fetchone()[0]
        return Tally(before.rows + self._execute(query, (before.last_id, last_id, run_id)).fetchone()[0], last_id)

    def config(self, run_id: str) -> dict[str, Any]:
        rows = self._select("configs", "config", run_id)
        return parse(rows[0][0] if rows else None, f"The config of the run {run_id} in {self._file}")

    def name(self, run_id: str) -> str | None:
        return next((name for (name,) in self._select("metrics", "run_name", run_id, "LIMIT 1")), None)

    def count(self, run_id: str, table: str = "metrics") -> int:
        return sum(count for (count,) in self._select(table, "count(*)", run_id))

    def rows_by_run(self, table: str) -> list[tuple[str, int]]:
        return self._execute(f"SELECT {self.key}, count(*) FROM {sql_name(table)} GROUP BY 1").fetchall()

    def _rows(self, table: str, step: str, run_id: str, limit: int = -1) -> list[Row]:
        where = f"A row of the run {run_id} in {self._file}"
        order = f"ORDER BY timestamp, id LIMIT {limit}"
        rows = self._select(table, f"timestamp, {step}, metrics, log_id", run_id, order)
        return [Row(timestamp, step, parse(text, where), log_id) for timestamp, step, text, log_id in rows]

    def first_rows(self, run_id: str) -> list[Row]:
        """The row by which the run is known, if it has any."""
        return self._rows("metrics", "step", run_id, 1)

    def stamp(self, run_id: str) -> object:
        """Trackio adds rows and deletes them, and changes only their run's name."""
        totals = "count(*), total(id), total(length(metrics)), max(timestamp)"
        rows = [self._select(table, totals, run_id) for table in ("metrics", "system_metrics")]
        counts = [self.count(run_id, table) for table in _LINKS_AND_LEFTOVERS]
        artifacts = self._execute(_OUTPUTS, [run_id]).fetchall() if self.count(run_id, "run_artifact_links") else []
        return [self.name(run_id), self._select("configs", "config", run_id), rows, counts, artifacts]

    def raw_run(self, run_id: str) -> RawRun:
        links = self.count(run_id, "run_artifact_links")
        artifacts = list(map(Artifact._make, self._execute(_OUTPUTS, [run_id]))) if links else []
        counts = {table: self.count(run_id, table) for table in ("alerts", "traces")}
        counts["artifact links"] = links - len(artifacts) + self.count(run_id, "external_run_artifact_links")
        others = [Entry(kind, kind, NOT_CARRIED, count) for kind, count in counts.items() if count]
        rows = self._rows("metrics", "step", run_id)
        system = self._rows("system_metrics", "0", run_id)
        return RawRun(self.name(run_id), self.config(run_id), rows, system, artifacts, others)

"""Writes to a project as one more of Trackio's own writers: under its lock, a short transaction at a time."""

import json
import math
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...contract import PermanentError, TemporaryError
from ...toolkit import brief, holding, open_sqlite, waiting
from .database import Database

_VERSION = 2
_WAIT_SECONDS = 30
# Trackio adds its other tables and indexes when it first opens the file.
_SCHEMA = (
    "CREATE TABLE metrics (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, timestamp TEXT NOT NULL,"
    " run_name TEXT NOT NULL, step INTEGER NOT NULL, metrics TEXT NOT NULL, log_id TEXT, space_id TEXT)",
    "CREATE TABLE configs (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL UNIQUE, run_name TEXT NOT NULL,"
    " config TEXT NOT NULL, created_at TEXT NOT NULL)",
    "CREATE TABLE system_metrics (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, timestamp TEXT NOT NULL,"
    " run_name TEXT NOT NULL, metrics TEXT NOT NULL, log_id TEXT, space_id TEXT)",
    "CREATE INDEX idx_system_metrics_run_timestamp ON system_metrics(run_id, timestamp)",
    "CREATE UNIQUE INDEX idx_system_metrics_log_id ON system_metrics(log_id) WHERE log_id IS NOT NULL",
    "CREATE INDEX idx_metrics_run_step ON metrics(run_id, step)",
    "CREATE INDEX idx_metrics_run_timestamp ON metrics(run_id, timestamp)",
    "CREATE UNIQUE INDEX idx_metrics_log_id ON metrics(log_id) WHERE log_id IS NOT NULL",
    f"PRAGMA user_version = {_VERSION}",
)
INSERT_ROW = "INSERT INTO metrics (run_id, run_name, timestamp, step, metrics, log_id) VALUES (?, ?, ?, ?, ?, ?)"
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


def _with_quoted_nans(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_quoted_nans(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_quoted_nans, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def encoded(values: Mapping[str, Any]) -> bytes:
    """NaN and the infinities go in quotes: a bare one makes the whole run unreadable to Trackio."""
    try:
        return _encode(values).encode()
    except ValueError:
        return _encode(_with_quoted_nans(values)).encode()


def timestamps(times_ms: Any) -> list[str]:
    """All of one length, since Trackio orders rows by this text."""
    return [f"{text}+00:00" for text in np.datetime_as_string(np.asarray(times_ms, "datetime64[ms]"), "us")]


def log_ids(count: int) -> list[str]:
    """By these a Space drops rows that it is sent twice. They must be unique in the whole project."""
    prefix = os.urandom(12).hex()
    return [f"{prefix}{at:08x}" for at in range(count)]


def refuse_other_schemas(database: Database, file: Path) -> None:
    if database.version > _VERSION:
        raise PermanentError(f"{file} was written by a newer Trackio. Upgrade trainer-sync, or use another project.")
    if database.metrics and "run_id" not in database.metrics:
        raise PermanentError(
            f"{file} has the schema of Trackio before 0.24, and trainer-sync never upgrades a database. "
            "Use another project, or let a current Trackio upgrade it by running `trackio show` once."
        )


@contextmanager
def transaction(file: Path) -> Iterator[tuple[sqlite3.Connection, Database]]:
    """Keep it short: Trackio's own writers give up after waiting ten seconds for the lock."""
    from filelock import FileLock, Timeout

    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            waiting(f"{file}, which another program is writing"),
            holding(FileLock(file.with_suffix(".lock")), _WAIT_SECONDS),
            closing(open_sqlite(file, "rwc", _WAIT_SECONDS)) as connection,
        ):
            connection.isolation_level = None
            database = Database(connection, file)
            refuse_other_schemas(database, file)
            if not database.metrics:
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("BEGIN IMMEDIATE")
            if not database.metrics:
                for statement in _SCHEMA:
                    connection.execute(statement)
            yield connection, database
            connection.execute("COMMIT")
    except (Timeout, sqlite3.Error) as error:
        if isinstance(error, Timeout) or getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise TemporaryError(f"{file} is locked by another program. Run the same command again.") from error
        raise PermanentError(f"{file} cannot be written: {brief(error)}. Check the file and its disk.") from error

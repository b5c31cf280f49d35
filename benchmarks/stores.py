"""A team's whole MLflow store, with many traces."""

import base64
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Megabytes, ours, timed

_TABLES = {"trace_info": "request_id", "trace_tags": "request_id", "trace_request_metadata": "request_id"}
_TABLES |= {"spans": "trace_id", "assessments": "trace_id"}


def add_traces(database, count):
    """Copies of the trace that has two assessments, since the client takes minutes to log so many."""
    with closing(sqlite3.connect(database)) as connection, connection:
        [(model,)] = connection.execute("SELECT trace_id FROM assessments WHERE overrides IS NOT NULL")
        for table, owner in _TABLES.items():
            columns = ", ".join(f'"{row[1]}"' for row in connection.execute(f"PRAGMA table_info({table})"))
            rows = connection.execute(f"SELECT {columns} FROM {table} WHERE {owner} = ?", [model]).fetchall()
            copies = (
                [_renamed(it, model[3:], f"{at:032x}") for it in row] for at in range(1, count + 1) for row in rows
            )
            connection.executemany(f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(rows[0]))})", copies)


def _renamed(value, old, new):
    if not isinstance(value, str):
        return value
    if value.startswith("a-"):
        return value[:-8] + new[-8:]
    encoded = (base64.b64encode(bytes.fromhex(id)).decode() for id in (old, new))
    return value.replace(old, new).replace(*encoded)


def whole_store():
    script, costs = Path(__file__).parents[1] / "integration_tests/mlflow_team.py", []
    for count in (1000, 10_000):
        old, new = (f"mlflow:sqlite:///{name}{count}/mlflow.db" for name in ("old", "new"))
        timed(sys.executable, script, f"old{count}", "mlflow.db", env={"MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false"})
        add_traces(f"old{count}/mlflow.db", count)
        costs.append(ours("push", old, "--to", new))
        ours("verify", old, "--to", new, "--all")
    yield "A team's store with 10,000 traces to a new SQLite store / with 1,000", *costs, Megabytes(500)

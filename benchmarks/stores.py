"""A team's whole MLflow store, with many traces."""

import base64
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Cost, Megabytes, median, ours, timed
from benchmarks.rivals import program
from integration_tests.servers import mlflow_server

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


def _make_store(folder, traces):
    script = Path(__file__).parents[1] / "integration_tests/mlflow_team.py"
    timed(sys.executable, script, folder, "mlflow.db", env={"MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false"})
    add_traces(f"{folder}/mlflow.db", traces)


def _moved(folder, to, *, has_schema=False):
    if has_schema:
        Path(to).mkdir()
        timed(
            sys.executable, "-c", f"import mlflow; mlflow.MlflowClient('sqlite:///{to}/mlflow.db').search_experiments()"
        )
    old, new = (f"mlflow:sqlite:///{name}/mlflow.db" for name in (folder, to))
    cost = ours("push", old, "--to", new)
    ours("verify", old, "--to", new, "--all")
    return cost


def _moved_by_export_import(folder):
    """Only experiments and runs: it carries no trace, and fails on a version of an MLflow 3 logged model.

    It needs MLflow 2, and so a server on each side, whose start is not counted.
    """
    rival = "mlflow-export-import"
    with mlflow_server(Path(folder).resolve()) as url:
        exported = timed(
            program(rival, "export-experiments"),
            "--experiments",
            "all",
            "--output-dir",
            "exported",
            env={"MLFLOW_TRACKING_URI": url},
        )
    (theirs := Path("theirs").resolve()).mkdir()
    with mlflow_server(theirs) as url:
        imported = timed(
            program(rival, "import-experiments"), "--input-dir", "exported", env={"MLFLOW_TRACKING_URI": url}
        )
    with closing(sqlite3.connect(theirs / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone()[0] >= 7
    return Cost(exported.seconds + imported.seconds, max(exported.megabytes, imported.megabytes))


def whole_store():
    _make_store("few", 0)
    into_empty = median(_moved("few", f"empty{number}", has_schema=True) for number in range(3))
    into_new = _moved("few", "new")
    _make_store("many", 10_000)
    with_traces = _moved("many", "traces")
    theirs = _moved_by_export_import("many")
    yield "a team's MLflow store without its traces, into an empty store / mlflow-export-import", theirs, into_empty, 5
    yield "the same into a new file, whose tables must be made / mlflow-export-import", theirs, into_new, None
    yield "the same with 10,000 traces / without", into_new, with_traces, Megabytes(500)

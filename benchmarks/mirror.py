"""What a night costs on which nothing has changed."""

import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks.harness import make_tree, median, ours
from integration_tests.proxies import Proxy
from integration_tests.servers import mlflow_server

_FOLDERS, _SERVER_RUNS, _REPEATS = 1000, 100, 3
_YEAR_MS = 365 * 86_400_000


def unchanged_folders():
    make_tree("tree", _FOLDERS, 200)
    for name, to in (("TensorBoard", "tensorboard:board"), ("MLflow SQLite", "mlflow:sqlite:///mlflow.db")):
        first = ours("push", "tree", "--to", to)
        again = [ours("push", "tree", "--to", to) for _ in range(_REPEATS)]
        assert all(f"{_FOLDERS:,} unchanged." in cost.output for cost in again)
        yield f"{_FOLDERS:,} unchanged folders to {name} / the first push", first, median(again), 1 / 0.15


def _make_old_runs():
    """As if a script had logged them a year ago, to a server that keeps the files."""
    make_tree("tree", _SERVER_RUNS, 200)
    ours("push", "tree", "--to", "mlflow:sqlite:///mlflow.db")
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("DELETE FROM tags WHERE key LIKE 'trainer-sync%'")
        database.execute("UPDATE runs SET artifact_uri = 'mlflow-artifacts:/0/' || run_uuid || '/artifacts'")
        database.execute("UPDATE runs SET start_time = start_time - ?1, end_time = end_time - ?1", [_YEAR_MS])
        for table in ("metrics", "latest_metrics"):
            database.execute(f"UPDATE {table} SET timestamp = timestamp - ?", [_YEAR_MS])


def unchanged_server():
    _make_old_runs()
    with mlflow_server(Path.cwd()) as url, Proxy(url) as proxy:
        first = ours("push", f"mlflow:{proxy.url}", "--to", "parquet:archive")
        proxy.seen.clear()
        again = ours("push", f"mlflow:{proxy.url}", "--to", "parquet:archive")
    assert f"{_SERVER_RUNS} unchanged." in again.output
    asked = [endpoint for endpoint, _, _ in proxy.seen]
    histories = sum("get-history" in endpoint for endpoint in asked)
    each = sum("search" not in endpoint for endpoint in asked) / _SERVER_RUNS
    verdict = "met" if each <= 2 and not histories else "**missed**"
    requests = f"{each:.2f} requests a run beside the listings and {histories} for histories (2 and 0, {verdict})"
    yield (
        f"{_SERVER_RUNS} unchanged old runs from an MLflow server, with {requests} / the first push",
        first,
        again,
        None,
    )

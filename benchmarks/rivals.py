"""The real migration tools, each in the environment that the Makefile gives it. Both sides write into SQLite."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import trainer_sync
from benchmarks.harness import Cost, assert_equal, make_tree, median, ours, timed
from integration_tests import servers
from integration_tests.wandb_standin import StandIn
from integration_tests.wandb_store import ENTITY, HISTORY, Run

RUNS, ROWS = 40, 300
_ROOT = Path(__file__).resolve().parent.parent


def program(rival, name):
    return _ROOT / f".venv-rival-{rival}" / "bin" / name


def as_if_logged(database):
    """Takes our manifests off the runs that were pushed to it."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("DELETE FROM tags WHERE key LIKE 'trainer-sync%'")


def export_import():
    """The rival reads a database directly, but imports only through a server, whose start is not counted."""
    make_tree("tree", RUNS, ROWS)
    source, rival = f"sqlite:///{Path('source.db').resolve()}", "mlflow-export-import"
    timed(program(rival, "python"), "-c", f"import mlflow; mlflow.MlflowClient({source!r})")
    ours("push", "tree", "--to", f"mlflow:{source}", "--project", "old")
    as_if_logged("source.db")
    export = program(rival, "export-experiment"), "--experiment", "old", "--output-dir", "exported"
    exported = timed(*export, env={"MLFLOW_TRACKING_URI": source})
    (folder := Path("theirs").resolve()).mkdir()
    with servers.mlflow_server(folder) as url:
        command = program(rival, "import-experiment"), "--experiment-name", "old", "--input-dir", "exported"
        imported = timed(*command, env={"MLFLOW_TRACKING_URI": url})
    moved = median(ours("push", f"mlflow:{source}", "--to", f"mlflow:sqlite:///ours{at}.db") for at in range(3))
    for database in ("theirs/mlflow.db", "ours0.db"):
        assert_equal("tree", database)
    both = Cost(exported.seconds + imported.seconds, max(exported.megabytes, imported.megabytes))
    yield f"{RUNS} runs of {ROWS} rows from MLflow to a new SQLite store / {rival}", both, moved, 5


def _logged(source):
    """A run as `wandb.log` leaves it in the service."""
    run = Run(ENTITY, "old", source.name)
    rows = [{**record.values, "_step": record.step, "_timestamp": 1.7e9 + record.step} for record in source.history]
    run.write(HISTORY, 0, list(map(json.dumps, rows)))
    run.state, run.summary = "finished", json.dumps({"_step": rows[-1]["_step"]})
    return run


def wandb_to_mlflow():
    make_tree("tree", RUNS, ROWS)
    rival = "wandb-to-mlflow"
    with StandIn() as service:
        service.runs = {run.path: run for run in map(_logged, trainer_sync.read("tree"))}
        login = {"WANDB_BASE_URL": service.url, "WANDB_API_KEY": "0" * 40}
        command = "migrate", "--entity", ENTITY, "--project", "old", "--tracking-uri", "sqlite:///theirs.db"
        theirs = timed(program(rival, rival), *command, env=login)
        moved = median(
            ours("push", f"wandb:{ENTITY}/old", "--to", f"mlflow:sqlite:///ours{at}.db", env=login) for at in range(3)
        )
    for database in ("theirs.db", "ours0.db"):
        assert_equal("tree", database)
    yield f"{RUNS} runs of {ROWS} rows from the W&B stand-in to a new SQLite store / {rival}", theirs, moved, 3

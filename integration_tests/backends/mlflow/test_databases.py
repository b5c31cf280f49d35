"""Writing to a database without MLflow's help: its tables, its schemas, and its idea of equal names."""

import json
import lzma
import math
import sqlite3
import subprocess
from contextlib import closing as closed
from contextlib import nullcontext
from pathlib import Path

import pytest
import sqlalchemy

import trainer_sync
from integration_tests import servers
from integration_tests.trackers import Mlflow
from tests.support import ROOT, awkward, closing, curves_of, notes, outcomes, rows, save, snapshot, tidy, unsigned
from trainer_sync.backends.mlflow.limits import LIMITS, collated
from trainer_sync.pipeline.plan.names import plain_names

SERVED = [pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql")]


def unpacked(release="2.22.5", *statements):
    packed = ROOT / f"tests/data/releases/mlflow-{release}/mlflow.db.xz"
    Path("mlflow.db").write_bytes(lzma.decompress(packed.read_bytes()))
    with closed(sqlite3.connect("mlflow.db")) as database:
        database.executescript(";".join(statements))
    return "sqlite:///mlflow.db"


def select(uri, query):
    engine = sqlalchemy.create_engine(uri)
    with engine.connect() as connection:
        found = [dict(row) for row in connection.exec_driver_sql(query).mappings()]
    engine.dispose()
    return found


def schema_of(uri):
    engine, tables = sqlalchemy.create_engine(uri), sqlalchemy.MetaData()
    tables.reflect(engine)
    engine.dispose()
    shapes = {name: [(c.name, str(c.type), c.nullable) for c in it.columns] for name, it in tables.tables.items()}
    return shapes, select(uri, "SELECT * FROM alembic_version")


@pytest.mark.parametrize("kind", ["sqlite", *SERVED])
def test_the_tables_are_as_mlflows_own_client_leaves_them(kind, new_tracker):
    from mlflow.entities import Metric, Param

    log = [*awkward(), {"step": 100, "loss": math.nan}, {"step": 50, "loss": 9.0, "tiny": 5e-324}, *rows(300, first=99)]
    tracker = new_tracker(kind)
    for length in (5, 6, len(log)):
        folder = save(f"out/checkpoint-{length}", log[:length], side={"config.json": {"size": 2, "name": "é"}})
        [entry] = trainer_sync.push(folder, tracker.to, project="new").runs
    client = tracker.client
    ours = client.get_run(entry.run_id)
    theirs = client.create_run(client.create_experiment("theirs"), ours.info.start_time, ours.data.tags).info.run_id
    times = {key: sorted(p.timestamp for p in client.get_metric_history(entry.run_id, key)) for key in curves_of(log)}
    points = [
        Metric(key, float(value), time, step)
        for key, curve in curves_of(log).items()
        for (step, value), time in zip(curve, times[key], strict=True)
    ]
    client.log_batch(theirs, points, [Param(*param) for param in ours.data.params.items()])
    client.set_terminated(theirs, ours.info.status, ours.info.end_time)

    def table(name, run_id):
        found = select(tracker.uri, f"SELECT * FROM {name} WHERE run_uuid = '{run_id}'")
        own = dict.fromkeys(("run_uuid", "experiment_id", "artifact_uri", "user_id"))
        # Through log_batch, -0.0 keeps its sign with psycopg 3 and loses it with every other driver.
        return sorted(repr(row | own).replace("-0.0,", "0.0,") for row in found)

    for name in ("runs", "params", "tags", "metrics", "latest_metrics"):
        assert table(name, entry.run_id) == table(name, theirs) != []
    experiment = client.get_experiment_by_name("new")
    assert ours.info.artifact_uri == f"{Path.cwd()}/mlruns/{experiment.experiment_id}/{entry.run_id}/artifacts"
    assert client.get_experiment("0").name == "Default"


@pytest.mark.parametrize(
    ("release", "changes"),
    [
        ("1.30.1", ()),
        ("2.22.5", ()),
        (
            "2.22.5",
            (
                "UPDATE alembic_version SET version_num = 'from-later'",
                "ALTER TABLE runs ADD COLUMN mood TEXT",
                "ALTER TABLE metrics ADD COLUMN unit TEXT NOT NULL DEFAULT ''",
                "CREATE TABLE moods (name TEXT NOT NULL)",
            ),
        ),
    ],
    ids=["as in 2.0", "2.22", "later than any"],
)
def test_a_schema_of_another_version_takes_runs_and_stays_as_it_is(release, changes):
    uri = unpacked(release, *changes)
    before, folder = schema_of(uri), save("out", rows(12), side={"config.json": {"long": "x" * 900}})
    said = notes(trainer_sync.push(folder, f"mlflow:{uri}", project="new"))
    assert ("1 param cut to 500 characters" in said) == (release == "1.30.1")
    assert outcomes(trainer_sync.verify(folder, f"mlflow:{uri}", project="new")) == ["identical"]
    losses = select(uri, "SELECT step, value FROM metrics WHERE key = 'train/loss' ORDER BY timestamp")
    assert [(row["step"], repr(row["value"])) for row in losses] == curves_of(rows(12))["train/loss"]
    assert schema_of(uri) == before


_METRICS = "DROP TABLE metrics; CREATE TABLE metrics (run_uuid,key,value {},timestamp,step,is_nan, PRIMARY KEY ({}))"


@pytest.mark.parametrize(
    ("release", "change", "cause"),
    [
        ("1.0.0", "", "experiments lacks creation_time"),
        ("2.22.5", "DROP TABLE latest_metrics", "it has no table latest_metrics"),
        ("2.22.5", "CREATE TABLE _alembic_tmp_runs (a)", "left from an upgrade that broke off"),
        ("2.22.5", _METRICS.format("FLOAT", "run_uuid, key, step"), "metrics has another primary key"),
        ("2.22.5", _METRICS.format("INTEGER", "run_uuid, key, value, timestamp, step, is_nan"), "value is INTEGER"),
        (
            "2.22.5",
            "DROP TABLE params; CREATE TABLE params (run_uuid, key, value, kind NOT NULL, PRIMARY KEY (run_uuid, key))",
            "params.kind needs a value",
        ),
    ],
)
def test_a_schema_that_cannot_be_written_safely_is_refused_untouched(release, change, cause):
    to = f"mlflow:{unpacked(release, change)}"
    save("out", rows(2))
    before = snapshot(".")
    for dry_run in (False, True):
        error = trainer_sync.push("out", to, dry_run=dry_run).runs[0].error
        assert (cause in error, "mlflow db upgrade" in error, snapshot(".")) == (True, True, before)


def test_a_workspace_gets_its_own_experiment_and_an_unknown_one_is_refused(live, monkeypatch):
    uri = f"sqlite:///{live('basic')}/mlflow.db"
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
    assert "has no workspace 'team'" in trainer_sync.push(save("out", rows(2)), f"mlflow:{uri}").runs[0].error
    with closed(sqlite3.connect(uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("INSERT INTO workspaces (name, default_artifact_root) VALUES ('team', 's3://bucket/team')")
    assert [outcomes(trainer_sync.push("out", f"mlflow:{uri}")) for _ in range(2)] == [["created"], ["unchanged"]]
    [made] = select(uri, "SELECT * FROM experiments WHERE workspace = 'team'")
    assert (made["name"], made["artifact_location"]) == ("Default", f"s3://bucket/team/{made['experiment_id']}")


def test_names_that_a_collation_takes_for_one_are_kept_apart():
    names = ["loss", "Loss", "lóss", "loss ", "\uff4coss", "MLflow.runName", "gain"]
    stored = plain_names(names, collated(LIMITS))
    assert [name for name in names if stored[name] == name] == ["loss", "gain"]
    assert plain_names(names, LIMITS) == {name: name for name in names}


@pytest.mark.heavy
@pytest.mark.parametrize("served", [False, True], ids=["directly", "behind a server"])
def test_mariadb_keeps_metrics_and_params_apart_that_differ_in_case_or_accents(served, new_tracker, tmp_path):
    tracker, names = new_tracker("mysql"), ["cafe", "Cafe", "café", "cafe "]
    log = [{"step": step} | {name: step + at / 4 for at, name in enumerate(names)} for step in range(1, 5)]
    side = {"config.json": {name: at for at, name in enumerate(names)}}
    with servers.mlflow_server(tmp_path, store=tracker.uri) if served else nullcontext(tracker.uri) as uri:
        assert "3 metrics renamed" in notes(trainer_sync.push(save("out", log[:2], side=side), f"mlflow:{uri}"))
        assert outcomes(trainer_sync.push(save("out", log), f"mlflow:{uri}")) == ["extended"]
        assert outcomes(trainer_sync.verify("out", f"mlflow:{uri}")) == ["identical"]
    [run] = tracker.runs()
    assert sorted(run.curves.values()) == sorted(curves_of(log).values())
    assert sorted(value for name, value in run.params.items() if name.lower().startswith("caf")) == ["0", "1", "2", "3"]


@pytest.mark.heavy
def test_names_that_only_the_database_takes_for_one_are_refused_before_a_point_is_stored(new_tracker):
    tracker = new_tracker("mysql")
    error = trainer_sync.push(save("out", [{"step": 1, "mas": 1.0, "maß": 2.0}]), tracker.to).runs[0].error
    assert ("--rename" in error, select(tracker.uri, "SELECT * FROM metrics")) == (True, [])


# It has to run on MLflow 2.0.
_WITH_MLFLOW = """
import json, sys
from mlflow import MlflowClient
client = MlflowClient(sys.argv[1])
experiment = client.get_experiment_by_name("new")
client.log_metric(client.create_run(experiment.experiment_id if experiment else "0").info.run_id, "theirs", 1)
print(json.dumps([
    {"status": run.info.status, "params": run.data.params, "files": [f.path for f in client.list_artifacts(id)],
     "curves": {key: sorted((p.timestamp, p.step, p.value) for p in client.get_metric_history(id, key))
                for key in run.data.metrics}}
    for run in (client.search_runs([experiment.experiment_id], "tags.`mlflow.runName` = 'out'") if experiment else [])
    for id in [run.info.run_id]
]))
"""
# The Makefile installs these. Under `make test-oldest`, .venv has a newer MLflow than the one that trainer-sync uses.
_ENVIRONMENTS = [".venv-mlflow-2.0.1", ".venv-mlflow-2.22.0", ".venv-mlflow-3.1.4", ".venv"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("environment", "kind"),
    [*((name, "sqlite") for name in _ENVIRONMENTS), (_ENVIRONMENTS[0], "postgres"), (_ENVIRONMENTS[1], "mysql")],
)
def test_the_mlflow_that_made_a_database_reads_what_is_pushed_to_it(environment, kind, new_tracker, tmp_path):
    if not (python := ROOT / environment / "bin/python").exists():
        pytest.skip(f"needs `make {environment}/.installed`")
    tracker = Mlflow(f"sqlite:///{tmp_path}/mlflow.db") if kind == "sqlite" else new_tracker(kind)

    def with_that_mlflow():
        done = subprocess.run([python, "-c", _WITH_MLFLOW, tracker.uri], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert with_that_mlflow() == []
    before, log = schema_of(tracker.uri), [*awkward(), *rows(120, first=101), closing(120)]
    for length, outcome in ((6, "created"), (len(log), "extended")):
        folder = save("out", log[:length], max_steps=120, side={"config.json": {"long": "x" * 900}})
        assert outcomes(trainer_sync.push(folder, tracker.to, project="new", files=True)) == [outcome]
    assert schema_of(tracker.uri) == before
    [run] = with_that_mlflow()
    curves = {key: [(s, v * math.inf if abs(v) > 1e308 else v) for _, s, v in it] for key, it in run["curves"].items()}
    assert sorted(tidy(curves).values()) == sorted(unsigned(curves_of(log)).values())
    assert (run["status"], "config.json" in run["files"]) == ("FINISHED", True)
    assert run["params"]["long"] == "x" * (500 if environment.endswith("2.0.1") else 900)

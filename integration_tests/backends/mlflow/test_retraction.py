"""Taking points back, noticing lost ones and renaming, as MLflow's own client sees them."""

import math
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

import trainer_sync
from integration_tests import servers
from integration_tests.backends.mlflow.test_databases import select, unpacked
from integration_tests.trackers import Mlflow
from tests.support import closing as closing_row
from tests.support import curves_of, outcomes, rows, save, tidy
from trainer_sync import registry
from trainer_sync.backends.mlflow import exporter as exporter_module
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.contract import History, Record, Retracts, Run, Wanted
from trainer_sync.testing.bench import Bench

DATABASES = ["sqlite", *(pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql"))]
DIRECT = ["mlruns", *DATABASES]


def pushed(tracker, history):
    report = trainer_sync.push(save("job", history, max_steps=10_000), tracker.to, **tracker.options)
    outcomes(report)
    return report.runs[0].run_id


def retract(tracker, names, first_step):
    Bench(tracker.to, Path("job")).retract(names, first_step)


def is_doubtful(tracker):
    with closing(registry.open_exporter(tracker.to)) as exporter:
        [held] = exporter.find(tracker.experiment)
    return held.may_be_damaged


def execute(uri, statement):
    engine = sqlalchemy.create_engine(uri)
    with engine.begin() as connection:
        connection.exec_driver_sql(statement)
    engine.dispose()


def loss_file(tracker):
    [file] = Path(tracker.uri).rglob("metrics/train/loss")
    return file


def lose_points(tracker, run_id):
    if "://" in tracker.uri:
        execute(tracker.uri, f"DELETE FROM metrics WHERE run_uuid = '{run_id}' AND step IN (6, 7)")
    else:
        lines = loss_file(tracker).read_text().splitlines(keepends=True)
        loss_file(tracker).write_text("".join(lines[:5] + lines[7:]))


def test_only_a_database_and_a_folder_can_take_points_back():
    targets = ("sqlite:///mlflow.db", "mlflow.db", "mlruns", "http://127.0.0.1:9")
    exporters = [MlflowExporter(target) for target in targets]
    assert [isinstance(exporter, Retracts) for exporter in exporters] == [True, True, True, False]
    assert all(isinstance(exporter, MlflowExporter) for exporter in exporters)


@pytest.mark.parametrize("kind", DIRECT)
def test_the_history_and_the_run_table_are_those_of_the_points_that_remain(kind, new_tracker):
    tracker = new_tracker(kind, shared=True)
    log = [*rows(3), {"step": 4, "epoch": 0.4, "loss": math.nan}, *rows(2000, first=5)]
    run_id = pushed(tracker, log)
    client = tracker.client
    moment = max(point.timestamp for point in client.get_metric_history(run_id, "train/loss"))
    client.log_metric(run_id, "mine", 7.0, moment, 2000)

    retract(tracker, list(curves_of(log)), 5)
    [run] = tracker.runs()
    assert run.curves == curves_of(log[:4]) | {"mine": [(2000, "7.0")]}
    last = {key: repr(value) for key, value in run.raw.data.metrics.items()}
    assert last == {key: curve[-1][1] for key, curve in run.curves.items()}
    assert not is_doubtful(tracker)


@pytest.mark.slow
def test_a_running_server_shows_the_new_last_values_at_once(new_tracker, tmp_path):
    tracker = new_tracker("sqlite")
    pushed(tracker, rows(20))
    with servers.mlflow_server(tmp_path, store=tracker.uri) as url:
        served = Mlflow(url)
        assert served.runs()[0].curves == curves_of(rows(20))
        retract(tracker, list(curves_of(rows(20))), 4)
        assert served.runs()[0].curves == curves_of(rows(3))
        [run] = served.client.search_runs(["0"], "metrics.`train/epoch` < 0.35")
        assert run.data.metrics == {key: float(curve[-1][1]) for key, curve in curves_of(rows(3)).items()}


def test_a_schema_without_logged_models_takes_points_back():
    tracker = Mlflow(unpacked("2.22.5"), "ours")
    run_id = pushed(tracker, rows(9))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
        retract(tracker, ["train/loss", "eval/loss"], 4)
    query = f"SELECT key, step FROM latest_metrics WHERE run_uuid = '{run_id}' AND key IN ('train/loss', 'eval/loss')"
    assert select(tracker.uri, query) == [{"key": "train/loss", "step": 3}]


def test_a_point_that_is_taken_back_leaves_its_logged_model(new_tracker):
    tracker = new_tracker("sqlite")
    run_id, client = pushed(tracker, rows(9)), tracker.client
    if not hasattr(client, "create_logged_model"):
        pytest.skip("MLflow 2 has no logged models")
    model = client.create_logged_model("0").model_id
    for point in client.get_metric_history(run_id, "train/loss"):
        client.log_metric(run_id, point.key, point.value, point.timestamp, point.step, model_id=model)
    retract(tracker, ["train/loss"], 3)
    assert sorted(point.step for point in client.get_logged_model(model).metrics) == [1, 2]


def test_in_a_folder_doubled_and_torn_lines_go_too_and_nothing_is_left_behind(new_tracker):
    tracker = new_tracker("mlruns")
    pushed(tracker, rows(9))
    file = loss_file(tracker)
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join([*lines[:7], lines[7][:16], *lines[7:], lines[6], lines[8][:5]]))
    retract(tracker, ["train/loss", "eval/loss"], 5)
    assert file.read_text() == "".join(lines[:4])
    assert [path.name for path in file.parents[1].iterdir()] == ["train"]
    assert not list(Path(tracker.uri).rglob(".trainer-sync-staging"))


_KILLED = """
import os, signal, sys
from pathlib import Path
from trainer_sync.backends.mlflow.database import retraction as database_retraction
from trainer_sync.testing.bench import Bench

def dying(function):
    calls = []
    def wrapped(*arguments):
        if "metrics" in str(arguments[-1]) or function is not replace:
            calls.append(1)
            if len(calls) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return wrapped

replace = Path.replace
Path.replace, database_retraction._rebuild_latest = dying(replace), dying(database_retraction._rebuild_latest)
Bench(sys.argv[1], Path("job")).retract(["train/loss", "train/learning_rate", "train/epoch"], 4)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.parametrize("kind", ["mlruns", "sqlite"])
def test_after_a_kill_each_metric_has_lost_all_of_the_points_or_none(kind, new_tracker):
    tracker = new_tracker(kind)
    run_id = pushed(tracker, rows(9))
    assert subprocess.run([sys.executable, "-c", _KILLED, tracker.to]).returncode == -signal.SIGKILL
    [run], whole, cut = tracker.runs(), curves_of(rows(9)), curves_of(rows(3))
    assert run.curves.keys() == whole.keys()
    for key, curve in tidy(run.curves).items():
        assert curve in (whole[key], cut.get(key))
        assert repr(run.raw.data.metrics[key]) == curve[-1][1]
    assert pushed(tracker, rows(9)) == run_id
    assert tidy(tracker.runs()[0].curves) == whole
    assert not is_doubtful(tracker)


@pytest.mark.parametrize("kind", DIRECT)
@pytest.mark.parametrize("first_row", [0, 2])
def test_earlier_points_may_follow_and_the_start_moves_with_the_first_record(kind, first_row, new_tracker):
    tracker = new_tracker(kind, shared=True)
    run_id = pushed(tracker, rows(9))
    with closing(registry.open_exporter(tracker.to)) as exporter:
        [held] = exporter.find(tracker.experiment)
        stored, writing = exporter.read(run_id), held.manifest.replace(writing=True)
        run = Run(name=held.name, start_ms=stored.start_ms - 90_000)
        time = int(stored.history.times_ms[1]) + 1 if first_row else run.start_ms + 5
        new = History.from_records([Record(3, time, {"train/loss": 0.5})])
        exporter.update(run_id, run, writing)
        exporter.retract(run_id, stored.history.between(first_row, len(stored.history)))
        exporter.update(run_id, run, writing)
        exporter.append(run_id, new)
        exporter.confirm(run_id, new)
        exporter.update(run_id, run, held.manifest.replace(last_time_ms=time))
    [seen] = tracker.runs()
    assert seen.curves["train/loss"] == [*curves_of(rows(2))["train/loss"][:first_row], (3, "0.5")]
    assert seen.raw.data.metrics["train/loss"] == 0.5
    assert seen.raw.info.start_time == (stored if first_row else run).start_ms
    assert not is_doubtful(tracker)


@pytest.mark.parametrize("kind", DIRECT)
def test_a_copy_is_doubtful_once_it_has_lost_points_and_not_for_an_added_metric(kind, new_tracker):
    tracker = new_tracker(kind, shared=True)
    pushed(tracker, rows(9))
    run_id = pushed(tracker, rows(12))
    assert not is_doubtful(tracker)
    tracker.client.log_metric(run_id, "test/accuracy", 0.5)
    assert not is_doubtful(tracker)
    lose_points(tracker, run_id)
    assert is_doubtful(tracker)


@pytest.mark.parametrize("kind", ["mlruns", "sqlite"])
def test_a_copy_with_a_doubled_point_is_doubtful(kind, new_tracker):
    tracker = new_tracker(kind)
    tracker.client.log_metric(pushed(tracker, rows(9)), "train/loss", 1 / 11, step=9)
    assert is_doubtful(tracker)


def test_a_run_too_large_for_a_listing_is_counted_before_a_write_and_a_follower_hides_no_hole(new_tracker, monkeypatch):
    tracker = new_tracker("sqlite")
    run_id = pushed(tracker, rows(90))
    lose_points(tracker, run_id)
    monkeypatch.setattr(exporter_module, "_COUNTED_ROWS", 0)
    with closing(registry.open_exporter(tracker.to)) as exporter:
        [held] = exporter.find(None)
        assert not held.may_be_damaged
        manifest, run = exporter.held(run_id, None).manifest, Run(name=held.name)
        exporter.update(run_id, run, manifest.replace(writing=True))
        exporter.append(run_id, History.from_records([Record(91, manifest.last_time_ms + 1, {"train/loss": 0.5})]))
        exporter.update(run_id, run, manifest)
        wanted = Wanted(project=None, fingerprint=manifest.fingerprint, key=manifest.key, candidates=[held])
        assert [found.may_be_damaged for found in exporter.lookup(wanted)] == [True]


@pytest.mark.parametrize("kind", [*DIRECT, "server"])
def test_a_renamed_copy_keeps_its_status_and_points(kind, new_tracker):
    tracker = new_tracker(kind, shared=True)
    run_id = pushed(tracker, [*rows(9), closing_row(9)])
    [before] = tracker.runs()
    with closing(registry.open_exporter(tracker.to)) as exporter:
        manifest, stored = exporter.held(run_id, tracker.experiment).manifest, exporter.read(run_id)
        run = Run(name="job", status=stored.status, end_ms=stored.end_ms)
        exporter.update(run_id, run, manifest.replace(writing=True))
        exporter.rename(run_id, "job (superseded)")
        exporter.update(run_id, run, manifest)
        assert [held.name for held in exporter.find(tracker.experiment)] == ["job (superseded)"]
    [after] = tracker.runs()
    assert after.name == after.raw.data.tags["mlflow.runName"] == "job (superseded)"
    assert (after.curves, after.raw.info.status) == (before.curves, "FINISHED")
    assert after.raw.info.end_time == before.raw.info.end_time


@pytest.mark.parametrize("kind", ["mlruns", "sqlite", "server"])
def test_an_edited_status_and_end_stay_until_the_sources_change(kind, new_tracker):
    tracker = new_tracker(kind)
    run_id, client = pushed(tracker, rows(5)), tracker.client
    client.set_terminated(run_id, "FAILED", 1234)
    trainer_sync.push("job", tracker.to, tags={"team": "a"}, **tracker.options)
    run = client.get_run(run_id)
    assert (run.data.tags["team"], run.info.status, run.info.end_time) == ("a", "FAILED", 1234)

    pushed(tracker, rows(9))
    info = client.get_run(run_id).info
    assert info.status == "FAILED"
    assert info.end_time >= max(point.timestamp for point in client.get_metric_history(run_id, "train/loss"))
    pushed(tracker, [*rows(9), closing_row(9)])
    assert client.get_run(run_id).info.status == "FINISHED"

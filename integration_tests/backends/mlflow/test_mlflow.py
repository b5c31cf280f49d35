"""What is particular to MLflow: names, statuses, and a server that misbehaves."""

import base64
import itertools
import json
import socket
import sqlite3
import threading
from contextlib import closing as closed
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.store.tracking.file_store import FileStore

import trainer_sync
from integration_tests.proxies import DatabaseProxy, Proxy
from integration_tests.servers import free_port
from tests.support import awkward, cli, closing, curves_of, notes, outcomes, rows, save
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.folder import writer as folder_writer
from trainer_sync.backends.mlflow.server import http
from trainer_sync.pipeline.plan.names import plain_names
from trainer_sync.testing.polls import Polls


def test_a_run_is_backdated_and_has_its_status_and_tags(new_tracker, live):
    tracker, folder = new_tracker("sqlite"), live("resumed")
    trainer_sync.push([folder / "output_at_crash", folder / "output"], tracker.to, tags={"team": "a"})
    by_status = {run.raw.info.status: run.raw for run in tracker.runs()}
    crashed, finished = by_status["KILLED"], by_status["FINISHED"]
    logs = [line for line in map(json.loads, (folder / "wallclock.jsonl").read_text().splitlines()) if "logs" in line]
    assert finished.info.end_time == pytest.approx(logs[-1]["time"] * 1000, abs=200)
    assert logs[0]["time"] - 60 < finished.info.start_time / 1000 < logs[0]["time"]
    assert [crashed.data.tags[key] for key in ("trainer-sync.status", "trainer.progress", "team")] == [
        "incomplete",
        "26/40",
        "a",
    ]


def test_a_watched_run_is_running_until_it_finishes_or_the_watch_ends(new_tracker):
    tracker = new_tracker("sqlite")

    def statuses():
        return {run.name: (run.raw.info.status, run.raw.info.end_time is not None) for run in tracker.runs()}

    def training():
        assert statuses() == {"a": ("RUNNING", False), "b": ("RUNNING", False)}
        save("tree/a", [*rows(4), closing(4)])
        yield
        assert statuses() == {"a": ("FINISHED", True), "b": ("RUNNING", False)}

    for seed, name in enumerate("ab"):
        save(f"tree/{name}/checkpoint-2", rows(2, seed=seed))
    assert trainer_sync.push("tree", tracker.to, watch=True, stop=Polls(training())).ok
    assert statuses() == {"a": ("FINISHED", True), "b": ("KILLED", True)}


def test_a_run_logged_live_with_the_same_name_is_noted_and_not_written_to(new_tracker):
    tracker = new_tracker("sqlite")
    theirs = tracker.client.create_run("0", run_name="out")
    assert "itself logged has the same name" in notes(trainer_sync.push(save("out", rows(2)), tracker.to))
    assert tracker.client.get_run(theirs.info.run_id).data.to_dictionary() == theirs.data.to_dictionary()


def test_a_locked_database_is_waited_for(new_tracker):
    tracker = new_tracker("sqlite")
    with closed(sqlite3.connect(tracker.uri.removeprefix("sqlite:///"), check_same_thread=False)) as other:
        other.execute("BEGIN EXCLUSIVE")
        threading.Timer(6, other.rollback).start()  # longer than SQLite itself waits
        assert outcomes(trainer_sync.push(save("out", rows(3)), tracker.to)) == ["created"]


@pytest.mark.heavy
def test_a_database_whose_reply_to_any_commit_is_lost_has_each_point_once(new_tracker):
    tracker, log = new_tracker("postgres"), [*awkward()[1:], closing(100) | {"epoch": 0.38}]
    trainer_sync.push(save("first", rows(1)), tracker.to)
    with DatabaseProxy(sqlalchemy.make_url(tracker.uri).port) as proxy:
        to = f"mlflow:{sqlalchemy.make_url(tracker.uri).set(port=proxy.port)}"
        for nth in itertools.count():
            proxy.commits_to_pass, tracker.experiment = nth, f"lost{nth}"
            assert trainer_sync.push(save("out", log), to, project=tracker.experiment).ok
            assert [run.curves for run in tracker.runs()] == [curves_of(log)]
            if proxy.commits_to_pass >= 0:
                break
    assert nth >= 5  # the experiment, the run, its params, its points and its status


@pytest.mark.heavy
def test_a_server_is_listed_past_its_first_thousand_runs(new_tracker):
    tracker = new_tracker("server")
    oldest = save("out", rows(2))
    trainer_sync.push(oldest, tracker.to, start_time=datetime(2001, 1, 1))  # the newest are listed first
    client = tracker.client
    experiment = client.get_experiment_by_name(tracker.experiment).experiment_id
    for at in range(1000):
        client.create_run(experiment, run_name=f"other{at}")
    assert outcomes(trainer_sync.push(oldest, tracker.to)) == ["unchanged"]
    assert [run.name for run in trainer_sync.read(tracker.to, from_project=tracker.experiment, match="out")] == ["out"]


@settings(max_examples=300)
@given(st.lists(st.text("a./ @é\u0301\n", max_size=6) | st.text(max_size=300), unique=True, max_size=6))
def test_any_names_become_distinct_names_that_mlflow_accepts(names):
    from mlflow.utils.validation import _validate_metric_name, _validate_param_name

    stored = plain_names(names, MlflowExporter(None).limits)
    assert len(set(stored.values())) == len(names)
    for name in stored.values():
        _validate_metric_name(name)
        _validate_param_name(name)
        assert len(name) <= 250


def test_a_deleted_experiment_is_named_with_the_way_out(new_tracker):
    tracker = new_tracker("sqlite")
    tracker.client.delete_experiment(tracker.client.create_experiment("gone"))
    assert (
        "mlflow experiments restore"
        in trainer_sync.push(save("out", rows(1)), tracker.to, project="gone").runs[0].error
    )


@pytest.fixture
def proxied(new_tracker, mlflow_url):
    tracker = new_tracker("server")
    with Proxy(mlflow_url) as proxy:
        yield tracker, proxy, f"mlflow:{proxy.url}"


@pytest.mark.parametrize("fault", ["lose the reply", 429, 503])
def test_a_fault_at_any_write_leaves_one_whole_run(proxied, fault):
    tracker, proxy, to = proxied
    targets = [("experiments/create", b""), ("runs/create", b""), ("runs/update", b"")]
    targets += [("runs/log-batch", part) for part in (b'"params"', b'"metrics"', b'writing\\":false')]

    def once_each(endpoint, _headers, body):
        for target in targets:
            if endpoint == target[0] and target[1] in body:
                targets.remove(target)
                return fault
        return None

    proxy.meddle, log = once_each, [*awkward(), *rows(700, first=101), closing(700)]
    log[0]["loss"] = 1.0
    assert outcomes(trainer_sync.push(save("out", log), to)) == ["created"]
    assert (targets, [run.curves for run in tracker.runs()]) == ([], [curves_of(log)])


def test_a_batch_that_the_server_accepts_and_drops_is_a_failure(proxied):
    tracker, proxy, to = proxied
    log = [{"step": step, "loss": 1 / step} for step in range(1, 2500)]
    proxy.meddle = lambda _, __, body: "swallow" if b'"step": 1500}' in body else None
    assert "holds other points than were just sent" in trainer_sync.push(save("out", log), to).runs[0].error
    assert "train/loss: 1,000 missing points, at step 1001" in notes(trainer_sync.verify("out", tracker.to))
    assert outcomes(trainer_sync.push("out", tracker.to)) == ["extended"]
    assert [run.curves for run in tracker.runs()] == [curves_of(log)]


def test_a_new_run_is_confirmed_by_the_last_page_of_each_metric(proxied):
    tracker, proxy, to = proxied
    assert outcomes(trainer_sync.push(save("out", rows(300)), to)) == ["created"]
    has_pages = not version("mlflow").startswith("2.")
    assert (proxy.points_returned < 300) == has_pages
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(300))]


def test_a_further_file_costs_no_further_look_at_its_run(proxied):
    _, proxy, to = proxied
    looks = []
    for count in (2, 2, 20):  # the first push also makes the experiment
        del proxy.seen[:]
        folder = save(f"out{len(looks)}", rows(3, seed=len(looks)), side={f"{at}.json": {} for at in range(count)})
        assert trainer_sync.push(folder, to, files=True).ok
        looks.append(sum(endpoint == "runs/get" for endpoint, _, _ in proxy.seen))
    assert looks[1] == looks[2] > 0


def test_a_dropped_batch_is_found_after_a_retry_that_leaves_the_count_right(proxied):
    _, proxy, to = proxied
    faults = [503, "swallow"]
    proxy.meddle = lambda _, __, body: faults.pop(0) if faults and b'"step": 1500}' in body else None
    log = [{"step": step, "loss": 1 / step} for step in range(1, 2500)]
    assert "holds other points than were just sent" in trainer_sync.push(save("out", log), to).runs[0].error


def test_several_runs_go_into_a_folders_new_experiment(new_tracker):
    tracker, histories = new_tracker("mlruns"), [rows(3), rows(3, seed=1)]
    tracker.experiment, folders = "new", [save(f"out{at}", history) for at, history in enumerate(histories)]
    assert outcomes(trainer_sync.push(folders, tracker.to, project="new")) == ["created", "created"]
    assert [run.curves for run in sorted(tracker.runs(), key=lambda run: run.name)] == list(map(curves_of, histories))


def test_a_folder_is_confirmed_by_its_new_lines_and_a_lost_one_is_sent_again(new_tracker, monkeypatch):
    tracker = new_tracker("mlruns")
    trainer_sync.push(save("out", rows(30)), tracker.to)
    parsed, parse = [], folder_writer.parse
    monkeypatch.setattr(folder_writer, "parse", lambda text: parsed.append(text) or parse(text))
    assert outcomes(trainer_sync.push(save("out", rows(31)), tracker.to)) == ["extended"]
    assert {text.count("\n") for text in parsed} == {1}
    faults, log_batch = ["lose"], FileStore.log_batch
    monkeypatch.setattr(
        FileStore, "log_batch", lambda *given: faults.pop() if faults and given[2] else log_batch(*given)
    )
    assert outcomes(trainer_sync.push(save("out", rows(32)), tracker.to)) == ["extended"]
    assert (faults, [run.curves for run in tracker.runs()]) == ([], [curves_of(rows(32))])


def test_requests_stay_within_the_limits_and_an_unchanged_push_only_lists(proxied):
    _, proxy, to = proxied
    config = {f"p{at}": "é" * 7000 for at in range(120)}
    folders = [save(f"run{at}", rows(900, seed=at), side={"config.json": config}) for at in range(2)]
    assert "120 params cut to 6,000 characters" in notes(trainer_sync.push(folders, to))
    batches = [json.loads(body) for endpoint, _, body in proxy.seen if endpoint == "runs/log-batch"]
    assert max(len(batch.get("metrics", ())) for batch in batches) == 1000
    assert max(len(body) for endpoint, _, body in proxy.seen if "mlflow-artifacts" not in endpoint) < 1_000_000
    assert outcomes(trainer_sync.push(folders, to)) == ["unchanged"] * 2
    # A run with cut params has a file with their whole values, which a push looks for.
    folders = [save(f"plain{at}", rows(9, seed=at + 2)) for at in range(2)]
    trainer_sync.push(folders, to)
    del proxy.seen[:]
    assert outcomes(trainer_sync.push(folders, to)) == ["unchanged"] * 2
    assert [endpoint for endpoint, *_ in proxy.seen] == ["experiments/get-by-name", "runs/search"]


def test_mlflows_own_variables_log_in_and_a_refusal_is_not_retried(proxied, monkeypatch):
    _, proxy, to = proxied
    wanted = "Basic " + base64.b64encode(b"me:sesame").decode()
    proxy.meddle = lambda _, headers, __: None if headers.get("Authorization") == wanted else 401
    result = cli("push", save("out", rows(2)), "--to", to.replace("//", "//me:wrong-word@"), "--json")
    assert (result.returncode, len(proxy.seen), "MLFLOW_TRACKING_USERNAME" in result.stderr) == (1, 1, True)
    assert "wrong-word" not in result.stdout + result.stderr
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "sesame")
    assert outcomes(trainer_sync.push("out", to)) == ["created"]


def test_a_token_logs_in(proxied, monkeypatch):
    _, proxy, to = proxied
    proxy.meddle = lambda _, headers, __: None if headers.get("Authorization") == "Bearer sesame" else 401
    assert "refused the login" in trainer_sync.push(save("out", rows(2)), to).runs[0].error
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "sesame")
    assert outcomes(trainer_sync.push("out", to)) == ["created"]


def test_a_429_holds_back_every_connection_for_as_long_as_the_server_asks(proxied, monkeypatch):
    _, proxy, _ = proxied
    slept, faults = [], [429]
    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=lambda: 100.0))
    monkeypatch.setattr("trainer_sync.toolkit.http.sleep", slept.append)
    monkeypatch.setattr(http, "_not_before", {})
    proxy.meddle, proxy.retry_after = lambda *_: faults.pop() if faults else None, 7
    for _ in range(2):
        assert http.Connection(proxy.url).call("GET", "mlflow/experiments/get", experiment_id="0")
    assert slept == [7, 7]


@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_a_dead_server_fails_its_runs_and_the_other_destination_goes_through(silent):
    port = free_port()
    with socket.create_server(("127.0.0.1", port if silent else 0)):
        report = trainer_sync.push(save("out", rows(2)), [f"mlflow:http://127.0.0.1:{port}", "tensorboard"], timeout=1)
    assert [entry.outcome for entry in report.runs] == ["failed", "created"]
    assert f"127.0.0.1:{port} does not answer" in report.runs[0].error


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_an_experiments_description_and_tags_travel_with_it_or_are_named(kind, new_tracker):
    source, tracker = new_tracker("sqlite"), new_tracker(kind)
    name, tags = f"of-{kind}", {"mlflow.note.content": "Ablations", "team": "speech", "lead": "a", "api_key": "sesame"}
    run = source.client.create_run(source.client.create_experiment(name, tags=tags | {"mlflow.ownerId": "7"}))
    source.client.log_metric(run.info.run_id, "loss", 1)
    tracker.client.create_experiment(name, tags={"lead": "b"})
    assert "tags are not copied" not in notes(trainer_sync.push(source.to, tracker.to))
    held = {key: it for key, it in tracker.client.get_experiment_by_name(name).tags.items() if "lease" not in key}
    set_aside = {key: held.pop(key) for key in list(held) if key.startswith("trainer-sync.")}
    assert held == tags | {"lead": "b", "api_key": "<API_KEY>"}
    assert list(set_aside.values()) == ([] if kind == "mlruns" else ["a"])  # there it is in a file of the run
    for to, project in ((tracker.to, f"not-{name}"), ("parquet:archive", None)):
        report = trainer_sync.push(source.to, to, project=project, carry="none")
        assert "description and tags are not copied" in notes(report)
    assert trainer_sync.push(source.to, tracker.to, project=f"not-{name}").runs[0].assets["artifacts"]["count"] == 1
    trainer_sync.push(source.to, "parquet:archive")
    trainer_sync.push("parquet:archive", (restored := new_tracker("sqlite")).to)
    assert restored.client.get_experiment_by_name(name).tags.items() >= (tags | {"api_key": "<API_KEY>"}).items()


def test_a_credentials_file_that_mlflow_cannot_read_is_named_and_not_quoted(tmp_path):
    Path(".mlflow").mkdir()
    Path(".mlflow/credentials").write_text(
        "[mlflow]\nmlflow_tracking_username = a\nmlflow_tracking_password = x%Tr0ub4dor\n"
    )
    said = cli("push", save("out", rows(3)), "--to", "mlflow:http://127.0.0.1:9", env={"HOME": str(tmp_path)}).stderr
    assert (".mlflow/credentials" in said, "Tr0ub4dor" in said) == (True, False)

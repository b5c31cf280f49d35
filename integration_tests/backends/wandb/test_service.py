"""A push to a W&B service that limits, lags, rounds, refuses and falls silent, as the stand-in plays it."""

import json
import math
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, WandbOffline
from integration_tests.wandb_store import HISTORY, Run, drifted
from tests.support import COMMAND, cli, closing, curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync.backends.trainer.source import TrainerSource
from trainer_sync.backends.wandb.service import connection, heartbeat, lease
from trainer_sync.contract import History, Record
from trainer_sync.model import INDEX
from trainer_sync.testing.polls import Polls

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def own_lock_files(monkeypatch):
    """All pushes to W&B on a machine share lock files, and a short timeout would run out on another test's."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield


def lines_sent(standin):
    posted = [call["body"].get("files", {}) for call in standin.calls if call["op"] == "file_stream"]
    return sum(len(files[HISTORY]["content"]) for files in posted if HISTORY in files)


@pytest.fixture
def said(monkeypatch, caplog):
    """Waits are announced at once, and this gives the announcements."""
    for name in ("FIRST_SECONDS", "AGAIN_SECONDS"):
        monkeypatch.setattr(sys.modules["trainer_sync.toolkit.waiting"], name, 0.1)
    return lambda: "\n".join(caplog.messages)


def test_a_new_run_and_an_extension_take_six_queries_each_with_the_login_and_the_listing(standin, monkeypatch):
    standin.lag["counts"] = 0  # a copy is read for as long as its counts lag
    for wait in ("FRESH_SECONDS", "PAUSE_SECONDS"):  # or a slow machine would look at its lease again
        monkeypatch.setattr(lease, wait, 60)
    scores = {"test_results.json": {"test_f1": 0.5}}
    for history, side in ((rows(20), {}), ([*rows(3000), closing(3000)], scores)):
        del standin.calls[:]
        monkeypatch.setattr(connection, "_accounts", {})  # as in a new process
        assert trainer_sync.push(save("out", history, side=side), "wandb").ok
        assert standin.queries == ["GetDefaultEntity", "Runs", "Run", "UpsertBucket", "HistoryPage", "UpsertBucket"]


def test_a_migration_reads_each_history_once_and_a_later_one_sees_what_was_added(standin):
    standin.lag = dict.fromkeys(standin.lag, 0)
    runs = [Run("me", "old", name) for name in ("a", "b")]
    for number, run in enumerate(runs):
        run.write(HISTORY, 0, [json.dumps({"_step": step, "loss": number + step, "said": run.path}) for step in (0, 1)])
        standin.runs[run.path] = run
    assert trainer_sync.push("wandb:me/old", "parquet:out").ok
    asked = [call["op"] for call in standin.calls if call.get("vars", {}).get("name") == "b"]
    assert asked == ["Run", "HistoryPage", "HistoryPage", "RunFiles", "RunOutputArtifacts", "RunInputArtifacts"]

    runs[1].write(HISTORY, 2, [json.dumps({"_step": 2, "loss": 9, "said": "more"})])
    report = trainer_sync.push("wandb:me/old", "parquet:out")
    assert outcomes(report) == ["unchanged", "extended"]
    assert trainer_sync.verify("wandb:me/old", "parquet:out").ok


def test_the_small_files_of_a_new_run_take_one_query_together(standin):
    assert trainer_sync.push(save("out", rows(2), side={"config.json": {"a": 1}}), "wandb", files=True).ok
    [run] = standin.runs.values()
    assert (list(run.files)[-1], len(run.files), standin.queries.count("CreateRunFiles")) == (INDEX, 3, 1)


def test_a_refused_file_of_a_new_run_keeps_no_other_back_and_arrives_later(standin):
    standin.faults["upload"] = {"status": 413, "times": 2}
    report = trainer_sync.push(save("out", rows(2), side={"config.json": {"a": 1}}), "wandb", files=True)
    [run] = standin.runs.values()
    assert ("config.json" in report.runs[0].error, "trainer_state.json" in run.files) == (True, True)
    assert trainer_sync.push("out", "wandb", files=True).ok
    assert outcomes(trainer_sync.verify("out", "wandb", files=True)) == ["identical"]


def test_an_index_that_is_listed_and_was_never_uploaded_is_written_by_the_next_push(standin):
    standin.faults["upload"] = {"status": 400}
    assert not trainer_sync.push(save("out", rows(2)), "wandb", files=True).ok
    [run] = standin.runs.values()
    run.files[INDEX], standin.faults = b"", {"download": {"status": 404}}
    assert trainer_sync.push("out", "wandb", files=True).ok
    assert b"trainer_state.json" in run.files[INDEX]


def test_one_more_row_is_sent_and_read_back_without_any_of_the_earlier_ones(standin):
    standin.lag["counts"] = 0  # a copy is read for as long as its counts lag
    trainer_sync.push(save("out", rows(2000)), "wandb")
    del standin.calls[:]
    assert outcomes(trainer_sync.push(save("out", rows(2001)), "wandb")) == ["extended"]
    read = [(call["vars"]["minStep"], call["vars"]["maxStep"]) for call in standin.calls if "History" in call["op"]]
    sent = [call["body"].get("files", {}).get("wandb-history.jsonl") for call in standin.calls if "body" in call]
    assert ({*read}, [(it["offset"], len(it["content"])) for it in sent if it]) == ({(2400, 2401)}, [(2400, 1)])


def test_a_rate_limit_is_waited_out_for_as_long_as_the_service_asks(standin, said):
    standin.spent_after = 4
    assert outcomes(trainer_sync.push(save("out", rows(5)), "wandb")) == ["created"]
    assert [call["status"] for call in standin.calls].count(429) == 1
    assert "Waiting for the rate limit of http://127.0.0.1" in said()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_ends_the_waits_of_all_writers(standin):
    standin.lag["rows"] = math.inf
    sources = [save(name, rows(2, seed=at)) for at, name in enumerate("ab")]
    with subprocess.Popen([*COMMAND, "push", *sources, "--to", "wandb"], stdout=subprocess.DEVNULL) as push:
        try:
            while "HistoryPage" not in standin.queries and push.poll() is None:
                time.sleep(0.05)
            push.send_signal(signal.SIGINT)
            assert push.wait(20) == 130
        finally:
            push.kill()


def test_a_rate_limit_that_never_ends_is_given_up_on_after_the_timeout(standin):
    standin.faults["Runs"] = {"status": 429, "message": "quota used up"}
    assert (
        "rate limit (429: quota used up)" in trainer_sync.push(save("out", rows(1)), "wandb", timeout=0.3).runs[0].error
    )


def test_slow_rows_and_files_are_waited_for_with_progress_and_sent_once(standin, said):
    standin.lag |= {"rows": 0.8, "files": 0.5}
    assert outcomes(trainer_sync.push(save("out", rows(5)), "wandb", files=True)) == ["created"]
    assert (lines_sent(standin), [call["op"] for call in standin.calls].count("upload")) == (6, 2)  # with the index
    assert "to show the rows that it has accepted, 0 of 6 by now" in said()
    assert "to show the files" in said()


def test_rows_that_outlast_the_timeout_are_waited_for_by_the_next_push_too(standin):
    standin.lag["rows"] = math.inf
    assert "accepted 6 rows but shows 0" in trainer_sync.push(save("out", rows(5)), "wandb", timeout=0.4).runs[0].error
    threading.Timer(0.8, standin.dump).start()
    assert outcomes(trainer_sync.push("out", "wandb")) == ["extended"]
    assert lines_sent(standin) == 6


def test_a_run_and_its_fork_are_found_although_the_listing_lacks_them(standin):
    standin.lag["listing"] = math.inf
    histories = [rows(5), rows(10), rows(10, bend=3), rows(15, bend=3)]
    found = [outcomes(trainer_sync.push(save("out", history), "wandb")) for history in histories]
    assert found == [["created"], ["extended"], ["forked"], ["extended"]]
    assert outcomes(trainer_sync.push("out", "wandb", dry_run=True)) == ["unchanged"]
    assert outcomes(trainer_sync.verify("out", "wandb")) == ["identical"]
    assert [len(run["history"]) for run in standin.dump().values()] == [12, 18]


def test_deleted_ids_are_passed_over_even_where_the_listing_lags(standin):
    standin.lag["listing"] = math.inf
    for _ in range(3):
        standin.deleted.update(standin.runs)
        standin.runs.clear()
        assert outcomes(trainer_sync.push(save("out", rows(2)), "wandb")) == ["created"]
    assert outcomes(trainer_sync.push(save("out", rows(4)), "wandb")) == ["extended"]
    assert [path[-2:] for path in standin.runs] == ["-2"]


DRIFTING = [0.9333333333333333, 0.00018805814126031094, 0.9800000190734863, 1e-30]


def test_numbers_that_the_service_changes_come_back_exact_however_often_they_are_written(standin):
    assert all(json.loads(drifted(repr(value))) != value for value in DRIFTING)
    config = {"rate": DRIFTING[1], "nested": {"list": DRIFTING, "short": 0.3}}
    side = {"config.json": config, "test_results.json": {"test_f1": DRIFTING[0]}}
    for last in (2, 4, 6):
        assert trainer_sync.push(save("out", rows(last), side=side), "wandb").ok
    assert outcomes(trainer_sync.verify("out", "wandb")) == ["identical"]
    [run] = trainer_sync.read("wandb")
    assert (run.scores, run.params["rate"], run.params["nested"]) == ({"test/f1": DRIFTING[0]}, *config.values())


def test_a_param_that_somebody_changes_in_wandb_is_not_hidden_by_its_exact_copy(standin):
    trainer_sync.push(save("out", rows(2), side={"config.json": {"rate": DRIFTING[0]}}), "wandb")
    [run] = standin.runs.values()
    run.fields["config"] = json.dumps(run.config() | {"rate": {"value": 0.93}})
    [entry] = trainer_sync.verify("out", "wandb").runs
    assert (entry.outcome, entry.ledger["params"]["lost"]) == ("different", 1)


def test_a_summary_that_differs_from_its_curve_by_the_last_digit_is_no_score(standin):
    run = standin.runs["me/src/a"] = Run("me", "src", "a")
    run.write(HISTORY, 0, [json.dumps({"_step": 0, "loss": DRIFTING[2], "best": 1})])
    run.summary, run.state = json.dumps({"loss": DRIFTING[2], "best": 2}), "finished"
    assert trainer_sync.read("wandb:src")[0].scores == {"final/best": 2}


ODD_PARAMS = {
    "--lr": 1,
    "lr": 2,
    "LR": 3,
    "trailing-": 4,
    "a.b": 5,
    "a": {"b": 6},
    "_private": 7,
    "value": {"value": 8},
    "empty": {},
    "deep": {"er": {"empty": {}, "--x": [{}]}},
    "none": None,
    "huge": 2**70 + 1,
    "media": {"_type": "x"},
}
RESERVED = {"_wandb": 9, "wandb_version": 10, "trainer_sync": 11, "": 12}
ODD_METRICS = [
    "_step",
    "_wandb",
    "_type",
    "_hidden",
    "a.b",
    "a",
    "--x",
    "system/gpu",
    "*",
    "trainer_sync/step",
    "a\\.b",
]


@pytest.fixture
def odd(monkeypatch):
    """A source with names that no Trainer's run can have."""
    history = History.from_records([Record(3, 10**12, {name: at for at, name in enumerate(ODD_METRICS)})])
    params, scores = ODD_PARAMS | RESERVED | {"limits": [math.inf, 1]}, {"_runtime": 1.5, "x.y": math.nan, "_z": 2.5}
    run = trainer_sync.Run(name="odd", id="odd:1", params=params, scores=scores, history=history)
    monkeypatch.setattr(TrainerSource, "read", lambda *_: [run])
    return save("odd", rows(1))


@pytest.mark.parametrize("route", ["online", "wandb sync"])
def test_keys_that_wandb_would_rewrite_drop_or_hide_arrive_and_verify_with_a_note(route, odd, standin):
    report = trainer_sync.push(odd, "wandb" if route == "online" else "wandb-offline")
    assert outcomes(report) == ["created"]
    assert "4 params renamed to suit the destination: _wandb -> _wandb_" in notes(report)
    assert "2 params with an empty dict" in notes(report)
    assert "4 metrics renamed" in notes(report)
    if route == "wandb sync":
        WandbOffline(".").sync(standin)
    assert outcomes(trainer_sync.verify(odd, "wandb")) == ["identical"]
    [run] = trainer_sync.read("wandb")
    assert run.params == ODD_PARAMS | {f"{name}_": value for name, value in RESERVED.items()} | {"limits": ["inf", 1]}
    assert curves_in(run) == {name: [(3, repr(float(at)))] for at, name in enumerate(ODD_METRICS)}
    assert repr(sorted(run.scores.items())) == "[('_runtime', 1.5), ('_z', 2.5), ('x.y', nan)]"


@pytest.mark.parametrize("project", ["runs", "sweeps", "a b&c"])
def test_a_project_may_have_any_name(project, standin):
    assert [outcomes(trainer_sync.push(save("out", rows(n)), f"wandb:{project}")) for n in (1, 2)] == [
        ["created"],
        ["extended"],
    ]
    assert [curves_in(run) for run in trainer_sync.read(f"wandb:{project}")] == [curves_of(rows(2))]


@pytest.mark.parametrize(
    ("op", "status"), [("UpsertBucket", 403), ("UpsertBucket", 200), ("file_stream", 400), ("upload", 413)]
)
def test_a_refusal_is_in_the_servers_own_words(op, status, standin):
    standin.faults[op] = {"status": status, "message": f"the team is over its plan, {'0' * 40}"}
    assert (
        "the team is over its plan, ***" in trainer_sync.push(save("out", rows(1)), "wandb", files=True).runs[0].error
    )


def test_a_silent_server_is_called_silent_asked_again_and_given_up_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        assert (
            "does not answer: it is silent"
            in trainer_sync.push(save("out", rows(1)), "wandb", timeout=0.5).runs[0].error
        )
        server.settimeout(0.1)
        for _ in range(2):
            server.accept()[0].close()


def test_a_followed_run_shows_as_running_through_a_long_silence_and_ends_with_the_watch(standin, monkeypatch):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "_thread", None)  # an earlier test's thread is in its long sleep
    standin.crashes_after, states = 0.5, []

    def steps():
        time.sleep(0.8)
        states.extend(run["state"] for run in standin.dump().values())
        yield

    assert trainer_sync.push(save("out", rows(3)), "wandb", watch=True, stop=Polls(steps())).ok
    assert states + [run["state"] for run in standin.dump().values()] == ["running", "finished"]


def test_a_push_leaves_no_temporary_file_but_the_locks(standin):
    Path("tmp").mkdir()
    assert (
        cli(
            "push", save("out", rows(1)), "--to", "wandb", "--files", env={"TMPDIR": str(Path("tmp").absolute())}
        ).returncode
        == 0
    )
    assert {file.name.rpartition(".")[2] for file in Path("tmp").rglob("*") if file.is_file()} <= {
        "lock",
        "holder",
        "journal",
    }
    assert len(list(Path("tmp").iterdir())) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:60],
        lambda text: text.replace('"axis"', '"x"'),
    ],
)
def test_a_damaged_run_fails_alone_as_a_copy_and_as_a_source(damage, standin):
    sources = [save(name, rows(2, seed=at)) for at, name in enumerate(("bad", "good"))]
    trainer_sync.push(sources, "wandb")
    [run] = (run for run in standin.runs.values() if run.fields["displayName"] == "bad")
    config = run.config()
    run.fields["config"] = json.dumps(config | {"trainer_sync": {"value": damage(config["trainer_sync"]["value"])}})
    for report, fine in (
        (trainer_sync.push(sources, "wandb"), "unchanged"),
        (trainer_sync.push("wandb", "tensorboard"), "created"),
    ):
        assert {entry.name: entry.outcome for entry in report.runs} == {"bad": "failed", "good": fine}
    assert len(standin.runs) == 2


def test_verify_compares_the_content_of_the_texts_file(standin):
    trainer_sync.push(save("out", [{"step": 1, "loss": 1, "sample": "abc"}]), "wandb")
    [run] = standin.runs.values()
    run.files["trainer-sync/texts.jsonl"] = run.files["trainer-sync/texts.jsonl"].replace(b"abc", b"xyz")
    assert outcomes(trainer_sync.verify("out", "wandb")) == ["different"]


def test_the_sdk_can_resume_a_pushed_run_and_an_extension_goes_after_its_rows(standin):
    [entry] = trainer_sync.push(save("out", rows(2)), "wandb").runs
    resume = """
import sys, wandb
with wandb.init(project="huggingface", id=sys.argv[1], resume="must") as run:
    run.log({"own": 1}, step=7)
"""
    Wandb(standin).sdk(resume, entry.run_id)
    standin.catch_up(math.inf)
    assert outcomes(trainer_sync.push(save("out", rows(4)), "wandb")) == ["extended"]
    [run] = standin.dump().values()
    assert [(row["_step"], "own" in row) for row in run["history"]] == [
        (0, False),
        (1, False),
        (7, True),
        (8, False),
        (9, False),
    ]

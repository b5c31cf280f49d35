"""A real Trainer with the callback: killed, resumed, and then pushed from its folder."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.servers import eventually
from tests.attempts import abandoned_in
from tests.support import ROOT, curves_of, log_history, outcomes

pytestmark = pytest.mark.heavy
KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def attempt():
    """Runs one, and gives its exit status and the rows that it logged."""
    command = [sys.executable, ROOT / "integration_tests/mortal_job.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jobs:

        def run(trackers, output, **order):
            order |= {"to": [it.to for it in trackers], "output": output}
            order |= {"cwd": str(Path.cwd()), "environment": dict(os.environ)}
            print(json.dumps(order), file=jobs.stdin, flush=True)
            status, logged = int(jobs.stdout.readline()), Path("logged.jsonl")
            rows = [json.loads(line) for line in logged.read_text().splitlines()]
            logged.unlink()
            return status, rows

        yield run


def assert_one_run(trackers, history):
    for tracker in trackers:
        assert [run.curves for run in tracker.runs()] == [curves_of(history)], tracker.to


def assert_the_folder_is_that_run(source, trackers):
    """Returns the report's entries."""
    everywhere = [tracker.to for tracker in trackers]
    report = trainer_sync.push(source, everywhere)
    assert [entry.sent for entry in report.runs] == [0] * len(trackers)
    assert [len(tracker.runs()) for tracker in trackers] == [1] * len(trackers)
    assert outcomes(trainer_sync.verify(source, everywhere)) == ["identical"] * len(trackers)
    return report.runs


def after(step, rows):
    return [row for row in rows if row["step"] > step]


@pytest.mark.parametrize("folders", [("out/a", "out/a", "out/a"), ("out/a", "out/b", "out/c")], ids=["same", "new"])
def test_a_job_that_is_killed_twice_is_one_run_with_its_true_curve(folders, attempt, new_tracker):
    trackers = [new_tracker(kind) for kind in ("sqlite", "tensorboard", "parquet")]
    status, first = attempt(trackers, folders[0], dies_at=17)
    assert status == KILLED
    assert_one_run(trackers, first)

    status, second = attempt(trackers, folders[1], resume=f"{folders[0]}/checkpoint-10", dies_at=27, drift=1)
    assert (status, second[0]["step"]) == (KILLED, 12)
    assert second[0]["loss"] != after(10, first)[0]["loss"]
    assert_one_run(trackers, log_history(f"{folders[0]}/checkpoint-10") + second)

    assert attempt(trackers, folders[2], resume=f"{folders[1]}/checkpoint-20", drift=2)[0] == 0
    assert_one_run(trackers, log_history(folders[2]))
    entries = assert_the_folder_is_that_run("out", trackers)
    assert_one_run(trackers, log_history(folders[2]))
    for tracker, entry in zip(trackers, entries, strict=True):
        steps, losses = zip(*abandoned_in(tracker.to, entry)["train/loss"], strict=True)
        assert steps == (12, 14, 16, 22, 24, 26)
        assert losses == pytest.approx([row["loss"] for row in after(10, first) + after(20, second)], rel=1e-6)
    assert [run.raw.info.status for run in trackers[0].runs()] == ["FINISHED"]


def test_a_script_that_always_evaluates_first_has_one_run_with_one_baseline(attempt, new_tracker):
    trackers = [new_tracker(kind) for kind in ("sqlite", "tensorboard")]
    _, first = attempt(trackers, "out", baseline=True, dies_at=17, report_to=["tensorboard"])
    assert_one_run(trackers, first)
    attempt(trackers, "out", baseline=True, resume=True, drift=1, report_to=["tensorboard"])
    assert_one_run(trackers, [first[0], *log_history("out")])
    assert_the_folder_is_that_run("out", trackers)
    assert_one_run(trackers, [first[0], *log_history("out")])


@pytest.mark.parametrize(("error", "status"), [("caught", KILLED), ("raised", 1)])
def test_the_run_ends_when_training_raises(error, status, attempt, new_tracker):
    mlflow = new_tracker("sqlite")
    ended, logged = attempt([mlflow], "out", dies_at=7, error=error)
    assert ended == status
    assert_one_run([mlflow], logged)
    assert [run.raw.info.status for run in mlflow.runs()] == ["KILLED"]


def test_the_example_goes_on_after_a_crash_although_a_tracker_is_down(new_tracker):
    mlflow, wandb = new_tracker("sqlite"), new_tracker("wandb")
    train = [sys.executable, ROOT / "examples/train.py", f"--to={mlflow.to}", f"--to={wandb.to}"]
    with subprocess.Popen([*train, "--crash-at=27"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as job:
        try:
            eventually(lambda: [len(run.curves.get("train/loss", ())) for run in wandb.runs()] == [13], 240)
            assert [run.raw.info.status for run in mlflow.runs()] == ["RUNNING"]
        finally:
            job.communicate(b"\n")
    assert job.returncode == 3

    more = ["--resume=output/checkpoint-20", "--seed=1", "--to=mlflow:http://127.0.0.1:9"]
    resumed = subprocess.run([*train, *more], capture_output=True, text=True)
    assert (resumed.returncode, "127.0.0.1:9 does not answer" in resumed.stderr) == (0, True), resumed.stderr
    assert_one_run([mlflow], log_history("output"))
    # The W&B service cannot take points back, so the crashed attempt's copy stays beside a fresh one.
    fresh, old = sorted(wandb.runs(), key=lambda run: run.name)
    assert (fresh.curves, old.name) == (curves_of(log_history("output")), "output (superseded)")
    assert f"/runs/{fresh.raw['path'].split('/')[2]}\n" in resumed.stderr
    assert outcomes(trainer_sync.verify("output", [mlflow.to, wandb.to])) == ["identical"] * 2

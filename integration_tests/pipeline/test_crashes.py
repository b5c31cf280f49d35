"""Real kills, full disks and Ctrl-C, each followed by the same command."""

import json
import math
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.servers import eventually
from integration_tests.trackers import Mlflow
from tests.support import COMMAND, cli, closing, curves_of, outcomes, rows, save

pytestmark = pytest.mark.slow

# The real command, with small batches. It gets SIGKILL at the nth return from our code that reads or writes, so the
# moments are many and spread over the whole write.
KILLED_PUSH = """
import dataclasses, os, re, signal, sys, threading
from trainer_sync.cli import main
from trainer_sync.pipeline.commands import transfer as flow

nth, start, calls = int(sys.argv.pop(1)), flow.apply, 0
ours = re.compile("/trainer_sync/(backends|storage)/").search

def count(frame, event, argument):
    global calls
    name = frame.f_code.co_filename
    if event == "return" and ours(name) and "<" not in frame.f_code.co_name:
        if not frame.f_code.co_flags & 0x20 and frame.f_code.co_name not in ("_spelled", "_fill", "number"):
            calls += 1
            if calls == nth:
                os.kill(os.getpid(), signal.SIGKILL)

def run(plan, exporter, *arguments):
    exporter.limits = dataclasses.replace(exporter.limits, batch_points=1500)
    threading.setprofile(count)
    sys.setprofile(count)
    done = start(plan, exporter, *arguments)
    sys.setprofile(None)
    if nth:  # this write had to ask the destination less often than the one that was counted
        os.kill(os.getpid(), signal.SIGKILL)
    print("calls", calls, file=sys.stderr)
    return done

flow.apply = run
main()
"""
KINDS = ["tensorboard", "sqlite", "server", "wandb", "wandb-offline", "parquet"]


def history(seed, last=1200):
    log = rows(last, seed=seed)
    log[7]["loss"] = math.nan
    return [*log, closing(last)]


def killed_push(nth, folder, tracker):
    command = [sys.executable, "-c", KILLED_PUSH, str(nth), "push", folder, "--to", tracker.to]
    return subprocess.run(command, capture_output=True, text=True)


def kill_at_moments(tracker, moments):
    """Each moment has a run of its own. Every other one is killed while it is extended, not while it is created."""
    logs = [history(seed) for seed in range(moments + 2)]
    totals = []
    for at, log in enumerate(logs):
        if at % 2:
            trainer_sync.push(save(f"run{at}", log[:100]), tracker.to)
        nth = 0 if at < 2 else max(totals[at % 2] * (at - 1) // (moments + 1), 1)
        result = killed_push(nth, save(f"run{at}", log), tracker)
        assert result.returncode == (-signal.SIGKILL if nth else 0), result.stderr
        totals += [int(result.stderr.split("calls ")[1].split()[0])] if not nth else []
        assert trainer_sync.push(f"run{at}", tracker.to).ok
    assert {run.name: run.curves for run in tracker.runs()} == {f"run{at}": curves_of(x) for at, x in enumerate(logs)}
    assert set(outcomes(trainer_sync.push([f"run{at}" for at in range(len(logs))], tracker.to))) == {"unchanged"}
    assert len(tracker.runs()) == len(logs)


@pytest.mark.parametrize("kind", [*KINDS, pytest.param("postgres", marks=pytest.mark.heavy), "trackio"])
def test_after_kill_9_at_many_moments_the_same_command_leaves_no_gap_and_no_duplicate(kind, new_tracker):
    kill_at_moments(new_tracker(kind), 4 if kind in ("server", "wandb-offline", "postgres") else 6)


@pytest.mark.parametrize("moment", ["scratch/*/mlflow.db", "store/mlflow.db"])
def test_a_kill_while_a_new_sqlite_database_is_made_does_no_harm(moment, monkeypatch, tmp_path):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    tracker = Mlflow(f"sqlite:///{tmp_path}/store/mlflow.db")
    arguments = ["push", save("out", history(0, 5000)), "--to", tracker.to]
    push = subprocess.Popen([*COMMAND, *arguments])
    eventually(lambda: any(file.stat().st_size > 30_000 for file in Path().glob(moment)))
    push.kill()
    assert push.wait() == -signal.SIGKILL
    assert cli(*arguments).returncode == 0
    assert [run.curves for run in tracker.runs()] == [curves_of(history(0, 5000))]


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite", "wandb-offline", "parquet"])
def test_a_full_disk_fails_clearly_and_the_same_command_finishes_later(kind, new_tracker):
    tracker, log = new_tracker(kind), history(0, 6000)
    trainer_sync.push(save("out", log[:50]), tracker.to)
    room = {"sqlite": 2_000_000, "parquet": 20_000}.get(kind, 300_001)

    def limit():  # writes past it fail part-way, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = cli("push", save("out", log), "--to", tracker.to, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (result.returncode, "Free some space" in result.stderr) == (1, True), result.stderr
    assert outcomes(trainer_sync.push("out", tracker.to)) == ["extended"]
    assert [run.curves for run in tracker.runs()] == [curves_of(log)]


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_says_how_far_it_got(jobs, new_tracker):
    tracker, logs = new_tracker("server"), [rows(2500, seed=seed) for seed in range(2)]
    folders = [save(f"run{at}", log) for at, log in enumerate(logs)]
    command = [*COMMAND, "push", *folders, "--to", tracker.to, "--json", f"--jobs={jobs}"]
    push = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    client = tracker.client
    experiment = eventually(lambda: client.get_experiment_by_name(tracker.experiment))
    eventually(lambda: client.search_runs([experiment.experiment_id]))
    push.send_signal(signal.SIGINT)
    report, said = push.communicate()
    assert (push.returncode, "Interrupted after" in said, "Traceback" in said) == (130, True, False), said
    assert json.loads(report)["runs"]
    assert trainer_sync.push(folders, tracker.to).ok
    assert {run.name: run.curves for run in tracker.runs()} == {f"run{at}": curves_of(x) for at, x in enumerate(logs)}

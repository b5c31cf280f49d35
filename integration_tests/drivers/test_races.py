"""Several processes make their first write to a new destination at the same moment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Mlflow, TensorBoard
from tests.support import curves_of, outcomes, rows, save

# The real command. Once it has listed the destination it waits for the others, and then it meets a slow disk.
pytestmark = pytest.mark.slow

PUSH_IN_STEP = """
import os, sys, time
from alembic import command
from trainer_sync.cli import main
from trainer_sync.pipeline.commands import push

locked, mkdir, upgrade = push.locked, os.mkdir, command.upgrade

def first_attempt(transfer):
    push.locked = locked
    transfer.exporter.check()
    print("ready", file=sys.__stdout__, flush=True)
    sys.stdin.read()
    os.mkdir = lambda *arguments, **options: time.sleep(0.1) or mkdir(*arguments, **options)
    return locked(transfer)

push.locked = first_attempt
command.upgrade = lambda *arguments: print("making a schema", file=sys.stderr) or upgrade(*arguments)
main()
"""
LOGS = [rows(5, seed=seed) for seed in range(3)]


def push_together(to, *, one_machine=False):
    """Different runs of one name, to a new project. A temporary folder of its own stands for another machine."""
    pushes, folders = [], [save(f"{at}/output", log) for at, log in enumerate(LOGS)]
    for folder in folders:
        command = [sys.executable, "-c", PUSH_IN_STEP, "push", folder, "--to", to, "--project", "new"]
        env = os.environ | ({} if one_machine else {"TMPDIR": str(folder.parent.absolute())})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        pushes.append(subprocess.Popen(command, env=env, text=True, **pipes))
    assert [push.stdout.readline() for push in pushes] == ["ready\n"] * len(LOGS)
    for push in pushes:
        push.stdin.close()
    said = [push.stderr.read() for push in pushes]
    assert [push.wait() for push in pushes] == [0] * len(LOGS), said
    assert "".join(said).count("making a schema") == ("sql" in to.partition("://")[0])
    assert outcomes(trainer_sync.push(folders, to, project="new")) == ["unchanged"] * len(LOGS)


def assert_each_run_once(tracker):
    assert sorted((run.curves for run in tracker.runs()), key=lambda c: c["train/loss"]) == list(map(curves_of, LOGS))


@pytest.mark.parametrize(
    "kind",
    [
        "tensorboard",
        "parquet",
        *(pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql", "trackio")),
    ],
)
def test_machines_that_begin_together_each_add_their_run(kind, new_tracker):
    tracker = new_tracker(kind)
    push_together(tracker.to)
    tracker.experiment = "new"
    assert_each_run_once(tracker)


@pytest.mark.parametrize("uri", ["sqlite:///{}/new.db", "{}/mlruns"])
def test_processes_that_begin_together_make_one_store_and_one_experiment(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    tracker = Mlflow(uri.format(tmp_path), "new")
    push_together(tracker.to, one_machine=True)
    assert sorted(experiment.name for experiment in tracker.client.search_experiments()) == ["Default", "new"]
    assert_each_run_once(tracker)


@pytest.mark.heavy
def test_runs_of_one_name_never_share_a_folder_in_an_object_store(bucket):
    push_together("tensorboard:s3://bucket/out")
    bucket.get("bucket/out", "copy", recursive=True)
    assert_each_run_once(TensorBoard(Path("copy")))

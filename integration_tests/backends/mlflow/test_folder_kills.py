"""MLflow's own store writes `mlruns/` in place, so a kill at any write must leave nothing half made or half deleted."""

import shutil
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.planted.processes import Command
from integration_tests.trackers import Mlflow
from tests.support import curves_of, outcomes, rows, save

pytestmark = pytest.mark.slow
TO = "mlflow:mlruns"


@pytest.fixture(autouse=True)
def job(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    save("out", rows(2))
    assert outcomes(trainer_sync.push("out", TO, project="ours")) == ["created"]


def after_a_kill_at_each_write(command):
    """The store is put back before each."""
    shutil.copytree("mlruns", "before")
    for moment in count(1):
        if not (process := Command(command, moment)).has_stopped():
            assert moment > 3
            return
        process.kill()
        yield moment
        shutil.rmtree("mlruns")
        shutil.copytree("before", "mlruns")


def losses():
    return [run.curves.get("train/loss") for run in Mlflow(str(Path("mlruns").absolute()), "ours").runs()]


def test_a_killed_first_push_leaves_no_second_run():
    shutil.rmtree("mlruns")
    Path("mlruns").mkdir()
    push = partial(trainer_sync.push, "out", TO, project="ours")
    for moment in after_a_kill_at_each_write(push):
        if any(Path("mlruns").glob("*/*/params/*")):  # the run is made, and other tests kill the writes that follow
            break
        assert set(outcomes(push())) <= {"created", "extended", "unchanged"}, moment
        assert losses() == [curves_of(rows(2))["train/loss"]], moment


def test_a_killed_removal_can_be_finished():
    assert len(losses()) == 1
    remove = partial(trainer_sync.remove, "out", TO, project="ours")
    for moment in after_a_kill_at_each_write(remove):
        assert remove().ok, moment
        assert losses() == [], moment

"""The console output of a real Trainer, at other intervals and seeds than the samples have."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import points_in, points_of
from tests.support import log_history, notes, outcomes

pytestmark = pytest.mark.heavy
SCRIPT = Path(__file__).with_name("real_consoles.py")
INTERVALS = {"accumulated": 3, "by_ratio": 5, "own_rows": 6, "stopped_early": 4, "with_tokens": 1}


def train(*arguments, folder="."):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path(folder, "slurm-1.out").open("ab") as log:
        return subprocess.run([sys.executable, SCRIPT, *arguments], stdout=log, stderr=log, cwd=folder, env=env)


@pytest.fixture(scope="module")
def consoles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consoles")
    assert train("all", folder=folder).returncode == 0
    return folder


def truth(folder, name):
    return points_of(json.loads((folder / f"{name}.json").read_text()))


@pytest.mark.parametrize("name", [*INTERVALS, "by_epoch", "streamed"])
def test_with_bars_every_value_arrives_at_its_step(consoles, name):
    assert points_in(*trainer_sync.read(consoles / f"{name}.out")) == truth(consoles, name)


@pytest.mark.parametrize(("name", "every"), INTERVALS.items())
def test_without_bars_the_flag_places_the_trainer_s_own_rows(consoles, name, every):
    found = points_in(*trainer_sync.read(consoles / f"{name}_no_bars.out", logging_steps=every))
    assert found == [point for point in truth(consoles, f"{name}_no_bars") if point[0] != "train/reward"]


@pytest.mark.parametrize(("name", "every"), [("by_epoch", 15), ("streamed", 2)])
def test_where_the_losses_keep_no_interval_in_epochs_nothing_is_guessed(consoles, name, every):
    with pytest.raises(trainer_sync.TrainerSyncError, match="do not fit a loss every"):
        trainer_sync.read(consoles / f"{name}_no_bars.out", logging_steps=every)


def test_a_killed_job_is_recovered_and_then_extended_by_its_resume_with_or_without_drift(new_tracker):
    trackers = [new_tracker(kind) for kind in ("tensorboard", "sqlite", "tensorboard")]
    from_events, from_log, for_drift = (tracker.to for tracker in trackers)
    assert train("crash", "1", "tensorboard").returncode == -9
    assert "recovered from" in notes(trainer_sync.push("output", [from_events, for_drift], recover=True))
    shutil.rmtree("output/runs")
    report = trainer_sync.push(["output", "slurm-1.out"], from_log, recover=True)
    assert "recovered from slurm-1.out, up to step 18" in notes(report)
    shutil.copytree("output", "at_crash")

    assert train("resume", "1").returncode == 0
    assert outcomes(trainer_sync.push("output", [from_events, from_log])) == ["extended"] * 2
    assert outcomes(trainer_sync.verify("output", [from_events, from_log])) == ["identical"] * 2
    losses = [row["step"] for row in log_history("output") if "loss" in row]
    for tracker in trackers[:2]:
        assert [[step for step, _ in run.curves["train/loss"]] for run in tracker.runs()] == [losses]

    shutil.rmtree("output")
    shutil.move("at_crash", "output")
    assert train("resume", "2").returncode == 0
    (dead,) = trackers[2].runs()
    assert outcomes(trainer_sync.push("output", for_drift)) == ["extended"]
    (run,) = trackers[2].runs()
    true = {row["step"]: row["loss"] for row in log_history("output") if "loss" in row}
    assert [step for step, _ in run.curves["train/loss"]] == list(true)
    assert [float(value) for _, value in run.curves["train/loss"]] == pytest.approx(list(true.values()))
    assert dead.curves["train/loss"][-1] not in run.curves["train/loss"]

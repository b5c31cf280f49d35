"""Recovered points in each tracker, as its own reader sees them."""

import pytest

import trainer_sync
from tests.attempts import abandoned_in
from tests.consoles import Job
from tests.support import outcomes

pytestmark = pytest.mark.slow

KINDS = ["tensorboard", "sqlite", "wandb", "wandb-offline", "parquet"]


def crash_and_recover(tracker):
    """The gradient norms of steps 30 and 35 are in neither log, so they come after later points of other metrics."""
    job = Job(buffer=300).train(kill=38)
    job.save("out", 20)
    job.write("out/train.log")
    job.factory_log("out/trainer_log.jsonl")
    assert outcomes(trainer_sync.push("out", tracker.to, recover=True, **tracker.options)) == ["created"]
    return job


@pytest.mark.parametrize("kind", KINDS)
def test_a_crash_recovered_resumed_and_finished_is_one_run_with_no_point_twice(kind, new_tracker):
    tracker = new_tracker(kind)
    job = crash_and_recover(tracker).train(resume=20)
    job.save("out")
    assert outcomes(trainer_sync.push("out", tracker.to, **tracker.options)) == ["extended"]
    assert outcomes(trainer_sync.verify("out", tracker.to, **tracker.options)) == ["identical"]
    (run,) = tracker.runs()
    for name, key in (("train/loss", "loss"), ("train/grad_norm", "grad_norm"), ("eval/loss", "eval_loss")):
        true = [row for row in job.rows if key in row]
        assert [step for step, _ in run.curves[name]] == [row["step"] for row in true]
        assert [float(value) for _, value in run.curves[name]] == pytest.approx([row[key] for row in true], 5e-4)
    steps = [row["step"] for row in job.rows]
    assert [step for step, _ in run.curves["train/epoch"]] in (steps, sorted(set(steps)))


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite"])
def test_a_resume_that_logs_other_values_replaces_the_dead_attempts_points(kind, new_tracker):
    tracker = new_tracker(kind)
    job = crash_and_recover(tracker).train(resume=20, seed=1)
    job.save("out")
    assert outcomes(report := trainer_sync.push("out", tracker.to, **tracker.options)) == ["extended"]
    assert outcomes(trainer_sync.verify("out", tracker.to, **tracker.options)) == ["identical"]
    (run,) = tracker.runs()
    true = [row for row in job.rows if "loss" in row]
    assert [step for step, _ in run.curves["train/loss"]] == [row["step"] for row in true]
    assert [float(value) for _, value in run.curves["train/loss"]] == pytest.approx([row["loss"] for row in true])
    assert [step for step, _ in abandoned_in(tracker.to, report.runs[0])["train/loss"]] == [25, 30, 35]

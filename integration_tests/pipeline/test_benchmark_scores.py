"""Late and corrected benchmark results, as each tracker's own reader shows them."""

import shutil

import pytest

import trainer_sync
from tests.benchmarks import lm_eval
from tests.support import closing, outcomes, rows, save
from trainer_sync.testing.polls import Polls

pytestmark = pytest.mark.slow


@pytest.fixture(params=["tensorboard", "sqlite", "mlruns", "server", "wandb", "wandb-offline", "parquet", "trackio"])
def tracker(request, new_tracker):
    return new_tracker(request.param)


def evaluate(step, value):
    return lm_eval("tree/evals", f"job/checkpoint-{step}" if step else "job", value, metric="pass@1,none")


def scores_in(tracker):
    [run] = [run for run in tracker.runs() if "superseded" not in run.name]
    [curve] = [points for name, points in run.curves.items() if "piqa" in name and "stderr" not in name]
    return sorted((step, float(value)) for step, value in curve)


def verified(tracker):
    return outcomes(trainer_sync.verify("tree", tracker.to))


@pytest.mark.parametrize("is_alone", [False, True], ids=["with their job", "alone"])
def test_a_step_has_one_score_whenever_it_came(tracker, is_alone):
    def push(step, value):
        file = evaluate(step, value)
        assert verified(tracker) != ["identical"]
        trainer_sync.push("tree", tracker.to)
        return file

    if not is_alone:
        save("tree/job", [*rows(30), closing(30)])
        trainer_sync.push("tree", tracker.to)
    push(20, 0.5)
    push(10, 0.25)
    push(20, 0.75).unlink()
    push(30, 0.875)
    assert verified(tracker) == ["identical"]
    assert scores_in(tracker) == [(10, 0.25), (20, 0.75), (30, 0.875)]


def test_a_final_score_is_corrected_and_then_ends_the_checkpoints_curve(tracker):
    save("tree/job", [*rows(30), closing(30)])
    for step, value in ((None, 0.5), (None, 0.75), (10, 0.25)):
        evaluate(step, value)
        assert verified(tracker) != ["identical"]
        trainer_sync.push("tree", tracker.to)
        assert verified(tracker) == ["identical"]
    assert scores_in(tracker) == [(10, 0.25), (30, 0.75)]


def test_a_watch_follows_the_job_and_its_evaluations(tracker):
    def working():
        evaluate(20, 0.5)
        yield
        save("tree/job/checkpoint-30", rows(30))
        evaluate(10, 0.25)
        yield
        evaluate(20, 0.75)
        save("tree/job", [*rows(40), closing(40)])
        yield
        evaluate(40, 0.875)
        yield

    save("tree/job/checkpoint-20", rows(20))
    trainer_sync.push("tree", tracker.to, watch=True, stop=Polls(working()))
    assert scores_in(tracker) == [(10, 0.25), (20, 0.75), (40, 0.875)]
    assert verified(tracker) == ["identical"]


@pytest.mark.parametrize("step", [10, None], ids=["of a checkpoint", "final"])
def test_a_copy_is_not_removed_while_only_it_has_a_score(tracker, step):
    save("tree/job", [*rows(30), closing(30)])
    evaluate(step, 0.25)
    trainer_sync.push("tree", tracker.to)
    shutil.move("tree/evals", "away")
    assert outcomes(trainer_sync.remove("tree", tracker.to)) == ["kept"]
    shutil.move("away", "tree/evals")
    assert outcomes(trainer_sync.remove("tree", tracker.to)) == ["removed"]
    assert tracker.runs() == []

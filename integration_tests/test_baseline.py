"""An evaluation before `train()`, which only the callback hears of."""

import pytest

import trainer_sync
from tests.attempts import abandoned_in
from tests.support import closing, curves_of, outcomes, rows, save
from tests.test_callback import BASELINE, Trainer

pytestmark = pytest.mark.slow

KINDS = ["tensorboard", "sqlite", "parquet", "trackio"]


def timed(history):
    return [row | {"eval_runtime": 0.5} if "eval_loss" in row else row for row in history]


def assert_one_run(tracker, history):
    assert [run.curves for run in tracker.runs()] == [curves_of(history)]


def assert_the_folder_is_that_run(folder, history, tracker):
    save(folder, history, max_steps=20)
    assert outcomes(trainer_sync.push(folder, tracker.to)) == ["unchanged"]
    assert outcomes(trainer_sync.verify(folder, tracker.to)) == ["identical"]
    assert outcomes(trainer_sync.remove(folder, tracker.to)) == ["kept"]
    assert_one_run(tracker, [BASELINE, *history])


@pytest.mark.parametrize("kind", [*KINDS, "wandb", "wandb-offline"])
@pytest.mark.parametrize("on_start", [[], [{"step": 0, "epoch": 0, "eval_loss": 9.0}]], ids=["", "eval_on_start"])
def test_a_later_push_of_the_folder_finds_the_run_and_leaves_its_baseline(kind, on_start, new_tracker):
    tracker, history = new_tracker(kind), timed([*on_start, *rows(20), closing(20)])
    trainer = Trainer(tracker.to)
    trainer.log(BASELINE)
    trainer.train(history)
    assert_the_folder_is_that_run("out", history, tracker)


@pytest.mark.parametrize("kind", [*KINDS, "server"])
@pytest.mark.parametrize("folder", ["out", "new"])
@pytest.mark.parametrize("evaluates_again", [False, True])
def test_a_resume_goes_on_in_the_run_that_has_the_baseline(kind, folder, evaluates_again, new_tracker):
    tracker, history = new_tracker(kind), timed([*rows(20, bend=11), closing(20)])
    first, second = Trainer(tracker.to), Trainer(tracker.to, folder)
    first.log(BASELINE)
    first.crash(timed(rows(14)), saves=[10])
    if evaluates_again:
        second.log(BASELINE | {"eval_loss": 7.0, "eval_runtime": 0.75})
    second.train(history[12:], resumed=history[:12])
    assert_the_folder_is_that_run(folder, history, tracker)
    kept = abandoned_in(tracker.to, second.callback.report.runs[0])
    assert kept.get("eval/loss") == ([(0, 7.0)] if evaluates_again else None)


def test_a_replay_from_the_start_does_not_double_the_baseline(new_tracker):
    tracker = new_tracker("sqlite")
    first, second = Trainer(tracker.to), Trainer(tracker.to)
    first.log(BASELINE)
    first.crash(rows(3))
    second.log(BASELINE | {"eval_runtime": 0.75})
    second.train(rows(4))
    assert_one_run(tracker, [BASELINE, *rows(4)])


def test_a_fresh_copy_has_the_times_that_the_dead_attempt_logged():
    to, history = "wandb-offline:runs", rows(20, bend=11)
    first = Trainer(to)
    first.log(BASELINE)
    first.crash(rows(14), saves=[10])
    [old] = trainer_sync.read(to)
    Trainer(to).train(history[12:], resumed=history[:12])
    [fresh] = trainer_sync.read(to)
    assert fresh.history.times_ms[:13].tolist() == old.history.times_ms[:13].tolist()

"""A W&B service whose counts and summary lag behind its rows, and which changes last digits and flattens keys."""

import json
import math

import pytest

import trainer_sync
from integration_tests.wandb_store import HISTORY, Run
from tests.support import closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.backends.wandb import lease, runs
from trainer_sync.testing.polls import Polls

LONG = 0.9800000190734863


@pytest.fixture(autouse=True)
def quick(standin, monkeypatch):
    standin.quota = 10_000
    monkeypatch.setattr(lease, "PAUSE_SECONDS", 0.05)


def lines(logged):
    return [json.dumps({"_step": at, "_timestamp": 1.7e9 + at} | row) for at, row in enumerate(logged)]


def live_run(standin, logged, summary=None):
    run = standin.runs["me/src/a"] = Run("me", "src", "a")
    run.write(HISTORY, 0, lines(logged))
    run.summary, run.state = json.dumps(summary or {}), "finished"
    return run


def test_a_copy_is_whole_for_every_command_while_its_counts_stand_still(standin):
    standin.lag["counts"] = math.inf
    for history, outcome in ((rows(5), "created"), ([*rows(10), closing(10)], "extended")):
        save("out", history)
        assert [outcomes(trainer_sync.push("out", "wandb")) for _ in range(2)] == [[outcome], ["unchanged"]]
        assert outcomes(trainer_sync.verify("out", "wandb")) == ["identical"]
        assert [curves_in(run) for run in trainer_sync.read("wandb")] == [curves_of(history)]
    [run] = standin.runs.values()
    assert (run.node()["historyLineCount"], run.writes) == (0, [(0, 6), (6, 7)])


def test_a_follower_does_not_take_a_summary_that_lags_for_an_edit(standin):
    standin.lag |= {"counts": 0, "summary": math.inf}
    sent = []

    def steps():
        for last in range(3, 7):
            save("out", rows(last))
            yield
            sent.extend(json.loads(run.summary)["train/loss"] for run in standin.runs.values())

    assert trainer_sync.push(save("out", rows(2)), "wandb", watch=True, stop=Polls(steps())).ok
    [run] = standin.dump().values()
    assert (len(run["history"]), sent) == (7, [1 / 5, 1 / 6, 1 / 7, 1 / 8])


def test_rows_that_somebody_has_just_logged_to_a_copy_are_not_overwritten(standin):
    trainer_sync.push(save("out", rows(2)), "wandb")
    standin.dump()
    [run] = standin.runs.values()
    config = run.config()
    config["_wandb"]["value"]["cli_version"] = "0.32.0"
    run.fields["config"], standin.lag["counts"] = json.dumps(config), 1
    standin.take_in(run, HISTORY, 2, [json.dumps({"_step": 2, "_timestamp": 2e9, "own": 1})])
    assert outcomes(trainer_sync.push(save("out", rows(4)), "wandb")) == ["extended"]
    assert ["own" in row for row in run.rows()] == [False, False, True, False, False]


def with_long_values(last):
    return [row | {"grad_norm": LONG} if "loss" in row else row for row in rows(last)]


def test_a_last_digit_that_the_service_changes_makes_no_other_run(standin):
    standin.changes_rows = True
    assert outcomes(trainer_sync.push(save("out", with_long_values(5)), "wandb")) == ["created"]
    assert trainer_sync.read("wandb")[0].history.curve("train/grad_norm")[1][0] != LONG
    save("out", with_long_values(10), side={"config.json": {"new": 1}})  # so that the copy is read and compared
    assert outcomes(trainer_sync.push("out", "wandb")) == ["extended"]
    assert [(run["state"], len(run["history"])) for run in standin.dump().values()] == [("finished", 12)]


def test_a_value_that_differs_by_more_than_a_last_digit_is_different(standin):
    standin.changes_rows = True
    trainer_sync.push(save("out", with_long_values(5)), "wandb")
    [run] = standin.runs.values()
    run.write(HISTORY, 1, [json.dumps(run.rows()[1] | {"train/grad_norm": LONG + 1e-14})])
    assert outcomes(trainer_sync.verify("out", "wandb")) == ["different"]
    assert outcomes(trainer_sync.remove("out", "wandb")) == ["kept"]


@pytest.mark.parametrize(
    ("row", "summary", "scores"),
    [
        ({"val.acc": 0.5}, {"val": {"acc": 0.5}}, {}),
        ({"val": {"acc": 0.5}}, {"val.acc": 0.5}, {}),
        ({"val.acc": 0.5}, {"val": {"acc": 0.5}, "val.acc": 0.5}, {}),
        ({"val.acc": 0.5}, {"val": {"acc": 0.75, "f1": 1}}, {"final/val.acc": 0.75, "val.f1": 1}),
        ({"val.acc": 0.5}, {"a": {"b": 1}, "a.b": 1}, {"a.b": 1}),
        ({"val.acc": 0.5}, {"a": {"b": 1}, "a.b": 2}, {"a.b": 2, "a.b_2": 1}),
        ({"val.acc": 0.5, "val.note": "ok"}, {"val": {"note": "ok"}}, {}),
    ],
)
def test_a_key_is_one_whether_it_is_nested_or_has_dots(row, summary, scores, standin):
    live_run(standin, [row], summary)
    [run] = trainer_sync.read("wandb:src")
    assert (list(run.history.names), run.scores, len(run.texts)) == (["val.acc"], scores, len(row) - 1)


def test_a_copy_that_has_a_nested_key_twice_gets_no_twin(standin, monkeypatch):
    live_run(standin, [{"val.acc": 0.25}, {"val.acc": 0.5}], {"val": {"acc": 0.5}})
    with monkeypatch.context() as patch:  # as earlier releases read it
        patch.setattr(runs, "_summary_values", lambda facts, rows: dict(rows.leaves(facts.summary)))
        trainer_sync.push("wandb:src", "tensorboard:board")
    assert outcomes(trainer_sync.push("wandb:src", "tensorboard:board")) == ["unchanged"]
    assert [run.scores for run in trainer_sync.read("tensorboard:board")] == [{"val.acc_2": 0.5}]

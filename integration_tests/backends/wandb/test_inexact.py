"""A W&B service whose counts and summary lag behind its rows, and which changes last digits and flattens keys."""

import json
import math
import threading

import pytest

import trainer_sync
from integration_tests.wandb_store import HISTORY, SUMMARY, Run
from tests.support import closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.backends.wandb import runs
from trainer_sync.backends.wandb.service import ingestion, lease
from trainer_sync.testing.assets import png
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
    standin.lag |= {"counts": math.inf, "summary": math.inf}
    sent = []

    def steps():
        for last in range(6, 10):
            save("out", rows(last))
            del standin.calls[:]
            yield
            assert all(call["vars"]["minStep"] > 0 for call in standin.calls if call["op"] == "HistoryPage")
            sent.extend(json.loads(run.summary)["train/loss"] for run in standin.runs.values())

    assert trainer_sync.push(save("out", rows(5)), "wandb", watch=True, stop=Polls(steps())).ok
    [run] = standin.dump().values()
    assert (len(run["history"]), sent) == (10, [1 / 8, 1 / 9, 1 / 10, 1 / 11])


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


def log_uncounted(standin, run, steps):
    standin.lag["counts"] = math.inf
    logged = lines({"_step": step, "loss": at} for at, step in enumerate(steps))
    standin.take_in(run, HISTORY, len(run.rows()), logged)


@pytest.mark.parametrize("steps", [range(3, 9), range(3, 5000), range(10**6, 10**10, 10**7)])
def test_rows_that_are_not_counted_yet_are_read_once(steps, standin):
    run = live_run(standin, [{"loss": 1}] * 3)
    run.state = "running"
    log_uncounted(standin, run, steps)
    assert trainer_sync.read("wandb:src")[0].history.curve("loss")[0].tolist() == [0, 1, 2, *steps]


def test_the_summary_of_a_run_that_has_just_ended_is_waited_for_or_else_a_loss(standin, monkeypatch):
    run = live_run(standin, [{"loss": 1}], {"_step": 0, "loss": 1})
    log_uncounted(standin, run, [1, 2])
    standin.take_in(run, SUMMARY, 0, [json.dumps({"_step": 2, "loss": 1, "test": 0.5})])
    with monkeypatch.context() as patch:
        patch.setattr(ingestion, "SUMMARY_SECONDS", 0.1)
        [early] = trainer_sync.read("wandb:src")
    assert (len(early.history), [note.kind for note in early.notes if note.entry]) == (3, ["summary_lags"])
    threading.Timer(0.3, standin.dump).start()
    [whole] = trainer_sync.read("wandb:src")
    assert (len(whole.history), whole.scores) == (3, {"test": 0.5})


def test_values_that_only_the_summary_file_on_the_service_has_arrive(standin):
    run = live_run(standin, [{"val.acc": 0.5}], {"best": 2})
    run.files[SUMMARY] = json.dumps({"val": {"acc": 0.25}, "best": 1, "test": 0.875}).encode()
    assert trainer_sync.read("wandb:src")[0].scores == {"best": 2, "test": 0.875}


def test_an_image_that_only_the_summary_file_names_arrives_as_an_image(standin):
    run = live_run(standin, [{"loss": 0.5}])
    run.files["media/images/best.png"] = png(1)
    run.files[SUMMARY] = json.dumps({"best": {"_type": "image-file", "path": "media/images/best.png"}}).encode()
    [pushed] = trainer_sync.push("wandb:src", "parquet:archive").runs
    assert pushed.assets["images"]["count"] == 1
    assert trainer_sync.verify("wandb:src", "parquet:archive", all=True).ok


@pytest.mark.parametrize("onward", ["tensorboard:board", "parquet:archive", "wandb:team/p"])
def test_a_changed_last_digit_is_no_difference_in_a_copy_nor_in_the_copy_of_that(onward, standin):
    standin.changes_rows = True
    trainer_sync.push(save("out/checkpoint-5", with_long_values(5)).parent, "wandb:p")
    assert outcomes(trainer_sync.push("wandb:p", onward)) == ["created"]
    for source, copy in (("out", "wandb:p"), ("wandb:p", onward), ("out", onward)):
        assert outcomes(trainer_sync.verify(source, copy, project="p")) == ["identical"]
        assert outcomes(trainer_sync.push(source, copy, project="p")) == ["unchanged"]
    for copy in (onward, "wandb:p"):
        assert outcomes(trainer_sync.remove("out", copy, project="p")) == ["removed"]

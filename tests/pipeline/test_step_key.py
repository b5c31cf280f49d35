"""`--step-key`."""

import json
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.consoles import Job, put
from tests.support import notes, outcomes, rows, save
from trainer_sync import TrainerSyncError

BOARD = TensorBoard("board")


def with_tokens(last):
    return [row | {"tokens": row["step"] * 1000} if "loss" in row else row for row in rows(last)]


def test_a_metric_becomes_the_axis_and_an_evaluation_takes_that_of_its_step():
    save("run", with_tokens(6))
    assert outcomes(trainer_sync.push("run", BOARD.to, step_key="tokens")) == ["created"]
    save("run", with_tokens(10))
    assert outcomes(trainer_sync.push("run", BOARD.to, step_key="tokens")) == ["extended"]
    (run,) = BOARD.runs()
    assert [step for step, _ in run.curves["train/loss"]] == list(range(1000, 10_001, 1000))
    assert [step for step, _ in run.curves["eval/loss"]] == [5000, 10_000]
    assert outcomes(trainer_sync.verify("run", BOARD.to)) == ["identical"]


def test_it_is_a_key_option():
    save("run", with_tokens(6))
    trainer_sync.push("run", BOARD.to, step_key="tokens")
    assert "--step-key tokens. Use those options" in trainer_sync.push("run", BOARD.to).runs[0].error
    assert outcomes(trainer_sync.push("run", BOARD.to, new=True)) == ["created"]
    manifests = [json.loads(file.read_text())["manifest"] for file in Path("board").glob("*/trainer-sync.json")]
    assert {it["options"]["step_key"] for it in manifests} == {"tokens", None}


def test_a_point_at_a_step_without_the_metric_is_left_out_and_counted():
    save("run", [*with_tokens(2), {"step": 3, "eval_loss": 0.5}])
    report = trainer_sync.push("run", BOARD.to, step_key="train/tokens")
    assert "1 point left out by --step-key, since no train/tokens was logged at their steps" in notes(report)
    assert "eval/loss" not in BOARD.runs()[0].curves


def test_a_count_that_the_console_has_rounded_is_no_step():
    text = Job(steps=15).train().text()
    for rate, tokens in (("7.143e-06", "900"), ("1.429e-05", "9000"), ("2.143e-05", "1.234e+04")):
        text = text.replace(f"'{rate}'", f"'{rate}', 'tokens': '{tokens}'")
    (run,) = trainer_sync.read(put("train.log", text), step_key="tokens")
    assert run.history.curve("train/loss")[0].tolist() == [900, 9000]
    assert any("their train/tokens is known only rounded" in note for note in run.notes)


@pytest.mark.parametrize("name", ["fit.csv", "fit.jsonl"])
def test_it_names_the_step_of_a_log_that_has_none(name):
    table, lines = "epoch,seen,loss\n0,8,0.5\n0,16,0.25\n", '{"seen": 8, "loss": 0.5}\n{"seen": 16, "loss": 0.25}\n'
    (run,) = trainer_sync.read(put(name, table if name.endswith("csv") else lines), step_key="seen")
    assert [column.tolist() for column in run.history.curve("loss")] == [[8, 16], [0.5, 0.25]]


@pytest.mark.parametrize(
    ("key", "cause"), [("nope", "not a metric of run. It has train/epoch"), ("epoch", "is 0.1 at step 1")]
)
def test_a_metric_that_cannot_be_the_axis_is_refused(key, cause):
    with pytest.raises(TrainerSyncError, match=cause):
        trainer_sync.read(save("run", rows(3)), step_key=key)


def test_w_and_b_s_own_counter_can_be_the_axis(live):
    source = f"wandb-offline:{live('basic')}/wandb"
    (by_step,), (by_row,) = trainer_sync.read(source), trainer_sync.read(source, step_key="_step")
    assert by_row.history.curve("train/loss")[0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert by_row.history.curve("train/loss")[1].tolist() == by_step.history.curve("train/loss")[1].tolist()
    assert outcomes(trainer_sync.push(source, BOARD.to, step_key="_step")) == ["created"]
    assert outcomes(trainer_sync.push(source, BOARD.to, step_key="_step")) == ["unchanged"]


def test_media_cannot_be_carried_to_another_axis():
    with pytest.raises(TrainerSyncError, match="changes only the steps of curves"):
        trainer_sync.push(save("run", with_tokens(3)), BOARD.to, step_key="tokens", all=True)

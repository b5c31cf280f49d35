"""The `wandb-summary.json` of a run's folder, beside records that may be older or newer than it."""

import json
from pathlib import Path

import pytest

import trainer_sync
from tests.support import outcomes
from trainer_sync.backends.wandb.offline import framing
from trainer_sync.backends.wandb.sdk import record_class

SOURCE = "wandb-offline:wandb"


def items(values):
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def write(saved, *, summary=None, ended=False, folder="offline-run-20260101_000000-x", first=0):
    make = record_class()
    records = [make(run={"run_id": "x", "project": "p", "start_time": {"seconds": 1_700_000_000 + first}})]
    for step in range(first, first + 3):
        row = {"_step": step, "_timestamp": 1_700_000_000 + step, "loss": 8 - step, "val": {"acc": step / 4}}
        records.append(make(history={"item": items(row)}))
    records.append(make(summary={"update": items(summary or {})}))
    if ended:
        records.append(make(exit={}))
    files = Path("wandb", folder, "files")
    files.mkdir(parents=True, exist_ok=True)
    (files.parent / "run-x.wandb").write_bytes(b"".join(framing.framed(it.SerializeToString() for it in records)))
    if saved is not None:
        (files / "wandb-summary.json").write_text(saved if isinstance(saved, str) else json.dumps(saved))


def read():
    [run] = trainer_sync.read(SOURCE)
    assert sorted(run.history.names) == ["loss", "val.acc"]
    return run


def test_a_file_that_is_ahead_gives_new_scores_newer_ones_text_and_the_ends_of_lost_rows():
    saved = {"_step": 5, "_runtime": 9, "loss": 3, "val": {"acc": 0.5, "f1": 0.25}, "best": 2, "verdict": "good"}
    write(saved, summary={"best": 1, "seen": 7})
    run = read()
    assert run.scores == {"best": 2, "seen": 7, "val.f1": 0.25, "final/loss": 3}
    assert [(text.name, text.value) for text in run.texts] == [("verdict", "good")]


@pytest.mark.parametrize(("step", "ended"), [(1, False), (1, True), (2, True)])
def test_a_file_that_may_be_behind_only_adds_what_the_records_lack(step, ended):
    write({"_step": step, "loss": 7, "val.acc": 0.25, "best": 1, "only": 4}, summary={"best": 2}, ended=ended)
    assert read().scores == {"best": 2, "only": 4}


def test_the_minimum_that_the_sdk_has_worked_out_arrives():
    write({"_step": 2, "loss": {"min": 6}}, summary={"loss": 6}, ended=True)
    assert read().scores == {"loss.min": 6}


def test_the_file_of_an_earlier_session_replaces_nothing_of_a_later_one():
    write({"_step": 9, "loss": 1, "best": 1, "early": 5})
    write({"_step": 5, "best": 2}, folder="offline-run-20260102_000000-x", first=3)
    assert read().scores == {"best": 2, "early": 5}


@pytest.mark.parametrize(("text", "is_lost"), [('{"best": 0.', True), ("[1]", True), ("", False)])
def test_a_damaged_file_is_a_loss_and_keeps_no_row_back(text, is_lost):
    write(text, ended=True)
    assert ("summary_unreadable" in [note.kind for note in read().notes]) == is_lost


def test_a_copy_that_was_made_without_the_file_is_extended():
    write(None)
    assert outcomes(trainer_sync.push(SOURCE, "tensorboard:board")) == ["created"]
    write({"_step": 3, "loss": 5, "test": 0.875})
    assert outcomes(trainer_sync.push(SOURCE, "tensorboard:board")) == ["extended"]
    assert [run.scores for run in trainer_sync.read("tensorboard:board")] == [{"test": 0.875, "final/loss": 5}]

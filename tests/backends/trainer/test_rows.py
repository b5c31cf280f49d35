"""A Trainer's rows, from stores in which each value has a time of its own."""

import json

import numpy as np
import pytest
from tensorboardX import SummaryWriter

import trainer_sync
from tests.support import curves_in, outcomes
from trainer_sync.backends.tensorboard import reader
from trainer_sync.toolkit import Curve, from_curves

TRAIN = ["train/loss", "train/learning_rate", "train/epoch"]
EVAL = ["eval/loss", "eval/runtime", "train/epoch"]
CLOSING = ["train/train_runtime", "train/total_flos", "train/train_loss", "train/epoch"]
TOKENS = ["train/num_input_tokens_seen"]
SPEED = ["train/train_runtime", "train/train_tokens_per_second"]
PLAIN = [(1, TRAIN), (2, TRAIN), (2, EVAL), (2, CLOSING)]
COUNTING = [(1, TRAIN + TOKENS + SPEED), (2, TRAIN + TOKENS + SPEED), (2, EVAL + TOKENS), (2, CLOSING + TOKENS)]


def logged(rows, paused, pause=30.0, between=1.0):
    """Each value's name, step and time. The pause follows the value with that number."""
    now, values = 1_700_000_000.0, []
    for step, names in rows:
        for name in names:
            values.append((name, step, now))
            now += pause if len(values) == paused else 0.0001
        now += between
    return values


def write(folder, values):
    with SummaryWriter(folder) as writer:
        writer.add_text("args", json.dumps({"output_dir": "out"}))
        for name, step, time in values:
            writer.add_scalar(name, step, step, walltime=time)


def rows_of(history):
    return [(record.step, set(record.values)) for record in history]


@pytest.mark.parametrize(
    ("rows", "between"), [(PLAIN, 1), (COUNTING, 1), (PLAIN[:2] + PLAIN[3:], 0), (COUNTING[:2] + COUNTING[3:], 1)]
)
def test_a_row_is_one_record_wherever_its_writer_has_paused(rows, between):
    for paused in range(sum(len(names) for _, names in rows)):
        write(f"runs/{paused}", logged(rows, paused, between=between))
    for run in trainer_sync.read("tensorboard:runs"):
        assert rows_of(run.history) == [(step, set(names)) for step, names in rows]
        assert (run.status, run.history.ending_rows.tolist()) == ("finished", [len(rows) - 1])


def test_a_closing_row_is_an_ending_where_every_row_has_a_runtime():
    points = {}
    for name, step, time in logged(COUNTING, paused=0):
        points.setdefault(name, []).append((step, round(time * 1000)))
    curves = {name: Curve(*np.array(each).T, np.ones(len(each))) for name, each in points.items()}
    history = from_curves(curves, trainer=True)
    assert {"train/train_runtime", "train/train_loss"} <= history.take(history.is_ending).series.keys()


@pytest.mark.parametrize("destination", ["tensorboard:copy", "parquet:copy"])
@pytest.mark.parametrize("paused", [1, 10])
def test_a_copy_that_has_a_row_in_pieces_gets_no_twin_and_no_point_twice(destination, paused, monkeypatch):
    write("runs/a", logged(PLAIN, paused))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(reader, "whole_rows", lambda history: history)
        earlier_release.setattr("trainer_sync.pipeline.read.stamps._our_version", list)
        trainer_sync.push("tensorboard:runs", destination)
    [before] = trainer_sync.read(destination)
    assert outcomes(trainer_sync.push("tensorboard:runs", destination)) in (["unchanged"], ["extended"])
    [after] = trainer_sync.read(destination)
    assert (after.status, curves_in(after)) == ("finished", curves_in(before))
    assert trainer_sync.verify("tensorboard:runs", destination).ok

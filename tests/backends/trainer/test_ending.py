"""Jobs whose newest state is from before their end, and killed jobs that look like them."""

import json
import os
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import Job
from tests.support import curves_in, curves_of, outcomes, rows, save

SAVED_AT = 1.7e9
KEEPS_THE_BEST = {"max_steps": 40, "save_strategy": "steps", "load_best_model_at_end": True, "save_total_limit": 1}
KEEPS_ALL = {"max_steps": 40, "save_strategy": "steps"}
RESULTS = {"train_results.json": {"epoch": 4.0, "train_runtime": 50.0, "train_loss": 0.25}}


def write(folder, files, at):
    for name, content in files.items():
        Path(folder, name).write_text(json.dumps(content))
        os.utime(Path(folder, name), (at, at))


def model(arguments):
    return {"model.safetensors": "weights", "training_args.bin": arguments}


def job(arguments, root, *, delay=600, saving=1, best=20, save_steps=10):
    fields = {"best_model_checkpoint": f"out/checkpoint-{best}", "save_steps": save_steps, "epoch": 2.0}
    checkpoint = save("out/checkpoint-20", rows(20), max_steps=40, **fields)
    os.utime(checkpoint / "trainer_state.json", (SAVED_AT, SAVED_AT))
    write(checkpoint, model(arguments), SAVED_AT - saving)
    write("out", root, SAVED_AT + delay)


def verdict(source="out"):
    [run] = trainer_sync.read(source)
    return run.status, [note.level for note in run.notes if note.kind == "state_lacks_end"]


@pytest.mark.parametrize(
    ("arguments", "root", "more"),
    [
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST), {"delay": -600}, id="an earlier job's model"),
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST), {"delay": 2}, id="saved with each checkpoint"),
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST), {"saving": 300}, id="the same, and large"),
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST), {"best": 10}, id="the last checkpoint is still there"),
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST | {"save_strategy": "no"}), {}, id="a later job's model"),
        pytest.param(KEEPS_THE_BEST, {"training_args.bin": KEEPS_THE_BEST}, {}, id="no weights"),
        pytest.param(KEEPS_ALL, model(KEEPS_ALL), {}, id="saved on an error"),
        pytest.param(KEEPS_ALL, RESULTS, {"delay": -600}, id="an earlier job's results"),
        pytest.param(KEEPS_ALL, {"train_results.json": {"epoch": 1.0, "train_runtime": 5}}, {}, id="those, copied"),
    ],
)
def test_a_killed_job_is_not_called_finished(arguments, root, more):
    job(arguments, root, **more)
    status, notes = verdict()
    assert (status, "warning" in notes) == ("incomplete", False)


def test_a_job_that_may_have_ended_is_said_to():
    job(KEEPS_THE_BEST, model(KEEPS_THE_BEST), delay=2)
    assert verdict() == ("incomplete", ["remark"])
    assert verdict("out/checkpoint-20") == ("incomplete", [])


@pytest.mark.parametrize(
    ("arguments", "root", "more"),
    [
        pytest.param(KEEPS_THE_BEST, model(KEEPS_THE_BEST), {}, id="only the best is kept"),
        pytest.param({"save_strategy": "best"}, model({"save_strategy": "best"}), {}, id="only the best is saved"),
        pytest.param(KEEPS_ALL, model(KEEPS_ALL), {"save_steps": 25}, id="no checkpoint was due"),
        pytest.param(KEEPS_ALL, RESULTS, {}, id="results"),
    ],
)
def test_a_job_that_has_ended_after_its_newest_state_is_finished(arguments, root, more):
    job(arguments, root, **more)
    assert verdict() == ("finished", ["warning"])


def test_a_copy_that_was_pushed_before_the_last_checkpoint_was_deleted_keeps_its_points_and_ends():
    job(KEEPS_THE_BEST, {})
    last = save("out/checkpoint-30", rows(30), max_steps=40)
    trainer_sync.push("out", "parquet:archive")
    (last / "trainer_state.json").unlink()
    write("out", model(KEEPS_THE_BEST) | RESULTS, SAVED_AT + 600)
    trainer_sync.push("out", "parquet:archive")
    [copy] = trainer_sync.read("parquet:archive")
    assert (copy.status, curves_in(copy)) == ("finished", curves_of(rows(30)))


@pytest.mark.parametrize("log", ["out/train.log", "slurm-1.out"])
def test_the_last_steps_come_from_the_log(log):
    trained = Job(steps=40).train()
    trained.save("out", 25, best_model_checkpoint="out/checkpoint-25")
    os.utime("out/checkpoint-25/trainer_state.json", (SAVED_AT, SAVED_AT))
    write("out/checkpoint-25", model(KEEPS_THE_BEST), SAVED_AT)
    write("out", model(KEEPS_THE_BEST), SAVED_AT + 600)
    trained.write(log)
    assert verdict() == ("finished", [])
    assert outcomes(trainer_sync.push("out", "parquet:archive")) == ["created"]
    assert [run.history.highest_step for run in trainer_sync.read("parquet:archive")] == [40]

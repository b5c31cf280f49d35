"""Jobs whose newest state is from before their end, and killed jobs that look like them."""

import json
import os
from pathlib import Path

import pytest

import trainer_sync
from tests.support import rows, save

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

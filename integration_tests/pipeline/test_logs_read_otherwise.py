"""A log that is read otherwise than when it was pushed corrects its copy, and gets no twin."""

from pathlib import Path

import fsspec
import pytest

import trainer_sync
from tests.consoles import put
from tests.logs import curves
from tests.support import outcomes, unpack_released
from trainer_sync.testing.polls import Polls

STORES = ["tensorboard:board", "parquet:archive", "trackio:./trackio", "wandb-offline:offline", "mlflow:mlflow.db"]
KINDS = ["tensorboard", "parquet", "trackio", "sqlite", "mlruns", "wandb-offline", "server", "wandb"]
LOSS = [(1, 2.5), (2, 2.25), (3, 2.125)]
TRUE_CURVES = {
    "plain.csv": [{"loss": LOSS}],
    "split.csv": [{"loss": LOSS, "val/loss": [(2, 3.25)]}],
    "header.csv": [{"loss": LOSS, "acc": [(1, 0.25), (2, 0.5), (3, 0.75)]}],
    "chart.csv": [{"loss": LOSS[:2]}, {"loss": [(1, 3.5), (2, 3.25)]}],
    "wrapped.jsonl": [{"actor/loss": LOSS[:2]}],
}


@pytest.fixture
def released():
    unpack_released("misread")
    for file in Path("logs").iterdir():
        fsspec.filesystem("memory").pipe(f"/logs/{file.name}", file.read_bytes())


def copies(store, name):
    runs = trainer_sync.read(store.replace("mlflow:", "mlflow:sqlite:///"))
    return sorted((run for run in runs if run.name.startswith(name.partition(".")[0])), key=lambda run: run.name)


@pytest.mark.parametrize("store", STORES)
def test_a_log_that_the_release_has_misread_corrects_its_copy(released, store):
    for name, expected in TRUE_CURVES.items():
        assert trainer_sync.push(f"memory://logs/{name}", store).ok
        assert sorted((curves(run) for run in copies(store, name)), key=repr) == sorted(expected, key=repr), name
        assert set(outcomes(trainer_sync.push(f"memory://logs/{name}", store))) == {"unchanged"}
        assert set(outcomes(trainer_sync.verify(f"memory://logs/{name}", store))) == {"identical"}


@pytest.mark.parametrize("store", STORES)
def test_half_a_number_that_the_release_has_stored_gives_way_to_the_whole(released, store):
    fsspec.filesystem("memory").pipe("/logs/cut.csv", Path("logs/cut.csv").read_bytes() + b"e-05\n")
    assert outcomes(trainer_sync.push("memory://logs/cut.csv", store)) == ["extended"]
    assert [curves(run)["lr"][-1] for run in copies(store, "cut")] == [(3, pytest.approx(1.3e-05))]


def test_the_releases_run_for_each_epoch_is_named(released):
    [entry] = trainer_sync.push("memory://logs/batches.csv", "parquet:archive").runs
    assert (entry.outcome, "read_otherwise_in_parts" in [note.kind for note in entry.note_details]) == (
        "extended",
        True,
    )
    assert len(curves(copies("parquet:archive", "batches")[0])["loss"]) == 6


@pytest.mark.parametrize("kind", KINDS)
def test_the_length_of_an_epoch_may_be_given_after_a_first_push(new_tracker, kind):
    tracker = new_tracker(kind)
    log = put("train.log", "".join(f"Epoch: [{e}][{b}] loss {e}.{b + 5}\n" for e in (0, 1) for b in (10, 20)))
    assert outcomes(trainer_sync.push(log, tracker.to, **tracker.options)) == ["created"]
    assert outcomes(trainer_sync.push(log, tracker.to, steps_per_epoch=25, **tracker.options)) == ["extended"]
    assert outcomes(trainer_sync.push(log, tracker.to, steps_per_epoch=25, **tracker.options)) == ["unchanged"]
    [run] = [run for run in tracker.runs() if "superseded" not in run.name]
    assert [step for step, _ in run.curves["loss"]] == [10, 20, 35, 45]


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite"])
def test_a_last_line_that_looked_whole_is_taken_back_once_it_is(new_tracker, kind):
    tracker, rows = new_tracker(kind), "step 1 loss 2.5\nstep 2 loss 2.25\nstep 3 loss 2.1"
    assert outcomes(trainer_sync.push(put("train.log", rows), tracker.to, **tracker.options)) == ["created"]
    assert outcomes(trainer_sync.push(put("train.log", rows + "25\n"), tracker.to, **tracker.options)) == ["extended"]
    [run] = tracker.runs()
    assert [(step, float(value)) for step, value in run.curves["loss"]] == LOSS


def test_another_job_in_the_same_file_leaves_the_copy_alone():
    trainer_sync.push(put("train.log", "step 1 loss 2.5\nstep 2 loss 2.25\nstep 3 loss 2.125\n"), "parquet:archive")
    again = put("train.log", "step 1 xent 2.5\nstep 2 xent 2.25\nstep 3 xent 1.5\n")
    assert outcomes(trainer_sync.push(again, "parquet:archive")) == ["created"]
    assert {"loss": LOSS} in [curves(run) for run in trainer_sync.read("parquet:archive")]


@pytest.mark.parametrize(
    ("first", "rest"),
    [("[rank1] step 1 loss 2.25\n", "[rank0] step 1 loss 2.5\n"), ("step 1 loss 2.1", "25 lr 0.5\nstep 2 loss 1.5\n")],
)
def test_a_log_that_is_pushed_at_its_first_row_gets_no_twin(first, rest):
    trainer_sync.push(put("train.log", first), "parquet:archive")
    assert outcomes(trainer_sync.push(put("train.log", first + rest), "parquet:archive")) == ["extended"]
    assert [curves(run) for run in trainer_sync.read("parquet:archive")] == [curves(trainer_sync.read("train.log")[0])]


def test_a_watched_log_whose_counter_turns_out_to_restart_stays_one_run():
    rows = [f"(epoch: {epoch}, iters: {at}, time: 0.5) loss: {epoch}.{at}5\n" for epoch in (1, 2) for at in (100, 200)]
    put("train.log", rows[0])

    def grow():
        for count in range(2, len(rows) + 1):
            put("train.log", "".join(rows[:count]))
            yield

    assert trainer_sync.push("train.log", "parquet:archive", watch=True, stop=Polls(grow())).ok
    assert [curves(run) for run in trainer_sync.read("parquet:archive")] == [curves(trainer_sync.read("train.log")[0])]

"""An event file costs a run nothing of what the log beside it has."""

from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.backends.tensorboard.test_event_assets import scalar, write
from tests.consoles import put
from tests.logs import curves
from tests.support import outcomes, spelled
from trainer_sync.testing.polls import Polls

BOARD = TensorBoard("board")


def events(last, name="train/box_loss"):
    path = Path("runs/train/events.out.tfevents.1")
    path.unlink(missing_ok=True)
    write(path, *(scalar(step, 2 - step / 4, name) for step in range(1, last + 1)))


def table(last, path="results.csv", header="epoch,train/box_loss,lr/pg0"):
    put(f"runs/train/{path}", header + "\n" + "".join(f"{at},{2 - at / 4},{at / 8}\n" for at in range(1, last + 1)))


def rates(last):
    return [(step, step / 8) for step in range(1, last + 1)]


@pytest.mark.parametrize(
    ("path", "header", "settings"),
    [
        ("results.csv", "epoch,train/box_loss,lr/pg0", "args.yaml"),
        ("metrics.csv", "step,train_loss,lr-Adam", "hparams.yaml"),
    ],
)
def test_the_run_has_the_params_and_curves_of_both(path, header, settings):
    _, loss, rate = header.split(",")
    events(3, loss)
    table(3, path, header)
    put(f"runs/train/{settings}", "lr0: 0.01\n")
    [run] = trainer_sync.read("runs")
    assert run.params == {"lr0": 0.01}
    assert curves(run) == {loss: [(1, 1.75), (2, 1.5), (3, 1.25)], rate: rates(3)}
    assert "only_in_other_record" not in [note.kind for note in run.notes]


def test_a_copy_of_the_events_alone_gains_them():
    events(3)
    table(3)
    put("runs/train/args.yaml", "lr0: 0.01\n")
    trainer_sync.push("tensorboard:runs", BOARD.to)
    assert outcomes(trainer_sync.push("runs", BOARD.to)) == ["extended"]
    [copy] = BOARD.runs()
    assert copy.curves["lr/pg0"] == spelled(rates(3))
    assert outcomes(trainer_sync.verify("runs", BOARD.to)) == ["identical"]


def test_a_watch_follows_both_whichever_grows_first():
    def grow():
        for epoch in range(4, 8):
            for part in (events, table)[:: 1 if epoch % 2 else -1]:
                part(epoch)
                yield
            [copy] = BOARD.runs()
            assert copy.curves["lr/pg0"] == spelled(rates(epoch))
            assert len(copy.curves["train/box_loss"]) == epoch

    events(3)
    table(3)
    assert trainer_sync.push(Path("runs"), BOARD.to, watch=True, stop=Polls(grow())).ok


LOSSES = [2.71828, 2.41421, 1.73205, 1.61803]


def printed(shift, row="Epoch {at}/4 | Loss: {loss:.2f} | Margin: 0.{at}5\n"):
    put("runs/train/train.log", "".join(row.format(at=at + shift, loss=loss) for at, loss in enumerate(LOSSES)))


@pytest.mark.parametrize("shift", [0, 1, 7])
@pytest.mark.parametrize("logger", ["events", "table"])
def test_a_loops_prints_are_no_second_run_whatever_their_names_and_counter(shift, logger):
    printed(shift)
    if logger == "events":
        path = Path("runs/train/events.out.tfevents.1")
        write(path, *(scalar(step, loss, "objective/loss") for step, loss in enumerate(LOSSES)))
    else:
        put("runs/train/log.csv", "step,objective/loss\n" + "".join(f"{at},{it}\n" for at, it in enumerate(LOSSES)))
    [run] = trainer_sync.read("runs")
    assert curves(run)["objective/loss"] == [(step, pytest.approx(loss)) for step, loss in enumerate(LOSSES)]
    # A further curve joins only where it is on the same axis.
    has_margin = logger == "events" and shift == 0
    assert set(curves(run)) == ({"objective/loss", "Margin"} if has_margin else {"objective/loss"})
    [entry] = trainer_sync.push("runs", "parquet:archive").runs
    assert ("only_in_other_record" in [note.kind for note in entry.note_details]) != has_margin


def test_the_prints_of_another_job_are_a_run_of_their_own():
    printed(0)
    put("runs/train/log.csv", "step,loss\n" + "".join(f"{at},{it + at / 50}\n" for at, it in enumerate(LOSSES)))
    assert len(trainer_sync.read("runs")) == 2


def test_logs_whose_names_differ_only_in_their_endings_are_told_apart_by_those():
    printed(0)
    put("runs/train/train.csv", "step,loss\n1,9.5\n2,9.25\n")
    assert sorted(run.name for run in trainer_sync.read("runs")) == ["train/train", "train/train.log"]

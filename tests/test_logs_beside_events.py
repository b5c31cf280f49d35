"""An event file costs a run nothing of what the log beside it has."""

from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.consoles import put
from tests.support import outcomes, spelled
from tests.test_event_assets import scalar, write
from tests.test_log_formats import curves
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

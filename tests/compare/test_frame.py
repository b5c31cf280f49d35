"""Runs as a DataFrame."""

import json
import math

import pytest

from tests.support import rows, save
from trainer_sync import History, Record, Run, UsageError, frame, push, read
from trainer_sync.model.values import typed


@pytest.mark.parametrize("value", [0, -3, 2**70, 0.1, 1.0, 5e-05, 1e16, -2.5, True, None, [1, "a"], {"r": 8}, 1e999])
def test_a_param_that_a_tracker_made_text_of_has_its_type_again(value):
    assert repr(typed(str(value))) == repr(value)


@pytest.mark.parametrize(
    "text", ["007", "3.10", "4.57.1", "123e456", "1_000", " 1", "+49", "none", "", "[a]", "\u0661"]
)
def test_text_that_only_looks_like_a_number_stays_text(text):
    assert typed(text) == text


HISTORY = [
    {"loss": 2.5, "grad_norm": math.inf, "epoch": 0.5, "step": 1},
    {"loss": math.nan, "grad_norm": 0.1 + 0.2, "epoch": 1.0, "step": 2},
    {"eval_loss": 1.5, "epoch": 1.0, "step": 2},
    {"eval_loss": 1.25, "epoch": 1.0, "step": 2},
    {"loss": 1.0, "step": 3},
]
SETTINGS = {"lr": 5e-05, "layers": 2, "tied": True, "act": "gelu", "tag": "007", "lora": {"r": 8}, "sizes": [1, 2]}


def cells(table, *columns):
    """NaN equals NaN in these."""
    return [" ".join(map(str, row)) for row in table[list(columns)].itertuples(index=False)]


@pytest.mark.parametrize("through", [None, "tensorboard:tb", "mlflow:sqlite:///m.db", "wandb-offline:wb", "parquet:pq"])
def test_the_frame_is_exact_and_typed_from_the_folder_and_from_a_tracker(through):
    folder = save("out", HISTORY)
    (folder / "config.json").write_text(json.dumps(SETTINGS))
    assert not through or push("out", through).ok
    table = frame(through or "out", params=["lr", "layers", "tied", "act", "tag", "lora.r", "sizes"])
    assert cells(table, "run", "metric", "step", "epoch", "time", "value") == [
        "out eval/loss 2 1.0 NaT 1.5",
        "out eval/loss 2 1.0 NaT 1.25",
        "out train/grad_norm 1 0.5 NaT inf",
        "out train/grad_norm 2 1.0 NaT 0.30000000000000004",
        "out train/loss 1 0.5 NaT 2.5",
        "out train/loss 2 1.0 NaT nan",
        "out train/loss 3 nan NaT 1.0",
    ]
    assert table.iloc[0, 6:].tolist() == [5e-05, 2, True, "gelu", "007", 8, "[1, 2]"]


def test_a_wide_frame_keeps_every_point_and_gives_no_name_twice():
    records = [Record(1, 1000, {"step": 7.0}), Record(1, 2000, {"a": 1.0}), Record(1, 3000, {"a": 2.0})]
    run = Run(name="x", history=History.from_records(records), scores={"f1": 0.5}, params={"a": 3})
    table = frame(run, wide=True, params=True)
    assert list(table) == ["run", "step", "epoch", "time", "a", "f1", "metrics.step", "params.a"]
    assert cells(table, "step", "time", "a", "f1", "metrics.step", "params.a") == [
        "1 1970-01-01 00:00:01+00:00 1.0 nan 7.0 3",
        "1 1970-01-01 00:00:03+00:00 2.0 nan nan 3",
        "<NA> NaT nan 0.5 nan 3",
    ]


def test_two_runs_of_one_name_stay_apart_and_a_run_without_points_has_no_row():
    table = frame([rows(2), rows(3, seed=1), Run(name="empty")], include="train/loss")
    assert sorted(table.groupby("run", observed=True).size()) == [2, 3]
    assert frame(Run(name="empty")).shape == (0, 6)


def test_an_unknown_name_raises_with_the_nearest():
    [run] = runs = read({"log_history": HISTORY, "max_steps": 9})
    assert run.curve("eval_loss")[1].tolist() == [1.5, 1.25]
    with pytest.raises(UsageError, match="Did you mean eval/loss"):
        run.curve("eval_los")
    with pytest.raises(UsageError, match="Did you mean max_steps"):
        frame(runs, params="max_step")
    assert str(runs) == "[<Run 'run': incomplete at step 3, 4 metrics, 11 points>]"

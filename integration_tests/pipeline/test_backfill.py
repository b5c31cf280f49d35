"""Trainer runs into every tracker, against what the live callbacks wrote."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import trainer_sync
from integration_tests.trackers import Mlflow, TensorBoard, Wandb, WandbOffline
from tests.support import all_spelled, awkward, cli, curves_of, log_history, outcomes, save, snapshot, tidy, unsigned

pytestmark = pytest.mark.slow

SCENARIOS = ["basic", "basic_v4", "diverged", "sft_lora"]


def test_a_pasted_state_arrives_whole_and_the_same_command_again_sends_nothing(tracker):
    lines = json.dumps({"log_history": awkward()}, indent=2).splitlines()
    Path("ppo.txt").write_text("".join(f"| {line.strip()} | |\n" for line in lines))
    first, again = (json.loads(cli("push", "ppo.txt", "--to", tracker.to, "--json").stdout)["runs"] for _ in range(2))
    assert [(run["outcome"], run["sent"]) for run in first + again] == [
        ("created", first[0]["points"]),
        ("unchanged", 0),
    ]
    [run] = tracker.runs()
    assert (run.name, unsigned(run.curves)) == ("ppo", unsigned(curves_of(awkward())))
    assert outcomes(trainer_sync.verify("ppo.txt", tracker.to)) == ["identical"]


def assert_same_curves(logged_live, backfilled, folder, keys="namespaced"):
    """A live log goes on with evaluate() and predict(), which the state does not have."""
    in_state = curves_of(log_history(folder / "output"), keys)
    shared = in_state.keys() & logged_live.keys()
    assert len(shared) >= 9
    assert all(name.startswith("test/") for name in logged_live.keys() - shared)
    assert {name: logged_live[name][: len(in_state[name])] for name in shared} == {n: backfilled[n] for n in shared}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_tensorboard_curves_are_those_of_the_live_run(scenario, live):
    folder, board = live(scenario), TensorBoard("board")
    trainer_sync.push(folder / "output", board.to)
    shown = all_spelled({n: [(s, np.float32(v)) for s, v in points] for n, points in board.runs()[0].curves.items()})
    assert_same_curves(tidy(TensorBoard.read(folder / "output/runs").curves), shown, folder)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_mlflow_curves_and_params_are_those_of_the_live_run(scenario, live, new_tracker):
    folder, tracker, logged = live(scenario), new_tracker("sqlite"), {}
    trainer_sync.push(folder / "output", tracker.to, keys="trainer")
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        params = dict(database.execute("SELECT key, value FROM params"))
        for key, step, value, nan in database.execute(
            "SELECT key, step, value, is_nan FROM metrics ORDER BY timestamp"
        ):
            logged.setdefault(key, []).append(
                (step, np.nan if nan else value * np.inf if abs(value) > 1e308 else value)
            )
    [run] = tracker.runs()
    assert_same_curves(tidy(logged), run.curves, folder, "trainer")
    assert sum(run.params.get(key) == value for key, value in params.items()) >= 130


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_wandb_curves_and_closing_values_are_those_of_the_live_run(scenario, live, standin):
    folder = live(scenario)
    WandbOffline(folder).sync(standin)
    trainer_sync.push(folder / "output", "wandb", live="copy")
    logged, backfilled = Wandb(standin).runs()
    assert_same_curves(logged.curves, backfilled.curves, folder)
    for key in ("train_loss", "train_runtime", "total_flos", "train_samples_per_second", "train_steps_per_second"):
        assert backfilled.raw["summary"][key] == logged.raw["summary"][key]
    assert [row["_step"] for row in backfilled.raw["rows"]] == list(range(len(log_history(folder / "output"))))


def test_two_eval_sets_with_odd_keys_and_values_arrive_whole(tracker, live):
    folder = live("multi_eval") / "output"
    assert outcomes(trainer_sync.push(folder, tracker.to)) == ["created"]
    flat = [
        {key: value for key, value in row.items() if isinstance(value, int | float)}
        | {f"{k}/{a}/{b}": v for k in row if k.endswith("per_class") for a in row[k] for b, v in row[k][a].items()}
        for row in log_history(folder)
    ]
    expected, [run] = curves_of(flat), tracker.runs()
    assert sorted(run.curves.values()) == sorted(expected.values())
    changed = {name for name in expected if run.curves.get(name) != expected[name]}
    assert changed == (
        {name for name in expected if "@" in name or "(" in name} if isinstance(tracker, Mlflow) else set()
    )
    [back] = trainer_sync.read(tracker.to, match="multi-eval", from_project=getattr(tracker, "experiment", ()))
    assert set(back.history.names) == set(expected)
    assert (10, "eval/wiki_confusion", [[5, 3], [2, 6]]) in back.texts


def test_a_row_of_over_a_thousand_awkward_keys_arrives(tracker):
    history = [{"step": 61010 + at} | {f"memory(GiB)/{key}": key + at / 2 for key in range(1100)} for at in range(2)]
    report = trainer_sync.push(save("out", history), tracker.to)
    assert outcomes(report) == ["created"]
    if tracker.to.startswith("mlflow:http"):  # reading each history would take 1,100 requests
        latest = tracker.client.get_run(report.runs[0].run_id).data.metrics
        assert sorted(latest.values()) == [key + 0.5 for key in range(1100)]
    else:
        assert outcomes(trainer_sync.verify("out", tracker.to)) == ["identical"]
        assert sorted(tracker.runs()[0].curves.values()) == sorted(curves_of(history).values())


def test_the_hub_token_and_this_machines_paths_reach_no_destination_report_or_log(live, standin, tmp_path):
    folder = live("basic") / "output"
    assert b"DUMMY" in (folder / "training_args.bin").read_bytes()
    (folder / "args.json").write_text('{"hub_token": "hf_DUMMYDUMMYDUMMY"}')
    everywhere = ["wandb", "tensorboard:to/board", "mlflow:sqlite:///to/mlflow.db", "wandb-offline:to", "parquet:to/pq"]
    result = cli("push", folder, *(f"--to={to}" for to in everywhere), "--files", "--debug")
    assert result.returncode == 0
    [run] = standin.runs.values()
    stored = b"".join([*snapshot("to").values(), *run.files.values(), json.dumps(standin.calls).encode()])
    assert b"<HUB_TOKEN>" in stored
    assert "DUMMY" not in result.stdout + result.stderr
    assert b"DUMMY" not in stored
    assert str(tmp_path / "live").encode() not in stored

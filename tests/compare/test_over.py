"""Runs taken together over a param, and the choice of columns."""

import csv
import math
import random
import statistics
from pathlib import Path

import numpy as np
import pytest

import trainer_sync
from tests.compare.test_show import own_logger, show, shown  # noqa: F401
from tests.support import save
from trainer_sync.api import read_each
from trainer_sync.compare.board import Ranking
from trainer_sync.compare.comparison import board_of, read_rows
from trainer_sync.compare.curves import Curves


def run(name, losses, **params):
    by_step = losses if isinstance(losses, dict) else dict(enumerate(losses, 1))
    history = [{"step": step, "eval_loss": loss} for step, loss in by_step.items()]
    save(f"tree/{name}", history, max_steps=3, side={"config.json": params | {"output_dir": name}})


def groups(*over):
    settings = shown("tree", *(word for name in over for word in ("--over", name)))["settings"]
    return sorted(sorted(member["name"] for member in setting["runs"]) for setting in settings)


def table(*arguments):
    assert show("tree", *arguments, "--out", "t.csv").exit_code == 0
    return list(csv.DictReader(Path("t.csv").read_text().splitlines()))


def test_settings_are_ranked_by_their_mean_with_the_sample_deviation():
    generator = random.Random(0)
    losses = {lr: [[generator.gauss(level, 1) for _ in range(3)] for _ in range(4)] for lr, level in ((1, 9), (2, 5))}
    losses[1][0][1] = -1  # the best run is of the worse setting
    for lr, runs in losses.items():
        for seed, curve in enumerate(runs):
            run(f"{lr}-{seed}", curve, lr=lr if seed else f"{lr}.0", seed=seed)
    rows = table("--over", "seed")
    assert [(float(row["lr"]), row["runs"]) for row in rows] == [(2, "4"), (1, "4")]
    for row in rows:
        for part, pick in (("last", lambda curve: curve[-1]), ("best", min)):
            values = list(map(pick, losses[float(row["lr"])]))
            assert float(row[f"eval/loss {part} mean"]) == pytest.approx(statistics.mean(values), rel=1e-14)
            assert float(row[f"eval/loss {part} std"]) == pytest.approx(statistics.stdev(values), rel=1e-14)


def test_a_seed_that_diverged_does_not_flatter_its_setting():
    for name, losses in {"a1": [0.1], "a2": [math.nan], "b1": [2, 3], "b2": [4, math.nan], "c1": [5]}.items():
        run(name, losses, lr=name[0], seed=name[1])
    figures = [
        [row[f"eval/loss {part}"] for part in ("last mean", "best mean", "best std")] for row in table("--over=seed")
    ]
    assert figures == [["nan", "3.0", str(math.sqrt(2))], ["5.0", "5.0", ""], ["nan", "nan", "nan"]]


def test_the_zero_that_a_trainer_logs_for_nan_is_nan_in_a_mean():
    for seed, last in enumerate([{"loss": 0.1, "grad_norm": 1}, {"loss": 0.0, "grad_norm": math.nan}]):
        save(f"tree/{seed}", [{"step": 1, "loss": 1 + seed}, {"step": 2, **last}], side={"config.json": {"seed": seed}})
    board = trainer_sync.leaderboard("tree", over="seed")
    assert (math.isnan(board["train/loss last mean"][0]), board["train/loss best mean"][0]) == (True, 1.05)
    assert any("NaN" in note for note in board.attrs["notes"])


def test_runs_of_two_projects_are_two_settings():
    for seed, project in enumerate("aabb"):
        run(str(seed), [seed], seed=seed)
        trainer_sync.push(f"tree/{seed}", "parquet:archive", project=project)
    assert trainer_sync.leaderboard("archive", over="seed")["name"].tolist() == ["project=a", "project=b"]


def test_a_mean_curve_invents_no_value_and_uneven_ends_are_said():
    run("a", {1: 1, 2: 2, 4: 7}, seed=1)
    run("b", {1: 3, 3: 5, 4: math.nan, 5: 9}, seed=2)
    ranking, curves = Ranking(over=["seed"]), Curves(("eval_loss",), "step", 0, False, "step")
    [row] = board_of(read_rows(read_each("tree", {}), ranking, curves), ranking, curves).rows
    [curve], [line] = row.curves, row.lines
    np.testing.assert_equal([curve.steps, curve.runs], [[1, 2, 3, 4, 5], [2, 1, 1, 2, 1]])
    np.testing.assert_equal([curve.values, curve.std], [[2, 2, 5, math.nan, 9], [math.sqrt(2), *[math.nan] * 4]])
    assert (line.x.tolist(), line.hidden, line.band[1][0]) == ([1, 2, 3, 5], 1, 2 + math.sqrt(2))
    assert "a at 4, b at 5" in show("tree", "--over", "seed").stdout


@pytest.mark.parametrize(
    ("runs", "over", "expected"),
    [
        ({"a": {"seed": 1, "data_seed": 1}, "b": {"seed": 2, "data_seed": 2}}, ["seed"], ["a", "b"]),
        ({"a": {"seed": 1, "data_seed": 1}, "b": {"seed": 2, "data_seed": 2}}, ["*seed"], ["ab"]),
        ({"a": {"seed": 1, "fold": 1}, "b": {"seed": 1, "fold": 2}}, ["seed,fold"], ["ab"]),
        ({"a": {"seed": 1, "r": 8}, "b": {"seed": 2}, "c": {}, "d": {}}, ["seed"], ["a", "b", "c", "d"]),
        ({"a": {"seed": 1, "exp_name": "ppo"}, "b": {"seed": 2, "exp_name": "dqn"}}, ["seed"], ["a", "b"]),
        (
            {"a": {"seed": 1, "target_modules": ["q", "v"]}, "b": {"seed": 2, "target_modules": ["v", "q"]}},
            ["seed"],
            ["ab"],
        ),
        ({name: {"seed": int(name[1])} for name in ("x1", "x2", "y1", "y2")}, ["seed"], ["x1x2", "y1y2"]),
        ({"a": {"seed": 1, "data": "1.1"}, "b": {"seed": 2, "data": "1.10"}}, ["seed"], ["a", "b"]),
        ({"a": {"seed": 1}, "b": {"seed": 2, "resume_from_checkpoint": "b/checkpoint-1"}}, ["seed"], ["ab"]),
        ({"a": {"seed": 1}, "b": {"seed": 2, "resume_from_checkpoint": "gpt/checkpoint-1"}}, ["seed"], ["a", "b"]),
        ({"a": {"seed": 1}, "b": {"seed": 1}, "c": {"seed": 2}}, ["seed"], ["abc"]),
    ],
)
def test_only_runs_that_are_known_to_agree_are_one_setting(runs, over, expected):
    for at, (name, params) in enumerate(runs.items()):
        run(name, [at + 1], **params)
    assert ["".join(names) for names in groups(*over)] == expected


def test_python_gets_the_table_its_notes_its_files_and_the_mean_curves():
    for name, losses in {"a1": [4, 2], "a2": [6, 3, 1], "b1": [9]}.items():
        run(name, losses, lr="0.5" if name[0] == "a" else 1, seed=int(name[1]))
    board = trainer_sync.leaderboard("tree", over="seed", out="own.csv")
    assert board[["lr", "runs", "eval/loss best mean"]].to_numpy().tolist() == [[0.5, 2, 1.5], [1, 1, 9]]
    assert any("different steps" in note for note in board.attrs["notes"])
    table("--over", "seed")
    assert Path("own.csv").read_bytes() == Path("t.csv").read_bytes()
    runs = trainer_sync.leaderboard(trainer_sync.read("tree"), sort="eval_loss", top=2)
    assert runs[["name", "eval/loss best step"]].to_numpy().tolist() == [["a2", 3], ["a1", 2]]
    means = trainer_sync.frame("tree", over="seed").query("setting == 'lr=0.5'")
    assert means[["step", "runs", "mean"]].to_numpy().tolist() == [[1, 2, 5], [2, 2, 2.5], [3, 1, 1]]


def test_the_flag_is_mentioned_only_where_runs_differ_in_nothing_but_their_seed():
    run("a", [1], seed=1, lr=1)
    run("b", [2], seed=2, lr=2)
    assert "--over" not in show("tree").stdout
    run("c", [3], seed=3, lr=2)
    assert "--over seed" in show("tree").stdout


def test_columns_are_those_chosen_in_their_order_in_files_and_in_the_terminal():
    run("a", [3, 1, 2], seed=1, same="x")
    columns = ("--columns", "eval_loss:best,same", "--columns", "eval/*:step")
    assert table(*columns) == [{"name": "a", "eval/loss best": "1.0", "same": "x", "eval/loss best step": "2"}]
    assert show("tree", *columns).stdout.splitlines()[1].split() == ["a", "1", "x", "2"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--over", "sead"], "seed?"),
        (["--columns", "eval_los"], "eval/loss"),
        (["--columns", "seed", "--json"], "--columns"),
        (["--columns", "eval_loss:step", "--over", "seed"], "no best step"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(arguments, said):
    run("a", [1], seed=1)
    result = show("tree", *arguments)
    assert (result.exit_code, said in result.stderr) == (2, True)

"""The leaderboard and its files."""

import csv
import json
import logging
import math
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import trainer_sync
from tests.support import rows, save
from trainer_sync.cli.commands import app
from trainer_sync.compare.curves import Curves
from trainer_sync.compare.traces import smoothed

NASTY = ["=cmd()", "a|b", "@SUM(1)", "-2+3", "x;=1", "_a_ *b* [c](d) <i> `e` &amp; $f$ \\", "模型"]


def show(*arguments, columns=200):
    return CliRunner().invoke(app, ["show", *map(str, arguments)], env={"COLUMNS": str(columns)})


def shown(*arguments):
    return json.loads(show(*arguments, "--json").stdout)


def run(name, losses, *, config=None, metric="eval_loss", **fields):
    history = [{"step": 10 * at, "epoch": at, metric: loss} for at, loss in enumerate(losses, 1)]
    return save(f"tree/{name}", history, max_steps=30, side={"config.json": config or {}}, **fields)


def checkpoint(folder, losses, weights="model.safetensors"):
    history = [{"step": 10 * at, "epoch": at, "eval_loss": loss} for at, loss in enumerate(losses, 1)]
    (save(folder / f"checkpoint-{10 * len(losses)}", history, max_steps=30) / weights).touch()


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    """The command takes over the package's logger, which other tests listen to."""
    log = logging.getLogger("trainer_sync")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))


def test_a_row_has_the_params_that_differ_the_best_step_and_whether_its_checkpoint_exists():
    checkpoint(run("a", [3, 1.5, 2], config={"lr": 1e-4, "same": 1, "output_dir": "a"}), [3, 1.5])
    checkpoint(run("b", [1, 4], config={"lr": "0.0002", "same": "1.0", "output_dir": "b"}), [1], "optimizer.pt")
    run("c", [math.nan, 2, math.nan], config={"lr": 3e-4})
    run("d", [math.nan])
    assert [line.split() for line in show("tree", "--sort", "eval_loss").stdout.splitlines()] == [
        ["eval/loss"],
        ["name", "status", "progress", "lr", "last", "best", "step", "checkpoint"],
        ["b", "incomplete", "20/30", "0.0002", "4", "1", "10", "no", "weights"],
        ["a", "finished", "30/30", "0.0001", "2", "1.5", "20", "yes"],
        ["c", "finished", "30/30", "0.0003", "nan", "2", "20", "no"],
        ["d", "incomplete", "10/30", "-", "nan", "-", "-", "-"],
    ]


def test_the_checkpoint_of_another_attempt_is_not_this_runs():
    checkpoint(run("a", [3, 1, 2]), [5, 4])
    best = {each["name"]: each["best"] for each in shown("tree")["runs"]}
    assert (best["a"]["step"], best["a"]["checkpoint_exists"]) == (20, False)
    assert best["a@checkpoint-20"]["checkpoint"] == str(Path("tree/a/checkpoint-20").resolve())


@pytest.mark.parametrize(
    ("metric", "sort", "order"),
    [("eval_f1", "f1", "ba"), ("eval_f1", "eval/f1:min", "ba"), ("eval_wer", "wer", "ba"), ("kl", "kl:max", "ba")],
)
def test_sort_ranks_by_the_best_value_and_not_the_last(metric, sort, order):
    run("a", [5, 5, 5], metric=metric)
    run("b", [9, 1, 5], metric=metric)
    run("_without", [1], metric="other")
    assert [each["name"] for each in shown("tree", "--sort", sort)["runs"]] == [*order, "_without"]


@pytest.mark.parametrize("metric", ["metrics/mAP50-95(B)", "metrics/mAP_0.5", "map_50", "mAP@0.5:0.95"])
def test_a_detectors_mean_average_precision_is_best_where_highest(metric):
    for name, value in (("a", 0.2), ("b", 0.7)):
        Path(f"{name}.csv").write_text(f"epoch,loss,{metric}\n1,1.5,{value}\n")
    assert [each["name"] for each in shown("a.csv", "b.csv", "--sort", metric)["runs"]] == ["b", "a"]


def test_the_trainers_own_choice_leads_and_says_which_way_is_best():
    run("a", [1, 2, 3], metric="eval_drift", best_metric=1)
    run("b", [4, 0, 4], metric="eval_drift", best_metric=0)
    found = shown("tree", "--top", "1")
    assert (found["main_metrics"], found["runs"][0]["name"]) == ([{"name": "eval/drift", "better": "min"}], "b")


def test_the_zero_that_a_trainer_logs_for_a_nan_loss_does_not_win():
    save("tree/diverged", [{"step": 1, "loss": 2.0, "grad_norm": 1.0}, {"step": 2, "loss": 0, "grad_norm": math.nan}])
    save("tree/sound", [{"step": 1, "loss": 1.0, "grad_norm": 1.0}])
    assert [(it["name"], it["best"]["value"]) for it in shown("tree", "--sort", "loss")["runs"]] == [
        ("sound", 1.0),
        ("diverged", 2.0),
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--sort eval/los", "No run has the metric eval/los. Did you mean eval/loss"),
        ("--plot loss --plot lr --plot nope", "No run has the metric lr. Did you mean train/learning_rate"),
        ("--sort learning_rate", "Use --sort learning_rate:min or --sort learning_rate:max"),
        ("--out missing/a.csv", "there is no folder missing"),
        ("--plot loss --smooth 1", "--smooth is a weight"),
        ("--x epoch", "are for curves"),
        ("--log-y --out a.csv", "are for curves"),
        ("--plot loss --json", "--json prints no curves"),
        ("--verbose --json", "--verbose is for the table"),
        ("--verbose --plot loss", "--verbose is for the table"),
        ("--verbose --out a.md", "--verbose is for the table"),
        ("tree.csv --out tree.csv", "is a source too"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(arguments, said):
    result = show(save("out", rows(5)), *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_narrow_terminal_gets_tables_that_fit_and_names_the_params_left_out():
    for at in range(3):
        config = {f"a_long_param_name_{key}": at for key in range(9)}
        save(f"tree/a-sweep-with-a-very-long-name-lr-{at}", rows(10, seed=at), side={"config.json": config})
    text = show("tree", columns=80).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "Other params that differ: a_long_param_name_3," in text
    assert show("tree", "--verbose", columns=80).stdout.count("a_long_param_name_") == 9


def nasty_tree():
    for at, name in enumerate(NASTY):
        run(f"{at}", [at + 0.1 + 0.2, -at], config={"title": name, "shift": -at})
    return "tree", "--name", "{params[title]}"


def test_a_spreadsheet_gets_exact_numbers_and_no_formula():
    assert show(*nasty_tree(), "--out", "table.csv").exit_code == 0
    with Path("table.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    texts = ["'=cmd()", "a|b", "'@SUM(1)", "'-2+3", "x;'=1", *NASTY[5:]]
    assert [row["name"] for row in table] == [row["title"] for row in table] == texts
    assert [table[2][key] for key in ("shift", "eval/loss best", "step", "max steps")] == ["-2", "-2.0", "20", "30"]


def test_markdown_renders_every_name_as_the_text_that_it_is():
    assert show(*nasty_tree(), "--out", "table.md").exit_code == 0
    html = MarkdownIt("commonmark").enable("table").render(Path("table.md").read_text(encoding="utf-8"))
    body = ElementTree.fromstring(html).find("tbody")
    assert [(row[0].text, len(row[0]), len(row)) for row in body] == [(name, 0, 9) for name in NASTY]


def test_a_picture_has_a_panel_for_each_metric_and_every_name_as_text():
    assert show(*nasty_tree(), "--out", "a.svg", "--out", "a.png", "--x", "epoch", "--smooth", "0.5").exit_code == 0
    texts = {node.text for node in ElementTree.parse("a.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert texts >= {*NASTY, "eval/loss", "epoch"}
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_a_picture_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in show(save("out", rows(2)), "--out", "a.png").stderr


def test_smoothing_starts_at_the_first_value_and_thinning_keeps_a_spike():
    assert smoothed(np.array([4.0, 1.0, 1.0]), 0.5).tolist() == pytest.approx([4, 2, 10 / 7])
    history = [{"step": step, "loss": 99.0 if step == 4321 else 1 / step} for step in range(1, 9001)]
    curves = Curves(("loss",), "step", 0, False, "step")
    [line] = map(curves.line, curves.of(trainer_sync.read(save("out", history))[0]))
    assert (len(line.y) <= 2002, line.x[line.y.argmax()], line.x[0], line.x[-1]) == (True, 4321, 1, 9000)


def test_a_tree_shows_a_run_that_has_only_event_files_and_no_run_twice(live):
    for scenario in ("paced", "basic", "diverged"):
        shutil.copytree(live(scenario) / "output", f"tree/{scenario}")
    shutil.move("tree/basic/runs", "tree/logging_dir")
    shutil.move("tree/diverged/runs", "tree/died")
    shutil.rmtree("tree/diverged")
    names = [each["name"] for each in shown("tree")["runs"]]
    assert names == ["basic", "paced", "diverged"]
    # The evaluation after training has timings of its own.
    assert "only_in_other_record" in [note.kind for note in trainer_sync.read("tree", recover=False)[0].notes]
    max(Path("tree/logging_dir").rglob("events.*")).unlink()
    assert "1 other record of these runs left out: tree/logging_dir" in show("tree").stdout
    assert [each.name for each in trainer_sync.read("tree")] == names


def test_a_log_is_a_run_unless_it_is_another_runs_even_if_one_seed_made_both():
    def log(folder, name, history):
        Path(folder).mkdir(parents=True, exist_ok=True)
        lines = (json.dumps(row | {"loss": round(row["loss"], 4)}) + "\n" for row in history if "loss" in row)
        Path(folder, name).write_text("".join(lines))

    save("tree/a/out", rows(20))
    log("tree/a", "attempt.jsonl", rows(8))
    log("tree/logs", "whole.jsonl", rows(20))
    log("tree/died", "early.jsonl", rows(8))
    log("tree/other", "seed.jsonl", rows(20, seed=1))
    assert [each["source"] for each in shown("tree")["runs"]] == [
        "tree/a/out",
        "tree/died/early.jsonl",
        "tree/other/seed.jsonl",
    ]

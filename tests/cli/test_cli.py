"""The command as a user meets it."""

import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from tests.support import COMMAND, awkward, cli, rows, save, snapshot
from trainer_sync import __version__, api
from trainer_sync.callback import SyncCallback
from trainer_sync.cli.commands import app
from trainer_sync.cli.help import EXAMPLES, OPTION_GROUPS, PROGRAM
from trainer_sync.options import Options

SDKS = {"mlflow", "wandb", "tensorboard", "sqlalchemy", "pyarrow", "fsspec", "torch", "transformers"}


def imported(*arguments):
    trace = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return {line.rpartition("|")[2].strip() for line in trace.splitlines() if line.startswith("import time:")}


def test_help_and_a_push_to_tensorboard_import_no_sdk():
    assert "typer" in imported("--help")
    assert not (imported("--help") | imported("push", "--help")) & (SDKS | {"numpy"})
    assert not imported("push", save("out", rows(2)), "--to", "tensorboard") & SDKS


def test_the_examples_in_the_help_use_real_commands_and_flags():
    commands = typer.main.get_command(app).commands
    assert EXAMPLES.keys() == {PROGRAM, *commands}
    for examples in EXAMPLES.values():
        for name, *arguments in map(shlex.split, examples.values()):
            commands[name].make_context(name, arguments)  # raises on an unknown flag or a bad value


def test_the_help_fits_80_columns_and_lists_each_command_and_option_once():
    def page(*words):
        text = CliRunner().invoke(app, [*words, "--help"], prog_name=PROGRAM, terminal_width=78).stdout
        assert max(map(len, text.splitlines())) <= 80
        return text

    commands = typer.main.get_command(app).commands
    assert sorted(re.findall(r"(?m)^  (\w+)  ", page())) == sorted(commands)
    listed = {name: re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", page(name)) for name in commands}
    for name, command in commands.items():
        flags = [param.opts[0] for param in command.params if param.param_type_name == "option"]
        assert sorted(listed[name]) == sorted([*flags, "--help"])
    assert listed["push"][0] == "--to"
    assert set(" ".join(OPTION_GROUPS.values()).split()) <= set(listed["push"])


def test_version_and_completion():
    assert cli("--version").stdout == f"trainer-sync {__version__}\n"
    asking = {"_TRAINER_SYNC_COMPLETE": "complete_bash", "COMP_WORDS": "trainer-sync ver", "COMP_CWORD": "1"}
    assert cli(env=asking).stdout.split() == ["verify"]


def test_the_json_report_is_alone_on_standard_output():
    result = cli("push", save("out/sft", rows(2)), "--to", "tensorboard:board", "--json")
    report = json.loads(result.stdout)
    assert report["runs"][0].pop("notes")[0].startswith("wall times are estimates")
    assert (report["version"], report["dry_run"]) == (1, False)
    place = {"name": "sft", "source": "out/sft", "destination": "tensorboard:board", "run_id": "sft", "url": None}
    assert report["runs"][0].items() >= (place | {"outcome": "created", "points": 6, "sent": 6, "error": None}).items()
    assert (result.returncode, result.stderr) == (0, "[1/1] sft -> tensorboard:board: created\n")


def test_a_push_ends_with_the_command_that_shows_it():
    assert "tensorboard --logdir 'my board'" in cli("push", save("out", rows(2)), "--to", "tensorboard:my board").stdout


def test_a_terminal_gets_a_progress_bar():
    leader, follower = os.openpty()
    command = [*COMMAND, "push", save("out", rows(2)), "--to", "tensorboard"]
    subprocess.run(command, stderr=follower, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True)
    assert "━" in os.read(leader, 2**16).decode(errors="ignore")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("push nowhere --to tensorboard", "nowhere: no such file or folder"),
        ("push empty --to tensorboard", "empty holds no trainer_state.json"),
        ("push out/config.json --to tensorboard", "is not a Trainer state"),
        ("push cut.json --to tensorboard", "cut.json is cut off"),
        ("push out --to neptune", "Unknown destination 'neptune'. Choose from: mlflow, parquet, tensorboard, trackio"),
        ("push comet:x --to tensorboard", "no source is called 'comet'"),
        ("push out --to parquet", "parquet needs a folder"),
        ("push out --to tensorboard:out", "both source and destination"),
        ("push out --to tensorboard --tag team", "--tag takes NAME=VALUE"),
        ("push out --to tensorboard --start-time yesterday", "--start-time takes a date"),
        ("push out --to tensorboard --match nothing", "No run matches"),
        ("push out", "Missing option '--to'"),
        ("show mlflow:sqlite:///typo.db", "no such file"),
        ("show out --out table.xlsx", "must end in .csv"),
        ("show out --plot nope", "No run has the metric nope. out has train/epoch"),
    ],
)
def test_bad_usage_or_nothing_to_read_is_status_2_and_changes_nothing(arguments, said):
    save("out", rows(2), side={"config.json": {"a": 1}})
    Path("empty").mkdir()
    Path("cut.json").write_text('{"log_history": [')
    before = sorted(Path().rglob("*"))
    result = cli(*arguments.split())
    assert (result.returncode, sorted(Path().rglob("*"))) == (2, before)
    assert said in result.stderr


def test_one_bad_run_is_named_and_the_others_go_through():
    save("tree/good", rows(2))
    (save("tree/lfs", []) / "trainer_state.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = cli("push", "tree", "--to", "tensorboard")
    assert result.returncode == 1
    assert "1 created, 1 failed." in result.stdout
    assert "Error in lfs: tree/lfs/trainer_state.json is a Git LFS pointer" in result.stderr
    assert "Traceback" in cli("push", "tree", "--to", "tensorboard", "--debug").stderr


def test_verify_is_status_1_for_a_missing_run_and_a_dry_run_creates_nothing():
    save("out", rows(2))
    everywhere = [word for to in ("tensorboard", "mlflow", "wandb-offline", "parquet:pq") for word in ("--to", to)]
    assert "4 created. Dry run" in cli("push", "out", *everywhere, "--dry-run").stdout
    assert cli("verify", "out", *everywhere).returncode == 1
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_a_destination_inside_the_source_is_not_scanned():
    cli("push", save("out", rows(2)), "--to", "tensorboard:logs/first")
    for outcome in ("1 created.", "1 unchanged."):
        assert outcome in cli("push", "tensorboard:logs", "--to", "tensorboard:logs/copy").stdout


def test_names_with_paths_markup_and_escapes_stay_text():
    nasty = "../../[bold red]x\x1b]0;owned\x07'\"<b>"
    save("a/b/out", [{"step": 1, nasty: 1.0}])
    before = snapshot(".")
    pushed = cli("push", "a/b/out", "--to", "tensorboard:a/b/board", "--name", nasty)
    assert all(Path("a/b/board") in path.parents for path in snapshot(".").keys() - before.keys())
    shown = [cli("show", "tensorboard:a/b/board", *more) for more in ([], ["--plot", "*"])]
    for result in (pushed, *shown):
        assert "[bold red]x\\x1b]0;owned\\x07" in result.stdout
        assert "\x1b" not in result.stdout + result.stderr


def test_show_lists_many_runs_and_details_one():
    save("tree/a", awkward(), best_metric=0.04)
    save("tree/b", rows(5), max_steps=5)
    assert [line.split() for line in cli("show", "tree").stdout.splitlines()[2:4]] == [
        ["a", "finished", "100/100", "0.039933", "0.039933", "100", "no"],
        ["b", "finished", "5/5", "0.28571", "0.28571", "5", "no"],
    ]
    details = [line.split() for line in cli("show", "tree/a").stdout.splitlines()]
    assert ["train/rewards/chosen", "3", "nan", "4.5", "4.5", "2", "!!▁"] in details
    assert ["train/loss", "3", "-0", "0.3", "-0", "0", "▁█▁"] in details


def test_show_json_is_strict_json():
    text = cli("show", save("out", awkward()), "--json").stdout
    [run] = json.loads(text, parse_constant=pytest.fail)["runs"]
    [chosen] = [metric for metric in run["metrics"] if metric["name"] == "train/rewards/chosen"]
    assert (chosen["first"], chosen["last"], chosen["nan"], chosen["split"]) == ("NaN", 4.5, 2, "train")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_show_plots_several_runs_against_the_epoch_on_any_terminal(encoding):
    save("tree/a", rows(30))
    save("tree/é", awkward())
    result = cli(
        "show", "tree", "--plot", "loss", "--plot", "grad_norm", "--x", "epoch", env={"PYTHONIOENCODING": encoding}
    )
    assert result.returncode == 0
    assert "(epoch)" in result.stdout
    assert "o a: train/loss" in result.stdout
    assert "train/grad_norm (2 NaN or infinite points not drawn)" in result.stdout
    assert result.stdout.isascii() == (encoding == "ascii")


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("pyarrow", "out --to parquet:pq", "parquet"),
        ("distributed", "out --to tensorboard --scheduler 127.0.0.1:9", "dask"),
        ("s3fs", "s3://bucket/runs --to tensorboard", "s3"),
        ("psycopg psycopg2", "out --to mlflow:postgresql://127.0.0.1:9/db", "postgres"),
    ],
)
def test_a_missing_extra_names_the_install_command(module, arguments, extra):
    save("out", rows(1))
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({module.split()})); from trainer_sync.cli import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", program, "push", *arguments.split()], capture_output=True, text=True)
    assert result.returncode == 2
    assert f'pip install ".[{extra}]"' in result.stderr


@pytest.mark.parametrize(
    ("verb", "function", "own"),
    [
        ("read", api.read, set()),
        ("read", api.frame, {"params", "wide", "over"}),
        ("read", api.leaderboard, {"sort", "top", "over", "columns", "out", "plot", "x", "smooth", "log_y"}),
        ("verify", api.verify, set()),
        ("push", api.push, set()),
        ("remove", api.remove, set()),
        ("callback", SyncCallback, {"interval", "timeout"}),
    ],
)
def test_a_function_has_a_real_keyword_for_each_declared_option(verb, function, own):
    assert inspect.signature(function).parameters.keys() - {"source", "to"} == Options.of(verb).keys() | own

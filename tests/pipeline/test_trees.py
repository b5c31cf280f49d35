"""A bare path yields every run in it once, for every command, and what is in none of them is on the ledger."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing as closed
from pathlib import Path

import numpy as np
import pytest
from tensorboard.plugins.text.summary_v2 import text_pb
from typer.testing import CliRunner

import trainer_sync
from tests.backends.tensorboard.test_event_assets import event, scalar, shown, tensor, write
from tests.backends.wandb.test_folders import write as wandb_run
from tests.consoles import Job, put
from tests.support import closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.cli.commands import app

BOARD = "tensorboard:board"


def events(folder, history, *more, **arguments):
    """As the Trainer's callback writes them."""
    logged = [event(0, *text_pb("args/text_summary", json.dumps(arguments)).value)] if arguments else []
    for name, points in curves_of(history).items():
        logged += [scalar(step, float(value), name) for step, value in points]
    return write(f"{folder}/events.out.tfevents.1", *sorted([*logged, *more], key=lambda each: each.step))


def table(path, history):
    lines = [f"{row['step']},{row['loss']}\n" for row in history if "loss" in row]
    return put(path, "step,loss\n" + "".join(lines))


def trained(folder, history, **arguments):
    return save(folder, history, side={"training_args.bin": arguments} if arguments else None)


def names(source="tree", **options):
    return sorted(run.name for run in trainer_sync.read(source, **options))


def kinds(run):
    return [note.kind for note in run.notes]


def missing(source, **options):
    assert trainer_sync.push(source, BOARD, all=True, **options).ok
    [verdict] = trainer_sync.verify(source, BOARD, all=True, **options).verdicts
    assert verdict.everything == (not verdict.missing)
    return verdict.missing


@pytest.fixture
def mixed():
    save("tree/sft", rows(5))
    events("tree/sft/runs/now", rows(5))
    events("tree/vision", rows(4, seed=1))
    table("tree/keras/history.csv", rows(3, seed=2))
    return ["keras/history", "sft", "vision"]


def test_every_command_finds_the_same_runs_in_a_tree_of_several_kinds(mixed):
    listed = json.loads(CliRunner().invoke(app, ["show", "tree", "--json"]).stdout)["runs"]
    assert names() == sorted(run["name"] for run in listed) == mixed
    for command, outcome in (("push", "created"), ("verify", "identical"), ("remove", "removed")):
        report = getattr(trainer_sync, command)("tree", BOARD)
        assert sorted((entry.name, entry.outcome) for entry in report.runs) == [(name, outcome) for name in mixed]


def test_a_tree_of_several_kinds_arrives_whole_and_a_stray_file_keeps_it(mixed):
    assert missing("tree") == {}
    held = [shown(folder) for folder in Path("board").iterdir() if folder.is_dir()]
    assert sorted(len(run[tag][1]) for run in held for tag in ("train/loss", "loss") if tag in run) == [3, 4, 5]
    put("tree/notes.org", "x")
    put("tree/keras/plot.gif", "x")
    put("tree/.DS_Store", "x")
    assert missing("tree") == {"unknown": 2}


def test_a_tree_is_not_everything_when_one_kind_was_pushed(mixed):
    trainer_sync.push("trainer:tree", BOARD, all=True)
    assert trainer_sync.verify("tree", BOARD, all=True).verdicts[0].missing == {"runs": 2}


def test_runs_below_anothers_folder_are_found_and_are_no_stray_files_of_it():
    save("tree", rows(5))
    save("tree/distilled", rows(5, seed=1))
    events("tree/probe", rows(5, seed=2))
    table("tree/baseline/history.csv", rows(5, seed=3))
    assert names() == ["baseline/history", "distilled", "probe", "tree"]
    assert missing("tree") == {}


def test_a_folder_of_states_under_other_names_is_a_tree_of_runs():
    states = [json.dumps({"global_step": 5, "log_history": rows(5, seed=seed)}, indent=2) for seed in range(4)]
    put("tree/dpo.json", states[0])
    put("tree/titled.txt", "My second try\n\n" + states[1])
    put("tree/cells.txt", "".join(f"| {line} |\n" for line in states[2].splitlines()))
    put("tree/old/trainer_state (1).json", states[3])
    put("tree/prompts.json", '{"prompts": ["a"]}')
    found = {run.name: curves_in(run) for run in trainer_sync.read("tree")}
    order = ("dpo", "titled", "cells", "old/trainer_state (1)")
    assert found == {name: curves_of(rows(5, seed=seed)) for seed, name in enumerate(order)}
    assert missing("tree") == {"unknown": 1}


def test_the_records_of_a_job_in_three_trackers_make_one_run_whichever_are_left(live):
    folder = live("paced")
    (folder / "wallclock.jsonl").unlink()
    [run] = trainer_sync.read(folder)
    assert (run.id, kinds(run).count("other_record")) == (None, 2)
    shutil.rmtree(folder / "output")
    [run] = trainer_sync.read(folder)
    assert (run.id.partition(":")[0], kinds(run).count("other_record")) == ("wandb", 1)


def test_a_trackers_run_of_another_job_is_a_run_of_the_tree(live):
    folder = live("basic")
    assert [run.id for run in trainer_sync.read(folder)] == [None]
    shutil.copy(live("paced") / "mlflow.db", folder / "mlflow.db")
    [other] = trainer_sync.read(folder / "mlflow.db")
    assert [run.id for run in trainer_sync.read(folder)] == [None, other.id]


def test_what_only_a_part_has_is_named_and_keeps_the_tree():
    save("tree/out", rows(10))
    events("tree/logging_dir", rows(10), *(scalar(step, 0.25, "eval/bleu") for step in (5, 10)))
    [run] = trainer_sync.read("tree")
    assert "only_in_other_record" in kinds(run)
    assert missing("tree") == {"points": 2}
    assert trainer_sync.verify("tree", BOARD).ok


@pytest.mark.parametrize(
    ("history", "arguments"),
    [
        pytest.param(rows(10, bend=8), {}, id="it takes another course"),
        pytest.param(rows(2), {}, id="it shares too little"),
        pytest.param(rows(6), {"weight_decay": 0.2}, id="it has another setting"),
        pytest.param(rows(6), {"output_dir": "b"}, id="it has another folder"),
        pytest.param(rows(20), {}, id="it goes on past the end"),
        pytest.param([*rows(10), closing(10, runtime=51)], {}, id="it took another time"),
    ],
)
def test_a_sibling_with_the_same_seed_is_a_run_of_its_own(history, arguments):
    trained("tree/a", [*rows(10), closing(10)], output_dir="a", weight_decay=0.1)
    events("tree/b", history, **arguments)
    assert names() == ["a", "b"]


def test_a_long_job_is_no_part_of_a_sibling_that_died_at_its_first_step():
    save("tree/a", rows(1))
    events("tree/b", rows(30))
    assert names() == ["a", "b"]


@pytest.mark.parametrize("history", [rows(6), rows(9, bend=6)], ids=["stopped", "diverged"])
def test_jobs_that_each_have_an_output_in_a_folder_of_their_own_are_two(history):
    trained("tree/1/output", rows(10), output_dir="output")
    events("tree/2/output/runs/now", history, output_dir="output")
    assert len(names()) == 2


def test_a_beginning_that_two_jobs_share_is_neithers_part():
    save("tree/a", rows(10))
    save("tree/b", rows(10, bend=8))
    events("tree/c", rows(5))
    assert names() == ["a", "b", "c"]


def test_in_a_sweep_with_one_seed_each_log_is_a_part_of_the_run_beside_it():
    job = Job().train()
    for number in range(6):
        job.save(f"tree/{number}/output")
        job.write(f"tree/{number}/train.log")
    runs = trainer_sync.read("tree")
    records = {run.name: [it.facts["record"] for it in run.notes if it.kind == "other_record"] for run in runs}
    assert records == {f"{number}/output": [f"tree/{number}/train.log"] for number in range(6)}


@pytest.mark.parametrize(("runtime", "expected"), [(1.25, ["out"]), (1.5, ["killed", "out"])])
def test_a_killed_attempt_is_told_from_a_killed_sibling_by_the_timings_that_a_resume_inherits(runtime, expected):
    def timed(history, seconds):
        return [row | {"eval_runtime": seconds} if "eval_loss" in row else row for row in history]

    save("tree/out", timed(rows(20), 1.25))
    put("tree/killed.jsonl", "".join(json.dumps(row) + "\n" for row in timed(rows(9, bend=7), runtime)))
    assert names() == expected
    assert missing("tree") == ({"files": 1} if len(expected) == 1 else {})


def test_equal_records_of_one_kind_stay_apart():
    save("tree/other", rows(5, seed=1))
    for name in "ab":
        events(f"tree/{name}", rows(5))
    assert names() == ["a", "b", "other"]


@pytest.mark.parametrize("copy", ["tensorboard:tree/board", "parquet:tree/archive", "wandb-offline:tree"])
def test_a_copy_beside_its_original_is_no_second_run_until_the_folder_has_another_job(copy):
    assert outcomes(trainer_sync.push(save("tree/out", rows(6)), copy)) == ["created"]
    save("tree/out", rows(10))
    assert [curves_in(run) for run in trainer_sync.read("tree")] == [curves_of(rows(10))]
    for history, length in ((rows(10, bend=5), 100), (rows(4), 4)):
        save("tree/out", history, max_steps=length)
        assert sorted(run.history.highest_step for run in trainer_sync.read("tree")) == sorted([history[-1]["step"], 6])


def test_a_log_that_cannot_be_read_fails_no_other_run_and_keeps_the_tree():
    save("tree/a", rows(5))
    Job(bars=False, seed=3).train().write("tree/b/train.log")
    assert outcomes(trainer_sync.push("tree", BOARD)) == ["created"]
    assert missing("tree") == {"runs": 1}


def test_a_cut_state_is_a_loss_although_an_older_checkpoint_arrives():
    save("out/checkpoint-10", rows(10))
    state = save("out", rows(20)) / "trainer_state.json"
    state.write_text(state.read_text()[:-40])
    assert outcomes(trainer_sync.push("out", BOARD)) == ["created"]
    assert outcomes(trainer_sync.verify("out", BOARD)) == ["different"]


def test_a_cut_state_of_an_older_checkpoint_costs_no_point_and_keeps_the_folder():
    save("out", rows(20))
    put("out/checkpoint-10/trainer_state.json", '{"log_history": [')
    assert missing("out") == {"unknown": 1}
    assert outcomes(trainer_sync.verify("out", BOARD)) == ["identical"]


def test_a_curve_that_only_the_runs_event_file_has_keeps_the_folder():
    save("out", [*rows(10), closing(10)])
    events("out/runs/now", [*rows(10), closing(10)])
    assert missing("out") == {}
    write("out/runs/now/events.out.tfevents.1", *(scalar(step, 0.25, "eval/bleu") for step in (3, 6, 9)))
    assert missing("out") == {"points": 3}


def test_later_points_in_an_event_file_keep_the_folder_until_they_are_recovered():
    save("out/checkpoint-5", rows(5))
    events("out/runs/now", rows(7))
    assert missing("out", recover=False) == {"points": 6}
    assert missing("out") == {}


def test_a_field_that_only_an_older_checkpoint_has_keeps_the_folder():
    save("out/checkpoint-5", rows(5), total_flos=5.0)
    save("out", rows(10), total_flos=10.0)
    assert missing("out") == {}
    save("out/checkpoint-5", rows(5), curriculum="easy")
    assert missing("out") == {"state fields": 1}


def test_a_setting_that_only_a_checkpoints_side_file_has_keeps_the_folder():
    save("out/checkpoint-5", rows(5), side={"config.json": {"dropout": 0.1, "layers": 2}})
    save("out", rows(10), side={"config.json": {"dropout": 0.2, "layers": 2}})
    assert missing("out") == {"params": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.jsonl", '{"step": 1, "loss": 0.5, "sample": "a rare answer", "counts": [7, 8]}\n'),
        ("job.csv", "step,loss,sample\n1,0.5,a rare answer\n"),
    ],
)
def test_the_text_in_a_log_arrives_with_a_plain_push(name, content):
    trainer_sync.push(put(name, content), BOARD)
    assert any(b"a rare answer" in file.read_bytes() for file in Path("board").rglob("*") if file.is_file())
    assert missing(name) == {}
    assert [file.read_text() for file in Path("board").rglob(name)] == [content]


def test_a_packed_log_gives_points_and_travels_as_it_is():
    put("job.csv.gz", gzip.compress(b"step,loss\n1,0.5\n"))
    assert missing("job.csv.gz") == {}


def at_speed(history, speed, since=0):
    return [row | {"tokens_per_second": speed if row["step"] >= since else 100} for row in history]


def warned(report):
    return [note.kind for run in report.runs for note in run.note_details if note.level == "warning"]


@pytest.mark.parametrize(("speed", "expected"), [(100, ["a"]), (900, ["a", "b"])])
def test_a_sibling_with_the_same_losses_at_another_speed_is_a_run_of_its_own(speed, expected):
    save("tree/a", at_speed(rows(10), 100))
    events("tree/b", at_speed(rows(10), speed))
    assert names() == expected


@pytest.mark.parametrize("folder", ["tree/b", "tree/a/runs/now"])
def test_speeds_that_only_another_record_has_keep_the_tree(folder):
    save("tree/a", at_speed(rows(10), 100))
    events(folder, at_speed(rows(10), 900, since=8))
    assert names() == ["a"]
    assert missing("tree") == {"points": 4}


def test_text_that_only_an_older_checkpoint_has_keeps_the_folder():
    first, *rest = rows(10)
    save("out", [first | {"sample": "kept"}, *rest])
    save("out/checkpoint-3", [first | {"sample": "kept"}, *rest[:2]])
    assert missing("out") == {}
    save("out/checkpoint-3", [first | {"sample": "another", "per_class": [0.3, 0.2]}, *rest[:2]])
    assert missing("out") == {"texts": 2}


def in_wandb(value):
    wandb_run("offline-run-1", [{"loss": 0.5, "hash": value}])
    return "./wandb"


def in_events(value):
    write("logs/events.out.tfevents.1", event(1, tensor("hash", "scalars", np.int64(value))))
    return "logs"


def in_trackio(value):
    trainer_sync.push(save("out", [{"step": 1, "hash": 0.125}]), "trackio:./store")
    [database] = Path("store").rglob("*.db")
    with closed(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE metrics SET metrics = replace(metrics, '0.125', ?)", [str(value)])
    return "store"


@pytest.mark.parametrize("logged", [in_wandb, in_events, in_trackio])
@pytest.mark.parametrize(("value", "lost"), [(2**60, 0), (2**60 + 1, 1)])
def test_an_integer_that_no_float_holds_is_a_loss_of_digits(logged, value, lost):
    [run] = trainer_sync.read(source := logged(value))
    assert kinds(run).count("integers_rounded") == lost
    assert missing(source).get("digits", 0) == lost


@pytest.mark.parametrize(
    ("name", "content"), [("job.jsonl", '{"step": 1, "loss": %d}\n'), ("job.csv", "step,loss\n1,%d\n")]
)
def test_a_rounded_integer_of_a_log_has_a_note_and_travels_in_the_file(name, content):
    [run] = trainer_sync.read(put(name, content % (2**60 + 1)))
    assert "integers_rounded" in kinds(run)
    assert missing(name) == {}


def test_runs_below_a_checkpoint_are_found():
    save("tree/a/checkpoint-5", rows(5))
    save("tree/a/checkpoint-5/tuned", rows(5, seed=1))
    table("tree/a/checkpoint-5/probe/history.csv", rows(5, seed=2))
    assert names() == ["a", "a/checkpoint-5/probe/history", "a/checkpoint-5/tuned"]
    assert missing("tree") == {}


def test_an_mlflow_database_is_known_by_its_tables(live):
    save("tree/a", rows(5))
    shutil.copy(live("paced") / "mlflow.db", "tree/old.sqlite")
    with closed(sqlite3.connect("tree/study.db")) as connection:
        connection.execute("CREATE TABLE runs (id)")
    [other] = trainer_sync.read("tree/old.sqlite")
    runs = trainer_sync.read("tree")
    assert [(run.id, "store_unreadable" in kinds(run)) for run in runs] == [(None, False), (other.id, False)]


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("name", ["probe.csv", "logs/slurm-1.out"])
@pytest.mark.parametrize(("seed", "expected"), [(0, []), (1, ["not_this_run"])])
def test_another_trainings_log_in_a_runs_folder_is_named_in_a_warning(is_finished, name, seed, expected):
    job, other = Job(seed=0).train(), Job(seed=seed).train()
    other.save("other")
    history = json.loads(Path("other/trainer_state.json").read_text())["log_history"]
    table(f"out/{name}", history) if name.endswith(".csv") else other.write(f"out/{name}")
    job.save("out")
    if not is_finished:
        state = json.loads(Path("out/trainer_state.json").read_text())
        save("out", state["log_history"][:-2], max_steps=state["max_steps"])
    for command in (trainer_sync.push, trainer_sync.verify):
        assert [kind for kind in warned(command("out", BOARD)) if kind != "not_chosen"] == expected


@pytest.mark.parametrize("options", [{}, {"rename": {"train/*": "fit/*"}}])
@pytest.mark.parametrize("record", ["events", "log"])
def test_the_verdict_knows_recovered_points_without_being_told(record, options):
    save("out/checkpoint-5", rows(5))
    if record == "events":
        events("out/runs/now", rows(7))
    else:
        put("out/log.jsonl", "".join(json.dumps(row) + "\n" for row in rows(7)))
    assert missing("out", recover=False, **options) == {"points": 6}
    trainer_sync.push("out", BOARD, all=True, **options)
    report = trainer_sync.verify("out", BOARD, all=True, recover=False)
    assert (report.verdicts[0].missing, warned(report)) == ({}, [])


def test_points_of_an_event_file_are_not_put_down_to_an_ending():
    save("out", rows(10))
    events("out/runs/now", rows(10), scalar(3, 0.25, "eval/bleu"))
    trainer_sync.push("out", BOARD, all=True)
    [run] = trainer_sync.verify("out", BOARD, all=True).runs
    assert [note.kind for note in run.note_details if "only that event file" in note.text] == ["absent"]


def test_a_crashed_runs_newest_state_travels_as_a_file():
    save("out/checkpoint-5", rows(5), total_flos=5.0)
    save("out/checkpoint-10", rows(10), total_flos=10.0, side={"generation_config.json": {"top_k": 5}})
    assert missing("out") == {}
    [state] = Path("board").rglob("trainer_state.json")
    assert state.read_bytes() == Path("out/checkpoint-10/trainer_state.json").read_bytes()


@pytest.mark.parametrize(("loss", "lacking"), [(0.5, {}), (0.25, {"points": 1})])
def test_an_evaluation_after_training_has_further_points_only_if_its_results_are_new(loss, lacking):
    history = [*rows(3), {"step": 3, "eval_loss": 0.5, "eval_runtime": 1.0}, closing(3)]
    save("out", history)
    events("out/runs/now", history)
    again = (scalar(3, value, name, time=2000) for name, value in (("eval/loss", loss), ("eval/runtime", 2.0)))
    write("out/runs/now/events.out.tfevents.2", *again)
    assert missing("out", recover=False) == lacking
    assert missing("out") == {}


def test_a_plain_push_of_a_tree_carries_the_media_that_only_a_trackers_record_has():
    from tensorboardX import SummaryWriter

    save("tree/out", rows(10))
    events("tree/board", rows(10))
    with SummaryWriter("tree/board") as writer:
        writer.add_image("sample", np.zeros((3, 4, 4), np.uint8), 5)
    [entry] = trainer_sync.push("tree", BOARD).runs
    assert entry.assets["images"]["count"] == 1
    [entry] = trainer_sync.verify("tree", BOARD).runs
    assert (entry.outcome, entry.ledger["images"]) == ("identical", {"copied": 1})

"""The logs whose rows have a step, and how logs are found."""

import gzip
import json
import os
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import Job, put
from tests.logs import curves, only
from tests.support import rows, save
from trainer_sync import TrainerSyncError

TABLE = "step,loss,val_acc\n1,2.5,\n1,,0.125\n1000,1250.75,0.5\n"
CURVES = {"loss": [(1, 2.5), (1000, 1250.75)], "val_acc": [(1, 0.125), (1000, 0.5)]}


def lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def notebook(*tables):
    def page(table):
        head, *body = table
        cells = [
            "".join(f"<th>{name}</th>" for name in head),
            *("".join(f"<td>{cell}</td>" for cell in line) for line in body),
        ]
        return {"data": {"text/html": ["<table>", *(f"<tr>{line}</tr>" for line in cells), "</table>"]}}

    return json.dumps({"cells": [{"cell_type": "markdown"}, {"outputs": [page(table) for table in tables]}]})


def test_llama_factory_s_log_gets_the_state_s_names():
    progress = {"total_steps": 20, "percentage": 50.0, "elapsed_time": "0:01:04", "remaining_time": "1 day, 0:08:23"}
    run = only(
        "sft/trainer_log.jsonl",
        lines(
            {
                "current_steps": 10,
                "loss": 1.5,
                "eval_loss": None,
                "lr": 1e-5,
                "accuracy": 0.5,
                "epoch": 0.5,
                **progress,
            },
            {"current_steps": 20, "eval_loss": 1.25, "epoch": 1.0, "throughput": "0.00", **progress},
            {"current_steps": 20, "epoch": 1.0, **progress},
        ),
    )
    assert (run.name, run.status, run.rounded) == ("sft", "finished", ())
    assert curves(run) == {
        "train/loss": [(10, 1.5)],
        "train/learning_rate": [(10, 1e-5)],
        "train/rewards/accuracies": [(10, 0.5)],
        "train/epoch": [(10, 0.5), (20, 1.0)],
        "eval/loss": [(20, 1.25)],
    }


def test_ms_swift_s_doubled_rows_count_once_and_its_closing_report_is_no_row():
    def row(step, speed):
        return {
            "loss": 1 / 4**step,
            "global_step/max_steps": f"{step}/9",
            "elapsed_time": "1m 4s",
            "train_speed(s/it)": speed,
        }

    run = only("logging.jsonl", lines(row(1, 5.0), row(1, 6.0), row(2, 7.0), {"global_step": 2, "log_history": []}))
    assert curves(run) == {"train/loss": [(1, 0.25), (2, 0.0625)], "train/train_speed(s/it)": [(1, 5.0), (2, 7.0)]}
    assert (run.status, run.tags["trainer.progress"], run.rounded[0].format) == ("incomplete", "2/9", ".8f")


def test_any_json_lines_keep_their_names_and_their_dates():
    run = only("run.jsonl", lines({"note": "begun"}, {"step": 3, "val": {"acc": 0.5}, "who": "me", "timestamp": 1.7e9}))
    assert (curves(run), run.start_ms, run.times_estimated) == ({"val/acc": [(3, 0.5)]}, 1_700_000_000_000, False)
    assert [tuple(text) for text in run.texts] == [(3, "who", "me")]
    assert [(note.kind, note.number) for note in run.notes] == [("not_rows", 1), ("texts", 1)]


def test_a_line_that_a_crash_cut_short_costs_that_line_alone():
    first, second, third = ({"step": step, "loss": 1 / step} for step in (1, 2, 4))
    run = only("run.jsonl", lines(first) + lines(second)[:18] + lines(third))
    assert curves(run) == {"loss": [(1, 1.0), (4, 0.25)]}
    assert run.notes[0] == "1 line left out, in whole or in part, as not valid JSON: line 2"


def test_the_rows_of_several_processes_are_not_made_into_one_curve():
    mixed = lines(*({"current_steps": step, "loss": 1 / step + rank} for step in range(1, 9) for rank in range(2)))
    with pytest.raises(TrainerSyncError, match="as if several runs or processes wrote to it"):
        trainer_sync.read(put("trainer_log.jsonl", mixed))


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.rstrip(),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace(".", ","),
        'step,loss,val_acc\n1,"2,5",\n1,,"0,125"\n1.000,"1.250,75","0,5"\n',
        'step,loss,val_acc\n1,2.5,N/A\n1,,0.125\n"1,000","1,250.75",0.5\n',
        "step;loss;val_acc\n1;2.5;\n1;;0,125\n1000;1250.75;0,5\n",
        TABLE.replace("\n", "\r\r\n"),
        TABLE.replace(",", ",    "),
        "\ufeffMy results, final\n\n" + TABLE.replace("\n", "\n,,\n"),
        ",step,loss,val_acc\n0,1,2.5,\n1,1.0,,0.125\n2,1000,1250.75,0.5\n",
        TABLE.encode("utf-16"),
    ],
)
def test_a_table_gives_the_same_however_it_was_saved(content):
    assert curves(only("run.csv", content)) == CURVES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("step;loss\n1;1,234\n2;2,345\n", "line 2: 1,234 may have a decimal mark or a thousands separator"),
        ("step;a;b;loss\n1;0,5;0.5;1.234\n", "line 2: 1.234 may have a decimal mark or a thousands separator"),
        ("step,loss\n1,2,5\n2,1,5\n", "2 lines left out, since the number of cells is not the header's 2"),
        ("step,loss\n1,2.5\n<<<<<<< HEAD\n", "Git conflict marker in line 3"),
        ("tokens,loss\n1,2.5\n", "no column is a step or an epoch. Name the one that counts with --step-key"),
        ("step,loss\n0.5,2.5\n1,2\n1.5,1\n", "2 lines left out, since step is not a whole number"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_table_that_cannot_be_read_with_certainty_names_the_cause(content, cause):
    with pytest.raises(TrainerSyncError, match=cause):
        trainer_sync.read(put("run.csv", content))


def test_each_column_has_its_own_decimal_mark_and_one_odd_cell_does_not_set_it():
    run = only("run.csv", "step;acc;loss\n1;0,5;3,5\n2;0,75;1.234\n3;0,8;0.987\n4;1,125;0.5\n")
    assert curves(run) == {
        "acc": [(1, 0.5), (2, 0.75), (3, 0.8), (4, 1.125)],
        "loss": [(2, 1.234), (3, 0.987), (4, 0.5)],
    }
    assert [text.name for text in run.texts] == ["loss"]


def test_lightning_s_table_brings_its_hyper_parameters():
    put("version_0/hparams.yaml", "lr: 1e-3\nsizes:\n- 8\n- 4\nhub_token: abc\n")
    run = only("version_0/metrics.csv", "epoch,lr-Adam,step,train_loss\n,0.1,49,\n0,,49,0.5\n")
    assert curves(run) == {"lr-Adam": [(49, 0.1)], "epoch": [(49, 0.0)], "train_loss": [(49, 0.5)]}
    assert (run.name, run.params) == ("version_0", {"lr": 0.001, "sizes": [8, 4], "hub_token": "<HUB_TOKEN>"})


def test_each_fit_that_keras_appended_is_a_run_and_a_resumed_one_goes_on():
    fits = "epoch,learning_rate,loss\n0,1,4\n1,1,3\n0,1,5\n1,1,4\n2,1,3\n3,1,2\n3,1,1\n4,1,0\n"
    first, second = trainer_sync.read(put("history.csv", fits))
    assert (curves(first)["loss"], second.name) == ([(0, 4), (1, 3)], "history@2")
    assert curves(second)["loss"] == [(0, 5), (1, 4), (2, 3), (3, 1), (4, 0)]


def test_ultralytics_time_column_dates_the_epochs():
    run = only(
        "results.csv", "  epoch,  time,  train/box_loss, metrics/mAP50(B)\n 1, 30, 1.5, 0.25\n 2, 90, 1.25, 0.5\n"
    )
    assert curves(run)["metrics/mAP50(B)"] == [(1, 0.25), (2, 0.5)]
    assert run.end_ms - run.start_ms == pytest.approx(60_000, abs=5)


def test_a_log_history_saved_as_a_table_overlays_the_state():
    run = only("history.csv", "loss,learning_rate,epoch,step,eval_loss\n2.5,0.1,0.5,5,\n,,0.5,5,1.5\n")
    assert run.history.names == ["train/loss", "train/learning_rate", "train/epoch", "eval/loss"]


def test_verl_s_lines_are_read_behind_ray_s_prefix_and_a_cut_field_is_dropped():
    ray = "\x1b[36m(main_task pid=5)\x1b[0m "
    long = "step:3 - actor/pg_loss:0.5 - " + "x" * 4050 + "/y:0.12"
    text = (
        f"{{'trainer': {{'epoch': 1}}}}\n{ray}step:0 - val/acc@1:np.float64(0.25)\n"
        f"{ray}step:2 - training/global_step:2 - actor/pg_loss:-0.125 - actor/lr(1e-3):1e-05\n{long}\n"
    )
    run = only("train.log", text)
    assert curves(run) == {
        "val/acc@1": [(0, 0.25)],
        "training/global_step": [(2, 2)],
        "actor/pg_loss": [(2, -0.125), (3, 0.5)],
        "actor/lr(1e-3)": [(2, 1e-5)],
    }
    assert run.notes[0] == "the last field of 1 line is left out, since the line may be cut short"


def unrelated_files(folder):
    put(f"{folder}/README.md", "# Notes\n\n| Step | What |\n|---|---|\n| 1 | train, and watch the loss |\n")
    put(f"{folder}/server.log", "step:1 - starting: ok\n{'epoch': 1700000000, 'user': 3}\n")
    put(f"{folder}/data/recipes.csv", "step,minutes\n1,5\n2,10\n")
    put(f"{folder}/data/scores.csv", "model,loss\na,0.5\n")
    put(f"{folder}/data/train.jsonl", lines({"step": 1, "text": "a loss"}))
    put(f"{folder}/chat/logging.jsonl", lines({"role": "user", "content": "hi"}))
    put(f"{folder}/predict/trainer_log.jsonl", lines({"current_steps": 5, "total_steps": 9, "percentage": 2.0}))
    put(f"{folder}/explore.ipynb", notebook([("a", "b"), (1, 2)]))
    put(f"{folder}/broken.log.gz", b"not gzip")


def test_unrelated_files_make_no_run():
    unrelated_files("tree")
    with pytest.raises(TrainerSyncError, match="nor a training log"):
        trainer_sync.read("tree")
    unrelated_files(save("tree/run", rows(5)))
    put("tree/keras/history.csv", TABLE)
    for recover in (False, True):
        runs = trainer_sync.read("tree", recover=recover)
        assert [(run.name, run.history.points) for run in runs] == [("run", 17), ("keras/history", 4)]


def test_a_folder_with_nothing_else_yields_its_logs_by_their_paths():
    unrelated_files("tree")
    put("tree/a/metrics.csv", TABLE)
    put("tree/b/fit.csv.gz", gzip.compress(TABLE.encode()))
    Job().train().write("tree/slurm-7.out")
    assert [run.name for run in trainer_sync.read("tree")] == ["slurm-7", "a", "b/fit"]


def test_a_small_gzip_file_is_searched_beyond_its_first_lines():
    job = Job().train()
    put("tree/slurm-7.out.gz", gzip.compress(("loading the next shard\n" * 10_000 + job.text()).encode()))
    [run] = trainer_sync.read("tree")
    assert run.history.curve("train/loss")[0].tolist() == [row["step"] for row in job.rows if "loss" in row]


def test_logs_that_are_named_after_equal_folders_get_distinct_names():
    logs = [put(f"{job}/out/metrics.csv", TABLE) for job in "ab"]
    assert [run.name for run in trainer_sync.read(logs)] == ["a/out", "b/out"]


def test_llama_factory_s_lines_keep_their_steps_when_gathered_into_a_list():
    gathered = json.dumps([{"current_steps": step, "loss": 1 / step} for step in (2, 4)], indent=1)
    assert curves(only("trainer_log.jsonl", gathered)) == {"train/loss": [(2, 0.5), (4, 0.25)]}


@pytest.mark.parametrize("name", ["state.csv", "state.log", "state.txt", "state.jsonl", "state.md"])
def test_a_state_stays_a_state_whatever_it_is_called(name):
    state = json.dumps({"global_step": 5, "log_history": rows(5)})
    by_line = state.replace("[", "[\n").replace("}, ", "},\n").replace("]", "\n]")
    for content in (state, by_line, "My run\n" + json.dumps(rows(5), indent=1)):
        assert only(name, content).history.points == 17


@pytest.mark.parametrize(("name", "size", "limit"), [("a.csv", 2**28, "256 MiB"), ("a.log", 2**36, "65,536 MiB")])
def test_a_file_past_the_limit_is_refused_unread(name, size, limit):
    put(name, TABLE + "\n" * 2**21)
    os.truncate(name, size + 1)
    with pytest.raises(TrainerSyncError, match=f"larger than the limit of {limit}"):
        trainer_sync.read(name)


def test_a_line_past_the_limit_and_a_cut_gzip_file_are_refused():
    put("endless.log.gz", gzip.compress(b"x" * 2**20, 1) * 70)
    with pytest.raises(TrainerSyncError, match="a line longer than the limit of 64 MiB"):
        trainer_sync.read("endless.log.gz")
    Path("cut.csv.gz").write_bytes(gzip.compress(TABLE.encode())[:-12])
    with pytest.raises(TrainerSyncError, match="not a whole gzip file"):
        trainer_sync.read("cut.csv.gz")

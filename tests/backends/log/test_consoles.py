"""A Trainer's console output. `data/consoles.tar.xz` has that of real trainings, each with what it truly logged."""

import gzip
import json
import math
import re
import shutil
import tarfile
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import Job, points_in, points_of, put
from tests.support import ROOT
from trainer_sync import TrainerSyncError

WITH_BARS = [
    *("merged", "merged_v4", "unbuffered", "separate", "eval_bars", "nan", "two_ranks", "two_trainings"),
    *("killed_after_checkpoint", "killed_before_checkpoint", "resumed", "resumed_v4", "resumed_buffered"),
    *("wandb_output", "resumed_buffered_first_step", "separate_first_step", "two_ranks_first_step"),
    "wandb_output_first_step",
]
WITHOUT_BARS = {"no_bars": 5, "killed_no_bars": 5, "resumed_no_bars": 5, "two_nodes": 5}
WITHOUT_BARS |= {f"{name}_first_step": 4 for name in ("no_bars", "killed_no_bars", "resumed_no_bars")}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consoles")
    with tarfile.open(ROOT / "tests/data/consoles.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def log_of(folder):
    return next(file for pattern in ("*.out", "*.log", "output/*.log") for file in folder.glob(pattern))


def truth_of(folder):
    """For each training, what its log shows, without the rows that a resume replaced."""
    trainings = {}
    for entry in json.loads((folder / "truth.json").read_text()):
        rows = trainings.setdefault(entry["training"], [])
        if rows and rows[-1]["attempt"] != entry["attempt"]:
            rows[:] = [row for row in rows if row["step"] < entry["step"]]
        rows.append(entry)
    return [
        untimed(points_of({"step": row["step"], row["key"]: row["value"]} for row in rows if row["in_log"]))
        for rows in trainings.values()
    ]


def untimed(points):
    """Each node prints timings of its own."""
    return [(name, step, "" if re.search("runtime|second", name) else value) for name, step, value in points]


@pytest.mark.parametrize("name", WITH_BARS)
def test_a_real_console_with_bars_needs_no_flag_and_no_state(samples, name):
    runs = trainer_sync.read(log_of(samples / name))
    assert [untimed(points_in(run)) for run in runs] == truth_of(samples / name)
    assert {run.status for run in runs} == {"incomplete" if "killed" in name else "finished"}


@pytest.mark.parametrize(("name", "every"), WITHOUT_BARS.items())
def test_a_real_console_without_bars_needs_the_flag_or_the_state(samples, name, every):
    log, (truth,) = log_of(samples / name), truth_of(samples / name)
    with pytest.raises(TrainerSyncError, match=r"no progress bar .* Give --logging-steps N, or push the log together"):
        trainer_sync.read(log)
    assert untimed(points_in(*trainer_sync.read(log, logging_steps=every))) == truth
    assert untimed(points_in(*trainer_sync.read([samples / name / "output", log], recover=True))) == truth


def test_each_training_of_a_log_joins_its_own_folder(samples):
    runs = trainer_sync.read(samples / "two_trainings", recover=True)
    assert [run.name for run in runs] == ["output/run-1", "output/run-2"]
    assert [untimed(points_in(run)) for run in runs] == truth_of(samples / "two_trainings")


def test_a_real_notebook_gives_its_evaluations_and_keeps_its_older_losses_apart(samples):
    (run,) = trainer_sync.read(samples / "notebook/train.ipynb")
    assert run.history.names == ["eval/loss", "eval/accuracy", "train/last_logged_loss"]
    assert [column.tolist() for column in run.history.curve("eval/loss")] == [
        [25, 50, 60],
        [0.639632, 0.507114, 0.479599],
    ]
    assert run.history.curve("train/last_logged_loss")[1].tolist() == [0.637652, 0.556115, 0.433445]


@pytest.mark.parametrize("name", ["job.out", "job.err", "job.*"])
def test_either_stream_names_the_run_of_both(name):
    job = Job(buffer=8192).train()
    put("job.out.gz", gzip.compress(job.text("out").encode()))
    put("job.err.gz", gzip.compress(job.text("err").encode()))
    assert points_in(*trainer_sync.read(sorted(Path().glob(f"{name}.gz")))) == points_of(job.rows)


def test_a_log_is_read_from_a_url_and_in_utf_16():
    job = Job().train()
    put("logs/train.log", job.text().encode("utf-16"))
    shutil.make_archive("logs", "zip", "logs")
    for source in ("zip://train.log::logs.zip", "log:zip://::logs.zip"):
        assert points_in(*trainer_sync.read(source)) == points_of(job.rows)


@pytest.mark.parametrize("block", [1, 7, 300])
def test_where_a_block_ends_makes_no_difference(block, monkeypatch):
    monkeypatch.setattr("trainer_sync.backends.log.text._BLOCK", block + 4)
    monkeypatch.setattr("trainer_sync.backends.log.console.scan._LOOKAHEAD", 400)
    job = Job(buffer=400).train(kill=33).train(resume=20)
    assert points_in(*trainer_sync.read(f"log:{job.write('train.log')}")) == points_of(job.rows)


@pytest.mark.parametrize("settings", [{"buffer": 0}, {"buffer": 8192}, {"buffer": 8192, "version": 4}])
def test_wipes_that_other_code_causes_shift_no_row(settings):
    job = Job(chatter=7, **settings).train()
    assert points_in(*trainer_sync.read(job.write("train.log"))) == points_of(job.rows)


def test_a_killed_job_with_such_wipes_is_counted_and_not_paired():
    job = Job(chatter=7, buffer=400).train(kill=52)
    with pytest.raises(TrainerSyncError, match="--logging-steps"):
        trainer_sync.read(job.write("train.log"))
    found = points_in(*trainer_sync.read("train.log", logging_steps=5))
    assert len(found) > 20
    assert set(found) <= set(points_of(job.rows))


def test_what_the_script_logs_through_the_trainer_is_kept_and_what_it_prints_is_not():
    job = Job(custom=8, buffer=8192).train()
    afterwards = f"TrainOutput(metrics={job.rows[-1]})\n{job.rows}\n{{'epoch': 3, 'seed': 1}}\n"
    assert points_in(*trainer_sync.read(put("train.log", job.text() + afterwards))) == points_of(job.rows)


def test_an_evaluation_at_the_start_of_a_resume_is_not_put_at_step_0():
    job = Job(eval_on_start=True).train(kill=33).train(resume=20)
    (run,) = trainer_sync.read(job.write("train.log"))
    assert run.history.curve("eval/loss")[0].tolist() == [0, 20, 25, 50]
    assert points_in(run) == points_of(job.rows)


def test_the_steps_that_a_resume_replaced_are_kept_as_an_abandoned_attempt():
    job = Job().train(kill=33)
    dead = [row for row in job.rows if row["step"] > 20]
    (run,) = trainer_sync.read(job.train(resume=20, seed=1).write("train.log"))
    assert points_in(run) == points_of(job.rows)
    assert points_in(*run.abandoned) == points_of(dead)


@pytest.mark.parametrize(("seed", "names"), [(0, ["train"]), (1, ["train", "train@2"])])
def test_a_restart_from_nothing_is_another_run_unless_it_logs_the_same(seed, names):
    job = Job().train(kill=33).train(seed=seed)
    runs = trainer_sync.read(job.write("train.log"))
    assert [run.name for run in runs] == names
    assert untimed(points_in(runs[-1])) == untimed(points_of(job.rows))


def test_a_new_training_that_logs_less_often_is_no_resume():
    first, second = Job().train(kill=33), Job(log=10, seed=1).train()
    runs = trainer_sync.read(put("train.log", first.text() + second.text()))
    assert [points_in(run) for run in runs] == [points_of(first.rows), points_of(second.rows)]


def test_a_log_of_the_resumed_part_alone_is_counted_from_its_epochs():
    job = Job(bars=False, accumulation=2).train(resume=30)
    assert points_in(*trainer_sync.read(job.write("train.log"), logging_steps=5)) == points_of(job.rows)


def test_rows_that_died_in_the_buffer_do_not_shift_those_of_the_resume():
    job = Job(bars=False, buffer=500, evaluate=0).train(kill=44).train(resume=40)
    (run,) = trainer_sync.read(job.write("train.log"), logging_steps=5)
    assert run.history.curve("train/loss")[0].tolist() == [5, 10, 15, 20, 25, 45, 50, 55, 60]
    assert set(points_in(run)) <= set(points_of(job.rows))


def test_a_screen_capture_that_has_lost_rows_is_refused():
    lines = Job(log=1, evaluate=0, batches=600, version=4).train().text().split("\n")
    kept = (line.rpartition("\r")[2] for at, line in enumerate(lines) if at % 9 != 8)
    with pytest.raises(TrainerSyncError, match="do not fit a loss every 1 step: rows are missing"):
        trainer_sync.read(put("output.log", "\n".join(kept)), logging_steps=1)


def test_where_epochs_are_too_coarse_only_the_state_can_place_the_rows():
    job = Job(steps=400, log=20, evaluate=50, batches=70_000, version=4).train(kill=390)
    put("train.log", "\n".join(re.findall(r"\{.*\}", job.text())))
    with pytest.raises(TrainerSyncError, match="epochs do not tell at which step the log begins"):
        trainer_sync.read("train.log", logging_steps=20)
    assert points_in(*trainer_sync.read([job.save("out", 200), "train.log"], recover=True)) == points_of(job.rows)


def test_a_garbled_row_costs_only_itself_where_there_are_bars():
    job = Job(buffer=8192).train()
    (run,) = trainer_sync.read(put("train.log", job.text().replace("'epoch': '0.4348'}", "'epo")))
    assert points_in(run) == points_of(row for row in job.rows if row["step"] != 10)
    assert run.notes[0] == "1 row left out as cut short or garbled"


def test_odd_values_are_read_as_data_and_code_is_not_run():
    odd = "'a': nan, 'b': -inf, 'c': np.float64(0.5), 'd': {'f1': 0.25}, 'e': __import__('os').mkdir('ran'), 'f': '}'"
    text = Job(version=4, steps=15).train().text().replace("'learning_rate': 7.1", odd + ", 'learning_rate': 7.1")
    (run,) = trainer_sync.read(put("train.log", text))
    a, b, c, d = (run.history.curve(f"train/{name}")[1].item() for name in ("a", "b", "c", "d/f1"))
    assert (math.isnan(a), b, c, d) == (True, -math.inf, 0.5, 0.25)
    assert [text.name for text in run.texts] == ["train/e", "train/f"]
    assert not Path("ran").exists()


def test_a_logger_that_repeats_the_rows_adds_none():
    job = Job(version=4).train()
    logged = r"\g<0>[INFO|2025-01-01 10:00:00] logging.py:157 >> {'loss': 1.0000, 'learning_rate': 2.5000e-06, \1\n"
    text = re.sub(r"\{'loss[^\n]*('epoch[^\n]*)\n", logged, job.text())
    assert points_in(*trainer_sync.read(put("train.log", text))) == points_of(job.rows)


def test_rows_that_print_their_step_need_nothing_else():
    row = (
        "{{'loss': {0}.5, 'learning_rate': 0.1, 'epoch': 0.0, 'global_step/max_steps': '{0}/90', 'percentage': '1%'}}\n"
    )
    (run,) = trainer_sync.read(put("train.log", "".join(map(row.format, (1, 5, 20)))))
    assert [column.tolist() for column in run.history.curve("train/loss")] == [[1, 5, 20], [1.5, 5.5, 20.5]]

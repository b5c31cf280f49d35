"""`--recover`, and the logs that join a run."""

import gzip
import os
import random
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.consoles import Job, points_in, points_of, put
from tests.support import log_history, notes, outcomes
from trainer_sync import TrainerSyncError
from trainer_sync.testing.polls import Polls

BOARD = TensorBoard("board")


def push(*sources, **options):
    return trainer_sync.push(sources, BOARD.to, **options)


def verified(*sources, **options):
    return outcomes(trainer_sync.verify(sources, BOARD.to, **options))


def steps(name="train/loss"):
    return [[step for step, _ in run.curves.get(name, ())] for run in BOARD.runs()]


def crashed(**settings):
    job = Job(**settings).train(kill=38)
    job.save("out", 20)
    return job


def test_without_recovery_a_push_says_what_lies_further_and_sends_none_of_it():
    crashed().write("out/train.log")
    report = push("out", recover=False)
    assert f"{Path('out/train.log')} has 15 further points, up to step 35, which --no-recover leaves out" in notes(
        report
    )
    assert steps() == [[5, 10, 15, 20]]


def test_recovered_points_are_counted_with_their_file_and_precision():
    crashed().write("out/logs/train.log")
    report = push("out", recover=True)
    assert "15 points recovered from" in notes(report)
    assert "train.log, up to step 35, rounded to 4 significant digits" in notes(report)
    assert steps() == [[5, 10, 15, 20, 25, 30, 35]]


def test_leaving_the_flag_off_later_changes_nothing():
    crashed().write("out/train.log")
    push("out", recover=True)
    before = BOARD.runs()[0].curves
    assert outcomes(push("out")) + outcomes(push("out", recover=True)) == ["unchanged"] * 2
    assert verified("out") + verified("out", recover=True) == ["identical"] * 2
    assert BOARD.runs()[0].curves == before


def test_the_best_evidence_wins_each_point():
    job = crashed()
    job.write("out/train.log")
    job.logged = job.logged[:-1]
    job.factory_log("out/trainer_log.jsonl")
    (run,) = trainer_sync.read("out", recover=True)
    assert points_in(run) == points_of(job.rows)
    true = [row for row in job.rows if "loss" in row]
    assert run.history.curve("train/loss")[1].tolist() == [row["loss"] for row in true[:6]] + [
        float(f"{true[6]['loss']:.4g}")
    ]
    assert run.history.curve("train/grad_norm")[1][4] == float(f"{true[4]['grad_norm']:.4g}")
    assert run.history.curve("train/epoch")[0].tolist() == [row["step"] for row in job.rows]


def test_an_event_file_gives_its_points_with_their_true_times(live):
    folder = live("resumed")
    (run,) = trainer_sync.read(folder / "output_at_crash", recover=True)
    (events,) = trainer_sync.read(f"tensorboard:{folder}/output_at_crash")
    assert run.history.curve("train/loss")[0].tolist() == list(range(2, 27, 2))
    assert run.history.curve("train/loss")[1][-3:].tolist() == events.history.curve("train/loss")[1][-3:].tolist()
    assert abs(run.end_ms - events.history.times_ms[-1]) < 50
    assert [(each.first_step, each.last_step, each.format) for each in run.rounded] == [(22, 26, "float32")]


def test_of_two_attempts_that_go_on_from_the_state_the_newer_is_taken(live):
    folder = live("resumed") / "output"
    final = log_history(folder)
    (folder / "trainer_state.json").unlink()
    for step in (30, 40):
        shutil.rmtree(folder / f"checkpoint-{step}")
    (run,) = trainer_sync.read(folder, recover=True)
    assert (points_in(run)[:40], run.status) == (points_of(final)[:40], "finished")
    assert run.history.curve("train/loss")[1].tolist() == pytest.approx([row["loss"] for row in final if "loss" in row])


@pytest.mark.parametrize("place", ["out/slurm-2.out", "slurm-2.out"])
def test_the_log_of_a_resume_alone_counts_only_in_the_run_s_folder(place):
    job = crashed()
    job.writes.clear()
    job.train(resume=20, kill=33, seed=1).write(place)
    runs = trainer_sync.read(["out", place], recover=True)
    assert [run.history.curve("train/loss")[0].tolist() for run in runs] == (
        [[5, 10, 15, 20, 25, 30]] if place.startswith("out") else [[5, 10, 15, 20], [25, 30]]
    )


def test_a_resume_s_log_that_is_older_than_the_state_is_another_job_s():
    crashed()
    os.utime(Job(seed=1).train(resume=20).write("out/old.log"), (time.time() - 9000,) * 2)
    assert "old.log is left out, since it shares no point with this run" in notes(push("out", recover=True))
    assert steps() == [[5, 10, 15, 20]]


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ({"seed": 1}, "it differs from this run at step 5"),
        ({"steps": 90}, "it is of a training for 90 steps, not 60"),
        ({"log": 1}, "it differs from this run at step 6"),
    ],
)
def test_another_job_s_log_is_never_mixed_in(other, why):
    crashed()
    Job(**other).train().write("out/train.log")
    assert f"train.log is left out, since {why}" in notes(push("out", recover=True))
    assert steps() == [[5, 10, 15, 20]]


def test_a_named_log_joins_the_run_that_it_overlaps_and_another_is_a_run_of_its_own():
    crashed().write("slurm-1.out")
    Job(seed=1).train(kill=12).write("slurm-2.out")
    Job(seed=2).train().save("other")
    report = push("other", "out", "slurm-1.out", "slurm-2.out", recover=True, jobs=2)
    assert [entry.name for entry in report.runs] == ["other", "out", "slurm-2"]
    assert [each[-1] for each in steps()] == [60, 35, 10]


def test_a_log_that_fits_two_runs_equally_joins_neither():
    job = crashed()
    job.save("twin", 20)
    runs = trainer_sync.read(["out", "twin", job.write("slurm-1.out")], recover=True)
    assert [run.history.highest_step for run in runs] == [20, 20, 35]
    assert "this log is added to no run, since it fits several equally well: out, twin" in runs[2].notes


def test_in_a_tree_recovery_adds_from_loose_logs_and_changes_no_runs():
    job = Job().train(kill=38)
    job.save("tree/a", 20)
    job.write("tree/slurm/1.out")
    Job(seed=1).train(kill=12).factory_log("tree/b/trainer_log.jsonl")
    Job(seed=2).train().write("tree/slurm/old.out")
    plain = trainer_sync.read("tree", recover=False)
    assert {run.name: run.history.highest_step for run in plain} == {"a": 20, "b": 10, "slurm/old": 60}
    assert "only_in_other_record" in [note.kind for note in plain[0].notes]
    runs = trainer_sync.read("tree", recover=True)
    assert {run.name: run.history.highest_step for run in runs} == {"a": 35, "b": 10, "slurm/old": 60}


def test_the_logs_of_one_training_in_a_folder_are_one_run():
    job = Job().train(kill=18)
    job.factory_log("out/trainer_log.jsonl")
    job.write("out/train.log")
    (run,) = trainer_sync.read("out", recover=True)
    assert points_in(run) == points_of(job.rows)
    assert run.history.steps.tolist() == sorted(run.history.steps.tolist())


@pytest.mark.parametrize("log", ["out/train.log", "out/trainer_log.jsonl"])
def test_a_log_that_was_pushed_before_the_first_checkpoint_grows_into_the_state_s_run(log):
    job = Job().train(kill=18)
    write = job.write if log.endswith(".log") else job.factory_log
    write(log)
    assert outcomes(push("out")) == ["created"]
    job.train().save("out")
    write(log)
    assert outcomes(push("out")) + verified("out") == ["extended", "identical"]
    assert steps() == steps("train/grad_norm") == steps("train/epoch") == [list(range(5, 61, 5))]


def test_a_run_that_was_pushed_from_an_unrelated_table_in_the_folder_is_not_extended():
    push(put("out/metrics.csv", "step,acc\n70,0.5\n"))
    Job().train().save("out")
    assert outcomes(push("out")) == ["created"]


def test_a_large_log_is_searched_only_for_its_points(monkeypatch):
    monkeypatch.setattr("trainer_sync.backends.log.runs.MAX_GLANCE_BYTES", 100)
    crashed().write("out/train.log")
    assert "train.log is large, so --no-recover does not search it" in notes(push("out", recover=False))
    assert "15 points recovered" in notes(push("out", recover=True))


@pytest.mark.parametrize("log", ["out/train.log", "slurm-1.out"])
def test_a_watch_follows_a_growing_log_from_before_the_first_checkpoint_to_the_end(log):
    job = Job().train()
    text, seen = job.text(), []
    Path("out").mkdir()
    put(log, "")

    def grow():
        for step, saved in ((15, None), (30, 20), (45, 20), (55, 40)):
            put(log, text[: text.index(f"'learning_rate': '{step / 7e5:.4g}'")])
            if saved:
                job.save("out", saved)
            yield
            seen.append([each[-1] for each in steps()])
        job.write(log)
        job.save("out")

    report = push("out", *[log] * ("out/" not in log), recover=True, watch=True, stop=Polls(grow()))
    assert report.ok, report
    assert seen == [[10], [25], [40], [50]]
    assert steps() == [list(range(5, 61, 5))]
    assert verified("out") == ["identical"]


def test_a_watch_waits_for_the_end_of_a_table_s_last_line():
    def grow():
        put("fit.csv", "step,loss\n1,0.5\n2,0.25\n3,0.125\n")
        yield

    report = push(put("fit.csv", "step,loss\n1,0.5\n2,0.2"), watch=True, stop=Polls(grow()))
    assert outcomes(report) == ["created"]
    assert BOARD.runs()[0].curves == {"loss": [(1, "0.5"), (2, "0.25"), (3, "0.125")]}


def test_logging_steps_must_be_positive():
    with pytest.raises(TrainerSyncError, match="--logging-steps must be"):
        trainer_sync.read("out", logging_steps=0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RECOVERY_SEEDS", 12))))
def test_pushes_at_any_moments_with_or_without_the_flag_end_in_one_whole_run(seed):
    chance = random.Random(seed)
    settings = {"log": chance.choice([2, 5]), "evaluate": chance.choice([0, 6, 10]), "version": chance.choice([4, 5])}
    job = Job(steps=40, bars=chance.random() < 0.7, buffer=chance.choice([0, 300]), **settings)
    to, saved = chance.choice(["tensorboard:copy", "parquet:copy"]), 0
    logs = chance.choice([["train.log"], ["trainer_log.jsonl"], ["train.log", "trainer_log.jsonl"]])
    for kill in [*sorted(chance.sample(range(3, 40), 4)), None]:
        job.train(resume=saved, kill=kill)
        if (saved := (kill or 40) // 8 * 8) or not kill:
            job.save("out", kill and saved)
        for name in logs:
            (job.write if name == "train.log" else job.factory_log)(f"out/{name}")
        report = trainer_sync.push("out", to, recover=chance.random() < 0.7)
        assert {entry.outcome for entry in report.runs} <= {"created", "extended", "unchanged"} or not saved
    assert outcomes(trainer_sync.verify("out", to)) == ["identical"]
    (run,) = trainer_sync.read(to)
    untimed = [
        [point for point in points if "runtime" not in point[0]] for points in (points_in(run), points_of(job.rows))
    ]
    assert untimed[0] == untimed[1]
    assert Counter(run.history.curve("train/epoch")[0].tolist()) <= Counter(row["step"] for row in job.rows)


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_finished_runs_large_log_is_read_at_its_end_unless_the_job_went_on(goes_on, monkeypatch):
    monkeypatch.setattr("trainer_sync.backends.trainer.logs._SMALL_BYTES", 100)
    job = Job(steps=600).train()
    os.utime(Path(job.save("out", 600), "checkpoint-600/trainer_state.json"), (1e9, 1e9))
    if goes_on:
        job.steps = 700
        job.train(resume=600, kill=650)
    else:
        monkeypatch.setattr("trainer_sync.backends.log.runs.evidence_in", None)
    job.write("out/train.log")
    [run] = trainer_sync.read("out")
    assert (run.history.highest_step, len(run.history.ending_rows)) == (650 if goes_on else 600, 1)


@pytest.mark.parametrize("name", ["debug.log", "logs/debug.log", "screenlog.0", "typescript"])
def test_a_console_is_recovered_under_the_name_that_its_tool_gives_it(name):
    crashed().write(f"out/{name}")
    push("out")
    assert steps() == [[5, 10, 15, 20, 25, 30, 35]]


@pytest.mark.parametrize("name", ["finetune_log.txt", "console", "job.o12", "notes.md", "run.txt.gz"])
@pytest.mark.parametrize("first", ["Loading the model", "[INFO] Loading", "[2026-01-01 10:00:00] start", "{'seed': 1}"])
def test_a_console_without_rows_is_not_taken_for_bad_json(name, first):
    text = f"{first}\n\r  0%|          | 0/255 [00:00<?, ?it/s]\nRuntimeError: out of memory\n".encode()
    with pytest.raises(TrainerSyncError, match="gives no points"):
        trainer_sync.read(put(name, gzip.compress(text) if name.endswith(".gz") else text))

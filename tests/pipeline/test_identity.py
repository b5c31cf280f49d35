"""Jobs with one seed stay apart, and one job stays one run. The stateful test mixes these at random."""

import itertools
import pickle
import shutil
from pathlib import Path

import pytest

import trainer_sync
from tests.support import closing, curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync.testing import MemoryTracker
from trainer_sync.testing.polls import Polls


@pytest.fixture
def tracker():
    return MemoryTracker()


def job(folder, history, max_steps=100, score=None, **arguments):
    save(folder, history, max_steps=max_steps, side={"test_results.json": {"test_f1": score} if score else {}})
    if arguments:
        Path(folder, "training_args.bin").write_bytes(pickle.dumps(arguments))
    return folder


def finished(length):
    return [*rows(length), closing(length)]


def curves(tracker):
    return sorted(sorted(curves_in(tracker.exporter().read(run_id)).items()) for run_id in tracker.runs)


def test_a_sweep_gives_the_same_runs_in_any_order_together_or_alone():
    sweep = [
        job("short", finished(15), 15, 0.1),
        job("long", finished(30), 30, 0.2),
        job("other_test_data", finished(30), 30, 0.3),
        job("from_the_end_of_short", [*finished(15), *rows(30, first=16), closing(30)], 30, 0.4),
    ]
    results = []
    for order in itertools.permutations(sweep):
        for pushes in ([order], [[folder] for folder in order]):
            tracker = MemoryTracker()
            assert {trainer_sync.push(some, tracker.exporter).runs[-1].outcome for some in pushes} == {"created"}
            results.append(curves(tracker))
    assert len(results[0]) == 4
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(("second", "outcome"), [("a", "forked"), ("b", "created")])
def test_jobs_that_train_alike_and_log_other_eval_metrics_stay_apart(tracker, second, outcome):
    other = [{key.replace("eval_loss", "eval_f1"): value for key, value in row.items()} for row in rows(20)]
    trainer_sync.push(job("a", rows(15)), tracker.exporter)
    assert outcomes(trainer_sync.push(job(second, other), tracker.exporter)) == [outcome]
    assert curves(tracker) == sorted(sorted(curves_of(log).items()) for log in (rows(15), other))


def test_a_folder_reused_with_another_scheduler_forks_although_the_warm_up_is_shared(tracker):
    trainer_sync.push(job("out", rows(10), lr_scheduler_type="linear", save_steps=5), tracker.exporter)
    report = trainer_sync.push(job("out", rows(20), lr_scheduler_type="cosine", save_steps=9), tracker.exporter)
    assert outcomes(report) == ["forked"]
    assert notes(report).endswith("which was trained with other arguments: lr_scheduler_type")
    held = [(it.run.params["lr_scheduler_type"], it.records[-1].step) for it in tracker.runs.values()]
    assert held == [("linear", 10), ("cosine", 20)]


def test_a_resume_may_change_paths_names_the_machine_its_rhythm_and_its_length(tracker):
    before = {"seed": 1, "run_name": "a", "logging_dir": "x", "local_rank": 0, "eval_steps": 5, "num_train_epochs": 1}
    after = {"seed": 1, "run_name": "b", "logging_dir": "y", "local_rank": -1, "eval_steps": 9, "num_train_epochs": 2}
    trainer_sync.push(job("out", finished(10), 10, **before), tracker.exporter)
    assert outcomes(trainer_sync.push(job("out", finished(20), 20, **after), tracker.exporter)) == ["extended"]


def test_a_shorter_job_in_a_reused_folder_forks_and_keeps_its_score(tracker):
    trainer_sync.push(job("out", finished(30), 30, 0.6), tracker.exporter)
    report = trainer_sync.push(job("out", finished(10), 10, 0.2), tracker.exporter)
    assert (outcomes(report), "trained for 30 steps, not 10" in notes(report)) == (["forked"], True)
    assert sorted(dict(run)["test/f1"] for run in curves(tracker)) == [[(10, "0.2")], [(30, "0.6")]]


def test_timings_that_a_resume_logs_again_are_no_evidence_and_the_first_are_kept(tracker):
    def timed(length, seconds):
        return [row | {"eval_runtime": seconds} if "eval_loss" in row else row for row in rows(length)]

    trainer_sync.push(job("out", timed(10, 1.0)), tracker.exporter)
    assert outcomes(trainer_sync.push(job("out", timed(15, 2.0)), tracker.exporter)) == ["extended"]
    assert dict(curves(tracker)[0])["eval/runtime"] == [(5, "1.0"), (10, "1.0"), (15, "2.0")]
    report = trainer_sync.verify("out", tracker.exporter)
    assert (outcomes(report), "keeps the first: eval/runtime" in notes(report)) == (["identical"], True)


def test_under_watch_an_idle_folder_keeps_its_run_from_a_sibling_that_agrees_so_far(tracker):
    def steps():
        job("tree/b", rows(15))
        yield

    job("tree/a", rows(12))
    trainer_sync.push("tree", tracker.exporter, watch=True, stop=Polls(steps()))
    assert [(it.run.name, it.records[-1].step) for it in tracker.runs.values()] == [("a", 12), ("b", 15)]


def test_an_old_ending_is_not_appended_after_the_later_steps_of_a_resume(tracker):
    job("out", [*finished(10), {"step": 10, "epoch": 1.0, "eval_loss": 9.0}], 10)
    trainer_sync.push(job("out/checkpoint-20", rows(20), 30), tracker.exporter)
    assert "1 point of final results left out" in notes(trainer_sync.push("out", tracker.exporter))
    assert [step for step, _ in dict(curves(tracker)[0])["eval/loss"]] == [5, 10, 15, 20]
    assert outcomes(trainer_sync.verify("out", tracker.exporter)) == ["identical"]


def test_the_checkpoints_of_a_glob_are_one_run_that_is_named_for_their_folder(tracker):
    checkpoints = [job(f"sft/checkpoint-{step}", rows(step)) for step in (5, 10, 100)]
    [entry] = trainer_sync.push(checkpoints, tracker.exporter).runs
    assert (entry.name, curves(tracker)) == ("sft", [sorted(curves_of(rows(100)).items())])


def test_the_report_gives_the_name_that_the_destination_has(tracker):
    trainer_sync.push(job("out", rows(3)), tracker.exporter)
    [entry] = trainer_sync.push("out", tracker.exporter, name="better").runs
    assert (entry.name, "is not renamed to better" in entry.notes[-1]) == ("out", True)


def test_a_moved_folder_keeps_its_run_and_a_sibling_with_another_output_dir_does_not_take_it(tracker):
    trainer_sync.push(job("a", rows(12), output_dir="a"), tracker.exporter)
    assert outcomes(trainer_sync.push(job("b", rows(12), output_dir="b"), tracker.exporter)) == ["created"]
    assert outcomes(trainer_sync.push(shutil.move("a", "moved"), tracker.exporter)) == ["unchanged"]

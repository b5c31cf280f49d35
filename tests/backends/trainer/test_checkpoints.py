"""Checkpoints under other names than the Trainer's, the scores in them, and the trials of a search."""

import json
import shutil
import sqlite3
from contextlib import closing as closed
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer_sync
from tests.support import closing, curves_in, curves_of, notes, outcomes, rows, save, spelled
from trainer_sync.pipeline.match.params import compare_params


def found(*sources):
    return [(run.name, curves_in(run)) for run in trainer_sync.read(sources)]


@pytest.mark.parametrize("sources", [["out"], ["out/v0/best", "out/v0/last"], ["out/best", "out/v0"]])
def test_links_to_checkpoints_are_no_runs_of_their_own(sources):
    for step in (10, 20, 30):
        save(f"out/v0/checkpoint-{step}", rows(step))
    for link, target in {"v0/best": "checkpoint-20", "v0/last": "checkpoint-30", "best": "v0/checkpoint-10"}.items():
        Path("out", link).symlink_to(target)
    assert found(*sources) == [("v0", curves_of(rows(30)))]


def test_a_link_to_a_checkpoint_outside_the_source_is_read_under_the_links_name():
    save("elsewhere/checkpoint-10", rows(10))
    Path("picks").mkdir()
    Path("picks/prod").symlink_to("../elsewhere/checkpoint-10")
    assert found("picks") == [("prod", curves_of(rows(10)))]


@pytest.mark.parametrize("name", ["best", "checkpoint-best", "best_model", "checkpoint-10 copy", "checkpoint-10 (1)"])
def test_a_kept_copy_of_a_checkpoint_belongs_to_its_run(name):
    save(f"out/{name}", rows(10))
    save("out/checkpoint-30", rows(30))
    assert found("out") == [("out", curves_of(rows(30)))]
    assert found(f"out/{name}") == [("out", curves_of(rows(10)))]


def test_a_copy_that_was_saved_after_the_end_keeps_its_closing_row():
    save("out/checkpoint-10", rows(10))
    save("out/last", [*rows(10), closing(10)])
    assert found("out") == [("out", curves_of([*rows(10), closing(10)]))]


def test_jobs_that_are_only_named_like_checkpoints_stay_runs():
    folders = ["a/best", "b/checkpoint-5", "b/best/checkpoint-5", "checkpoint_000001", "checkpoint_240115/checkpoint-5"]
    for seed, folder in enumerate(folders):
        save(f"tree/{folder}", rows(5, seed=seed))
    save("tree/checkpoint_000001/checkpoint-3", rows(3, seed=3))
    assert [name for name, _ in found("tree")] == ["a/best", "b", "b/best", "checkpoint_000001", "checkpoint_240115"]


@pytest.mark.parametrize(
    "layout",
    [
        "checkpoint_00000{0}/checkpoint",
        "checkpoint_00000{0}/checkpoint-{0}0",
        "checkpoint_00000{0}",
        "checkpoint_2025-03-01_12-00-0{0}.123456/checkpoint",
    ],
)
def test_a_ray_trial_is_one_run_however_it_is_named(layout):
    saved = []
    for number, outcome in enumerate(["created", "extended", "extended"], 1):
        saved.append(save(f"ray/trial/{layout.format(number)}", rows(10 * number)))
        assert outcomes(trainer_sync.push("ray", "tensorboard")) == [outcome]
    for sources in (["ray"], saved, Path("ray/trial").iterdir(), [saved[-1] / "trainer_state.json"]):
        assert found(*sources) == [("trial", curves_of(rows(30)))]


def evaluate(step, **scores):
    return save(f"out/checkpoint-{step}", rows(step), side={"eval_results.json": scores})


def test_a_checkpoints_scores_are_points_at_its_step_and_the_logged_curves_stay():
    evaluate(5, eval_gsm8k=0.25, eval_loss=2 / 7)
    evaluate(10, gsm8k=0.5, eval_loss=0.75)
    save("out", [*rows(20), closing(20)], side={"eval_results.json": {"eval_gsm8k": 0.75, "eval_mmlu": 0.5}})
    [run] = trainer_sync.read("out")
    assert curves_in(run) == curves_of([*rows(20), closing(20)]) | {
        "eval/gsm8k": spelled([(5, 0.25), (10, 0.5), (20, 0.75)]),
        "checkpoint/eval/loss": spelled([(10, 0.75)]),
    }
    assert run.scores == {"eval/mmlu": 0.5}


def test_checkpoints_may_be_evaluated_in_any_order_and_deleted_without_a_fork():
    def push():
        first, again = (outcomes(trainer_sync.push("out", "tensorboard:board")) for _ in range(2))
        assert (again, outcomes(trainer_sync.verify("out", "tensorboard:board"))) == (["unchanged"], ["identical"])
        return first

    save("out/checkpoint-30", rows(30))
    assert push() == ["created"]
    for step in (20, 10):
        evaluate(step, eval_gsm8k=step / 64)
        assert push() == ["extended"]
    shutil.rmtree("out/checkpoint-10")
    assert push() == ["unchanged"]
    evaluate(40, eval_gsm8k=40 / 64)
    assert push() == ["extended"]
    events = EventAccumulator("board/out", purge_orphaned_data=False).Reload()
    assert sorted((point.step, point.value * 64) for point in events.Scalars("eval/gsm8k")) == [
        (step, step) for step in (10, 20, 40)
    ]
    assert [point.step for point in events.Scalars("train/loss")] == list(range(1, 41))


def test_an_older_checkpoint_belongs_to_a_run_that_was_resumed_with_fewer_steps():
    evaluate(10, eval_gsm8k=0.5)
    save("out", [*rows(20), closing(20)], max_steps=20)
    [run] = trainer_sync.read("out")
    assert curves_in(run)["eval/gsm8k"] == spelled([(10, 0.5)])


def test_a_score_from_before_the_first_logged_row_makes_no_second_run():
    save("out/checkpoint-20", rows(20, first=15))
    trainer_sync.push("out", "tensorboard")
    save("out/checkpoint-10", [], global_step=10, side={"eval_results.json": {"eval_gsm8k": 0.5}})
    report = trainer_sync.push("out", "tensorboard")
    assert outcomes(report) == ["extended"]
    assert "1 checkpoint give points of eval/gsm8k" in notes(report)


def test_the_choices_of_a_search_are_params_by_which_its_trials_can_be_told_apart():
    for number, rate in enumerate((0.1, 0.01)):
        folder = save(
            f"out/run-{number}/checkpoint-3", rows(3, seed=number), trial_params={"lr": rate, "lora": {"r": 8}}
        )
        (folder / "training_args.bin").write_text(json.dumps({"output_dir": "out", "run_name": "search"}))
    trainer_sync.push("out", "mlflow:sqlite:///runs.db")
    query = "SELECT name, key, value FROM params JOIN runs USING (run_uuid) WHERE key LIKE 'trial%' ORDER BY 1, 2"
    with closed(sqlite3.connect("runs.db")) as database:
        assert database.execute(query).fetchall() == [
            ("search/run-0", "trial_params.lora.r", "8"),
            ("search/run-0", "trial_params.lr", "0.1"),
            ("search/run-1", "trial_params.lora.r", "8"),
            ("search/run-1", "trial_params.lr", "0.01"),
        ]


def test_a_checkpoints_scores_reach_a_run_that_has_trained_past_the_source():
    trainer_sync.push(save("out/checkpoint-20", rows(20)), "tensorboard")
    assert outcomes(trainer_sync.push(evaluate(10, eval_gsm8k=0.5), "tensorboard")) == ["extended"]
    assert curves_in(trainer_sync.read("tensorboard")[0])["eval/gsm8k"] == spelled([(10, 0.5)])


def test_choices_that_the_first_release_stored_as_one_text_are_the_same_params():
    held = {"trial_params": "{'lr': 0.1, 'lora': {'r': 8}}"}
    assert compare_params({"trial_params.lr": "0.1", "trial_params.lora.r": "4"}, held) == ({}, ["trial_params.lora.r"])


def test_a_final_score_that_was_pushed_before_the_checkpoints_scores_survives_a_migration():
    save("out", [*rows(20), closing(20)], side={"eval_results.json": {"eval_gsm8k": 0.75}})
    trainer_sync.push("out", "tensorboard:first")
    evaluate(10, eval_gsm8k=0.5)
    trainer_sync.push("out", "tensorboard:first")
    trainer_sync.push("first", "tensorboard:second")
    events = EventAccumulator("second/out", purge_orphaned_data=False).Reload()
    assert sorted((point.step, point.value) for point in events.Scalars("eval/gsm8k")) == [(10, 0.5), (20, 0.75)]

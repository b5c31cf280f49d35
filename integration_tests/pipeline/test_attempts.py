"""Real jobs that were killed and resumed: each is one run with its true curve, by the tracker's own reader."""

import pickle
import shutil

import numpy as np
import pytest

import trainer_sync
from tests.attempts import Scenario, abandoned_in, assert_true_curves
from tests.support import outcomes

pytestmark = pytest.mark.slow

SCENARIOS = ["console", "events", "killed_sooner", "new_folders", "sft_exact", "branches"]
IN_PLACE = ["tensorboard", "parquet", "trackio", "sqlite", "mlruns"]
BY_FRESH_COPY = ["server", "wandb-offline", "wandb"]


def check(tracker, kind, jobs, *, is_exact):
    runs = [run for run in tracker.runs() if not run.name.endswith("(superseded)")]
    assert len(runs) == len(jobs), [run.name for run in runs]
    if kind != "wandb":
        assert len(tracker.runs()) == len(jobs)
    for job in jobs.values():
        last_loss = job["curves"]["train/loss"][-1][1]
        run = min(runs, key=lambda run: abs(float(run.curves["train/loss"][-1][1]) - last_loss))
        assert_true_curves(run.curves, job["curves"], exact_until=job["saved"] if is_exact else 0)


@pytest.mark.parametrize("kind", IN_PLACE + BY_FRESH_COPY)
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_plain_push_after_each_attempt_leaves_one_run_with_the_true_curve(
    name, kind, new_tracker, tmp_path, monkeypatch
):
    tracker, scenario = new_tracker(kind), Scenario(name, tmp_path / "work")
    for number in scenario.snapshots:
        jobs = scenario.advance_to(number)
        monkeypatch.chdir(scenario.folder)
        predicted = trainer_sync.push(scenario.sources, tracker.to, dry_run=True, **tracker.options)
        report = trainer_sync.push(scenario.sources, tracker.to, **tracker.options)
        assert outcomes(report) == outcomes(predicted)
        assert [entry.sent for entry in report.runs] == [entry.sent for entry in predicted.runs]
        assert set(outcomes(trainer_sync.push(scenario.sources, tracker.to, **tracker.options))) == {"unchanged"}
        assert set(outcomes(trainer_sync.verify(scenario.sources, tracker.to, **tracker.options))) == {"identical"}
        if kind in IN_PLACE or number == max(scenario.snapshots):
            check(tracker, kind, jobs, is_exact=kind in IN_PLACE)
        assert_abandoned(tracker, report, jobs)


@pytest.mark.parametrize("name", SCENARIOS)
def test_one_push_at_the_end_gives_the_same(name, new_tracker, tmp_path, monkeypatch):
    tracker, scenario = new_tracker("tensorboard"), Scenario(name, tmp_path / "work")
    jobs = scenario.advance_to(max(scenario.snapshots))
    monkeypatch.chdir(scenario.folder)
    report = trainer_sync.push(scenario.sources, tracker.to)
    check(tracker, "tensorboard", jobs, is_exact=True)
    assert_abandoned(tracker, report, jobs)


def assert_abandoned(tracker, report, jobs):
    for entry, job in zip(report.runs, jobs.values(), strict=True):
        kept = abandoned_in(tracker.to, entry)
        assert kept.keys() == job["abandoned"].keys()
        for metric in kept.keys() - {"train/epoch"}:
            steps, values = zip(*sorted(job["abandoned"][metric]), strict=True)
            assert [step for step, _ in sorted(kept[metric])] == list(steps), metric
            assert np.allclose([value for _, value in sorted(kept[metric])], values, rtol=1e-3), metric


def test_the_event_files_of_an_old_folder_make_no_run_once_its_checkpoint_is_deleted(tmp_path):
    scenario, board = Scenario("branches", tmp_path / "work"), f"tensorboard:{tmp_path / 'board'}"
    scenario.advance_to(2)
    [first] = trainer_sync.push(scenario.folder / "outputs", board).runs
    shutil.rmtree(scenario.folder / "outputs/trunk/checkpoint-20")
    report = trainer_sync.push(scenario.folder / "outputs", board)
    assert {(entry.outcome, entry.run_id) for entry in report.runs} == {("unchanged", first.run_id)}


def test_a_resume_with_other_arguments_takes_nothing_back(tmp_path):
    scenario = Scenario("killed_sooner", tmp_path / "work")
    scenario.advance_to(2)
    arguments = next(scenario.folder.rglob("training_args.bin"))
    arguments.write_bytes(pickle.dumps({"output_dir": "output", "max_grad_norm": 0.1}))
    [run] = trainer_sync.read(scenario.folder / "output")
    assert (run.history.highest_step, run.abandoned) == (34, ())
    assert "not_this_run" in [note.kind for note in run.notes]


def test_a_job_that_was_pushed_gets_no_twin_when_a_fresh_start_leaves_only_its_event_files(tmp_path):
    scenario, board = Scenario("fragments", tmp_path / "work"), f"tensorboard:{tmp_path / 'board'}"
    scenario.advance_to(2)
    job, sibling = scenario.folder / "outputs/job", scenario.folder / "outputs/sibling"
    [first] = trainer_sync.push(sibling, board).runs
    for name in ("trainer_state.json", "checkpoint-80"):
        (sibling / name).rename(tmp_path / name)
    shutil.copytree(job, sibling, dirs_exist_ok=True)
    report = trainer_sync.push(sibling, board)
    assert [entry.outcome for entry in report.runs] == ["created", "unchanged"]
    assert report.runs[1].run_id == first.run_id


def test_a_job_whose_only_checkpoint_is_deleted_gets_no_run_for_each_attempt(tmp_path):
    scenario, board = Scenario("events", tmp_path / "work"), f"tensorboard:{tmp_path / 'board'}"
    scenario.advance_to(2)
    [first] = trainer_sync.push(scenario.folder / "output", board).runs
    shutil.rmtree(scenario.folder / "output/checkpoint-60")
    report = trainer_sync.push(scenario.folder / "output", board)
    assert {(entry.outcome, entry.run_id) for entry in report.runs} == {("unchanged", first.run_id)}

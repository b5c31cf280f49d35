"""Where points cannot be taken back, as on an MLflow server and in W&B, a resumed job gets a fresh copy."""

from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, _in_sdk
from tests.attempts import Scenario, assert_true_curves
from tests.support import outcomes, save

OLD = "job (superseded)"


def row(step, attempt):
    return {"step": step, "epoch": step / 10, "learning_rate": 5e-05, "loss": round(3 - step / 100 + attempt / 1000, 3)}


def preempted(attempts):
    """Each attempt saves after ten steps, and is killed three steps later. Yields the job's true rows."""
    saved = []
    for attempt in range(attempts):
        logged = [row(step, attempt) for step in range(len(saved) + 1, len(saved) + 14)]
        saved += logged[:10]
        save(f"job/checkpoint-{len(saved)}", saved, max_steps=500)
        Path(f"job/slurm-{attempt + 10}.out").write_bytes("".join(map(printed, logged)).encode())
        yield saved + logged[10:]


def printed(logged):
    """tqdm clears its bar for a row, and then draws it again."""
    bar = f"\r{logged['step'] // 5:3}%|          | {logged['step']}/500 [00:01<00:09,  1.00it/s]"
    values = {key: logged[key] for key in ("loss", "learning_rate", "epoch")}
    return f"{bar}\r{' ' * len(bar)}\r{values}\n{bar}"


def losses(log):
    return [(it["step"], repr(it["loss"])) for it in log]


def kinds(report):
    return {note.kind for entry in report.runs for note in entry.note_details}


@pytest.mark.parametrize("kind", ["server", "wandb-offline"])
def test_a_job_that_is_preempted_ten_times_is_one_run_under_its_name(kind, new_tracker):
    tracker, ids = new_tracker(kind), set()
    for log in preempted(11):
        report = trainer_sync.push("job", tracker.to, **tracker.options)
        assert outcomes(report) == ["extended" if len(log) > 13 else "created"]
        ids.add(report.runs[0].run_id)
    [run] = tracker.runs()
    assert (run.name, run.curves["train/loss"], len(ids)) == ("job", losses(log), 11)


@pytest.mark.slow
def test_on_the_service_the_old_copies_are_renamed_and_tagged_and_remove_takes_them_all(standin):
    standin.lag["counts"] = 0  # a copy is read for as long as its counts lag
    queries = []
    for log in preempted(11):  # noqa: B007
        before = len(standin.queries)
        [entry] = (report := trainer_sync.push("job", "wandb")).runs
        outcomes(report)
        queries.append(len(standin.queries) - before)
    *old, fresh = sorted(Wandb(standin).runs(), key=lambda run: len(run.curves["train/loss"]))
    assert (fresh.name, fresh.curves["train/loss"]) == ("job", losses(log))
    assert fresh.raw["path"].endswith(entry.run_id)
    assert "superseded" not in fresh.raw["tags"]
    assert [(run.name, "superseded" in run.raw["tags"]) for run in old] == [(OLD, True)] * 10
    assert min(queries[-3:]) <= max(queries[1:4])

    tags = [run.tags for run in trainer_sync.read("wandb:huggingface") if run.name == OLD]
    assert all("trainer-sync.superseded" in each and "superseded" not in each for each in tags)
    assert outcomes(trainer_sync.verify("job", "wandb")) == ["identical"]
    assert set(outcomes(trainer_sync.remove("job", "wandb"))) == {"removed"}
    assert not standin.runs


@pytest.mark.slow
def test_a_job_goes_on_after_somebody_has_deleted_its_old_copies(standin):
    for log in preempted(5):  # noqa: B007
        outcomes(trainer_sync.push("job", "wandb"))
        for path, run in standin.dump().items():
            if run["fields"]["displayName"] == OLD:
                standin.deleted.add(standin.runs.pop(path).path)
    [run] = Wandb(standin).runs()
    assert (run.name, run.curves["train/loss"]) == ("job", losses(log))


@pytest.mark.slow
def test_an_offline_copy_that_was_uploaded_is_marked_on_the_service_by_the_next_sync(standin):
    for log in preempted(2):  # noqa: B007
        report = trainer_sync.push("job", "wandb-offline:carry")
        for folder in sorted(Path("carry/wandb").glob("offline-run-*")):
            _in_sdk(standin, ["-m", "wandb", "sync"], folder)
    assert "old_copy_uploaded" in kinds(report)
    fresh, old = sorted(Wandb(standin).runs(), key=lambda run: run.name)
    assert (fresh.name, fresh.curves["train/loss"]) == ("job", losses(log))
    assert (old.name, old.curves["train/loss"]) == (OLD, losses(row(step, 0) for step in range(1, 14)))
    assert "superseded" in old.raw["tags"]
    assert set(outcomes(trainer_sync.remove("job", "wandb-offline:carry"))) == {"removed"}


@pytest.mark.slow
def test_offline_copies_that_a_push_uploads_leave_one_current_run(standin, tmp_path, monkeypatch):
    scenario, carry = Scenario("console", tmp_path / "work"), f"wandb-offline:{tmp_path / 'carry'}"
    for number in scenario.snapshots:
        job = scenario.advance_to(number)["job"]
        monkeypatch.chdir(scenario.folder)
        outcomes(trainer_sync.push(scenario.sources, carry))
        outcomes(trainer_sync.push(carry, "wandb"))
    [run] = [run for run in Wandb(standin).runs() if "superseded" not in run.raw["tags"]]
    assert_true_curves(run.curves, job["curves"], exact_until=0)

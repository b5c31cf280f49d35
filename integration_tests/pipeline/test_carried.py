"""What a migration carries besides curves: files, families, descriptions and projects, there and back."""

import shutil
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb
from tests.support import migrate, notes, outcomes, rows, save, spelled


@pytest.fixture
def plain_runs(new_tracker, mlflow_url, monkeypatch):
    """What people log by hand: a parent, a child with series of unequal length and files, and a run with no history."""
    tracker = new_tracker("server")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)  # MLflow 2's client looks there for artifacts
    client = tracker.client
    experiment = client.create_experiment(tracker.experiment)
    parent = client.create_run(experiment, 1_600_000_005_000, run_name="sweep").info.run_id
    tags = {"mlflow.parentRunId": parent, "mlflow.note.content": "Why.", "team": "a"}
    child = client.create_run(experiment, 1_600_000_000_000, tags, "trial").info.run_id
    for step in range(6):
        client.log_metric(child, "eval_loss", step / 2, 1_600_000_000_000 + step, step)
    client.log_metric(child, "acc", 0.5, 1_600_000_000_009, 4)
    client.log_metric(child, "system/cpu", 50)
    client.log_text(child, "hello", "notes/a [b].txt")
    client.log_text(child, "ref", "code/.git/HEAD")
    client.log_text(child, "hydra", "config.yaml")
    client.log_text(child, "token", "checkpoint/training_args.bin")
    client.log_param(client.create_run(experiment, 1_600_000_009_000, run_name="idea").info.run_id, "rate", "1")
    model = client.create_registered_model(tracker.experiment).name
    client.create_model_version(model, f"runs:/{child}/notes", child)
    return tracker


def test_runs_go_from_mlflow_to_wandb_with_their_files_and_are_recognised_on_the_way_back(plain_runs, standin):
    wandb = Wandb(standin)
    report = migrate(plain_runs, wandb, files=True)
    assert [entry.name for entry in report.runs][-1] == "trial"
    assert "not carried: registered models (1), system (1)" in notes(report)
    assert "its start, 2020-09-13 12:26 UTC, is kept" in notes(report)
    runs = {run.name: run for run in wandb.runs()}
    trial = runs["trial"]
    assert trial.curves == {"eval_loss": spelled((step, step / 2) for step in range(6)), "acc": [(4, "0.5")]}
    assert (trial.raw["group"], trial.raw["notes"], "team=a" in trial.raw["tags"]) == ("sweep", "Why.", True)
    assert runs["idea"].params["rate"] == "1"
    files = standin.runs[trial.raw["path"]].files
    assert (files["notes/a [b].txt"], "checkpoint/training_args.bin" in files) == (b"hello", True)
    # W&B keeps the name config.yaml for itself.
    assert any(path.startswith("trainer-sync/assets/files/config") for path in files)

    del standin.calls[:]
    assert set(outcomes(migrate(plain_runs, wandb, files=True))) == {"unchanged"}
    assert "upload" not in [call["op"] for call in standin.calls]
    back = trainer_sync.push("wandb:there", plain_runs.to, project=plain_runs.experiment)
    assert (set(outcomes(back)), len(plain_runs.runs())) == ({"unchanged"}, 3)


@pytest.mark.slow
def test_files_and_families_survive_a_trip_through_wandb_and_an_archive(plain_runs, standin, new_tracker):
    home = new_tracker("server")
    assert migrate(plain_runs, Wandb(standin), files=True).ok
    assert trainer_sync.push("wandb:there", "parquet:archive", files=True).ok
    assert trainer_sync.push("archive", home.to, project=home.experiment, files=True).ok
    assert set(outcomes(trainer_sync.verify("archive", home.to, project=home.experiment, files=True))) == {"identical"}
    runs = {run.name: run.raw for run in home.runs()}
    trial = runs["trial"]
    assert (len(runs), trial.data.tags["mlflow.parentRunId"]) == (3, runs["sweep"].info.run_id)
    assert (trial.info.start_time, trial.data.tags["mlflow.note.content"]) == (1_600_000_000_000, "Why.")
    assert [file.file_size for file in home.client.list_artifacts(trial.info.run_id, "notes")] == [5]
    assert [file.file_size for file in home.client.list_artifacts(trial.info.run_id, "code/.git")] == [3]


def test_a_child_that_is_pushed_before_its_parent_is_nested_later(plain_runs, new_tracker):
    copy = new_tracker("sqlite")
    assert "its parent run sweep is not in the destination" in notes(migrate(plain_runs, copy, match="trial"))
    assert migrate(plain_runs, copy).ok
    runs = {run.name: run.raw for run in copy.runs()}
    assert (len(copy.runs()), runs["trial"].data.tags["mlflow.parentRunId"]) == (3, runs["sweep"].info.run_id)
    assert "updated" not in notes(migrate(plain_runs, copy))


@pytest.mark.parametrize("kind", ["sqlite", "wandb", "wandb-offline", "parquet"])
def test_a_description_that_is_written_later_follows(kind, new_tracker):
    source, copy = new_tracker("sqlite"), new_tracker(kind)
    run_id = source.client.create_run("0").info.run_id
    source.client.log_metric(run_id, "loss", 1)
    migrate(source, copy)
    source.client.set_tag(run_id, "mlflow.note.content", "Why.")
    assert ["updated" in notes(migrate(source, copy)) for _ in range(2)] == [True, False]
    [run] = copy.runs()
    field = {"sqlite": "mlflow.note.content", "parquet": "description"}.get(kind, "notes")
    assert (run.raw.data.tags if kind == "sqlite" else run.raw)[field] == "Why."


def test_a_description_that_was_edited_in_the_copy_outlasts_an_extension(new_tracker):
    source, copy = new_tracker("sqlite"), new_tracker("sqlite")
    run_id = source.client.create_run("0", tags={"mlflow.note.content": "Why."}).info.run_id
    source.client.log_metric(run_id, "loss", 1)
    copy.client.set_tag(migrate(source, copy).runs[0].run_id, "mlflow.note.content", "Because.")
    source.client.log_metric(run_id, "loss", 2, step=1)
    assert outcomes(migrate(source, copy)) == ["extended"]
    assert copy.runs()[0].raw.data.tags["mlflow.note.content"] == "Because."


def test_a_copy_that_has_outgrown_its_original_says_so_on_the_way_back(new_tracker):
    home, away = new_tracker("sqlite"), new_tracker("sqlite")
    home.client.log_metric(home.client.create_run("0").info.run_id, "loss", 1)
    copy_id = migrate(home, away).runs[0].run_id
    assert "lacks" not in notes(migrate(away, home))
    away.client.log_metric(copy_id, "loss", 2, step=1)
    assert "the original lacks 1 point of this copy" in notes(migrate(away, home))
    assert [run.curves for run in home.runs()] == [{"loss": [(0, "1.0")]}]


def test_an_experiment_whose_name_wandb_refuses_comes_back_under_it(new_tracker):
    home = new_tracker("sqlite")
    home.client.log_metric(home.client.create_run(home.client.create_experiment("/Users/me/a")).info.run_id, "loss", 1)
    assert "its project here is _Users_me_a" in notes(trainer_sync.push(home.to, "wandb-offline"))
    assert outcomes(trainer_sync.push("wandb-offline", home.to)) == ["unchanged"]


@pytest.mark.slow
def test_a_file_that_the_server_refuses_is_named_and_keeps_nothing_else_back(new_tracker, monkeypatch):
    tracker = new_tracker("server")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker.uri)
    save("out", rows(2), max_steps=2, side={"a#1.json": {}, "z.json": {}})
    assert "All arrived but 1 file: a#1.json" in trainer_sync.push("out", tracker.to, files=True).runs[0].error
    [run] = tracker.runs()
    listed = [file.path for file in tracker.client.list_artifacts(run.raw.info.run_id)]
    assert (run.raw.info.status, listed) == ("FINISHED", ["trainer-sync", "trainer_state.json", "z.json"])


SAVING = """
import os, sys, wandb
os.chdir(sys.argv[1])
with wandb.init(mode="offline", dir="here", job_type="train") as run:
    run.log({"loss": 1})
    run.save("model.pt")
"""


@pytest.mark.parametrize("kind", ["wandb", "wandb-offline"])
def test_a_saved_file_whose_link_was_left_behind_is_noted_and_the_job_type_is_kept(kind, standin, new_tracker):
    Path("here").mkdir()
    Path("model.pt").write_text("weights")
    Wandb(standin).sdk(SAVING, Path.cwd())
    shutil.copytree("here", "carried", symlinks=True)
    Path("model.pt").unlink()
    copy = new_tracker(kind)
    report = trainer_sync.push("carried", copy.to, files=True)
    assert [note.facts["names"] for note in report.runs[0].note_details if note.kind == "absent"] == [["model.pt"]]
    assert [run.raw["job_type"] for run in copy.runs()] == ["train"]


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_a_runs_datasets_and_logged_models_are_counted(kind, new_tracker):
    from mlflow import entities

    source = new_tracker(kind)
    client, source.experiment = source.client, f"with-{Path.cwd().name}"
    experiment = client.create_experiment(source.experiment)
    run_id = client.create_run(experiment).info.run_id
    client.log_metric(run_id, "loss", 1)
    client.log_inputs(run_id, [entities.DatasetInput(entities.Dataset(name, "0", "local", "{}")) for name in "ab"])
    expected = {"datasets": 2}
    if hasattr(client, "create_logged_model"):  # from MLflow 3 on, a model is no longer among the run's files
        model = client.create_logged_model(experiment, source_run_id=run_id)
        client.log_outputs(run_id, [entities.LoggedModelOutput(model.model_id, 0)])
        expected["logged models"] = 1
    assert trainer_sync.read(source.to, from_project=source.experiment)[0].uncarried == expected

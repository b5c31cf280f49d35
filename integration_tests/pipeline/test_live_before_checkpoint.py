"""A job that is pushed before its first checkpoint, while its callbacks write event files and a tracker's run."""

import json
import time
from pathlib import Path

import pytest
from tensorboard.plugins.text.summary_v2 import text_pb

import trainer_sync
from integration_tests.pipeline.test_live_auto import kinds, log, seen
from tests.backends.tensorboard.test_event_assets import event, scalar, write
from tests.support import closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.testing.polls import Polls

pytestmark = pytest.mark.slow

ARGUMENTS = {"output_dir": "out", "seed": 1, "per_device_train_batch_size": 8}
ARCHIVE = "parquet:../archive"


@pytest.fixture
def tracker(tmp_path, monkeypatch):
    """A database in the job's working directory."""
    from types import SimpleNamespace

    from mlflow import MlflowClient

    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    uri = f"sqlite:///{tmp_path}/work/mlflow.db"
    return SimpleNamespace(client=MlflowClient(uri), experiment="Default", to=f"mlflow:{uri}")


def events(history, began, folder="out/runs/now", **arguments):
    """The event file as it is when the job has got this far, with a step a second."""
    path = Path(folder, "events.out.tfevents.1")
    path.unlink(missing_ok=True)
    text = text_pb("args/text_summary", json.dumps(ARGUMENTS | arguments))
    points = sorted((step, name, value) for name, curve in curves_of(history).items() for step, value in curve)
    logged = (scalar(step, float(value), name, began + step) for step, name, value in points)
    write(path, event(0, *text.value, time=began), *logged)


def go_on(tracker, run_id, history, began):
    for row in history:
        for key in row.keys() - {"step"}:
            tracker.client.log_metric(run_id, key, row[key], round((began + row["step"]) * 1000), row["step"])


def run_ids(tracker):
    return [run.info.run_id for run in tracker.client.search_runs(["0"])]


@pytest.mark.parametrize(("ours", "theirs"), [(0, 0), (3, 0), (3, 2), (3, 3), (3, 5)])
def test_a_job_that_is_being_logged_is_skipped(tracker, ours, theirs):
    live = log(tracker, rows(theirs), ARGUMENTS, ago=20)
    events(rows(ours), time.time() - 20)
    assert (outcomes(trainer_sync.push("out", tracker.to)), run_ids(tracker)) == (["skipped"], [live])


def test_another_jobs_live_run_does_not_stand_for_event_files(tracker):
    log(tracker, rows(3, seed=1), ARGUMENTS, ago=20)
    events(rows(3), time.time() - 20)
    assert outcomes(trainer_sync.push("out", tracker.to)) == ["created"]


def test_a_copy_beside_a_dead_live_run_keeps_its_names_until_and_after_the_state_comes(tracker):
    began = time.time() - 3600
    log(tracker, rows(2), ARGUMENTS)
    events(rows(4), began)
    [entry] = trainer_sync.push("out", tracker.to).runs
    events(rows(6), began)
    assert outcomes(trainer_sync.push("out", tracker.to)) == ["extended"]
    save("out", rows(9), side={"training_args.bin": ARGUMENTS})
    [last] = trainer_sync.push("out", tracker.to).runs
    assert (entry.outcome, len(run_ids(tracker))) == ("created", 2)
    held = [float(value) for _, value in seen(tracker, last.run_id).curves["loss"]]
    assert held == pytest.approx([row["loss"] for row in rows(9) if "loss" in row])


def test_a_watch_waits_for_the_first_point():
    began = time.time() - 20

    def training():
        assert not list(Path("archive").rglob("*.parquet"))
        events(rows(3), began)
        yield

    events([], began)
    report = trainer_sync.push("out", "parquet:archive", watch=True, stop=Polls(training()))
    [run] = trainer_sync.read("parquet:archive")
    assert (outcomes(report), run.history.highest_step) == (["created"], 3)


@pytest.mark.parametrize(("age", "outcome"), [(20, "skipped"), (200_000, "created")])
def test_arguments_alone_keep_the_folder_and_are_carried_once_no_point_is_to_be_expected(age, outcome):
    events([], time.time() - age)
    report = trainer_sync.push("out", "parquet:archive")
    assert (report.ok, outcomes(report)) == (True, [outcome])
    assert ("runs" in trainer_sync.verify("out", "parquet:archive").verdicts[0].missing) == (outcome == "skipped")


@pytest.mark.parametrize(
    ("age", "report_to", "outcome"), [(1, "trackio", "skipped"), (1, "mlflow", "created"), (30, "trackio", "created")]
)
def test_trackio_is_given_time_to_make_its_run(age, report_to, outcome, monkeypatch):
    monkeypatch.setattr("trainer_sync.pipeline.commands.live._now_ms", lambda: (1_000_001 + age) * 1000)
    events(rows(1), 1_000_000, report_to=["tensorboard", report_to])
    assert outcomes(trainer_sync.push("out", "trackio:store")) == [outcome]


@pytest.mark.parametrize("theirs", [0, 2, 5, 7])
def test_a_working_directory_has_one_run_however_far_each_record_has_got(tracker, theirs):
    began, whole = time.time() - 20, [*rows(9), closing(9)]
    live = log(tracker, [], ARGUMENTS, ago=20)
    assert outcomes(trainer_sync.push(".", ARCHIVE)) == ["skipped"]
    events([], began)
    assert outcomes(trainer_sync.push(".", ARCHIVE)) == ["skipped"]
    events(rows(5), began)
    go_on(tracker, live, rows(theirs), began)
    assert [(entry.name, entry.outcome) for entry in trainer_sync.push(".", ARCHIVE).runs] == [("out", "created")]
    events(whole, began)
    save("out", whole, max_steps=9, side={"training_args.bin": ARGUMENTS})
    assert outcomes(trainer_sync.push(".", ARCHIVE)) == ["extended"]
    [run] = trainer_sync.read(ARCHIVE)
    assert (run.name, curves_in(run)["train/loss"]) == ("out", curves_of(whole)["train/loss"])


def test_a_trackio_folder_that_is_ahead_of_the_state_is_a_part_of_its_run():
    import trackio.sqlite_storage

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trackio.sqlite_storage, "TRACKIO_DIR", Path("work/trackio").resolve())
        logged = [{"train/loss": row["loss"], "train/global_step": row["step"]} for row in rows(7) if "loss" in row]
        trackio.sqlite_storage.SQLiteStorage.bulk_log("huggingface", "sunset", logged, config=ARGUMENTS)
    save("work/out", rows(5), side={"training_args.bin": ARGUMENTS})
    assert [run.name for run in trainer_sync.read("work")] == ["out"]


def test_an_earlier_job_in_the_folder_with_the_same_seed_stays_a_run_of_its_own(tracker):
    log(tracker, rows(9), ARGUMENTS, name="earlier")
    events(rows(4), time.time() - 20)
    assert sorted((run.name, run.history.highest_step) for run in trainer_sync.read(".")) == [
        ("earlier", 9),
        ("out", 4),
    ]


def test_event_files_that_are_not_the_folders_only_ones_are_parts_of_the_trackers_run(tracker):
    log(tracker, rows(2), ARGUMENTS, ago=20, name="live")
    events([], time.time() - 60, "out/runs/before")
    events(rows(2), time.time() - 20)
    assert [run.name for run in trainer_sync.read(".")] == ["live"]


def test_a_skip_does_not_report_names_and_tags_as_applied(tracker):
    log(tracker, rows(9), ARGUMENTS)
    save("out", rows(9), side={"training_args.bin": ARGUMENTS})
    assert "live_options_unused" not in kinds(trainer_sync.push("out", tracker.to))
    options = {"name": "foo", "rename": {"train/*": "fit/*"}, "tags": {"team": "x"}, "keys": "namespaced"}
    for option, value in options.items():
        report = trainer_sync.push("out", tracker.to, **{option: value})
        assert [(entry.name, entry.outcome) for entry in report.runs] == [("out", "skipped")]
        assert {"renamed", "live_options_unused"} & set(kinds(report)) == {"live_options_unused"}
    report = trainer_sync.push("out", tracker.to, live="copy", **options)
    assert (report.runs[0].name, {"renamed", "live_options_unused"} & set(kinds(report))) == ("foo", {"renamed"})

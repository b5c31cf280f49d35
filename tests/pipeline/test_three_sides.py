"""A push goes by the source, the copy, and what it last wrote there."""

import json
import os
import shutil
import sqlite3
from contextlib import closing as closed_afterwards
from pathlib import Path

import pytest

import trainer_sync
from tests.support import closing, outcomes, rows, save
from trainer_sync.contract import Limits, Record
from trainer_sync.storage import Place
from trainer_sync.testing import MemoryExporter, MemoryTracker

TO = "parquet:archive"


def kinds(report):
    return {note.kind for entry in report.runs for note in entry.note_details}


def copied(name):
    [file] = Path("archive/_files").glob(f"*/{name}")
    return file


def description():
    [file] = Path("archive/_runs").iterdir()
    return json.loads(file.read_text())


def edit(section, **values):
    [file] = Path("archive/_runs").iterdir()
    stored = description()
    stored[section] |= values
    file.write_text(json.dumps(stored))


@pytest.fixture
def notes_file():
    file = save("out", rows(3)) / "notes.txt"
    file.write_text("accuracy 0.71\n")
    trainer_sync.push("out", TO, files=True)
    return file


@pytest.mark.parametrize(
    ("in_source", "in_copy", "stays", "note", "verified"),
    [
        ("accuracy 0.93\n", None, "accuracy 0.93\n", "files", "identical"),
        ("0.9\n", None, "0.9\n", "files", "identical"),
        (None, "accuracy 0.99\n", "accuracy 0.99\n", None, "different"),
        (None, "fine\n", "fine\n", "files_edited", "different"),
        ("accuracy 0.93\n", "accuracy 0.99\n", "accuracy 0.99\n", "files_both_changed", "different"),
        ("", None, "accuracy 0.71\n", "files_older", "identical"),
        ("accuracy 0.", None, "accuracy 0.71\n", "files_older", "different"),
        (None, "accura", "accuracy 0.71\n", "files", "identical"),
        ("accuracy 0.93\n", "accuracy 0.93\n", "accuracy 0.93\n", None, "identical"),
    ],
)
def test_a_file_is_replaced_only_where_nothing_is_lost(notes_file, in_source, in_copy, stays, note, verified):
    for file, text in ((notes_file, in_source), (copied("notes.txt"), in_copy)):
        if text is not None:
            file.write_text(text)
    report = trainer_sync.push("out", TO, files=True)
    assert (report.ok, copied("notes.txt").read_text()) == (True, stays)
    assert {kind for kind in kinds(report) if kind.startswith("files")} == ({note} if note else set())
    assert outcomes(trainer_sync.verify("out", TO, files=True)) == [verified]


def test_a_file_that_is_gone_from_the_source_stays_and_one_that_is_gone_from_the_copy_is_restored(notes_file):
    notes_file.unlink()
    copied("trainer_state.json").unlink()
    trainer_sync.push("out", TO, files=True)
    assert copied("notes.txt").read_text() == "accuracy 0.71\n"
    assert copied("trainer_state.json").read_bytes() == Path("out/trainer_state.json").read_bytes()


def test_a_backup_with_the_same_history_does_not_put_its_older_file_back(notes_file):
    shutil.copytree("out", "backup/out")
    notes_file.write_text("accuracy 0.93\n")
    os.utime(notes_file, (notes_file.stat().st_mtime + 5,) * 2)
    trainer_sync.push("out", TO, files=True)
    assert "files_older" in kinds(trainer_sync.push("backup/out", TO, files=True))
    assert copied("notes.txt").read_text() == "accuracy 0.93\n"


def test_a_file_is_read_again_only_when_its_size_or_time_has_changed(notes_file, monkeypatch):
    fetched, fetch = [], Place.fetch
    monkeypatch.setattr(Place, "fetch", lambda file, folder: (fetched.append(file.name), fetch(file, folder))[1])
    trainer_sync.push("out", TO, files=True)
    assert fetched == ["assets.jsonl"]
    os.utime(notes_file, (1e9 + 0.5, 1e9 + 0.5))
    assert outcomes(trainer_sync.push("out", TO, files=True)) == ["unchanged"]
    assert set(fetched) == {"assets.jsonl", "notes.txt"}


def test_somebodys_file_of_the_same_name_is_not_overwritten_by_a_first_push_of_files():
    [entry] = trainer_sync.push(save("out", rows(3), side={"README.md": "ours"}), "tensorboard").runs
    (theirs := Path("tensorboard", entry.run_id, "files/README.md")).parent.mkdir()
    theirs.write_text("a colleague's")
    assert "files_both_changed" in kinds(trainer_sync.push("out", "tensorboard", files=True))
    assert theirs.read_text() == "a colleague's"


def test_each_param_has_its_own_three_sides():
    trainer_sync.push(save("out", rows(3), side={"config.json": {"follows": 1, "edited": 1, "both": 1}}), TO)
    edit("params", edited=7, both=7)
    for value in (2, 3):
        config = {"follows": value, "edited": 1, "both": value}
        report = trainer_sync.push(save("out", rows(3 + value), side={"config.json": config}), TO)
    stored = description()
    assert [stored["params"][name] for name in ("follows", "edited", "both")] == [3, 7, 7]
    assert stored["tags"]["trainer-sync.earlier.follows"] == "1; 2"
    assert "params_both_changed" in kinds(report) & kinds(trainer_sync.push("out", TO))
    assert outcomes(trainer_sync.verify("out", TO)) == ["different"]


def test_an_older_snapshot_changes_no_param_or_tag():
    trainer_sync.push(save("out", rows(12), side={"config.json": {"layers": 2}}), TO, tags={"stage": "late"})
    trainer_sync.push(save("out", rows(11), side={"config.json": {"layers": 1}}), TO, tags={"stage": "early"})
    assert (description()["params"]["layers"], description()["tags"]["stage"]) == (2, "late")


def test_an_edited_tag_is_named_by_verify_and_keeps_the_source_only_when_that_is_to_go():
    trainer_sync.push(save("out", rows(3)), "parquet:old", tags={"review": "pending"})
    trainer_sync.push("parquet:old", TO)
    edit("tags", review="rejected")
    [entry] = trainer_sync.verify("parquet:old", TO).runs
    assert (entry.outcome, entry.ledger["tags"]["not chosen"]) == ("identical", 1)
    assert trainer_sync.verify("parquet:old", TO, all=True).verdicts[0].missing == {"tags": 1}


def test_logged_times_are_not_called_estimates_later_and_keep_their_copy(live):
    out = live("basic") / "output"
    trainer_sync.push(out, TO)
    shutil.rmtree(out / "runs")
    trainer_sync.push(out, TO)
    assert description()["tags"]["trainer-sync.times"] == "logged"
    [entry] = trainer_sync.remove(out, TO).runs
    assert (entry.outcome, entry.ledger["times"]) == ("kept", {"lost": 1})


class Narrow(MemoryExporter):
    limits = Limits(files=True, text_params=True, max_param_length=20, max_tag_length=30, max_params=2)


def test_what_a_destination_must_cut_is_kept_whole_in_a_file():
    tracker, config = MemoryTracker(), {"template": "x" * 50, "one": 1, "two": 2}
    save("out", [*rows(3), closing(3)], side={"config.json": config})
    trainer_sync.push("out", lambda: Narrow(tracker))
    [held] = tracker.runs.values()
    assert held.run.params == {"max_steps": "100", "template": "x" * 20}
    assert json.loads(held.files["trainer-sync/uncut.json"]) == {
        "params": {"template": "x" * 50, "one": "1", "two": "2"}
    }
    assert outcomes(trainer_sync.verify("out", lambda: Narrow(tracker))) == ["identical"]
    del held.files["trainer-sync/uncut.json"]
    assert outcomes(trainer_sync.verify("out", lambda: Narrow(tracker))) == ["different"]


def test_a_push_onward_from_mlflow_has_the_whole_and_present_values():
    for last, layers in ((3, 2), (4, 6)):
        save("out", rows(last), side={"config.json": {"template": "x" * 7000, "layers": layers}})
        trainer_sync.push("out", "mlflow:sqlite:///m.db")
    trainer_sync.push("mlflow:sqlite:///m.db", TO)
    stored = description()
    assert (stored["params"]["template"], stored["params"]["layers"]) == ("x" * 7000, "6")
    assert stored["tags"]["trainer-sync.earlier.layers"] == "2"


def test_two_folders_with_equal_curves_and_another_param_are_two_runs_and_neither_changes_the_other():
    for name in "ab":
        save(f"out/{name}", rows(12), side={"config.json": {"note": name}})
    save("out/without-config", rows(12))
    assert outcomes(trainer_sync.push("out", "parquet:archive")) == ["created", "created", "unchanged"]
    assert outcomes(trainer_sync.push("out", "parquet:archive")) == ["unchanged"] * 3
    assert sorted(run.params["note"] for run in trainer_sync.read("parquet:archive")) == ["a", "b"]


def test_an_archive_with_the_same_points_takes_back_no_label_and_removes_no_copy():
    trainer_sync.push(save("out", rows(3)), "parquet:source", tags={"stage": "draft"})
    trainer_sync.push("parquet:source", "parquet:january")
    trainer_sync.push("out", "parquet:source", tags={"stage": "final"})
    trainer_sync.push("parquet:source", TO)
    for _ in range(2):
        assert "snapshot_differs" in kinds(trainer_sync.push("parquet:january", TO, tags={"seen": "yes"}))
        assert outcomes(trainer_sync.remove("parquet:january", TO)) == ["kept"]
    assert description()["tags"]["stage"] == "final"
    trainer_sync.push("out", "parquet:source", tags={"stage": "published"})
    trainer_sync.push("parquet:source", TO)
    assert description()["tags"]["stage"] == "published"


def test_a_store_that_is_restored_in_its_place_costs_the_copy_no_label():
    trainer_sync.push(save("out", rows(3)), "parquet:source", tags={"stage": "draft"})
    shutil.copytree("source", "backup")
    trainer_sync.push("out", "parquet:source", tags={"stage": "final"})
    trainer_sync.push("parquet:source", TO)
    shutil.copytree("backup", "source", dirs_exist_ok=True)
    trainer_sync.push("parquet:source", TO)
    tags = description()["tags"]
    assert (tags["stage"], tags["trainer-sync.earlier.tags.stage"]) == ("draft", "final")


def test_a_restored_backup_with_fresh_times_replaces_no_file_and_a_moved_folder_does(notes_file):
    shutil.copytree("out", "backup")
    notes_file.write_text("accuracy 0.93\n")
    trainer_sync.push("out", TO, files=True)
    shutil.copytree("backup", "restored", copy_function=shutil.copyfile)
    assert "snapshot_differs" in kinds(trainer_sync.push("restored", TO, files=True))
    assert copied("notes.txt").read_text() == "accuracy 0.93\n"
    Path(shutil.move("out", "moved"), "notes.txt").write_text("accuracy 0.95\n")
    trainer_sync.push("moved", TO, files=True)
    assert copied("notes.txt").read_text() == "accuracy 0.95\n"


def test_a_job_that_has_trained_on_brings_a_file_whatever_its_time_and_replaces_its_copy(notes_file):
    notes_file.write_text("accuracy 0.93\n")
    os.utime(notes_file, (1e9, 1e9))
    trainer_sync.push(save("out", rows(4)), TO, files=True)
    assert copied("notes.txt").read_text() == "accuracy 0.93\n"
    assert outcomes(trainer_sync.push(save("out", rows(6)), TO, replace=True)) == ["replaced"]


class WithFiles(MemoryExporter):
    limits = Limits(files=True)


def test_a_metric_that_somebody_adds_does_not_stop_the_copy_following():
    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(3), side={"a.json": 1}), lambda: WithFiles(tracker), files=True)
    [held] = tracker.runs.values()
    held.records.append(Record(3, held.records[-1].time_ms + 1, {"human_score": 4.0}))
    trainer_sync.push(save("out", rows(4), side={"a.json": 2}), lambda: WithFiles(tracker), files=True, tags={"a": "b"})
    assert (held.files["a.json"], held.run.tags["a"]) == (b"2", "b")


@pytest.mark.parametrize("last", [1, 3])
def test_a_file_from_an_interrupted_push_is_not_taken_for_an_edit(last):
    class Dies(WithFiles):
        def upload(self, run_id, path, local):
            super().upload(run_id, path, local)
            if path == "a.json":
                raise KeyboardInterrupt

    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(3), side={"a.json": [1]}), lambda: WithFiles(tracker), files=True)
    with pytest.raises(KeyboardInterrupt):
        trainer_sync.push(save("out", rows(3), side={"a.json": [22]}), lambda: Dies(tracker), files=True)
    trainer_sync.push(save("out", rows(3), side={"a.json": [last]}), lambda: WithFiles(tracker), files=True)
    assert [json.loads(held.files["a.json"]) for held in tracker.runs.values()] == [[last]]


def test_corrected_epochs_keep_a_copy():
    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(3)), tracker.exporter)
    [held] = tracker.runs.values()
    held.records[:] = [it._replace(values={**it.values, "train/epoch": it.step / 2}) for it in held.records]
    assert outcomes(trainer_sync.remove("out", tracker.exporter)) == ["kept"]


@pytest.mark.parametrize("place", ["out", "sibling"])
def test_a_file_that_a_restored_folder_or_a_sibling_replaces_is_kept(notes_file, place):
    shutil.copytree("out", "aside", copy_function=shutil.copyfile if place == "out" else shutil.copy2)
    shutil.rmtree("out")
    Path(shutil.move("aside", place), "notes.txt").write_text("accuracy 0.12\n")
    assert "earlier_files" in kinds(trainer_sync.push(place, TO, files=True))
    assert sorted(file.read_text()[9:13] for file in Path("archive").rglob("notes.txt")) == ["0.12", "0.71"]
    assert outcomes(trainer_sync.push(place, TO, files=True)) + outcomes(trainer_sync.remove(place, TO)) == [
        "unchanged",
        "kept",
    ]


def test_a_folder_with_the_same_points_and_another_param_is_another_run_when_pushed_alone():
    for bits in (16, 4):
        folder = save(f"int{bits}", rows(12), side={"config.json": {"bits": bits}})
        assert outcomes(trainer_sync.push(folder, TO)) == ["created"]


def test_a_trackers_backup_takes_back_no_tag(live):
    shutil.copy(database := live("basic") / "mlflow.db", "backup.db")
    with closed_afterwards(sqlite3.connect(database, isolation_level=None)) as connection:
        assert connection.execute("UPDATE tags SET value = 'final' WHERE key = 'mlflow.source.name'").rowcount
    trainer_sync.push(f"mlflow:{database}", TO)
    assert "snapshot_differs" in kinds(trainer_sync.push("mlflow:backup.db", TO))
    assert all("final" in run.tags.values() for run in trainer_sync.read(TO))


@pytest.mark.parametrize("is_rotated_out", [False, True])
def test_the_files_of_a_checkpoint_that_was_once_the_newest_do_not_keep_a_copy(is_rotated_out):
    save("out/checkpoint-3", rows(3), side={"config.json": {"layers": 2}})
    trainer_sync.push("out", TO, files=True)
    if is_rotated_out:
        shutil.rmtree("out/checkpoint-3")
    save("out", [*rows(6), closing(6)], side={"config.json": {"layers": 2}} if is_rotated_out else None)
    trainer_sync.push("out", TO, files=True)
    assert outcomes(trainer_sync.remove("out", TO)) == ["removed"]

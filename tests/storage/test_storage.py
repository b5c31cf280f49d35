"""Litter, links and people's files in a folder, archives that are named as runs, and places that cannot be written."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

import trainer_sync
from tests.backends.tensorboard.test_log_folders import curve, log
from tests.pipeline.test_three_sides import kinds
from tests.support import curves_in, curves_of, notes, outcomes, rows, save, snapshot
from trainer_sync.storage import place

APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        \0\2" + b"\xff" * 60


def litter(root):
    """As after a trip through Finder, a zip file and Explorer."""
    for path in [Path(root), *Path(root).rglob("*")]:
        if path.is_dir():
            for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
                (path / name).write_bytes(APPLE_DOUBLE)
        else:
            shadow = Path(root, "__MACOSX", path.parent.relative_to(root))
            shadow.mkdir(parents=True, exist_ok=True)
            for stray in (path.with_name(f"._{path.name}"), shadow / f"._{path.name}"):
                stray.write_bytes(APPLE_DOUBLE)


def seen(source):
    return [(run.name, run.id, curves_in(run), run.scores, run.params, run.notes) for run in trainer_sync.read(source)]


def test_strays_change_nothing_in_a_run_folder_a_log_directory_or_a_zip_of_them():
    save("out/checkpoint-5", rows(5))
    save("out", rows(6), side={"test_results.json": {"test_f1": 0.5}})
    log("node", curve("loss", [1, 2]))
    for folder in ("out", "logs"):
        clean = seen(folder)
        litter(folder)
        assert seen(folder) == clean
        [run] = trainer_sync.read(f"zip://::{shutil.make_archive(folder, 'zip', folder)}")
        assert (curves_in(run), run.scores) == clean[0][2:4]


@pytest.mark.parametrize("store", ["tensorboard:store", "parquet:store", "wandb-offline:store"])
def test_a_store_with_strays_is_read_and_extended_as_before(store):
    trainer_sync.push(save("out", rows(3)), store)
    litter("store")
    assert outcomes(trainer_sync.push("out", store)) == ["unchanged"]
    assert outcomes(trainer_sync.push(save("out", rows(6)), store)) == ["extended"]
    assert [curves_in(run) for run in trainer_sync.read("store")] == [curves_of(rows(6))]


def test_a_stray_among_a_runs_files_is_left_behind_with_a_note():
    trainer_sync.push(save("out", rows(3)), "tensorboard:first", files=True)
    Path("first/out/files/._mine.txt").write_text("mine")
    report = trainer_sync.push("first", "tensorboard:second", files=True)
    assert {file.name for file in Path("second/out/files").iterdir()} == {"trainer_state.json", "trainer-sync"}
    assert "stray_file" in kinds(report)


def test_a_run_with_a_strays_name_is_found_again():
    save("out", rows(3))
    assert [outcomes(trainer_sync.push("out", "tensorboard", name="__MACOSX")) for _ in range(2)] == [
        ["created"],
        ["unchanged"],
    ]


@pytest.mark.parametrize("prefix", ["", "trainer:", "tensorboard:"])
@pytest.mark.parametrize("kind", ["gztar", "tar", "bztar", "xztar", "zip"])
def test_an_archive_is_called_one(kind, prefix):
    archive = shutil.make_archive("model", kind, save("out", rows(3)))
    with pytest.raises(trainer_sync.TrainerSyncError, match=r"archive.* Unpack it") as refusal:
        trainer_sync.read(prefix + archive)
    assert (f"zip://::{archive}" in str(refusal.value)) == (kind == "zip")


def test_a_folder_that_holds_only_an_archive_says_so():
    shutil.make_archive("job/output/model", "gztar", save("out", rows(3)))
    with pytest.raises(trainer_sync.TrainerSyncError, match=r"model\.tar\.gz is an archive"):
        trainer_sync.read("job")


def test_the_hub_is_refused_as_a_destination_of_its_own_too():
    with pytest.raises(trainer_sync.UsageError, match="hf upload"):
        trainer_sync.push(save("out", rows(1)), "hf://me/model")


def test_a_compressed_state_under_its_plain_name_is_called_compressed():
    state = save("out", rows(3)) / "trainer_state.json"
    state.write_bytes(gzip.compress(state.read_bytes()))
    with pytest.raises(trainer_sync.TrainerSyncError, match="compressed file"):
        trainer_sync.read("out")


@pytest.mark.parametrize("kind", ["tensorboard", "parquet"])
@pytest.mark.parametrize(
    ("url", "way_out"),
    [
        ("hf://me/model/runs", "hf upload"),
        ("simplecache::hf://datasets/me/runs", "hf upload"),
        ("zip://::runs.zip", "pack that"),
        ("http://127.0.0.1:9/runs", "Name a folder"),
    ],
)
def test_a_place_that_can_only_be_read_is_refused_before_it_is_opened(kind, url, way_out, monkeypatch):
    monkeypatch.setattr("trainer_sync.storage.remote.open_url", pytest.fail)
    with pytest.raises(trainer_sync.UsageError, match=f"no destination.*{way_out}"):
        trainer_sync.push(save("out", rows(1)), f"{kind}:{url}")


def test_a_log_that_the_first_release_knew_by_its_stray_is_found_again(monkeypatch):
    log("node", curve("loss", [1, 2]))
    litter("logs")
    with monkeypatch.context() as released:
        released.setattr("trainer_sync.storage.base.is_stray", lambda name: name == "__MACOSX")
        trainer_sync.push("logs", "tensorboard")
    assert outcomes(trainer_sync.push("logs", "tensorboard")) == ["unchanged"]


def test_the_walk_asks_about_each_linked_folder_a_fixed_number_of_times(monkeypatch):
    Path("tree").mkdir()
    for number in range(200):
        Path(f"data/{number}").mkdir(parents=True)
        Path(f"tree/{number}").symlink_to(f"../data/{number}")
    questions, kind = [], type(place("tree"))
    is_link, realpath = kind.is_link, os.path.realpath
    monkeypatch.setattr(kind, "is_link", lambda self: questions.append(self) or is_link(self))
    monkeypatch.setattr(os.path, "realpath", lambda path, **rest: questions.append(path) or realpath(path, **rest))
    assert len(list(place("tree").walk(skip=["elsewhere"]))) == 201
    assert len(questions) < 5 * 200


@pytest.mark.parametrize(
    ("store", "pattern", "damage", "kind"),
    [
        ("parquet", "README.md", "lost", "files"),
        ("parquet", "README.md", "changed", "changed files"),
        ("parquet", "*.parquet", "lost", "points"),
        ("tensorboard", "README.md", "lost", "files"),
        ("tensorboard", "README.md", "changed", "changed files"),
        ("tensorboard", "*tfevents*", "cut", "points"),
    ],
)
def test_a_copy_that_has_lost_a_part_says_so_when_it_is_the_source(store, pattern, damage, kind):
    trainer_sync.push(save("out", rows(50), side={"README.md": "a"}), f"{store}:copy", files=True)
    [file] = Path("copy").rglob(pattern)
    content = file.read_bytes()
    file.unlink()
    if damage != "lost":
        file.write_bytes(content.upper() if damage == "changed" else content[:-1000])
    trainer_sync.push(f"{store}:copy", "parquet:restored", all=True)
    report = trainer_sync.verify(f"{store}:copy", "parquet:restored", all=True)
    assert (report.ok, kind in report.verdicts[0].missing) == (False, True), notes(report)


@pytest.mark.parametrize(
    ("store", "path"),
    [
        ("tensorboard", "{id}/notes.md"),
        ("tensorboard", "{id}/model.safetensors"),
        ("tensorboard", "{id}/mmlu/events.out.tfevents.1"),
        ("parquet", "points/{id}/notes.md"),
        ("parquet", "_files/{id}/notes.md"),
    ],
)
def test_what_somebody_puts_into_a_copys_folder_keeps_the_copy(store, path):
    [entry] = trainer_sync.push(save("out", rows(3)), to := f"{store}:copy").runs
    file = Path("copy", path.format(id=entry.run_id))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    before = snapshot("copy")
    assert outcomes(trainer_sync.remove("out", to)) == outcomes(trainer_sync.push("out", to, replace=True)) == ["kept"]
    assert snapshot("copy").items() >= before.items()


@pytest.mark.parametrize(("store", "path"), [("tensorboard", "{id}/files"), ("parquet", "_files/{id}")])
def test_nothing_is_written_or_deleted_through_a_link_in_a_copy(store, path):
    [entry] = trainer_sync.push(save("out", rows(3)), to := f"{store}:copy", files=True).runs
    folder = Path("copy", path.format(id=entry.run_id))
    folder.symlink_to(folder.rename("elsewhere").absolute())
    before = snapshot("elsewhere")
    assert not trainer_sync.push(save("out", rows(4)), to, files=True).ok
    assert outcomes(trainer_sync.remove("out", to)) == ["kept"]
    assert outcomes(trainer_sync.remove("out", to, force=True)) == ["removed"]
    assert snapshot("elsewhere") == before != {}

"""What fails the hash that an archive has stored for it never reaches another destination as sound."""

import json
import os
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import trainer_sync
from tests.support import closing, outcomes, rows, save, snapshot
from trainer_sync.backends.parquet import archive

ARCHIVE = "parquet:archive"
MIRROR = "parquet:mirror"
FRESH = "parquet:fresh"


def job(length):
    history = [*rows(length), {"step": length, "sample": "sound"}, closing(length)]
    folder = save("job", history, side={"config.json": {"layers": 2, "heads": 4}})
    (folder / "notes.txt").write_text("good")
    return folder


@pytest.fixture
def mirrored():
    trainer_sync.push(job(10), ARCHIVE, all=True, tags={"team": "vision", "stage": "final"})
    trainer_sync.push(ARCHIVE, MIRROR)


def kinds(report):
    return {note.kind for entry in report.runs for note in entry.note_details}


def only(pattern):
    [file] = Path().glob(pattern)
    return file


def rewrite(pattern, old, new):
    file = only(pattern)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def rewrite_part(*, wrong_value=None):
    part = only("archive/points/*/*.parquet")
    table = pyarrow.parquet.read_table(part)
    values = table["value"].to_pylist()
    values[3] = wrong_value or values[3]
    pyarrow.parquet.write_table(table.drop_columns("value").append_column("value", pyarrow.array(values)), part)


def held(location):
    [run] = trainer_sync.read(location)
    files = Path(location.removeprefix("parquet:")).glob("_files/*/notes.txt")
    return {
        "layers": run.params.get("layers"),
        "heads": run.params.get("heads"),
        "team": run.tags.get("team"),
        "texts": [text.value for text in run.texts],
        "files": [file.read_text() for file in files],
        "points": run.history.points,
    }


@pytest.mark.parametrize(
    ("pattern", "old", "new", "note", "kind", "left_out"),
    [
        ("_files/*/notes.txt", "good", "g00d", "files_changed", "changed files", {"files": []}),
        ("_files/*/*/texts.jsonl", "sound", "s0und", "own_file_unreadable", "texts", {"texts": []}),
        ("_runs/*.json", '"layers": 2', '"layers": 3', "edited", "params", {"layers": None}),
        ("_runs/*.json", '"layers": 2, ', "", "edited", "params", {"layers": None}),
        ("_runs/*.json", '"vision"', '"fission"', "edited", "tags", {"team": None}),
    ],
)
def test_all_but_what_has_changed_is_saved_and_a_repair_brings_the_rest(
    mirrored, pattern, old, new, note, kind, left_out
):
    sound = held(MIRROR)
    file = only(f"archive/{pattern}")
    content = file.read_bytes()
    rewrite(f"archive/{pattern}", old, new)
    for to, outcome in ((MIRROR, "unchanged"), (FRESH, "created"), (FRESH, "unchanged")):
        report = trainer_sync.push(ARCHIVE, to)
        assert (outcomes(report), note in kinds(report)) == ([outcome], True)
        verified = trainer_sync.verify(ARCHIVE, to)
        assert (verified.ok, list(verified.verdicts[0].missing)) == (False, [kind])
    assert (held(MIRROR), held(FRESH)) == (sound, sound | left_out)

    damaged = file.stat()
    file.write_bytes(content)
    os.utime(file, ns=(damaged.st_atime_ns, damaged.st_mtime_ns))
    trainer_sync.push(ARCHIVE, FRESH)
    assert held(FRESH) == sound
    assert trainer_sync.verify(ARCHIVE, FRESH, all=True).verdicts[0].everything


@pytest.mark.parametrize("damage", ["value", "part", "name"])
def test_a_run_with_a_changed_point_or_name_fails_and_writes_nothing(mirrored, damage):
    if damage == "value":
        rewrite_part(wrong_value=777.0)
    elif damage == "part":
        part = only("archive/points/*/*.parquet")
        part.with_name("000001.parquet").write_bytes(part.read_bytes())
    else:
        rewrite("archive/_runs/*.json", '"name": "job"', '"name": "jab"')
    before = snapshot("mirror")
    for to, options in ((MIRROR, {}), (MIRROR, {"replace": True, "force": True}), (FRESH, {})):
        assert [entry.outcome for entry in trainer_sync.push(ARCHIVE, to, **options).runs] == ["failed"]
    assert (snapshot("mirror"), list(Path("fresh").glob("_runs/*"))) == (before, [])
    assert not trainer_sync.verify(ARCHIVE, MIRROR).ok


def test_a_part_that_was_written_again_with_the_same_points_travels(mirrored):
    rewrite_part()
    assert outcomes(trainer_sync.push(ARCHIVE, FRESH)) == ["created"]
    assert held(FRESH) == held(MIRROR)


def test_a_run_that_has_lost_a_part_is_saved_to_a_new_place_and_leaves_its_mirror_alone(monkeypatch):
    monkeypatch.setattr(archive, "_SMALL_PART_BYTES", 0)
    for length in (3, 6, 9):
        trainer_sync.push(save("job", rows(length)), ARCHIVE)
        if length == 3:
            trainer_sync.push(ARCHIVE, "parquet:behind")
    trainer_sync.push(ARCHIVE, MIRROR)
    only("archive/points/*/000001.parquet").unlink()
    before = snapshot("mirror"), snapshot("behind")
    for to, options in ((MIRROR, {}), (MIRROR, {"replace": True, "force": True}), ("parquet:behind", {})):
        assert [entry.outcome for entry in trainer_sync.push(ARCHIVE, to, **options).runs] == ["failed"]
    assert (snapshot("mirror"), snapshot("behind")) == before
    assert [outcomes(trainer_sync.push(ARCHIVE, FRESH)) for _ in range(2)] == [["created"], ["unchanged"]]
    assert trainer_sync.read(FRESH)[0].curve("train/loss")[0].tolist() == [1, 2, 3, 7, 8, 9]


def test_a_param_or_tag_that_somebody_has_edited_in_another_tracker_travels():
    trainer_sync.push(job(10), "tensorboard:board", tags={"team": "vision"})
    trainer_sync.push("tensorboard:board", MIRROR)
    marker = only("board/*/trainer-sync.json")
    stored = json.loads(marker.read_text())
    stored["params"]["layers"] = 3
    stored["tags"]["team"] = "speech"
    marker.write_text(json.dumps(stored))
    trainer_sync.push("tensorboard:board", MIRROR)
    assert (held(MIRROR)["layers"], held(MIRROR)["team"]) == (3, "speech")


def test_a_file_that_somebody_has_overwritten_in_another_tracker_travels_and_replaces_no_earlier_copy():
    trainer_sync.push(job(10), "tensorboard:board", all=True)
    trainer_sync.push("tensorboard:board", MIRROR)
    only("board/*/files/notes.txt").write_text("better")
    for to, text, kind in ((FRESH, "better", "changed files"), (MIRROR, "good", "files")):
        trainer_sync.push("tensorboard:board", to)
        assert held(to)["files"] == [text]
        assert trainer_sync.verify("tensorboard:board", to, all=True).verdicts[0].missing == {kind: 1}
    assert trainer_sync.verify("tensorboard:board", FRESH).ok


@pytest.mark.parametrize("grows_meanwhile", [False, True])
def test_reread_restores_a_tag_that_an_archive_has_lost(grows_meanwhile):
    trainer_sync.push(save("job", rows(5)), ARCHIVE, tags={"team": "vision"})
    rewrite("archive/_runs/*.json", '"team": "vision", ', "")
    if grows_meanwhile:
        trainer_sync.push(save("job", rows(8)), ARCHIVE)
    assert not trainer_sync.check(ARCHIVE).ok
    trainer_sync.push("job", ARCHIVE, tags={"team": "vision"}, reread=True)
    assert (held(ARCHIVE)["team"], trainer_sync.check(ARCHIVE).ok) == ("vision", True)

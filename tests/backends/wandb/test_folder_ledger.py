"""Offline W&B folders: all that they hold is carried or is an entry, and what people add to a copy is kept."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import trainer_sync
from tests.support import curves_in, curves_of, describe_as, outcomes, rows, save, snapshot
from trainer_sync.backends.wandb.offline import reader
from trainer_sync.backends.wandb.offline.exporter import OfflineExporter
from trainer_sync.backends.wandb.offline.framing import framed, payloads
from trainer_sync.backends.wandb.offline.growth import folder_name
from trainer_sync.backends.wandb.offline.source import OfflineSource
from trainer_sync.backends.wandb.sdk import record_class
from trainer_sync.contract import Scope, Wanted
from trainer_sync.errors import TemporaryError

SOURCE, ARCHIVE, COPY = "wandb-offline:logged", "parquet:archive", "wandb-offline:copy"
FIELD_90 = b"\xd2\x05\x01x"

with_links = pytest.mark.skipif(sys.platform == "win32", reason="it makes links")


def record(**fields):
    return record_class()(**fields).SerializeToString()


def items(**values):
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def put(file, content="theirs"):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(content)


def logged(*records, stamp="000000", **run):
    """The folder of a finished run with one row, and these records."""
    folder = Path(f"logged/wandb/offline-run-20250101_{stamp}-a")
    (folder / "files").mkdir(parents=True)
    opening = record(run={"run_id": "a", "project": "p"} | run)
    row = record(history={"item": items(loss=0.5, _step=0, _timestamp=1_700_000_000)})
    (folder / "run-a.wandb").write_bytes(b"".join(framed([opening, row, *records, record(exit={})])))
    return folder


def missing():
    """What `verify --all` misses, after a push of all."""
    assert trainer_sync.push(SOURCE, ARCHIVE, all=True).ok
    [verdict] = trainer_sync.verify(SOURCE, ARCHIVE, all=True).verdicts
    assert verdict.everything == (not verdict.missing)
    return verdict.missing


def archived():
    return b"".join(snapshot("archive").values())


def with_unknown_field(kind, **fields):
    message = record_class()(**{kind: fields})
    getattr(message, kind).MergeFromString(FIELD_90)
    return message.SerializeToString()


@pytest.mark.parametrize(
    ("planted", "kind"),
    [
        (FIELD_90, "unknown"),
        (with_unknown_field("history", item=items(loss=0.25, _step=1)), "unknown"),
        (with_unknown_field("run", run_id="a"), "unknown"),
        (with_unknown_field("alert", title="slow"), "unknown"),
        (record(run={"run_id": "a", "settings": {"item": items(mode="odd")}}), "unknown"),
        (record(stats={"item": items(gpu="overheated")}), "unknown"),
        (record(noop_link_artifact={}), "registry links"),
        (record(files={"files": [{"path": "gone.txt"}]}), "files"),
        (record(config={"update": items(_wandb={"t": {}})}) + FIELD_90, "unknown"),
    ],
    ids=range(9),
)
def test_a_record_or_field_that_no_push_carries_is_an_entry(planted, kind):
    logged(planted)
    assert missing() == {kind: 1}


@pytest.mark.parametrize(
    "planted",
    [
        record(alert={"title": "planted-mark"}),
        record(environment={"host": "planted-mark"}),
        record(metric={"name": "planted-mark", "summary": {"max": True}}),
        record(run={"run_id": "a", "host": "planted-mark"}),
        record(config={"update": items(_wandb={"visualize": {"roc": "planted-mark"}})}),
        record(summary={"update": items(best=["planted-mark"])}),
    ],
    ids=range(6),
)
def test_what_no_other_tracker_has_a_form_for_travels_in_a_file(planted):
    logged(planted)
    assert missing() == {}
    assert b"planted-mark" in archived()


@pytest.mark.parametrize("path", ["notes.txt", "logs/mine.log", "tmp/code/a.py", "../notes.txt", "../../notes.txt"])
def test_a_stray_file_is_an_entry(path):
    put(os.path.normpath(logged() / path))
    assert missing() == {"unknown": 1}


def test_the_sdks_own_logs_and_marks_are_no_entries():
    folder = logged()
    for path in ("logs/debug.log", "logs/debug-internal.log", "run-a.wandb.synced", "../debug.log", "../settings"):
        put(folder / path)
    assert missing() == {}


@pytest.mark.parametrize("name", ["wandb-metadata.json", "config.yaml", "artifact/mine.txt"])
def test_a_file_under_a_name_that_wandb_keeps_for_itself_travels(name):
    put(logged() / "files" / name, "planted-mark")
    assert missing() == {}
    assert b"planted-mark" in archived()


def test_a_file_that_a_resumed_run_has_saved_again_travels_in_both_versions():
    put(logged() / "files/train.py", "first attempt")
    put(logged(stamp="000001") / "files/train.py", "second attempt")
    assert missing() == {}
    assert b"first attempt" in archived()
    assert b"second attempt" in archived()


ENVIRONMENT = {"username": "ada", "program": "/home/ada/train.py", "args": ["--lr=0.1", "two words"]}
PROVENANCE = {
    "wandb.user": "ada",
    "wandb.program": "train.py",
    "wandb.command": 'train.py --lr=0.1 "two words"',
    "wandb.git.commit": "c0ffee",
    "wandb.git.remote": "https://git.example.org/repo.git",
}


@pytest.mark.parametrize("where", ["record", "file"])
def test_a_plain_push_carries_the_author_the_command_the_commit_and_the_remote(where):
    git = {"commit": "c0ffee", "remote_url": "https://git.example.org/repo.git"}
    if where == "record":
        logged(record(environment=ENVIRONMENT), git=git)
    else:
        put(logged(git=git) / "files/wandb-metadata.json", json.dumps(ENVIRONMENT))
    for source, to in ((SOURCE, COPY), (COPY, ARCHIVE)):
        assert outcomes(trainer_sync.push(source, to)) == ["created"]
    [described] = Path("archive/_runs").glob("*.json")
    assert json.loads(described.read_text())["tags"].items() >= PROVENANCE.items()


@pytest.mark.parametrize(
    ("arguments", "all"), [(["--hub_token", "sesame-1234"], True), (["--db_password=open sesame-1234"], False)]
)
def test_secrets_in_the_command_and_the_remote_stay_behind(arguments, all):
    remote = "https://ada:sesame-5678@git.example.org/repo.git"
    logged(record(environment=ENVIRONMENT | {"args": arguments}), git={"remote_url": remote})
    assert trainer_sync.push(SOURCE, ARCHIVE, all=all).ok
    assert b"git.example.org" in archived()
    assert [file for file, content in snapshot("archive").items() if b"sesame" in content] == []


def test_a_file_that_has_changed_and_kept_its_size_is_sent_again_and_no_other_is_read(monkeypatch):
    folder = logged()
    for name in ("same.txt", "changed.txt"):
        put(folder / "files" / name, f"before {name}")
        os.utime(folder / "files" / name, (1000, 1000))
    trainer_sync.push(SOURCE, ARCHIVE, files=True)
    put(folder / "files/changed.txt", "after! changed.txt")
    read, download = set(), OfflineSource.download
    monkeypatch.setattr(OfflineSource, "download", lambda *args: read.add(args[2]) or download(*args))
    assert trainer_sync.push(SOURCE, ARCHIVE, files=True).ok
    assert read == {"changed.txt"}
    assert b"after! changed.txt" in archived()


def pushed(last=3, **side):
    """The newest folder of the copy."""
    assert trainer_sync.push(save("out", rows(last), side=side), COPY, files=True, tags={"team": "a"}).ok
    return max(Path("copy/wandb").glob("offline-run-*"))


def append(folder, added):
    [file] = folder.glob("*.wandb")
    with file.open("rb") as stream:
        *records, end = payloads(stream)
    file.write_bytes(b"".join(framed([*records, added, end])))


ADDED_RECORDS = {
    "score": record(summary={"update": items(mmlu=0.625)}),
    "changed last value": record(summary={"update": items(**{"train/loss": 7.5})}),
    "summary text": record(summary={"update": items(verdict="good")}),
    "summary list": record(summary={"update": items(seeds=[1, 2])}),
    "row": record(history={"item": items(own=1, _step=9)}),
    "list in a row": record(history={"item": items(own=[1, 2], _step=9)}),
    "param": record(config={"update": items(owner="ada")}),
    "chart": record(config={"update": items(_wandb={"visualize": {"roc": {}}})}),
    "notes": record(run={"notes": "Keep this."}),
    "tag": record(run={"tags": ["team=a", "incomplete", "paper"]}),
    "name": record(run={"display_name": "baseline"}),
    "group": record(run={"run_group": "ablations"}),
    "job type": record(run={"job_type": "eval"}),
    "alert": record(alert={"title": "slow"}),
    "console": record(output_raw={"line": "hello\n", "timestamp": {"seconds": 5}}),
    "system metric": record(stats={"item": items(cpu=1.5), "timestamp": {"seconds": 5}}),
    "artifact": record(artifact={"name": "model", "type": "model", "description": "theirs", "digest": "0"}),
    "unknown record": FIELD_90,
}
ADDED_FILES = ["notes.txt", "files/notes.txt", "files/config.yaml", "artifacts/model.bin", "logs/mine.log"]


@pytest.mark.parametrize("added", [*ADDED_RECORDS, *ADDED_FILES])
def test_what_people_add_keeps_a_copy_from_remove_and_replace(added):
    folder = pushed()
    if added in ADDED_RECORDS:
        append(folder, ADDED_RECORDS[added])
    else:
        put(folder / added)
    before = snapshot(folder)
    assert outcomes(trainer_sync.remove("out", COPY)) == ["kept"]
    assert outcomes(trainer_sync.push("out", COPY, replace=True)) == ["kept"]
    assert snapshot(folder) == before


def test_a_copy_of_several_folders_that_nobody_has_touched_is_removed_whole():
    pushed(3)
    put(pushed(6) / "logs/debug-internal.log")
    assert outcomes(trainer_sync.remove("out", COPY)) == ["removed"]
    assert [path for path in Path("copy/wandb").iterdir() if not path.name.endswith("-locks")] == []


def test_a_file_of_somebodys_is_not_hidden_by_ours_in_a_later_folder():
    put(pushed(3) / "files/all_results.json", "{}")
    first = min(Path("copy/wandb").glob("offline-run-*"))
    later = pushed(6)
    shutil.copy(later / "files/trainer_state.json", later / "files/all_results.json")
    exporter = OfflineExporter("copy")
    [held] = exporter.find("huggingface")
    assert [entry.key for entry in exporter.other_entries(held.id)] == [(first / "files/all_results.json").absolute()]


@with_links
@pytest.mark.parametrize("link", ["files/data", "data"])
def test_a_link_keeps_a_copy_and_force_does_not_follow_it(link):
    put("elsewhere/precious.txt")
    (pushed() / link).symlink_to(Path("elsewhere").absolute())
    assert outcomes(trainer_sync.remove("out", COPY)) == ["kept"]
    assert outcomes(trainer_sync.remove("out", COPY, force=True)) == ["removed"]
    assert list(Path("copy/wandb").glob("offline-run-*")) == []
    assert Path("elsewhere/precious.txt").read_text() == "theirs"


def listed():
    exporter = OfflineExporter("copy")
    [held] = exporter.find("huggingface")
    return exporter, (held.id, list(exporter.files(held.id)), exporter.other_entries(held.id))


@pytest.mark.parametrize("path", ["files/late.txt", "late.txt"])
def test_a_file_that_comes_after_the_listing_is_not_deleted(path):
    folder = pushed()
    exporter, listing = listed()
    put(folder / path)
    exporter.remove_listed(*listing)
    assert list(snapshot(folder)) == [folder / path]


def test_a_record_that_comes_after_the_listing_stops_the_removal():
    folder = pushed()
    exporter, listing = listed()
    append(folder, ADDED_RECORDS["score"])
    before = snapshot(folder)
    with pytest.raises(TemporaryError):
        exporter.remove_listed(*listing)
    assert snapshot(folder) == before


def resume(folder, *records, **run):
    """A further folder, as the SDK makes one for a run with the copy's id."""
    [file] = folder.glob("*.wandb")
    run |= {"run_id": file.stem.removeprefix("run-"), "project": "huggingface", "start_time": {"seconds": 2**32}}
    (theirs := folder.with_name(folder_name(run["run_id"], file))).mkdir()
    (theirs / file.name).write_bytes(b"".join(framed([record(run=run), *records, record(exit={})])))


def test_a_copy_that_somebody_has_resumed_is_kept():
    resume(pushed(), ADDED_RECORDS["score"])
    assert outcomes(trainer_sync.remove("out", COPY)) == ["kept"]


def state_after_sync():
    """Each folder's name, notes, tags, config and summary replace those of the folders before it."""
    run, config, summary = None, {}, {}
    for file in sorted(Path("copy/wandb").glob("*/*.wandb")):
        with file.open("rb") as stream:
            for each in map(record_class().FromString, payloads(stream)):
                run = each.run if each.HasField("run") else run
                config |= {it.key: json.loads(it.value_json) for it in (*each.run.config.update, *each.config.update)}
                summary |= {it.key: json.loads(it.value_json) for it in each.summary.update}
    return run, config, summary


def test_a_further_folder_reverts_no_edit_and_has_the_sources_new_param():
    folder = pushed(3, **{"config.json": {"width": 1, "depth": 1}})
    labels = {"display_name": "baseline", "notes": "Keep this.", "tags": ["team=b"]}
    edits = [record(config={"update": items(depth=5)}), record(summary={"update": items(**{"train/loss": 7.5})})]
    resume(folder, *edits, **labels)
    for last in (5, 6):
        pushed(last, **{"config.json": {"width": 2, "depth": 1}})
    assert [curves_in(run) for run in trainer_sync.read(COPY)] == [curves_of(rows(6))]
    run, config, summary = state_after_sync()
    assert (run.display_name, run.notes, list(run.tags)) == (
        "baseline",
        "Keep this.",
        ["team=b", "trainer.progress=6/100"],
    )
    assert (config["width"], config["depth"]) == (2, 5)
    assert (summary["train/loss"], summary["train/epoch"]) == (7.5, 0.6)


def test_a_lookup_opens_only_the_folders_that_have_come_since_the_listing(monkeypatch):
    trainer_sync.push([save(f"old{at}", rows(1, seed=at + 1)) for at in range(5)], COPY)
    exporter = OfflineExporter("copy")
    old = list(exporter.find("huggingface"))
    [entry] = trainer_sync.push(save("out", rows(1)), COPY).runs
    [new] = [held for held in OfflineExporter("copy").find("huggingface") if held.id == entry.run_id]
    opened, records = set(), reader.records
    monkeypatch.setattr(reader, "records", lambda file: opened.add(file.name) or records(file))
    wanted = Wanted(project="huggingface", fingerprint=new.manifest.fingerprint, key=new.manifest.key, candidates=[])
    assert [held.id for held in exporter.lookup(wanted)] == [new.id]
    assert (len(old), opened) == (5, {f"run-{new.id}.wandb"})


def test_the_runs_of_a_project_that_is_not_chosen_are_entries():
    logged()
    entries = OfflineSource("logged").store_entries(Scope(projects=("other",)), ())
    assert [(entry.kind, entry.fate) for entry in entries] == [("runs", "not chosen")]


@pytest.mark.parametrize(("rate", "lacking"), [(0.1, {}), (0.2, {"earlier values": 1})])
def test_a_value_that_a_later_session_has_replaced_keeps_the_folders(rate, lacking):
    logged(config={"update": items(lr=0.1)}, tags=["first"])
    logged(stamp="000001", config={"update": items(lr=rate)})
    assert missing() == lacking


def test_the_tag_that_marked_a_copy_as_incomplete_does_not_keep_it():
    trainer_sync.push(save("out", rows(2)), ARCHIVE)
    [file] = Path("archive/_runs").iterdir()
    for status in ("running", "finished"):
        describe_as(file, tags={}, status=status)
        trainer_sync.push(ARCHIVE, COPY)
    assert outcomes(trainer_sync.remove(ARCHIVE, COPY)) == ["removed"]

"""What a command without options carries, says and asks."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from tensorboard.plugins.text.summary_v2 import text_pb

import trainer_sync
from tests.backends.tensorboard.test_event_assets import contents, event, image, scalar, write
from tests.backends.trainer.test_assets import attempt, shades, state, table
from tests.settings.test_settings import user_file
from tests.settings.test_settings import write as write_text
from tests.support import cli, outcomes, rows, save
from trainer_sync import UsageError, registry
from trainer_sync.backends.parquet.source import ParquetSource
from trainer_sync.backends.trainer.source import TrainerSource
from trainer_sync.contract import Item, Limits, PermanentError, Run, Source, TemporaryError
from trainer_sync.settings import complete
from trainer_sync.testing import MemoryExporter, MemoryTracker
from trainer_sync.testing.assets import attach, every_kind, png
from trainer_sync.testing.polls import Polls

ARCHIVE, BOARD = "parquet:archive", "tensorboard:board"


def kinds(report, level="warning"):
    return [note.kind for entry in report.runs for note in entry.note_details if note.level == level]


def sent(report):
    return {kind: size["count"] for entry in report.runs for kind, size in entry.assets.items()}


def archive(runs=1, size=4):
    """Each run has a model file of that size. Returns their folders of files."""
    trainer_sync.push([save(f"runs/{at}", rows(3, seed=at)) for at in range(runs)], ARCHIVE)
    folders = [Path("archive/_files", described.stem) for described in Path("archive/_runs").iterdir()]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.bin").write_bytes(bytes(size))
    return folders


def training():
    attempt(1, {4: 1.0, 8: 2.0}, [4, 8])
    table(8, prompt=["a"])
    state({4: 1.0, 8: 2.0})
    Path("out/README.md").write_text("A card.")
    Path("out/model.safetensors").write_bytes(b"weights")


def store(exporter=MemoryExporter, **limits):
    tracker = MemoryTracker()
    kind = type("Store", (exporter,), {"limits": Limits(**limits)})
    return tracker, lambda: kind(tracker)


def test_a_plain_migration_carries_every_kind_and_can_be_replaced_and_removed():
    attach(archive()[0], every_kind(2))
    everything = sent(trainer_sync.push(ARCHIVE, BOARD, all=True, dry_run=True))
    assert {"files", "images", "artifacts", "console"} <= everything.keys()
    assert sent(trainer_sync.push(ARCHIVE, BOARD)) == everything
    report = trainer_sync.verify(ARCHIVE, BOARD)
    assert (report.ok, report.verdicts[0].everything) == (True, True)
    assert outcomes(trainer_sync.push(ARCHIVE, BOARD, replace=True)) == ["replaced"]
    assert trainer_sync.verify(ARCHIVE, BOARD, all=True).ok
    assert outcomes(trainer_sync.remove(ARCHIVE, BOARD)) == ["removed"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"images": 2, "tables": 1}),
        ({"all": True}, {"files": 2, "images": 2, "tables": 1}),
        ({"files": True}, {"files": 2}),
        ({"carry": "tables"}, {"tables": 1}),
        ({"carry": "none"}, {}),
    ],
)
def test_a_training_folder_gives_what_was_logged_unless_an_option_says_otherwise(options, expected):
    training()
    assert sent(trainer_sync.push("out", BOARD, **options)) == expected
    assert outcomes(trainer_sync.remove("out", BOARD)) == ["removed"]


def test_a_plain_verify_fails_for_a_lost_image_and_only_names_the_folders_own_files():
    training()
    trainer_sync.push("out", BOARD, carry="none")
    assert outcomes(trainer_sync.verify("out", BOARD)) == ["different"]
    assert kinds(trainer_sync.push("out", BOARD)) == []
    report = trainer_sync.verify("out", BOARD)
    assert (report.ok, kinds(report)) == (True, [])
    assert (report.verdicts[0].everything, report.verdicts[0].missing) == (False, {"files": 2, "weights": 1})
    assert not trainer_sync.verify("out", BOARD, all=True).ok


def test_what_belongs_to_no_run_keeps_the_source_and_does_not_fail_a_plain_verify():
    archive()
    trainer_sync.push(ARCHIVE, BOARD)
    Path("archive/notes.txt").write_text("mine")
    result = cli("verify", ARCHIVE, "--to", BOARD, "--json")
    [verdict] = json.loads(result.stdout)["verdicts"]
    assert (result.returncode, verdict["everything"], verdict["missing"]) == (0, False, {"unknown": 1})


def test_a_folder_without_media_is_not_listed(monkeypatch):
    attempt(1, {4: 1.0}, [])
    monkeypatch.delattr(TrainerSource, "_files_to_copy")  # every listing needs it
    report = trainer_sync.push(state({4: 1.0}), BOARD)
    assert (outcomes(report), kinds(report)) == (["created"], [])


def test_a_step_key_leaves_the_media_and_takes_the_rest():
    write("logs/events.out.tfevents.1", scalar(1, 0.5), scalar(1, 100, "tokens"), image(1, png(1)))
    Path("logs/notes.txt").write_text("mine")
    report = trainer_sync.push("tensorboard:logs", ARCHIVE, step_key="tokens")
    assert (report.ok, sent(report), kinds(report)) == (True, {"files": 1}, ["not_carried"])
    report = trainer_sync.verify("tensorboard:logs", ARCHIVE, step_key="tokens")
    assert (report.ok, report.verdicts[0].missing["images"]) == (True, 1)


def test_a_destination_without_files_gets_the_curves():
    archive()
    _, to = store(files=False)
    report = trainer_sync.push(ARCHIVE, to)
    assert (outcomes(report), kinds(report)) == (["created"], ["absent"])
    assert trainer_sync.verify(ARCHIVE, to).verdicts[0].missing == {"files": 1}


def test_tables_that_need_a_missing_extra_are_named(monkeypatch):
    training()
    monkeypatch.setattr("trainer_sync.backends.trainer.assets.find_spec", lambda _: None)
    report = trainer_sync.push("out", BOARD)
    assert (report.ok, sent(report), kinds(report)) == (True, {"images": 2}, ["absent"])


def test_what_a_plugin_only_counts_is_named(monkeypatch):
    class Counting(Source):
        location = "counting"

        def __init__(self, target): ...

        def discover(self, scope):
            return [Item(name="a", label="a")]

        def read(self, item):
            return [Run(name="a", params={"seed": 1}, uncarried={"images": 3})]

    monkeypatch.setattr(registry, "open_source", lambda _: Counting(None))
    [entry] = trainer_sync.push(ARCHIVE, BOARD).runs
    assert [it.facts["counts"] for it in entry.note_details if it.kind == "not_carried"] == [{"images": 3}]


@pytest.mark.parametrize("error", [PermanentError, TemporaryError, UsageError])
@pytest.mark.parametrize(
    "broken", [(ParquetSource, "files"), (MemoryExporter, "upload"), (MemoryExporter, "files")], ids=lambda it: it[1]
)
def test_curves_do_not_wait_for_a_file_store(broken, error, monkeypatch):
    def refuse(*_):
        raise error("The bucket is out of reach.")

    archive()
    tracker, to = store(files=True)
    with monkeypatch.context() as patch:
        patch.setattr(*broken, refuse)
        patch.setattr(MemoryExporter, "upload", refuse)
        first = trainer_sync.push(ARCHIVE, to)
        assert (outcomes(first), sent(first), kinds(first)) == (["created"], {}, ["files_unreachable"])
        trainer_sync.push(save("runs/0", rows(4)), ARCHIVE)
        assert outcomes(trainer_sync.push(ARCHIVE, to)) == ["extended"]
        if error is not UsageError:
            assert not trainer_sync.push(ARCHIVE, to, files=True).ok
    [held] = tracker.runs.values()
    assert [record.step for record in held.records] == [1, 2, 3, 4]
    assert outcomes(trainer_sync.verify(ARCHIVE, to)) == ["different"]
    assert sent(trainer_sync.push(ARCHIVE, to)) == {"files": 1}
    assert held.files["model.bin"] == bytes(4)


def test_a_store_that_keeps_a_push_waiting_is_not_waited_for_with_every_run(monkeypatch):
    asked = set()

    def time_out(source, item, notes):
        asked.add(item.id)
        raise TimeoutError

    archive(runs=3)
    monkeypatch.setattr(ParquetSource, "files", time_out)
    report = trainer_sync.push(ARCHIVE, BOARD)
    assert (outcomes(report), kinds(report), len(asked)) == (["created"] * 3, ["files_unreachable"] * 3, 1)


def test_one_file_that_a_working_store_refuses_is_a_failure():
    class Picky(MemoryExporter):
        def upload(self, run_id, path, local):
            if path == "model.bin":
                raise PermanentError("Too large.")
            super().upload(run_id, path, local)

    (archive()[0] / "notes.txt").write_text("mine")
    [entry] = trainer_sync.push(ARCHIVE, store(Picky, files=True)[1]).runs
    assert (entry.outcome, "model.bin" in entry.error) == ("failed", True)


def test_a_migration_to_a_server_is_written_in_threads_that_share_no_source(monkeypatch):
    archive(runs=12)
    users, download = {}, ParquetSource.download

    def noting(source, *arguments):
        users.setdefault(source, set()).add(threading.current_thread())
        return download(source, *arguments)

    monkeypatch.setattr(ParquetSource, "download", noting)
    tracker, to = store(files=True, writers=4)
    assert outcomes(trainer_sync.push(ARCHIVE, to, jobs=None)) == ["created"] * 12
    assert [held.files["model.bin"] for held in tracker.runs.values()] == [bytes(4)] * 12
    assert len(users) > 1
    assert [len(threads) for threads in users.values()] == [1] * len(users)


def test_a_watch_brings_a_new_image_and_a_new_table():
    def job():
        attempt(1, {4: 1.0, 8: 2.0}, [])
        state({4: 1.0, 8: 2.0})
        yield
        attempt(1, {4: 1.0, 8: 2.0, 12: 3.0}, [12])
        state({4: 1.0, 8: 2.0, 12: 3.0})
        yield
        assert shades("board/out") == {("picture", 12): 1}
        table(12, prompt=["a"])
        yield
        assert ("tables", "completions", 12, 0) in contents("board/out")

    attempt(1, {4: 1.0}, [])
    assert trainer_sync.push(state({4: 1.0}), BOARD, watch=True, stop=Polls(job())).ok


def test_a_watch_brings_a_table_that_was_written_before_its_row():
    def job():
        table(8, prompt=["a"])
        yield
        state({4: 1.0, 8: 2.0})
        yield
        assert ("tables", "completions", 8, 0) in contents("board/out")

    assert trainer_sync.push(state({4: 1.0}), BOARD, watch=True, stop=Polls(job())).ok


@pytest.mark.parametrize(
    ("logged", "kind"),
    [(image(4, png(1), time=10_004), "images"), (event(4, *text_pb("sample", "Paris").value, time=10_004), "text")],
    ids=["images", "text"],
)
def test_what_a_callback_has_logged_with_a_writer_of_its_own_arrives(logged, kind):
    attempt(1, {4: 1.0}, [])
    write("out/runs/callback/events.out.tfevents.1", logged)
    assert sent(trainer_sync.push(state({4: 1.0}), BOARD)) == {kind: 1}
    assert trainer_sync.verify("out", BOARD).ok


def test_a_trackers_run_with_only_labels_arrives(monkeypatch):
    archive()[0].joinpath("model.bin").unlink()
    monkeypatch.setattr(ParquetSource, "read", lambda *_: [Run(name="a", id="parquet:a", description="An idea.")])
    assert outcomes(trainer_sync.push(ARCHIVE, BOARD)) == ["created"]


def on_a_terminal(typed, *flags):
    """A push that asks above 2,500 bytes. Returns its exit status, and what the terminal has shown."""
    script = "import trainer_sync.cli.consent as it, trainer_sync.cli as cli; it.ASK_ABOVE_BYTES = 2500; cli.main()"
    keyboard, terminal = os.openpty()
    command = [sys.executable, "-c", script, "push", ARCHIVE, "--to", "parquet:copy", *flags]
    with subprocess.Popen(command, stdin=terminal if typed else subprocess.DEVNULL, stderr=terminal) as push:
        os.close(terminal)
        os.write(keyboard, typed)
        shown = b""
        with suppress(OSError):  # the terminal is closed
            while more := os.read(keyboard, 4096):
                shown += more
    os.close(keyboard)
    return push.returncode, shown.decode()


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a terminal")
@pytest.mark.parametrize(
    ("typed", "flags", "questions", "copied"),
    [(b"n\n", [], 1, 2), (b"y\n", [], 1, 5), (b"\n", ["-q"], 1, 2), (b"n\n", ["--yes"], 0, 5), (b"", [], 0, 5)],
)
def test_a_push_asks_once_when_its_runs_add_up_to_much(typed, flags, questions, copied):
    archive(runs=5, size=1000)
    status, shown = on_a_terminal(typed, *flags)
    assert (shown.count("[y/N]"), len(list(Path("copy").rglob("model.bin")))) == (questions, copied)
    assert (status, "about to copy 1.0 kB" in shown) == (0 if copied == 5 else 130, "-q" not in flags)


def test_a_routine_remark_needs_verbose_or_json():
    push = "push", save("out", rows(3)), "--to", BOARD
    [note] = json.loads(cli(*push, "--json").stdout)["runs"][0]["note_details"]
    for command in ((*push, "--reread"), ("show", "out")):
        words = note["text"][:20]
        assert (words in cli(*command).stdout, words in cli(*command, "--verbose").stdout) == (False, True)


def test_show_gives_the_value_of_the_last_step_whatever_was_logged_last():
    save("out", [{"step": step, "eval_loss": step / 10} for step in (2, 3, 1)])
    [run] = json.loads(cli("show", "out", "--json", "--join", "--no-recover").stdout)["runs"]
    [metric] = run["metrics"]
    assert (metric["first"], metric["last"], run["eval_loss"]) == (0.1, 0.3, 0.3)


def test_none_is_no_kind_among_others():
    with pytest.raises(UsageError, match="none"):
        trainer_sync.push(save("out", rows(1)), BOARD, carry="none,images")


@pytest.mark.parametrize("line", ["recover = false", "no-recover = true"])
def test_settings_may_keep_to_the_state_and_the_numbers(line):
    write_text("trainer-sync.toml", f'{line}\njoin = true\ncarry = "none"\nlive = "auto"\n')
    options = complete("push", ["out"], [BOARD], {}).options
    assert options == {"recover": False, "join": True, "carry": "none", "live": "auto"}


@pytest.mark.parametrize(
    ("own", "theirs"),
    [('carry = "none"', "carry = []"), ("files = true", "files = false"), ("recover = false", "recover = true")],
)
def test_an_untrusted_file_may_repeat_a_default_but_not_undo_a_narrower_choice(own, theirs):
    write_text("trainer-sync.toml", theirs)
    assert complete("push", ["out"], [BOARD], {}).options
    write_text(user_file(), own)
    with pytest.raises(UsageError, match="not trusted"):
        complete("push", ["out"], [BOARD], {})

"""`remove` and `--replace`."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

import trainer_sync
from tests.support import COMMAND, cli, closing, curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync.contract import Run
from trainer_sync.storage.local import Local
from trainer_sync.testing import MemoryTracker


class Killed(BaseException):
    pass


@pytest.fixture
def tracker():
    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(12)), tracker.exporter, tags={"team": "a"})
    return tracker


def only(tracker):
    [held] = tracker.runs.values()
    return held


def change_a_point(held):
    held.records[3] = held.records[3]._replace(values=held.records[3].values | {"train/loss": 9.0})


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (
            lambda held: held.run.tags.update(verdict="good"),
            "tags that the source lacks, which only --force removes: verdict",
        ),
        (lambda held: held.run.tags.update(team="b"), "tags that the source lacks"),
        (lambda held: setattr(held.run, "description", "The best so far."), "a description"),
        (lambda held: held.run.params.update(judge="x"), "params"),
        (change_a_point, "points that the source lacks (the source's differ)"),
        (lambda _: save("out", rows(8)), "points that the source lacks, which"),
    ],
)
def test_a_copy_with_something_of_its_own_is_kept_unless_forced(tracker, edit, said):
    edit(only(tracker))
    for report in (
        trainer_sync.remove("out", tracker.exporter),
        trainer_sync.push("out", tracker.exporter, replace=True),
    ):
        assert (outcomes(report), report.ok, len(tracker.runs)) == (["kept"], False, 1)
        assert f"the copy has {said}" in notes(report)
    assert outcomes(trainer_sync.remove("out", tracker.exporter, force=True)) == ["removed"]
    assert not tracker.runs


@pytest.mark.parametrize("edit", [lambda rows: rows.pop(3), lambda rows: rows.insert(3, rows[3])])
def test_replace_mends_a_copy_with_a_hole_or_a_doubled_point(tracker, edit):
    whole = [(record.step, record.values) for record in only(tracker).records]
    edit(only(tracker).records)
    assert outcomes(trainer_sync.verify("out", tracker.exporter)) == ["different"]
    assert outcomes(trainer_sync.push("out", tracker.exporter, replace=True)) == ["replaced"]
    assert [(record.step, record.values) for record in only(tracker).records] == whole


def test_a_file_that_was_added_to_the_copy_keeps_it():
    trainer_sync.push(save("out", rows(3), side={"config.json": {}}), "tensorboard", files=True)
    Path("tensorboard/out/files/plot.png").write_bytes(b"made by hand")
    assert "files that the source lacks, which only --force removes: plot.png" in notes(
        trainer_sync.remove("out", "tensorboard")
    )
    Path("tensorboard/out/files/plot.png").unlink()
    assert outcomes(trainer_sync.remove("out", "tensorboard")) == ["removed"]
    assert not Path("tensorboard/out").exists()


def test_not_even_force_touches_a_live_run_or_another_job_from_the_folder(tracker):
    tracker.runs["live"] = type(only(tracker))(Run(name="out"), list(only(tracker).records))
    before = set(tracker.runs)
    report = trainer_sync.remove(save("out", rows(12, bend=4)), tracker.exporter, force=True)
    assert (outcomes(report), report.ok, set(tracker.runs)) == (["missing"], True, before)


def test_remove_takes_the_copies_under_all_key_options(tracker):
    trainer_sync.push("out", tracker.exporter, keys="trainer", new=True)
    predicted = trainer_sync.remove("out", tracker.exporter, dry_run=True)
    assert (notes(predicted).count("would remove the run out"), len(tracker.runs)) == (2, 2)
    assert (outcomes(trainer_sync.remove("out", tracker.exporter)), tracker.runs) == (["removed"], {})


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("call", range(12))
def test_replace_moves_a_run_out_of_the_wrong_project_whenever_it_is_killed(tracker, call, applied):
    options = {"replace": True, "project": "right", "name": "better"}
    tracker.fail(after=call, applied=applied, error=Killed())
    try:
        trainer_sync.push("out", tracker.exporter, **options)
    except Killed:
        assert curves_of(rows(12)) in [
            curves_in(MemoryTracker(tracker.runs).exporter().read(id)) for id in tracker.runs
        ]
        assert outcomes(trainer_sync.push("out", tracker.exporter, **options)) == ["replaced"]
    tracker.heal()
    [(run_id, held)] = tracker.runs.items()
    assert (held.run.project, held.run.name, curves_in(tracker.exporter().read(run_id))) == (
        "right",
        "better",
        curves_of(rows(12)),
    )


def test_an_id_that_is_used_again_does_not_make_the_fresh_copy_look_like_the_old_one(monkeypatch):
    trainer_sync.push(save("out", rows(3)), "tensorboard")
    trainer_sync.push("out", "tensorboard", replace=True, tags={"try": "2"})
    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(Local, "remove", Mock(side_effect=Killed))
        trainer_sync.push("out", "tensorboard", replace=True)
    assert outcomes(trainer_sync.push("out", "tensorboard", replace=True)) == ["replaced"]
    assert [folder.name for folder in Path("tensorboard").glob("out*")] == ["out"]


def test_replace_does_not_choose_among_several_other_projects(tracker):
    trainer_sync.push("out", tracker.exporter, project="second")
    [entry] = trainer_sync.push("out", tracker.exporter, replace=True, project="third").runs
    assert ("Several projects have a copy" in entry.error, len(tracker.runs)) == (True, 2)


def test_two_folders_with_one_run_are_replaced_once_as_the_dry_run_says(tracker):
    sources = ["out", save("twin", rows(12))]
    for dry_run in (True, False):
        report = trainer_sync.push(sources, tracker.exporter, replace=True, dry_run=dry_run)
        assert (outcomes(report), len(tracker.runs)) == (["replaced", "unchanged"], 1)


@pytest.mark.parametrize("to", ["tensorboard:there", "parquet:there"])
@pytest.mark.parametrize("nth", range(4))
def test_a_kill_between_two_deletions_is_finished_by_remove_or_mended_by_a_push(to, nth, monkeypatch):
    def killed():
        calls, unlink = iter(range(99)), Local.remove

        def remove(file):
            if next(calls) == nth:
                raise Killed
            unlink(file)

        with monkeypatch.context() as patched, suppress(Killed):
            patched.setattr(Local, "remove", remove)
            trainer_sync.remove("out", to)

    for log in (rows(5), [*rows(10), closing(10)]):
        trainer_sync.push(save("out", log, side={"config.json": {}}), to, files=True)
    killed()
    assert trainer_sync.push("out", to, files=True).ok
    assert outcomes(trainer_sync.verify("out", to, files=True)) == ["identical"]
    killed()
    assert trainer_sync.remove("out", to).ok
    assert [path for path in Path("there").rglob("*") if path.is_file() and "staging" not in str(path)] == []


def test_the_command_lists_what_would_go_and_needs_a_yes():
    cli("push", save("out", rows(3)), "--to", "tensorboard")
    for verb in (["remove"], ["push", "--replace"]):
        refused = cli(*verb, "out", "--to", "tensorboard", "--json", stdin=subprocess.DEVNULL)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "would remove the run out" in refused.stderr and "--yes" in refused.stderr
        assert ("wall times" in refused.stderr) == (verb != ["remove"])
    done = cli("remove", "out", "--to", "tensorboard", "--yes", "--json")
    assert (done.returncode, json.loads(done.stdout)["runs"][0]["outcome"]) == (0, "removed")


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "status"), [(b"n\n", 2), (b"y\n", 0)])
def test_on_a_terminal_it_asks(answer, status):
    trainer_sync.push(save("out", rows(3)), "tensorboard")
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    result = subprocess.run([*COMMAND, "remove", "out", "--to", "tensorboard"], stdin=terminal, capture_output=True)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode, Path("tensorboard/out").exists()) == (status, bool(status))

"""A tree in which people rename, move, delete and reuse folders."""

import shutil
from pathlib import Path

import pytest

import trainer_sync
from tests.backends.tensorboard.test_event_assets import scalar, write
from tests.pipeline.test_identity import job
from tests.support import outcomes, rows, save
from trainer_sync.testing import MemoryTracker


@pytest.fixture
def tracker():
    return MemoryTracker()


@pytest.fixture
def push(tracker):
    return lambda source, **options: trainer_sync.push(source, tracker.exporter, **options)


def facts(report, kind):
    return [note.facts for entry in report.runs for note in entry.note_details if note.kind == kind]


def named(report, kind="deleted_in_source"):
    return [name.split()[0] for note in facts(report, kind) for name in note["names"]]


def timed(history, seconds):
    return [row | {"eval_runtime": seconds} if "eval_loss" in row else row for row in history]


def flat(length):
    return [{"step": step, "epoch": step / 7, "loss": 0.0} for step in range(1, length + 1)]


def test_a_short_run_that_is_renamed_and_grows_is_followed(push):
    save("tree/old", rows(4))
    save("tree/other", rows(12, bend=3))
    push("tree")
    save(shutil.move("tree/old", "tree/renamed"), rows(8))
    report = push("tree")
    assert (outcomes(report), named(report)) == (["unchanged", "extended"], [])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param({"a": rows(4)}, {"b": rows(8), "c": rows(8, bend=6)}, id="two go on from it"),
        pytest.param({"a": rows(4), "c": rows(6, bend=5)}, {"b": rows(8)}, id="a sweep"),
        pytest.param({"a": timed(rows(5), 1.5)}, {"b": timed(rows(8), 2.5)}, id="a rerun with other timings"),
        pytest.param({"a": flat(4)}, {"b": flat(8)}, id="trivial values"),
        pytest.param({"a": rows(2)}, {"b": rows(8)}, id="two values"),
    ],
)
def test_a_short_run_that_may_be_another_job_is_not_taken_over(push, tracker, old, new):
    for name, history in old.items():
        save(f"tree/{name}", history)
    push("tree")
    shutil.rmtree("tree")
    for name, history in new.items():
        save(f"tree/{name}", history)
    assert outcomes(push("tree")) == ["created"] * len(new)
    assert len(tracker.runs) == len(old) + len(new)


@pytest.mark.parametrize(("folder", "layers"), [("elsewhere/b", 2), ("tree/b", 3)])
def test_a_short_run_from_another_tree_or_with_other_params_is_a_run_of_its_own(push, folder, layers):
    push(save("tree/a", rows(4), side={"config.json": {"layers": 2}}).parent)
    shutil.rmtree("tree/a")
    report = push(save(folder, rows(8), side={"config.json": {"layers": layers}}).parent)
    assert (outcomes(report), named(report, "too_short")) == (["created"], ["a"])


@pytest.mark.parametrize(("delay", "outcome"), [(0, "extended"), (5, "created")])
def test_short_event_files_that_move_and_grow_are_known_by_their_times(push, delay, outcome):
    write("tree/a/events.out.tfevents.1", *(scalar(step) for step in range(3)))
    push("tree")
    shutil.rmtree("tree")
    write("moved/a/events.out.tfevents.1", *(scalar(step, time=1000 + step + delay * step) for step in range(6)))
    assert outcomes(push("moved")) == [outcome]


def test_runs_that_are_deleted_after_their_tree_has_moved_are_named(push, tracker):
    for seed, name in enumerate("abcd"):
        save(f"tree/{name}", rows(12, seed=seed))
    push("tree")
    shutil.rmtree("tree/a")
    Path("tree").rename("moved")
    assert named(push("moved"), "not_in_moved_source") == ["a"]
    shutil.rmtree("moved/b")
    shutil.rmtree("moved/c")
    assert named(push("moved")) == named(trainer_sync.verify("moved", tracker.exporter)) == ["b", "c"]


@pytest.mark.parametrize("source", ["best", "best/a"])
def test_a_folder_that_is_copied_out_of_its_tree_makes_no_deletions(push, source):
    for seed, name in enumerate("abc"):
        save(f"tree/{name}", rows(12, seed=seed))
    push("tree")
    shutil.copytree("tree/a", "best/a")
    report = push(source)
    assert (outcomes(report), named(report) + named(report, "not_in_moved_source")) == (["unchanged"], [])


def test_a_run_whose_folder_another_job_has_taken_is_named_and_a_second_copy_is_not(push):
    save("tree/a", rows(12))
    save("tree/b", rows(12, seed=1))
    push("tree")
    push("tree", match="b", exclude="learning_rate", new=True)
    save("tree/a", rows(12, seed=2))
    assert [named(push("tree")) for _ in range(2)] == [["a"], ["a"]]


def test_a_fork_is_reported_once_with_the_metric_and_both_values(push):
    job("job/checkpoint-5", rows(5))
    job("job/checkpoint-10", rows(10))
    push("job")
    job("job/checkpoint-15", rows(15, bend=7))
    report = push("job")
    [fork] = facts(report, "forked")
    assert outcomes(report) == ["forked"]
    assert [fork[name] for name in ("metric", "step", "theirs", "ours")] == ["train/loss", 7, 1 / 9, 0.5 + 1 / 9]
    assert "@checkpoint" not in push("job").model_dump_json()

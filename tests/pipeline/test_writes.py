"""What a write promises: true times, one writer at a time, and one damaged run fails alone."""

import errno
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pytest

import trainer_sync
from tests.network import Server
from tests.support import curves_in, curves_of, describe_as, notes, outcomes, rows, save
from trainer_sync import registry
from trainer_sync.pipeline.apply.locks import LockFiles
from trainer_sync.pipeline.plan.times import in_order
from trainer_sync.testing import MemoryTracker


class Killed(BaseException):
    pass


def test_a_write_that_a_full_disk_interrupted_keeps_its_true_wall_times(live):
    folder, server = live("paced") / "output", Server(batch_points=20)
    server.tracker.fail(after=5, error=OSError(errno.ENOSPC, "No space left on device"))
    assert "Free some space" in trainer_sync.push(folder, server.machine()).runs[0].error
    [held] = server.tracker.runs.values()
    assert held.records
    assert outcomes(trainer_sync.push(folder, server.machine("another"))) == ["extended"]
    logged = [json.loads(line) for line in (folder.parent / "wallclock.jsonl").read_text().splitlines()]
    true = {line["step"]: line["time"] * 1000 for line in reversed(logged) if line["event"] == "log"}
    stored = {record.step: record.time_ms for record in held.records if "train/loss" in record.values}
    assert len(stored) > 10
    assert max(abs(time - true[step]) for step, time in stored.items()) < 100


def test_one_record_with_a_bad_clock_drags_no_other_along():
    times = np.array([1, 2, 900_000, 4, 5]) * 60_000
    assert np.delete(in_order(times), 2).tolist() == np.delete(times, 2).tolist()
    assert (np.diff(in_order(times)) > 0).all()


@pytest.mark.parametrize("now", [rows(8), rows(12), rows(3, seed=1)], ids=["behind", "level", "another job"])
def test_a_run_that_a_killed_follower_left_running_is_closed_by_the_next_plain_push(now):
    class Dies(threading.Event):
        def wait(self, _seconds):
            raise Killed

    tracker = MemoryTracker()
    with pytest.raises(Killed):
        trainer_sync.push(save("out", rows(12)), tracker.exporter, watch=True, stop=Dies())
    [held] = tracker.runs.values()
    assert held.run.status == "running"
    assert trainer_sync.push(save("out", now), tracker.exporter).ok
    assert (held.run.status, held.run.tags["trainer-sync.status"]) == ("incomplete", "incomplete")


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("call", range(1, 5))
def test_a_groups_parent_is_made_once_and_finished_whenever_a_push_is_killed(call, applied):
    def nesting():
        exporter = tracker.exporter()
        exporter.limits = replace(exporter.limits, parents=True)
        return exporter

    tracker = MemoryTracker()
    trainer_sync.push([save(name, rows(2, seed=at)) for at, name in enumerate("ab")], "parquet:source")
    for file in Path("source/_runs").iterdir():
        describe_as(file, group="sweep")
    tracker.fail(after=call, applied=applied, error=Killed())
    with pytest.raises(Killed):
        trainer_sync.push("parquet:source", nesting)
    assert trainer_sync.push("parquet:source", nesting).ok
    [parent] = [run_id for run_id, held in tracker.runs.items() if held.run.name == "sweep"]
    assert sorted((held.run.parent or "", held.run.manifest.writing) for held in tracker.runs.values()) == [
        ("", False),
        (parent, False),
        (parent, False),
    ]


@pytest.mark.parametrize("content", ["", "{}", '{"version": 1}', '{"version": 1, "name": "a", "manifest": 5}'])
@pytest.mark.parametrize(("to", "described"), [("tensorboard:there", "*/*.json"), ("parquet:there", "_runs/*.json")])
def test_one_damaged_run_fails_alone_in_a_destination_and_in_a_source(to, described, content):
    trainer_sync.push(save("a", rows(2)), to)
    [file] = Path("there").glob(described)
    file.write_text(content)
    report = trainer_sync.push(save("b", rows(2, seed=1)), to)
    assert (outcomes(report), "1 run in the destination cannot be read" in notes(report)) == (["created"], True)
    onward = trainer_sync.push(to, MemoryTracker().exporter).runs
    assert sorted((entry.outcome, "is damaged" in str(entry.error)) for entry in onward) == [
        ("created", False),
        ("failed", True),
    ]


def test_verify_sees_a_doubled_epoch():
    server = Server(one_epoch_a_step=True)
    trainer_sync.push(save("out", rows(6)), server.machine())
    [held] = server.tracker.runs.values()
    held.records.insert(3, held.records[2]._replace(time_ms=held.records[2].time_ms, values={"train/epoch": 0.3}))
    assert "train/epoch: 1 doubled point, at step 3" in notes(trainer_sync.verify("out", server.machine()))


def test_lost_or_changed_lists_and_text_are_seen_by_verify_and_restored_by_a_push():
    trainer_sync.push(save("out", [{"step": 1, "loss": 1, "sample": "abc"}]), "tensorboard")
    kept = Path("tensorboard/out/files/trainer-sync/texts.jsonl")
    kept.write_text(kept.read_text().replace("abc", "abd"))
    assert outcomes(trainer_sync.verify("out", "tensorboard")) == ["different"]
    kept.unlink()
    trainer_sync.push("out", "tensorboard")
    assert (outcomes(trainer_sync.verify("out", "tensorboard")), "abc" in kept.read_text()) == (["identical"], True)


def test_a_push_that_waits_for_another_says_so_and_gives_up_after_the_timeout(monkeypatch, caplog):
    trainer_sync.push(save("out", rows(2)), "tensorboard")
    [lock] = Path("tensorboard").glob(".*/??.lock")
    monkeypatch.setattr(sys.modules["trainer_sync.toolkit.waiting"], "FIRST_SECONDS", 0.05)
    with LockFiles("", lock.parent, None).lock(lock.stem), caplog.at_level(logging.WARNING):
        [entry] = trainer_sync.push(save("out", rows(3)), "tensorboard", timeout=1).runs
    assert entry.error.startswith("Another push holds")
    assert "Waiting for another push, which holds" in caplog.text


@pytest.mark.parametrize("kind", ["tensorboard", "parquet"])
def test_machines_that_push_one_tree_to_an_object_store_make_each_run_once(kind, monkeypatch, tmp_path):
    monkeypatch.setattr("trainer_sync.toolkit.leases.SECONDS", 3)
    to, logs, listed = f"{kind}:memory://{tmp_path.name}", [rows(20, seed=at) for at in range(3)], threading.Barrier(2)

    def machine(name):
        class Elsewhere(type(registry.open_exporter(to))):
            address = f"{to}@{name}"  # so it shares no lock file

            def find(self, project):
                found = list(super().find(project))
                listed.wait(30)
                return found

        return outcomes(trainer_sync.push("tree", lambda: Elsewhere(to.partition(":")[2])))

    for at, log in enumerate(logs):
        save(f"tree/{at}", log)
    with ThreadPoolExecutor() as pool:
        assert (
            sorted(outcome for some in pool.map(machine, "ab") for outcome in some)
            == ["created"] * 3 + ["unchanged"] * 3
        )
    held = sorted(trainer_sync.read(to), key=lambda run: run.name)
    assert ([curves_in(run) for run in held], [run.history.points for run in held]) == (
        list(map(curves_of, logs)),
        [64] * 3,
    )
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)

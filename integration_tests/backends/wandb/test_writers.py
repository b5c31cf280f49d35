"""Two machines that push to one W&B run at the same moment. Each has a thread, and lock files of its own."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.wandb_standin import Handler
from integration_tests.wandb_store import HISTORY
from tests.support import curves_of, outcomes, rows, save, spelled
from trainer_sync.backends.trainer.source import TrainerSource
from trainer_sync.backends.wandb.service import lease

here = threading.local()


@pytest.fixture(autouse=True)
def machines(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.gettempdir", lambda: str(tmp_path / getattr(here, "name", "")))
    monkeypatch.setattr(lease, "FRESH_SECONDS", 60)  # the test decides the order, however slow the machine is
    # Each machine has its own folder at one path, as containers do.
    read = TrainerSource.read
    monkeypatch.setattr(
        TrainerSource, "read", lambda *given: [run.replace(origin="/workspace/out") for run in read(*given)]
    )


def push_from(machine, history, **options):
    here.name = machine
    return trainer_sync.push(save(Path(machine, "out"), history), "wandb", **options)


def race(standin, **histories):
    """Each machine's first write is held back until all have decided to write."""
    barrier, arrivals = threading.Barrier(len(histories)), iter(range(len(histories)))

    class Holding(Handler):
        def receive(self):
            raw = super().receive()
            if b"UpsertBucket" in raw and next(arrivals, None) is not None:
                barrier.wait(20)
            return raw

    standin.http.RequestHandlerClass = Holding
    with ThreadPoolExecutor(len(histories)) as pool:
        return sorted(outcomes(report)[0] for report in pool.map(push_from, histories, histories.values()))


def losses(standin):
    runs = [run["history"] for run in standin.dump().values()]
    return sorted(
        spelled((row["train/global_step"], row["train/loss"]) for row in run if "train/loss" in row) for run in runs
    )


def expected(*histories):
    return sorted(curves_of(history)["train/loss"] for history in histories)


def test_two_machines_that_create_one_run_leave_one_run(standin):
    assert race(standin, a=rows(12), b=rows(12)) == ["created", "unchanged"]
    assert losses(standin) == expected(rows(12))


def test_two_jobs_that_begin_alike_at_one_path_and_want_one_id_stay_apart(standin):
    assert race(standin, a=rows(12), b=rows(14, bend=4)) == ["created", "forked"]
    assert losses(standin) == expected(rows(12), rows(14, bend=4))


@pytest.mark.parametrize("last_writer", ["a", "c"])
def test_two_machines_that_extend_one_run_double_nothing(last_writer, standin):
    push_from(last_writer, rows(5))
    assert race(standin, a=rows(12), b=rows(12)) == ["extended", "unchanged"]
    assert losses(standin) == expected(rows(12))


@pytest.mark.parametrize("last_writer", ["a", "c"])
def test_two_branches_that_extend_one_run_are_not_mixed(last_writer, standin):
    push_from(last_writer, rows(5))
    assert race(standin, a=rows(12), b=rows(14, bend=7)) == ["extended", "forked"]
    assert losses(standin) == expected(rows(12), rows(14, bend=7))


def test_a_dead_writers_lease_keeps_others_out_until_it_has_run_out(standin, monkeypatch):
    standin.faults["file_stream"] = {"status": 400}
    assert not push_from("a", rows(5)).ok
    standin.faults.clear()
    assert "another machine is writing" in push_from("b", rows(5), timeout=0.2).runs[0].error
    later = lease.now_ms() + 61_000
    monkeypatch.setattr(lease, "now_ms", lambda: later)
    assert outcomes(push_from("b", rows(5))) == ["extended"]
    assert losses(standin) == expected(rows(5))


def test_rows_that_arrive_after_the_retry_replace_their_own_lines(standin):
    standin.faults["file_stream"] = {"status": 504, "times": 3}
    assert push_from("a", rows(12)).ok
    assert push_from("a", rows(20)).ok
    [run] = standin.runs.values()
    late = [call["body"] for call in standin.calls if call["status"] == 504]
    assert len(late) == 3
    for body in late:
        standin.file_stream(run, body)
    assert losses(standin) == expected(rows(20))


def test_a_gap_in_an_unfinished_write_is_filled_and_is_no_fork(standin):
    standin.faults["file_stream"] = {"status": 400, "skip": 1}
    assert not push_from("a", rows(9)).ok
    standin.faults.clear()
    standin.catch_up(math.inf)
    [run] = standin.runs.values()
    assert json.loads(run.streams[HISTORY][3])["_step"] == 3
    run.write(HISTORY, 3, [None])
    assert outcomes(push_from("a", rows(9))) == ["extended"]
    assert losses(standin) == expected(rows(9))

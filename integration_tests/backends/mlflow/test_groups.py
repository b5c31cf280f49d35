"""A push of many runs creates the new ones in groups, with one commit for each group."""

import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import trainer_sync
from tests.support import awkward, curves_of, log_history, outcomes, rows, save
from trainer_sync.api import execute
from trainer_sync.backends.mlflow.database import writer as database_writer
from trainer_sync.backends.mlflow.exporter import SqliteExporter
from trainer_sync.drivers import batch, grouping
from trainer_sync.errors import TemporaryError
from trainer_sync.pipeline import retry
from trainer_sync.pipeline.apply.locks import LockFiles
from trainer_sync.testing.polls import Polls

RUNS = 7
POINTS = 16
"""Of each run."""


@pytest.fixture
def store(new_tracker, monkeypatch):
    """The first of the runs goes alone, and the others in two groups of three."""
    monkeypatch.setattr(batch, "_WORTH_GROUPING", 2)
    monkeypatch.setattr(grouping, "MOST_POINTS", 60)
    monkeypatch.setattr(grouping, "MOST_SECONDS", float("inf"))
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)
    for number in range(RUNS):
        save(f"runs/{number}", rows(5, seed=number))
    return new_tracker("sqlite")


@pytest.fixture
def groups(monkeypatch):
    """The names in each group that was tried."""
    tried = []
    create_together = SqliteExporter.create_together

    def record(exporter, runs):
        tried.append([new.run.name for new in runs])
        return create_together(exporter, runs)

    monkeypatch.setattr(SqliteExporter, "create_together", record)
    return tried


def file_of(store):
    return Path(store.uri.removeprefix("sqlite:///"))


def query(store, statement):
    with closing(sqlite3.connect(file_of(store), timeout=0)) as connection, connection:
        return connection.execute(statement).fetchall()


def commits(store):
    """SQLite counts them in the file's header."""
    return int.from_bytes(file_of(store).read_bytes()[24:28])


def points_by_run(store):
    """A twin has an entry of its own."""
    joined = "runs LEFT JOIN metrics USING (run_uuid)"
    return query(store, f"SELECT name, count(key) FROM {joined} GROUP BY run_uuid ORDER BY name")


def rows_without_ids(store, table):
    statement = f"SELECT name, status, start_time, end_time, key, value FROM runs JOIN {table} USING (run_uuid)"
    return sorted(re.sub(r'"copy_id":"\w+"', "", repr(row)) for row in query(store, statement))


def whole(*numbers):
    return [(str(number), POINTS) for number in numbers]


def test_runs_that_are_created_together_are_stored_and_reported_as_if_one_by_one(
    store, groups, new_tracker, monkeypatch
):
    save("runs/3", awkward())
    shutil.copytree("runs/4", "runs/4-copy")
    save("runs/5-fork", rows(5, seed=5, bend=3))
    together = trainer_sync.push("runs", store.to)
    assert groups == [["1", "2", "3"], ["4"], ["5"], ["6"]]
    monkeypatch.setattr(batch, "_WORTH_GROUPING", 100)
    other = new_tracker("sqlite")
    alone = trainer_sync.push("runs", other.to)

    def reported(report):
        return [run.model_dump(exclude={"run_id", "destination"}) for run in report.runs]

    assert reported(together) == reported(alone)
    for table in ("metrics", "latest_metrics", "params", "tags"):
        assert rows_without_ids(store, table) == rows_without_ids(other, table)
    curves = {run.name: run.curves for run in store.runs()}
    assert curves["2"] == curves_of(log_history("runs/2"))
    assert trainer_sync.verify("runs", store.to).ok
    assert set(outcomes(trainer_sync.push("runs", store.to))) == {"unchanged"}


def test_a_group_is_one_commit_and_others_can_write_between_two(store, monkeypatch):
    create_group = grouping.create_group
    commits_of_groups = []

    def count_commits(*arguments):
        query(store, "UPDATE experiments SET last_update_time = last_update_time + 1")
        before = commits(store)
        create_group(*arguments)
        commits_of_groups.append(commits(store) - before)

    monkeypatch.setattr(grouping, "create_group", count_commits)
    assert outcomes(trainer_sync.push("runs", store.to)) == ["created"] * RUNS
    assert commits_of_groups == [1, 1]


def test_an_interrupted_group_is_neither_stored_nor_reported(store, groups, monkeypatch):
    insert = database_writer._insert

    def interrupt(*arguments):
        insert(*arguments)
        if len(groups) == 2:
            assert points_by_run(store) == whole(0, 1, 2, 3)  # as a kill would leave it
            raise KeyboardInterrupt

    monkeypatch.setattr(database_writer, "_insert", interrupt)
    report = execute("runs", store.to, {"jobs": 1}, "push")
    assert report.interrupted
    assert outcomes(report) == ["created"] * 4
    assert points_by_run(store) == whole(0, 1, 2, 3)
    groups.clear()
    assert outcomes(trainer_sync.push("runs", store.to)) == ["unchanged"] * 4 + ["created"] * 3
    assert points_by_run(store) == whole(*range(RUNS))


@pytest.mark.parametrize("fault", ["ABORT, 'refused'", "IGNORE"])
def test_a_run_whose_points_are_refused_or_dropped_fails_alone(store, fault):
    is_bad = "(SELECT name FROM runs WHERE run_uuid = new.run_uuid) = '2' AND new.step = 5"
    query(store, f"CREATE TRIGGER bad BEFORE INSERT ON metrics WHEN {is_bad} BEGIN SELECT RAISE({fault}); END")
    report = trainer_sync.push("runs", store.to)
    assert [run.outcome for run in report.runs] == ["created"] * 2 + ["failed"] + ["created"] * 4
    assert query(store, "SELECT name FROM runs WHERE status = 'RUNNING'") == [("2",)]
    query(store, "DROP TRIGGER bad")
    assert trainer_sync.push("runs", store.to).ok
    assert points_by_run(store) == whole(*range(RUNS))


def test_a_fault_after_the_commit_makes_no_twin(store, monkeypatch):
    create_together = SqliteExporter.create_together

    def fail_afterwards(exporter, runs):
        create_together(exporter, runs)
        raise TemporaryError("The database is locked.")

    monkeypatch.setattr(SqliteExporter, "create_together", fail_afterwards)
    assert outcomes(trainer_sync.push("runs", store.to)) == ["created"] * RUNS
    assert points_by_run(store) == whole(*range(RUNS))


def test_a_run_that_another_push_makes_while_its_group_fills_gets_no_twin(store, groups, monkeypatch):
    create_group = grouping.create_group

    def overtake(*arguments):
        trainer_sync.push("runs/2", store.to)
        create_group(*arguments)

    monkeypatch.setattr(grouping, "create_group", overtake)
    assert outcomes(trainer_sync.push("runs", store.to)) == ["created"] * 2 + ["unchanged"] + ["created"] * 4
    assert groups == [["1", "3"], ["4", "5", "6"]]
    assert points_by_run(store) == whole(*range(RUNS))


def test_a_group_holds_its_runs_locks_and_leaves_out_a_run_that_another_push_has_locked(store, groups, monkeypatch):
    lock_names = {}
    other_push = LockFiles("", SqliteExporter(store.uri).lock_folder, timeout=0)
    create_group = grouping.create_group
    create_together = SqliteExporter.create_together

    def beside_a_writer(group, destination):
        for transfer, plan in group:
            lock_names[plan.run.name] = transfer.run.manifest.fingerprint[:2]
        with other_push.lock(lock_names["2"]):
            create_group(group, destination)

    def check_locks(exporter, runs):
        with ExitStack() as held:
            free.extend(new.run.name for new in runs if other_push.lock_if_free(lock_names[new.run.name], held))
        return create_together(exporter, runs)

    free = []
    monkeypatch.setattr(grouping, "create_group", beside_a_writer)
    monkeypatch.setattr(SqliteExporter, "create_together", check_locks)
    assert outcomes(trainer_sync.push("runs", store.to)) == ["created"] * RUNS
    assert (groups, free) == ([["1", "3"], ["4", "5", "6"]], [])
    assert points_by_run(store) == whole(*range(RUNS))


def test_a_watch_holds_no_run_back(store, groups):
    assert trainer_sync.push("runs", store.to, watch=True, stop=Polls(iter(()))).ok
    assert groups == []
    assert points_by_run(store) == whole(*range(RUNS))

"""Another program's SQLite file, which that program begins to write while we read it."""

import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.support import outcomes, rows, save
from trainer_sync.backends.mlflow.database.engines import open_engine
from trainer_sync.testing.polls import Polls
from trainer_sync.toolkit import open_sqlite, read_sqlite


def run_sql(file, *statements):
    with closing(sqlite3.connect(file)) as other, other:
        for statement in statements:
            other.execute(statement)


@pytest.fixture
def numbers():
    run_sql(
        "numbers.db", "PRAGMA journal_mode = WAL", "CREATE TABLE numbers (n)", "INSERT INTO numbers VALUES (1), (2)"
    )
    return Path("numbers.db").absolute()


ADD_MANY = "INSERT INTO numbers SELECT zeroblob(100000)"


def test_a_watch_sees_what_is_logged_to_a_write_ahead_database_that_was_idle(new_tracker):
    source = new_tracker("sqlite")
    client = source.client
    run = client.create_run("0").info.run_id
    client.log_metric(run, "reward", 0.25, step=1)
    file = Path(source.uri.removeprefix("sqlite:///"))
    run_sql(file, "PRAGMA journal_mode = WAL")
    assert not Path(f"{file}-wal").exists()

    def steps():
        client.log_metric(run, "reward", 0.5, step=2)
        yield

    assert trainer_sync.push(source.to, "tensorboard:board", watch=True, stop=Polls(steps())).ok
    assert [step for step, _ in TensorBoard("board").runs()[0].curves["reward"]] == [1, 2]


def test_reading_an_idle_write_ahead_database_leaves_nothing_beside_it(new_tracker):
    source = new_tracker("sqlite")
    trainer_sync.push(save("out", rows(3)), source.to)
    file = Path(source.uri.removeprefix("sqlite:///"))
    run_sql(file, "PRAGMA journal_mode = WAL")
    assert outcomes(trainer_sync.push(source.to, "tensorboard")) == ["created"]
    assert list(file.parent.glob(f"{file.name}-*")) == []


def test_a_query_that_a_writer_disturbs_fails_and_its_next_try_is_safe_from_writers(numbers):
    import sqlalchemy

    engine = open_engine(sqlalchemy.make_url(f"sqlite:///{numbers}"), None, read_only=True)

    def read_beside_a_writer():
        with engine.connect() as connection:
            cursor = connection.exec_driver_sql("SELECT n FROM numbers").cursor
            first = cursor.fetchmany(1)
            run_sql(numbers, ADD_MANY)
            return first + cursor.fetchall()

    with pytest.raises(sqlite3.OperationalError, match="is locked"):
        read_beside_a_writer()
    assert len(read_beside_a_writer()) == 3
    engine.dispose()


def test_a_reading_that_a_writer_disturbs_is_done_again(numbers):
    writes = [ADD_MANY]

    def count_twice(connection):
        before = connection.execute("SELECT count(*) FROM numbers").fetchone()
        if writes:
            run_sql(numbers, writes.pop())
        return before + connection.execute("SELECT count(*) FROM numbers").fetchone()

    assert read_sqlite(numbers, count_twice) == (3, 3)


def test_rows_that_have_to_wait_for_a_lock_are_written_once(numbers):
    with closing(sqlite3.connect(numbers, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with closing(open_sqlite(numbers, "rw", 0)) as impatient, pytest.raises(sqlite3.OperationalError):
            impatient.execute("INSERT INTO numbers VALUES (0)")
        threading.Timer(0.5, other.commit).start()
        with closing(open_sqlite(numbers, "rw", 60)) as connection:
            connection.executemany("INSERT INTO numbers VALUES (?)", ((n,) for n in (3, 4)))
            connection.commit()
        assert other.execute("SELECT n FROM numbers").fetchall() == [(1,), (2,), (3,), (4,)]

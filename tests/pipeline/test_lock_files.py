"""Lock files keep writers apart, and are not left among the user's files."""

import os
import stat
from pathlib import Path

import pytest

import trainer_sync
from tests.support import rows, save
from trainer_sync.errors import PermanentError
from trainer_sync.pipeline.apply.locks import LockFiles
from trainer_sync.storage import LOCKS


def locks_of_a_database(timeout=0.01):
    return LockFiles("", Path(LOCKS, "x.db").absolute(), timeout)


@pytest.mark.parametrize(
    "to",
    [
        "mlflow",
        "mlflow:sqlite:///x.db",
        "mlflow:mlruns",
        "tensorboard",
        "tensorboard:.",
        "wandb-offline",
        "trackio",
        "trackio:./x.db",
        "parquet:x",
        "parquet:.",
    ],
)
def test_no_command_leaves_a_lock_folder_in_the_working_directory(to, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    source = save(tmp_path / "out", rows(2))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for command in (trainer_sync.push, trainer_sync.verify, trainer_sync.remove):
        assert command(source, to).ok
        assert list(Path().glob(".*lock*")) == []


def test_a_lock_that_is_held_outlasts_the_tidying_of_another_push():
    first, second = locks_of_a_database(), locks_of_a_database()
    with first.lock("aa"):
        with second.lock("bb"):
            pass
        second.tidy(Path("x.db"))
        assert [file.name for file in Path(LOCKS).rglob("*.lock")] == ["aa.lock"]
        with pytest.raises(PermanentError), second.lock("aa"):
            pass
    first.tidy(Path("x.db"))
    assert not Path(LOCKS).exists()


def test_a_lock_file_that_is_removed_between_opening_and_locking_is_made_again(monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flock = fcntl.flock
    with locks_of_a_database().lock("aa"):
        pass

    def tidy_first(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        locks_of_a_database().tidy(Path("x.db"))
        assert not Path(LOCKS).exists()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", tidy_first)
    with locks_of_a_database(timeout=None).lock("aa"):
        assert fcntl.flock is flock
        with pytest.raises(PermanentError), locks_of_a_database().lock("aa"):
            pass


def test_every_account_that_can_write_beside_a_database_can_lock_it():
    Path().chmod(0o777)
    umask = os.umask(0o077)
    try:
        with locks_of_a_database().lock("aa"):
            modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(Path().glob(f"{LOCKS}/**/"))]
    finally:
        os.umask(umask)
    assert modes == [0o777, 0o777]

"""The toolkit's way to wait, and what HTTP connections share."""

import re
import subprocess
import threading
import time
from contextlib import closing
from email.utils import formatdate
from itertools import count, islice, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock, Timeout

import trainer_sync
from trainer_sync.backends.mlflow.database import schema
from trainer_sync.backends.trackio import writer
from trainer_sync.backends.wandb import sdk
from trainer_sync.errors import TemporaryError
from trainer_sync.pipeline.apply.locks import LockFiles
from trainer_sync.pipeline.retry import retry
from trainer_sync.toolkit import STAGING, backoff, holding, lease, open_sqlite, poll, sleep
from trainer_sync.toolkit.http import asked_pause
from trainer_sync.toolkit.waiting import call_in_threads, raise_if_stopped, stopping_on


def test_pauses_grow_up_to_the_longest():
    assert list(islice(backoff(1, 5), 5)) == [1, 2, 4, 5, 5]


def test_a_poll_gives_up_when_its_time_or_its_pauses_have_run_out():
    assert not poll(lambda: False, 0.01, repeat(600))
    answers = iter([False, False, False, True])
    assert not poll(lambda: next(answers), None, [0, 0])
    assert poll(lambda: next(answers), 0, [])


def test_a_poll_outlasts_its_timeout_while_there_is_progress():
    answers = iter([False, False, False, True])
    assert poll(lambda: next(answers), 0.1, repeat(0.1), progress=count().__next__)


def test_a_stopped_thread_may_tidy_up_but_not_pause():
    stop = threading.Event()
    stop.set()
    with stopping_on(stop):
        with pytest.raises(KeyboardInterrupt):
            raise_if_stopped()
        raise_if_stopped()
        with pytest.raises(KeyboardInterrupt):
            sleep(600)
    sleep(0)


def test_stopping_a_thread_ends_the_pauses_of_the_calls_that_it_has_spread_over_threads():
    stop = threading.Event()
    ended = threading.Event()

    def pause(seconds):
        stop.set()
        try:
            sleep(seconds)
        finally:
            ended.set()

    with stopping_on(stop), pytest.raises(KeyboardInterrupt):
        call_in_threads(pause, [600, 600], 2)
    assert ended.wait(30)


def test_a_lock_file_is_waited_for_until_the_timeout_and_is_given_back():
    with FileLock("lock"), pytest.raises(Timeout), holding(FileLock("lock"), 0.01):
        pass
    with holding(ours := FileLock("lock")), pytest.raises(Timeout):
        FileLock("lock").acquire(blocking=False)
    assert not ours.is_locked


def a_retry():
    def fail():
        raise TemporaryError("It is busy.")

    retry(fail, "a server", 600)


def a_lease():
    rival = SimpleNamespace(read=lambda: {"rival": time.time() + 600}, write=lambda *_: None, remove=lambda _: None)
    with lease(rival, "us"):
        pass


def a_runs_lock_file():
    with FileLock("run.lock"), LockFiles("here", Path(), None).lock("run"):
        pass


def trackios_lock_file():
    with FileLock("project.lock"), writer.transaction(Path("project.db")):
        pass


def another_push_that_makes_an_mlflow_database():
    with FileLock(f"{STAGING}-new-db.lock"):
        schema.create(SimpleNamespace(dispose=lambda: None), Path("new.db"))


def a_busy_sqlite_file():
    with closing(open_sqlite(Path("a.db"), "rwc", 0)) as other, closing(open_sqlite(Path("a.db"), "rw", 600)) as ours:
        other.execute("BEGIN EXCLUSIVE")
        ours.execute("BEGIN IMMEDIATE")


def ends_when_told_to_stop(wait):
    """In a thread, which no signal reaches. The limit only ends a test that would otherwise hang."""
    stop, interrupted = threading.Event(), threading.Event()

    def work():
        try:
            with stopping_on(stop):
                wait()
        except KeyboardInterrupt:
            interrupted.set()

    stop.set()
    threading.Thread(target=work, daemon=True).start()
    return interrupted.wait(60)


@pytest.mark.parametrize(
    "wait",
    [
        a_retry,
        a_lease,
        a_runs_lock_file,
        trackios_lock_file,
        another_push_that_makes_an_mlflow_database,
        a_busy_sqlite_file,
    ],
)
def test_a_writers_thread_stops_waiting_for(wait):
    assert ends_when_told_to_stop(wait)


def test_a_writers_thread_stops_waiting_for_the_wandb_sdk_and_ends_its_process(monkeypatch):
    started, start = [], subprocess.Popen

    def start_and_record(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(sdk, "reads_exports", lambda: True)
    monkeypatch.setattr(sdk, "_SCAN", "import time; time.sleep(120)")
    monkeypatch.setattr(subprocess, "Popen", start_and_record)
    assert ends_when_told_to_stop(lambda: list(sdk.scan_history(["me", "project", "run"], [], {})))
    assert started[0].wait(60) != 0


def test_no_module_pauses_in_a_way_of_its_own():
    deaf = re.compile(r"time\.sleep|from time import|sqlite3\.connect\(|with FileLock|\.communicate\(")
    modules = Path(trainer_sync.__file__).parent.rglob("*.py")
    assert [module for module in modules if deaf.search(module.read_text(encoding="utf-8"))] == []


def test_retry_after_is_a_number_or_a_date():
    def asked(text):
        return asked_pause(SimpleNamespace(headers={"Retry-After": text}))

    assert [asked(text) for text in ("7", "1.5", "", "soon", "-1", formatdate(0))] == [7, 1.5, None, None, None, None]
    assert 3000 < asked(formatdate(time.time() + 3600, usegmt=True)) <= 3600
